"""Columns of text as numbers, under one decimal mark."""

import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from fleetgate.analysis.seed_table import Floats
from fleetgate.analysis.sensor_layout import BLANKS, Texts
from fleetgate.analysis.table_numbers import number
from fleetgate.errors import InputError

_WORDS = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "open": 1.0, "closed": 0.0}
_SAMPLE = 200
_OTHER = {".": ",", ",": "."}
_SIGN, _SPACES = r"[-+\N{MINUS SIGN}]?", " '\u00a0\u202f\u2019"


def _could_group(mark: str) -> str:
    return rf"{_SIGN}[1-9]\d{{0,2}}[{mark}]\d{{3}}"


def _decimal_in(text: str) -> set[str]:
    """The marks that some cell shows to be decimal. 1,234 shows nothing; 1,23 and 1.234,5 do."""

    def shown(mark: str) -> bool:
        whole = rf"{_SIGN}(?:\d*|\d{{1,3}}(?:[{_OTHER[mark]}{_SPACES}]\d{{3}})+)"
        pattern = rf"^(?!{_could_group(mark)}$){whole}[{mark}]\d+(?:e{_SIGN}\d+)? ?%?$"
        return mark in text and bool(re.search(pattern, text, re.MULTILINE | re.IGNORECASE))

    return set(filter(shown, _OTHER))


def decimal_marks(columns: Mapping[str, Texts], given: str) -> dict[str, str]:
    """For each column: the mark that was given, else the one that it shows, else the one that the others show."""
    if given != "auto":
        return dict.fromkeys(columns, given)
    shown = {name: _decimal_in("\n".join(cells.tolist())) for name, cells in columns.items()}
    in_table, marks = set().union(*shown.values()), {}
    for name, own in shown.items():
        known = own or in_table
        marks[name] = next(iter(known)) if len(known) == 1 else "."
        if len(own) > 1:
            raise InputError(f"column {name} has both decimal points and decimal commas")
        if len(known) == 1:
            continue
        text = "\n".join(columns[name].tolist())
        # With nothing to go by a point is decimal, unless it stands among whole numbers, as 1.192 beside 788.
        unsure = ",." if known or re.search(rf"^{_SIGN}[1-9]\d\d$", text, re.MULTILINE) else ","
        if cell := re.search(f"^{_could_group(unsure)}$", text, re.MULTILINE):
            raise InputError(
                f"{cell[0]!r} in column {name} is ambiguous: its mark may set off decimals or thousands; "
                "say which with --set table.decimal=, or --set table.decimal=."
            )
    return marks


def _one(text: str, mark: str) -> float:
    # As accounts and SAP write negative numbers.
    other, text = _OTHER[mark], re.sub(r"^\(([\d., ]+)\)$|^([\d.,]+)-$", r"-\1\2", text)
    if re.fullmatch(rf"{_SIGN}\d{{1,3}}(?:[{other}{_SPACES}]\d{{3}})+(?:[{mark}]\d*)?", text):
        text = re.sub(f"[{other}{_SPACES}]", "", text)
    found = None if other in text else number(text)
    return float(found.value / (100 if found.percent else 1)) if found else _WORDS.get(text.lower(), np.nan)


def as_numbers(cells: Texts, mark: str) -> Floats:
    """NaN for whatever is no finite number."""
    values = None
    # Python's float takes 1_000 too.
    if not any((np.strings.find(cells, sign) >= 0).any() for sign in (_OTHER[mark], "_")):
        with suppress(ValueError):
            values = np.where(cells == "", "nan", np.strings.replace(cells, mark, ".")).astype(np.float64)
    if values is None:
        texts = cells.tolist()
        read = {text: _one(text, mark) for text in set(texts)}
        values = np.array([read[text] for text in texts])
    return np.where(np.isfinite(values), values, np.nan)


def is_text(cells: Texts) -> bool:
    """Whether most of what it holds is no number, under either mark."""
    filled = cells[~np.isin(np.strings.lower(cells), BLANKS)]
    sample = filled[:: max(1, len(filled) // _SAMPLE)].tolist()
    return 2 * sum(all(np.isnan(_one(text, mark)) for mark in _OTHER) for text in sample) > len(sample)
