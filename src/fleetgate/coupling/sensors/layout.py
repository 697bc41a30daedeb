"""A plant's export as columns of text: its header among the titles, and its data among the remarks."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetgate.core.errors import InputError
from fleetgate.coupling.config import MAX_COLUMNS, MAX_ROWS
from fleetgate.tables.files import HEADER_WITHIN, Kind, Line, Note, read_lines, shown, too_wide
from fleetgate.tables.numbers import BLANKS, Texts, is_number

_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|avg|min(imum)?|max(imum)?|count|std)\b:?", re.IGNORECASE)
_STAMP = re.compile(r"\d+[-/.:]\w+[-/.:]\d|\d+:\d\d")
_STEADY = 3  # rows of data, one after another, end the titles
_ROWS_AT_ONCE = 2048


class Sheet(NamedTuple):
    names: list[str]
    rows: NDArray[np.intp]  # as an editor counts them
    columns: list[Texts]


def _numbers(line: Line) -> int:
    return sum(is_number(cell.strip()) for cell in line.cells)


def _parse_score(lines: Sequence[Line]) -> int:
    """How well a separator splits the lines: by the numbers that it sets apart, and then by the cells."""
    return MAX_COLUMNS * sum(map(_numbers, lines)) + max((len(line.cells) for line in lines), default=0)


SENSOR_TABLE = Kind(
    max_bytes=2**28,
    max_rows=MAX_ROWS,
    max_cells=25_000_000,
    least_width=3,
    fit=_parse_score,
    least_fit=MAX_COLUMNS * 150,  # two sensors, over about the fewest rows that can be fitted
    wanted=list,
)


def _is_data(cells: Sequence[str]) -> bool:
    """A row whose values are all missing is one too."""
    if _SUMMARY.fullmatch(cells[0]) or cells[0].startswith("#"):
        return False
    if any(map(is_number, cells)) or all(cell.lower() in BLANKS for cell in cells):
        return True
    return bool(_STAMP.match(cells[0]))


def _header(first: Sequence[Line]) -> Line:
    """The row with most names above the data, and the first of equals: units come below names."""
    width = Counter(len(line.cells) for line in first).most_common(1)[0][0]
    steady = [_is_data(line.cells) and 2 * len(line.cells) > width for line in first]
    start = next((place for place in range(len(first)) if all(steady[place : place + _STEADY])), len(first))
    above = [
        line for line in first[: start + 1] if 2 * _numbers(line) <= len(line.cells) and not _STAMP.match(line.cells[0])
    ]
    names = [len({cell for cell in line.cells if cell and not is_number(cell)}) for line in above]
    if max(names, default=0) < 2:
        raise InputError(f"it has no header with a name for each column; its first row holds {shown(first[0].cells)}")
    number, (lead, *rest) = above[names.index(max(names))]
    header = Line(number, [re.sub(r"^# ?(?=\w)", "", lead), *rest])  # as NumPy writes one
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(f"it is wider than the limit of {MAX_COLUMNS:,} columns")
    return header


def _data(path: Path, header: Line, lines: Iterator[Line], note: Note) -> Iterator[Line]:
    width, remarks = len(header.cells), []
    named = max(place for place, name in enumerate(header.cells) if name) + 1
    for line in lines:
        cells = line.cells
        if cells == header.cells or line.number == header.number:
            continue
        if line.number < header.number or not _is_data(cells):
            if sorted(cells) == sorted(header.cells):
                raise InputError(f"table {path}: the header in row {line.number} has its columns in another order")
            remarks.append(line)
        elif any(cells[width:]):
            raise InputError(f"table {path}: {too_wide(line, width)}")
        elif len(cells) < named:
            raise InputError(f"table {path}: row {line.number} has only {len(cells)} of {named} cells: {shown(cells)}")
        else:
            yield line if len(cells) == width else line._replace(cells=(cells + [""] * width)[:width])
    if remarks:
        more = f", and {len(remarks) - 1:,} more like it" if len(remarks) > 1 else ""
        note(f"Passed over row {remarks[0].number}, which holds no measurements{more}: {shown(remarks[0].cells)}")


def read_sheet(path: Path, note: Note) -> Sheet:
    lines = read_lines(path, SENSOR_TABLE, note)
    if not (first := list(itertools.islice(lines, HEADER_WITHIN))):
        raise InputError(f"table {path} is empty")
    try:
        header = _header(first)
    except InputError as error:
        raise InputError(f"table {path}: {error}") from None
    data, rows, blocks = _data(path, header, itertools.chain(first, lines), note), [], []
    # In blocks, since Python's strings take several times the room of NumPy's.
    while block := list(itertools.islice(data, _ROWS_AT_ONCE)):
        rows += [line.number for line in block]
        blocks.append(np.array([line.cells for line in block], np.dtypes.StringDType()))
    if not rows:
        raise InputError(f"table {path} has no rows of numbers below {shown(header.cells)}")
    return Sheet(header.cells, np.array(rows), list(np.concatenate(blocks).T))
