"""The times that the clients' files share. Only stamps are compared, and never a value."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fleetgate.core.arrays import Vector
from fleetgate.core.errors import InputError
from fleetgate.coupling.problem import Flags, Rows, Timeline
from fleetgate.report.wording import counted

GAP_FROM = 1.5  # usual steps
_SAME_WITHIN = 0.1  # of the shortest usual step
_UNEVEN_FROM = 0.1  # the share of steps that are far shorter than the usual one
_LATEST = 9e18  # nanoseconds since 1970 have room
# Clocks. A zone that is known only by its letters is one more, as in "dates in CET".
NUMBERS, ZONED, LOCAL = "numbers", "dates with a zone", "dates without a zone"


class Stamps(NamedTuple):
    times: Vector  # rising; for dates, seconds since 1970
    clock: str

    def check(self) -> None:
        if not (len(self.times) > 1 and (np.abs(self.times) < _LATEST).all() and (np.diff(self.times) > 0).all()):
            raise InputError(f"stamps must be two or more, rising, and under {_LATEST:g} in size")
        if not (0 < len(self.clock) <= 40 and self.clock.isprintable()):
            raise InputError(f"{self.clock!r:.60} is no kind of clock")

    @property
    def step(self) -> float:
        return float(np.median(np.diff(self.times)))

    def __str__(self) -> str:
        ends = self.times[[0, -1]]
        if self.clock == NUMBERS:
            return f"from {ends[0]:.15g} to {ends[1]:.15g}, every {self.step:.6g}"
        first, last = (str(end).replace("T", " ") for end in ends.astype(np.int64).astype("datetime64[s]"))
        return f"from {first} to {last}{' UTC' * (self.clock == ZONED)}, every {self.step:.4g} s"


def following(times: Vector) -> Flags:
    """Whether each time comes one step after the one before."""
    steps = np.diff(times)
    return np.append(False, steps <= GAP_FROM * np.median(steps)) if len(steps) else np.zeros(len(times), np.bool_)


def _nearest(times: Vector, to: Vector) -> Rows:
    return np.searchsorted(times[:-1] + np.diff(times) / 2, to)


def _check_clocks(stamps: Mapping[str, Stamps]) -> None:
    clocks = {own.clock: name for name, own in stamps.items()}
    # Beside dates with a zone, numbers can only be seconds since 1970, and otherwise meet none of them.
    if len(clocks) > 1 and set(clocks) != {NUMBERS, ZONED}:
        raise InputError(
            f"the clients' times cannot be compared: {', '.join(f'{who} has {its}' for its, who in clocks.items())}. "
            "A client says where its dates are from with --set table.zone=Europe/Berlin, for example"
        )


class Alignment(NamedTuple):
    shared: Stamps  # as the first client has them
    tolerance: float
    timeline: Timeline

    def rows(self, own: Stamps) -> Rows:
        """Which of a client's stamps are the shared ones."""
        rows = _nearest(own.times, self.shared.times)
        if (np.abs(own.times[rows] - self.shared.times) > self.tolerance).any() or not np.diff(rows).all():
            raise InputError("this file lacks times that the fit began with; restore it, or start the server again")
        return rows

    def notes(self, stamps: Mapping[str, Stamps]) -> Iterator[str]:
        count, clock = len(self.shared.times), self.shared.clock
        yield f"The clients share {count:,} times, {self.shared}"
        for name, own in stamps.items():
            if left := len(own.times) - count:
                yield f"Dropped {left:,} of the {len(own.times):,} rows of {name}, whose times another client lacks"
        if gaps := int((~self.timeline.follows[1:]).sum()):
            yield f"Found {counted(gaps, 'gap')} in the shared times. No prediction spans a gap"
        if np.mean(GAP_FROM * np.diff(self.shared.times) < self.shared.step) > _UNEVEN_FROM:
            yield (
                "The shared times are uneven, so a prediction may span rows that were dropped, and links may be "
                "missed. Export the files at the same, regular times"
            )
        if clock in (LOCAL, NUMBERS):
            yield f"The times are {clock}, and were taken to be from one clock. If not, links are missed or false"


def align(stamps: Mapping[str, Stamps], train_share: float) -> Alignment:
    """Keep a time if every client has a stamp near it. Nothing is interpolated, which would show the future."""
    _check_clocks(stamps)
    (times, clock), *others = stamps.values()
    tolerance = _SAME_WITHIN * min(own.step for own in stamps.values())
    kept = np.ones(len(times), np.bool_)
    for own in others:
        nearest = own.times[_nearest(own.times, times)]
        kept &= (np.abs(nearest - times) <= tolerance) & (_nearest(times, nearest) == np.arange(len(times)))
    try:
        return Alignment(Stamps(times[kept], clock), tolerance, Timeline.of(following(times[kept]), train_share))
    except InputError as error:
        spans = "".join(f"\n{name} has {len(own.times):,} times, {own}" for name, own in stamps.items())
        raise InputError(
            f"the clients share {counted(int(kept.sum()), 'time')}, to within {tolerance:.3g}; {error}.{spans}"
        ) from None
