"""No client, and no group of them, keeps pulling away from the others much harder than is usual.

An honest update is mostly noise, which cancels over the rounds. A small push in one direction hides in that noise, and
adds up. So this looks at each client's running mean, as Karimireddy and others do (arXiv 2012.10333), and adds up
those that point the same way, since a push can be split among several clients.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fleetgate.aggregate.check import Check, Update
from fleetgate.aggregate.settings import DefenceSettings
from fleetgate.aggregate.updates import difference, flat, lower_median, ratios
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State, Tensors
from fleetgate.scenarios import draws

LEAST_CLIENTS = 5  # with fewer, one that is merely different has no majority to be told from
MEMORY = 0.97
MOST_DEVIATION = 30  # in one round, in the median client's
_SKETCH_SIZE = 256


@dataclass(frozen=True)
class Drift(Check):
    """Past the limit, an update is multiplied by (limit / drift)^power. So a harder pull moves the model less."""

    defence: DefenceSettings = DefenceSettings()
    power: int = 2

    def review(self, updates: dict[int, Update], starts: Mapping[int, Tensors], state: State) -> dict[int, Update]:
        if len(updates) < LEAST_CLIENTS:
            return updates
        # Each at the length that it had before any clipping, which would hide how hard it pulled.
        sketches = [
            sketch(flat(difference(update.parameters, starts[client]))) / (update.measures.get("clip_factor") or 1)
            for client, update in updates.items()
        ]
        clients, earlier = list(updates), state.get("running_means", np.zeros((0, _SKETCH_SIZE), np.float32))
        means = state["running_means"] = np.pad(earlier, [(0, max(clients[-1] + 1 - len(earlier), 0)), (0, 0)])
        means *= np.float32(MEMORY)
        means[clients] += (1 - MEMORY) * _deviations(np.array(sketches))

        reviewed = {}
        for client, ratio in zip(clients, drifts(means[clients].astype(np.float64)).tolist(), strict=True):
            reviewed[client] = self.shrunk(updates[client], starts[client], ratio)
        return reviewed

    def shrunk(self, update: Update, start: Tensors, ratio: float) -> Update:
        factor = (self.defence.drift / max(ratio, self.defence.drift)) ** self.power
        return update.shrunk(start, factor, drift_ratio=ratio, drift_factor=factor)


def _from_median(rows: Vector) -> tuple[Vector, Vector]:
    """Each row's direction from the median row, and its distance."""
    offsets = rows - np.median(rows, axis=0)
    distances = np.sqrt(np.square(offsets).sum(axis=1))
    return offsets / np.where(distances, distances, 1)[:, None], distances


def _deviations(sketches: Vector) -> Vector:
    """In units of the round's median one, so that a run's long early steps do not drown its late ones."""
    directions, distances = _from_median(sketches)
    return np.asarray(directions * np.minimum(ratios(distances, lower_median(distances)), MOST_DEVIATION)[:, None])


def drifts(means: Vector) -> Vector:
    """sum_j max(cos(d_i, d_j), 0)^4 |d_j| over its median, for d_i = m_i - median m. `means` has shape (K, n)."""
    directions, distances = _from_median(means)
    alike = np.einsum("ik,jk->ij", directions, directions).clip(0) ** 4  # no BLAS, whose sums vary with its threads
    pulls = (alike * distances).sum(axis=1)
    return ratios(pulls, lower_median(pulls))


def sketch(update: Vector) -> Vector:
    """A count sketch, which keeps distances to about 5%. Whole running means would be K models to store each round."""
    padded = np.pad(update * _signs(len(update)), (0, -len(update) % _SKETCH_SIZE))
    return np.asarray(padded.reshape(-1, _SKETCH_SIZE).sum(axis=0))


@lru_cache(1)
def _signs(size: int) -> Vector:
    return np.where(draws.uniform(0, draws.Component.PARAMETERS, size) < 0.5, -1.0, 1.0)
