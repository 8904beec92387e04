"""Test whether one design is nested in another, however the two are written.

A saved model has no rows, so the test uses synthetic ones, which cover every level and bin. A
column of the smaller design is in the larger's span if regressing it on the larger's columns leaves
no residual but rounding error.
"""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.model.formula.sorting import parse_float
from logitkit.model.formula.terms import Design, list_variables
from logitkit.model.formula.values import Values, build_columns
from logitkit.model.formula.variables import Category, Number, Variable
from logitkit.tables.io.cells import format_level

# The number of synthetic rows, before any are added for the columns.
_BASE_ROWS = 200
# The rows added for each column of either design, so that no column is in the span by chance.
_ROWS_PER_COLUMN = 12
# How many times each breakpoint is listed among a number's values, so that rows fall exactly on it.
_BREAKPOINT_REPEATS = 4
# Stand-ins for pooled labels, which are not saved.
_UNSEEN = ("1234.5678", "8765.4321")
# Added to each column's norm, so that a column of zeros can be divided by it.
_TINY = 1e-300
# The regression takes singular values below this fraction of the largest to be 0.
_RANK_TOLERANCE = 1e-13
# The residual that is allowed for each unit of a column's norm about its mean.
_SPREAD_TOLERANCE = 1e-7
# The further residual allowed for each unit of its whole norm: the rounding of a column far from 0.
_MAGNITUDE_TOLERANCE = 1e-12


def is_nested(small: Design, fitted: Collection[str], large: Design) -> bool:
    """Return whether each of the smaller design's `fitted` columns is in the larger's span."""
    if small.intercept and not large.intercept and not _spans(small, [], set(), large):
        return False
    shared_variables = {
        name
        for name, variable in small.variables.items()
        if _is_alike(variable, large.variables.get(name))
    }
    large_terms = set(large.terms)
    fitted = set(fitted)
    for k, term in enumerate(small.terms):
        if term in large_terms and shared_variables.issuperset(list_variables(term)):
            continue  # both designs have the very same columns
        is_fitted = any(small.names[j] in fitted for j in small.columns_of([k]))
        if is_fitted and not _spans(small, [k], fitted, large):
            return False
    return True


def _is_alike(one: Variable, other: Variable | None) -> bool:
    """Return whether two variables have the same levels, or the same origin."""
    if isinstance(one, Category) and isinstance(other, Category):
        return one.levels == other.levels
    return isinstance(one, Number) and isinstance(other, Number) and one.origin == other.origin


def _spans(small: Design, terms: list[int], fitted: set[str], large: Design) -> bool:
    """Return whether the larger design spans these terms; or, if there are none, a constant."""
    part, columns = small.of_terms(terms)
    if not large.variables.keys() >= part.variables.keys():
        return False
    relevant = large
    if terms and large.intercept:
        # Terms of other variables could contribute only a constant, which the intercept gives.
        relevant = large.part(list(part.variables))[0]
    targets, regressors = _draw_columns(part, relevant)
    tests_constant = not terms
    targets = targets[:, [tests_constant, *(small.names[j] in fitted for j in columns)]]
    if not large.intercept:
        regressors = regressors[:, 1:]
    regressors = regressors / (np.linalg.norm(regressors, axis=0) + _TINY)
    coefficients = np.linalg.lstsq(regressors, targets, rcond=_RANK_TOLERANCE)[0]
    residuals = targets - regressors @ coefficients
    centred = targets if tests_constant else targets - targets.mean(axis=0)
    spreads = np.linalg.norm(centred, axis=0)
    magnitudes = np.linalg.norm(targets, axis=0)
    tolerances = _SPREAD_TOLERANCE * spreads + _MAGNITUDE_TOLERANCE * magnitudes
    return bool((np.linalg.norm(residuals, axis=0) <= tolerances).all())


def _draw_columns(small: Design, large: Design) -> list[Array]:
    """Return matrix design's matrix, shape (rows, width), on the same random rows.

    A row is left out if either design has no level or no finite value for it.
    """
    rows = _BASE_ROWS + _ROWS_PER_COLUMN * (small.width + large.width)
    random = np.random.default_rng(0)
    values_by_design: list[dict[str, Array]] = [{}, {}]
    usable = np.ones(rows, bool)
    for name in large.variables:
        words = _list_values(name, small, large, random, rows)
        # Each value is used about equally often, in a random order.
        chosen = random.permutation(np.arange(rows) % len(words))
        for design, design_values in zip((small, large), values_by_design, strict=True):
            if isinstance(variable := design.variables.get(name), Category):
                codes = np.array([variable.settled(variable.find(word)) for word in words])
                design_values[name] = codes[chosen]
                usable &= design_values[name] >= 0
            elif variable is not None:
                design_values[name] = np.array(list(map(parse_float, words)))[chosen]
    matrices = [
        build_columns(design, Values(rows, None, design_values)).matrix().array(slice(None))
        for design, design_values in zip((small, large), values_by_design, strict=True)
    ]
    usable &= np.isfinite(np.hstack(matrices)).all(axis=1)
    return [matrix[usable] for matrix in matrices]


def _list_values(
    name: str, small: Design, large: Design, random: np.random.Generator, count: int
) -> list[str]:
    """Return values that a variable can take, as text.

    These are its labels; or numbers at and between all its edges, knots and thresholds.
    """
    variables = [design.variables[name] for design in (small, large) if name in design.variables]
    categories = [each for each in variables if isinstance(each, Category)]
    if categories:
        words = {word for each in categories for word, code in each.spellings.items() if code >= 0}
        all_pool = all(each.other is not None for each in categories)
        return [*sorted(words), *(_UNSEEN if all_pool else ())]
    number = variables[0]
    assert isinstance(number, Number)
    if number.binary:
        return ["0", "1"]
    breakpoints = {number.low, number.high}
    for factor in [*small.factors, *large.factors]:
        if name in factor.variables:
            parts = factor.expression.parts() if factor.expression else ()
            breakpoints.update(factor.edges, factor.knots, (part.value for part in parts))
    ends = sorted(point for point in breakpoints if number.low <= point <= number.high)
    between = (random.uniform(low, high, count // len(ends)) for low, high in pairwise(ends))
    values = np.concatenate([ends * _BREAKPOINT_REPEATS, *between])
    return list(map(format_level, values.tolist()))
