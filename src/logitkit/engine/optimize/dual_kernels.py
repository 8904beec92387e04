"""The compiled sweeps of dual coordinate ascent. The method and its symbols are in `dual_ascent`.

Each sweep visits the rows in a given `order`. It updates in place their dual variables `q`, shape
(rows, lanes); the `slopes`, shape (columns, lanes); and the rows' `misfits`, shape (rows,). A
*lane* is a class, or one of several binary fits to the same rows.

`c` has the rows' weights, shape (rows, fits), which are multiplied by each fit's `shares`, 1 / t. A
row's feedback is that weight times its squared length, from `lengths`, shape (rows,). Its misfit is
weight × feedback × (p − q)², which is about its own term in the gradient's squared norm. The
misfits of separate fits are added, each times its `importance`, shape (fits,).
"""

import math
from typing import Any

import numpy as np
from numpy import float32, uintp

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.compiler import (
    compile_in_order,
    compile_inline,
    compile_vectorised,
    guard_kernel,
)
from logitkit.engine.linalg.csr import Csr
from logitkit.engine.linalg.kernels import float32_from_bits, prefetch
from logitkit.engine.linalg.sparse_kernels import add_row_times, multiply_row

# A row's values are prefetched this many visits ahead.
_PREFETCH_AHEAD = 4
# A 64-byte cache line holds this many float32 values.
_VALUES_PER_LINE = 16
# No log-odds against the likeliest class is taken as lower than this, so that no product
# underflows.
_MIN_LOG_ODDS = -30
# exp(t) = Σ tᵏ / k! needs this many terms for float32's precision, where |t| ≤ log(2) / 2.
_EXP_TERMS = 8
# Its coefficients, from the highest power down, for Horner's rule.
_EXP_SERIES = np.array([1 / math.factorial(k) for k in reversed(range(_EXP_TERMS))], float32)
# Knuth's linear congruential generator, of whose 64 bits the upper half are random enough.
_MULTIPLIER = np.uint64(6364136223846793005)
_INCREMENT = np.uint64(1442695040888963407)
_HALF_BITS = np.uint64(32)
# A float32's exponent is stored with this added,
_EXPONENT_BIAS = 127
# above this many bits of fraction.
_FRACTION_BITS = 23


@compile_inline
def _exponentiate(t: Any) -> Any:
    """Return exp(t) for a float32 t ≤ 0, by arithmetic that can be vectorised, as a call cannot.

    It is exp(rest) / 2^halvings, where |rest| ≤ log(2) / 2.
    """
    t = t if t > float32(_MIN_LOG_ODDS) else float32(_MIN_LOG_ODDS)
    halvings = np.int32(float32(0.5) - t * float32(1 / math.log(2)))
    rest = t + float32(halvings) * float32(math.log(2))
    series = float32(0)
    for k in range(_EXP_TERMS):
        series = series * rest + _EXP_SERIES[k]
    return series * float32_from_bits(np.int32((_EXPONENT_BIAS - halvings) << _FRACTION_BITS))


@compile_inline
def _find_binary_move(p: Any, q: Any, feedback: Any) -> Any:
    """Return how far a binary row's q should move towards its p.

    Moving q by δ moves p by about −feedback × σ′ × δ, where σ′ is the logistic curve's slope. So
    they meet at δ = (p − q) / (1 + feedback × σ′). This takes the steepest σ′ between p and q.
    """
    half, one = float32(0.5), float32(1)
    at_p, at_q = p * (one - p), q * (one - q)
    at_ends = at_p if at_p > at_q else at_q
    steepest = half * half if (p - half) * (q - half) < 0 else at_ends
    return (p - q) / (one + feedback * steepest)


@compile_inline
def _fetch_ahead(x: Csr, order: Array, visit: int, q: Array) -> None:
    """Prefetch a row that comes soon, which the processor cannot foresee in a random order."""
    starts, indices, values, _ = x
    soon = order[min(visit + _PREFETCH_AHEAD, len(order) - 1)]
    for entry in range(starts[soon], starts[soon + 1], _VALUES_PER_LINE):
        prefetch(values, entry)
        prefetch(indices, entry)
    lanes = q.shape[1]
    for lane in range(0, lanes, _VALUES_PER_LINE):
        prefetch(q, soon * lanes + lane)


@compile_inline
def _fetch_slopes(x: Csr, order: Array, visit: int, slopes: Array) -> None:
    """Prefetch the slopes of the next row's columns. With many lanes, few fit in the cache."""
    starts, indices, _, _ = x
    following = order[min(visit + 1, len(order) - 1)]
    lanes = slopes.shape[1]
    if lanes >= _VALUES_PER_LINE:
        for entry in range(uintp(starts[following]), uintp(starts[following + 1])):
            prefetch(slopes, indices[entry] * lanes)
            prefetch(slopes, indices[entry] * lanes + _VALUES_PER_LINE)


