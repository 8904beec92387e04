"""Average marginal effects and adjusted risks, with standard errors by the delta method.

An *adjusted risk* is the mean probability when every row has a variable set to one value. The
*average marginal effect* of a level is its adjusted risk minus the reference level's, and that of a
number is the mean slope of the probability along it.

`means` gives each mean together with its gradient, along an array's last axis. A difference of two
such arrays is therefore the difference with its gradient. If RᵀR is the parameters' covariance,
that of figures with the gradients G has the root RGᵀ.
"""

import dataclasses

import numpy as np
from msgspec.structs import replace

from logitkit import limits, progress
from logitkit.engine.covariance.rubin import Spread
from logitkit.engine.covariance.sandwich import ScoreVariance
from logitkit.engine.linalg import Array
from logitkit.engine.responses.binary import sigmoid
from logitkit.errors import InputError
from logitkit.inference.comparisons import Setting
from logitkit.inference.intervals import Linear
from logitkit.inference.means import Request, average_predictions
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.estimates import EstimateRow
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.formula.axes import Axis, find_axes
from logitkit.model.formula.outcome import Encoded
from logitkit.model.formula.terms import Design
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import Number
from logitkit.model.preparation.training import Training
from logitkit.model.record import keep_finite

# A gradient that is less than this share of another is taken to be only rounding error.
_ROUNDING = 1e-9
# Each setting has three figures: its risk, and the difference and log ratio against the first's.
_FIGURES_PER_RISK = 3


def _request_effects(design: Design) -> list[Request]:
    """Return a request for the risks at each axis's levels, or for its slope if it has none.

    Missing-value indicators are left out.
    """
    requests = []
    for axis in find_axes(design).values():
        if axis.factor.kind != "gap":
            codes = [float(code) for code in range(len(axis.levels))] if axis.levels else None
            requests.append(Request(axis, codes))
    return requests


def _name_all_effects(design: Design) -> list[str]:
    return [name for request in _request_effects(design) for name in _name_effects(request.axis)]


def _name_effects(axis: Axis) -> list[str]:
    """Return the names of an axis's effects. A number has just one, even if it is only 0 or 1."""
    if not axis.levels or isinstance(axis.variable, Number):
        return [axis.name]
    return [f"{axis.name}={level}" for level in axis.levels[1:]]


def average_effects(
    training: Training, estimate: Estimate, equation: Equation, sampled: ScoreVariance | None
) -> Spread:
    """Return the average marginal effect of each number, and of each level but the first.

    They are flattened from (effects, classes). With `sampled`, the sampling design's variance of a
    total, their covariance allows for the rows being a sample too.
    """
    requests = _request_effects(equation.design)
    count = len(_name_all_effects(equation.design))
    if count > limits.EFFECTS:
        raise InputError(
            f"{option('effects', True)} would have {count:,} rows; the limit is {limits.EFFECTS:,}."
        )
    with progress.stage("effects"):
        means = average_predictions(training, equation, requests, sampled)
    effects = []
    for (axis, values), mean in zip(requests, means, strict=True):
        if values is not None:
            effects.append(mean[1:] - mean[0])
        elif axis.variable and _has_steps(equation.design, axis):
            effects.append(np.full_like(mean, np.nan))
        else:
            effects.append(mean)
    return _apply_delta_method(estimate, equation, requests, effects)


def _has_steps(design: Design, axis: Axis) -> bool:
    """Return whether the variable is in a step function, whose jump a slope would leave out."""
    return any(
        factor.kind == "bands" or (factor.expression and factor.expression.jumps(axis.name))
        for k in axis.terms
        for factor in design.terms[k]
        if axis.name in factor.variables
    )


def tabulate_effects(
    spread: Spread, estimate: Estimate, equation: Equation, level: float
) -> list[EstimateRow]:
    """Return the effects with their Wald intervals, for each class if there are several."""
    names = _name_all_effects(equation.design)
    rows = _make_wald_rows(spread, estimate, level)
    return [
        replace(row, term=name, of_class=_name_class(equation, c))
        for c in _list_reported_classes(equation)
        for name, row in zip(names, rows[c :: len(equation.classes)], strict=True)
    ]


