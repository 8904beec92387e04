"""Learn the factors of bins() from the training rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.errors import InputError, quote
from logitkit.features.scorecards import binning as bins
from logitkit.features.scorecards import given_bands
from logitkit.features.scorecards.evidence import (
    Evidence,
    compute_information_value,
    compute_woe,
    is_likely_leak,
)
from logitkit.features.scorecards.given_bands import BandRow
from logitkit.messages import option
from logitkit.model.formula.levels import regroup_levels
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.sorting import parse_float
from logitkit.model.formula.terms import Factor
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import Category, Variable
from logitkit.tables.io.cells import format_level
from logitkit.tables.table import Table


class BandRules(NamedTuple):
    """What the user has said of the bands, by binned variable."""

    bands: Mapping[str, Sequence[BandRow]]  # the rows of a file of bands
    signs: Mapping[str, int]  # the direction that the risk must take

    def list_given(self, plan: Plan) -> list[str]:
        """Return what is in bins() with bands that the user chose, in the formula or in a file."""
        banded = (factor for factor in plan.factors if factor.learned)
        return [factor.subject for factor in banded if factor.edges or factor.subject in self.bands]


class _Binned(NamedTuple):
    """`counts` are of the bands, shape (2, bands)."""

    factor: Factor
    variable: Variable
    counts: Array
    is_leak: bool


def learn_bins(
    tables: Source[Table],
    plan: Plan,
    outcome: Outcome,
    variables: dict[str, Variable],
    scale: float,
    rules: BandRules,
) -> tuple[dict[Factor, Factor], dict[Factor, Evidence]]:
    """Return the learned form of each factor of bins(), keyed by the factor as it was written; and
    the evidence of each learned one that is just a main effect, and so has one column.

    `scale` turns the weights into effective rows. Variables are replaced in `variables`, in place.
    """
    bounded, factors = not tables.in_memory, [f for f in plan.factors if f.learned]
    for subject, count in Counter(factor.subject for factor in factors).items():
        if count > 1:
            raise InputError(f"The formula has bins() of {quote(subject)} in two ways. Keep one.")

    def count_by_class(table: Table) -> dict[Factor, tuple[Histogram, Array]]:
        rows, y, weights = outcome.observed(table, plan.sampling.weights, scale)
        by_class, counts = np.array([y == 0, y == 1]), {}
        by_class = by_class if weights is None else by_class * weights
        for factor in factors:
            x = _compute_binned_values(table, factor.over(variables), variables)[rows]
            known = ~missing if (missing := np.isnan(x)).any() else slice(None)
            histogram = Histogram.of(x[known], by_class[:, known], bounded)
            counts[factor] = histogram, by_class[:, missing].sum(axis=1)
        return counts

    crossed = {factor for term in plan.terms if term[1:] for factor in term} if factors else ()
    placed, evidence = {}, {}
    for factor, (histogram, missing) in tables.reduce(count_by_class).items() if factors else ():
        variable = variables[factor.variable]
        if isinstance(variable, Category) and not factor.expression:
            found = _bin_category(factor, variable, *histogram.bins, plan, rules)
        else:
            found = _bin_number(factor, variable, *histogram.bins, missing, plan, rules)
        placed[factor], variables[factor.variable] = found.factor, found.variable
        if plan.intercept and factor not in crossed:
            placed[factor] = replace(found.factor, woe=tuple(compute_woe(found.counts).tolist()))
            is_given = factor.subject in rules.list_given(plan)
            value = compute_information_value(found.counts)
            evidence[placed[factor]] = Evidence(value, found.is_leak, is_given)
    return placed, evidence


def _compute_binned_values(
    table: Table, factor: Factor, variables: Mapping[str, Variable]
) -> Array:
    """Return the values to be binned, or the levels' codes. An expression's are rounded to 12
    digits, to keep ties."""
    if factor.kind == "levels":
        return np.asarray(Values.of(table).coded(factor, variables), float)
    x = np.asarray(factor.base(variables, Values.of(table)))
    if not factor.expression:
        return x
    scale = 10.0 ** (11 - np.floor(np.log10(np.abs(x) + 1e-200))).clip(0, 22)
    return np.asarray(np.rint(x * scale) / scale)


def _bin_number(
    factor: Factor,
    variable: Variable,
    values: Array,
    weights: Array,
    missing: Array,
    plan: Plan,
    rules: BandRules,
) -> _Binned:
    """Special codes and missing values stay out of the trend."""
    name, total = factor.subject, weights.sum() + missing.sum()
    if rows := rules.bands.get(name):
        factor = given_bands.read_intervals(factor, rows, variable.type.kind == "date")
    band_of, named = dict(factor.codes), plan.special_codes.get(name, ())
    is_code = np.isin(values, [*band_of, *named])
    codes, of_codes = values[is_code].tolist(), weights[:, is_code]
    if codes:
        values, weights = values[~is_code], weights[:, ~is_code]
    if codes and len(values):
        variable = replace(variable, mean=float(np.average(values, weights=weights.sum(axis=0))))
    sign, fine = rules.signs.get(name, 0), bins.list_candidate_edges(values, weights.sum(axis=0))
    cells, apart = bins.sum_between(fine, values, weights), np.column_stack([of_codes, missing])
    if rows or factor.edges:
        moved = given_bands.settle_edges(factor.edges, values, weights, sign)
        edges = np.array(factor.edges)[np.diff(moved) > 0]
    else:
        edges, moved = fine[bins.choose_edges(cells, total, sign)], np.empty(0, int)
    counts, bands = bins.sum_between(edges, values, weights), dict(enumerate(moved.tolist()))

    def place(own: Array, given: int | None) -> int:
        """Add these counts to the band that was given, or to a new one. Return that band."""
        nonlocal counts
        band = counts.shape[1] if given is None else bands.setdefault(given, counts.shape[1])
        counts = np.pad(counts, ((0, 0), (0, int(band == counts.shape[1]))))
        counts[:, band] += own
        return int(band)

    pairs = tuple((c, place(own, band_of.get(c))) for c, own in zip(codes, of_codes.T, strict=True))
    gap_band = None if counts.shape[1] > 1 else 0
    if factor.gap_band is None and 0 < missing.sum() < bins.LEAST_ROWS:
        risks = counts[1] / np.maximum(counts.sum(axis=0), 1e-300)
        gap_band = int(np.abs(risks - missing[1] / missing.sum()).argmin())
        counts[:, gap_band] += missing
    elif missing.any() or factor.gap_band is not None:
        gap_band = place(missing, factor.gap_band)
    factor = replace(factor, edges=tuple(edges.tolist()), codes=pairs, gap_band=gap_band)
    unseen = [format_level(code) for code in dict.fromkeys([*band_of, *named]) if code not in codes]
    if unseen:  # a new row with one has a missing value
        variable = replace(
            variable, type=replace(variable.type, gaps=(*variable.type.gaps, *unseen))
        )
    return _Binned(
        factor, variable, counts, is_likely_leak(cells, apart[:, apart.any(axis=0)], counts)
    )


def _bin_category(
    factor: Factor, category: Category, codes: Array, weights: Array, plan: Plan, rules: BandRules
) -> _Binned:
    """Levels of like risk are merged, the lowest risk first."""
    category = given_bands.add_named_levels(category, rules.bands.get(category.name, ()))
    name, count = category.name, len(category.levels)
    if name not in plan.binned:
        raise InputError(f"{factor.label} merges its levels, so no other term can use them.")
    if factor.edges or name in rules.signs:
        raise InputError(
            f"{quote(name)} is read as categories, so its bands take no edges and no "
            f"{option('sign')}. To merge its levels yourself, give {option('bands')}."
        )
    counts = np.array([np.bincount(codes.astype(int), w, count) for w in weights])
    is_apart = np.isin(list(map(parse_float, category.levels)), plan.special_codes.get(name, ()))
    if category.missing is not None:
        is_apart[category.missing] = counts[:, category.missing].sum() >= bins.LEAST_ROWS
    is_apart &= not is_apart.all()
    together, band_of = counts[:, ~is_apart], np.zeros(count, int)
    if rows := rules.bands.get(name):
        given = given_bands.read_levels(category, rows, plan.fold)
        order = {band: k for k, band in enumerate(dict.fromkeys(given.values()))}
        band_of[:] = [order[given[k]] if k in given else len(order) for k in range(count)]
    else:
        band_of[~is_apart] = bins.group_by_risk(together)
        band_of[is_apart] = band_of.max() + 1 + np.arange(is_apart.sum())
    members = [np.flatnonzero(band_of == band) for band in range(band_of.max() + 1)]
    names = [
        "; ".join(repr(v) if ";" in v else v for v in map(category.levels.__getitem__, own))
        for own in members
    ]
    category = regroup_levels(category, names, band_of.tolist())
    by_risk = together[:, np.argsort(compute_woe(together), kind="stable")]
    return _Binned(
        Factor(name, "levels", learned=True),
        category if names[1:] else replace(category, other=0, missing=0),
        merged := np.array([np.bincount(band_of, w) for w in counts]),
        is_likely_leak(by_risk, counts[:, is_apart], merged),
    )
