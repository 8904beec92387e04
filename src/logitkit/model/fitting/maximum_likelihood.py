"""Maximum likelihood, or Firth's estimate where that is asked for or none other is finite."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitkit import progress
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maxima import is_firth_slow
from logitkit.engine.optimize.maximum_likelihood import Optimum, apply_firth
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

# With a slope at each cut, a parameter of this size is taken to be on its way to infinity.
_DIVERGED = 1e3


@refuse_undecided_separation()
def fit_maximum_likelihood(
    training: Training,
    method: Method,
    kind: type[Dependence],
    covariance: bool,
    is_tested: bool = True,
) -> tuple[Estimate, Optimum]:
    """Return the estimate, and the optimum from which it can be refitted.

    Args:
        training: The rows and their design.
        method: The user's choices, such as Firth's penalty and sign constraints.
        kind: How the rows depend on one another, which decides the likelihood.
        covariance: Whether to estimate the covariance too.
        is_tested: Whether to test the dependence itself, which is done only with a covariance.
    """
    dataset = training.dataset
    design = training.design
    dependence = kind(training)
    signs = find_column_signs(training, method.signs)
    # Columns that sign constraints push to 0 are fixed there, and the others are fitted again,
    # until no estimate has the wrong sign.
    at_bound = np.empty(0, int)
    while True:
        start, optimum = _optimise(dependence, at_bound, method, covariance)
        if signs is None:
            break
        newly_at_bound = find_held(optimum, signs, method.firth)
        if not len(newly_at_bound):
            break
        at_bound = np.union1d(at_bound, newly_at_bound)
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
        # Only a fit under Firth's penalty has a search for higher maxima.
        method=dependence.estimator or ("firth" if start.search else "mle"),
        converged=solution.converged,
        # A likelihood may leave out rows that tell it nothing. This is the mean over all of them.
        loss=optimum.point.loss * (likelihood.weight / training.problem.counts.sum()),
        costs=np.array(solution.costs),
        separation=optimum.separation,
        held=None if signs is None else at_bound,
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
    plan = training.dataset.plan
    classes = training.dataset.outcome.classes
    finding = describe_separation(estimate, optimum, classes)
    if finding:
        takes_penalty = not (plan.sampling.group or plan.features.nominal)
        or_penalty = f", or add {option('penalty', 'l2')}" if takes_penalty else ""
        raise InputError(
            f"{finding.sentences(len(classes), plan.sampling.matched)} Leave out "
            f"{option('on_separation', 'error')} to get Firth's estimate{or_penalty}."
        )


def _free_slopes(training: Training, ordinary: Optimum) -> Optimum:
    """Return the optimum with a slope at each cut for the variables in nominal().

    It starts from the `ordinary` proportional-odds fit. Raise InputError if it is not finite.
    """
    design = training.design
    names = training.dataset.plan.features.nominal
    terms = sorted({k for name in names for k in design.terms_with.get(name, ())})
    if not ordinary.separation:
        optimum = maximise_partial_odds(training.problem, ordinary, design.columns_of(terms))
        if optimum.solution.converged and np.abs(optimum.solution.theta).max() < _DIVERGED:
            return optimum
    raise InputError(
        f"With a slope at each cut for {format_list(map(quote, names))}, no finite estimate "
        "exists: a term separates the classes, as where some level has no row of some class. Merge "
        "those levels or classes, or leave out nominal()."
    )


def _refuses_separation(training: Training, method: Method) -> bool:
    """Return whether separation is an error. In a fold it never is, as it may be due to chance."""
    return method.on_separation == "error" and not training.dataset.plan.fold


def _optimise(
    dependence: Dependence, at_bound: Array, method: Method, covariance: bool
) -> tuple[Optimum, Optimum]:
    """Return the optimum that the whole model starts from, and that of the whole model.

    The first is of a concave likelihood, in which separation is looked for. For independent rows
    the two are the same. The coefficients of the columns `at_bound` are fixed at 0.
    """
    training = dependence.training
    if len(at_bound) and not len(replace(dependence.problem, held=at_bound).varying):
        raise InputError(
            f"Every term is held at 0 by {option('sign')}, so there is nothing to estimate."
        )
    start = dependence.maximise_start(at_bound, covariance)
    # A separation that will be refused needs no more work. Under sign constraints, though, it may
    # yet be found to lie beyond a bound.
    if start.separation and _refuses_separation(training, method) and not method.signs:
        return start, start
    if method.firth or (start.separation and method.remedies_separation):
        _warn_if_slow(start.likelihood, training)
        start = apply_firth(start)
    return start, dependence.maximise_whole(start, at_bound, covariance)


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
    """Return any separation, with the terms whose estimates it makes infinite."""
    if optimum.proof is None:
        return None
    layout = estimate.layout
    separation = optimum.proof.separation
    signs = layout.of_terms(optimum.proof.find_signs(estimate.functionals))
    return name_separation(separation.complete, separation.rows, signs, layout.terms, classes)


def name_separation(
    is_complete: bool, rows: int, signs: Array, terms: Sequence[str], classes: list[str]
) -> Separated:
    """Return the record of a separation that predicts so many `rows` perfectly.

    `signs` has the sign of each infinite estimate, and 0 for a finite one, (predictors, terms).
    """
    infinite = [
        Infinite(
            term=terms[column],
            sign=int(signs[predictor, column]),
            of_class=classes[predictor + 1] if len(signs) > 1 else None,
        )
        for predictor, column in np.argwhere(signs)
    ]
    return Separated(
        kind="complete" if is_complete else "quasi-complete",
        rows=rows,
        infinite=infinite,
    )
