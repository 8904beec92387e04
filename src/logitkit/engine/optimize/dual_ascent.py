"""A ridge on sparse rows by dual coordinate ascent (Yu, Huang and Lin, 2011).

In the columns of `DualRows`, the objective over the strength is

    Σᵢ cᵢ lossᵢ + Σⱼ rⱼ βⱼ² / 2,

where cᵢ is row i's share of the weight, over the strength. Each sweep works on that plus a pull
towards a *centre* m, Σⱼ (t − rⱼ)(βⱼ − mⱼ)² / 2, so that every column has the same ridge t ≥ 1. The
dual variables q are a probability for each row and class, and they define the slopes

    β = (Σᵢ cᵢ xᵢ (yᵢ − qᵢ) + (t − r) m) / t.

The gradient is then Σᵢ cᵢ xᵢ (pᵢ − qᵢ) + (t − r)(m − β), where p are the probabilities that β
gives. So each row in turn moves its q towards its p, and after each sweep the centre moves to β.

A row's move changes β, and so its own log-odds, by −cᵢ‖xᵢ‖² / t for each unit. This is its
*feedback*, for which the move is damped. Under a weak ridge the feedback is so strong that the
moves are tiny. So t is set from the feedback that is measured, and the centre gets Nesterov's
momentum: the "catalyst" of Lin, Mairal and Harchaoui (2015).

The sweeps only estimate their gap. So their result is a start, which the caller must check.
"""

from math import ceil, inf
from typing import Self

import numpy as np

from logitkit.engine.likelihoods.meter import Meter
from logitkit.engine.linalg import Array
from logitkit.engine.optimize import dual_kernels
from logitkit.engine.optimize.dual_rows import DualRows
from logitkit.engine.optimize.ladder import Pace
from logitkit.engine.optimize.shrinkage import Shrinkage
from logitkit.engine.responses.multinomial import prepend_reference

# A sweep takes runs of rows in a random order. A run is read straight from memory, which is quick
# if it stores about this many values.
_VALUES_PER_RUN = 320
# But there are at least this many runs, as the fewer they are, the less random the order is.
_LEAST_RUNS = 4_000
# This many sweeps at the start visit every row.
_FULL_SWEEPS = 3
# After them a row is idle if its misfit is under this share of the mean, as when its class is all
# but certain.
_IDLE_MISFIT = 0.02
# An idle row hardly moves, so it is visited in one sweep out of this many.
_IDLE_PERIOD = 8
# The pace is not judged before the other method would have divided the gap by e this many times.
_PATIENCE = 1.5
# Sweeps that take more than this many to divide the gap by e have stalled, whatever the other
# costs.
_MOST_SWEEPS_PER_E = 0.8 * Pace.SLOWEST
# A move allows for only this share of the row's feedback, which is over-relaxation.
_RELAXATION = 0.8
# Before the first sweep, a row's variance q(1 − q) is taken to be this.
_FIRST_VARIANCE = 0.1
# It is then measured in this many of the rows, which are in a random order.
_MEASURED_ROWS = 2_000
# One sweep leaves an error that more momentum than this would amplify.
_MOST_MOMENTUM = 0.4
# The sweeps aim this many times below the gap, because they have only an estimate of it.
_GAP_MARGIN = 6
# This is added to an objective, so that it can be divided by.
_TINY = 1e-12
# A cache line has this many bytes.
_LINE_BYTES = 64


