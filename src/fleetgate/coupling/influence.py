"""The influence on one target: the size of the server's Jacobians, and whether the held-out rows bear a link out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fleetgate.core.arrays import Vector
from fleetgate.coupling import attention
from fleetgate.coupling.problem import Rows, Timeline
from fleetgate.coupling.server import Head

STRETCHES = 200
# A notable link moves the target by this share of its RMS error, and has this gain, by this many standard errors.
LEAST_INFLUENCE, LEAST_GAIN, LEAST_T = 0.1, 0.02, 2.5
_BLOCKS, _RIDGE = 20, 1e-6


class Explained(NamedTuple):
    """By source, in the order of the target's sources. Series have a row for each stretch of time."""

    influence: Vector
    attention: Vector
    influence_series: Vector
    attention_series: Vector
    correlation: list[float | None]  # of the two, over rows


def stretches(timeline: Timeline) -> list[Rows]:
    return np.array_split(timeline.scored, min(STRETCHES, len(timeline.scored)))


def sizes(jacobians: Vector) -> Vector:
    """|J| = Frobenius norm / sqrt(the target's size): the target's RMS move, for unit white noise in the source."""
    return np.asarray(np.sqrt(np.square(jacobians).sum(axis=-1).mean(axis=-1)))


def correlation(first: Vector, second: Vector) -> float | None:
    if min(np.ptp(first), np.ptp(second)) < 1e-12:
        return None
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def explain(head: Head, timeline: Timeline) -> Explained:
    parts = []
    for chunk in head.chunks(timeline.scored):
        fwd = attention.forward(head.weights, head.inputs(chunk))
        parts.append([sizes(attention.jacobians(head.weights, fwd)), fwd.alpha])
    size, alpha = np.concatenate(parts, axis=1)
    count = len(stretches(timeline))
    return Explained(
        influence=size.mean(axis=0),
        attention=alpha.mean(axis=0),
        influence_series=np.array([part.mean(axis=0) for part in np.array_split(size, count)]),
        attention_series=np.array([part.mean(axis=0) for part in np.array_split(alpha, count)]),
        correlation=[correlation(*pair) for pair in zip(alpha.T, size.T, strict=True)],
    )


class Evidence(NamedTuple):
    """By source, in the order of the target's sources."""

    gain: Vector  # the share of the held-out squared error that the source takes away
    t: Vector  # that reduction, in standard errors
    rms_error: Vector  # in the target's next state, without that source

    def notable(self, influence: Vector) -> list[bool]:
        strong = influence >= LEAST_INFLUENCE * np.minimum(self.rms_error, 1)
        return list(map(bool, strong & (self.gain >= LEAST_GAIN) & (self.t >= LEAST_T)))


def evidence(states: Sequence[Vector], timeline: Timeline) -> Evidence:
    """Regress the target's next state on all sources, and again without each. The target's states come first.

    The standard error is over blocks of time, since neighbouring rows are alike.
    """
    owners = np.repeat(np.arange(len(states) + 1), [*(each.shape[1] for each in states), 1])

    def before(rows: Rows) -> Vector:
        return np.column_stack([*(each[rows - 1] for each in states), np.ones(len(rows))])

    x, held_out = before(timeline.train), before(timeline.held_out)
    gram, moments = x.T @ x + _RIDGE * len(x) * np.eye(len(owners)), x.T @ states[0][timeline.train]

    def errors(without: int) -> Vector:
        kept = owners != without
        predicted = held_out[:, kept] @ np.linalg.solve(gram[kept][:, kept], moments[kept])
        squares = np.mean((predicted - states[0][timeline.held_out]) ** 2, axis=1)
        return np.array([block.mean() for block in np.array_split(squares, _BLOCKS)])

    whole, *each = (errors(place) for place in range(-1, len(states)))
    saved, level, tiny = np.array(each) - whole, np.mean(each, axis=1), np.finfo(float).tiny
    t = saved.mean(axis=1) / (saved.std(axis=1, ddof=1) / np.sqrt(_BLOCKS) + 1e-12 * level + tiny)
    return Evidence(saved.mean(axis=1) / (level + tiny), t, np.sqrt(level))
