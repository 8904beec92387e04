"""Sign constraints: which columns have one, and which of those the data push to their bound."""

from collections.abc import Mapping

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.newton import minimise
from logitkit.engine.penalties.bounds import Bounded
from logitkit.errors import InputError, quote, refuse_unknown
from logitkit.messages import option
from logitkit.model.formula.terms import Design
from logitkit.model.preparation.training import Training

# The limit on Newton's steps in the search for the constrained optimum.
_MAX_ITERATIONS = 100


def find_column_signs(training: Training, signs: Mapping[str, int]) -> Array | None:
    """Return the sign that each column's coefficient must keep to, or 0 for either, (columns,).

    Return None if there are no constraints. `signs` has the user's, by variable. A weight of
    evidence is evidence against the event, so its coefficient is always kept negative.
    """
    design = training.design
    supervised = training.dataset.supervised
    if not (signs or any(factor.woe for factor in design.factors)):
        return None
    by_column = np.zeros(design.width)
    woe_terms = [k for k, term in enumerate(design.terms) if term[0].woe]
    by_column[design.columns_of(woe_terms)] = -1
    for name, sign in signs.items():
        if supervised and name in supervised.monotone:
            continue  # its sign was imposed on its bins
        by_column[design.columns_of(_find_signed_terms(design, name))] = sign
    return by_column


def _find_signed_terms(design: Design, name: str) -> list[int]:
    """Return a list of the one term whose coefficient gives a variable's direction.

    Raise InputError if there is no such term. An indicator of missing values does not count.
    """
    if name not in design.variables:
        raise refuse_unknown("variable", name, design.variables)
    terms = [k for k in design.terms_with[name] if design.terms[k][0].kind != "gap"]
    factors = [factor for k in terms for factor in design.terms[k]]
    if len(factors) != 1 or factors[0].knots or factors[0].learned:
        raise InputError(
            f"{option('sign')} needs a variable that is in just one term, and {quote(name)} "
            "is in a curve or an interaction, so that no one estimate gives its direction."
        )
    (factor,) = factors
    tree = factor.expression
    if factor.power > 1 or (tree and not (tree.slope or 0) > 0):
        raise InputError(
            f"{option('sign')} needs a term that rises with {quote(name)}, which "
            f"{factor.label} may not. Make it a column of its own, and name that."
        )
    return terms


def find_held(optimum: Optimum, signs: Array, firth: bool) -> Array:
    """Return the columns that are at 0 in the constrained optimum, given the unconstrained one.

    Unless `firth` was asked for, the plain likelihood is tried first, because the constraints may
    rule out the separation that brought in Firth's penalty.
    """
    basis, likelihood = optimum.basis, optimum.likelihood
    has_wrong_sign = basis.coefficients(optimum.solution.theta) * signs < 0
    if not has_wrong_sign.any():
        return np.empty(0, int)
    # The solver's columns may be mixtures of the design's, and the bounds are on the design's. With
    # the mixture M, the latter's scaled coefficients are b = Mᵀθ, so θ = M⁻ᵀb.
    free_count = len(basis.free)
    mixture = basis.mixture[np.ix_(basis.free, basis.free)]
    transform = np.eye(len(optimum.null))
    transform[:free_count, :free_count] = np.linalg.inv(mixture).T
    required_signs = np.pad(signs[basis.free], (0, likelihood.ancillary))

    objectives = [optimum.objective] if firth else [likelihood, optimum.objective]
    for objective in objectives:
        bounded = Bounded(objective, transform, required_signs)
        solution = minimise(bounded, optimum.null, iterations=_MAX_ITERATIONS)
        if solution.converged:
            break
    is_at_bound = (solution.theta == 0) & (required_signs != 0)
    at_bound = basis.free[is_at_bound[:free_count]]
    if len(at_bound):
        return np.asarray(at_bound)
    # No bound is active, so the estimates with the wrong sign are 0 but for rounding.
    return np.flatnonzero(has_wrong_sign)
