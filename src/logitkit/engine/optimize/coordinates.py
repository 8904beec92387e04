"""The Newton step under a lasso by coordinate descent, for sparse columns.

A sweep costs only the numbers that are stored, where the active-set method would factor a dense
matrix. With gradient g and Hessian H at θ, the step d minimises

    gᵀd + dᵀHd / 2 + Σ lasso |θ + d|.

H is never formed. The sweeps keep track of zₖᵢ = xᵢᵀdₖ, the change in row i's linear predictor for
class k. With row weights w and probabilities p, and apart from the ridge,

    dᵀHd = Σᵢ wᵢ pᵢ (1 − pᵢ) zᵢ²                           for two classes, which share one dₖ;
    dᵀHd = Σᵢ Σₖ wᵢ pₖᵢ zₖᵢ (zₖᵢ − z̄ᵢ),  z̄ᵢ = Σₖ pₖᵢ zₖᵢ    for more.

A single intercept is solved for exactly. That centres the columns, which are then far less alike,
without making them dense. With h = w p (1 − p) and m = Xᵀh / √Σh, the slopes' problem then has

    Hessian H − mmᵀ  and gradient g − m g₀ / √Σh,  and  d₀ = −(g₀ / √Σh + mᵀd) / √Σh.
"""

import numpy as np
from numpy import uintp

from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.compiler import compile_in_order, compile_vectorised, guard_kernel
from logitkit.engine.linalg.csr import Csr
from logitkit.engine.linalg.sparse_kernels import multiply_row
from logitkit.engine.penalties.bounds import BARRIER

# The most sweeps for one Newton step.
_MAX_SWEEPS = 200
# In one step a coefficient may move by its own size, plus what changes a row's log-odds by this
# much. A rare column's rows may have next to no curvature, which would make the step far too long.
_MAX_LOG_ODDS_CHANGE = 4.0
# Centring leaves a column at least this share of its curvature, as the rest may be rounding error.
_MIN_CENTRED_SHARE = 1e-5
# This is added to every curvature, so that none is 0.
_CURVATURE_FLOOR = 1e-30
# A sweep that gains less than this has converged, however little the first one gained.
_NEGLIGIBLE_GAIN = 1e-28
# A pull that exceeds its resistance by less than this share of the lasso's weight is a tie.
_TIE = 1e-9
# Most sweeps skip the coefficients at zero. After these ones, the next visits them all.
_EARLY_FULL_SWEEPS = (3, 12)
# From then on, one sweep in this many visits them all.
_FULL_SWEEP_PERIOD = 50


def find_coordinate_step(
    theta: Array, gradient: Array, weights: Array, hessian: HessianProduct, accuracy: float
) -> tuple[Array, int, bool]:
    """Return the step, the sweeps that it took, and whether they reached the quadratic's minimum.

    `weights` has the lasso's weight on each parameter. The sweeps end when one over all the
    coefficients gains less than `accuracy`² times what the first did.
    """
    likelihood = hessian.likelihood
    classes = len(hessian.spread)  # which is 1 for a binary response
    columns = Csr.of(likelihood.by_column.T)
    row_curvatures = hessian.weights.astype(np.float32)
    if classes > 1:
        probabilities, row_factors = _gather_probabilities(hessian)
    else:
        probabilities = np.empty((classes, 0), np.float32)
        row_factors = row_curvatures

    coefficients = theta.reshape(classes, -1).copy()
    class_gradients = gradient.reshape(classes, -1).copy()
    lasso = weights.reshape(classes, -1).copy()
    centring = np.zeros(len(hessian.ridge))
    solves_intercept = classes == 1 and likelihood.free[0] == 0 and row_curvatures.any()
    if solves_intercept:
        root_curvature = np.sqrt(row_curvatures.sum(dtype=float))
        centring = likelihood.by_column.T @ row_curvatures[0].astype(float) / root_curvature
        class_gradients -= centring * gradient[0] / root_curvature
        lasso[0, 0] = np.inf  # so that the sweeps skip it
        coefficients[0, 0] = 0

    # With a group for each class, an unpenalised column's first parameter is pinned at 0. The
    # sweeps are far quicker if it may move, so the others are measured from it afterwards.
    is_pinned = lasso[0] == BARRIER
    lasso[0, is_pinned] = 0

    meter = likelihood.meter
    affordable = (meter.limit - meter.passes) * meter.size * classes
    sweeps, values_read = _descend(
        columns, likelihood.magnitudes, row_curvatures, row_factors, probabilities, centring,
        class_gradients, hessian.ridge, lasso, coefficients, accuracy, affordable,
    )  # fmt: skip
    meter.count(values_read / classes)
    coefficients[:, is_pinned] -= coefficients[0, is_pinned]
    step = coefficients.ravel() - theta
    if solves_intercept:
        step[0] = -(gradient[0] / root_curvature + centring[1:] @ step[1:]) / root_curvature
    return step, sweeps, sweeps < _MAX_SWEEPS and values_read < affordable


