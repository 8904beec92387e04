"""Maximum likelihood with all its checks: rank first, then convergence and separation."""

from dataclasses import dataclass, replace

import numpy as np

from logitkit import progress
from logitkit.engine.likelihoods import Objective, Point
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize import rank
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.margins import LOOSE, Margins
from logitkit.engine.optimize.maxima import Search, maximise_firth
from logitkit.engine.optimize.newton import EXACT, Effort, Solution, minimise
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.optimize.separation import (
    Proof,
    Separation,
    Undecided,
    find_separation,
    is_finite,
)
from logitkit.engine.optimize.warm import find_warm_start, start_small
from logitkit.engine.penalties.penalized import Penalised, make_reference_basis

_PATIENCE = 25  # Newton steps, after which separation is looked for
_FLAT = 1e-5  # or a promised gain in the log-likelihood, below which it is
_STRICT = 1e-13  # a tie, while Newton's method may yet show that the rows overlap by a hair


@dataclass(frozen=True)
class Optimum:
    """`objective` is the likelihood, or Firth's. `point` is of the likelihood in either case."""

    basis: Basis
    likelihood: Likelihood
    objective: Objective
    solution: Solution
    point: Point
    proof: Proof | None
    null: Array  # the fit of the intercept alone, but for any offset
    search: Search | None = None  # for higher maxima, under Firth's penalty
    plain: Array | None = None  # where the likelihood alone had led, before that penalty

    @property
    def separation(self) -> Separation | None:
        return self.proof.separation if self.proof else None

    @property
    def coefficients(self) -> Array:
        """Return those of the design's columns, shape (predictors, columns)."""
        theta = self.solution.theta.reshape(self.likelihood.response.predictors, -1)
        return self.basis.coefficients(theta)

    @property
    def information_root(self) -> Array:
        """Return R, (parameters, parameters), where RᵀR is the inverse of the information."""
        hessian, curvature = self.point.hessian, self.solution.curvature
        assert isinstance(hessian, np.ndarray)
        if not (isinstance(curvature, Factored) and curvature.hessian is hessian):
            curvature = Factored(hessian)
        return np.asarray(curvature.root / np.sqrt(self.likelihood.weight))


