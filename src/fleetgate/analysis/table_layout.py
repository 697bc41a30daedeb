"""Which of a file's rows are headers, which are data, and which are only words."""

from collections.abc import Sequence
from typing import NamedTuple

from fleetgate.analysis.table_files import Line
from fleetgate.analysis.table_names import COLUMNS, RATES, Names, column_name, columns_in, is_suite, says_percent
from fleetgate.analysis.table_numbers import number
from fleetgate.errors import InputError

_NEEDED = f"A table has the columns {', '.join(COLUMNS)}, set apart by commas, semicolons or tabs"
# A row that names this many columns is meant as a header.
_HEADER_FROM = 4


class Block(NamedTuple):
    """A header and the rows under it. Tables that were pasted together may differ in order and units."""

    header: Line
    places: dict[str, int]
    percent: set[str]  # the rates that are headed as percentages
    lines: list[Line]

    def cell(self, line: Line, name: str) -> str:
        return line.cells[self.places[name]] if self.places[name] < len(line.cells) else ""


def shown(cells: Sequence[str]) -> str:
    text = ", ".join(filter(None, cells))
    return repr(text if len(text) <= 120 else text[:117] + "...")


def _where(header: Line) -> str:
    return f"the header in row {header.number}" if header.number else "the header"


def _block(header: Line) -> Block:
    places: dict[str, int] = {}
    for place, cell in enumerate(header.cells):
        if (name := column_name(cell)) and places.setdefault(name, place) != place:
            first = places[name]
            raise InputError(
                f"{_where(header)} has the column {name} twice, as {header.cells[first]!r} (column {first + 1}) "
                f"and {cell!r} (column {place + 1}); remove or rename one"
            )
    return Block(header, places, {name for name in RATES if says_percent(header.cells[places[name]])}, [])


def _incomplete(header: Line) -> InputError:
    missing = [name for name in COLUMNS if name not in columns_in(header.cells)]
    if len(missing) == len(COLUMNS):
        return InputError(f"no row is a header; the first holds {shown(header.cells)}. {_NEEDED}")
    return InputError(f"{_where(header)} has no column {', '.join(missing)}; it holds {shown(header.cells)}. {_NEEDED}")


def _is_data(line: Line) -> bool:
    return any(map(is_suite, line.cells)) and sum(number(cell) is not None for cell in line.cells) >= len(RATES)


def _is_remark(line: Line, block: Block, names: Names) -> bool:
    """Words alone. Anything that could be what is left of a seed's row is not, and is refused later."""
    return not (
        any(number(block.cell(line, name)) for name in ("seed", *RATES))
        or is_suite(block.cell(line, "suite"))
        or (names.is_arm(block.cell(line, "arm")) and len(line.cells) < len(COLUMNS))
        or _has_other_separator(line)
    )


def _has_other_separator(line: Line) -> bool:
    text = ",".join(filter(None, line.cells))
    return any(_is_data(Line(line.number, text.split(separator))) for separator in (",", ";", "\t", None))


def _percent_units(line: Line, block: Block) -> set[str]:
    """The rates that a row of units, just below the header, gives as percentages."""
    return {name for name in RATES if block.cell(line, name).strip("()[] ").lower() in ("%", "in %", "percent")}


def _check_widths(block: Block) -> None:
    """A cell too many or too few moves the rest under the wrong headers."""
    width = len(block.header.cells)
    numeric = max(
        (i + 1 for line in block.lines for i, cell in enumerate(line.cells[:width]) if number(cell)), default=0
    )
    for line in block.lines:
        if any(line.cells[width:]):
            raise InputError(
                f"row {line.number} has {len(line.cells)} cells and its header {width}: {shown(line.cells)}. "
                "Between commas, a number with a decimal comma needs quotation marks"
            )
        if len(line.cells) < numeric:
            lacking = block.header.cells[len(line.cells) : numeric]
            raise InputError(
                f"row {line.number} has {len(line.cells)} of {width} cells, "
                f"which leaves none for {shown(lacking)}: {shown(line.cells)}"
            )


def blocks(lines: Sequence[Line], names: Names) -> tuple[list[Block], list[Line]]:
    """The blocks, and the remarks below the first header. What stands above it is the title."""
    if not lines:
        raise InputError(f"it is empty. {_NEEDED}")
    named = [len(columns_in(line.cells)) for line in lines]
    if max(named) < len(COLUMNS):
        raise _incomplete(lines[named.index(max(named))])
    found: list[Block] = []
    remarks = []
    for line, count in zip(lines, named, strict=True):
        if count == len(COLUMNS):
            found.append(_block(line))
        elif not found:
            if _is_data(line):
                raise InputError(f"row {line.number} holds data above the header: {shown(line.cells)}")
        elif count >= _HEADER_FROM:
            raise _incomplete(line)
        elif not _is_remark(line, found[-1], names):
            found[-1].lines.append(line)
        elif not found[-1].lines and (percent := _percent_units(line, found[-1])):
            found[-1].percent.update(percent)
        else:
            remarks.append(line)
    if not any(block.lines for block in found):
        raise InputError("it has a header, but no rows of data")
    for block in found:
        _check_widths(block)
    return found, remarks
