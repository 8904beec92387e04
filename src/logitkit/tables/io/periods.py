"""The day on which each of pandas' periods starts, found without importing pandas."""

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.errors import InputError

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# The day, counted from 1970, on which pandas starts week 0 if weeks end on Sundays.
_FIRST_MONDAY = -10
# The months in each long unit. "A" is another name for a year.
_MONTHS_IN = {"M": 1, "Q": 3, "Y": 12, "A": 12}
# How many of each short unit there are in a day, under each of its names.
_PER_DAY = {"D": 1, "h": 24, "H": 24, "min": 1_440, "T": 1_440, "s": 86_400, "S": 86_400}


def find_period_starts(counts: Array, frequency: str) -> Array:
    """Return days from 1970, given periods from 1970. A `frequency` such as "Q-MAR" or "W-SUN"
    names the month that ends a year, or the day that ends a week."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if unit in _PER_DAY:
        return np.asarray(counts / _PER_DAY[unit])
    if unit == "W":
        return np.asarray(7 * counts + _FIRST_MONDAY + _WEEKDAYS.index(end or "SUN"))
    if unit not in _MONTHS_IN:
        raise InputError(f"Periods of {frequency} are not read. Convert them with to_timestamp().")
    # A year that ends in March starts nine months before the calendar year of the same number.
    months_early = _MONTHS.index("DEC") - _MONTHS.index(end or "DEC")
    months = np.nan_to_num(counts).astype(int) * _MONTHS_IN[unit] - months_early
    days = months.astype("datetime64[M]").astype("datetime64[D]").astype(float)
    return np.where(np.isnan(counts), np.nan, days)
