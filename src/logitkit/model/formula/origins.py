"""Centre variables before taking their powers and products, to keep their precision.

Powers of a column that is far from zero, such as a timestamp, are nearly collinear. So they are
taken of its distance from an origin, and the estimates are converted back afterwards. That is the
same model if it is hierarchical: each power or product comes with the next lower one.
"""

from collections.abc import Collection, Iterator
from math import comb

from msgspec.structs import replace

from logitkit.engine.linalg import Array
from logitkit.model.formula.terms import Design, Term
from logitkit.model.formula.variables import Number


def centre_variables(design: Design, far: Collection[str]) -> Design:
    """Return the design with each `far` variable centred, where that gives the same model."""
    if design.plain or not far:
        return design
    variables = dict(design.variables)
    first_columns = _index_first_columns(design)
    for name in far:
        variable = variables[name]
        uses = list(_find_powers(design, name))
        nonlinear = any(len(design.terms[k]) > 1 or power > 1 for k, power in uses)
        hierarchical = all(
            _make_key_at_power(design.terms[k], name, power - 1) in first_columns
            for k, power in uses
        )
        if isinstance(variable, Number) and nonlinear and hierarchical:
            variables[name] = replace(variable, origin=variable.mean)
    return replace(design, variables=variables)


def uncentre_coefficients(design: Design, coefficients: Array) -> Array:
    """Return the coefficients of the uncentred terms, by the binomial theorem.

    As (x − c)^p = Σⱼ C(p, j) (−c)^(p − j) x^j, the coefficient of a term with the power p adds a
    multiple of itself to that of the same term with each lower power j.

    `coefficients` has those of the design's centred columns along axis 0. The shape is kept.
    """
    centred = [] if design.plain else [variable for variable in design.numbers if variable.origin]
    first_columns = _index_first_columns(design) if centred else {}
    for variable in centred:
        before = coefficients
        coefficients = before.copy()
        for k, power in _find_powers(design, variable.name):
            slopes = before[design.starts[k] : design.starts[k + 1]]
            for lower in range(power):
                start = first_columns[_make_key_at_power(design.terms[k], variable.name, lower)]
                multiplier = comb(power, lower) * (-variable.origin) ** (power - lower)
                coefficients[start : start + len(slopes)] += multiplier * slopes
    return coefficients


def _find_powers(design: Design, name: str) -> Iterator[tuple[int, int]]:
    """Yield the index of each term that has a power of the variable, and that power."""
    for k in design.terms_with[name]:
        for factor in design.terms[k]:
            if factor.is_power and factor.variable == name:
                yield k, factor.power


def _make_key(term: Term) -> object:
    """Return a key that is equal for terms with the same columns in the same order.

    The order of the factors matters only among those that have several columns.
    """
    return frozenset(term), tuple(f for f in term if f.coded or f.knots)


def _index_first_columns(design: Design) -> dict[object, int]:
    """Return each term's first column, by the term's key. The intercept is the empty term."""
    starts = {
        _make_key(term): start for term, start in zip(design.terms, design.starts, strict=False)
    }
    if design.intercept:
        starts[_make_key(())] = 0
    return starts


def _make_key_at_power(term: Term, name: str, power: int) -> object:
    """Return the key of the term with the variable's power set to `power`; 0 removes it."""
    factors = (replace(f, power=power) if f.is_power and f.variable == name else f for f in term)
    return _make_key(tuple(factor for factor in factors if factor.power))
