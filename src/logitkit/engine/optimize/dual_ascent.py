"""A ridge on sparse rows by dual coordinate ascent (Yu, Huang and Lin, 2011).

In units where the ridge is 1 for every column, the objective over the strength is

    Σᵢ cᵢ lossᵢ + ‖β‖² / 2,

where cᵢ is row i's share of the weight, over the strength. The dual variables q are a probability
for each row and class, and they define the slopes

    β = Σᵢ cᵢ xᵢ (yᵢ − qᵢ).

The gradient is then Σᵢ cᵢ xᵢ (pᵢ − qᵢ), where p are the probabilities that β gives. So q = p at the
optimum, and each row in turn moves its q towards its p. That move changes β, and so the row's own
log-odds, by −cᵢ‖xᵢ‖² for each unit. This is the row's *feedback*, for which the move is damped.

The free intercept is the multiplier of the constraint Σᵢ cᵢ (yᵢ − qᵢ) = 0, in an augmented
Lagrangian. Its penalty parameter, the *augmentation*, acts like the square of one more column.
"""

import numpy as np
import scipy.sparse
from numpy import uintp

from logitkit import progress
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.compiler import compile_in_order, compile_vectorised, guard_kernel
from logitkit.engine.linalg.csr import Csr
from logitkit.engine.linalg.kernels import prefetch
from logitkit.engine.linalg.sparse_kernels import multiply_row
from logitkit.engine.optimize.shrinkage import Shrinkage
from logitkit.engine.responses.multinomial import prepend_reference

# The most sweeps over the rows.
_MAX_SWEEPS = 200
# This many sweeps at the start visit every row.
_FULL_SWEEPS = 3
# After them a row is idle if its misfit is under this share of the mean, as when its class is all
# but certain.
_IDLE_MISFIT = 0.02
# An idle row hardly moves, so it is visited in one sweep out of this many.
_IDLE_PERIOD = 4
# A move allows for only this share of the row's feedback, which is over-relaxation.
_RELAXATION = 0.65
# The augmentation is the rows' mean squared length divided by this.
_AUGMENTATION_DIVISOR = 15
# The sweeps aim this many times below the gap, because they have only an estimate of it.
_GAP_MARGIN = 6
# A row's place in the matrix is prefetched this many visits ahead.
_PREFETCH_START_AHEAD = 8
# Its values are prefetched this many visits ahead, when that place has arrived.
_PREFETCH_VALUES_AHEAD = 4
# A 64-byte cache line holds this many float32 values.
_VALUES_PER_LINE = 16
# No class's log-odds against the likeliest is taken as lower than this, so that none underflows.
_MIN_LOG_ODDS = -40


def ascend_dual(shrinkage: Shrinkage, strength: float, gap: float) -> Array:
    """Return the parameters, to about this relative `gap` in the objective.

    The columns must all be sparse, and the rows must have no offset. The gap is only estimated, so
    the caller must check the result.
    """
    problem = shrinkage.problem
    classes = problem.response.classes
    blocks = list(problem.blocks.each(lambda block: block))
    y = np.concatenate([block.y for block in blocks])
    weights = np.concatenate([block.w for block in blocks])
    c = weights / (strength * weights.sum())
    x, units, squared_lengths = _stack_rows([block.x.sparse for block in blocks], shrinkage)

    # Start from q = y, which makes the slopes 0, with the intercepts that are best for that.
    log_counts = np.log(problem.counts) * problem.intercept
    if classes == 2:
        visit_rows = _sweep_events
        intercepts = log_counts[1:] - log_counts[0]
        q = y[:, None] * 1.0
    else:
        visit_rows = _sweep_classes
        intercepts = log_counts
        q = np.eye(classes, dtype=np.float32)[y]
    slopes = np.zeros((x.width, q.shape[1]), q.dtype)
    class_totals = c @ q

    augmentation = 0.0
    if problem.intercept:
        augmentation = float(squared_lengths.mean()) / _AUGMENTATION_DIVISOR
    feedback = c * (_RELAXATION * squared_lengths + augmentation)
    misfits = np.ones(len(y))
    turns = np.arange(len(y)) % _IDLE_PERIOD
    random = np.random.default_rng(0)
    for sweep in range(_MAX_SWEEPS):
        progress.beat()
        is_busy = misfits > _IDLE_MISFIT * misfits.mean()
        is_due = is_busy | (turns == sweep % _IDLE_PERIOD) | (sweep < _FULL_SWEEPS)
        order = random.permutation(np.flatnonzero(is_due))
        visit_rows(x, order, c, feedback, augmentation, q, slopes, intercepts, misfits)
        # The objective is at least ‖β‖² / 2, and at most ‖gradient‖² / 2 above its minimum. The
        # misfits add up to about ‖gradient‖². A NaN among them also ends the sweeps.
        if not misfits.sum() > gap * np.vdot(slopes, slopes) / _GAP_MARGIN:
            break
        intercepts += augmentation * (class_totals - c @ q)  # the multiplier's update

    by_class = np.column_stack([intercepts, slopes.T * units])
    if classes == 2:
        by_class = prepend_reference(by_class)
    return shrinkage.start(np.nan_to_num(by_class, copy=False)).ravel()


