"""What a varied key does not do, or does besides: notes against misreading a sweep."""

from collections.abc import Iterator, Sequence
from typing import Any

from fleetgate.aggregate.weighting.sgda import Sgda, scheduled_beta
from fleetgate.federation.config import RunConfig, flattened, unread_tables
from fleetgate.report.wording import counted, listed, setting
from fleetgate.store.records import Row
from fleetgate.sweep.grid import Cell, Grid
from fleetgate.workflow.runs import differing_settings

_OF_THE_RAMP = ("sgda.beta_max", "sgda.t_beta")
_OF_REPORTS = ("health", "test_engine", "curves.weak_r2", "curves.weak_support")


def _is_unread(key: str, config: RunConfig) -> bool:
    return bool({key, key.partition(".")[0]} & set(unread_tables(config)))


def _ramp(key: str, cells: list[Cell]) -> str | None:
    """Beta rises over t_beta rounds, and a shorter run ends on the way."""
    configs = [cell.configs[0] for cell in cells]
    last = [scheduled_beta(config.rounds - 1, config.sgda) for config in configs]
    if not (
        any(config.rounds - 1 < config.sgda.t_beta for config in configs)
        and isinstance(configs[0].find_arm().weighting, Sgda)
    ):
        return None
    return (
        f"In {counted(configs[0].rounds, 'round')}, {key} of {listed([setting(cell.values[key]) for cell in cells])} "
        f"takes the weights' sharpness only to {listed([round(beta, 2) for beta in last])}. It rises over "
        f"sgda.t_beta rounds, so set that to {max(configs[0].rounds - 1, 1)} or less."
    )


def _reason(key: str, cells: list[Cell]) -> str | None:
    configs, table = [cell.configs[0] for cell in cells], key.partition(".")[0]
    if "." in key and all(config.as_dict() == configs[0].as_dict() for config in configs):
        return f"{key} cannot matter: nothing in [{table}] is turned on, so its values share one run."
    if {key, table} & set(_OF_REPORTS):
        return f"{key} cannot matter: it changes only what is reported."
    if all(_is_unread(key, config) for config in configs):
        return f"{key} cannot matter: the arm {configs[0].arm} does not train with it."
    if key == "curves.refit_every" and not any(map(_refits_again, configs)):
        return f"{key} cannot matter: {counted(configs[0].rounds, 'round')} end before any of these refits."
    return _ramp(key, cells) if key in _OF_THE_RAMP else None


def _refits_again(config: RunConfig) -> bool:
    return any(map(config.refits, range(1, config.rounds)))


def _inert(grid: Grid, key: str) -> Iterator[str]:
    """A reason that holds only at some values of the other keys names them."""
    groups = [cells for cells in grid.along(key) if len(cells) > 1]
    reasons = [_reason(key, cells) for cells in groups]
    for cells, reason in zip(groups, reasons, strict=True):
        others = listed([f"{name} = {setting(value):.60}" for name, value in cells[0].values.items() if name != key])
        if reason:
            yield reason if len(set(reasons)) == 1 else f"With {others}: {reason}"


def _followers(grid: Grid) -> Iterator[str]:
    """A preset sets some keys by others, such as the number of rounds by the arm."""
    differing = differing_settings([dict(flattened(cell.configs[0].every_key())) for cell in grid.cells])[0]
    if names := [name for name in differing if not any(f"{name}.".startswith(f"{key}.") for key in grid.varied)]:
        yield f"The preset makes these differ too: {', '.join(names)}. --set gives one the same value in every run."


def foreseen(grid: Grid) -> list[str]:
    """From the configs alone, so before anything is trained."""
    return [*dict.fromkeys(note for key in grid.varied for note in _inert(grid, key)), *_followers(grid)]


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
