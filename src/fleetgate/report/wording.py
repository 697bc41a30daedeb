"""Values as a reader sees them, in every format."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fleetgate.report.blocks import Column, Table

Data = Mapping[str, Any]  # a result as its JSON has it
RATES = {"sr": "SR", "cr": "CR", "or": "OR", "v_prox": "V_prox", "c_ind": "C_ind"}
PLAIN_RATES = {"sr": "success", "cr": "collisions", "or": "off-road", "v_prox": "near misses", "c_ind": "unsafe"}
_CURVES = {"S": "success", "C": "collisions", "V": "other unsafe episodes"}
# A round's labels and flags.
MARKS = {
    "ACCEPT": "accepted",
    "FALLBACK": "fell back",
    "REVERT": "reverted",
    "FT_APPLIED": "fine-tuned",
    "FT_ROLLBACK": "fine-tuning undone",
    "WEIGHT_COLLAPSE": "too few clients held the weight",
    "UNCONDITIONAL": "accepted untested",
    "SELECTION_TIED": "clients chosen by lot",
    "MULTIPLIER_RESET": "a client's learner began afresh",
    "PARTIAL": "some clients missing",
    "EMA_STALE_RESET": "a client's running scores began afresh",
    "OWN_SCENARIO": "a site trained on its own scenario",
    "DROPOUT": "a client was lost during masking",
    "SUM_REFUSED": "the masked sum was out of range",
    "BUDGET_SPENT": "privacy budget spent",
    "FIT_SUPPORT_WEAK": "clients outside the fitted difficulties",
    **{f"FIT_FALLBACK_{letter}": f"a straight line for expected {name}" for letter, name in _CURVES.items()},
    **{f"FIT_WEAK_{letter}": f"a poor fit for expected {name}" for letter, name in _CURVES.items()},
}
MISSING = "\N{EN DASH}"
MINUS = "\N{MINUS SIGN}"
# Control characters, which XML forbids; lone surrogates; and the marks that reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """For a report's files, whose bytes `study verify` compares."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))


def plain(value: Any) -> Any:
    """Python's own types in place of NumPy's, and None for NaN."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def number(value: float | None, digits: int = 3, *, signed: bool = False) -> str:
    if value is None or math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "\N{INFINITY}" if value > 0 else f"{MINUS}\N{INFINITY}"
    if abs(value) >= 1e15:
        return f"{value:.{digits}e}".replace("-", MINUS)
    shown = f"{abs(value):,.{digits}f}"
    if not shown.strip("0.,"):
        return shown
    return (MINUS if value < 0 else "+" if signed else "") + shown


def p_value(value: float | None) -> str:
    """Four decimals, and two significant digits where those would hide it."""
    if value is not None and 0 < value < 0.0001:
        return f"{value:.1e}".replace("e-0", "e-")
    return number(value, 4)


def with_interval(estimate: Mapping[str, Any] | None, scale: float = 1) -> tuple[float, ...] | None:
    """The value of an `effect` or a `level`."""
    return tuple(scale * value for value in (estimate["mean"], *estimate["interval"])) if estimate else None


def listed(items: Sequence[object]) -> str:
    """As in "a, b and c"."""
    words = [str(item) for item in items]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def setting(value: Any) -> str:
    """A config key's value."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def plain_rates(generic_cost: bool) -> dict[str, str]:
    """A task with one generic cost has no collisions, and its unsafe episodes are those with a cost."""
    return {"sr": PLAIN_RATES["sr"], "cr": "with a cost"} if generic_cost else PLAIN_RATES


def arm_words(name: str, alias: str) -> str:
    """As in "sgda-lag (E6)"."""
    return name if alias == name else f"{alias} ({name})"


def mark_words(mark: str) -> str:
    """As in "fine-tuned (FT_APPLIED)"."""
    return f"{MARKS[mark]} ({mark})" if mark in MARKS else mark


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.1f} days"


def cell(value: Any, column: Column) -> str:
    value, digits = plain(value), column.digits
    if value is None:
        return MISSING
    if isinstance(value, str):
        return value
    match column.kind:
        case "int":
            return number(value, 0)
        case "number" | "signed":
            return number(value, digits, signed=column.kind == "signed")
        case "p":
            return p_value(value)
        case "interval":
            return MISSING if None in value else f"[{number(value[0], digits)}, {number(value[1], digits)}]"
        case "spread":
            return " \N{PLUS-MINUS SIGN} ".join(number(part, digits) for part in value if part is not None) or MISSING
        case "estimate" | "effect" | "level":
            # The interval goes on a second line.
            spread = cell(value[:2], column._replace(kind="spread"))
            head = spread if column.kind == "estimate" else number(value[0], digits, signed=column.kind == "effect")
            return head if None in value[-2:] else f"{head}\n{cell(value[-2:], column._replace(kind='interval'))}"
    return _by_type(value)


def _by_type(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if abs(value) >= 1e4:
            return number(value, 0)
        return f"{MINUS}{-value:.4g}" if value < 0 else f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(f"({_by_type(part)})" if isinstance(part, list) else _by_type(part) for part in value)
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return MISSING if value is None else str(value)


def is_numeric(table: Table, place: int) -> bool:
    """Whether the column is set flush right."""
    kind = table.columns[place].kind
    if kind != "any":
        return kind not in ("text", "code", "bool")
    values = [plain(row[place]) for row in table.rows]
    return all(type(value) in (int, float) for value in values if value is not None)


def shown_rows(table: Table) -> list[list[str]]:
    """A grouping value that repeats the row above is left empty."""
    columns = [_with_common_digits(table, place) for place in range(len(table.columns))]
    rows = [[printable(cell(*pair)) for pair in zip(row, columns, strict=True)] for row in table.rows]
    return [
        [
            "" if place < table.keys and row[: place + 1] == above[: place + 1] else text
            for place, text in enumerate(row)
        ]
        for row, above in zip(rows, [[], *rows], strict=False)
    ]


def _with_common_digits(table: Table, place: int) -> Column:
    """Measured values of no stated kind line up if they share their decimals. Settings stay as they were typed."""
    column = table.columns[place]
    if column.kind != "any" or not is_numeric(table, place):
        return column
    values = (plain(row[place]) for row in table.rows)
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    if all(value == round(value, 3) for value in sizes) or max(sizes) < 0.01:
        return column
    return column._replace(kind="number", digits=3 if max(sizes) < 100 else 1 if max(sizes) < 1000 else 0)