@compile_inline
def _set_intercepts_aside(x: Csr, slopes: Array) -> Array:
    """Return the intercepts' part of the log-odds, and set their slopes to 0 for one sweep.

    Every row moves them, and in float32 its move would often be lost beside their size.
    """
    intercepts = np.empty(slopes.shape[1], float32)
    for k in range(len(intercepts)):
        intercepts[k] = slopes[0, k] * x.values[0]  # which is the same in every row
        slopes[0, k] = 0
    return intercepts


@compile_inline
def _restore_intercepts(x: Csr, slopes: Array, intercepts: Array) -> None:
    """Add back to the intercepts' slopes what `_set_intercepts_aside` took from them."""
    for k in range(len(intercepts) if x.values[0] else 0):
        slopes[0, k] += intercepts[k] / x.values[0]


def _check_shapes(
    x: Csr, order: Array, c: Array, shares: Array, lengths: Array, importance: Array, q: Array,
    slopes: Array, misfits: Array,
) -> bool:  # fmt: skip
    """Return whether a sweep's arguments have matching shapes, and `order` names only rows."""
    rows, lanes = q.shape
    return (
        len(c) == len(lengths) == len(misfits) == rows
        and 0 <= order.min(initial=0) <= order.max(initial=0) < rows
        and c.shape[1] == len(shares) == len(importance) <= lanes == slopes.shape[1]
        and x.has_shape(rows, len(slopes))
        and (lanes == 1 or x.values.dtype == slopes.dtype == float32)
    )


@guard_kernel("q slopes misfits", _check_shapes)
@compile_in_order
def sweep_events(
    x: Csr, order: Array, c: Array, shares: Array, lengths: Array, importance: Array, q: Array,
    slopes: Array, misfits: Array,
) -> None:  # fmt: skip
    """Sweep for one binary response, which has one lane, in float64.

    A row's log-odds are found before the row ahead of it has moved the slopes. That changes little,
    and lets the processor work on both rows at once.
    """
    starts, indices, values, _ = x
    beta = slopes.reshape(-1)
    next_log_odds = 0.0
    for visit in range(-1, len(order) - (len(order) == 0)):
        log_odds = next_log_odds
        following = order[min(visit + 1, len(order) - 1)]
        first, last = uintp(starts[following]), uintp(starts[following + 1])
        next_log_odds = multiply_row(first, last, indices, values, beta, 0.0)
        if visit < 0:
            continue
        _fetch_ahead(x, order, visit, q)

        i = order[visit]
        first, last = uintp(starts[i]), uintp(starts[i + 1])
        p = 1 / (1 + np.exp(-log_odds))
        weight = c[i, 0] * shares[0]
        feedback = weight * lengths[i]
        move = _find_binary_move(p, q[i, 0], feedback)
        misfits[i] = importance[0] * weight * feedback * (p - q[i, 0]) ** 2
        q[i, 0] += move
        for entry in range(first, last):
            beta[uintp(indices[entry])] -= move * (weight * values[entry])


@guard_kernel("q slopes misfits", _check_shapes)
@compile_vectorised
def sweep_labels(
    x: Csr, order: Array, c: Array, shares: Array, lengths: Array, importance: Array, q: Array,
    slopes: Array, misfits: Array,
) -> None:  # fmt: skip
    """Sweep for a separate binary response in each lane, in float32.

    A stored value is read once for all the lanes, which a processor's vector units take together.
    """
    one = float32(1)
    scratch = np.zeros((1, slopes.shape[1]), float32)
    z = scratch[0]  # the log-odds, and then the change in the slopes for each unit of x
    intercepts = _set_intercepts_aside(x, slopes)
    for visit, i in enumerate(order):
        _fetch_ahead(x, order, visit, q)
        _fetch_ahead(x, order, visit, c)
        _fetch_slopes(x, order, visit, slopes)
        for k in range(len(z)):
            z[k] = intercepts[k]
        add_row_times(x, i, False, slopes, scratch, 0)

        row_q, row_c, row_length = q[i], c[i], lengths[i]
        misfit = float32(0)
        for k in range(len(shares)):
            odds = _exponentiate(-abs(z[k]))
            p = (one if z[k] > 0 else odds) / (one + odds)
            weight = row_c[k] * shares[k]
            feedback = weight * row_length
            move = _find_binary_move(p, row_q[k], feedback)
            misfit += importance[k] * weight * feedback * (p - row_q[k]) * (p - row_q[k])
            row_q[k] += move
            z[k] = -weight * move
        misfits[i] = misfit
        add_row_times(x, i, True, slopes, scratch, 0)
    _restore_intercepts(x, slopes, intercepts)


