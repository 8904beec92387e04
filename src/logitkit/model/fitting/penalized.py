"""Ridge, lasso and elastic net: at one strength, or along a path."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import maximise_likelihood
from logitkit.engine.optimize.newton import EXACT, Effort
from logitkit.engine.optimize.path import Shrunk, follow_path
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.optimize.shrinkage import Shrinkage
from logitkit.errors import InputError, format_list
from logitkit.messages import option
from logitkit.model.analysis import Path
from logitkit.model.fitting.estimate import Estimate, Layout
from logitkit.model.fitting.signs import find_column_signs
from logitkit.model.fitting.undecided import refuse_undecided_separation
from logitkit.model.formula.terms import list_variables
from logitkit.model.preparation.training import Training
from logitkit.options import Penalty

ROUGH = Effort(1e-4)  # for fits that are only compared or drawn


def build_shrinkage(training: Training, penalty: Penalty) -> Shrinkage:
    """Return the penalty on the design's columns. A product takes its variables' greatest
    factor."""
    design, factors = training.design, np.ones(training.design.width)
    for k in {k for name in penalty.factors for k in design.terms_with[name]}:
        given = (penalty.factors.get(name, 1) for name in list_variables(design.terms[k]))
        factors[design.columns_of([k])] = max(given)
    signs = find_column_signs(training, penalty.signs)
    return Shrinkage(training.problem, penalty.l1_ratio, penalty.standardize, factors, signs)


def fit_penalised(
    training: Training, penalty: Penalty, strengths: Array, effort: Effort = EXACT
) -> Iterator[Estimate]:
    """Yield an estimate at each of the strengths, which must not rise."""
    shrinkage = build_shrinkage(training, penalty)
    if not training.dataset.plan.fold:
        _check_unpenalised(training, np.flatnonzero(shrinkage.factors[1:] == 0))
    return map(partial(build_estimate, training), follow_path(shrinkage, strengths, effort))


def build_estimate(training: Training, shrunk: Shrunk) -> Estimate:
    """Return the estimate of a penalised fit to these rows."""
    by_class = shrunk.by_class
    return Estimate(
        np.append(by_class[1:] - by_class[0], shrunk.thresholds),
        Layout(training.design, training.problem.response),
        "penalized",
        shrunk.converged,
        shrunk.loss,
        np.array(shrunk.costs),
        first_class=by_class[0].copy(),
        held=shrunk.held,
        stopped=shrunk.stopped,
    )


def fit_path(training: Training, penalty: Penalty, strengths: Array | None, effort: Effort) -> Path:
    """Return the estimates at each strength, in the order given; by default, at a grid of 100."""
    strengths = build_shrinkage(training, penalty).grid() if strengths is None else strengths
    falling, at = np.unique(-strengths, return_inverse=True)
    fits = fit_penalised(training, penalty, -falling, effort)
    layout = Layout(training.design, training.problem.response)
    figures = [(layout.reported(fit.theta), fit.converged, fit.first_class) for fit in fits]
    reported, converged, first = (np.array(each)[at] for each in zip(*figures, strict=True))
    estimates = layout.of_terms(reported)
    estimates = estimates[:, 0] if estimates.shape[1] == 1 else estimates
    return Path(strengths, layout.terms, estimates, converged, first)


@refuse_undecided_separation()
def _check_unpenalised(training: Training, unpenalised: Array) -> None:
    """Refuse unpenalised columns that separate the classes, as no estimate is then finite."""
    if not len(unpenalised):
        return
    whole = training.problem
    alone = Problem.of(whole.select_columns(unpenalised), whole.response, whole.intercept)
    if maximise_likelihood(
        alone, training.precision[np.append(0, unpenalised + 1)], False
    ).separation:
        raise InputError(
            "The terms with no penalty "
            f"({format_list(training.design.names[j + 1] for j in unpenalised)}) separate the "
            f"classes, so no finite estimate exists. Give a {option('penalty_factor')} above 0."
        )
