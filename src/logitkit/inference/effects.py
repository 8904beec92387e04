"""Average marginal effects on each class's probability, with delta-method errors."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from logitkit import limits, progress
from logitkit.blocks import Array
from logitkit.blocks.matrix import Matrix
from logitkit.design.outcome import Encoded
from logitkit.design.terms import Design
from logitkit.design.values import Values, columns
from logitkit.design.variables import Category, Number, Variable
from logitkit.errors import InputError
from logitkit.families import Family
from logitkit.families.binomial import sigmoid
from logitkit.fitting.estimate import Estimate
from logitkit.fitting.training import Training
from logitkit.inference.distributions import quantile, two_sided
from logitkit.inference.intervals import invalid_errors
from logitkit.model.equation import Equation
from logitkit.model.results import Effect, finite


def effects(
    training: Training, estimate: Estimate, equation: Equation, level: float
) -> list[Effect]:
    """One for each number and each level but the first, and for each class if there are several.

    An effect that depends on aliased terms has no estimate, and one whose terms have no valid
    standard error has no error.
    """
    layout, family = estimate.layout, equation.family
    variables = equation.design.variables.values()
    names = [(v.name, name) for v in variables for name in _names(v)]
    if len(names) > limits.EFFECTS:
        raise InputError(
            f"--effects would have {len(names):,} rows; the limit is {limits.EFFECTS:,}."
        )
    if not names:
        return []
    with progress.stage("effects"):
        totals = training.rows.reduce(partial(_totals, equation))
    estimates, gradients = (total / training.problem.counts.sum() for total in totals)
    by_column = gradients[..., : equation.coefficients.size].reshape(
        *estimates.shape, family.predictors, -1
    )
    if layout.basis:
        null = layout.basis.null_space.T
        moved = np.abs(by_column @ null) > 1e-7 * (np.abs(by_column) @ np.abs(null))
        estimates[moved.any(axis=(1, 2, 3))] = np.nan
    errors = np.full(estimates.shape, np.nan)
    if equation.root is not None:
        errors = np.linalg.norm(gradients @ equation.flat_root.T, axis=2)
        invalid = set(layout.columns[layout.of_terms(invalid_errors(estimate)).any(axis=0)])
        for k, (name, _) in enumerate(names):
            if invalid.intersection(layout.design.part([name])[1]):
                errors[k] = np.nan
    rows = []
    for c in range(equation.binary, len(equation.classes)):
        for (_, name), value, se in zip(names, estimates[:, c], errors[:, c], strict=True):
            known, margin = se > 0 and np.isfinite(value), quantile(level, estimate.df) * se
            p = finite(two_sided(np.array(value / se), estimate.df).item()) if known else None
            ci = (float(value - margin), float(value + margin)) if known else None
            of_class = None if equation.binary else equation.classes[c]
            rows.append(Effect(name, finite(value), float(se) if known else None, p, ci, of_class))
    return rows


def _names(variable: Variable) -> list[str]:
    if isinstance(variable, Category):
        return [f"{variable.name}={level}" for level in variable.levels[1:]]
    return [variable.name]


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


def _totals(equation: Equation, encoded: Encoded) -> tuple[Array, Array]:
    """Weighted sums of each effect, (effects, classes), and of its gradient by the parameters."""
    design, block, values = equation.design, encoded.block, Values.of(encoded.table)
    x, z = block.x.matrix(), equation.log_odds(values, block.x)
    sums: list[tuple[Array, Array]] = []
    for name, variable in design.variables.items():
        part, at = design.part([name])
        b = np.pad(equation.coefficients[:, at], ((0, 0), (1, 0)))
        sums += _of_variable(_Rows(equation.family, values, x, block.w, z, part, at, b), variable)
    return np.array([total for total, _ in sums]), np.array([gradient for _, gradient in sums])


def _of_variable(rows: _Rows, variable: Variable) -> Iterator[tuple[Array, Array]]:
    if isinstance(variable, Number) and not variable.binary:
        yield _mean_slope(rows, variable)
        return
    rest = rows.z - rows.matrix(rows.values).times(rows.b)
    settings = range(len(variable.levels) if isinstance(variable, Category) else 2)
    base, *others = (_mean_at(rows, rest, rows.values.setting(variable.name, k)) for k in settings)
    yield from ((total - base[0], gradient - base[1]) for total, gradient in others)


def _mean_at(rows: _Rows, rest: Array, values: Values) -> tuple[Array, Array]:
    part = rows.matrix(values)
    z = rest + part.times(rows.b)
    derivatives = rows.derivatives(z)
    return rows.family.probabilities(z) @ rows.w, rows.gradients(derivatives, derivatives, part, 0)


def _mean_slope(rows: _Rows, variable: Number) -> tuple[Array, Array]:
    """The columns' derivatives come from a step along the imaginary axis, so they are exact. The
    probabilities' second derivatives are central differences, good to ten digits."""
    step = 1e-20 * ((variable.high - variable.low) or 1)
    nudged = rows.values.setting(variable.name, rows.values.number(variable) + 1j * step)
    slopes = rows.matrix(nudged, lambda column: np.imag(column) / step)
    rates, first = slopes.times(rows.b), rows.derivatives(rows.z)
    h = 2e-5 / np.maximum(np.abs(rates).max(axis=0), 1e-200)
    second = (rows.derivatives(rows.z + h * rates) - rows.derivatives(rows.z - h * rates)) / (2 * h)
    return (first[:, : len(rates)] * rates).sum(axis=(1, 2)), rows.gradients(
        second, first, slopes, 1
    )
