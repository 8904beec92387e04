"""A ridge on sparse rows by dual coordinate ascent (Yu, Huang and Lin, 2011).

At the optimum the slopes are Σ c x (y − q), where q is a row's probabilities and c its weight over
the strength. So each row in turn moves its q towards the probabilities that the slopes give it. The
free intercept is the multiplier of the constraint Σ c (y − q) = 0, in an augmented Lagrangian.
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

_SWEEPS, _TURNS = 200, 4
_RELAXED = 0.65  # of a row's pull on itself that a step allows for: over-relaxation


def ascend_dual(shrinkage: Shrinkage, strength: float, gap: float) -> Array:
    """Return the parameters, to about this relative `gap` in the objective. The columns must all be
    sparse, and the rows have no offset."""
    problem, basis, classes = shrinkage.problem, shrinkage.basis, shrinkage.problem.response.classes
    blocks = list(problem.blocks.each(lambda block: block))
    y, c = (np.concatenate(each) for each in zip(*((k.y, k.w) for k in blocks), strict=True))
    c, parts = c / (strength * c.sum()), [block.x.sparse for block in blocks]
    x = Csr.of(scipy.sparse.vstack(parts, "csr") if parts[1:] else parts[0])
    # In these units the ridge is 1 for every column.
    units = np.zeros(x.width + 1)
    units[basis.free] = np.sqrt(shrinkage.inverse_ridge)
    units, values, norms = units[1:] / basis.scale, np.empty(len(x.values), np.float32), 0 * c
    _scale_rows(x, units, values, norms)
    x, stiffness = (
        x._replace(values=values),
        float(norms.mean()) / 15 * problem.intercept,
    )
    logs = np.log(problem.counts) * problem.intercept
    if classes == 2:
        sweep, intercepts, q = _sweep_events, logs[1:] - logs[0], y[:, None] * 1.0
    else:
        sweep, intercepts, q = _sweep_classes, logs, np.eye(classes, dtype=np.float32)[y]
    slopes, totals = np.zeros((x.width, q.shape[1]), q.dtype), c @ q
    pulls, misfits = c * (_RELAXED * norms + stiffness), np.ones(len(y))
    random, turns = np.random.default_rng(0), np.arange(len(y)) % _TURNS
    for k in range(_SWEEPS):
        progress.beat()
        # A row whose class is all but certain hardly moves, so those take turns.
        due = (misfits > 0.02 * misfits.mean()) | (turns == k % _TURNS) | (k < 3)
        order = random.permutation(np.flatnonzero(due))
        sweep(x, order, c, pulls, stiffness, q, slopes, intercepts, misfits)
        if not misfits.sum() > gap * np.vdot(slopes, slopes) / 6:
            break
        intercepts += stiffness * (totals - c @ q)
    by_class = np.column_stack([intercepts, slopes.T * units])
    by_class = prepend_reference(by_class) if classes == 2 else by_class
    return shrinkage.start(np.nan_to_num(by_class, copy=False)).ravel()


@guard_kernel(
    "values norms",
    lambda x, units, values, norms: (
        x.has_shape(len(norms), len(units)) and len(values) == len(x.values)
    ),
)
@compile_vectorised
def _scale_rows(x: Csr, units: Array, values: Array, norms: Array) -> None:
    """Write the stored values in these units, and add each row's sum of their squares."""
    for i in range(len(norms)):
        for a in range(uintp(x.starts[i]), uintp(x.starts[i + 1])):
            values[a] = x.values[a] * units[uintp(x.indices[a])]
            norms[i] += values[a] ** 2


def _check_shapes(
    x: Csr, order: Array, c: Array, pulls: Array, _: float, q: Array, slopes: Array,
    intercepts: Array, misfits: Array,
) -> bool:  # fmt: skip
    by_row = len(c) == len(pulls) == len(misfits) == len(q) > order.max() >= order.min() >= 0
    by_class = q.shape[1] == slopes.shape[1] == len(intercepts)
    return by_row and by_class and x.has_shape(len(q), len(slopes))


@guard_kernel("q slopes intercepts misfits", _check_shapes)
@compile_in_order
def _sweep_events(
    x: Csr, order: Array, c: Array, pulls: Array, stiffness: float, q: Array, slopes: Array,
    intercepts: Array, misfits: Array,
) -> None:  # fmt: skip
    """Visit some rows of two classes. `pulls` has the change in a row's log-odds for one in its q,
    and `misfits` gets its part in the gradient's squared norm."""
    starts, indices, values, _ = x
    w, intercept = slopes.reshape(-1), intercepts[0]
    for visit, i in enumerate(order):
        later, soon = order[min(visit + 8, len(order) - 1)], order[min(visit + 4, len(order) - 1)]
        prefetch(starts, later)
        for a in range(starts[soon], starts[soon + 1] + 15, 16):
            prefetch(values, a)
            prefetch(indices, a)
        first, last, z = uintp(starts[i]), uintp(starts[i + 1]), intercept
        z = multiply_row(first, last, indices, values, w, z)
        p, old = 1 / (1 + np.exp(-z)), q[i, 0]
        crosses = (p - 0.5) * (old - 0.5) < 0
        steepest = 0.25 if crosses else max(p * (1 - p), old * (1 - old))
        move = (p - old) / (1 + pulls[i] * steepest)
        misfits[i] = c[i] * pulls[i] * (p - old) ** 2
        q[i, 0], pull = old + move, c[i] * move
        intercept -= stiffness * pull
        for a in range(first, last):
            w[uintp(indices[a])] -= pull * values[a]
    intercepts[0] = intercept


@guard_kernel("q slopes intercepts misfits", _check_shapes)
@compile_vectorised
def _sweep_classes(
    x: Csr, order: Array, c: Array, pulls: Array, stiffness: float, q: Array, slopes: Array,
    intercepts: Array, misfits: Array,
) -> None:  # fmt: skip
    """The same for several classes, in float32. A row's moves add up to 0."""
    starts, indices, values, _ = x
    classes, one = len(intercepts), np.float32(1)
    z, moves = np.empty(classes, np.float32), np.empty(classes, np.float32)
    for i in order:
        first, last, old = uintp(starts[i]), uintp(starts[i + 1]), q[i]
        for k in range(classes):
            z[k] = intercepts[k]
        for a in range(first, last):
            column, value = slopes[uintp(indices[a])], values[a]
            for k in range(classes):
                z[k] += value * column[k]
        greatest, total = z.max(), np.float32(0)
        for k in range(classes):
            z[k] = np.exp(max(z[k] - greatest, np.float32(-40)))
            total += z[k]
        coupling = np.float32(pulls[i])
        moved = slack = squares = np.float32(0)
        for k in range(classes):
            p = z[k] / total
            damping = one / (one + coupling * max(p, old[k]))
            moves[k], z[k] = damping * (p - old[k]), damping * p
            moved, slack, squares = moved + moves[k], slack + z[k], squares + (p - old[k]) ** 2
        misfits[i] = c[i] * coupling * squares
        for k in range(classes):
            moves[k] -= moved / slack * z[k]
            old[k] += moves[k]
            intercepts[k] -= stiffness * c[i] * moves[k]
        for a in range(first, last):
            column, pull = slopes[uintp(indices[a])], np.float32(c[i] * values[a])
            for k in range(classes):
                column[k] -= pull * moves[k]
