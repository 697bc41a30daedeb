"""What an edge server needs of a task."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetgate.core.arrays import Array, Vector
from fleetgate.core.tensors import State
from fleetgate.peer import streams
from fleetgate.peer.config import PeerConfig
from fleetgate.peer.streams import Purpose
from fleetgate.policy.model import Parameters

Indices = NDArray[np.intp]


class Probe(NamedTuple):
    """The B local samples on which models are tried. They never leave their server."""

    inputs: Array
    targets: NDArray[Any]


class Trained(NamedTuple):
    parameters: Parameters
    samples: int  # processed
    probe: Probe
    state: State | None = None  # the learner's, for the next round


class Tested(NamedTuple):
    """Both are in [0, 1]."""

    performance: float
    c_ind: float | None = None  # in driving


class PeerTask(ABC):
    frozen: tuple[str, ...] = ()  # the tensors that training never changes

    def __init__(self, config: PeerConfig) -> None:
        self.config = config

    @abstractmethod
    def manifest(self) -> dict[str, Any]:
        """What each server works on, with `heterogeneity`."""

    @abstractmethod
    def initial(self) -> Parameters:
        """The parameters with which every server starts."""

    @abstractmethod
    def train(self, parameters: Parameters, server: int, round_: int, devices: Indices, state: State | None) -> Trained:
        """Train on the data of these connected devices. There may be none."""

    @abstractmethod
    def losses(self, parameters: Parameters, probe: Probe) -> Vector:
        """The loss on each sample."""

    @abstractmethod
    def performance(self, parameters: Parameters, server: int, round_: int) -> float:
        """In [0, 1]. UTC learns from it."""

    @abstractmethod
    def test(self, parameters: Parameters) -> Tested:
        """On held-out cases that are the same for every server. No decision reads it."""

    def baseline(self) -> Tested:
        """Of the model that a run has to beat."""
        return self.test(self.initial())

    @abstractmethod
    def file(self, parameters: Parameters) -> bytes:
        """The model as it is stored: safetensors, with a format version."""

    def probe(self, inputs: Array, targets: NDArray[Any], server: int, round_: int) -> Probe:
        drawn = streams.permutation(self.config.seed, Purpose.PROBE, len(targets), round_, server)
        return Probe(inputs[drawn[: self.config.dcmu.samples]], targets[drawn[: self.config.dcmu.samples]])


def build_task(config: PeerConfig) -> PeerTask:
    # Imported here, since the driving task loads the simulator.
    if config.task == "driving":
        from fleetgate.peer.driving import BY_LEARNER

        return BY_LEARNER[config.learner](config)
    from fleetgate.peer.digits import Digits

    return Digits(config)
