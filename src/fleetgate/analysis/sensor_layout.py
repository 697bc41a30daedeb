"""A plant's export as columns of text: its header among the titles, and its data among the remarks."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetgate.analysis.table_files import HEADER_WITHIN, Kind, Line, read_lines
from fleetgate.analysis.table_layout import shown
from fleetgate.errors import InputError

Texts = NDArray[Any]
Note = Callable[[str], None]
MAX_COLUMNS = 1000
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[\d.,' \u00a0\u202f]*\d[.,]?(e[-+]?\d+)? ?%?", re.IGNORECASE)
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|avg|min(imum)?|max(imum)?|count|std)\b:?", re.IGNORECASE)
_ROWS_AT_ONCE = 2048


class Sheet(NamedTuple):
    names: list[str]
    rows: NDArray[np.intp]  # as an editor counts them
    columns: list[Texts]


def _numbers(line: Line) -> int:
    return sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in line.cells)


def _fit(lines: Sequence[Line]) -> int:
    """The names in a header, among rows of its width. Decimal commas split rows too, but not a header."""
    widths = Counter(len(line.cells) for line in lines)
    usual = max(widths.values(), default=0) / 2
    headers = (line for line in lines if widths[len(line.cells)] + widths[len(line.cells) + 1] > usual)
    return max((sum(map(bool, line.cells)) - _numbers(line) for line in headers), default=0)


SENSOR_TABLE = Kind(max_bytes=2**28, max_rows=500_000, max_cells=25_000_000, least_width=3, fit=_fit, wanted=list)


def _header(first: Sequence[Line]) -> Line:
    """The fullest row of names above the data. One of units may be as full, but repeats and has no prefixes."""
    least = max(2, median(map(_numbers, first)) / 2)
    above = list(itertools.takewhile(lambda line: _numbers(line) < least, first))
    if not above:
        raise InputError(f"it has no header: its first row holds numbers ({shown(first[0].cells)})")
    header = max(above, key=lambda line: (sum("_" in cell for cell in line.cells), len(set(line.cells) - {""})))
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(f"it is wider than the limit of {MAX_COLUMNS:,} columns")
    if repeated := [name for name, times in Counter(header.cells).items() if name and times > 1]:
        raise InputError(f"the header has the column {repeated[0]!r:.80} twice; remove or rename one")
    return header


def _data(path: Path, header: Line, lines: Iterator[Line], note: Note) -> Iterator[Line]:
    width, remarks = len(header.cells), []
    named = max(place for place, name in enumerate(header.cells) if name) + 1
    for line in (line for line in lines if line.number > header.number):
        cells = line.cells
        if _SUMMARY.fullmatch(cells[0]) or cells[0].startswith("#") or not any(map(_NUMBER.fullmatch, cells)):
            if sum(map(bool, cells)) >= named and "_" in "".join(cells) and set(cells) == set(header.cells):
                if cells != header.cells:
                    raise InputError(f"table {path}: the header in row {line.number} has its columns in another order")
            # A time with nothing beside it is a row whose values are all missing.
            elif not cells[0][:1].isdigit():
                remarks.append(line)
            continue
        if any(cells[width:]):
            raise InputError(
                f"table {path}: row {line.number} has {len(cells)} cells and its header {width}: {shown(cells)}. "
                "Between commas, a number with a decimal comma needs quotation marks"
            )
        if len(cells) < named:
            raise InputError(f"table {path}: row {line.number} has only {len(cells)} of {named} cells: {shown(cells)}")
        yield line if len(cells) == width else line._replace(cells=(cells + [""] * width)[:width])
    if remarks:
        more = f", and {len(remarks) - 1:,} more like it" * (len(remarks) > 1)
        note(f"Passed over row {remarks[0].number}, which holds no measurements{more}: {shown(remarks[0].cells)}")


def read_sheet(path: Path, note: Note) -> Sheet:
    lines = read_lines(path, SENSOR_TABLE)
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
