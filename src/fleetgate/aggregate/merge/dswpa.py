"""DSWPA: each client's own mean leans towards the clients whose vehicles are like its own."""

from dataclasses import dataclass

import numpy as np

from fleetgate.aggregate.merge import Cohort
from fleetgate.aggregate.merge.mean import weighted_average
from fleetgate.aggregate.merge.personal import Personal
from fleetgate.aggregate.settings import DswpaSettings
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State, Tensors


def directions(platforms: Vector) -> Vector:
    """Each row, standardised column by column, at a length of 1. Raw rows are all positive, so all would seem alike.

    A row of NaN is a vehicle that the server does not know. It gets a zero, as does one that is just the mean.
    """
    known = ~np.isnan(platforms).any(axis=1)
    scores, rows = np.zeros(platforms.shape), platforms[known]
    if known.any():
        spread = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), np.inf)
        scores[known] = (rows - rows.mean(axis=0)) / spread
    lengths = np.sqrt(np.square(scores).sum(axis=1, keepdims=True))
    return np.asarray(scores / np.where(lengths > 1e-9, lengths, np.inf))


def similarity_weights(own: Vector, others: Vector, weights: Vector, tau: float) -> Vector:
    """w_j exp(cos_j / tau), normalised. `own` is a direction, and `others` has a row for each weight."""
    with np.errstate(divide="ignore"):
        logs = np.log(weights) + (others * own).sum(axis=1) / tau
    shares = np.exp(logs - logs.max())
    return np.asarray(shares / shares.sum())


@dataclass(frozen=True)
class Dswpa(Personal):
    name = "similar"
    dswpa: DswpaSettings = DswpaSettings()

    def offsets(self, cohort: Cohort, mean: Tensors, state: State) -> tuple[list[Tensors], list[int]]:
        everyone = directions(np.array(cohort.platforms, float))
        distinct, places = np.unique(everyone, axis=0, return_inverse=True)  # equal vehicles share one model
        offsets = []
        for own in distinct:
            weights = similarity_weights(own, everyone[list(cohort.clients)], cohort.weights, self.dswpa.tau)
            offsets.append({name: x - mean[name] for name, x in weighted_average(cohort.uploads, weights).items()})
        return offsets, places.reshape(-1).tolist()
