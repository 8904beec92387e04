"""The optimum of the partial proportional-odds model (Peterson and Harrell, 1990)."""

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


def find_ties(basis: Basis, cuts: int, nominal: list[int]) -> Array:
    """Return an orthonormal basis, as columns, of the solver's coefficients at every cut in which
    only the intercept and the design's `nominal` columns differ between the cuts."""
    from scipy.linalg import null_space

    shared = np.delete(basis.coefficients(np.eye(len(basis.free))), [0, *nominal], axis=1).T
    lengths = np.linalg.norm(shared, axis=1, keepdims=True)
    constraints = np.kron(np.diff(np.eye(cuts), axis=0), shared / np.where(lengths > 0, lengths, 1))
    return np.asarray(null_space(np.pad(constraints, ((0, 1), (0, 0)))))


def maximise_partial_odds(problem: Problem, ordinary: Optimum, nominal: list[int]) -> Optimum:
    """Return the optimum with separate slopes for the `nominal` columns, starting from the
    `ordinary` one, of proportional odds."""
    basis, response = ordinary.basis, PartialOrdinal(problem.response.classes)
    ties = find_ties(basis, response.predictors, nominal)
    likelihood = replace(problem, response=response).likelihood(basis, partial(Tied, ties=ties))

    def spread(theta: Array) -> Array:
        b, thresholds = np.split(theta, [len(basis.free)])
        by_cut = b - np.append(0, thresholds)[:, None] * np.eye(1, len(b))
        return np.asarray(by_cut.ravel() @ ties)

    solution = minimise(likelihood, spread(ordinary.solution.theta), exact=True, iterations=60)
    return Optimum(
        basis, likelihood, likelihood, solution, solution.point, None, spread(ordinary.null)
    )
