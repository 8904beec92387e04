"""What a variable's bands say of the outcome. Counts are (2, bands): non-events, then events."""

from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.features.scorecards.binning import LEAST_ROWS, LEAST_SHARE

_LEAKING_AUC = 0.95


class Evidence(NamedTuple):
    """`is_given` says that the user chose the bands."""

    information_value: float
    is_leak: bool
    is_given: bool


def compute_woe(counts: Array) -> Array:
    """Return each band's weight of evidence: the log of its share of the non-events over that of
    the events. A band that is small or has one outcome is first given a few rows at the overall
    rate, one of them of the rarer outcome."""
    totals = counts.sum(axis=1, keepdims=True)
    if not totals.all():
        return np.zeros(counts.shape[1])
    is_thin = (counts.sum(axis=0) < LEAST_ROWS) | ~counts.all(axis=0)
    others, events = counts / totals + is_thin / totals.min()
    return np.asarray(np.log(others / events))


def compute_information_value(counts: Array) -> float:
    """Return Σ (share of the non-events − share of the events) × weight of evidence."""
    others, events = counts / counts.sum(axis=1, keepdims=True).clip(1e-300)
    return float((others - events) @ compute_woe(counts))


def is_likely_leak(cells: Array, apart: Array, bands: Array) -> bool:
    """Return whether a variable all but gives the outcome away. `cells` are fine bins in their
    order, `apart` those of special codes and missing values, and `bands` the ones chosen.

    Either it ranks nearly every row rightly; or some of its values mean one outcome for certain,
    while those next to them do not.
    """
    totals = bands.sum(axis=1)
    if totals.min() < LEAST_ROWS:
        return False
    for others, events in (cells, cells[:, ::-1], bands[:, np.argsort(-compute_woe(bands))]):
        if events @ (others.cumsum() - others / 2) >= _LEAKING_AUC * totals.prod():
            return True
    beside_the_rest = (np.column_stack([own, totals - own]) for own in apart.T)
    return any(_has_certain_run(each, c) for each in (cells, *beside_the_rest) for c in (0, 1))


@np.errstate(divide="ignore", invalid="ignore")
def _has_certain_run(cells: Array, outcome: int) -> bool:
    """Return whether some neighbouring cells all but lack the other outcome, and the rows on either
    side of them do not. They must hold a tenth of this outcome, or a quarter if it is the usual
    one."""
    hits, misses = np.pad(cells.cumsum(axis=1), ((0, 0), (1, 0)))[[outcome, 1 - outcome]]
    rows, last = hits + misses, cells.shape[1]
    rate, run = misses[-1] / rows[-1], rows - rows[:, None]  # from one boundary to another
    share = 0.25 if not outcome and rate < 0.5 else 0.1
    is_large = (run * rate >= 15) & (run >= max(LEAST_ROWS, share * hits[-1])) & (run < rows[-1])
    starts, ends = np.nonzero(is_large & (misses - misses[:, None] <= 0.01 * rate * run))
    reach = LEAST_SHARE * rows[-1]
    before = (np.searchsorted(rows, rows[starts] - reach, "right") - 1).clip(0)
    after = np.searchsorted(rows, rows[ends] + reach).clip(max=last)
    sides = ((before, starts), (ends, after))
    is_like = [misses[b] - misses[a] < rate / 2 * (rows[b] - rows[a]) for a, b in sides]
    return bool((~is_like[0] & ~is_like[1]).any())
