"""Training health: how often the server took what the clients made."""

from collections.abc import Sequence
from typing import NamedTuple

from fleetgate.core.settings import Settings, key


class HealthSettings(Settings):
    """When a run counts as healthy. These limits change only what is reported."""

    from_round: int = key(10, "First round that counts", ge=0)
    min_accept: float = key(0.6, "Least share of ACCEPT; below it no result is credited to SGDA", ge=0, le=1)
    max_fallback: float = key(0.3, "Greatest share of FALLBACK", ge=0, le=1)
    max_revert: float = key(0.1, "Greatest share of REVERT", ge=0, le=1)
    max_ft_rollback: float = key(0.1, "Greatest share of FT_ROLLBACK", ge=0, le=1)


class Health(NamedTuple):
    rounds: int
    shares: dict[str, float]
    breached: list[str]
    creditable: dict[str, bool]  # by threshold on the ACCEPT share


def health(marks: Sequence[Sequence[str]], settings: HealthSettings) -> Health | None:
    """`marks` holds each round's label and flags. None until a round counts."""
    counted = marks[settings.from_round :]
    if not counted:
        return None
    ceilings = {
        "FALLBACK": settings.max_fallback,
        "REVERT": settings.max_revert,
        "FT_ROLLBACK": settings.max_ft_rollback,
    }
    shares = {mark: sum(mark in round_ for round_ in counted) / len(counted) for mark in ("ACCEPT", *ceilings)}
    breached = ["ACCEPT"] if shares["ACCEPT"] < settings.min_accept else []
    breached += [mark for mark, ceiling in ceilings.items() if shares[mark] > ceiling]
    creditable = {f"{at:g}": shares["ACCEPT"] >= at for at in sorted({0.5, settings.min_accept, 0.7})}
    return Health(len(counted), shares, breached, creditable)
