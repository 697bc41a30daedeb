"""A CSV or Parquet file as rows of text, whatever its name says that it is."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fleetgate.errors import InputError
from fleetgate.files import read_bytes

_SEPARATORS = ",;\t|"
HEADER_WITHIN = 200
_PARQUET_ROWS_AT_ONCE = 4096
_ENDLESS = "\ufeff"  # stands for a cell past the csv module's limit; `_text` leaves none
_WORKBOOK = "a workbook or a zip archive; save the sheet as CSV"
_OTHER_FORMATS = {
    b"PK\x03\x04": _WORKBOOK,
    b"\xd0\xcf\x11\xe0": _WORKBOOK,
    b"\x1f\x8b": "compressed; unpack it first",
}


class Line(NamedTuple):
    number: int  # from 1, as an editor counts; 0 for a Parquet file's column names
    cells: list[str]


class Kind(NamedTuple):
    """What is expected of one kind of table."""

    max_bytes: int
    max_rows: int
    max_cells: int
    least_width: int
    fit: Callable[[Sequence[Line]], int]  # how well a separator splits the first rows
    wanted: Callable[[list[str]], list[str]]  # of a Parquet file's columns; none, to get only their names


def read_lines(path: Path, kind: Kind) -> Iterator[Line]:
    """Every row that holds anything, with its cells trimmed."""
    data, rows, cells = read_bytes(path, "table", kind.max_bytes), 0, 0
    try:
        for number, raw in _parquet(data, kind) if data.startswith(b"PAR1") else _csv(_text(data), kind):
            if any(trimmed := list(map(str.strip, raw))):
                _check_size(rows := rows + 1, cells := cells + len(trimmed), kind)
                yield Line(number, trimmed)
    except InputError as error:
        raise InputError(f"table {path}: {error}") from None


def _check_size(rows: int, cells: int, kind: Kind) -> None:
    if rows > kind.max_rows:
        raise InputError(f"it is longer than the limit of {kind.max_rows:,} rows")
    if cells > kind.max_cells:
        raise InputError(f"it is larger than the limit of {kind.max_cells:,} cells")


def _text(data: bytes) -> str:
    for start, kind in _OTHER_FORMATS.items():
        if data.startswith(start):
            raise InputError(f"it is {kind}")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    if "\0" in text[:32]:
        raise InputError("it is neither text nor Parquet; save it as CSV in UTF-8")
    # Files that were joined keep a byte-order mark each, and pasted cells bring invisible characters.
    return re.sub("[\ufeff\u200b\u200e\u200f\u2060\x1a]", "", text)


def _records(text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if any(cells):
                yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error:
        yield Line(number, [_ENDLESS])


def _csv(text: str, kind: Kind) -> Iterator[Line]:
    """Split by the separator that fits best. Excel's `sep=` line is then only a title."""

    def fit(separator: str) -> int:
        return kind.fit(list(islice(_records(text, separator), HEADER_WITHIN)))

    if not re.search(rf"[^\s{_SEPARATORS}]", text):
        return
    declared = re.match(r'"?sep=([^\r\n"])', text, re.IGNORECASE)
    separator = max(_SEPARATORS + (declared[1] if declared else ""), key=fit)
    for line in _records(text, separator):
        for cell in line.cells if re.search(f"[\n{_ENDLESS}]", "".join(line.cells)) else ():
            # An open quote swallows the rows below it, which nobody would miss if it stood in a column of notes.
            swallowed = any(row.count(separator) >= kind.least_width - 1 for row in cell.split("\n")[1:])
            if swallowed or cell == _ENDLESS:
                raise InputError(f"row {line.number}: a quotation mark is not closed, or a cell is far too long")
        yield line


def _parquet(data: bytes, kind: Kind) -> Iterator[Line]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(
            "Parquet needs pyarrow: install Fleetgate with its `parquet` extra, or run `pip install pyarrow`"
        ) from None

    def texts(name: str, column: Any) -> list[str]:
        if pyarrow.types.is_nested(column.type):
            raise InputError(f"column {name} holds {column.type}, and not one value a row")
        # Arrow writes the shortest decimal that gives the number back, so float32's 0.123 is 0.123 again.
        return [cell or "" for cell in column.cast(pyarrow.string()).to_pylist()]

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        names = file.schema_arrow.names
        wanted, rows = list(dict.fromkeys(kind.wanted(names))), file.metadata.num_rows
        _check_size(rows, rows * len(wanted), kind)
        if not wanted:
            yield Line(0, names)
            return
        table = file.read(wanted, use_threads=False)
        yield Line(0, table.column_names)
        for start in range(0, rows, _PARQUET_ROWS_AT_ONCE):
            columns = map(texts, table.column_names, table.slice(start, _PARQUET_ROWS_AT_ONCE).columns)
            yield from (Line(number, list(cells)) for number, cells in enumerate(zip(*columns, strict=True), start + 1))
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from None
