"""Stepwise selection of columns whose coefficients must be negative.

Each round selects anew on the quadratic approximation to the loss, by the sweep operator
(Goodnight, 1979), and moves to that fit. So it takes a few passes over the rows, however many
steps there are.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logitkit.engine.likelihoods import Objective
from logitkit.engine.linalg import Array

MOST_INFLATION = 5.0
_LEAST_SHARE = 1e-3  # of the whole model's χ², that a column must add
_ROUNDS, _OPEN_ROUNDS = 14, 9  # after the open ones, columns can only leave


class Stepwise(NamedTuple):
    """By column: whether it is `kept`; whether it `adds` enough, and has the right sign, beside the
    others that are; and its variance `inflation` beside them. `correlations` are of the columns."""

    kept: Array
    adds: Array
    has_right_sign: Array
    inflation: Array
    correlations: Array


class _Swept:
    """A symmetric matrix with some of its columns, those `inside`, swept. Its last column is the
    right side."""

    def __init__(self, matrix: Array, right: Array) -> None:
        self.matrix = np.block([[matrix, right[:, None]], [right, 0]])
        self.start, self.inside = matrix.diagonal(), np.zeros(len(right), bool)

    def toggle(self, k: int) -> None:
        pivot, column = self.matrix[k, k], self.matrix[k].copy()
        self.matrix -= np.outer(column, column / pivot)
        self.matrix[k] = self.matrix[:, k] = column / abs(pivot)
        self.matrix[k, k], self.inside[k] = -1 / pivot, not self.inside[k]

    @property
    def pivots(self) -> Array:
        return np.asarray(np.abs(self.matrix.diagonal()[:-1]).clip(1e-300))

    @property
    def pulls(self) -> Array:
        """Return the coefficient of a column that is inside, and for another its sign."""
        return np.asarray(self.matrix[-1, :-1])

    @property
    def inflation(self) -> Array:
        return np.where(self.inside, self.pivots * self.start, self.start / self.pivots)


@np.errstate(over="ignore")
def select_columns(
    objective: Objective, start: Array, rows: float, hurdles: Array, tried: int, most: int
) -> Stepwise:
    """Return the choice of at `most` so many columns, each of which adds a χ² past its hurdle in so
    many effective `rows`. A column whose hurdle is 0 is always in. The k-th to enter must also pay
    2 log(tried / k) for its choice, which controls false discoveries (Abramovich and others,
    2006)."""
    point, is_open = objective.at(start, hessian=True), hurdles > 0
    first, barred, before = np.asarray(point.hessian), np.zeros(len(start), bool), ~is_open
    null = point.loss
    for count in range(_ROUNDS):
        hessian = np.asarray(point.hessian)
        # A weak ridge keeps a column that separates the outcome from seeming to add nothing.
        fit = _Swept(hessian + np.diag(is_open / rows), hessian @ point.theta - point.gradient)
        plain = _Swept(first, 0 * start)
        for k in np.flatnonzero(~is_open).tolist():
            if max(fit.inflation[k], plain.inflation[k]) < 1e9:
                fit.toggle(k)
                plain.toggle(k)
        least = _LEAST_SHARE * 2 * (null - point.loss)

        def find_bars(k: int, least: float = least) -> Array:
            return np.asarray(np.maximum((hurdles + 2 * np.log(tried / max(k, 1))) / rows, least))

        barred = ~before if count >= _OPEN_ROUNDS else barred
        _step(fit, plain, find_bars, is_open, barred, most)
        theta, is_same, before = fit.pulls * fit.inside, (fit.inside == before).all(), fit.inside
        if is_same and np.abs(theta - point.theta)[is_open].max() < 2e-3:
            break
        for _ in range(20):
            if (moved := objective.at(theta, hessian=True)).loss <= point.loss + 0.02 * null:
                break
            theta = (theta + point.theta) / 2
        point = moved
    centred = first - np.outer(first[0], first[0]) / first[0, 0]
    sd = np.sqrt(centred.diagonal().clip(1e-300))
    adds = fit.pulls**2 / fit.pivots >= find_bars((fit.inside & is_open).sum() + 1)
    return Stepwise(fit.inside, adds, fit.pulls < 0, plain.inflation, centred / sd / sd[:, None])


def _step(
    fit: _Swept,
    plain: _Swept,
    find_bars: Callable[[int], Array],
    is_open: Array,
    barred: Array,
    most: int,
) -> None:
    """Add the best column, and drop any that then fails, until none is left to add."""
    departures = np.where(barred, 2, 0)
    while True:
        chosen = is_open & fit.inside
        bars = np.where(chosen, find_bars(chosen.sum()), find_bars(chosen.sum() + 1))
        margins = np.where(fit.pulls < 0, fit.pulls**2 / fit.pivots - bars, -1 - np.abs(bars))
        if (failing := chosen & (margins < 0)).any():
            k = int(np.where(failing, margins, np.inf).argmin())
            departures[k] += 1
        else:
            fresh = is_open & ~fit.inside & (departures < 2) & (margins > 0)
            # That of each column inside, were another to join.
            shared = plain.matrix[:-1, :-1][chosen] ** 2 / plain.pivots
            after = (plain.pivots[chosen, None] + shared) * plain.start[chosen, None]
            fresh &= np.maximum(plain.inflation, after.max(axis=0, initial=0)) <= MOST_INFLATION
            if not fresh.any() or chosen.sum() >= most:
                return
            k = int(np.where(fresh, margins * (1 - 1e-9 * np.arange(len(bars))), 0).argmax())
        fit.toggle(k)
        plain.toggle(k)
