"""Average marginal effects and adjusted risks, with standard errors by the delta method."""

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
from logitkit.inference.means import Ask, average_predictions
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

_ROUNDING = 1e-9  # of a gradient that is 0, relative to one that is not


def _list_effect_variables(design: Design) -> list[Ask]:
    axes = (axis for axis in find_axes(design).values() if axis.factor.kind != "gap")
    return [(axis, list(map(float, range(len(axis.levels or ())))) or None) for axis in axes]


def _name_all_effects(design: Design) -> list[str]:
    return [name for axis, _ in _list_effect_variables(design) for name in _name_effects(axis)]


def _name_effects(axis: Axis) -> list[str]:
    if not axis.levels or isinstance(axis.variable, Number):
        return [axis.name]
    return [f"{axis.name}={level}" for level in axis.levels[1:]]


def average_effects(
    training: Training, estimate: Estimate, equation: Equation, sampled: ScoreVariance | None
) -> Spread:
    """Return the average marginal effect of each number, and of each level but the first, flattened
    from (effects, classes)."""
    asks = _list_effect_variables(equation.design)
    if (count := len(_name_all_effects(equation.design))) > limits.EFFECTS:
        raise InputError(
            f"{option('effects', True)} would have {count:,} rows; the limit is {limits.EFFECTS:,}."
        )
    with progress.stage("effects"):
        by_ask = average_predictions(training, equation, asks, sampled)
    changes = [
        m if values is None else m[1:] - m[0] for m, (_, values) in zip(by_ask, asks, strict=True)
    ]
    for change, (axis, values) in zip(changes, asks, strict=True):
        if values is None and axis.variable and _has_steps(equation.design, axis):
            change[:] = np.nan
    return _apply_delta_method(estimate, equation, asks, changes)


def _has_steps(design: Design, axis: Axis) -> bool:
    """Return whether the variable is in a step, whose jump a slope would leave out."""
    factors = (f for k in axis.terms for f in design.terms[k] if axis.name in f.variables)
    return any(
        f.kind == "bands" or (f.expression and f.expression.jumps(axis.name)) for f in factors
    )