@np.errstate(divide="ignore", invalid="ignore")
def average_risks(
    training: Training,
    estimate: Estimate,
    equation: Equation,
    wanted: list[tuple[Axis, list[Setting]]],
    sampled: ScoreVariance | None,
    within: Axis | None,
) -> Spread:
    """Return each adjusted risk, with its difference and log ratio against its axis's first.

    They are flattened from (settings, 3, classes). Given an axis of subgroups to average `within`,
    all that is repeated for each subgroup. `sampled` is as in `average_effects`.
    """
    requests = [Request(axis, [value for _, value in settings]) for axis, settings in wanted]
    subgroups = [training]
    if within:
        subgroups = [_weight_subgroup(training, within, k) for k in range(len(within.levels or ()))]
    with progress.stage("risks"):
        by_request = [
            risks
            for subgroup in subgroups
            for risks in average_predictions(subgroup, equation, requests, sampled)
        ]
    figures = []
    for risks in by_request:
        means = risks[..., :1]
        # The gradient of log p is that of p, divided by p.
        logs = np.concatenate([np.log(means), risks[..., 1:] / means], axis=-1)
        figures.append(np.stack([risks, risks - risks[0], logs - logs[0]], axis=1))
    return _apply_delta_method(estimate, equation, requests * len(subgroups), figures)


def _weight_subgroup(training: Training, axis: Axis, level: int) -> Training:
    """Return the rows with no weight outside one level. They all stay in the sampling design."""
    variables = training.design.variables

    def mask(rows: Encoded) -> Encoded:
        inside = Values.of(rows.table).along(axis, variables) == level
        return rows._replace(block=dataclasses.replace(rows.block, weights=rows.block.w * inside))

    rows = training.rows.map(mask)
    # A mean needs only the sum of the classes' counts, so one total stands for them all.
    counts = np.array([rows.reduce(lambda encoded: encoded.block.w.sum())])
    return dataclasses.replace(
        training, rows=rows, problem=dataclasses.replace(training.problem, counts=counts)
    )


def tabulate_risks(
    spread: Spread,
    wanted: list[tuple[Axis, list[Setting]]],
    estimate: Estimate,
    equation: Equation,
    level: float,
) -> list[EstimateRow]:
    """Return a row for each risk that `average_risks` gave, class by class.

    A risk has no p-value. Each but its axis's first has a difference and a log ratio against that.
    """
    terms = [
        (f"{axis.name}={text}", position == 0)
        for axis, settings in wanted
        for position, (text, _) in enumerate(settings)
    ]
    wald_rows = _make_wald_rows(spread, estimate, level)
    rows = []
    for c in _list_reported_classes(equation):
        class_rows = wald_rows[c :: len(equation.classes)]
        for k, (term, is_reference) in enumerate(terms):
            start = k * _FIGURES_PER_RISK
            risk, difference, log_ratio = class_rows[start : start + _FIGURES_PER_RISK]
            rows.append(
                replace(
                    risk,
                    term=term,
                    of_class=_name_class(equation, c),
                    p=None,
                    ci=_compute_logit_interval(risk),
                    difference=None if is_reference else difference,
                    log_ratio=None if is_reference else log_ratio,
                )
            )
    return rows


def _compute_logit_interval(risk: EstimateRow) -> tuple[float, float] | None:
    """Return Wald's interval for a risk on the log-odds scale, so that it stays between 0 and 1.

    The logit's derivative is 1 / (p (1 − p)), which carries the row's margins over to that scale.
    """
    p = risk.estimate
    if not (risk.ci and p and p < 1):
        return None
    log_odds_limits = np.log(p / (1 - p)) + (np.array(risk.ci) - p) / (p * (1 - p))
    low, high = sigmoid(log_odds_limits).tolist()
    return low, high


def _list_reported_classes(equation: Equation) -> range:
    """Return the indexes of all the classes, or of just the event if there are two."""
    return range(1 if equation.binary else 0, len(equation.classes))


