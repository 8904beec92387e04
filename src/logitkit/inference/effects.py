"""Average marginal effects on each class's probability, with delta-method errors."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from logitkit import limits
from logitkit.blocks import Array
from logitkit.blocks.matrix import Matrix
from logitkit.blocks.source import Source
from logitkit.design.outcome import Encoded
from logitkit.design.terms import Design
from logitkit.design.values import Values, columns
from logitkit.design.variables import Category, Number, Variable
from logitkit.errors import InputError
from logitkit.inference.distributions import normal_quantile, two_sided
from logitkit.model.equation import Equation
from logitkit.model.results import Effect, finite
from logitkit.objective.rows import log_odds, probabilities, with_reference


def effects(
    equation: Equation,
    rows: Source[Encoded],
    weight: float,
    level: float,
    withheld: set[str],
    idle: Array,
) -> list[Effect]:
    """The `withheld` variables get no standard error. The rows of `idle` are changes in the
    coefficients that the data cannot see; an effect that they move has no estimate."""
    variables = equation.design.variables.values()
    names = [(v.name, name) for v in variables for name in _names(v)]
    if len(names) > limits.EFFECTS:
        raise InputError(
            f"--effects would have {len(names):,} rows; the limit is {limits.EFFECTS:,}."
        )
    if not names:
        return []
    estimates, gradients = (total / weight for total in rows.reduce(partial(_totals, equation)))
    moved = np.abs(gradients @ idle.T) > 1e-7 * (np.abs(gradients) @ np.abs(idle.T))
    estimates[moved.any(axis=(1, 2, 3))] = np.nan
    errors = np.full(estimates.shape, np.nan)
    if equation.root is not None:
        errors = np.linalg.norm(np.tensordot(gradients, equation.root, ((2, 3), (1, 2))), axis=2)
    found = []
    for c in range(equation.binary, len(equation.classes)):
        for (variable, name), value, se in zip(names, estimates[:, c], errors[:, c], strict=True):
            known = variable not in withheld and se > 0 and np.isfinite(value)
            margin = normal_quantile(level) * se
            p = finite(two_sided(np.array(value / se)).item()) if known else None
            ci = (float(value - margin), float(value + margin)) if known else None
            of_class = None if equation.binary else equation.classes[c]
            found.append(Effect(name, finite(value), float(se) if known else None, p, ci, of_class))
    return found


def _names(variable: Variable) -> list[str]:
    if isinstance(variable, Category):
        return [f"{variable.name}={level}" for level in variable.levels[1:]]
    return [variable.name]


class _Rows(NamedTuple):
    """Some rows, and the part of the model that one variable is in."""

    values: Values
    x: Matrix
    w: Array
    z: Array
    design: Design
    at: list[int]
    b: Array

    def own(self, values: Values, part: Callable[[Any], Any] = np.real) -> Matrix:
        return columns(self.design, values, part).matrix()


def _totals(equation: Equation, encoded: Encoded) -> tuple[Array, Array]:
    """Weighted sums of each effect, (effects, classes), and of its gradient by the coefficients."""
    design, block = equation.design, encoded.block
    values, x = Values.of(encoded.table), block.x.matrix()
    z = log_odds(block.with_x(x), equation.coefficients)
    found: list[tuple[Array, Array]] = []
    for name, variable in design.variables.items():
        own, at = design.part([name])
        b = np.pad(equation.coefficients[:, at], ((0, 0), (1, 0)))
        found += _of_variable(_Rows(values, x, block.w, z, own, at, b), variable)
    return np.array([total for total, _ in found]), np.array([gradient for _, gradient in found])


def _of_variable(rows: _Rows, variable: Variable) -> Iterator[tuple[Array, Array]]:
    if isinstance(variable, Number) and not variable.binary:
        yield _mean_slope(rows, variable)
        return
    rest = rows.z - rows.own(rows.values).times(rows.b)
    settings = range(len(variable.levels) if isinstance(variable, Category) else 2)
    base, *others = (_mean_at(rows, rest, rows.values.setting(variable.name, k)) for k in settings)
    yield from ((total - base[0], gradient - base[1]) for total, gradient in others)


def _sensitivity(p: Array, w: Array) -> Array:
    """(classes, classes − 1, rows): the weighted derivative of each p by each of the log-odds."""
    return np.asarray(w * p[:, None] * (np.eye(len(p))[:, 1:, None] - p[1:]))


def _by_columns(x: Matrix, shares: Array) -> Array:
    return x.transposed_times(np.concatenate(shares)).reshape(*shares.shape[:2], x.width)


def _mean_at(rows: _Rows, rest: Array, values: Values) -> tuple[Array, Array]:
    own = rows.own(values)
    p = probabilities(rest + own.times(rows.b))
    shares = _sensitivity(p, rows.w)
    gradient = _by_columns(rows.x, shares)
    gradient[..., rows.at] = _by_columns(own, shares)[..., 1:]
    return p @ rows.w, gradient


def _mean_slope(rows: _Rows, variable: Number) -> tuple[Array, Array]:
    """The columns' derivatives come from a step along the imaginary axis, so they are exact."""
    step = 1e-20 * ((variable.high - variable.low) or 1)
    nudged = rows.values.setting(variable.name, rows.values.number(variable) + 1j * step)
    slopes = rows.own(nudged, lambda column: np.imag(column) / step)
    p, rates = probabilities(rows.z), with_reference(slopes.times(rows.b))
    rates -= (p * rates).sum(axis=0)
    shares = _sensitivity(p, rows.w)
    second = shares * rates[:, None] - rows.w * p[:, None] * (p * rates)[1:]
    gradient = _by_columns(rows.x, second)
    gradient[..., rows.at] += _by_columns(slopes, shares)[..., 1:]
    return (p * rates) @ rows.w, gradient
