"""One fit by the engine, and the little that an estimator keeps of it beside the coefficients.

A record has only numbers, text and arrays, so that pickle, skops and MLflow can all save it. It
holds none of the rows, and nothing for each column of a wide matrix. `analysis` makes it a `Fit`.
"""

from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.moments import Moments
from logitkit.engine.optimize.newton import Effort, Stop
from logitkit.engine.optimize.path import follow_path
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.responses.multinomial import prepend_reference
from logitkit.sklearn.solving import penalise


class Record(TypedDict):
    """What a fit found. Here `columns` counts the intercept's, which is column 0.

    Attributes:
        rows: The number of rows that had any weight.
        counts: The weight of each class that had any.
        intercept: Whether the intercept was fitted.
        ranges: Each feature's least, greatest and mean value, and 1 if it is binary, shape (4,
            features). For a wide penalised fit, the least and the greatest of all its values.
        loss: The mean log-loss.
        costs: The objective at each step.
        converged: Whether the solver met its stopping rule.
        stopped: The parameter that ended the fit before the optimum, if one did.
        penalty: The penalty's l1_ratio and strength, if it had one.
        free: With no penalty, the columns that were fitted and not aliased.
        root: With no penalty, R for the covariance RᵀR of those columns' coefficients, shape (any,
            predictors × free); None if the fit did not converge.
        separation: If the classes are separated: whether completely, the number of rows that are
            predicted perfectly, and the sign of each infinite estimate, shape (predictors × free,).
            The coefficients are then Firth's.
        infinite: Whether each estimate is then infinite, though perhaps with no one sign.
    """

    rows: int
    counts: list[float]
    intercept: bool
    ranges: Array | list[float]
    loss: float
    costs: list[float]
    converged: bool
    stopped: Stop | None
    penalty: NotRequired[list[float]]
    free: NotRequired[Array]
    root: NotRequired[Array | None]
    separation: NotRequired[tuple[bool, int, Array]]
    infinite: NotRequired[Array]


class Solved(NamedTuple):
    """The result of one fit.

    Attributes:
        by_class: The coefficients of each class that had any weight, shape (classes, columns).
        passes: The passes over the rows that it took.
        record: All else that is kept.
    """

    by_class: Array
    passes: int
    record: Record


def solve(problem: Problem, C: float, l1_ratio: float, effort: Effort) -> Solved:
    """Return the fit that minimises C × Σ weight × log-loss + penalty.

    The engine minimises the mean log-loss + strength × penalty, so strength = 1 / (C Σ weight).
    """
    if np.isinf(C):
        return _maximise(problem, effort)
    strength = 1 / (C * float(problem.counts.sum()))
    (fit,) = follow_path(penalise(problem, l1_ratio), [strength], effort)
    record = _start_record(problem, fit.loss, fit.costs, fit.converged, fit.stopped)
    record["penalty"] = [float(l1_ratio), strength]
    return Solved(fit.by_class, fit.passes, record)


def _maximise(problem: Problem, effort: Effort) -> Solved:
    """Return the maximum-likelihood fit, or Firth's if the classes are separated."""
    from logitkit.engine.optimize import maximum_likelihood as engine
    from logitkit.model.fitting.size import check_unpenalised_size
    from logitkit.model.fitting.undecided import refuse_undecided_separation

    features = len(problem.moments.mean)
    observations = max(problem.rows, float(problem.counts.sum()))
    check_unpenalised_size(features + problem.intercept, observations, problem.response)
    is_single = any(problem.blocks.each(lambda block: block.x.dense.dtype == np.float32))
    precision = np.full(
        1 + features, engine.SINGLE_PRECISION if is_single else engine.DOUBLE_PRECISION
    )
    precision[0] = engine.DOUBLE_PRECISION
    with refuse_undecided_separation():
        optimum = engine.maximise_likelihood(problem, precision, exact=True, effort=effort)
        proof, basis = optimum.proof, optimum.basis
        if proof:
            optimum = engine.apply_firth(optimum)

        def convert(theta: Array) -> Array:
            """Return the free columns' coefficients for each row of the solver's parameters."""
            by_predictor = theta.reshape(len(theta), problem.response.predictors, -1)
            return basis.coefficients(by_predictor)[..., basis.free].reshape(len(theta), -1)

        solution = optimum.solution
        stopped = effort.find_stop(solution, problem.meter)
        record = _start_record(
            problem, optimum.point.loss, solution.costs, solution.converged, stopped
        )
        record["ranges"] = _list_ranges(problem.moments)  # which are small beside the covariance
        record["free"] = basis.free
        record["root"] = convert(optimum.information_root) if solution.converged else None
        if proof:
            functionals = convert(np.eye(len(solution.theta))).T
            record["infinite"] = proof.separation.unbounded(functionals)
            signs = proof.find_signs(functionals)
            record["separation"] = bool(proof.separation.complete), proof.separation.rows, signs

    problem.meter.report(f"objective {optimum.solution.point.loss:.10g}, the last")
    coefficients = optimum.coefficients
    return Solved(prepend_reference(coefficients), problem.meter.whole_passes, record)


def _start_record(
    problem: Problem, loss: float, costs: list[float], converged: bool, stopped: Stop | None
) -> Record:
    """Return the part of a record that every fit has.

    The features' own ranges are kept only if they are few enough for the calculator to need them.
    """
    moments = problem.moments
    ranges: Array | list[float]
    if len(moments.mean) <= limits.CALCULATOR_INPUTS:
        ranges = _list_ranges(moments)
    else:
        ranges = [float(moments.low.min()), float(moments.high.max())]
    return Record(
        rows=problem.rows,
        counts=problem.counts.tolist(),
        intercept=problem.intercept,
        ranges=ranges,
        loss=float(loss),
        costs=list(map(float, costs)),
        converged=bool(converged),
        stopped=stopped,
    )


def _list_ranges(moments: Moments) -> Array:
    """Return each feature's own `ranges`."""
    return np.array([moments.low, moments.high, moments.mean, moments.is_binary])
