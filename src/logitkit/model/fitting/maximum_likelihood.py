"""Maximum likelihood, or Firth's estimate where that is asked for or none other is finite."""

import logging
from dataclasses import replace

import numpy as np

from logitkit import progress
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maxima import is_firth_slow
from logitkit.engine.optimize.maximum_likelihood import Optimum, apply_firth
from logitkit.engine.optimize.newton import EXACT, Effort
from logitkit.engine.optimize.partial_odds import maximise_partial_odds
from logitkit.errors import InputError, format_list, quote
from logitkit.messages import option
from logitkit.model.fitting.covariance import estimate_covariance
from logitkit.model.fitting.dependence import Dependence
from logitkit.model.fitting.estimate import Estimate, Layout
from logitkit.model.fitting.signs import find_column_signs, find_held
from logitkit.model.fitting.undecided import refuse_undecided_separation
from logitkit.model.formula.estimability import mark_inestimable
from logitkit.model.preparation.training import Training
from logitkit.model.results import Infinite, Separated
from logitkit.options import Method


@refuse_undecided_separation()
def fit_maximum_likelihood(
    training: Training,
    method: Method,
    kind: type[Dependence],
    covariance: bool,
    effort: Effort = EXACT,
    is_tested: bool = True,
) -> tuple[Estimate, Optimum]:
    """Return the estimate under a kind of dependence, and the optimum from which it can be
    refitted. With a `covariance`, the dependence itself `is_tested` unless that is False."""
    dataset, design, dependence = training.dataset, training.design, kind(training)
    signs = find_column_signs(training, method.signs)
    held = np.empty(0, int)  # the columns that sign constraints keep at 0
    while True:
        start, optimum = _optimise(dependence, held, method, covariance, effort)
        if signs is None or not len(newly_held := find_held(optimum, signs, method.firth)):
            break
        held = np.union1d(held, newly_held)
    if dataset.plan.features.nominal and training.problem.response.classes > 2:
        optimum = _free_slopes(training, optimum)
    if len(optimum.basis.aliased):
        design = mark_inestimable(design, dataset.tables)
    solution, likelihood = optimum.solution, optimum.likelihood
    estimate = Estimate(
        theta=solution.theta,
        layout=Layout(
            design,
            likelihood.response,
            optimum.basis,
            scaled=True,
            random_effects=likelihood.random_effects,
            ties=likelihood.ties,
        ),
        method=dependence.estimator or ("firth" if start.search else "mle"),
        converged=solution.converged,
        # A likelihood may leave out rows that tell it nothing. This is the mean over all of them.
        loss=optimum.point.loss * (likelihood.weight / training.problem.counts.sum()),
        costs=np.array(solution.costs),
        separation=optimum.separation,
        held=None if signs is None else held,
        stopped=effort.find_stop(solution),
    )
    if _refuses_separation(training, method):
        _refuse_any_separation(training, estimate, optimum)
    described = dependence.describe(start, optimum, is_tested and covariance)
    estimate = replace(estimate, dependence=described)
    if covariance and solution.converged:
        estimated = estimate_covariance(training, estimate, optimum, method.conventional)
        estimate = replace(estimate, covariance=estimated)
    return estimate, optimum


def _refuse_any_separation(training: Training, estimate: Estimate, optimum: Optimum) -> None:
    """Raise InputError if the data are separated, and name the terms that separate them."""
    plan, classes = training.dataset.plan, training.dataset.outcome.classes
    if finding := describe_separation(estimate, optimum, classes):
        takes_penalty = not (plan.sampling.group or plan.features.nominal)
        or_penalty = f", or add {option('penalty', 'l2')}" if takes_penalty else ""
        raise InputError(
            f"{finding.sentences(len(classes), plan.sampling.matched)} Leave out "
            f"{option('on_separation', 'error')} to get Firth's estimate{or_penalty}."
        )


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
    dependence: Dependence, held: Array, method: Method, covariance: bool, effort: Effort
) -> tuple[Optimum, Optimum]:
    """Return the optimum that the whole model starts from, and that of the whole model."""
    training = dependence.training
    if len(held) and not len(replace(dependence.problem, held=held).varying):
        raise InputError(
            f"Every term is held at 0 by {option('sign')}, so there is nothing to estimate."
        )
    start = dependence.maximise_start(held, covariance, effort)
    # Under sign constraints, the separation may yet be found to lie beyond a bound.
    if start.separation and _refuses_separation(training, method) and not method.signs:
        return start, start
    if method.firth or (start.separation and method.remedies_separation):
        _warn_if_slow(start.likelihood, training)
        start = apply_firth(start)
    return start, dependence.maximise_whole(start, held, covariance)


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
