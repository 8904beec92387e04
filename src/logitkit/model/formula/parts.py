"""The lower-order parts of interactions, such as a and b of a:b, which explanations need."""

from collections.abc import Collection
from itertools import combinations

import numpy as np

from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.model.formula.outcome import Encoded
from logitkit.model.formula.terms import Design, Term, list_variables
from logitkit.model.formula.values import Values, build_columns

# The most variables in an interaction whose parts are worked out: n variables have 2ⁿ − 1 parts.
_MAX_VARIABLES = 6


def has_parts(term: Term) -> bool:
    """Return whether the term is an interaction of a few variables, with one in each factor."""
    if not 1 < len(list_variables(term)) <= _MAX_VARIABLES:
        return False
    return all(len(factor.variables) == 1 for factor in term)


def restrict_term(term: Term, names: Collection[str]) -> Term:
    """Return the term with only its factors of the named variables."""
    return tuple(factor for factor in term if factor.variable in names)


def list_subsets(names: list[str]) -> list[tuple[str, ...]]:
    """Return every non-empty subset of the names, the smallest first."""
    return [subset for size in range(1, len(names) + 1) for subset in combinations(names, size)]


def add_lower_order_terms(design: Design) -> Design:
    """Return the design, followed by the lower-order parts of its interactions that it lacks."""
    if design.plain:
        return design
    parts = (
        restrict_term(term, names)
        for term in filter(has_parts, design.terms)
        for names in list_subsets(list_variables(term))
    )
    return Design(design.variables, list(dict.fromkeys([*design.terms, *parts])))


def compute_lower_order_means(design: Design, tables: Source[Encoded], weight: float) -> Array:
    """Return the weighted means of the columns that `add_lower_order_terms` adds, shape (added,).

    `weight` is the total weight of the rows.
    """
    added = Design(design.variables, add_lower_order_terms(design).terms[len(design.terms) :])
    if not added.terms:
        return np.empty(0)

    def sum_columns(rows: Encoded) -> Array:
        x = build_columns(added, Values.of(rows.table)).matrix()
        return x.transposed_times(rows.block.w[None])[0, 1:]  # without the intercept's column

    return np.asarray(tables.reduce(sum_columns) / weight)
