"""The classification task: handwritten digits, their uneven split among the servers, and a small classifier."""

import json
from functools import cache, lru_cache
from importlib.metadata import distribution
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads a subpackage at its first use

from fleetgate.core.arrays import Array, Vector
from fleetgate.core.tensors import State
from fleetgate.peer import streams
from fleetgate.peer.config import ClassificationSettings
from fleetgate.peer.streams import Purpose
from fleetgate.peer.task import Indices, PeerTask, Probe, Tested, Trained
from fleetgate.policy.model import FORMAT_VERSION, Parameters, encode_tensors

CLASSES = 10
TEST, VALIDATION = 360, 270  # digits
_BRIGHTEST = 16


def owners(labels: Indices, n: int, seed: int, settings: ClassificationSettings) -> Indices:
    """Each sample's server. The samples must come in a random order."""
    owner = np.zeros(len(labels), np.intp)
    if settings.split == "power-law":
        return _cut(len(labels), np.arange(1.0, n + 1) ** -settings.exponent)
    if settings.split == "shards":
        dealt = streams.permutation(seed, Purpose.SPLIT, n * settings.shards) % n
        owner[np.argsort(labels, kind="stable")] = dealt[_cut(len(labels), np.ones(len(dealt)))]
        return owner
    # Gamma variates, scaled to sum to 1, are Dirichlet.
    uniform = streams.uniform(seed, Purpose.SPLIT, CLASSES * n).reshape(CLASSES, n)
    shares = scipy.special.gammaincinv(settings.concentration, uniform)
    for label, row in enumerate(shares + np.finfo(float).tiny):
        owner[labels == label] = _cut(int(np.sum(labels == label)), row)
    return owner


def _cut(count: int, shares: Vector) -> Indices:
    """`count` places in runs whose lengths follow the shares."""
    ends = np.round(np.cumsum(shares) / shares.sum() * count).astype(np.intp)
    return np.repeat(np.arange(len(shares)), np.diff(ends, prepend=0))


def label_counts(labels: Indices, owner: Indices, n: int) -> Indices:
    return np.bincount(owner * CLASSES + labels, minlength=n * CLASSES).reshape(n, CLASSES)


def heterogeneity(counts: Indices) -> dict[str, float]:
    """Both are 0 for an even split, and approach 1.

    label_skew: the total variation between a server's labels and all labels, averaged over the servers with data.
    size_gini: the Gini coefficient of the servers' sizes.
    """
    sizes = counts.sum(axis=1)
    own, pooled = counts[sizes > 0] / sizes[sizes > 0, None], counts.sum(axis=0) / sizes.sum()
    return {
        "label_skew": float(np.abs(own - pooled).sum(axis=1).mean() / 2),
        "size_gini": float(np.abs(sizes[:, None] - sizes).mean() / (2 * sizes.mean())),
    }


def initial_parameters(inputs: int, hidden: int, uniform: Vector) -> Parameters:
    """One tanh layer, in NumPy: at this size PyTorch's overhead would be most of the time.

    `uniform` has a number in [0, 1) for each weight.
    """
    first, second = np.split((2 * uniform - 1).astype(np.float32), [hidden * inputs])
    return {
        "hidden.weight": first.reshape(hidden, inputs) / inputs**0.5,
        "hidden.bias": np.zeros(hidden, np.float32),
        "output.weight": second.reshape(CLASSES, hidden) / hidden**0.5,
        "output.bias": np.zeros(CLASSES, np.float32),
    }


def _forward(parameters: Parameters, x: Array) -> tuple[Array, Array]:
    hidden = np.tanh(x @ parameters["hidden.weight"].T + parameters["hidden.bias"])
    return hidden, hidden @ parameters["output.weight"].T + parameters["output.bias"]


def cross_entropies(parameters: Parameters, x: Array, labels: Indices) -> Vector:
    log_p = scipy.special.log_softmax(_forward(parameters, x)[1], axis=1)
    return np.asarray(-log_p[np.arange(len(labels)), labels], np.float64)


def accuracy(parameters: Parameters, x: Array, labels: Indices) -> float:
    return float(np.mean(_forward(parameters, x)[1].argmax(axis=1) == labels))


