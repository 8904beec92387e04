"""Bands that an analyst chose, in a formula or in a file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, format_list, quote
from logitkit.features.scorecards import binning as bins
from logitkit.model.formula.sorting import parse_float
from logitkit.model.formula.terms import Factor
from logitkit.model.formula.variables import MISSING, OTHER, Category
from logitkit.tables.io.dates import read_date


class BandRow(NamedTuple):
    """A row of a file of bands: an interval that has a `start`, or else a single `value`. The first
    interval has neither. Rows of one variable with the same `band` are merged."""

    place: str
    band: str
    start: str
    value: str

    def refuse(self, fault: str) -> InputError:
        return InputError(f"In {self.place}, {fault}.")


def read_intervals(factor: Factor, rows: Sequence[BandRow], is_date: bool) -> Factor:
    """Return the factor with the edges, the special codes and the bin for missing values that
    these rows give it."""
    intervals, name = [row for row in rows if not row.value], quote(factor.subject)
    if not intervals or intervals[0].start:
        raise rows[0].refuse(f"the first interval of {name} must have an empty from and value")
    bands, edges, last = [intervals[0].band], list[float](), -np.inf
    for row in intervals[1:]:
        edge = read_date(row.start, "ymd") if is_date else parse_float(row.start)
        if not np.isfinite(edge):
            wanted = "a date such as 2024-12-31" if is_date else "a number"
            raise row.refuse(f"from must be {wanted}, not {quote(row.start)}")
        if edge <= last:
            raise row.refuse(f"the edges of {name} must rise, and {row.start} does not")
        if row.band in bands[:-1]:
            raise row.refuse(f"band {row.band} of {name} joins intervals that are not neighbours")
        if len(edges) == limits.EDGES:
            raise row.refuse(f"{name} has more than the limit of {limits.EDGES} edges")
        if row.band != bands[-1]:
            bands, edges = [*bands, row.band], [*edges, edge]
        last = edge
    places: dict[float | None, int] = {}
    for row in (row for row in rows if row.value):
        code = None if row.value == MISSING else parse_float(row.value)
        if code is not None and (factor.expression or not np.isfinite(code)):
            raise row.refuse(f"{quote(row.value)} is no special code of {name}, nor {MISSING}")
        if code in places:
            raise row.refuse(f"{quote(row.value)} is given a second band")
        bands += [row.band] * (row.band not in bands)
        places[code] = bands.index(row.band)
    codes = tuple((code, band) for code, band in places.items() if code is not None)
    return replace(factor, edges=tuple(edges), codes=codes, gap_band=places.get(None))


def settle_edges(edges: Sequence[float], values: Array, weights: Array, sign: int) -> Array:
    """Return the bin that each interval goes into: an empty one joins its neighbour, and so does
    one whose risk runs against the `sign`."""
    from scipy.optimize import isotonic_regression

    cells = bins.sum_between(edges, values, weights)
    sizes = cells.sum(axis=0)
    starts = used = np.flatnonzero(sizes)
    if sign and len(used):
        rates = cells[1, used] / sizes[used]
        starts = used[
            isotonic_regression(rates, weights=sizes[used], increasing=sign > 0).blocks[:-1]
        ]
    return np.searchsorted(starts[1:], np.arange(len(sizes)), "right")


def add_named_levels(category: Category, rows: Sequence[BandRow]) -> Category:
    """Return the category with a level for new labels, and one for missing values, if these rows
    give either a band and the training rows lacked it."""
    for name, role in ((OTHER, "other"), (MISSING, "missing")):
        if getattr(category, role) is None and any(row.value == name for row in rows):
            grown = {"levels": [*category.levels, name], "counts": [*category.counts, 0.0]}
            category = replace(category, **grown, **{role: len(category.levels)})
    return category


def read_levels(category: Category, rows: Sequence[BandRow], is_fold: bool) -> dict[int, str]:
    """Return the band of each level that these rows name, by its code, in the rows' order."""
    name, bands = quote(category.name), dict[int, str]()
    special = {MISSING: category.missing, OTHER: category.other}
    for row in rows:
        if not row.value:
            raise row.refuse(f"{name} is a category, so the row needs a value and no from")
        code = special[row.value] if row.value in special else category.find(row.value)
        if code is not None and bands.get(code, row.band) != row.band:
            raise row.refuse(f"{quote(row.value)} is given a second band")
        if code is not None and code >= 0:
            bands[code] = row.band
        elif not is_fold:
            raise row.refuse(f"no row of {name} has {quote(row.value)}. Correct or remove it")
    lacking = (v for k, v in enumerate(category.levels) if k not in bands and k != category.missing)
    if words := format_list(map(quote, lacking)):
        raise rows[-1].refuse(f"{name} has no band for {words}. Add a row for each")
    return bands
