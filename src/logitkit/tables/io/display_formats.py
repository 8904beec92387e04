"""Stata, SPSS and SAS store times as numbers. A column's display format says in which unit."""

import re
from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.tables.io.cells import Cells

_FROM_1960, _FROM_1582 = -3_653, -141_428  # the packages' first days, counted from 1970


class _Clock(NamedTuple):
    """The formats that count so many units in a day, from an `origin`; a duration has none."""

    formats: str
    per_day: int
    origin: int | None


_CLOCKS = {
    "stata": [
        _Clock(r"%-?tc(?:HH|hH|Hh|hh)[^CYJNDnd]*", 86_400_000, None),
        _Clock(r"%-?t[cC].*", 86_400_000, _FROM_1960),
        _Clock(r"%-?t?d.*", 1, _FROM_1960),
    ],
    "spss": [
        _Clock(r"(?:[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*", 86_400, _FROM_1582),
        _Clock(r"[DM]?TIME[\d.]*", 86_400, None),
    ],
    "sas": [
        _Clock(
            r"(?:DATETIME|DATEAMPM|MDYAMPM|DT(?:DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*"
            r"|(?:[BE]|IS)8601D[NTXZ])[\d.]*",
            86_400,
            _FROM_1960,
        ),
        _Clock(
            r"(?:TIME(?:AMPM)?|TOD|HHMM|HOUR|MMSS|(?:[BE]|IS)8601(?:T[MXZ]|LZ))[\d.]*", 86_400, None
        ),
        _Clock(
            r"(?:DATE|(?:DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|YEAR"
            r"|(?:WEEK|WORD)DAT[EX]|NLDATE[A-Z]*|(?:[BE]|IS)8601DA)[\d.]*",
            1,
            _FROM_1960,
        ),
    ],
}
_MONTHS = {"m": 1, "q": 3, "h": 6}  # in each of Stata's periods


def read_times(stored: Cells, package: str, display: str) -> Cells:
    """Return dates, or durations in days, if the format shows the numbers so; else the numbers."""
    if stored.numbers is None:
        return stored
    counts, display = (
        stored.numbers.astype(float),
        display if package == "stata" else display.upper(),
    )
    if package == "stata" and (period := re.match(r"%-?t([wmqh])", display)):
        return Cells(_find_first_days(counts, period[1]), kind="date", twin=stored)
    for clock in (each for each in _CLOCKS[package] if re.fullmatch(each.formats, display)):
        if clock.origin is None:
            return Cells(counts / clock.per_day)
        days = (counts + clock.origin * clock.per_day) / clock.per_day
        return Cells(days, kind="date", twin=stored)
    return stored


def _find_first_days(counts: Array, period: str) -> Array:
    """Return the day on which each week, month, quarter or half-year from 1960 starts."""
    known = np.abs(counts) < 1e6
    whole = np.where(known, counts, 0).astype(int)
    months, days = (
        (whole // 52 * 12, whole % 52 * 7) if period == "w" else (whole * _MONTHS[period], 0)
    )
    starts = (np.datetime64("1960-01") + months).astype("datetime64[D]").astype(float)
    return np.where(known, starts + days, np.nan)