class DualAscent:
    """The dual variables of one response, or of several binary ones, along falling strengths.

    Arrays with a value for each row are in the order of `rows`.

    Attributes:
        rows: The rows.
        y: Each row's outcome in each lane, as 0 or 1, shape (rows, lanes).
        c: The rows' weights over the latest strength, shape (rows, fits); None before the first.
        q: The dual variables, shape (rows, lanes).
        slopes: β, shape (columns, lanes).
        centre: m, in the same shape.
        ridges: Each lane's t, shape (lanes,).
    """

    def __init__(self, rows: DualRows, y: Array, intercepts: Array, is_multinomial: bool) -> None:
        """Start from q = y, which makes the slopes 0, with the `intercepts` that suit those.

        `y` is in the problem's order of rows.
        """
        lanes = y.shape[1]
        dtype = float if lanes == 1 else np.float32
        self.rows = rows
        self.y = y[rows.order]
        self.c: Array | None = None
        self.q: Array = self.y.astype(dtype, order="C")
        self.slopes = _allocate_aligned((rows.x.width, lanes), dtype)
        self.slopes[0] = intercepts / rows.units[0] if rows.units[0] else 0
        self.centre = self.slopes.copy()
        self.ridges: Array = np.ones(lanes, dtype)
        self._lengths = _RELAXATION * rows.squared_lengths
        self._previous = self.slopes.copy()
        self._sweep = dual_kernels.sweep_classes if is_multinomial else dual_kernels.sweep_labels
        if lanes == 1:
            self._sweep = dual_kernels.sweep_events

    @classmethod
    def of(cls, shrinkage: Shrinkage) -> Self:
        """Return the start for a problem's own response, which is binary or multinomial."""
        problem = shrinkage.problem
        codes = np.concatenate(list(problem.blocks.each(lambda block: block.y)))
        log_counts = np.log(problem.counts)
        rows = DualRows.of(shrinkage)
        if len(log_counts) == 2:
            return cls(rows, codes[:, None], np.diff(log_counts), is_multinomial=False)
        indicators = codes[:, None] == np.arange(len(log_counts))
        return cls(rows, indicators, log_counts, is_multinomial=True)

    @np.errstate(all="ignore")  # an overflow ends the sweeps, and the caller checks their result
    def solve(self, c: Array, gap: float, sweeps_per_e: float, meter: Meter) -> bool:
        """Sweep towards the relative `gap`, and return whether that seems to have been reached.

        `c` has shape (rows, fits), in the problem's order of rows. The sweeps end early if they are
        measured to be slower than another method, which would divide the gap by e for the cost of
        `sweeps_per_e` of them.
        """
        sweeps_per_e = min(sweeps_per_e, _MOST_SWEEPS_PER_E)
        c = self._change_weights(c)
        fits = c.shape[1]
        objectives, _ = self._recentre(c)
        misfits = np.ones(len(c), np.float32)
        visits = _Visits(len(c), len(self.rows.x.values))
        pace = Pace(window=max(Pace.WINDOW, ceil(_PATIENCE * sweeps_per_e)))
        while not (meter.is_spent and (visits.sweeps or meter.limit == 0)):
            # An objective is at most ‖gradient‖² / 2 above its minimum.
            importance = _GAP_MARGIN / (2 * gap * objectives)
            ridges = self.ridges[:fits]
            order = visits.plan(misfits)
            self._sweep(
                self.rows.x, order, c, 1 / ridges, self._lengths,
                (importance * ridges**2).astype(c.dtype), self.q, self.slopes, misfits,
            )  # fmt: skip
            meter.count(meter.size * len(order) / len(c))

            objectives, pulls = self._recentre(c)
            excess = float(misfits.sum(dtype=float) + importance @ pulls)
            meter.report(f"dual ascent, gap about {excess * gap:.1e}")
            if not 1 < excess < inf:
                return excess <= 1
            if visits.sweeps >= _FULL_SWEEPS:  # the first few have yet to find the slopes' size
                pace.record(excess)
            is_measured = pace.steps > max(_FULL_SWEEPS, _PATIENCE * sweeps_per_e)
            share_visited = max(len(order) / len(c), 1 / _IDLE_PERIOD)
            if is_measured and pace.steps_per_e > min(
                sweeps_per_e / share_visited, _MOST_SWEEPS_PER_E
            ):
                break
        return False

    def _change_weights(self, c: Array) -> Array:
        """Take and return a new c. Move q so that c (y − q), and so the slopes, stay as they
        are."""
        c = np.ascontiguousarray(c[self.rows.order], self.q.dtype)
        if self.c is not None:
            self.q -= self.y
            self.q *= self.c / c
            self.q += self.y
        self.c = c
        return c

    def _recentre(self, c: Array) -> tuple[Array, Array]:
        """Choose t so that a row's feedback times its variance is about 1, and move the centre.

        Return, for each fit, a low estimate of its objective and the squared norm of the pull
        towards the old centre. A row's loss is about the entropy of its q, which exceeds its
        variance.
        """
        fits, lanes = c.shape[1], len(self.ridges)
        measured = slice(_MEASURED_ROWS)
        q = self.q[measured]
        variances = (q * (1 - q)).reshape(len(q), fits, -1).sum(axis=2)
        if not variances.any():
            variances += _FIRST_VARIANCE
        variances *= c[measured]
        stiffness = self.rows.squared_lengths[measured] @ variances / len(q)
        # With more columns than rows, most directions have only the ridge, and a greater t slows
        # them.
        stiffness *= min(len(c) / len(self.slopes), 1)
        ridges = np.maximum(stiffness, 1).repeat(lanes // fits)
        momentum = np.minimum((np.sqrt(ridges) - 1) / (np.sqrt(ridges) + 1), _MOST_MOMENTUM)

        sums = np.zeros((2, lanes), self.q.dtype)
        dual_kernels.move_centre(
            self.rows.ridge, self.ridges, ridges, momentum, self.slopes, self.centre,
            self._previous, sums,
        )  # fmt: skip
        self.ridges = ridges
        squares, pulls = sums.reshape(2, fits, -1).sum(axis=2, dtype=float)
        return squares / 2 + len(c) * variances.mean(axis=0, dtype=float) + _TINY, pulls

    @property
    @np.errstate(all="ignore")
    def by_lane(self) -> Array:
        """Return the design's coefficients after the latest sweep, shape (lanes, columns)."""
        return self.rows.convert_slopes(self._previous)

    @property
    def by_class(self) -> Array:
        """Return those of a single response, with a row for every class."""
        by_lane = self.by_lane
        return prepend_reference(by_lane) if len(by_lane) == 1 else by_lane


class _Visits:
    """The rows that each sweep visits, in their order."""

    def __init__(self, rows: int, values: int) -> None:
        self.sweeps = 0
        self._run_length = max(min(_VALUES_PER_RUN * rows // values, rows // _LEAST_RUNS), 1)
        self._runs = np.arange(-(-rows // self._run_length), dtype=np.uint32)
        self._order = np.empty(len(self._runs) * self._run_length, np.intp)

    def plan(self, misfits: Array) -> Array:
        """Return the rows of the next sweep, given each one's latest misfit."""
        idle_below = _IDLE_MISFIT * float(misfits.mean()) if self.sweeps >= _FULL_SWEEPS else 0.0
        self.sweeps += 1
        count = dual_kernels.plan_visits(
            self._runs,
            self._run_length,
            misfits,
            idle_below,
            self.sweeps,
            _IDLE_PERIOD,
            self._order,
        )
        return self._order[:count]


def _allocate_aligned(shape: tuple[int, int], dtype: type) -> Array:
    """Return zeros that start on a cache line, so that a column's lanes span the fewest lines."""
    size = shape[0] * shape[1]
    buffer: Array = np.zeros(size + _LINE_BYTES, dtype)
    start = -buffer.ctypes.data % _LINE_BYTES // buffer.itemsize
    return buffer[start : start + size].reshape(shape)