def _gather_probabilities(hessian: HessianProduct) -> tuple[Array, Array]:
    """Return the class probabilities p, and w p for a mean loss: both (classes, rows), float32."""
    by_block = list(hessian.blocks.each(lambda block: (block.x[1].coupling, block.w)))
    probabilities, weights = (
        np.hstack(parts, dtype=np.float32) for parts in zip(*by_block, strict=True)
    )
    return probabilities, probabilities * weights / hessian.likelihood.rows


def _check_shapes(
    columns: Csr, magnitudes: Array, row_curvatures: Array, row_factors: Array,
    probabilities: Array, centring: Array, gradient: Array, ridge: Array, lasso: Array,
    b: Array, accuracy: float, affordable: float,
) -> bool:  # fmt: skip
    """Return whether the arguments of `_descend` have matching shapes."""
    classes, width = b.shape
    rows = probabilities.shape[1] or row_curvatures.shape[1]
    return (
        columns.has_shape(width, rows)
        and min(len(magnitudes), len(ridge), len(centring)) >= width
        and row_curvatures.shape == row_factors.shape == (classes, rows)
        and gradient.shape == lasso.shape == b.shape
    )


@guard_kernel("b", _check_shapes)
@compile_in_order
def _descend(
    columns: Csr, magnitudes: Array, row_curvatures: Array, row_factors: Array,
    probabilities: Array, centring: Array, gradient: Array, ridge: Array, lasso: Array,
    b: Array, accuracy: float, affordable: float,
) -> tuple[int, int]:  # fmt: skip
    """Move the coefficients `b` to the minimum in place. Return the sweeps and the values read.

    Args:
        columns: Xᵀ, shape (width, rows).
        magnitudes: Each column's greatest absolute value, shape (width,).
        row_curvatures: w p (1 − p), shape (classes, rows).
        row_factors: w p, shape (classes, rows); for a binary response, `row_curvatures`.
        probabilities: p, shape (classes, rows); for a binary response, empty.
        centring: m, shape (width,); zeros unless the intercept is solved for.
        gradient: g, shape (classes, width).
        ridge: The ridge's weights, shape (width,).
        lasso: The lasso's weights, shape (classes, width). An infinite one skips its coefficient.
        b: θ on entry and θ + d on return, shape (classes, width).
        accuracy: The square root of the share of the first sweep's gain at which to stop.
        affordable: The count of values read at which to stop.
    """
    starts, rows, values, _ = columns
    classes, width = b.shape
    is_multinomial = probabilities.size > 0
    weighted, diagonal = _weigh_columns(columns, row_curvatures, row_factors, centring, ridge, b)

    # z has an extra last column for mᵀd, and if it is multinomial an extra last row for z̄.
    z = np.zeros((classes + is_multinomial, row_curvatures.shape[1] + 1))
    mean_z = z[-1]
    initial_b = b.copy()
    previous_b, previous_z = b.copy(), z.copy()  # as the last sweep left them, before momentum
    previous_value = 0.0
    falls_in_a_row = 0

    active = np.empty((b.size, 2), np.int32)  # the class and column of each active coefficient
    active_count = 0
    visits_all = True
    small_gain = 0.0
    values_read = 0
    for sweep in range(_MAX_SWEEPS + 1):
        if visits_all and is_multinomial:
            _shift_classes(b, lasso, ridge)
        gain = 0.0
        still_active = 0
        for visit in range(b.size if visits_all else active_count):
            k, j = divmod(visit, width) if visits_all else (active[visit, 0], active[visit, 1])
            if lasso[k, j] == np.inf:
                continue
            first, last = uintp(starts[j]), uintp(starts[j + 1])
            values_read += starts[j + 1] - starts[j]
            old = b[k, j]
            class_z = z[k]

            # The quadratic's slope in this coefficient is g + Hd.
            slope = gradient[k, j] + ridge[j] * (old - initial_b[k, j]) - centring[j] * class_z[-1]
            slope = multiply_row(first, last, rows, weighted[k], class_z, slope)
            if is_multinomial:
                slope -= multiply_row(first, last, rows, weighted[k], mean_z, 0.0)

            # Soft-thresholding gives the minimum in one coordinate.
            target = old * diagonal[k, j] - slope
            new = np.sign(target) * max(abs(target) - lasso[k, j], 0.0) / diagonal[k, j]
            reach = abs(initial_b[k, j]) + _MAX_LOG_ODDS_CHANGE / magnitudes[j]
            new = min(max(new, initial_b[k, j] - reach), initial_b[k, j] + reach)
            b[k, j] = new

            # Only a coefficient that is 0 at all four points adds nothing to the value or momentum.
            if new != 0 or old != 0 or previous_b[k, j] != 0 or initial_b[k, j] != 0:
                active[still_active, 0], active[still_active, 1] = k, j
                still_active += 1
            if new != old:
                gain += diagonal[k, j] * (new - old) ** 2
                class_z[-1] += centring[j] * (new - old)
                for entry in range(first, last):
                    class_z[uintp(rows[entry])] += values[entry] * (new - old)
                if is_multinomial:
                    for entry in range(first, last):
                        i = uintp(rows[entry])
                        mean_z[i] += probabilities[k, i] * values[entry] * (new - old)
        active_count = still_active

        if sweep == 0:
            small_gain = max(gain * accuracy**2, _NEGLIGIBLE_GAIN)
        if (gain <= small_gain and visits_all) or sweep == _MAX_SWEEPS or values_read >= affordable:
            break
        is_scheduled = sweep in _EARLY_FULL_SWEEPS or (sweep + 1) % _FULL_SWEEP_PERIOD == 0
        visits_all = gain <= small_gain or is_scheduled

        value = _evaluate_second_order(row_factors, z, is_multinomial)
        for k, j in active[:active_count]:
            d = b[k, j] - initial_b[k, j]
            value += d * (gradient[k, j] + ridge[j] * d / 2)
            value += lasso[k, j] * (abs(b[k, j]) - abs(initial_b[k, j]))

        # Sweeps alone crawl along the valleys between columns that are alike, so add Nesterov's
        # momentum. It restarts from 0 whenever the value rises or the sweeps have settled.
        if value < previous_value and gain > small_gain:
            falls_in_a_row += 1
        else:
            falls_in_a_row = 0
        previous_value = value
        momentum = max(falls_in_a_row - 1, 0) / (falls_in_a_row + 2)
        for k, j in active[:active_count]:
            swept = b[k, j]
            b[k, j] = swept + momentum * (swept - previous_b[k, j])
            previous_b[k, j] = swept
        _apply_momentum(z.reshape(-1), previous_z.reshape(-1), momentum)  # z is linear in b
    return sweep, values_read