def _stack_rows(
    parts: list[scipy.sparse.csr_array], shrinkage: Shrinkage
) -> tuple[Csr, Array, Array]:
    """Return the rows of all the parts in float32, in units where the ridge is 1 for every column.

    Also return what each column was multiplied by, and each row's squared length.
    """
    x = Csr.of(scipy.sparse.vstack(parts, "csr") if len(parts) > 1 else parts[0])
    basis = shrinkage.basis
    inverse_roots = np.zeros(x.width + 1)
    inverse_roots[basis.free] = np.sqrt(shrinkage.inverse_ridge)
    units = inverse_roots[1:] / basis.scale
    values = np.empty(len(x.values), np.float32)
    squared_lengths = np.zeros(len(x.starts) - 1)
    _scale_rows(x, units, values, squared_lengths)
    return x._replace(values=values), units, squared_lengths


@guard_kernel(
    "values squared_lengths",
    lambda x, units, values, squared_lengths: (
        x.has_shape(len(squared_lengths), len(units)) and len(values) == len(x.values)
    ),
)
@compile_vectorised
def _scale_rows(x: Csr, units: Array, values: Array, squared_lengths: Array) -> None:
    """Write the stored values times their columns' `units`, and add up each row's squares."""
    for i in range(len(squared_lengths)):
        for entry in range(uintp(x.starts[i]), uintp(x.starts[i + 1])):
            values[entry] = x.values[entry] * units[uintp(x.indices[entry])]
            squared_lengths[i] += values[entry] ** 2


def _check_shapes(
    x: Csr, order: Array, c: Array, feedback: Array, augmentation: float, q: Array, slopes: Array,
    intercepts: Array, misfits: Array,
) -> bool:  # fmt: skip
    """Return whether a sweep's arguments have matching shapes, and `order` names only rows."""
    rows = len(q)
    return (
        len(c) == len(feedback) == len(misfits) == rows
        and 0 <= order.min() <= order.max() < rows
        and q.shape[1] == slopes.shape[1] == len(intercepts)
        and x.has_shape(rows, len(slopes))
    )


