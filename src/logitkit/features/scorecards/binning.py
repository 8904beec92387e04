"""Supervised binning: bins maximise the log-likelihood, with a penalty for each bin.

The optimum is found exactly, by dynamic programming over about fifty round candidate edges. The
risk must be monotonic across the bins, unless one peak or trough fits clearly better.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from logitkit.engine.linalg import Array

LEAST_SHARE, MOST_BANDS = 0.05, 8
_RARE_SHARE = 0.005  # for a rare flag, which would otherwise be left with one bin
LEAST_ROWS = 20  # for such a flag, for a bin of missing values, and for a level not to be pooled
# In log-likelihood: the penalty for a bin, and the gains required of a first split and of a turn.
_BIN_PENALTY, _FIRST_SPLIT_GAIN, _TURN_GAIN = 1.0, 4.0, 5.0
_Shapes = tuple[tuple[int, ...], ...]
_MONOTONIC, _TURNING = ((1,), (-1,)), ((1, -1), (-1, 1))


def choose_edges(cells: Array, rows: float, sign: int) -> Array:
    """Return which of the candidate edges are best, from the non-events and events between them,
    shape (2, edges + 1). A `sign` is the direction that the risk must take."""
    shapes = ((sign,),) if sign else _MONOTONIC + _TURNING
    starts = _choose_bins(cells, rows, _FIRST_SPLIT_GAIN, _BIN_PENALTY, shapes)
    return np.array([start - 1 for start in starts[1:]], int)


def list_candidate_edges(values: Array, sizes: Array) -> Array:
    """Return about fifty round numbers, which are whole if the values are."""
    whole, intervals = not (values % 1).any(), set(_find_edge_intervals(values, sizes))
    return np.array(sorted({find_roundest(low, high, whole) for low, high in intervals}))


def sum_between(edges: Sequence[float] | Array, values: Array, weights: Array) -> Array:
    """Return the weights of sorted values in each bin, shape (2, edges + 1)."""
    ends = [0, *np.searchsorted(values, edges), len(values)]
    return np.array([weights[:, start:stop].sum(axis=1) for start, stop in pairwise(ends)]).T


def group_by_risk(weights: Array) -> Array:
    """Return each level's bin, shape (levels,).

    Risks are shrunk towards the mean, so that chance does not put a small level at an end. Sorting
    by risk overstates the gain, so the gain that is required grows with the number of levels.
    """
    sizes = weights.sum(axis=0)
    risks = (weights[1] + 10 * weights[1].sum() / sizes.sum()) / (sizes + 10)
    order = np.argsort(risks, kind="stable")
    steps = np.arange(len(order)) if len(order) <= 60 else sizes[order].cumsum() * 60 // sizes.sum()
    cell_of = np.unique(steps, return_inverse=True)[1][order.argsort()]
    cells = np.array([np.bincount(cell_of, w) for w in weights])
    starts = _choose_bins(
        cells, sizes.sum(), (_FIRST_SPLIT_GAIN + len(sizes)) / 2, 2 * _BIN_PENALTY, _MONOTONIC
    )
    return np.searchsorted(starts, cell_of, "right") - 1


def choose_min_level_count(rows: float) -> int:
    """Return the count below which a level is pooled before binning, as its risk is too noisy."""
    return int(min(LEAST_SHARE * rows, max(LEAST_ROWS, rows / 1_000)))


def _find_edge_intervals(values: Array, sizes: Array) -> Iterator[tuple[float, float]]:
    """Yield an interval (low, high) for each candidate edge.

    There is one around each 2% quantile, and one on each side of each common value.
    """
    if len(values) < 2:
        return
    shares, probabilities = sizes.cumsum() / sizes.sum(), np.arange(1, 50) / 50
    common = np.flatnonzero(sizes >= 0.02 * sizes.sum())
    lows = np.concatenate([np.searchsorted(shares, probabilities - 0.007), common - 1, common])
    highs = np.concatenate([np.searchsorted(shares, probabilities + 0.007), common - 1, common]) + 1
    for low, high in zip(lows.tolist(), highs.clip(max=len(values) - 1).tolist(), strict=True):
        if 0 <= low < high:
            yield values[low], values[high]


def find_roundest(low: float, high: float, whole: bool) -> float:
    """Return the number with the fewest digits in (low, high]; an integer if `whole`."""
    if low < 0 <= high:
        return 0.0
    first = math.floor(math.log10(max(abs(low), abs(high))))
    for power in range(first, first - 17, -1):
        for step in (10, 5):
            count = math.floor(high / (step * 10.0 ** (power - 1)) + 1e-9)
            edge = float(f"{count * step}e{power - 1}")
            if low < edge <= high and not (whole and edge % 1):
                return edge
    return float(high)


def _choose_bins(
    cells: Array, rows: float, min_gain: float, penalty: float, shapes: _Shapes
) -> list[int]:
    """Return the first cell of each bin. If there is only one, try again with smaller bins."""
    starts = _partition(cells, LEAST_SHARE * rows, min_gain, penalty, shapes)
    rare = max(_RARE_SHARE * rows, LEAST_ROWS)
    return starts if starts[1:] else _partition(cells, rare, min_gain + 6, penalty + 6, shapes[:2])


def _partition(
    cells: Array, min_weight: float, min_gain: float, penalty: float, shapes: _Shapes
) -> list[int]:
    """Return the first cell of each bin, for `cells` of shape (2, cells).

    There is one bin, unless more raise the log-likelihood by about `min_gain`. The risk follows
    the signs of one of the `shapes`, of which any after the first two have a turn.
    """
    totals = np.pad(cells.cumsum(axis=1), ((0, 0), (1, 0)))
    non_events, events = totals[:, None] - totals[:, :, None]  # from one boundary to another
    with np.errstate(all="ignore"):
        risks = events / (non_events + events)
        sides, sizes = np.array([non_events, events]), non_events + events
        is_present = sides > 1e-9 * min_weight
        log_likelihoods = np.where(is_present, sides * np.log(sides / sizes), 0).sum(axis=0)
        expected = sizes * sides[:, :1, -1:] / sizes[0, -1]
    # A bin may lack an outcome only where chance cannot be the cause.
    is_sound = (is_present | (expected >= LEAST_ROWS)).all(axis=0)
    log_likelihoods[~(is_sound & (sizes >= min_weight))] = -np.inf
    one_bin = log_likelihoods[0, -1]
    if (
        one_bin == -np.inf
        or _bound_score(log_likelihoods - penalty) <= one_bin + min_gain - 2 * penalty
    ):
        return [0]

    def optimise(*shapes: tuple[int, ...]) -> tuple[float, list[int]]:
        trial_penalty, starts = penalty, list[int]()
        while not 0 < len(starts) <= MOST_BANDS:
            scores = log_likelihoods - trial_penalty
            starts = max(_find_best_path(scores, risks, shape) for shape in shapes)[1]
            trial_penalty *= 1.6
        ends = pairwise([*starts, len(log_likelihoods) - 1])
        return sum(log_likelihoods[at] - penalty for at in ends) - (one_bin - penalty), starts

    gain, starts = optimise(*shapes[:2])
    needed = one_bin - penalty + 1.03 * gain + _TURN_GAIN
    if shapes[2:] and _bound_score(log_likelihoods - penalty) > needed:
        turning_gain, turning_starts = optimise(*shapes[2:])
        if turning_gain > 1.03 * gain + _TURN_GAIN:
            gain, starts = turning_gain, turning_starts
    return starts if gain > min_gain - penalty else [0]


def _bound_score(scores: Array) -> float:
    """Return the best score of any bins, whatever the shape of their risks."""
    best = scores[0].copy()
    for i in range(1, len(scores) - 1):
        np.maximum(best, best[i] + scores[i], out=best)
    return float(best[-1])


def _find_best_path(scores: Array, risks: Array, signs: tuple[int, ...]) -> tuple[float, list[int]]:
    """Return the best score and the bins' first cells, for a risk that follows `signs` in turn.

    best[phase, i, j] is the best score of the cells before j, where the last bin starts at i.
    """
    size = len(scores)
    best = np.full((len(signs), size, size), -np.inf)
    earlier = np.zeros((len(signs), size, size), int)
    best[0, 0] = scores[0]
    for i in range(1, size - 1):
        rises = risks[i] - risks[:, i, None]
        for phase, sign in enumerate(signs):
            allowed = sign * rises > 0
            options = np.where(allowed, best[: phase + 1, :, i, None], -np.inf).reshape(-1, size)
            earlier[phase, i] = options.argmax(axis=0)
            best[phase, i] = options.max(axis=0) + scores[i]
    phase, start = divmod(int(best[..., -1].argmax()), size)
    end, starts = size - 1, []
    while start:
        starts.append(start)
        previous = int(earlier[phase, start, end])
        end = start
        phase, start = divmod(previous, size)
    return float(best[..., -1].max()), [0, *reversed(starts)]
