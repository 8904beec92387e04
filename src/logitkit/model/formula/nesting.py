"""Test whether one design is nested in another, however the two are written.

A saved model has no rows, so the test uses synthetic ones, which cover every level and bin.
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

_ROWS_PER_COLUMN = 12
_UNSEEN = ("1234.5678", "8765.4321")  # stand-ins for pooled labels, which are not saved


def is_nested(small: Design, fitted: Collection[str], large: Design) -> bool:
    """Return whether each of the smaller design's `fitted` columns is in the larger's span."""
    if small.intercept > large.intercept and not _spans(small, [], set(), large):
        return False
    shared = {n for n, each in small.variables.items() if _is_alike(each, large.variables.get(n))}
    offered, fitted = set(large.terms), set(fitted)
    doubtful = [
        k
        for k, term in enumerate(small.terms)
        if not (term in offered and shared.issuperset(list_variables(term)))
        and not fitted.isdisjoint(small.names[j] for j in small.columns_of([k]))
    ]
    return all(_spans(small, [k], fitted, large) for k in doubtful)


def _is_alike(one: Variable, other: Variable | None) -> bool:
    """Return whether two variables have the same levels, or the same origin."""
    if isinstance(one, Category) and isinstance(other, Category):
        return one.levels == other.levels
    return isinstance(one, Number) and isinstance(other, Number) and one.origin == other.origin


def _spans(small: Design, terms: list[int], fitted: set[str], large: Design) -> bool:
    """Return whether the larger design spans these terms; or, if there are none, a constant."""
    part, at = small.of_terms(terms)
    if not large.variables.keys() >= part.variables.keys():
        return False
    whole = large.part(list(part.variables))[0] if terms and large.intercept else large
    wanted, offered = _draw_columns(part, whole)
    wanted = wanted[:, [not terms, *(small.names[j] in fitted for j in at)]]
    offered = offered[:, int(not large.intercept) :]
    offered = offered / (np.linalg.norm(offered, axis=0) + 1e-300)
    residuals = wanted - offered @ np.linalg.lstsq(offered, wanted, rcond=1e-13)[0]
    sizes = np.linalg.norm(wanted - wanted.mean(axis=0) * bool(terms), axis=0)
    limits = 1e-7 * sizes + 1e-12 * np.linalg.norm(wanted, axis=0)
    return bool((np.linalg.norm(residuals, axis=0) <= limits).all())


def _draw_columns(small: Design, large: Design) -> list[Array]:
    """Return each design's columns, with the intercept's, on the same random rows."""
    rows = 200 + _ROWS_PER_COLUMN * (small.width + large.width)
    random = np.random.default_rng(0)
    given: list[dict[str, Array]] = [{}, {}]
    known = np.ones(rows, bool)
    for name in large.variables:
        words = _list_values(name, small, large, random, rows)
        chosen = random.permutation(np.arange(rows) % len(words))
        for design, design_values in zip((small, large), given, strict=True):
            if isinstance(variable := design.variables.get(name), Category):
                codes = np.array([variable.settled(variable.find(w)) for w in words])
                design_values[name] = codes[chosen]
                known &= design_values[name] >= 0
            elif variable is not None:
                design_values[name] = np.array(list(map(parse_float, words)))[chosen]
    both = [
        build_columns(design, Values(rows, None, design_values)).matrix().array(slice(None))
        for design, design_values in zip((small, large), given, strict=True)
    ]
    known &= np.isfinite(np.hstack(both)).all(axis=1)
    return [each[known] for each in both]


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
    for factor in (f for design in (small, large) for f in design.factors if name in f.variables):
        parts = factor.expression.parts() if factor.expression else ()
        breakpoints.update(factor.edges, factor.knots, (part.value for part in parts))
    ends = sorted(mark for mark in breakpoints if number.low <= mark <= number.high)
    between = (random.uniform(*pair, count // len(ends)) for pair in pairwise(ends))
    return list(map(format_level, np.concatenate([ends * 4, *between]).tolist()))