def tabulate_effects(
    spread: Spread, estimate: Estimate, equation: Equation, level: float
) -> list[EstimateRow]:
    """Return the effects with their Wald intervals, for each class if there are several."""
    names, figures = _name_all_effects(equation.design), _make_figures(spread, estimate, level)
    return [
        replace(figure, term=name, of_class=_name_class(equation, c))
        for c in range(equation.binary, len(equation.classes))
        for name, figure in zip(names, figures[c :: len(equation.classes)], strict=True)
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
    """Return each adjusted risk, with its difference and log ratio against the first, flattened
    from (settings, 3, classes); or the same for the rows at each level `within` an axis."""
    asks: list[Ask] = [(axis, [value for _, value in settings]) for axis, settings in wanted]
    parts = [training]
    if within:
        parts = [_weight_subgroup(training, within, k) for k in range(len(within.levels or ()))]
    with progress.stage("risks"):
        by_ask = [
            mean for each in parts for mean in average_predictions(each, equation, asks, sampled)
        ]
    figures = []
    for mean in by_ask:
        logs = np.concatenate([np.log(mean[..., :1]), mean[..., 1:] / mean[..., :1]], axis=-1)
        figures.append(np.stack([mean, mean - mean[0], logs - logs[0]], axis=1))
    return _apply_delta_method(estimate, equation, asks * len(parts), figures)


def _weight_subgroup(training: Training, axis: Axis, level: int) -> Training:
    """Return the rows with no weight outside one level. They all stay in the sampling design."""
    variables = training.design.variables

    def mask(rows: Encoded) -> Encoded:
        inside = Values.of(rows.table).along(axis, variables) == level
        return rows._replace(block=dataclasses.replace(rows.block, weights=rows.block.w * inside))

    rows = training.rows.map(mask)
    counts = np.array([rows.reduce(lambda each: each.block.w.sum())])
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
    """Return the risks. Each interval is Wald's on the log-odds scale, so that it stays between 0
    and 1."""
    terms = [(f"{a.name}={text}", k > 0) for a, each in wanted for k, (text, _) in enumerate(each)]
    figures, classes, rows = _make_figures(spread, estimate, level), len(equation.classes), []
    for c in range(equation.binary, classes):
        for k, (term, later) in enumerate(terms):
            risk, *against = figures[3 * k * classes + c :][: 3 * classes : classes]
            ci = None
            if risk.ci and (p := risk.estimate) and p < 1:
                limits_ = np.log(p / (1 - p)) + (np.array(risk.ci) - p) / (p * (1 - p))
                ci = tuple(sigmoid(limits_).tolist())
            difference, log_ratio = against if later else (None, None)
            named = replace(risk, term=term, of_class=_name_class(equation, c), p=None, ci=ci)
            rows.append(replace(named, difference=difference, log_ratio=log_ratio))
    return rows


def _name_class(equation: Equation, c: int) -> str | None:
    return None if equation.binary else equation.classes[c]


def _make_figures(spread: Spread, estimate: Estimate, level: float) -> list[EstimateRow]:
    if estimate.covariance is None:
        return [EstimateRow(keep_finite(value)) for value in spread.values.tolist()]
    wald = estimate.covariance.for_averages().apply_wald(*spread, level)
    rows = np.vstack([spread.values, wald]).T.tolist()
    return [
        EstimateRow(value, se, p, (low, high), df=keep_finite(df))
        if se > 0 and keep_finite(value) is not None
        else EstimateRow(keep_finite(value))
        for value, se, p, low, high, df in rows
    ]


def _apply_delta_method(
    estimate: Estimate, equation: Equation, asks: list[Ask], by_ask: list[Array]
) -> Spread:
    """Return the figures, from arrays whose last axis is as `average_predictions` gives it. One
    whose terms have no valid standard error has none."""
    layout, size = estimate.layout, equation.coefficients.size
    parameters = size + layout.ancillary
    width = by_ask[0].shape[-1] if by_ask else 1 + parameters
    flat = np.vstack([np.empty((0, width)), *(each.reshape(-1, width) for each in by_ask)])
    by_column = flat[:, 1 : 1 + size].reshape(len(flat), *equation.coefficients.shape)
    values = np.where(estimate.unsupported(by_column).any(axis=1), np.nan, flat[:, 0])
    is_held = _find_held_at_zero(estimate, by_column)
    values[is_held] = 0
    if equation.root is None:
        return Spread(values, np.full((1, len(values)), np.nan))
    invalid = set(layout.columns[layout.of_terms(Linear.reported(estimate).withheld).any(axis=0)])
    lacking = [bool(invalid.intersection(layout.design.columns_of(axis.terms))) for axis, _ in asks]
    gradients, sampling = flat[:, 1 : 1 + parameters], flat[:, 1 + parameters :]
    root = np.vstack([equation.flat_root @ gradients.T, sampling.T])
    root[:, np.repeat(np.array(lacking, bool), [each.size // width for each in by_ask])] = np.nan
    root[:, is_held] = np.nan
    b, thresholds, sds = layout.split(np.eye(len(estimate.theta)))
    return Spread(values, root, gradients @ np.hstack([b.reshape(len(b), -1), thresholds, sds]).T)


def _find_held_at_zero(estimate: Estimate, gradients: Array) -> Array:
    """Return whether each figure is 0 only because sign constraints hold its terms there.

    `gradients` is (figures, predictors, columns). No free coefficient can move such a figure.
    """
    basis = estimate.layout.basis
    if basis is None or estimate.held is None or not len(estimate.held):
        return np.zeros(len(gradients), bool)
    sizes = np.abs(gradients).max(axis=1) / np.append(1, basis.scale)
    by_held = sizes[:, estimate.held].max(axis=1)
    return np.asarray(sizes[:, basis.free].max(axis=1) < _ROUNDING * by_held)
