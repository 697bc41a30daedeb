"""A candidate beside one release, on the same episodes."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from fleetgate.aggregate.release.betting import shown_below
from fleetgate.core.arrays import Vector

# Of one model, by name: "sr", "cr" and "c_ind", each 0 or 1, and "reward". Each has a value for every episode.
Results = Mapping[str, Vector]
# The sign of a change for the better.
BETTER = {"sr": +1, "cr": -1, "c_ind": -1, "reward": +1}
IDLE_BELOW = 0.5  # in SR
RATES = ("sr", "cr", "c_ind")
_Z = 2.5  # standard errors; high, since a test looks several times at four measures


class Change(NamedTuple):
    candidate: float
    release: float
    gain: float  # positive is better
    se: float


class Comparison(NamedTuple):
    episodes: int
    changes: dict[str, Change]
    idle: bool  # the release is shown to succeed in under half of its episodes, so it binds in SR alone
    held: list[str]  # the rates that are shown to be within their margin
    worse: list[str]  # those that are shown to be worse, and are measured beyond their margin
    gains: list[str]  # what is better by _Z standard errors; the error bound does not rest on this
    holds: bool  # every margin that binds
    better: bool
    trades: bool  # it gains, in SR or C_ind, over a margin and over half of what it loses in any rate
    flat: bool  # no rate can be gaining half its margin


def _change(name: str, candidate: Vector, release: Vector) -> Change:
    gains, n = BETTER[name] * (candidate - release), len(candidate)
    se = float(gains.std(ddof=1)) / math.sqrt(n) if n > 1 else 0.0
    return Change(float(candidate.mean()), float(release.mean()), float(gains.mean()), se)


def _losses_and_wins(rate: str, candidate: Results, release: Results) -> tuple[int, int]:
    differences = BETTER[rate] * (candidate[rate] - release[rate])
    return int((differences < 0).sum()), int((differences > 0).sum())


def compare(
    candidate: Results, release: Results, margins: Mapping[str, float], level: float, prized: Collection[str] = BETTER
) -> Comparison:
    """Only a gain in a `prized` measure makes the candidate better."""
    changes, n = {name: _change(name, candidate[name], release[name]) for name in BETTER}, len(candidate["sr"])
    idle = shown_below(IDLE_BELOW, int(release["sr"].sum()), 0, n, level)
    held, worse = [], []
    for rate, margin in margins.items():
        losses, wins = _losses_and_wins(rate, candidate, release)
        if shown_below(margin, losses, wins, n, level):
            held.append(rate)
        # Standing still is safe and useless, so such a release makes no other model look worse for its cost.
        counts = rate == "sr" or changes["sr"].release >= IDLE_BELOW
        if counts and changes[rate].gain < -margin and shown_below(0, wins, losses, n, level):
            worse.append(rate)
    gains = [name for name, change in changes.items() if name in prized and change.gain > _Z * change.se]
    sr, c_ind = changes["sr"], changes["c_ind"]
    # Standing still has no cost, so an idle release is beaten only by doing more.
    does_more = "reward" in gains or shown_below(0, *_losses_and_wins("sr", candidate, release), n, level)
    half_loss = max(-changes[rate].gain for rate in margins) / 2
    safer = c_ind.gain > max(margins["c_ind"], half_loss) and sr.candidate >= sr.release / 2
    return Comparison(
        n,
        changes,
        idle,
        held,
        worse,
        gains,
        holds=len(held) == len(margins) or (idle and "sr" in held),
        better=does_more if sr.release < IDLE_BELOW else bool(gains),
        trades=sr.gain > max(margins["sr"], half_loss) or safer,
        flat=all(changes[rate].gain + _Z * changes[rate].se < margin / 2 for rate, margin in margins.items()),
    )
