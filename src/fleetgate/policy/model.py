"""A model as plain arrays, and its file format. Using one needs no PyTorch."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors
import safetensors.numpy

from fleetgate.core.arrays import Array
from fleetgate.core.errors import InputError
from fleetgate.core.files import read_bytes
from fleetgate.core.settings import validated
from fleetgate.core.tensors import check_shapes, first_non_finite
from fleetgate.policy import features
from fleetgate.policy.network import NETWORKS, Network, Shapes
from fleetgate.scenarios import draws

# A file of format 1 has the standard network. Any other is described in the file, which then has format 2.
FORMAT_VERSION, DESCRIBED_FORMAT_VERSION = 1, 2
MAX_MODEL_BYTES = 64 * 2**20
INITIAL_SIGMA = 0.2
# Working out the features takes some 50 kB an observation.
_FEATURE_ROWS = 256

Parameters = dict[str, Array]


class Noise(NamedTuple):
    """Which draws a sampled action takes."""

    seed: int
    step: int


@dataclass(frozen=True, eq=False)
class Model:
    """A network and its parameters, on the input (x - offset) * scale, where x is the observation or its features."""

    task: str
    network: Network
    parameters: Parameters
    offset: Array
    scale: Array

    @classmethod
    def random(cls, task: str, network: Network, offset: Array, scale: Array, seed: int) -> Self:
        """Weights from N(0, 1 / inputs), a hundredth of that size in the output layers, and biases of zero."""
        output_weights = [network.layers(name)[-1].weight for name in NETWORKS]
        parameters = {}
        for entity, (name, shape) in enumerate(network.parameter_shapes().items()):
            values = np.full(shape, math.log(INITIAL_SIGMA) if name == "log_std" else 0.0)
            if name.endswith("weight"):
                gain = 0.01 if name in output_weights else 1.0
                noise = draws.normal(seed, draws.Component.PARAMETERS, math.prod(shape), entity)
                values = noise.reshape(shape) * gain / math.sqrt(shape[1])
            parameters[name] = values.astype(np.float32)
        return cls(task, network, parameters, offset, scale)

    @property
    def shapes(self) -> Shapes:
        return {name: array.shape for name, array in self.parameters.items()}

    def with_parameters(self, parameters: Parameters) -> Self:
        return replace(self, parameters=parameters)

    def inputs(self, observations: Array) -> Array:
        """From (..., observation_size + history_size) to (..., input_size)."""
        if self.network.features:
            *batch, size = np.shape(observations)
            rows = np.asarray(observations, np.float32).reshape(-1, size)
            rows, history = np.hsplit(rows, [self.network.observation_size])
            parts = np.array_split(rows, 1 + len(rows) // _FEATURE_ROWS)
            computed = np.concatenate([features.compute(part) for part in parts])
            observations = np.hstack([computed, history]).reshape(*batch, self.network.input_size)
        return (observations - self.offset) * self.scale

    def forward(self, name: str, observations: Array) -> Array:
        """One of NETWORKS, in plain NumPy. Episodes use `Policy`, which is compiled."""
        return self.network.forward(name, self.parameters, self.inputs(observations))

    @cached_property
    def blob(self) -> bytes:
        """As a store keeps it, under its hash."""
        return self._encoded({})

    def file(self) -> bytes:
        """To hand out. A file has no hash beside it, so it carries a checksum."""
        return self._encoded({"checksum": self.checksum()})

    def _tensors(self) -> Parameters:
        return self.parameters | {"input.offset": self.offset, "input.scale": self.scale}

    def _encoded(self, more: Mapping[str, str]) -> bytes:
        about: dict[str, object] = {"format_version": FORMAT_VERSION, "task": self.task}
        if not self.network.is_standard:
            about |= {"format_version": DESCRIBED_FORMAT_VERSION, "network": self.network.description()}
        # One metadata entry only: safetensors writes several in an order that varies between processes.
        return encode_tensors(self._tensors(), {"fleetgate": json.dumps({**about, **more})})

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.blob).hexdigest()

    def checksum(self) -> str:
        """Of the content, however a version of safetensors lays it out."""
        digest = hashlib.sha256(json.dumps(self.task).encode())
        if not self.network.is_standard:
            digest.update(json.dumps(self.network.description(), sort_keys=True).encode())
        for name, array in sorted(self._tensors().items()):
            digest.update(json.dumps([name, array.shape]).encode() + array.astype("<f4").tobytes())
        return digest.hexdigest()


def encode_tensors(tensors: Mapping[str, Array], metadata: dict[str, str] | None = None) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in tensors.items()}, metadata)


def decode_tensors(data: bytes) -> Parameters:
    try:
        tensors = dict(safetensors.deserialize(data))
    except safetensors.SafetensorError as error:
        raise InputError(f"it is damaged or not in safetensors format ({error})") from None
    arrays = {}
    for name, tensor in sorted(tensors.items()):
        if tensor["dtype"] != "F32":
            raise InputError(f"tensor {name!r} has type {tensor['dtype']}, not F32")
        arrays[name] = np.frombuffer(tensor["data"], dtype="<f4").reshape(tensor["shape"]).copy()
    return arrays


def _metadata(data: bytes) -> dict[str, Any]:
    header_size = int.from_bytes(data[:8], "little")
    try:
        about = json.loads(json.loads(data[8 : 8 + header_size])["__metadata__"]["fleetgate"])
        return {**about, "format_version": about["format_version"], "task": str(about["task"])}
    except (KeyError, TypeError, ValueError, RecursionError):
        raise InputError("it is a safetensors file, but not a Fleetgate model") from None


def _network(about: Mapping[str, Any], tensors: Parameters) -> Network:
    version = about["format_version"]
    if version not in (FORMAT_VERSION, DESCRIBED_FORMAT_VERSION):
        raise InputError(f"it has model format {version!r:.20}, and this Fleetgate reads 1 and 2; upgrade")
    if ("network" in about) != (version == DESCRIBED_FORMAT_VERSION):
        raise InputError("it is damaged: a model describes its network in format 2, and only there")
    if "network" in about:
        return validated(Network, about["network"], "description of its network")
    try:
        return Network.standard(*(tensors[name].size for name in ("input.offset", "actor.0.bias", "log_std")))
    except KeyError as error:
        raise InputError(f"tensor {error} is missing") from None
    except ValueError:
        raise InputError("one of its layers is empty or too wide") from None


def decode_model(data: bytes, source: str) -> Model:
    try:
        tensors = decode_tensors(data)
        about = _metadata(data)
        network = _network(about, tensors)
        scaling: Shapes = {"input.offset": (network.input_size,), "input.scale": (network.input_size,)}
        check_shapes(tensors, network.parameter_shapes() | scaling)
        parameters = {name: array for name, array in tensors.items() if name not in scaling}
        model = Model(about["task"], network, parameters, tensors["input.offset"], tensors["input.scale"])
        if about.get("checksum") is not None and about["checksum"] != model.checksum():
            raise InputError("it is damaged: its content no longer matches its checksum")
        if name := first_non_finite(tensors):
            raise InputError(f"tensor {name!r} holds NaN or infinity")
    except InputError as error:
        raise InputError(f"cannot use model {source}: {error!s:.2000}") from None
    return model


def read_model(path: Path) -> Model:
    data = read_bytes(path, "model", MAX_MODEL_BYTES)
    # A run's resolved_config.toml names its starting model among the blobs.
    if path.parent.name == "blobs" and len(path.name) == 64 and hashlib.sha256(data).hexdigest() != path.name:
        raise InputError(f"cannot use model {path}: it is damaged: its content no longer matches its hash")
    return decode_model(data, str(path))
