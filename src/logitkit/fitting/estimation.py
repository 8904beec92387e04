"""Fit by the method asked for, choosing the degree and the strength where they are left open."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitkit import progress
from logitkit.blocks import Array
from logitkit.blocks.source import Source
from logitkit.design.formula import monomial_count
from logitkit.design.support import with_support
from logitkit.design.terms import Design
from logitkit.fitting.descent import descended
from logitkit.fitting.separated import check_unpenalised, refusal
from logitkit.fitting.training import Data, Training
from logitkit.model.results import Candidate, Descent, Method, PenaltyUsed
from logitkit.resampling.folds import folds
from logitkit.resampling.validation import best, candidates, simplest
from logitkit.solvers.path import along
from logitkit.solvers.unpenalised import Optimum, maximum_likelihood, with_firth
from logitkit.spec import Penalty
from logitkit.tables.table import Table

ROUGH = 1e-4  # the tolerance of fits that are only compared or drawn
_HIGHEST_DEGREE, _MOST_MONOMIALS = 6, 500  # that --degree auto tries


@dataclass(frozen=True)
class Estimate:
    """`loss` is the mean log-loss without any penalty. A penalised fit has no `optimum`."""

    training: Training
    method: Method
    coefficients: Array
    converged: bool
    loss: float
    costs: Array
    optimum: Optimum | None = None
    penalty: PenaltyUsed | None = None
    descent: Descent | None = None
    first_class: Array | None = None  # its own coefficients, under a multinomial penalty


def estimate(data: Data, exact: bool) -> Estimate:
    """With `exact`, an unpenalised optimum comes with its Hessian."""
    options, penalty = data.plan.options, data.plan.options.shrinkage
    if penalty is None:
        training = Training.of(data, int(options.degree))
        found = _unpenalised(training, exact)
    else:
        found = _penalised(data, penalty)
    if options.solver != "gd":
        return found
    with progress.stage("gradient descent"):
        coefficients, loss, costs, descent = descended(
            found.training, found.optimum, found.coefficients if found.converged else None, penalty
        )
    arrived = descent.behaviour == "converged"
    return Estimate(
        found.training,
        "gradient_descent",
        coefficients,
        arrived,
        loss,
        costs,
        found.optimum,
        found.penalty,
        descent,
    )


def refitted(whole: Data, tables: Source[Table]) -> tuple[Design, list[Array]]:
    """The whole pipeline again, on a fold's rows."""
    found = estimate(Data.of(tables, whole.plan.for_folds(), whole.outcome), exact=False)
    return found.training.design, [found.coefficients]


def _unpenalised(training: Training, exact: bool) -> Estimate:
    options = training.data.plan.options
    optimum = maximum_likelihood(training.problem, training.precision, exact)
    if optimum.separation and options.on_separation == "error":
        raise refusal(training, optimum)
    firth = bool(options.firth or optimum.separation) and options.solver != "gd"
    if firth:
        optimum = with_firth(optimum, training.problem.start(optimum.basis).ravel())
    if len(optimum.basis.aliased):
        training = replace(training, design=with_support(training.design, training.data.tables))
    method: Method = "firth" if firth else "mle"
    solution = optimum.solution
    costs = np.array(solution.costs)
    return Estimate(
        training,
        method,
        optimum.coefficients,
        solution.converged,
        optimum.point.loss,
        costs,
        optimum,
    )


def _penalised(data: Data, penalty: Penalty) -> Estimate:
    options = data.plan.options
    degrees: list[Candidate] = []
    strengths: list[Candidate] = []
    if options.degree == "auto":
        searches = dict(_by_degree(data, penalty))
        degrees = [best(found) for found in searches.values()]
        training = Training.of(data, simplest(degrees).degree)
        strengths = searches[training.degree]
    else:
        training = Training.of(data, options.degree)
        if penalty.strength == "auto":
            strengths = _by_strength(training, penalty, 100 if penalty.l1_ratio else 40)
    chosen = penalty.strength == "auto"
    strength = best(strengths).strength if chosen else float(penalty.strength)
    shrinkage = training.shrinkage(penalty)
    check_unpenalised(training, shrinkage.factors)
    (found,) = along(shrinkage, [strength])
    used = PenaltyUsed(
        l1_ratio=float(penalty.l1_ratio),
        strength=strength,
        standardize=bool(penalty.standardize),
        factors={name: float(factor) for name, factor in penalty.factors.items()},
        strength_1se=simplest(strengths).strength if chosen else None,
        strengths=strengths if chosen else [],
        degrees=degrees,
    )
    solution = found.solution
    result = Estimate(
        training,
        "penalized",
        found.coefficients,
        solution.converged,
        found.loss,
        np.array(solution.costs),
    )
    return replace(result, penalty=used, first_class=found.by_class[0])


def _by_strength(training: Training, penalty: Penalty, count: int) -> list[Candidate]:
    data = training.data
    open_choice = penalty.strength == "auto"
    grid = training.shrinkage(penalty).grid(count) if open_choice else np.array([penalty.strength])
    split = folds(
        data.tables, data.plan, data.outcome, 10 if data.size < 1_000 else 5, or_fewer=True
    )
    return candidates(
        split, partial(_fold_path, training, penalty, grid), data.outcome, training.degree, grid
    )


def _fold_path(
    whole: Training, penalty: Penalty, grid: Array, tables: Source[Table]
) -> tuple[Design, list[Array]]:
    training = Training.of(
        Data.of(tables, whole.data.plan.for_folds(), whole.data.outcome), whole.degree
    )
    path = along(training.shrinkage(penalty), grid, ROUGH)
    return training.design, [fit.coefficients for fit in path]


def _by_degree(data: Data, penalty: Penalty) -> Iterator[tuple[int, list[Candidate]]]:
    """Go up until two degrees in a row have brought nothing, or the terms are too many."""
    bests: list[Candidate] = []
    for degree in range(1, _HIGHEST_DEGREE + 1):
        count = monomial_count(len(data.plan.linear), degree)
        if degree > 1 and not 0 < count <= _MOST_MONOMIALS:
            return
        with progress.stage(f"degree {degree}"):
            found = _by_strength(Training.of(data, degree), penalty, 22)
        bests.append(best(found))
        yield degree, found
        if degree >= 4 and best(bests).degree <= degree - 2:
            return
