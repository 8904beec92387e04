"""Sign constraints: which columns have one, and which of those the data push to their bound."""

from collections.abc import Mapping

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.newton import minimise
from logitkit.engine.penalties.bounds import Bounded
from logitkit.errors import InputError, quote, refuse_unknown
from logitkit.messages import option
from logitkit.model.preparation.training import Training


def find_column_signs(training: Training, signs: Mapping[str, int]) -> Array | None:
    """Return the sign that each column's coefficient must keep to, or 0; None if none has one.
    More evidence against the event must lower its odds."""
    design = training.design
    supervised = training.dataset.supervised
    if not (signs or any(factor.woe for factor in design.factors)):
        return None
    by_column = np.zeros(design.width)
    by_column[design.columns_of([k for k, term in enumerate(design.terms) if term[0].woe])] = -1
    for name, sign in signs.items():
        if supervised and name in supervised.monotone:
            continue
        if name not in design.variables:
            raise refuse_unknown("variable", name, design.variables)
        terms = [k for k in design.terms_with[name] if design.terms[k][0].kind != "gap"]
        factors = [factor for k in terms for factor in design.terms[k]]
        if len(factors) != 1 or factors[0].knots or factors[0].learned:
            raise InputError(
                f"{option('sign')} needs a variable that is in just one term, and {quote(name)} "
                "is in a curve or an interaction, so that no one estimate gives its direction."
            )
        tree = factors[0].expression
        if factors[0].power > 1 or (tree and not (tree.slope or 0) > 0):
            raise InputError(
                f"{option('sign')} needs a term that rises with {quote(name)}, which "
                f"{factors[0].label} may not. Make it a column of its own, and name that."
            )
        by_column[design.columns_of(terms)] = sign
    return by_column


def find_held(optimum: Optimum, signs: Array, firth: bool) -> Array:
    """Return the columns that are at 0 in the constrained optimum, given the unconstrained one.

    That is of the likelihood if it has one there, unless Firth's estimate was asked for.
    """
    basis, likelihood = optimum.basis, optimum.likelihood
    wrong = basis.coefficients(optimum.solution.theta) * signs < 0
    if not wrong.any():
        return np.empty(0, int)
    # The solver's columns may be mixtures, while the bounds are on the design's own.
    count = len(basis.free)
    transform = np.eye(len(optimum.null))
    transform[:count, :count] = np.linalg.inv(basis.mixture[np.ix_(basis.free, basis.free)]).T
    required = np.pad(signs[basis.free], (0, likelihood.ancillary))
    for objective in [optimum.objective] if firth else [likelihood, optimum.objective]:
        solution = minimise(Bounded(objective, transform, required), optimum.null, iterations=100)
        if solution.converged:
            break
    held = basis.free[((solution.theta == 0) & (required != 0))[:count]]
    return np.asarray(held if len(held) else np.flatnonzero(wrong))  # which are 0 but for rounding