@guard_kernel("q slopes intercepts misfits", _check_shapes)
@compile_in_order
def _sweep_events(
    x: Csr, order: Array, c: Array, feedback: Array, augmentation: float, q: Array, slopes: Array,
    intercepts: Array, misfits: Array,
) -> None:  # fmt: skip
    """Visit the rows in `order` for a binary response, and update the last four arguments in place.

    Moving q by δ moves p by about −feedback × σ′ × δ, where σ′ is the logistic curve's slope. So
    they meet at δ = (p − q) / (1 + feedback × σ′). It takes the steepest σ′ between p and q.

    A row's misfit is about c²‖x‖²(p − q)², its own term in the gradient's squared norm. `q` has
    shape (rows, 1), `slopes` (columns, 1) and `intercepts` (1,).
    """
    starts, indices, values, _ = x
    beta = slopes.reshape(-1)
    intercept = intercepts[0]
    last_visit = len(order) - 1
    for visit, i in enumerate(order):
        # The order is random, so the processor cannot foresee which rows come next.
        later = order[min(visit + _PREFETCH_START_AHEAD, last_visit)]
        soon = order[min(visit + _PREFETCH_VALUES_AHEAD, last_visit)]
        prefetch(starts, later)
        for ahead in range(starts[soon], starts[soon + 1] + _VALUES_PER_LINE - 1, _VALUES_PER_LINE):
            prefetch(values, ahead)
            prefetch(indices, ahead)

        first, last = uintp(starts[i]), uintp(starts[i + 1])
        log_odds = multiply_row(first, last, indices, values, beta, intercept)
        p = 1 / (1 + np.exp(-log_odds))
        old_q = q[i, 0]
        crosses_half = (p - 0.5) * (old_q - 0.5) < 0
        steepest = 0.25 if crosses_half else max(p * (1 - p), old_q * (1 - old_q))
        move = (p - old_q) / (1 + feedback[i] * steepest)
        misfits[i] = c[i] * feedback[i] * (p - old_q) ** 2
        q[i, 0] = old_q + move

        weighted_move = c[i] * move
        intercept -= augmentation * weighted_move
        for entry in range(first, last):
            beta[uintp(indices[entry])] -= weighted_move * values[entry]
    intercepts[0] = intercept


@guard_kernel("q slopes intercepts misfits", _check_shapes)
@compile_vectorised
def _sweep_classes(
    x: Csr, order: Array, c: Array, feedback: Array, augmentation: float, q: Array, slopes: Array,
    intercepts: Array, misfits: Array,
) -> None:  # fmt: skip
    """Do the same as `_sweep_events` for a multinomial response, in float32.

    Each class's move is damped by D = 1 / (1 + feedback × max(p, q)). The move is D (p − q), less
    the multiple of D p that makes the moves add up to 0, so that q still adds up to 1.

    `q` has shape (rows, classes), `slopes` (columns, classes) and `intercepts` (classes,).
    """
    starts, indices, values, _ = x
    classes = len(intercepts)
    one = np.float32(1)
    z = np.empty(classes, np.float32)  # the linear predictors, then their exponentials, then D p
    moves = np.empty(classes, np.float32)
    for i in order:
        first, last = uintp(starts[i]), uintp(starts[i + 1])
        row_q = q[i]
        for k in range(classes):
            z[k] = intercepts[k]
        for entry in range(first, last):
            column_slopes = slopes[uintp(indices[entry])]
            value = values[entry]
            for k in range(classes):
                z[k] += value * column_slopes[k]

        greatest = z.max()
        total = np.float32(0)
        for k in range(classes):
            z[k] = np.exp(max(z[k] - greatest, np.float32(_MIN_LOG_ODDS)))
            total += z[k]

        row_feedback = np.float32(feedback[i])
        move_sum = damped_sum = squared_error = np.float32(0)
        for k in range(classes):
            p = z[k] / total
            damping = one / (one + row_feedback * max(p, row_q[k]))
            moves[k], z[k] = damping * (p - row_q[k]), damping * p
            move_sum += moves[k]
            damped_sum += z[k]
            squared_error += (p - row_q[k]) ** 2
        misfits[i] = c[i] * row_feedback * squared_error

        for k in range(classes):
            moves[k] -= move_sum / damped_sum * z[k]
            row_q[k] += moves[k]
            intercepts[k] -= augmentation * c[i] * moves[k]
        for entry in range(first, last):
            column_slopes = slopes[uintp(indices[entry])]
            weighted_value = np.float32(c[i] * values[entry])
            for k in range(classes):
                column_slopes[k] -= weighted_value * moves[k]
