"""Why a varied key cannot matter, or matters less than its values suggest."""

from collections.abc import Iterator, Sequence
from typing import Any

from fleetgate.aggregate.weighting.sgda import Sgda, scheduled_beta
from fleetgate.federation.config import RunConfig, unread_tables
from fleetgate.report.wording import counted, listed, setting
from fleetgate.store.records import Row
from fleetgate.sweep.grid import Cell, Grid

_OF_THE_RAMP = ("sgda.beta_max", "sgda.t_beta")
_OF_REPORTS = ("health", "test_engine", "curves.weak_r2", "curves.weak_support")


def _is_unread(key: str, config: RunConfig) -> bool:
    return bool({key, key.partition(".")[0]} & set(unread_tables(config)))


def _ramp(key: str, cells: list[Cell]) -> str | None:
    """Beta rises over t_beta rounds, and a shorter run ends on the way."""
    configs = [cell.configs[0] for cell in cells]
    last = [scheduled_beta(config.rounds - 1, config.sgda) for config in configs]
    rising = [beta < config.sgda.beta_max for beta, config in zip(last, configs, strict=True)]
    if not (any(rising) and isinstance(configs[0].find_arm().weighting, Sgda)):
        return None
    return (
        f"In {counted(configs[0].rounds, 'round')}, {key} of {listed([setting(cell.values[key]) for cell in cells])} "
        f"takes the weights' sharpness only to {listed([round(beta, 2) for beta in last])}. It rises over "
        f"sgda.t_beta rounds, so set that to {max(configs[0].rounds - 1, 1)} or less."
    )


def _reason(key: str, cells: list[Cell]) -> str | None:
    configs, table = [cell.configs[0] for cell in cells], key.partition(".")[0]
    stored = [config.as_dict() | {"operation": None} for config in configs]
    if all(each == stored[0] for each in stored):
        why = "it only says how a run is operated" if table == "operation" else f"nothing in [{table}] is turned on"
        return f"{key} cannot matter: {why}, so its values share one run." if "." in key else None
    if {key, table} & set(_OF_REPORTS):
        return f"{key} cannot matter: it changes only what is reported."
    if all(_is_unread(key, config) for config in configs):
        return f"{key} cannot matter: the arm {configs[0].arm} does not train with it."
    if key == "curves.refit_every" and not any(map(_refits_again, configs)):
        return f"{key} cannot matter: {counted(configs[0].rounds, 'round')} end before any of these refits."
    return _ramp(key, cells) if key in _OF_THE_RAMP else None


def _refits_again(config: RunConfig) -> bool:
    return any(map(config.refits, range(1, config.rounds)))


def foreseen(grid: Grid) -> list[str]:
    """From the configs alone, so before anything is trained."""
    reasons = (_reason(key, cells) for key in grid.varied for cells in grid.along(key) if len(cells) > 1)
    return list(dict.fromkeys(filter(None, reasons)))


def observed(grid: Grid, rows: Sequence[Row]) -> Iterator[str]:
    """The values that led to the very same models, whatever the cause."""
    for key, values in grid.varied.items():
        by_models: dict[tuple[tuple[str, str], ...], list[Any]] = {}
        for value in values:
            models = tuple((row["model_sha256"], row["working_sha256"]) for row in rows if row[key] == value)
            by_models.setdefault(models, []).append(setting(value))
        for alike in by_models.values():
            if len(alike) > 1:
                yield f"{key} made no difference between {listed(alike)}: they gave the same models, to the byte."
