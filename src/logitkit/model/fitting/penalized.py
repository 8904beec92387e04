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

# A loose tolerance, for fits that are only compared or drawn.
ROUGH = Effort(1e-4)


def build_shrinkage(training: Training, penalty: Penalty) -> Shrinkage:
    """Return the penalty on the design's columns.

    The user may give variables a penalty factor other than 1. A term of several variables takes
    the greatest of their factors.
    """
    design = training.design
    factors = np.ones(design.width)
    for k in {k for name in penalty.factors for k in design.terms_with[name]}:
        variables = list_variables(design.terms[k])
        factors[design.columns_of([k])] = max(penalty.factors.get(name, 1) for name in variables)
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
    """Return the estimate of a penalised fit to these rows.

    The solver gives every class its coefficients. The parameters are their differences from the
    first class's, which give the same probabilities.
    """
    by_class = shrunk.by_class
    return Estimate(
        theta=np.append(by_class[1:] - by_class[0], shrunk.thresholds),
        layout=Layout(training.design, training.problem.response),
        method="penalized",
        converged=shrunk.converged,
        loss=shrunk.loss,
        costs=np.array(shrunk.costs),
        first_class=by_class[0].copy(),
        held=shrunk.held,
    )


def fit_path(training: Training, penalty: Penalty, strengths: Array | None, effort: Effort) -> Path:
    """Return the estimates at each strength, in the order given; by default, at a grid of 100."""
    if strengths is None:
        strengths = build_shrinkage(training, penalty).grid()
    # The solver goes from the strongest penalty down, and `given_order` undoes that sorting.
    negated, given_order = np.unique(-strengths, return_inverse=True)
    layout = Layout(training.design, training.problem.response)
    reported, converged, first_class = [], [], []
    for fit in fit_penalised(training, penalty, -negated, effort):
        reported.append(layout.reported(fit.theta))
        converged.append(fit.converged)
        first_class.append(fit.first_class)
    estimates = layout.of_terms(np.array(reported)[given_order])
    if layout.response.predictors == 1:
        estimates = estimates[:, 0]
    return Path(
        strengths=strengths,
        names=layout.terms,
        estimates=estimates,
        converged=np.array(converged)[given_order],
        first_class=np.array(first_class)[given_order],
    )


@refuse_undecided_separation()
def _check_unpenalised(training: Training, unpenalised: Array) -> None:
    """Raise InputError if the unpenalised columns separate the classes by themselves.

    No estimate is then finite. The indexes in `unpenalised` do not count the intercept's column.
    """
    if not len(unpenalised):
        return
    whole = training.problem
    alone = Problem.of(whole.select_columns(unpenalised), whole.response, whole.intercept)
    precision = training.precision[np.append(0, unpenalised + 1)]
    if maximise_likelihood(alone, precision, exact=False).separation:
        raise InputError(
            "The terms with no penalty "
            f"({format_list(training.design.names[j + 1] for j in unpenalised)}) separate the "
            f"classes, so no finite estimate exists. Give a {option('penalty_factor')} above 0."
        )
