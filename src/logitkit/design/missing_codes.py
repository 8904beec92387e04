"""Refuse to fit runs of nines, such as -9 and 999, that a file probably uses for gaps."""

from collections import Counter
from functools import partial

import numpy as np

from logitkit.blocks.source import Source
from logitkit.design.plan import Plan
from logitkit.design.tally import Tally, locate
from logitkit.errors import InputError, quoted
from logitkit.spec import Reading
from logitkit.tables.cells import label
from logitkit.tables.table import Table
from logitkit.tables.types import ColumnType

_NINES = [
    float("9" * whole + "." + "9" * decimals) for whole in range(1, 11) for decimals in range(3)
]
_CODES = np.array([-nines for nines in _NINES] + [nines for nines in _NINES if nines >= 99])
_CODES = np.union1d(
    _CODES, [np.float32(code) for code in _CODES if abs(code) < 1e5]
)  # if stored so
_APART = 5  # times the column's next value, past which a run of nines is no value of it


def check_missing_codes(tables: Source[Table], tally: Tally, plan: Plan, reading: Reading) -> None:
    """Only a column whose least or greatest value may be a code is looked at again."""
    suspects, moments = [], tally.moments
    assert moments is not None
    ranges = {
        name: (moments.low[j], moments.high[j])
        for name, j in plan.position.items()
        if name in plan.types
    }
    if tally.offset and plan.features.offset:
        ranges[plan.features.offset] = (tally.offset.low[0], tally.offset.high[0])
    ranges |= dict.fromkeys(
        filter(None, [plan.sampling.weights, plan.sampling.trials]), (np.nan,) * 2
    )
    for name, ends in ranges.items():
        if np.isnan(ends).any() or np.isin(ends, _CODES).any():
            suspects.append(name)
    check_columns(tables, {name: plan.types[name] for name in suspects}, reading)
    classes = tally.spellings[plan.target].labels if plan.target in tally.spellings else {}
    if plan.types[plan.target].kind == "code" and "none" not in reading.na_of(plan.target):
        rows = {float(word): count for word, count in classes.items() if count}
        others = [value for value in rows if value not in _CODES]
        codes = Counter({value: int(rows[value]) for value in rows.keys() - others})
        if len(others) > 1 and (code := _code(codes, min(others), max(others))):
            raise _refusal(plan.target, code, "as a class")


def check_columns(tables: Source[Table], types: dict[str, ColumnType], reading: Reading) -> None:
    names = [n for n, t in types.items() if t.kind == "number" and "none" not in reading.na_of(n)]
    counts = tables.reduce(partial(_counts, names)) if names else {}
    for name, (codes, rest) in counts.items():
        if code := _code(codes, min(rest, default=np.nan), max(rest, default=np.nan)):
            place = locate(tables, lambda t: np.isclose(t.number(name), code, 1e-7, 0))  # noqa: B023
            raise _refusal(name, code, f"in {codes[code]:,} rows, first at {place}")


def _counts(names: list[str], table: Table) -> dict[str, tuple[Counter[float], list[float]]]:
    """For each column, the rows with each code, and the least and greatest of its other values."""
    counts = {}
    for name in names:
        values = table.number(name)
        coded = np.isin(values, _CODES)
        others = values[~coded & ~np.isnan(values)]
        ends = [others.min(), others.max()] if len(others) else []
        counts[name] = Counter(values[coded].round(3).tolist()), ends
    return counts


def _code(codes: Counter[float], low: float, high: float) -> float:
    """A code that stands apart from the other values, which span `low` to `high`; or 0."""
    for code in sorted(codes, key=abs):
        if code < 0 and low < 0:
            continue
        if code > 0 and code <= _APART * high:
            high = max(high, code)
        elif codes[code] > 1 and not np.isnan(high):
            return code
    return 0.0


def _refusal(name: str, code: float, where: str) -> InputError:
    return InputError(
        f"The column {quoted(name)} has {label(code)} {where}, which looks like a code for a "
        f"missing value. If it is one, give --na {quoted(f'{name}={label(code)}')}, or --na "
        f"{label(code)} for every column. If it is a real value, give --na none."
    )