def _name_class(equation: Equation, c: int) -> str | None:
    return None if equation.binary else equation.classes[c]


def _make_wald_rows(spread: Spread, estimate: Estimate, level: float) -> list[EstimateRow]:
    """Return an unnamed row for each figure, with Wald's interval if it has a standard error."""
    if estimate.covariance is None:
        return [EstimateRow(keep_finite(value)) for value in spread.values.tolist()]
    wald = estimate.covariance.for_averages().apply_wald(*spread, level)
    rows = []
    for value, se, p, low, high, df in np.vstack([spread.values, wald]).T.tolist():
        if se > 0 and keep_finite(value) is not None:
            rows.append(EstimateRow(value, se=se, p=p, ci=(low, high), df=keep_finite(df)))
        else:
            rows.append(EstimateRow(keep_finite(value)))
    return rows


def _apply_delta_method(
    estimate: Estimate, equation: Equation, requests: list[Request], by_request: list[Array]
) -> Spread:
    """Return the figures of all the requests in one flat list, with a root of their covariance.

    The last axis of each array in `by_request` is as `average_predictions` gives it. A figure that
    depends on which collinear columns were dropped is NaN. One whose terms have no valid standard
    error has NaN in the root.
    """
    layout = estimate.layout
    coefficient_count = equation.coefficients.size
    parameter_count = coefficient_count + layout.ancillary
    width = by_request[0].shape[-1] if by_request else 1 + parameter_count
    flat = np.vstack([np.empty((0, width)), *(array.reshape(-1, width) for array in by_request)])
    gradients = flat[:, 1 : 1 + parameter_count]
    sampling_root = flat[:, 1 + parameter_count :]

    by_column = gradients[:, :coefficient_count].reshape(len(flat), *equation.coefficients.shape)
    values = np.where(estimate.unsupported(by_column).any(axis=1), np.nan, flat[:, 0])
    is_at_bound = _find_zeros_at_bound(estimate, by_column)
    values[is_at_bound] = 0
    if equation.root is None:
        return Spread(values, np.full((1, len(values)), np.nan))

    # Stacking two roots adds their covariances.
    root = np.vstack([equation.flat_root @ gradients.T, sampling_root.T])
    figure_counts = [array.size // width for array in by_request]
    root[:, np.repeat(_find_withheld_requests(estimate, requests), figure_counts)] = np.nan
    root[:, is_at_bound] = np.nan

    # The gradients are in the equation's parameters, and the chain rule takes them to the solver's.
    b, thresholds, random_effects = layout.split(np.eye(len(estimate.theta)))
    to_equation = np.hstack([b.reshape(len(b), -1), thresholds, random_effects])
    return Spread(values, root, jacobian=gradients @ to_equation.T)


def _find_withheld_requests(estimate: Estimate, requests: list[Request]) -> Array:
    """Return whether each request's axis has a coefficient whose standard error is withheld."""
    layout = estimate.layout
    is_withheld = layout.of_terms(Linear.reported(estimate).withheld).any(axis=0)
    withheld_columns = set(layout.columns[is_withheld])
    columns_by_request = (layout.design.columns_of(request.axis.terms) for request in requests)
    return np.array(
        [not withheld_columns.isdisjoint(columns) for columns in columns_by_request], bool
    )


def _find_zeros_at_bound(estimate: Estimate, gradients: Array) -> Array:
    """Return whether each figure is 0 only because sign constraints hold its terms there.

    `gradients` is (figures, predictors, columns). No free coefficient can move such a figure.
    """
    basis = estimate.layout.basis
    if basis is None or estimate.held is None or not len(estimate.held):
        return np.zeros(len(gradients), bool)
    # Dividing by the columns' scales makes their gradients comparable.
    sizes = np.abs(gradients).max(axis=1) / np.append(1, basis.scale)
    largest_at_bound = sizes[:, estimate.held].max(axis=1)
    largest_free = sizes[:, basis.free].max(axis=1)
    return np.asarray(largest_free < _ROUNDING * largest_at_bound)