@guard_kernel("q slopes misfits", _check_shapes)
@compile_vectorised
def sweep_classes(
    x: Csr, order: Array, c: Array, shares: Array, lengths: Array, importance: Array, q: Array,
    slopes: Array, misfits: Array,
) -> None:  # fmt: skip
    """Sweep for a multinomial response, with a lane for each class, in float32.

    Each class's move is damped by D = 1 / (1 + feedback × max(p, q)). The move is D (p − q), less
    the multiple of D p that makes the moves add up to 0, so that q still adds up to 1.
    """
    classes = slopes.shape[1]
    one = float32(1)
    scratch = np.empty((1, classes), float32)
    z = scratch[0]  # the linear predictors, their exponentials, D p, and lastly the slopes' change
    moves = np.empty(classes, float32)
    intercepts = _set_intercepts_aside(x, slopes)
    for visit, i in enumerate(order):
        _fetch_ahead(x, order, visit, q)
        _fetch_slopes(x, order, visit, slopes)
        for k in range(len(z)):
            z[k] = intercepts[k]
        add_row_times(x, i, False, slopes, scratch, 0)

        greatest = z[0]
        for k in range(classes):
            greatest = z[k] if z[k] > greatest else greatest
        total = float32(0)
        for k in range(classes):
            z[k] = _exponentiate(z[k] - greatest)
            total += z[k]

        row_q, weight = q[i], c[i, 0] * shares[0]
        feedback = weight * lengths[i]
        move_sum = damped_sum = squared_error = float32(0)
        for k in range(classes):
            p = z[k] / total
            damping = one / (one + feedback * (p if p > row_q[k] else row_q[k]))
            moves[k], z[k] = damping * (p - row_q[k]), damping * p
            move_sum += moves[k]
            damped_sum += z[k]
            squared_error += (p - row_q[k]) * (p - row_q[k])
        misfits[i] = importance[0] * weight * feedback * squared_error

        for k in range(classes):
            move = moves[k] - move_sum / damped_sum * z[k]
            row_q[k] += move
            z[k] = -weight * move
        add_row_times(x, i, True, slopes, scratch, 0)
    _restore_intercepts(x, slopes, intercepts)


@guard_kernel("runs order", lambda runs, run_length, misfits, idle_below, sweep, period, order: (
    len(order) >= len(runs) * run_length and runs.min() >= 0 and period > 0
))  # fmt: skip
@compile_in_order
def plan_visits(
    runs: Array, run_length: int, misfits: Array, idle_below: float, sweep: int, period: int,
    order: Array,
) -> int:  # fmt: skip
    """Shuffle the `runs`, write their rows to `order`, and return how many there are.

    A row whose misfit is idle is left out, except in one `sweep` out of every `period`.
    """
    state = np.uint64(sweep)
    for k in range(len(runs) - 1, 0, -1):  # Fisher and Yates's shuffle
        state = state * _MULTIPLIER + _INCREMENT
        other = ((state >> _HALF_BITS) * np.uint64(k + 1)) >> _HALF_BITS  # from 0 to k
        runs[k], runs[other] = runs[other], runs[k]

    turn = sweep % period
    count = 0
    for run in runs:
        is_due = run % period == turn
        for i in range(run * run_length, min((run + 1) * run_length, len(misfits))):
            order[count] = i
            count += is_due or misfits[i] >= idle_below
    return count


@guard_kernel(
    "slopes centre previous sums",
    lambda ridge, old, new, momentum, slopes, centre, previous, sums: (
        slopes.shape == centre.shape == previous.shape == (len(ridge), len(old))
        and old.shape == new.shape == momentum.shape
        and sums.shape == (2, len(old))
    ),
)
@compile_vectorised
def move_centre(
    ridge: Array, old: Array, new: Array, momentum: Array, slopes: Array, centre: Array,
    previous: Array, sums: Array,
) -> None:  # fmt: skip
    """Move the centre to the slopes and beyond, and change each lane's t from `old` to `new`.

    `previous` has the slopes at the last call. For each lane, `sums` gains Σ rβ², and the squared
    norm of the pull towards the old centre, which is the rest of the gradient.
    """
    for j in range(len(ridge)):
        r = ridge[j]
        for k in range(len(old)):
            beta = slopes[j, k]
            pull = (old[k] - r) * (centre[j, k] - beta)
            sums[0, k] += r * beta * beta
            sums[1, k] += pull * pull
            ahead = momentum[k] * (beta - previous[j, k])
            previous[j, k] = beta
            centre[j, k] = beta + ahead
            slopes[j, k] = beta + ((new[k] - r) * ahead - pull) / new[k]
