"""Maximum likelihood with all its checks: rank first, then convergence and separation."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from logitkit import progress
from logitkit.engine.likelihoods import Objective, Point
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize import rank
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.margins import LOOSE_TIE, Margins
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

# The relative error that is allowed for in a column, from storing and summing it.
DOUBLE_PRECISION = 3e-14
SINGLE_PRECISION = 2 * float(np.finfo(np.float32).eps)

_PATIENCE = 25  # separation is looked for after this many Newton steps,
_FLAT_GAIN = 1e-5  # or once a step promises less gain than this in the log-likelihood,
_LONG_STEP = 0.5  # and yet may move some row's log-odds by more than this
_STRICT_TIE = 1e-13  # a tied margin, while Newton's method may yet show a very slight overlap
_TIE_PRECISION_DIVISOR = 30  # a tie may be off by the stored values' precision divided by this


@dataclass(frozen=True)
class Optimum:
    """The result of maximising a likelihood, with or without Firth's penalty.

    Attributes:
        basis: The solver's columns, in which all the parameters here are expressed.
        likelihood: The likelihood, without any penalty.
        objective: What was minimised: the likelihood's loss, or Firth's.
        solution: Where Newton's method stopped on that objective.
        point: The likelihood's loss and derivatives there, without any penalty.
        proof: The proof that the classes are separated, if they are.
        null: The fit of the intercept alone, shape (parameters,). With an offset it is only rough.
        search: Under Firth's penalty, the search for higher maxima.
        plain: Under Firth's penalty, the parameters that the unpenalised fit had reached.
    """

    basis: Basis
    likelihood: Likelihood
    objective: Objective
    solution: Solution
    point: Point
    proof: Proof | None
    null: Array
    search: Search | None = None
    plain: Array | None = None

    @classmethod
    def without_penalty(
        cls,
        basis: Basis,
        likelihood: Likelihood,
        solution: Solution,
        null: Array,
        proof: Proof | None = None,
    ) -> Self:
        """Return the optimum of a fit whose objective was the likelihood itself."""
        return cls(
            basis=basis,
            likelihood=likelihood,
            objective=likelihood,
            solution=solution,
            point=solution.point,
            proof=proof,
            null=null,
        )

    @property
    def separation(self) -> Separation | None:
        """Return the separation, if one was proved."""
        return self.proof.separation if self.proof else None

    @property
    def coefficients(self) -> Array:
        """Return the coefficients of the design's columns, shape (predictors, columns)."""
        theta = self.solution.theta.reshape(self.likelihood.response.predictors, -1)
        return self.basis.coefficients(theta)

    @property
    def information_root(self) -> Array:
        """Return R, (parameters, parameters), where RᵀR is the inverse of the information."""
        hessian = self.point.hessian
        assert isinstance(hessian, np.ndarray)
        curvature = self.solution.curvature  # the solver may have factored this Hessian already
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
    with problem.meter.allow(effort.passes):
        return _maximise(problem, precision, exact, effort)


def _maximise(problem: Problem, precision: Array, exact: bool, effort: Effort) -> Optimum:
    """Do the work of `maximise_likelihood`: check the rank, find a start, and fit all the rows."""
    basis, likelihood, samples, gram = drop_collinear(problem, problem.samples(), precision)
    null = problem.start(basis).ravel()

    theta = null
    sample_hessian = None  # there is one only if a sample proves that the classes overlap
    if effort.start is not None and not len(basis.replaced):
        against_first_class = effort.start[1:] - effort.start[0]
        theta = basis.parameters(against_first_class).ravel()
    elif samples:
        theta = _fit_samples(problem, samples, gram, null)
        theta, sample_hessian = _prove_overlap(samples[-1], theta)

    if sample_hessian is None:
        solution, proof = check_separation(basis, likelihood, theta, precision, effort)
    else:  # classes that overlap in a sample overlap in the whole
        solution = minimise(
            likelihood,
            theta,
            sample_hessian,
            tolerance=effort.tolerance,
            exact=exact,
            meter=problem.meter,
        )
        proof = None
    return Optimum.without_penalty(basis, likelihood, solution, null, proof)


