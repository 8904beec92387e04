"""Stata, SPSS and SAS store times as numbers. A column's display format says in which unit."""

import re
from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.tables.io.cells import Cells
from logitkit.tables.io.dates import SECONDS_PER_DAY

# 1 January 1960, from which Stata and SAS count, in days from 1970.
_FROM_1960 = -3_653
# 14 October 1582, from which SPSS counts, in days from 1970.
_FROM_1582 = -141_428
_MILLISECONDS_PER_DAY = 1000 * SECONDS_PER_DAY
# Every year has this many of Stata's weeks. The first starts on 1 January, and the last is long.
_WEEKS_PER_YEAR = 52
# A count of weeks or longer periods that is this large is no date, and is read as missing.
_MOST_PERIODS = 1e6


class _Clock(NamedTuple):
    """A way to store times as numbers."""

    formats: str  # a pattern for the display formats that use it
    per_day: int  # the stored units in a day
    origin: int | None  # the day of the number 0, counted from 1970, or None for a duration


# Each package's clocks. The first one that matches a format is used.
_CLOCKS = {
    "stata": [
        _Clock(r"%-?tc(?:HH|hH|Hh|hh)[^CYJNDnd]*", _MILLISECONDS_PER_DAY, None),
        _Clock(r"%-?t[cC].*", _MILLISECONDS_PER_DAY, _FROM_1960),
        _Clock(r"%-?t?d.*", 1, _FROM_1960),
    ],
    "spss": [
        _Clock(r"(?:[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*", SECONDS_PER_DAY, _FROM_1582),
        _Clock(r"[DM]?TIME[\d.]*", SECONDS_PER_DAY, None),
    ],
    "sas": [
        _Clock(
            r"(?:DATETIME|DATEAMPM|MDYAMPM|DT(?:DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*"
            r"|(?:[BE]|IS)8601D[NTXZ])[\d.]*",
            SECONDS_PER_DAY,
            _FROM_1960,
        ),
        _Clock(
            r"(?:TIME(?:AMPM)?|TOD|HHMM|HOUR|MMSS|(?:[BE]|IS)8601(?:T[MXZ]|LZ))[\d.]*",
            SECONDS_PER_DAY,
            None,
        ),
        _Clock(
            r"(?:DATE|(?:DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|YEAR"
            r"|(?:WEEK|WORD)DAT[EX]|NLDATE[A-Z]*|(?:[BE]|IS)8601DA)[\d.]*",
            1,
            _FROM_1960,
        ),
    ],
}
# The months in each of Stata's periods: the month, the quarter and the half-year.
_MONTHS_IN = {"m": 1, "q": 3, "h": 6}


def read_times(stored: Cells, package: str, display: str) -> Cells:
    """Return dates, or durations in days, if the `display` format shows the numbers so.

    Otherwise return `stored` itself.
    """
    if stored.numbers is None:
        return stored
    counts = stored.numbers.astype(float)
    if package == "stata":
        if period := re.match(r"%-?t([wmqh])", display):
            return Cells(_find_first_days(counts, period[1]), kind="date", twin=stored)
    else:
        display = display.upper()  # case matters only in Stata's formats
    for clock in _CLOCKS[package]:
        if not re.fullmatch(clock.formats, display):
            continue
        if clock.origin is None:
            return Cells(counts / clock.per_day)
        days = (counts + clock.origin * clock.per_day) / clock.per_day
        return Cells(days, kind="date", twin=stored)
    return stored


def _find_first_days(counts: Array, period: str) -> Array:
    """Return the day on which each week, month, quarter or half-year from 1960 starts."""
    is_date = np.abs(counts) < _MOST_PERIODS  # which is false of NaN too
    periods = np.where(is_date, counts, 0).astype(int)
    if period == "w":
        years, weeks = np.divmod(periods, _WEEKS_PER_YEAR)
        days = _convert_months(12 * years) + 7 * weeks
    else:
        days = _convert_months(periods * _MONTHS_IN[period])
    return np.where(is_date, days, np.nan)


def _convert_months(months: Array) -> Array:
    """Return the first day of each month, in days from 1970, given months from January 1960."""
    return np.asarray((np.datetime64("1960-01") + months).astype("datetime64[D]").astype(float))