def maximise_likelihood(
    problem: Problem, precision: Array, exact: bool, effort: Effort = EXACT
) -> Optimum:
    """Return the optimum, or the point at which separation was proved.

    `precision` is the relative error of each column's stored values. With `exact`, the optimum
    comes with its Hessian.
    """
    samples = problem.samples()
    basis, likelihood, smaller, gram = drop_collinear(problem, samples, precision)
    theta = null = problem.start(basis).ravel()
    curvature = None
    if effort.start is not None and not len(basis.replaced):
        theta = basis.parameters(effort.start[1:] - effort.start[0]).ravel()
    elif smaller:
        count, shares = problem.response.predictors, problem.counts / problem.counts.sum()
        spread, none = make_reference_basis(count + 1), np.zeros(len(theta) // count)
        objectives = (Penalised(sample, spread, none) for sample in smaller)
        steering = gram.for_classes(shares) if count == len(shares) - 1 else None
        theta = find_warm_start(objectives, theta, steering)
        theta, curvature = _prove_overlap(smaller[-1], theta)
    if curvature is None:
        solution, proof = check_separation(basis, likelihood, theta, precision, effort)
    else:  # rows that overlap in a sample overlap in the whole
        solution = minimise(
            likelihood,
            theta,
            curvature,
            tolerance=effort.tolerance,
            iterations=effort.iterations,
            exact=exact,
        )
        proof = None
    return Optimum(basis, likelihood, likelihood, solution, solution.point, proof, null)


def minimise_until_flat(likelihood: Likelihood, theta: Array, effort: Effort = EXACT) -> Solution:
    """Return where Newton's method converges, or starts the long steps with next to no gain that
    mark separation."""

    def flattens(so_far: Solution) -> bool:
        point, step = so_far.point, so_far.step
        gain = abs(point.gradient @ step) * likelihood.weight
        long = abs(step) @ likelihood.magnitudes > 0.5
        return bool(point.hessian is not None and gain < _FLAT and long)

    steps, tolerance = min(_PATIENCE, effort.iterations), effort.tolerance
    theta, taken = start_small(likelihood, 0.0, theta, effort)
    solution = minimise(
        likelihood, theta, tolerance=tolerance, iterations=steps, exact=True, give_up=flattens
    )
    return replace(solution, costs=taken + solution.costs)


def check_separation(
    basis: Basis, likelihood: Likelihood, theta: Array, precision: Array, effort: Effort = EXACT
) -> tuple[Solution, Proof | None]:
    """Return a solution that is converged only if it is proved finite, or the proof that none
    is."""
    solution, proof = minimise_until_flat(likelihood, theta, effort), None
    if len(solution.costs) > effort.iterations and not solution.converged:
        return solution, None
    for tolerance in (_STRICT, LOOSE):
        if _is_finite(likelihood, solution):
            return solution, None
        with progress.stage("looking for separation"):
            rounding = np.abs(basis.mixture) @ _bound_rounding(basis, precision / 30, basis.centre)
            point = likelihood.at(solution.theta, hessian=True)
            try:
                proof = find_separation(Margins(likelihood, rounding), point, tolerance)
            except Undecided:
                if tolerance == LOOSE:
                    raise
        if proof:
            break
        if tolerance == _STRICT:
            more = minimise(likelihood, solution.theta, exact=True)
            solution = replace(more, costs=solution.costs + more.costs[1:])
    return replace(solution, converged=False), proof


def apply_firth(optimum: Optimum) -> Optimum:
    """Return the optimum of Firth's penalised likelihood, starting from that of the likelihood."""
    likelihood = optimum.likelihood
    axes = optimum.separation.axes if optimum.separation else None
    with progress.stage("Firth's estimate"):
        search, solution = maximise_firth(likelihood, optimum.solution, axes, optimum.null)
    point = likelihood.at(solution.theta, hessian=True)
    return replace(
        optimum,
        objective=search.objective,
        solution=solution,
        point=point,
        search=search,
        plain=optimum.solution.theta,
    )


def drop_collinear(
    problem: Problem, samples: list[Problem], precision: Array
) -> tuple[Basis, Likelihood, list[Likelihood], Factored]:
    """Return a basis without aliased columns, the likelihoods in it, and a Gram matrix.

    Columns that are clearly independent in a sample are so in the whole.
    """
    moments = problem.moments
    basis = replace(Basis.robust(moments, problem.intercept, problem.varying), held=problem.held)
    *smaller, whole = (each.likelihood(basis) for each in [*samples, problem])
    for likelihood in [*smaller, whole]:
        if (gram := Factored(rank.compute_mean_gram(likelihood))).least_pivot > rank.DOUBTFUL:
            return basis, whole, smaller, gram
    rounding = _bound_rounding(basis, precision, np.hypot(moments.mean, moments.sd))
    while better := rank.orthogonalise(basis, gram.hessian, rounding, problem.rows):
        basis, whole = better, problem.likelihood(better)
        gram = Factored(rank.compute_mean_gram(whole))
    return basis, whole, [sample.likelihood(basis) for sample in samples], gram


def _bound_rounding(basis: Basis, precision: Array, sizes: Array) -> Array:
    return np.asarray(precision * np.append(1, np.abs(sizes) / basis.scale))


def _prove_overlap(sample: Likelihood, theta: Array) -> tuple[Array, Factored | None]:
    """Return a step further and the sample's Hessian, if it proves that the sample is not
    separated."""
    point = sample.at(theta, hessian=True)
    assert isinstance(point.hessian, np.ndarray)
    curvature = Factored(point.hessian)
    if is_finite(sample, point, curvature):
        return theta - curvature.solve(point.gradient), curvature
    return theta, None


def _is_finite(likelihood: Likelihood, solution: Solution) -> bool:
    assert isinstance(solution.curvature, Factored)
    return solution.converged and is_finite(likelihood, solution.point, solution.curvature)
