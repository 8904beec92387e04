"""Maximum likelihood, or Firth's estimate where that is asked for or none other is finite."""

import logging
from dataclasses import replace

import numpy as np

from logitkit import progress
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maxima import is_firth_slow
from logitkit.engine.optimize.maximum_likelihood import Optimum, apply_firth, maximise_likelihood
from logitkit.engine.optimize.newton import EXACT, Effort
from logitkit.engine.optimize.partial_odds import maximise_partial_odds
from logitkit.engine.optimize.problem import Problem
from logitkit.errors import InputError, format_list, quote
from logitkit.features.gee.fitting import solve_estimating_equations
from logitkit.features.matched.fitting import maximise_conditional
from logitkit.features.multilevel.fitting import Mixed
from logitkit.messages import option
from logitkit.model.fitting.covariance import estimate_covariance
from logitkit.model.fitting.estimate import Estimate, Layout
from logitkit.model.fitting.groups import arrange_groups
from logitkit.model.fitting.signs import find_column_signs, find_held
from logitkit.model.fitting.undecided import refuse_undecided_separation
from logitkit.model.formula.estimability import mark_inestimable
from logitkit.model.preparation.training import Training
from logitkit.model.results import Estimator, Infinite, Separated
from logitkit.options import Method


@refuse_undecided_separation()
def fit_maximum_likelihood(
    training: Training,
    method: Method,
    covariance: bool,
    effort: Effort = EXACT,
    tested: bool = True,
) -> tuple[Estimate, Optimum]:
    """Return the estimate, and the optimum from which it can be refitted. `tested` asks for the
    test of each random term."""
    problem, dataset, design = training.problem, training.dataset, training.design
    sampling, signs = dataset.plan.sampling, find_column_signs(training, method.signs)
    grouped, groups = arrange_groups(training) if sampling.matched else (problem, None)
    mixed = Mixed.of(training) if sampling.random_terms else None
    held = np.empty(0, int)
    while True:
        ordinary, optimum = _optimise(training, grouped, mixed, held, method, covariance, effort)
        if signs is None or not len(more := find_held(optimum, signs, method.firth)):
            break
        held = np.union1d(held, more)
    kind: Estimator = "firth" if ordinary.search else "mle"
    correlation = None
    if sampling.correlation:
        optimum, correlation = solve_estimating_equations(problem, optimum, sampling)
        kind = "gee"
    if dataset.plan.features.nominal and problem.response.classes > 2:
        optimum = _free_slopes(training, optimum)
    if len(optimum.basis.aliased):
        design = mark_inestimable(design, dataset.tables)
    solution, likelihood = optimum.solution, optimum.likelihood
    variation = None
    if mixed and likelihood.random_effects:
        groups = mixed.groups[sampling.groupings.index(sampling.group)]
        variation = mixed.describe(training, ordinary, optimum, tested and covariance)
    estimate = Estimate(
        solution.theta,
        Layout(
            design,
            likelihood.response,
            optimum.basis,
            True,
            likelihood.random_effects,
            likelihood.ties,
        ),
        kind,
        solution.converged,
        optimum.point.loss * (likelihood.weight / problem.counts.sum()),
        np.array(solution.costs),
        separation=optimum.separation,
        held=None if signs is None else held,
        stopped=effort.find_stop(solution),
        groups=groups,
        correlation=correlation,
        variation=variation,
    )
    refused = _refuses_separation(training, method)
    if refused and (finding := describe_separation(estimate, optimum, dataset.outcome.classes)):
        takes_penalty = not (sampling.group or dataset.plan.features.nominal)
        or_penalty = f", or add {option('penalty', 'l2')}" if takes_penalty else ""
        raise InputError(
            f"{finding.sentences(problem.response.classes, sampling.matched)} Leave out "
            f"{option('on_separation', 'error')} to get Firth's "
            f"estimate{or_penalty}."
        )
    if not (covariance and solution.converged):
        return estimate, optimum
    found = estimate_covariance(training, estimate, optimum, method.conventional)
    return replace(estimate, covariance=found), optimum


def _free_slopes(training: Training, ordinary: Optimum) -> Optimum:
    """Return the optimum with a slope at each cut for the variables in nominal(), or refuse."""
    design, names = training.design, training.dataset.plan.features.nominal
    terms = sorted({k for name in names for k in design.terms_with.get(name, ())})
    if not ordinary.separation:
        optimum = maximise_partial_odds(training.problem, ordinary, design.columns_of(terms))
        if optimum.solution.converged and np.abs(optimum.solution.theta).max() < 1e3:
            return optimum
    raise InputError(
        f"With a slope at each cut for {format_list(map(quote, names))}, no finite estimate "
        "exists: a term separates the classes, as where some level has no row of some class. Merge "
        "those levels or classes, or leave out nominal()."
    )


def _refuses_separation(training: Training, method: Method) -> bool:
    return method.on_separation == "error" and not training.dataset.plan.fold


def _optimise(
    training: Training,
    grouped: Problem,
    mixed: Mixed | None,
    held: Array,
    method: Method,
    covariance: bool,
    effort: Effort,
) -> tuple[Optimum, Optimum]:
    """Return the optimum without any random effects, and that of the whole model."""
    sampling = training.dataset.plan.sampling
    problem, grouped = replace(training.problem, held=held), replace(grouped, held=held)
    if not len(grouped.varying):
        raise InputError(
            f"Every term is held at 0 by {option('sign')}, so there is nothing to estimate."
        )
    if sampling.matched:
        ordinary = maximise_conditional(grouped, training.precision)
    else:
        ordinary = maximise_likelihood(problem, training.precision, covariance, effort)
    # Under sign constraints, the separation may yet be found to lie beyond a bound.
    if ordinary.separation and _refuses_separation(training, method) and not method.signs:
        return ordinary, ordinary
    if (method.firth or ordinary.separation) and not method.by_descent:
        _warn_if_slow(ordinary.likelihood, training)
        ordinary = apply_firth(ordinary)
    return ordinary, mixed.maximise(ordinary, held, covariance) if mixed else ordinary


def _warn_if_slow(likelihood: Likelihood, training: Training) -> None:
    """Say at once that Firth's estimate will take long, and what would be quicker."""
    if not is_firth_slow(likelihood):
        return
    estimates = len(likelihood.magnitudes)
    notice = f"Firth's fit of {estimates:,} estimates to {likelihood.rows:,} rows will be slow."
    if not training.dataset.plan.sampling.group:
        notice += f" {option('penalty', 'l2')} gives a quick fit that is also finite."
    progress.notice(notice, logging.WARNING)


def describe_separation(
    estimate: Estimate, optimum: Optimum, classes: list[str]
) -> Separated | None:
    """Return any separation, in the names of the terms."""
    if optimum.proof is None:
        return None
    layout, separation = estimate.layout, optimum.proof.separation
    signs, terms = layout.of_terms(optimum.proof.find_signs(estimate.functionals)), layout.terms
    infinite = [
        Infinite(terms[j], int(signs[c, j]), classes[c + 1] if len(signs) > 1 else None)
        for c, j in np.argwhere(signs)
    ]
    complete = separation.complete
    return Separated("complete" if complete else "quasi-complete", separation.rows, infinite)