def gradient(parameters: Parameters, x: Array, labels: Indices) -> Parameters:
    """The gradient of the mean cross-entropy."""
    hidden, logits = _forward(parameters, x)
    by_logits = np.exp(logits - logits.max(axis=1, keepdims=True))
    by_logits /= by_logits.sum(axis=1, keepdims=True)
    by_logits[np.arange(len(labels)), labels] -= 1
    by_logits /= len(labels)
    by_hidden = by_logits @ parameters["output.weight"] * (1 - hidden**2)
    return {
        "hidden.weight": by_hidden.T @ x,
        "hidden.bias": by_hidden.sum(axis=0),
        "output.weight": by_logits.T @ hidden,
        "output.bias": by_logits.sum(axis=0),
    }


class Samples(NamedTuple):
    x: Array
    labels: Indices

    def at(self, places: Any) -> "Samples":
        return Samples(self.x[places], self.labels[places])


class _Split(NamedTuple):
    test: Samples
    validation: Samples
    train: Samples
    owner: Indices  # of each training sample


@cache
def load_digits() -> Samples:
    """What scikit-learn's `load_digits` gives. Importing that would be most of a worker's start-up."""
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(file), delimiter=",")
    return Samples((table[:, :-1] / _BRIGHTEST).astype(np.float32), table[:, -1].astype(np.intp))


@lru_cache(4)
def _split(seed: int, servers: int, settings: ClassificationSettings) -> _Split:
    order = streams.permutation(seed, Purpose.HELD_OUT, len(load_digits().labels))
    test, validation, train = map(load_digits().at, np.split(order, [TEST, TEST + VALIDATION]))
    owner = owners(train.labels, servers, seed, settings)
    random_labels = (CLASSES * streams.uniform(seed, Purpose.LABELS, len(owner))).astype(np.intp)
    labels = np.where(owner < servers - settings.mislabelled, train.labels, random_labels)
    return _Split(test, validation, Samples(train.x, labels), owner)


class Digits(PeerTask):
    @property
    def _data(self) -> _Split:
        return _split(self.config.seed, self.config.servers, self.config.classification)

    def manifest(self) -> dict[str, Any]:
        counts = label_counts(self._data.train.labels, self._data.owner, self.config.servers)
        servers = [{"samples": sum(row), "labels": row} for row in counts.tolist()]
        return {"servers": servers, "heterogeneity": heterogeneity(counts)}

    def initial(self) -> Parameters:
        inputs, hidden = load_digits().x.shape[1], self.config.classification.hidden
        uniform = streams.uniform(self.config.seed, Purpose.WEIGHTS, hidden * (inputs + CLASSES))
        return initial_parameters(inputs, hidden, uniform)

    def train(self, parameters: Parameters, server: int, round_: int, devices: Indices, state: State | None) -> Trained:
        config, settings = self.config, self.config.classification
        own = np.flatnonzero(self._data.owner == server)
        # A server's samples are dealt to its devices in turn.
        data = self._data.train.at(own[np.isin(np.arange(len(own)) % config.devices, devices)])
        count = len(data.labels)
        uniform = streams.uniform(config.seed, Purpose.MINIBATCH, config.iterations * count, round_, server)
        for order in np.argsort(uniform.reshape(config.iterations, count), kind="stable"):
            for start in range(0, count, settings.minibatch):
                slope = gradient(parameters, *data.at(order[start : start + settings.minibatch]))
                parameters = {name: parameters[name] - settings.learning_rate * slope[name] for name in slope}
        return Trained(parameters, config.iterations * count, self.probe(*data, server, round_))

    def losses(self, parameters: Parameters, probe: Probe) -> Vector:
        return cross_entropies(parameters, *probe)

    def performance(self, parameters: Parameters, server: int, round_: int) -> float:
        return accuracy(parameters, *self._data.validation)

    def test(self, parameters: Parameters) -> Tested:
        return Tested(accuracy(parameters, *self._data.test))

    def file(self, parameters: Parameters) -> bytes:
        about = json.dumps({"format_version": FORMAT_VERSION, "task": "classification"})
        return encode_tensors(parameters, {"fleetgate": about})
