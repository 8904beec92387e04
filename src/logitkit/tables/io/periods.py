"""The day on which each of pandas' periods starts. The command does not import pandas."""

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.errors import InputError

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_FIRST_MONDAY = -10  # the day on which pandas starts week 0, if weeks end on Sundays
_MONTHS_IN = {"M": 1, "Q": 3, "Y": 12, "A": 12}
_PER_DAY = {"D": 1, "h": 24, "H": 24, "min": 1_440, "T": 1_440, "s": 86_400, "S": 86_400}


def find_period_starts(counts: Array, frequency: str) -> Array:
    """Return days from 1970, given periods from 1970. A `frequency` such as "Q-MAR" or "W-SUN"
    names the month that ends a year, or the day that ends a week."""
    unit, _, last = frequency.lstrip("0123456789").partition("-")
    if unit in _PER_DAY:
        return np.asarray(counts / _PER_DAY[unit])
    if unit == "W":
        return np.asarray(7 * counts + _FIRST_MONDAY + _WEEKDAYS.index(last or "SUN"))
    if unit not in _MONTHS_IN:
        raise InputError(f"Periods of {frequency} are not read. Convert them with to_timestamp().")
    months = (
        np.nan_to_num(counts).astype(int) * _MONTHS_IN[unit] + _MONTHS.index(last or "DEC") - 11
    )
    days = months.astype("datetime64[M]").astype("datetime64[D]").astype(float)
    return np.where(np.isnan(counts), np.nan, days)