def _fit_samples(problem: Problem, samples: list[Likelihood], gram: Factored, null: Array) -> Array:
    """Return a rough fit to the largest of the samples, starting from the null model.

    At the null model every row has the same probabilities. So if each class but the first has its
    own linear predictor, the first Hessian follows from the `gram` matrix with no pass over rows.
    """
    predictors = problem.response.predictors
    class_shares = problem.counts / problem.counts.sum()
    spread = make_reference_basis(predictors + 1)
    no_ridge = np.zeros(len(null) // predictors)
    objectives = (Penalised(sample, spread, no_ridge) for sample in samples)
    null_hessian = gram.for_classes(class_shares) if predictors == len(class_shares) - 1 else None
    return find_warm_start(objectives, null, null_hessian)


def minimise_until_flat(likelihood: Likelihood, theta: Array, effort: Effort = EXACT) -> Solution:
    """Run Newton's method until it converges, or until separation is worth looking for.

    The mark of separation is a long step that gains next to nothing.
    """

    def is_flat(so_far: Solution) -> bool:
        point, step = so_far.point, so_far.step
        gain = abs(point.gradient @ step) * likelihood.weight
        is_long = abs(step) @ likelihood.magnitudes > _LONG_STEP
        return bool(point.hessian is not None and gain < _FLAT_GAIN and is_long)

    theta, earlier_costs = start_small(likelihood, 0.0, theta, effort)
    solution = minimise(
        likelihood,
        theta,
        tolerance=effort.tolerance,
        iterations=_PATIENCE,
        exact=True,
        give_up=is_flat,
        meter=likelihood.meter,
    )
    return replace(solution, costs=earlier_costs + solution.costs)


def check_separation(
    basis: Basis, likelihood: Likelihood, theta: Array, precision: Array, effort: Effort = EXACT
) -> tuple[Solution, Proof | None]:
    """Fit from `theta`, and return the solution and any proof that the classes are separated.

    The solution counts as converged only if it is proved finite. Classes that overlap very slightly
    look separated until Newton's method has gone a long way. So the first search for separation
    allows only strict ties, and looser ones are allowed once Newton's method has run to its end.
    """
    solution = minimise_until_flat(likelihood, theta, effort)
    if _needs_no_search(likelihood, solution):
        return solution, None

    try:
        proof = _look_for_separation(basis, likelihood, solution.theta, precision, _STRICT_TIE)
    except Undecided:
        proof = None
    if proof is None:
        continued = minimise(likelihood, solution.theta, exact=True, meter=likelihood.meter)
        solution = replace(continued, costs=solution.costs + continued.costs[1:])
        if _needs_no_search(likelihood, solution):
            return solution, None
        proof = _look_for_separation(basis, likelihood, solution.theta, precision, LOOSE_TIE)
    return replace(solution, converged=False), proof


def _look_for_separation(
    basis: Basis, likelihood: Likelihood, theta: Array, precision: Array, tolerance: float
) -> Proof | None:
    """Return any separation that can be found from `theta`, with ties within `tolerance`."""
    with progress.stage("looking for separation"):
        tie_precision = precision / _TIE_PRECISION_DIVISOR
        rounding = np.abs(basis.mixture) @ _bound_rounding(basis, tie_precision, basis.centre)
        point = likelihood.at(theta, hessian=True)
        return find_separation(Margins(likelihood, rounding), point, tolerance)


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
    """Find a basis without aliased columns.

    Return it, the likelihood of all the rows in it, the likelihoods of the samples, and the mean
    Gram matrix of its free columns, which may be a sample's. Columns that are clearly independent
    in a sample are so in the whole, so the smallest sample is tried first.
    """
    moments = problem.moments
    basis = replace(Basis.robust(moments, problem.intercept, problem.varying), held=problem.held)
    sample_likelihoods = [sample.likelihood(basis) for sample in samples]
    whole = problem.likelihood(basis)
    for likelihood in [*sample_likelihoods, whole]:
        gram = Factored(rank.compute_mean_gram(likelihood))
        if gram.least_pivot > rank.DOUBTFUL:
            return basis, whole, sample_likelihoods, gram

    root_mean_squares = np.hypot(moments.mean, moments.sd)
    rounding = _bound_rounding(basis, precision, root_mean_squares)
    while better_basis := rank.orthogonalise(basis, gram.hessian, rounding, problem.rows):
        basis = better_basis
        whole = problem.likelihood(basis)
        gram = Factored(rank.compute_mean_gram(whole))
    return basis, whole, [sample.likelihood(basis) for sample in samples], gram


def _bound_rounding(basis: Basis, precision: Array, typical_values: Array) -> Array:
    """Return the error that each scaled column carries from its stored digits, shape (columns,).

    A stored value's error is relative to its size before centring, and is then scaled with it.
    """
    return np.asarray(precision * np.append(1, np.abs(typical_values) / basis.scale))


def _prove_overlap(sample: Likelihood, theta: Array) -> tuple[Array, Factored | None]:
    """Try to prove, from a rough fit `theta`, that the classes overlap in a sample.

    If they do, return the parameters one Newton step further on, and the sample's Hessian.
    Otherwise return `theta` and None.
    """
    point = sample.at(theta, hessian=True)
    assert isinstance(point.hessian, np.ndarray)
    curvature = Factored(point.hessian)
    if is_finite(sample, point, curvature):
        return theta - curvature.solve(point.gradient), curvature
    return theta, None


def _needs_no_search(likelihood: Likelihood, solution: Solution) -> bool:
    """Return whether the fit is proved finite, or was cut short, which is no sign of separation."""
    is_out_of_passes = likelihood.meter.is_spent and not solution.converged
    return is_out_of_passes or _is_proved_finite(likelihood, solution)


def _is_proved_finite(likelihood: Likelihood, solution: Solution) -> bool:
    assert isinstance(solution.curvature, Factored)
    return solution.converged and is_finite(likelihood, solution.point, solution.curvature)
