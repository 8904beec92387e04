"""Means over the rows, with delta-method errors: marginal effects, and adjusted risks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from logitkit import limits, progress
from logitkit.blocks import Array
from logitkit.blocks.matrix import Matrix
from logitkit.design.axes import Axis, axes_of
from logitkit.design.outcome import Encoded
from logitkit.design.terms import Design
from logitkit.design.values import Values, columns
from logitkit.design.variables import Number
from logitkit.errors import InputError
from logitkit.families import Family
from logitkit.families.binomial import sigmoid
from logitkit.fitting.estimate import Estimate
from logitkit.fitting.training import Training
from logitkit.inference.comparisons import Setting
from logitkit.inference.intervals import Linear, wald
from logitkit.model.equation import Equation
from logitkit.model.results import Effect, Figure, Risk, finite

Ask = tuple[Axis, list[float] | None]  # the mean probability at each value; or else the mean slope


class Spread(NamedTuple):
    """Figures, with NaN for any that aliased terms leave open, and a root of their covariance."""

    values: Array
    root: Array


def _asks(design: Design) -> list[Ask]:
    axes = (axis for axis in axes_of(design).values() if axis.factor.kind != "gap")
    return [(axis, list(map(float, range(len(axis.levels or ())))) or None) for axis in axes]


def _names(design: Design) -> list[str]:
    return [name for axis, _ in _asks(design) for name in _effect_names(axis)]


def _effect_names(axis: Axis) -> list[str]:
    if not axis.levels or isinstance(axis.variable, Number):
        return [axis.name]
    return [f"{axis.name}={level}" for level in axis.levels[1:]]


def mean_effects(training: Training, estimate: Estimate, equation: Equation) -> Spread:
    """(effects, classes): for each number, and each level but the first."""
    asks = _asks(equation.design)
    if (count := len(_names(equation.design))) > limits.EFFECTS:
        raise InputError(f"--effects would have {count:,} rows; the limit is {limits.EFFECTS:,}.")
    with progress.stage("effects"):
        means = _means(training, equation, asks)
    changes = [
        m if values is None else m[1:] - m[0] for m, (_, values) in zip(means, asks, strict=True)
    ]
    for change, (axis, values) in zip(changes, asks, strict=True):
        if values is None and axis.variable and _has_steps(equation.design, axis):
            change[:] = np.nan
    return _spread(estimate, equation, asks, changes)


def _has_steps(design: Design, axis: Axis) -> bool:
    """A slope would leave out the jump at a band's edge."""
    factors = (f for k in axis.terms for f in design.terms[k] if axis.name in f.variables)
    return any(
        f.kind == "bands" or (f.expression and any(p.is_condition for p in f.expression.parts()))
        for f in factors
    )


def effects(spread: Spread, estimate: Estimate, equation: Equation, level: float) -> list[Effect]:
    """For each class if there are several."""
    names, figures = _names(equation.design), _figures(spread, estimate, level)
    return [
        Effect(name, **asdict(figure), of_class=_class_name(equation, c))
        for c in range(equation.binary, len(equation.classes))
        for name, figure in zip(names, figures[c :: len(equation.classes)], strict=True)
    ]


@np.errstate(divide="ignore", invalid="ignore")
def mean_risks(
    training: Training,
    estimate: Estimate,
    equation: Equation,
    wanted: list[tuple[Axis, list[Setting]]],
) -> Spread:
    """(settings, the risk and its difference and log ratio against the first, classes)."""
    asks: list[Ask] = [(axis, [value for _, value in settings]) for axis, settings in wanted]
    with progress.stage("risks"):
        means, figures = _means(training, equation, asks), []
    for mean in means:
        logs = np.concatenate([np.log(mean[..., :1]), mean[..., 1:] / mean[..., :1]], axis=-1)
        figures.append(np.stack([mean, mean - mean[0], logs - logs[0]], axis=1))
    return _spread(estimate, equation, asks, figures)


def risks(
    spread: Spread,
    wanted: list[tuple[Axis, list[Setting]]],
    estimate: Estimate,
    equation: Equation,
    level: float,
) -> list[Risk]:
    """A risk's interval is Wald's on the log-odds scale, so that it stays between 0 and 1."""
    terms = [(f"{a.name}={text}", k > 0) for a, each in wanted for k, (text, _) in enumerate(each)]
    figures, classes, rows = _figures(spread, estimate, level), len(equation.classes), []
    for c in range(equation.binary, classes):
        for k, (term, later) in enumerate(terms):
            risk, *against = figures[3 * k * classes + c :][: 3 * classes : classes]
            ci = None
            if risk.ci and (p := risk.estimate) and p < 1:
                limits_ = np.log(p / (1 - p)) + (np.array(risk.ci) - p) / (p * (1 - p))
                ci = tuple(sigmoid(limits_).tolist())
            difference, log_ratio = against if later else (None, None)
            rows.append(
                Risk(
                    term,
                    risk.estimate,
                    risk.se,
                    ci,
                    difference,
                    log_ratio,
                    _class_name(equation, c),
                )
            )
    return rows


def _class_name(equation: Equation, c: int) -> str | None:
    return None if equation.binary else equation.classes[c]


