"""The optimum of the partial proportional-odds model (Peterson and Harrell, 1990).

Each cut between adjacent classes has its own linear predictor. Only the intercept and the *nominal*
columns may have different coefficients at different cuts. The coefficients that obey this form a
subspace, and the solver's parameters are coordinates in it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from logitkit.engine.likelihoods.likelihood import Tied
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.newton import minimise
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.responses.partial_ordinal import PartialOrdinal

_ITERATIONS = 60  # the most Newton steps from the proportional-odds fit


def find_ties(basis: Basis, cuts: int, nominal: list[int]) -> Array:
    """Return an orthonormal basis of that subspace, shape (cuts × free columns, parameters).

    It is the null space of one constraint for each pair of adjacent cuts and each of the design's
    columns that is not `nominal`: that the column's two coefficients are equal.
    """
    from scipy.linalg import null_space

    # Each row gives one shared coefficient of the design, as a function of the solver's.
    to_design = basis.coefficients(np.eye(len(basis.free)))
    shared = np.delete(to_design, [0, *nominal], axis=1).T
    lengths = np.linalg.norm(shared, axis=1, keepdims=True)
    adjacent_differences = np.diff(np.eye(cuts), axis=0)
    constraints = np.kron(adjacent_differences, shared / np.where(lengths > 0, lengths, 1))
    # A row of zeros keeps the matrix from being empty when every column is nominal.
    return np.asarray(null_space(np.pad(constraints, ((0, 1), (0, 0)))))


def maximise_partial_odds(problem: Problem, ordinary: Optimum, nominal: list[int]) -> Optimum:
    """Return the optimum with separate slopes at each cut for the `nominal` columns.

    It starts from the `ordinary` optimum, that of proportional odds.
    """
    basis = ordinary.basis
    response = PartialOrdinal(problem.response.classes)
    ties = find_ties(basis, response.predictors, nominal)
    likelihood = replace(problem, response=response).likelihood(basis, partial(Tied, ties=ties))

    def convert_proportional_odds(theta: Array) -> Array:
        """Return the same model's parameters here: each cut's intercept is less its threshold."""
        coefficients, thresholds = np.split(theta, [len(basis.free)])
        intercept_only = np.eye(1, len(coefficients))
        by_cut = coefficients - np.append(0, thresholds)[:, None] * intercept_only
        return np.asarray(by_cut.ravel() @ ties)

    start = convert_proportional_odds(ordinary.solution.theta)
    solution = minimise(likelihood, start, exact=True, iterations=_ITERATIONS)
    null = convert_proportional_odds(ordinary.null)
    return Optimum.without_penalty(basis, likelihood, solution, null)
