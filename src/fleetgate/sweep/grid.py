"""From `--vary KEY=A,B,C` and a number of seeds, to the config of each run."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fleetgate.core.errors import InputError
from fleetgate.federation.config import RunConfig, flattened
from fleetgate.federation.config_file import load_config, overridden, parse_value

MAX_RUNS = 1000
_MAX_CHARACTERS = 20_000
_NAMESPACE = "development"
_FIXED = {
    "seed": "use --seeds",
    "namespace": "a sweep keeps to development seeds, so that it spends no test",
    "operation": "it says how a run is operated, and is no part of its id",
    "task": "models of two tasks cannot drive the same episodes",
}


class Cell(NamedTuple):
    values: dict[str, Any]  # of the varied keys
    configs: list[RunConfig]  # one for each seed


@dataclass(frozen=True)
class Grid:
    base: RunConfig  # with no key varied, if that is a valid config
    varied: dict[str, list[Any]]
    cells: list[Cell]

    @property
    def seeds(self) -> list[int]:
        return [config.seed for config in self.cells[0].configs]

    def along(self, key: str) -> list[list[Cell]]:
        """The groups of cells that differ in that key alone."""
        groups: dict[str, list[Cell]] = {}
        for cell in self.cells:
            groups.setdefault(repr(cell.values | {key: None}), []).append(cell)
        return list(groups.values())


def _split(vary: str) -> tuple[str, list[str]]:
    """A comma inside a TOML list, table or string belongs to that value."""
    name, equals, text = (part.strip() for part in vary.partition("="))
    if len(vary) > _MAX_CHARACTERS:
        raise InputError(f"--vary may have at most {_MAX_CHARACTERS:,} characters")
    if not (name and equals and text):
        raise InputError(f"--vary takes KEY=A,B,C, such as sgda.beta_max=1,5,20; got {vary!r}")
    values, pending = [], ""
    for piece in text.split(","):
        value = (pending := pending + piece).strip()
        if value.startswith(("[", "{", '"', "'")) and not (value.endswith(("]", "}", '"', "'")) and _is_toml(value)):
            pending += ","
        else:
            values.append(value)
            pending = ""
    if pending or "" in values:
        raise InputError(f"--vary {name} has {'an unfinished' if pending else 'an empty'} value: {text!r:.200}")
    parsed = list(map(parse_value, values))
    if twice := [value for place, value in enumerate(parsed) if value in parsed[:place]]:
        raise InputError(f"--vary {name} has the value {twice[0]!r:.200} twice")
    return name, values


def _is_toml(text: str) -> bool:
    return bool(parse_value(text) != text)


def build_grid(
    file: Path | None, preset: str | None, overrides: Sequence[str], vary: Sequence[str], seeds: int
) -> Grid:
    """Every config is checked. The seeds count up from the config's own."""
    lists = [_split(each) for each in vary]
    texts, given = dict(lists), dict(flattened(overridden({}, overrides)))
    if len(texts) < len(lists):
        raise InputError("--vary names a key twice; list all its values in one")
    for name in texts:
        if (table := name.partition(".")[0]) in _FIXED or name in given:
            raise InputError(f"cannot vary {name}: {_FIXED.get(table, '--set gives it one value')}")
    if given.get("namespace", _NAMESPACE) != _NAMESPACE:
        raise InputError(f"cannot set the namespace: {_FIXED['namespace']}")
    if (runs := seeds * math.prod(map(len, texts.values()))) > MAX_RUNS:
        raise InputError(f"a sweep may have at most {MAX_RUNS:,} runs, and this has {runs:,}")

    fixed, cells = [*overrides, f"namespace={_NAMESPACE}"], []
    for chosen in itertools.product(*texts.values()):
        keys = [f"{name}={text}" for name, text in zip(texts, chosen, strict=True)]
        try:
            first = load_config(file, preset, [*fixed, *keys])
        except InputError as error:
            raise InputError(f"with {', '.join(keys):.200}: {error}" if keys else str(error)) from None
        configs = [first.model_copy(update={"seed": first.seed + more}) for more in range(seeds)]
        cells.append(Cell(dict(zip(texts, map(parse_value, chosen), strict=True)), configs))
    varied = {name: list(map(parse_value, values)) for name, values in texts.items()}
    try:
        base = load_config(file, preset, fixed)
    except InputError:  # as when a fault names a client that only the varied numbers of clients have
        base = cells[0].configs[0]
    return Grid(base, varied, cells)
