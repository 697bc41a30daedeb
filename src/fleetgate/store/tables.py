"""A run's records as tables, in JSON Lines, CSV or Parquet."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fleetgate.core.errors import InputError, StorageError
from fleetgate.store.columns import EPISODE_COLUMNS, ROUND_COLUMNS
from fleetgate.store.contents import server_episodes
from fleetgate.store.interface import RunStore
from fleetgate.store.records import Row

Encoder = Callable[[Sequence[str], Sequence[Row]], bytes]
Table = tuple[list[str], list[Row]]


def table(fixed: Sequence[str], rows: list[Row], *, sort: bool = True) -> Table:
    """The fixed columns, then any others that a row has: by name, or else as they come."""
    others = dict.fromkeys(name for row in rows for name in row if name not in fixed)
    columns = [*fixed, *(sorted(others) if sort else others)]
    return columns, [{name: row.get(name) for name in columns} for row in rows]


def round_table(store: RunStore) -> Table:
    return table(ROUND_COLUMNS, [record.summary for record in store.rounds()])


def episode_table(store: RunStore) -> Table:
    rows = []
    for record in store.rounds():
        about = {name: record.summary[name] for name in ("run_id", "engine", "round")}
        rows += [about | episode.pop("measures") | episode for episode in server_episodes(store, record)]
    return table(EPISODE_COLUMNS, rows)


def joined(parts: Sequence[Table], settings: Sequence[Row]) -> Table:
    """Several runs' tables as one, with each run's settings after `run_id`. A column of the records stays as it is."""
    columns = list(dict.fromkeys(name for own, _ in parts for name in own))
    # An episode has a seed of its own.
    titles = {name: "run_seed" if name == "seed" and "purpose" in columns else name for name in settings[0]}
    titles = {name: title for name, title in titles.items() if title not in columns}
    # As text, unless they are all numbers or all bools, since a Parquet column has one type.
    kinds = {name: {type(own[name]) for own in settings} - {type(None)} for name in titles}
    as_text = {name for name, found in kinds.items() if not (found <= {int, float} or found == {bool})}
    rows = []
    for (_, own_rows), own in zip(parts, settings, strict=True):
        cells = {title: _text(own[name]) if name in as_text else own[name] for name, title in titles.items()}
        rows += [row | cells for row in own_rows]
    return table([columns[0], *titles.values(), *columns[1:]], rows)


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _jsonl(columns: Sequence[str], rows: Sequence[Row]) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = " ".join(map(str, value))
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value
    return value


def csv_bytes(columns: Sequence[str], rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([map(_cell, columns), *([_cell(row[name]) for name in columns] for row in rows)])
    return text.getvalue().encode()


def _parquet(columns: Sequence[str], rows: Sequence[Row]) -> bytes:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError("Parquet needs pyarrow: install Fleetgate with its `parquet` extra") from None
    data = io.BytesIO()
    try:
        pyarrow.parquet.write_table(pyarrow.table({name: [row[name] for row in rows] for name in columns}), data)
    except (OverflowError, TypeError, ValueError) as error:
        raise StorageError(f"the records are damaged, and `fleetgate audit` says where: {error}") from None
    return data.getvalue()


def encoder_for(path: Path) -> Encoder:
    encoders = {".jsonl": _jsonl, ".csv": csv_bytes, ".parquet": _parquet}
    if path.suffix.lower() not in encoders:
        raise InputError(f"cannot tell the format of {path}: its name must end in .jsonl, .csv or .parquet")
    return encoders[path.suffix.lower()]
