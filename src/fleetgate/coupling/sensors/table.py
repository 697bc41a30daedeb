"""A table of sensors over time, as plants export it. Whatever is dropped or missing gets a note."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetgate.core.arrays import Vector
from fleetgate.core.errors import InputError
from fleetgate.coupling.alignment import Stamps, following
from fleetgate.coupling.config import TableSettings
from fleetgate.coupling.sensors.layout import Sheet, read_sheet
from fleetgate.coupling.sensors.times import Reading, minutes_and_seconds, read_times, time_columns
from fleetgate.report.wording import counted
from fleetgate.tables.files import Note
from fleetgate.tables.numbers import BLANKS, Texts, as_numbers, decimal_marks, is_text

_LABEL = re.compile(
    r"(is_)?(anomal(y|ous)|class|fault|change[ _-]?points?)|(attack|label)s?(_.*)?|.*_(attack|anomaly|label)"
    r"|normal/attack|(fault|class|anomaly)[ _]?(number|id|type)",
    re.IGNORECASE,
)
# These may as well name a sensor, as target_speed does, so they are labels only with two values.
_LIKELY_LABEL = re.compile(
    r"(is|has)[ _].*|y(_true)?|(machine[ _]?|att[ _]?|ground[ _]?)?"
    r"(a(bn|nom)\w*|alarm|attack|class|event|failure|faulty?|flag|label|normal|outlier|target|truth)s?([\W_].*)?",
    re.IGNORECASE,
)
_INDEX = re.compile(
    r"|unnamed: \d+|__index_level_\d+__|index|id|row|step|sample|no\.?|#|(row|sample|batch|run)_(id|no|number)", re.I
)
_NAMES_SHOWN = 12


class Sensors(NamedTuple):
    columns: dict[str, Vector]  # in the order of time, with NaN where a value is missing
    follows: NDArray[np.bool_]  # whether a row comes one step after the row before it
    rows: NDArray[np.intp]  # each one's number in the file
    no_sensors: dict[str, str]  # the other columns, and why
    stamps: Stamps | None  # None unless its times can be compared with another file's


def named(names: Sequence[str]) -> str:
    more = f", and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(name[:80] for name in names[:_NAMES_SHOWN]) + more


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Only * is special, since brackets hold units."""
    return any(fnmatchcase(name, re.sub(r"[\[?]", r"[\g<0>]", pattern)) for pattern in patterns)


def read_sensors(path: Path, settings: TableSettings, keep: Sequence[str], note: Note) -> Sensors:
    """A column that `keep` names exactly is a sensor, whatever its name looks like."""
    sheet = read_sheet(path, note)
    try:
        return _sensors(sheet, settings, keep, note)
    except InputError as error:
        raise InputError(f"table {path}: {error}") from None


def _is_label(name: str, cells: Texts) -> bool:
    tag = re.split(r"[\\/]", name)[-1]  # without a historian's path
    if _LABEL.fullmatch(name) or _LABEL.fullmatch(tag):
        return True
    return bool(_LIKELY_LABEL.fullmatch(tag)) and len({cell.lower() for cell in cells.tolist()} - set(BLANKS)) == 2


def _sensors(sheet: Sheet, settings: TableSettings, keep: Sequence[str], note: Note) -> Sensors:
    if unmatched := [
        pattern for pattern in settings.ignore if not any(matches(name, [pattern]) for name in sheet.names)
    ]:
        raise InputError(f"table.ignore: no column matches {unmatched[0]!r:.80}")
    timed = time_columns(sheet, settings.time)
    texts: dict[str, Texts] = {}
    no_sensors: dict[str, str] = {}
    for place, (name, cells) in enumerate(zip(sheet.names, sheet.columns, strict=True)):
        if place in timed or not (name or (cells != "").any()):
            continue
        if matches(name, settings.ignore):
            no_sensors[name] = "ignored"
        elif name not in keep and (_is_label(name, cells) or _INDEX.fullmatch(name)):
            no_sensors[name or f"column {place + 1}"] = "labels or row numbers"
        elif is_text(cells):
            no_sensors[name] = "text"
        elif texts.setdefault(name, cells) is not cells:
            raise InputError(f"the header has the column {name!r:.80} twice; rename one, or use table.ignore")

    columns, not_numbers = {}, []
    for name, mark in decimal_marks(texts, settings.decimal).items():
        values = as_numbers(texts[name], mark)
        unread = np.flatnonzero(np.isnan(values))
        words = unread[~np.isin(np.strings.lower(texts[name][unread]), BLANKS)]
        columns[name] = np.where(np.isin(values, settings.missing), np.nan, values)
        if len(words):
            not_numbers.append(
                (len(words), f"{str(texts[name][words[0]])!r:.60} in row {sheet.rows[words[0]]}, column {name}")
            )
    if not_numbers:
        cells_taken = counted(sum(count for count, _ in not_numbers), "cell")
        note(f"Took {cells_taken} with no number for missing, such as {not_numbers[0][1]}")

    order, follows, stamps = _in_time(sheet, [] if settings.time == "none" else timed, settings, columns, note)
    in_order = {name: values[order] for name, values in columns.items()}
    return Sensors(in_order, follows, sheet.rows[order], no_sensors, stamps)


