"""A table's times. They give the rows' order and gaps, and which rows of several files belong together."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fleetgate.core.arrays import Vector
from fleetgate.core.errors import InputError, unknown
from fleetgate.coupling.alignment import GAP_FROM, LOCAL, NUMBERS, ZONED
from fleetgate.coupling.sensors.layout import Sheet
from fleetgate.tables.numbers import Texts, as_numbers, decimal_marks

_NAME = re.compile(r"(date[ _]?)?time([ _]?stamp)?|date", re.IGNORECASE)
# These may as well name a temperature, or a time that a sensor measures.
_LIKELY_NAME = re.compile(r"t|ts|(.*[ _])?(time|timestamp|elapsed|zeit)([ _(\[].*)?", re.IGNORECASE)
_DATE = re.compile(
    r"(\w+,? )?(\d{1,4}([-/.])\d{1,2}\3\d{1,4}|\d{1,2}[- ][a-z]{3,9}\.?[- ]\d{2,4}|[a-z]{3,9}\.? \d{1,2},? \d{4})"
    r"([ T,_].{0,30})?",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"\d+:\d\d(:\d\d)?([.,]\d+)?( ?[ap]m)?", re.IGNORECASE)
_CLOCK_AND_OFFSET = re.compile(_CLOCK.pattern + r"(Z|[+-]\d\d:?\d\d)?", re.IGNORECASE)
_MINUTES = re.compile(r"(\d{1,9}):([0-5]\d)([.,]\d+)?")
_COMPACT = {14: "%Y%m%d%H%M%S", 12: "%Y%m%d%H%M", 8: "%Y%m%d"}
_ZONE = re.compile(r"[A-Z]{3,5}|(?:UTC|GMT)([+-])(\d\d?):?(\d\d)?")
_OFFSET = re.compile(r".*:\d\d.*(Z|[+-]\d\d:?(\d\d)?)")
# Winter's letters, summer's, and winter's hours ahead of UTC. One name alone, such as CST, may be of several zones.
_SEASONS = (
    *(("GMT", "BST", 0), ("WET", "WEST", 0), ("CET", "CEST", 1), ("MEZ", "MESZ", 1), ("EET", "EEST", 2)),
    *(("EST", "EDT", -5), ("CST", "CDT", -6), ("MST", "MDT", -7), ("PST", "PDT", -8)),
)
_HOUR, _DAY = 3600, 86_400


class Reading(NamedTuple):
    seconds: Vector  # from the origin, which keeps short steps exact; NaN where a cell does not fit
    origin: float = 0.0
    clock: str | None = None  # None if it shows no day, and so cannot be compared with another file's
    overruled: str = ""  # a zone's letters in the cells, where table.zone was used instead


def time_columns(sheet: Sheet, given: str) -> list[int]:
    """One column; or a date and a time of day; or none."""
    if given not in ("auto", "none"):
        if given not in sheet.names:
            raise InputError(f"table.time: {unknown('column', given, sheet.names)}")
        return [sheet.names.index(given)]
    samples = [str(column[len(column) // 2] or column[0]) for column in sheet.columns]
    named = [place for place, name in enumerate(sheet.names) if _NAME.fullmatch(name)]
    dates = [place for place, sample in enumerate(samples) if _DATE.fullmatch(sample)]
    dates.sort(key=lambda place: (place not in named, place in named and not _CLOCK.search(samples[place])))
    clocks = [place for place, sample in enumerate(samples) if _CLOCK.fullmatch(sample)]
    of_day = [place for place, sample in enumerate(samples) if _CLOCK_AND_OFFSET.fullmatch(sample)]
    if dates and of_day and not _CLOCK.search(samples[dates[0]]):
        return [dates[0], of_day[0]]
    likely = (
        p for p, name in enumerate(sheet.names) if _LIKELY_NAME.fullmatch(name) and _is_monotonic(sheet.columns[p])
    )
    return [*(place for place in dates if place in named), *named, *dates, *clocks, *likely][:1]


def _is_monotonic(cells: Texts) -> bool:
    steps = np.diff(as_numbers(cells, "," if "," in "".join(cells[:50].tolist()) else "."))
    return bool(len(steps) and max(np.mean(steps > 0), np.mean(steps < 0)) > 0.95)


def _in_zone(local: pd.DatetimeIndex, zone: str) -> pd.DatetimeIndex:
    """An hour that comes twice is told apart by the order of the rows. Where that fails, it is not read."""
    way = -1 if local[0] > local[-1] else 1
    try:
        return local[::way].tz_localize(zone, ambiguous="infer", nonexistent="NaT")[::way]
    except Exception:  # whose class depends on the version of pandas
        return local.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")


def _offsets(names: list[str]) -> Vector | None:
    """Seconds ahead of UTC, if these names of zones leave no doubt. pandas would take GMT+1 to be behind it."""
    known, found = {"UTC": 0, "GMT": 0}, set(names)
    for winter, summer, hours in _SEASONS:
        if found == {winter, summer}:
            known = {winter: hours * _HOUR, summer: (hours + 1) * _HOUR}
    for name in found:
        if (parts := _ZONE.fullmatch(name)) and parts[1]:
            known[name] = int(parts[1] + "1") * (int(parts[2]) * _HOUR + int(parts[3] or 0) * 60)
    return np.array([known[name] for name in names], np.float64) if found <= set(known) else None


def _parse_dates(
    texts: list[str], form: str, day_first: bool = False, zone: str = "", names: list[str] | None = None
) -> Reading:
    """A date is in its own offset, or else in that of its zone's name, or else in `zone`."""
    letters, overruled = " and ".join(sorted(set(names or ()))), ""
    clock = f"dates in {letters}" if letters else LOCAL
    with suppress(ValueError, OverflowError):
        parse = partial(pd.to_datetime, format=form, dayfirst=day_first, errors="coerce")
        read = parse(texts, utc=True)
        if parse([texts[len(texts) // 2]]).tz is not None:
            clock = ZONED
        elif names and (offsets := _offsets(names)) is not None:
            read, clock = read - pd.to_timedelta(offsets, unit="s"), ZONED
        elif zone:
            read, clock, overruled = _in_zone(read.tz_localize(None), zone), ZONED, letters
        seconds = np.asarray((read - read.min()).total_seconds(), np.float64)
        return Reading(seconds, read.min().timestamp(), clock, overruled)
    return Reading(np.full(len(texts), np.nan))


def _unwrapped(times: Vector, period: int = _DAY) -> Vector:
    """Times from a clock that starts again after each period. The rows must run one way, forwards or back."""
    steps = np.diff(times)
    way = -1 if np.median(steps) < 0 else 1
    return times if np.isnan(times).any() else way * np.append(0, np.cumsum(way * steps % period))


def minutes_and_seconds(clock: Texts, dates: Texts | None) -> Vector | None:
    """Seconds, if the clock has no hours, as in 29:00.0. That is what Excel saves of a time with a fraction."""
    if not _MINUTES.fullmatch(clock[len(clock) // 2]):
        return None
    found = [_MINUTES.fullmatch(text) for text in clock.tolist()]
    times = np.array([60 * int(t[1]) + float((t[2] + (t[3] or "")).replace(",", ".")) if t else np.nan for t in found])
    if np.nanmax(times) < 25 * 60 and not any(t and t[3] for t in found):
        return None  # hours and minutes
    if np.isnan(times).any() or times.max() >= _HOUR:
        return times
    times = _unwrapped(times, _HOUR)
    if dates is None:
        return times
    # A new date comes with a new hour, and is the next day. Otherwise time has passed that the clock does not show.
    days = np.diff(read_times(dates, "auto").seconds) / _DAY
    new_hour = np.diff([int(t[1]) for t in found if t]) * np.sign(times[-1]) < 0
    return np.asarray(times + _DAY * np.append(0, np.cumsum(np.where(new_hour & (abs(days) == 1), 0, days))))


def _readings(cells: Texts, decimal: str, zone: str) -> Iterator[list[Reading]]:
    """Ways to read the cells, in groups from the quickest on."""
    texts, sample, names = cells.tolist(), str(cells[len(cells) // 2]), None
    if _CLOCK.fullmatch(sample):
        if sample.count(":") == 2 and not sample[-1].isalpha():
            yield [Reading(_unwrapped(np.asarray(pd.to_timedelta(texts, errors="coerce").total_seconds(), np.float64)))]
        yield [Reading(_unwrapped(_parse_dates(texts, "mixed").seconds))]
        return
    if not _DATE.fullmatch(sample):
        numbers = as_numbers(cells, decimal_marks({"of times": cells}, decimal)["of times"])
        compact = _COMPACT.get(len(sample)) if sample.isdigit() else None
        yield [Reading(numbers, clock=NUMBERS), *([_parse_dates(texts, compact, zone=zone)] if compact else [])]
    if all(_ZONE.fullmatch(text.rpartition(" ")[2]) for text in texts):  # pandas knows few zones by name
        names, texts = [text.rpartition(" ")[2] for text in texts], [text.rpartition(" ")[0] for text in texts]
        sample = texts[len(texts) // 2]
    # pandas would take those without one for UTC. A logger that changed its format shows in the first and the last.
    ends = {bool(_OFFSET.fullmatch(text)): text for text in (texts[0], sample, texts[-1]) if _DATE.fullmatch(text)}
    if len(ends) > 1:
        raise InputError(f"the time {ends[True]!r} has an offset, and {ends[False]!r} has none. Write all in one way")
    if False in ends and not zone and names and len(set(names)) > 1 and _offsets(names) is None:
        raise InputError(
            f"its times are in {' and '.join(sorted(set(names))):.80}. "
            "Say where that is with --set table.zone=Australia/Sydney, for example"
        )
    parse = partial(_parse_dates, texts, zone=zone, names=names)
    # Of two readings that are as steady, the first is taken. With dots, the day comes first.
    orders = (True, False) if re.match(r"\d\d?\.", sample) else (False, True)
    yield [parse("ISO8601")]
    guesses = dict.fromkeys(guess_datetime_format(sample, dayfirst=first) for first in orders)
    yield [parse(form) for form in guesses if form]
    yield [parse("mixed", day_first) for day_first in orders]


def _irregularity(times: Vector) -> tuple[int, int, float]:
    """The cells that were not read, the gaps, and their total length."""
    steps = np.diff(np.unique(times[~np.isnan(times)]))
    gaps = steps[steps > GAP_FROM * np.median(steps)] if len(steps) else steps
    return int(np.isnan(times).sum()), len(gaps), float(gaps.sum())


def read_times(cells: Texts, decimal: str, zone: str = "") -> Reading:
    """The reading that fits most cells, and then is steadiest: that tells 01/02 in February from 01/02 in January."""
    best = Reading(np.full(len(cells), np.nan))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas's advice on formats
        for group in _readings(cells, decimal, zone):
            best = min([best, *group], key=lambda reading: _irregularity(reading.seconds))
            if not np.isnan(best.seconds).any():
                break
    return best
