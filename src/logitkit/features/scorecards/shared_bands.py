"""Count once the evidence of a special code or a missing value that several variables share.

An applicant with no record at the bureau has the same code in all its columns. Each variable's
weight of evidence for that band tells the same fact, so their sum would overstate it.
"""

from collections.abc import Callable
from functools import partial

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

_SAME_ROWS = 0.9  # the share of each one's rows that two bands must have in common
_ROUNDS = 8  # at most, of fitting the card and correcting the shared bands
_CALIBRATED = 1e-3  # the error in the shared rows' log-odds at which the rounds end

Band = tuple[int, int]  # the place of a term in the design, and of a band in that term


@refuse_undecided_separation()
def count_shared_bands_once(
    dataset: Dataset, design: Design, build_problem: Callable[[Design], Problem]
) -> tuple[Design, list[str]]:
    """Return the design in which each set of shared bands is right for its rows as a whole, and
    the variables that have such bands.

    The weights of evidence in a set are all moved by the same amount, until the card predicts as
    many events in those rows as they have.
    """
    sets = _find_shared_bands(dataset, design)
    for _ in range(_ROUNDS if sets else 0):
        optimum = maximise_likelihood(
            build_problem(design), np.full(design.width, 1e-13), exact=False
        )
        coefficients = optimum.coefficients[0]
        sums = dataset.tables.reduce(partial(_sum_residuals, dataset, design, coefficients, sets))
        errors = sums[0] / sums[1].clip(1e-300)  # Newton's step for each set's log-odds
        if optimum.separation or np.abs(errors).max() < _CALIBRATED:
            break
        for bands, error in zip(sets, errors.clip(-2, 2).tolist(), strict=True):
            slope = sum(coefficients[design.starts[term]] for term, _ in bands)
            design = _shift_evidence(design, bands, error / slope if slope < 0 else 0.0)
    subjects = (design.terms[term][0].subject for bands in sets for term, _ in bands)
    return design, list(dict.fromkeys(subjects))


def _find_shared_bands(dataset: Dataset, design: Design) -> list[list[Band]]:
    """Return each set of bands of codes or missing values that hold nearly the same rows."""
    bands = [
        (k, band)
        for k, (factor, *_) in enumerate(design.terms)
        if factor.woe
        for band in _list_bands_apart(factor, design)
    ]
    if len(bands) < 2:
        return []

    def count_pairs(table: Table) -> Array:
        rows, y, weights = dataset.outcome.observed(table, dataset.plan.sampling.frequency_weights)
        inside = _mark_rows(design, bands, table)[:, rows] * np.sqrt(
            1 if weights is None else weights
        )
        return np.array([inside[:, y == c] @ inside[:, y == c].T for c in (0, 1)])

    by_class = dataset.tables.reduce(count_pairs)
    together = by_class.sum(axis=0)
    sizes = together.diagonal()
    is_same = together >= _SAME_ROWS * np.maximum(sizes, sizes[:, None])
    is_free = (sizes >= LEAST_ROWS) & by_class.diagonal(axis1=1, axis2=2).all(axis=0)
    sets = []
    for first in np.argsort(sizes, kind="stable"):
        members = np.flatnonzero(is_same[first] & is_free)
        if is_free[first] and len(members) > 1:
            sets.append([bands[j] for j in members])
            is_free[members] = False
    return sets


def _list_bands_apart(factor: Factor, design: Design) -> list[int]:
    """Return the bands that hold only special codes or missing values."""
    variable = design.variables[factor.variable]
    if isinstance(variable, Category) and not factor.expression:
        return [k for k, level in enumerate(variable.levels) if level == MISSING]
    return list(range(len(factor.edges) + 1, len(factor.woe)))


def _mark_rows(design: Design, bands: list[Band], table: Table) -> Array:
    """Return whether each row is in each band, shape (bands, rows)."""
    values = Values.of(table)
    codes = {k: values.coded(design.terms[k][0], design.variables) for k in dict(bands)}
    return np.array([codes[term] == band for term, band in bands])


def _sum_residuals(
    dataset: Dataset, design: Design, coefficients: Array, sets: list[list[Band]], table: Table
) -> Array:
    """Return, for the rows of each set, the events less those expected, and their variance."""
    values = Values.of(table)
    rows, y, weights = dataset.outcome.observed(table, dataset.plan.sampling.weights)
    log_odds = build_columns(design, values).times(coefficients[None, 1:])[0] + coefficients[0]
    p = sigmoid(log_odds + (values.number(design.offset) if design.offset else 0))[rows]
    inside = np.array([_mark_rows(design, bands, table)[:, rows].all(axis=0) for bands in sets])
    return np.asarray(
        np.array([y - p, p * (1 - p)]) * (1 if weights is None else weights) @ inside.T
    )


def _shift_evidence(design: Design, bands: list[Band], shift: float) -> Design:
    terms = list(design.terms)
    for term, band in bands:
        (factor,) = terms[term]
        woe = tuple(value + shift * (k == band) for k, value in enumerate(factor.woe))
        terms[term] = (replace(factor, woe=woe),)
    return replace(design, terms=terms)