def _in_time(
    sheet: Sheet, timed: Sequence[int], settings: TableSettings, columns: dict[str, Vector], note: Note
) -> tuple[NDArray[np.intp], NDArray[np.bool_], Stamps | None]:
    """The rows to use, in order, which of them follow without a gap, and their stamps."""
    if not timed:
        note("Without a column of times, took the rows as evenly spaced and in order")
        return np.arange(len(sheet.rows)), np.arange(len(sheet.rows)) > 0, None
    name = " and ".join(sheet.names[place] or str(place + 1) for place in timed)
    cells = sheet.columns[timed[0]]
    if timed[1:]:
        cells = np.strings.strip(cells + " " + sheet.columns[timed[1]])
    order = np.flatnonzero(cells != "")
    if len(order) < 2:
        raise InputError(f"too few rows: {len(order)} with a time in column {name}")
    if blank := len(cells) - len(order):
        note(f"Dropped {counted(blank, 'row')} without a time, the first in row {sheet.rows[(cells == '').argmax()]}")
    dates = sheet.columns[timed[0]][order] if timed[1:] else None
    hourless = minutes_and_seconds(sheet.columns[timed[-1]][order], dates)
    reading = read_times(cells[order], settings.decimal, settings.zone) if hourless is None else Reading(hourless)
    times, origin, clock, overruled = reading
    if overruled:
        note(f"Read the times in {overruled:.80} as the clocks of {settings.zone} show them, with any summer time")
    if hourless is not None:
        note(f"Read {sheet.names[timed[-1]]} as minutes and seconds. Without hours, a gap of whole hours may not show")
    if np.isnan(times).any():
        bad = order[np.isnan(times).argmax()]
        zoned = f" in {settings.zone}, where a change of the clocks may skip or repeat it" if settings.zone else ""
        raise InputError(
            f"row {sheet.rows[bad]}, column {name}: {str(cells[bad])!r:.60} cannot be read as a time{zoned}. "
            "To do without times, --set table.time=none"
        )
    if (np.diff(times) < 0).any():
        note(f"Sorted the rows by {name}")
        rising = np.argsort(times, kind="stable")
        order, times = order[rising], times[rising]

    repeats = np.flatnonzero(np.diff(times) == 0) + 1
    for values in columns.values():
        later, earlier = values[order[repeats]], values[order[repeats - 1]]
        differs = (later != earlier) & ~(np.isnan(later) & np.isnan(earlier))
        if differs.any():
            first, second = order[repeats[differs.argmax()] + np.array([-1, 0])]
            raise InputError(
                f"rows {sheet.rows[first]} and {sheet.rows[second]} have the same time, {cells[first]}, in column "
                f"{name}, and other values. It takes one row a time, with a column for each sensor. If the clock "
                "starts again, or is coarser than the rows, export it in full, or --set table.time=none. "
                "If summer time ends there, set table.zone"
            )
    if len(repeats):
        note(f"Dropped {counted(len(repeats), 'repeated row')}, such as row {sheet.rows[order[repeats[0]]]}")
    order, times = np.delete(order, repeats), np.delete(times, repeats)
    follows = following(times)
    if gaps := int((~follows[1:]).sum()):
        first = sheet.rows[order[follows[1:].argmin() + 1]]
        note(f"Found {counted(gaps, 'gap')} in {name}, the first before row {first}. No prediction spans a gap")
    return order, follows, Stamps(origin + times, clock) if clock else None