def _figures(spread: Spread, estimate: Estimate, level: float) -> list[Figure]:
    rows = np.vstack([spread.values, wald(*spread, estimate, level)]).T.tolist()
    return [
        Figure(value, se, p, (low, high))
        if se > 0 and finite(value) is not None
        else Figure(finite(value), None, None, None)
        for value, se, p, low, high in rows
    ]


def _spread(estimate: Estimate, equation: Equation, asks: list[Ask], by_ask: list[Array]) -> Spread:
    """From arrays whose last axis has a figure and then its gradient. One whose terms have no
    valid standard error has no error."""
    layout, size = estimate.layout, equation.coefficients.size
    width = 1 + size + len(equation.extras)
    flat = np.vstack([np.empty((0, width)), *(each.reshape(-1, width) for each in by_ask)])
    by_column = flat[:, 1 : 1 + size].reshape(len(flat), *equation.coefficients.shape)
    values = np.where(estimate.unsupported(by_column).any(axis=1), np.nan, flat[:, 0])
    if equation.root is None:
        return Spread(values, np.full((1, len(values)), np.nan))
    invalid = set(layout.columns[layout.of_terms(Linear.reported(estimate).withheld).any(axis=0)])
    lacking = [bool(invalid.intersection(layout.design.columns_of(axis.terms))) for axis, _ in asks]
    root = equation.flat_root @ flat[:, 1:].T
    root[:, np.repeat(np.array(lacking, bool), [each.size // width for each in by_ask])] = np.nan
    return Spread(values, root)


def _means(training: Training, equation: Equation, asks: list[Ask]) -> list[Array]:
    """For each, (values, classes, 1 + parameters): the mean, and then its gradient."""
    totals = training.rows.reduce(partial(_totals, equation, asks))
    return [total / training.problem.counts.sum() for total in totals]


class _Rows(NamedTuple):
    """Some rows, and the part of the model that one variable is in: columns `at`, with `b`."""

    family: Family
    values: Values
    x: Matrix
    w: Array
    z: Array
    design: Design
    at: list[int]
    b: Array

    def matrix(self, values: Values, part: Callable[[Any], Any] = np.real) -> Matrix:
        return columns(self.design, values, part).matrix()

    def derivatives(self, z: Array) -> Array:
        """(classes, predictors + extras, rows): the weighted derivatives of each probability."""
        by_class = (self.family.class_log_odds(z, c) for c in range(self.family.classes))
        return np.array(
            [self.w * sigmoid(odds) * sigmoid(-odds) * slopes for odds, slopes in by_class]
        )

    def gradients(self, derivatives: Array, through: Array, part: Matrix, kept: float) -> Array:
        """(classes, parameters). The variable's columns count `kept` times as they are, and once
        as those of `part`, with the derivatives `through`."""
        count = self.family.predictors
        result = np.array([self.family.gradient(each, self.x) for each in derivatives])
        at = (self.x.width * np.arange(count)[:, None] + np.array(self.at, int)).ravel()
        added = [part.transposed_times(each[:count])[:, 1:].ravel() for each in through]
        result[:, at] = kept * result[:, at] + added
        return result


def _totals(equation: Equation, asks: list[Ask], encoded: Encoded) -> tuple[Array, ...]:
    design, block, values = equation.design, encoded.block, Values.of(encoded.table)
    x, z, totals = block.x.matrix(), equation.log_odds(values, block.x), []
    for axis, settings in asks:
        part, at = design.of_terms(axis.terms)
        b = np.pad(equation.coefficients[:, at], ((0, 0), (1, 0)))
        rows = _Rows(equation.family, values, x, block.w, z, part, at, b)
        if settings is None:
            totals.append(_total_slope(rows, axis)[None])
        else:
            rest = z - rows.matrix(values).times(b)
            totals.append(
                np.array([_total_at(rows, rest, values.setting(axis.key, v)) for v in settings])
            )
    return tuple(totals)


def _total_at(rows: _Rows, rest: Array, values: Values) -> Array:
    part = rows.matrix(values)
    z = rest + part.times(rows.b)
    derivatives = rows.derivatives(z)
    gradients = rows.gradients(derivatives, derivatives, part, 0)
    return np.column_stack([rows.family.probabilities(z) @ rows.w, gradients])


def _total_slope(rows: _Rows, axis: Axis) -> Array:
    """The columns' derivatives come from a step along the imaginary axis, so they are exact. The
    probabilities' second derivatives are central differences, good to ten digits."""
    x = rows.values.along(axis, rows.design.variables)
    step = 1e-20 * (np.ptp(x) if len(x) and np.ptp(x) else 1)
    slopes = rows.matrix(rows.values.setting(axis.key, x + 1j * step), lambda c: np.imag(c) / step)
    rates, first = slopes.times(rows.b), rows.derivatives(rows.z)
    h = 2e-5 / np.maximum(np.abs(rates).max(axis=0), 1e-200)
    second = (rows.derivatives(rows.z + h * rates) - rows.derivatives(rows.z - h * rates)) / (2 * h)
    totals = (first[:, : len(rates)] * rates).sum(axis=(1, 2))
    return np.column_stack([totals, rows.gradients(second, first, slopes, 1)])
