"""Rates as fractions, so that one which lies exactly on a threshold is never put across it by rounding."""

from fractions import Fraction
from typing import NamedTuple, Self

from fleetgate.sim.episode import Counts


def exact(value: float) -> Fraction:
    """The decimal that the plan states: 0.03 is 3/100."""
    return Fraction(str(value))


class Rates(NamedTuple):
    sr: Fraction
    cr: Fraction
    v: Fraction

    @classmethod
    def of(cls, counts: Counts) -> Self:
        return cls(*(Fraction(n, counts.episodes) for n in (counts.successes, counts.collisions, counts.violations)))

    @property
    def c_ind(self) -> Fraction:
        return self.cr + self.v

    def cells(self) -> dict[str, float]:
        return {"SR": float(self.sr), "CR": float(self.cr), "V": float(self.v), "C_ind": float(self.c_ind)}
