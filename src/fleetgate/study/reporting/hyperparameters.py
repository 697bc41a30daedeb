"""Every config key of the final runs, with where its value came from and the grid that it was picked from."""

from collections.abc import Iterator, Mapping
from typing import Any

from fleetgate.analysis.report.blocks import Column, Paragraph, Section, Table
from fleetgate.analysis.report.wording import listed
from fleetgate.federation.config import RunConfig, flattened
from fleetgate.settings import Settings
from fleetgate.study.evidence import Evidence
from fleetgate.study.journal import compact
from fleetgate.study.reporting.words import config_of, stage_name

# A pilot's table may name a key by its last part.
_PICKED_FROM = {"lagrangian.d_safe", "acceptance.n_eval", "acceptance.eps_c", "driving.d_prox", "driving.t_ttc"}
_PER_RUN = ("arm", "seed", "format_version", "initial_model", "operation.")


def _descriptions(settings: Settings, prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for name, field in type(settings).model_fields.items():
        if isinstance(inner := getattr(settings, name), Settings):
            yield from _descriptions(inner, f"{prefix}{name}.")
        else:
            yield prefix + (field.alias or name), field.description


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else compact(value)


def _values(by_arm: Mapping[str, Any]) -> str:
    """The commonest first, then each exception with its arms."""
    groups: dict[str, list[str]] = {}
    for arm, value in by_arm.items():
        groups.setdefault(_shown(value), []).append(arm)
    (common, _), *others = sorted(groups.items(), key=lambda group: -len(group[1]))
    return "; ".join([common, *(f"{value} in {listed(arms)}" for value, arms in others)])


def _grid(key: str, tables: Mapping[str, list[dict[str, Any]]]) -> str | None:
    names = (key, key.rpartition(".")[2]) if key in _PICKED_FROM else (key,)
    tried = {row[name] for rows in tables.values() for row in rows for name in names if name in row}
    return ", ".join(f"{value:g}" for value in sorted(tried - {None})) or None


def hyperparameters(evidence: Evidence) -> Section:
    values: dict[str, dict[str, Any]] = {}
    for arm in evidence.design.arms:
        for key, value in flattened(config_of(evidence, arm).every_key()):
            if key not in _PER_RUN and not key.startswith("operation."):
                values.setdefault(key, {})[arm] = value
    deciders = {key: name for name, found in evidence.pilots.items() for key in found.settings | found.final_settings}
    defaults, meanings = dict(flattened(RunConfig().every_key())), dict(_descriptions(RunConfig()))
    picked, fixed = [], []
    for key, by_arm in values.items():
        if stage := deciders.get(key):
            grid = _grid(key, evidence.pilots[stage].tables)
            picked.append((stage_name(stage), key, _values(by_arm), grid, meanings.get(key)))
        else:
            stated = any(value != defaults.get(key) for value in by_arm.values())
            fixed.append((key, _values(by_arm), "plan" if stated else "default", meanings.get(key)))
    key_column, value_column, meaning = Column("Key", "code"), Column("Value", "text"), Column("Meaning", "text")
    order = [stage_name(stage) for stage in evidence.pilots]
    picked.sort(key=lambda row: order.index(row[0]))
    columns = [Column("Stage", "text"), key_column, value_column, Column("Grid", "text"), meaning]
    note = "The grid holds the values that the stage tried. A key without one was measured, or set by a rule."
    first = (
        Table("card-calibrated", "Values that the pilots decided", columns, picked, note, keys=1)
        if picked
        else Paragraph("No pilot decided a value, so no hyperparameter has a grid.")
    )
    columns = [key_column, value_column, Column("From", "text"), meaning]
    note = "None of these was searched. [chosen] marks a value that the method leaves open."
    return Section(
        "card-keys", "Hyperparameters", [first, Table("card-fixed", "Fixed values", columns, fixed, note, True)]
    )
