"""What a fit is given: each client's observations over time, and the rows that train or are held out."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fleetgate.core.arrays import Vector
from fleetgate.core.errors import InputError
from fleetgate.coupling.config import CouplingConfig

Rows = NDArray[np.intp]
Flags = NDArray[np.bool_]
MIN_TRAIN, MIN_HELD_OUT = 50, 20


class Timeline(NamedTuple):
    """What every client and the server know of the rows."""

    follows: Flags  # whether a row comes one step after the row before it
    split: int  # the first row that is held out

    @classmethod
    def of(cls, follows: Flags, train_share: float) -> Self:
        made = cls(follows, int(train_share * len(follows)))
        if len(made.train) < MIN_TRAIN or len(made.held_out) < MIN_HELD_OUT:
            raise InputError(
                f"too few rows: of {len(follows):,}, {len(made.train):,} can train and {len(made.held_out):,} can be "
                f"held out, and it takes {MIN_TRAIN} and {MIN_HELD_OUT}. A row counts if no gap is just before it"
            )
        return made

    @property
    def scored(self) -> Rows:
        """A prediction of row t reads rows t - 1 and t - 2."""
        return np.flatnonzero(self.follows[2:] & self.follows[1:-1]) + 2

    @property
    def train(self) -> Rows:
        rows = self.scored
        return rows[rows < self.split]

    @property
    def held_out(self) -> Rows:
        rows = self.scored
        return rows[rows >= self.split]


class Observed(NamedTuple):
    name: str
    columns: list[str]
    values: Vector  # a row for each time; NaN where one is missing

    def as_bytes(self) -> bytes:
        """To hash. They follow from the numbers that were read, not from how the table spells them."""
        values = np.where(np.isnan(self.values), np.inf, self.values + 0.0)
        return json.dumps([self.name, self.columns]).encode() + values.tobytes()


class Account(NamedTuple):
    """What a client says of itself after its training."""

    columns: list[str]
    errors: list[float]  # held out, of each of MODELS but the centralised one
    estimator: str
    sha256: str  # of its rows, and of the keys that are its own


class ClientData(NamedTuple):
    """All that one client is given."""

    config: CouplingConfig
    timeline: Timeline
    number: int
    observed: Observed
    folders: Sequence[str]


class Problem(NamedTuple):
    config: CouplingConfig
    timeline: Timeline
    observed: list[Observed]
    folders: Sequence[str] = ()  # where a user's estimator is looked for

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.observed]

    def client_data(self) -> list[ClientData]:
        return [ClientData(self.config, self.timeline, m, own, self.folders) for m, own in enumerate(self.observed)]


class Scaling(NamedTuple):
    """Each column's mean and standard deviation over the training rows."""

    mean: Vector
    spread: Vector

    @classmethod
    def of(cls, training: Vector) -> Self:
        spread = np.nanstd(training, axis=0)
        return cls(np.nanmean(training, axis=0), np.where(spread > 0, spread, 1.0))

    def standard(self, values: Vector) -> Vector:
        return (values - self.mean) / self.spread

    def restored(self, standard: Vector) -> Vector:
        return standard * self.spread + self.mean


def carried_forward(standard: Vector) -> Vector:
    """A missing value takes the one before it, or else the mean."""
    latest = np.maximum.accumulate(np.where(np.isnan(standard), 0, np.arange(len(standard))[:, None]))
    return np.nan_to_num(np.take_along_axis(standard, latest, axis=0))
