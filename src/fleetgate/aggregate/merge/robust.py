"""Merges that a minority cannot drag far. Each takes K updates, shape (K, d), their weights, and f, the bad it allows.

With equal weights each is the rule as published. Whom a rule drops never depends on the weights, which rest on the
clients' own word; they only say how much each of the rest counts. The two medians drop nobody, so they hold while
the bad have under half of the weight, which a cap sees to.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which loads a subpackage at its first use; most processes need none

from fleetgate.aggregate.merge import Cohort, Distill, Merge, Merged
from fleetgate.aggregate.settings import DefenceSettings, RobustRule
from fleetgate.aggregate.updates import difference, flat, moved
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State

WEISZFELD_STEPS = 20
SMOOTHING = 1e-6  # the least distance in Weiszfeld's steps
_TIE = 1e-12
_LEAST_TRUST = 0.5  # the honest often pass a limit by a little


def _mean(values: Vector, weights: Vector) -> Vector:
    """Along the first axis. A user's rule may have given no weight to any that are left."""
    weights = np.where(weights.sum(axis=0) > 0, weights, 1.0)
    weights = weights if weights.ndim == values.ndim else weights[:, None]
    return np.asarray((weights * values).sum(axis=0) / weights.sum(axis=0))


def _in_order(updates: Vector, weights: Vector) -> tuple[Vector, Vector]:
    order = np.argsort(updates, axis=0, kind="stable")
    return np.take_along_axis(updates, order, axis=0), weights[order]


def _squared_distances(updates: Vector) -> Vector:
    return np.asarray(scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(updates, "sqeuclidean")))


def median(updates: Vector, weights: Vector, f: int) -> Vector:
    """In each coordinate, the value with half of the weight on each side (Yin and others, arXiv 1803.01498)."""
    values, shares = _in_order(updates, weights / weights.sum())
    below, columns = shares.cumsum(axis=0), np.arange(updates.shape[1])
    low, high = ((below >= half).argmax(axis=0) for half in (0.5 - _TIE, 0.5 + _TIE))
    return np.asarray((values[low, columns] + values[high, columns]) / 2)


def trimmed_mean(updates: Vector, weights: Vector, f: int) -> Vector:
    """In each coordinate, the mean without the f highest and the f lowest (the same paper)."""
    values, shares = _in_order(updates, weights)
    return _mean(values[f : len(values) - f], shares[f : len(values) - f])


def geometric_median(updates: Vector, weights: Vector, f: int) -> Vector:
    """The z with the least sum_i w_i |u_i - z|, by Weiszfeld's steps from 0 (Pillutla and others, arXiv 1912.13445)."""
    point = np.zeros(updates.shape[1])
    for _ in range(WEISZFELD_STEPS):
        distances = scipy.spatial.distance.cdist(updates, point[None])[:, 0]
        point = _mean(updates, weights / np.maximum(distances, SMOOTHING))
    return point


def multi_krum(updates: Vector, weights: Vector, f: int) -> Vector:
    """The mean of the K - f updates that lie closest to their K - f - 1 nearest others (after arXiv 1703.02757)."""
    kept = len(updates) - f
    scores = np.sort(_squared_distances(updates), axis=1)[:, :kept].sum(axis=1)
    chosen = np.sort(np.argsort(scores, kind="stable")[:kept])
    return _mean(updates[chosen], weights[chosen])


def arc_nnm(updates: Vector, weights: Vector, f: int) -> Vector:
    """Adaptive clipping (arXiv 2405.14432), nearest-neighbour mixing (arXiv 2302.01772), and then a trimmed mean.

    The longest floor(2 f (K - f) / K) are cut to the length of the next. Each then becomes the mean of its K - f
    nearest.
    """
    count, norms = len(updates), np.sqrt(np.square(updates).sum(axis=1))
    longest = np.sort(norms)[count - 2 * f * (count - f) // count - 1]
    clipped = updates * np.divide(longest, norms, out=np.ones(count), where=norms > longest)[:, None]
    nearest = np.sort(np.argsort(_squared_distances(clipped), axis=1, kind="stable")[:, : count - f], axis=1)
    return trimmed_mean(np.array([_mean(clipped[near], weights[near]) for near in nearest]), np.ones(count), f)


RULES: dict[RobustRule, Callable[[Vector, Vector, int], Vector]] = {
    "median": median,
    "trimmed-mean": trimmed_mean,
    "geometric-median": geometric_median,
    "multi-krum": multi_krum,
    "arc-nnm": arc_nnm,
}


def set_aside(trust: Sequence[float], f: int) -> list[int]:
    """The places of the updates that were shrunk by over half, the most shrunk first. Each uses up one of the f.

    Such an update lies near 0, amid the honest ones. Every rule would prefer it, and drop an honest one in its place.
    """
    return [place for place in np.argsort(trust, kind="stable")[:f].tolist() if trust[place] < _LEAST_TRUST]


@dataclass(frozen=True)
class Robust(Merge):
    name = "robust"
    rule: RobustRule
    defence: DefenceSettings = DefenceSettings()

    def __call__(self, cohort: Cohort, state: State, distill: Distill | None = None) -> Merged:
        updates = np.array([flat(difference(upload, cohort.start)) for upload in cohort.uploads])
        f = self.defence.tolerated_of(len(updates))
        aside = set_aside(cohort.trust, f)
        weights = np.delete(cohort.weights, aside)
        weights = weights if weights.any() else np.ones(len(weights))  # a user's rule may have given the rest none
        step = RULES[self.rule](np.delete(updates, aside, axis=0), weights, f - len(aside))
        return Merged([moved(cohort.start, step)])