@compile_in_order
def _shift_classes(b: Array, lasso: Array, ridge: Array) -> None:
    """Take from all the classes' coefficients of each column the amount that lowers its penalty.

    That changes no probability, so z need not follow. One coefficient at a time could get there
    only by very many tiny moves. The shift stops where a coefficient reaches 0.
    """
    classes, width = b.shape
    for j in range(width):
        weight = lasso[-1, j]
        pull = resistance = 0.0  # the penalty's fall, and the zeros' rise, for a unit of shift
        for k in range(classes):
            pull += ridge[j] * b[k, j] + weight * np.sign(b[k, j])
            resistance += weight * (b[k, j] == 0)
        if abs(pull) <= resistance + _TIE * weight:
            continue
        shift = (abs(pull) - resistance) / (classes * ridge[j] + _CURVATURE_FLOOR)
        for k in range(classes):
            if b[k, j] * pull > 0:
                shift = min(shift, abs(b[k, j]))
        for k in range(classes):
            b[k, j] -= np.sign(pull) * shift


@compile_in_order
def _weigh_columns(
    columns: Csr, row_curvatures: Array, row_factors: Array, centring: Array, ridge: Array, b: Array
) -> tuple[Array, Array]:
    """Return the stored values times their rows' factors, and the diagonal of H − mmᵀ.

    The first has shape (classes, stored values), and the second the shape of `b`.
    """
    starts, rows, values, _ = columns
    classes, width = b.shape
    weighted = np.empty((classes, len(values)), np.float32)
    diagonal = np.zeros(b.shape)
    for k in range(classes):
        for j in range(width):
            for entry in range(uintp(starts[j]), uintp(starts[j + 1])):
                i = uintp(rows[entry])
                weighted[k, entry] = row_factors[k, i] * values[entry]
                diagonal[k, j] += row_curvatures[k, i] * values[entry] ** 2
            centred = max(diagonal[k, j] - centring[j] ** 2, _MIN_CENTRED_SHARE * diagonal[k, j])
            diagonal[k, j] = centred + ridge[j] + _CURVATURE_FLOOR
    return weighted, diagonal


@compile_vectorised
def _evaluate_second_order(row_factors: Array, z: Array, is_multinomial: bool) -> float:
    """Return dᵀ(H − mmᵀ)d / 2 without the ridge, from `z` as `_descend` lays it out."""
    value = -(z[0, -1] ** 2)
    for k in range(len(row_factors)):
        for i in range(row_factors.shape[1]):
            value += row_factors[k, i] * z[k, i] * (z[k, i] - is_multinomial * z[-1, i])
    return float(value / 2)


@compile_vectorised
def _apply_momentum(values: Array, previous: Array, momentum: float) -> None:
    """Push `values` on by `momentum` times their last move, and save them first in `previous`."""
    for i in range(len(values)):
        current = values[i]
        values[i] = current + momentum * (current - previous[i])
        previous[i] = current
