"""Rates and seeds from text. They stay decimal until the last step, so that 12.3% is exactly the float 0.123."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from fleetgate.errors import InputError

_NUMBER = re.compile(r"(%?) *([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d{1,3})?) *(%?)", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}([., '\u2019])\d{3}(?:\1\d{3})*")
_LONGEST = 400
# The coarsest rounding believed is to whole percents, and the finest is float32's.
_ROUNDING = (Decimal("1e-7"), Decimal("0.005"))
# A mean of floats can miss 0 or 1 by this much.
_NOISE = Decimal("1e-12")


class Number(NamedTuple):
    value: Decimal
    percent: bool
    mark: str  # its point or comma, if it has one
    groups: bool  # whether that mark could also set off thousands


class Rate(NamedTuple):
    value: Decimal
    rounding: Decimal  # how far the true rate may lie from it


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")


def number(text: str) -> Number | None:
    found = _NUMBER.fullmatch(_plain(text)) if len(text) <= _LONGEST else None
    if found is None:
        return None
    before, digits, after = found.groups()
    mark = "".join(set(digits) & set(".,"))
    return Number(Decimal(digits.replace(",", ".")), bool(before or after), mark, bool(_GROUPED.fullmatch(digits)))


def decimal_marks(rates: Iterable[Number]) -> set[str]:
    """The marks that a table's rates show to be decimal."""
    marked = [rate for rate in rates if rate.mark]
    return {rate.mark for rate in marked if not rate.groups} or {rate.mark for rate in marked}


def seed(text: str, marks: set[str]) -> int:
    found = number(text)
    grouped = _GROUPED.fullmatch(_plain(text)[:_LONGEST])
    if found and grouped and len(marks) != 1:
        raise InputError(f"{text!r} is ambiguous: its {found.mark!r} may mark decimals or thousands; use digits only")
    if grouped and not (found and found.mark in marks):
        found = number(grouped[0].replace(grouped[1], ""))
    if found is None or found.percent or not 0 <= found.value < 2**64 or found.value != int(found.value):
        why = f", since this table's decimal mark is {grouped[1]!r}" if grouped and found and found.mark else ""
        raise InputError(f"{text[:60]!r} is not a seed{why}; give one whole number from 0, and no rows of summaries")
    return int(found.value)


class Unit(NamedTuple):
    """What a column says of its bare numbers."""

    headed: bool  # its header says percent
    signed: bool  # half of its cells or more, zeros aside, have a percent sign
    borne_out: bool  # some percentage under the same header row is above 1


def units(columns: dict[str, list[Number]], headed: set[str]) -> dict[str, Unit]:
    borne_out = any(
        cell.value > 1 for name, cells in columns.items() for cell in cells if name in headed or cell.percent
    )
    signs = {name: [cell.percent for cell in cells if cell.value] for name, cells in columns.items()}
    return {name: Unit(name in headed, 2 * sum(has) >= len(has), borne_out) for name, has in signs.items()}


def _check_bare(text: str, value: Decimal, unit: Unit) -> None:
    if value > 1 + _NOISE and not unit.headed:
        if value > 100:
            raise InputError(f"{text!r} is impossible: a rate lies between 0 and 1, or 0% and 100%")
        raise InputError(
            f"{text!r} is ambiguous: it is above 1 and has no percent sign; "
            "if it is a percentage, add % to it, or (%) to the column's header"
        )
    if 0 < value <= 1 and unit.signed:
        raise InputError(f"{text!r} is ambiguous among percentages: write {value:f}% or {(value * 100).normalize():f}%")
    if 0 < value <= 1 and unit.headed and not unit.borne_out:
        raise InputError(
            f"{text!r} is ambiguous: the header says percent, but no value is above 1; "
            "take the % out of the header, or add it to the values"
        )


def rate(text: str, unit: Unit, marks: set[str]) -> Rate:
    found = number(text)
    if found is None:
        raise InputError(f"{text[:60]!r} is not a number")
    if found.groups and marks != {found.mark}:
        raise InputError(
            f"{text!r} is ambiguous: its {found.mark!r} may mark decimals or thousands, since other rates have "
            f"{(set('.,') - {found.mark}).pop()!r}; use one decimal mark"
        )
    if not found.percent:
        _check_bare(text, found.value, unit)
    sign, digits, exponent = found.value.as_tuple()
    exponent = int(exponent) - 2 * (found.percent or unit.headed)
    value = Decimal((sign, digits, exponent))
    if not -_NOISE <= value <= 1 + _NOISE:
        raise InputError(f"{text!r} is impossible: a rate lies between 0 and 1, or 0% and 100%")
    finest, coarsest = _ROUNDING
    rounding = min(max(Decimal((0, (5,), exponent - 1)), finest), coarsest)
    return Rate(max(Decimal(0), min(value, Decimal(1))), rounding)
