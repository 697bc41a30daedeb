"""A user's per-seed table as `SeedRow`s. What could be read in two ways is refused, by row, column and value."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from fleetgate.analysis import table_numbers as numbers
from fleetgate.analysis.seed_table import SeedRow
from fleetgate.analysis.table_files import Kind, Line, read_lines
from fleetgate.analysis.table_layout import Block, blocks, shown
from fleetgate.analysis.table_names import COLUMNS, RATES, Names, column_name, columns_in
from fleetgate.errors import InputError

_Value = TypeVar("_Value")
_PROBLEMS_SHOWN = 5
# Outcomes that no episode has together.
_EXCLUSIVE = (("cr", "or", "v_prox"), ("sr", "cr"))
SEED_TABLE = Kind(
    max_bytes=16 * 2**20,
    max_rows=20_000,
    max_cells=16 * 2**20,
    least_width=len(COLUMNS),
    fit=lambda lines: max((len(columns_in(line.cells)) for line in lines), default=0),
    wanted=lambda names: list(filter(column_name, names)) if len(columns_in(names)) == len(COLUMNS) else [],
)


def read_seed_table(
    path: Path, arms: Iterable[str] = (), *, suites: Iterable[str] = (), note: Callable[[str], None] = lambda _: None
) -> list[SeedRow]:
    """The rows in the file's order. `arms` and `suites` are a plan's; `note` hears of each remark passed over."""
    names = Names(arms, suites)
    lines = list(read_lines(path, SEED_TABLE))
    try:
        found, remarks = blocks(lines, names)
        rows = _rows(found, names)
    except InputError as error:
        raise InputError(f"table {path}: {error}") from None
    for line in remarks:
        note(f"row {line.number} holds no data, and is passed over: {shown(line.cells)}")
    return rows


def _rows(found: Sequence[Block], names: Names) -> list[SeedRow]:
    rows, problems = [], []
    seen: dict[tuple[str, int, str], int] = {}
    for block in found:
        columns = {
            name: [cell for line in block.lines if (cell := numbers.number(block.cell(line, name)))] for name in RATES
        }
        units = numbers.units(columns, block.percent)
        marks = numbers.decimal_marks(cell for cells in columns.values() for cell in cells)
        for line in block.lines:
            try:
                row = _row(block, line, names, units, marks)
            except InputError as error:
                problems.append(str(error))
                continue
            first = seen.setdefault((row.arm, row.seed, row.suite), line.number)
            if first != line.number:
                problems.append(
                    f"row {line.number} is a duplicate of row {first}: "
                    f"both are arm {row.arm}, seed {row.seed}, suite {row.suite}"
                )
            rows.append(row)
    if problems:
        raise InputError(_listed(problems))
    return rows


def _listed(problems: Sequence[str]) -> str:
    if len(problems) == 1:
        return problems[0]
    first = f"; the first {_PROBLEMS_SHOWN}" * (len(problems) > _PROBLEMS_SHOWN)
    return "\n  ".join([f"{len(problems):,} rows cannot be used{first}:", *problems[:_PROBLEMS_SHOWN]])


def _row(block: Block, line: Line, names: Names, units: dict[str, numbers.Unit], marks: set[str]) -> SeedRow:
    where = f"row {line.number}"

    def read(name: str, parse: Callable[..., _Value], *context: object) -> _Value:
        try:
            if not (text := block.cell(line, name)):
                raise InputError(f"the value is missing from {shown(line.cells)}")
            return parse(text, *context)
        except InputError as error:
            raise InputError(f"{where}, column {name}: {error}") from None

    arm, seed, suite = read("arm", names.arm), read("seed", numbers.seed, marks), read("suite", names.suite)
    where += f" ({arm}, seed {seed}, {suite})"
    rates = {name: read(name, numbers.rate, units[name], marks) for name in RATES}
    for group in _EXCLUSIVE:
        if sum(rates[name].value - rates[name].rounding for name in group) > 1:
            raise InputError(
                f"{where}: {' + '.join(group)} = {' + '.join(block.cell(line, name) for name in group)} is impossible: "
                "no episode counts towards two of them, so they add up to 1 (100%) at most"
            )
    return SeedRow(arm, seed, suite, *(float(rates[name].value) for name in RATES))
