"""A table's times. Only their order and their gaps are used."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fleetgate.analysis.seed_table import Floats
from fleetgate.analysis.sensor_layout import Sheet, Texts
from fleetgate.analysis.sensor_numbers import as_numbers, decimal_marks
from fleetgate.errors import InputError, unknown

_NAME = re.compile(r"(date[ _]?)?time([ _]?stamp)?([ _]?[(\[]?(utc|local|s|ms|sec(onds)?)[)\]]?)?|date|t|ts", re.I)
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{1,2}[- ][a-z]{3,9}\.?[- ]\d{2,4}|[a-z]{3,9}\.? \d{1,2},? \d{4}", re.I
)
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_DAY = 86_400
GAP_FROM = 1.5  # usual steps


def time_columns(sheet: Sheet, given: str) -> list[int]:
    """One column; or a date and a time of day; or none."""
    if given == "none":
        return []
    if given != "auto":
        if given not in sheet.names:
            raise InputError(f"table.time: {unknown('column', given, sheet.names)}")
        return [sheet.names.index(given)]
    samples = [str(column[len(column) // 2] or column[0]) for column in sheet.columns]
    dates = [place for place, sample in enumerate(samples) if _DATE.search(sample) and len(sample) < 50]
    clocks = [place for place, sample in enumerate(samples) if _CLOCK.fullmatch(sample)]
    named = [place for place, name in enumerate(sheet.names) if _NAME.fullmatch(name)]
    dates.sort(key=lambda place: place not in named)
    if dates and clocks and not _CLOCK.search(samples[dates[0]]):
        return [dates[0], clocks[0]]
    return [*(place for place in dates if place in named), *named, *dates, *clocks][:1]


def _readings(cells: Texts) -> Iterator[Floats]:
    """Each way to read the cells as seconds, the quickest first. NaN where one does not fit."""
    sample = str(cells[len(cells) // 2])
    if not _CLOCK.fullmatch(sample):
        yield as_numbers(cells, decimal_marks({"of times": cells}, "auto")["of times"])
    guesses = [guess_datetime_format(sample, dayfirst=first) for first in (False, True)]
    forms = [("ISO8601", False), *((form, False) for form in dict.fromkeys(guesses) if form)]
    for form, day_first in (*forms, ("mixed", False), ("mixed", True)):
        with suppress(ValueError, OverflowError):
            read = pd.to_datetime(cells.tolist(), format=form, dayfirst=day_first, errors="coerce", utc=True)
            found = np.asarray((read - read.min()).total_seconds(), np.float64)
            # A time of day starts again at midnight.
            yield np.unwrap(found, period=_DAY) if _CLOCK.fullmatch(sample) and not np.isnan(found).any() else found


def seconds(cells: Texts) -> Floats:
    """The reading that fits most cells, and then is steadiest: that tells 01/02 in February from 01/02 in January."""
    best, least = np.full(len(cells), np.nan), (len(cells), np.inf, np.inf)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas's advice on formats
        for times in _readings(cells):
            steps = np.abs(np.diff(np.sort(times[~np.isnan(times)])))
            gaps = steps[steps > GAP_FROM * np.median(steps)] if len(steps) else steps
            if (faults := (int(np.isnan(times).sum()), len(gaps), gaps.sum())) < least:
                best, least = times, faults
            if least[:2] == (0, 0) or (not least[0] and _is_plain(str(cells[0]))):
                break
    return best


def _is_plain(cell: str) -> bool:
    """Whether it has one reading only."""
    return not re.match(r"\d{1,2}[-/.]\d{1,2}[-/.]", cell)
