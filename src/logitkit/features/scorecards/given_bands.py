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
    """A row of a file of bands, which puts an interval or a single value into a band.

    Attributes:
        place: Where the row is, for messages.
        band: The band's label. Rows of one variable with the same label are merged.
        start: The lower edge of an interval. It is empty for the first interval, and for a value.
        value: A level, a special code or the word for missing values. It is empty for an interval.
    """

    place: str
    band: str
    start: str
    value: str

    def refuse(self, fault: str) -> InputError:
        """Return the error to raise for a fault in this row."""
        return InputError(f"In {self.place}, {fault}.")


def read_intervals(factor: Factor, rows: Sequence[BandRow], is_date: bool) -> Factor:
    """Return the factor with the edges, the special codes and the bin for missing values that
    these rows give it."""
    bands, edges = _read_edges(factor, rows, is_date)
    band_of_code = _read_special_codes(factor, rows, bands)
    codes = tuple((code, band) for code, band in band_of_code.items() if code is not None)
    return replace(factor, edges=tuple(edges), codes=codes, gap_band=band_of_code.get(None))


def _read_edges(
    factor: Factor, rows: Sequence[BandRow], is_date: bool
) -> tuple[list[str], list[float]]:
    """Return the labels of the intervals' bands, in order, and the edges between those bands."""
    name = quote(factor.subject)
    intervals = [row for row in rows if not row.value]
    if not intervals or intervals[0].start:
        raise rows[0].refuse(f"the first interval of {name} must have an empty from and value")
    bands = [intervals[0].band]
    edges: list[float] = []
    previous_edge = -np.inf
    for row in intervals[1:]:
        edge = read_date(row.start, "ymd") if is_date else parse_float(row.start)
        if not np.isfinite(edge):
            wanted = "a date such as 2024-12-31" if is_date else "a number"
            raise row.refuse(f"from must be {wanted}, not {quote(row.start)}")
        if edge <= previous_edge:
            raise row.refuse(f"the edges of {name} must rise, and {row.start} does not")
        if row.band in bands[:-1]:
            raise row.refuse(f"band {row.band} of {name} joins intervals that are not neighbours")
        if len(edges) == limits.EDGES:
            raise row.refuse(f"{name} has more than the limit of {limits.EDGES} edges")
        if row.band != bands[-1]:
            bands.append(row.band)
            edges.append(edge)
        previous_edge = edge
    return bands, edges


def _read_special_codes(
    factor: Factor, rows: Sequence[BandRow], interval_bands: list[str]
) -> dict[float | None, int]:
    """Return the index of each special code's band, with the key None for missing values.

    A band that has no interval is numbered after the `interval_bands`.
    """
    name = quote(factor.subject)
    bands = interval_bands.copy()
    band_of_code: dict[float | None, int] = {}
    for row in rows:
        if not row.value:
            continue
        code = None if row.value == MISSING else parse_float(row.value)
        if code is not None and (factor.expression or not np.isfinite(code)):
            raise row.refuse(f"{quote(row.value)} is no special code of {name}, nor {MISSING}")
        if code in band_of_code:
            raise row.refuse(f"{quote(row.value)} is given a second band")
        if row.band not in bands:
            bands.append(row.band)
        band_of_code[code] = bands.index(row.band)
    return band_of_code


def settle_edges(edges: Sequence[float], values: Array, weights: Array, sign: int) -> Array:
    """Return the bin that each interval between the `edges` goes into, shape (edges + 1,).

    An empty interval joins its neighbour. If `sign` is 1 or −1, the risk must rise or fall, and
    intervals that run against it are merged by pooling adjacent violators. `weights` has the
    non-events and events of each of the sorted `values`.
    """
    from scipy.optimize import isotonic_regression

    counts = bins.sum_between(edges, values, weights)
    sizes = counts.sum(axis=0)
    occupied = np.flatnonzero(sizes)
    starts = occupied  # the first interval of each bin
    if sign and len(occupied):
        risks = counts[1, occupied] / sizes[occupied]
        pooled = isotonic_regression(risks, weights=sizes[occupied], increasing=sign > 0)
        starts = occupied[pooled.blocks[:-1]]
    return np.searchsorted(starts[1:], np.arange(len(sizes)), "right")


def add_named_levels(category: Category, rows: Sequence[BandRow]) -> Category:
    """Return the category with a level for new labels, and one for missing values, if these rows
    give either a band and the training rows lacked it."""
    named = {row.value for row in rows}
    if category.other is None and OTHER in named:
        category = replace(_add_empty_level(category, OTHER), other=len(category.levels))
    if category.missing is None and MISSING in named:
        category = replace(_add_empty_level(category, MISSING), missing=len(category.levels))
    return category


def _add_empty_level(category: Category, name: str) -> Category:
    return replace(category, levels=[*category.levels, name], counts=[*category.counts, 0.0])


def read_levels(category: Category, rows: Sequence[BandRow], is_fold: bool) -> dict[int, str]:
    """Return the band of each level that these rows name, by its code, in the rows' order.

    Every level needs a band, except that for missing values. A row that names no level is an
    error, except in a fold, whose rows may lack some of the levels.
    """
    name = quote(category.name)
    special_codes = {MISSING: category.missing, OTHER: category.other}
    bands: dict[int, str] = {}
    for row in rows:
        if not row.value:
            raise row.refuse(f"{name} is a category, so the row needs a value and no from")
        code = special_codes[row.value] if row.value in special_codes else category.find(row.value)
        if code is not None and code >= 0:
            if bands.get(code, row.band) != row.band:
                raise row.refuse(f"{quote(row.value)} is given a second band")
            bands[code] = row.band
        elif not is_fold:
            raise row.refuse(f"no row of {name} has {quote(row.value)}. Correct or remove it")
    lacking = [
        level
        for code, level in enumerate(category.levels)
        if code not in bands and code != category.missing
    ]
    if lacking:
        words = format_list(map(quote, lacking))
        raise rows[-1].refuse(f"{name} has no band for {words}. Add a row for each")
    return bands
