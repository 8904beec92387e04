"""Count once the evidence of a special code or a missing value that several variables share.

An applicant with no record at the bureau has the same code in all its columns. Each variable's
weight of evidence for that band tells the same fact, so their sum would overstate it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import maximise_likelihood
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.responses.binary import sigmoid
from logitkit.features.scorecards.binning import LEAST_ROWS
from logitkit.model.fitting.undecided import refuse_undecided_separation
from logitkit.model.formula.terms import Design, Factor
from logitkit.model.formula.values import Values, build_columns
from logitkit.model.formula.variables import MISSING, Category
from logitkit.model.preparation.dataset import Dataset
from logitkit.tables.table import Table

# Two bands are shared if the rows that they have in common are at least this share of each.
_LEAST_OVERLAP = 0.9

# The most rounds of fitting the card and correcting the shared bands.
_MOST_ROUNDS = 8

# The rounds end when the log-odds of every set's rows need a smaller correction than this.
_TOLERANCE = 1e-3

# The greatest correction to those log-odds in one round, as Newton's step may overshoot.
_GREATEST_STEP = 2

# The relative error that the columns' stored values are taken to have, when the card is fitted.
_COLUMN_PRECISION = 1e-13

# A floor that keeps a divisor from being 0.
_TINY = 1e-300


class Band(NamedTuple):
    """One band of one variable."""

    term: int  # the index of the variable's term in the design
    code: int  # the index of the band in that term


@refuse_undecided_separation()
def count_shared_bands_once(
    dataset: Dataset, design: Design, build_problem: Callable[[Design], Problem]
) -> tuple[Design, list[str]]:
    """Return the design in which each set of shared bands is right for its rows as a whole, and
    the variables that have such bands.

    The weights of evidence in a set are all moved by the same amount, until the card predicts as
    many events in those rows as they have. The correction that their log-odds need is Newton's step
    for an intercept of their own, Σ(y − p) / Σp(1 − p). A shift in the weights of evidence moves
    those log-odds by the shift times the sum of the variables' coefficients.
    """
    sets = _find_shared_bands(dataset, design)
    if not sets:
        return design, []
    for _ in range(_MOST_ROUNDS):
        precision = np.full(design.width, _COLUMN_PRECISION)
        optimum = maximise_likelihood(build_problem(design), precision, exact=False)
        coefficients = optimum.coefficients[0]
        sum_residuals = partial(_sum_residuals, dataset, design, coefficients, sets)
        residuals, variances = dataset.tables.reduce(sum_residuals)
        steps = residuals / variances.clip(_TINY)
        if optimum.separation or np.abs(steps).max() < _TOLERANCE:
            break
        steps = steps.clip(-_GREATEST_STEP, _GREATEST_STEP)
        for bands, step in zip(sets, steps.tolist(), strict=True):
            slope = sum(coefficients[design.starts[band.term]] for band in bands)
            # A high weight of evidence means a low risk, so a sound slope is negative.
            shift = step / slope if slope < 0 else 0.0
            design = _shift_evidence(design, bands, shift)
    subjects = (design.terms[band.term][0].subject for bands in sets for band in bands)
    return design, list(dict.fromkeys(subjects))


def _find_shared_bands(dataset: Dataset, design: Design) -> list[list[Band]]:
    """Return each set of bands of special codes or missing values that hold nearly the same rows.

    A band is in at most one set. It needs enough rows, and both outcomes, or the correction to its
    log-odds would be noisy or infinite. The smallest bands are the first to gather their sets.
    """
    bands = [
        Band(term, code)
        for term, (factor, *_) in enumerate(design.terms)
        if factor.woe
        for code in _list_bands_apart(factor, design)
    ]
    if len(bands) < 2:
        return []
    overlaps_by_class = dataset.tables.reduce(partial(_count_overlaps, dataset, design, bands))
    overlaps = overlaps_by_class.sum(axis=0)
    sizes = overlaps.diagonal()
    is_shared = overlaps >= _LEAST_OVERLAP * np.maximum(sizes, sizes[:, None])
    has_both_outcomes = overlaps_by_class.diagonal(axis1=1, axis2=2).all(axis=0)
    is_available = (sizes >= LEAST_ROWS) & has_both_outcomes
    sets = []
    for first in np.argsort(sizes, kind="stable"):
        members = np.flatnonzero(is_shared[first] & is_available)
        if is_available[first] and len(members) > 1:
            sets.append([bands[member] for member in members])
            is_available[members] = False
    return sets


def _count_overlaps(dataset: Dataset, design: Design, bands: list[Band], table: Table) -> Array:
    """Return the count of the rows that each two bands share, by outcome: (2, bands, bands)."""
    rows, y, weights = dataset.outcome.observed(table, dataset.plan.sampling.frequency_weights)
    # Each side of the product has the root of a row's weight, so that the product has it once.
    root_weights = np.sqrt(1 if weights is None else weights)
    inside = _mark_rows(design, bands, table)[:, rows] * root_weights
    return np.array([inside[:, y == outcome] @ inside[:, y == outcome].T for outcome in (0, 1)])


def _list_bands_apart(factor: Factor, design: Design) -> list[int]:
    """Return the bands that hold only special codes or missing values."""
    variable = design.variables[factor.variable]
    if isinstance(variable, Category) and not factor.expression:
        return [code for code, level in enumerate(variable.levels) if level == MISSING]
    # A number's first bands are its intervals, of which there is one more than there are edges.
    return list(range(len(factor.edges) + 1, len(factor.woe)))


def _mark_rows(design: Design, bands: list[Band], table: Table) -> Array:
    """Return whether each row is in each band, shape (bands, rows)."""
    values = Values.of(table)
    terms = dict.fromkeys(band.term for band in bands)
    codes = {term: values.coded(design.terms[term][0], design.variables) for term in terms}
    return np.array([codes[band.term] == band.code for band in bands])


def _sum_residuals(
    dataset: Dataset, design: Design, coefficients: Array, sets: list[list[Band]], table: Table
) -> Array:
    """Return Σ(y − p) and Σp(1 − p) over the rows that are in all of a set's bands: (2, sets)."""
    values = Values.of(table)
    rows, y, weights = dataset.outcome.observed(table, dataset.plan.sampling.weights)
    log_odds = build_columns(design, values).times(coefficients[None, 1:])[0] + coefficients[0]
    if design.offset:
        log_odds = log_odds + values.number(design.offset)
    p = sigmoid(log_odds)[rows]
    by_row = np.array([y - p, p * (1 - p)])
    if weights is not None:
        by_row = by_row * weights
    inside = np.array([_mark_rows(design, bands, table)[:, rows].all(axis=0) for bands in sets])
    return np.asarray(by_row @ inside.T)


def _shift_evidence(design: Design, bands: list[Band], shift: float) -> Design:
    """Return the design with `shift` added to the weight of evidence of each of these bands."""
    terms = list(design.terms)
    for band in bands:
        (factor,) = terms[band.term]
        woe = list(factor.woe)
        woe[band.code] += shift
        terms[band.term] = (replace(factor, woe=tuple(woe)),)
    return replace(design, terms=terms)
