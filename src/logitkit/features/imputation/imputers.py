"""One variable's imputation model: predictive mean matching, or logistic regression."""

from dataclasses import dataclass, field

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.likelihoods import Point
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.cholesky import invert_cholesky
from logitkit.engine.linalg.matrix import Explicit, Matrix
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.newton import minimise
from logitkit.engine.responses import Response, choose_unordered

_DONORS = _PROPOSALS = 20
_NEAR_COPY = 0.01  # 1 − R², under which a variable is all but a function of the others
_PRIOR = 1 / 25  # the precision of each standardised slope, which keeps a separated fit finite


@dataclass(frozen=True)
class Coding:
    """A variable as a predictor of the others: standardised, or with a column for each level but
    the first. A number of 0 and 1 has two `levels`, and any other none."""

    at: slice
    levels: int
    mean: float
    sd: float

    @classmethod
    def of(cls, levels: int, values: Array, start: int) -> "Coding":
        at = slice(start, start + (levels - 1 if levels else 1))
        return cls(at, levels, float(np.nanmean(values)), float(np.nanstd(values)) or 1.0)

    def columns(self, values: Array) -> Array:
        if self.levels:
            return np.asarray(np.arange(1, self.levels)[:, None] == values)
        return np.asarray((values[None] - self.mean) / self.sd)


def standardise(values: Array | None) -> list[Array]:
    """Return a list of the standardised values, which is empty unless they vary."""
    if values is None or not np.ptp(values):
        return []
    return [(values - values.mean()) / values.std()]


class Imputer:
    """Fills the rows `gaps`, by a model that is fitted to the `rows`. If `compatible`, it offers
    several values to choose from. `units` numbers each row's cluster, which has its own intercept.
    """

    def __init__(
        self,
        coding: Coding,
        gaps: Array,
        rows: Array,
        units: Array | None,
        compatible: bool,
        random: np.random.Generator,
    ) -> None:
        self.coding, self.gaps, self.rows, self.units = coding, gaps, rows, units
        self.compatible, self.random = compatible, random
        self.logistic = LogisticPosterior(choose_unordered(max(coding.levels, 2)))

    def options(self, x: Array, values: Array) -> tuple[Array, Array]:
        """Return the values to draw from and their log-probabilities, each (options, missing
        values)."""
        x, known, levels = np.delete(x, self.coding.at, 0), values[self.rows], self.coding.levels
        if levels == 1:
            return np.zeros((1, len(self.gaps))), np.zeros((1, len(self.gaps)))
        if self.units is not None:
            x = np.vstack([x, self._draw_intercepts(x, self.coding.columns(known), self.units)])
        fitted, wanted = x.take(self.rows, axis=1), x.take(self.gaps, axis=1)
        if levels:
            b = self.logistic.drawn(fitted, known.astype(np.intp), None, self.random)[1]
            options = np.broadcast_to(np.arange(levels)[:, None], (levels, len(self.gaps)))
            return options, np.vstack([np.zeros(len(self.gaps)), b @ wanted])
        means, drawn = self._predicted(fitted, self.coding.columns(known)[0], wanted)
        order = means.argsort(kind="stable")  # or ties would fall by the kind of processor
        donors = order[self._choose_donors(means[order], drawn)]
        options, shifted = known[donors], known[donors] + (drawn - means[donors]) * self.coding.sd
        if np.var(self.coding.columns(known)[0] - means) < _NEAR_COPY:
            options = shifted  # even the gaps between observed values would outweigh a residual
        else:
            options = _snap_to_observed(shifted, options, known)
        if self.compatible:  # the present value is an option, which makes the choice exact
            options = np.vstack([values[self.gaps], options])
        return options, np.zeros(options.shape)

    def _draw_intercepts(self, x: Array, columns: Array, units: Array) -> Array:
        """Return, for each of the variable's columns, a standardised draw of each row's cluster
        intercept in a linear mixed model, whose variances are those of a one-way ANOVA."""
        fitted, of_rows, count = x.take(self.rows, axis=1), units[self.rows], units.max() + 1
        root, sizes = _invert_gram(fitted), np.bincount(of_rows, minlength=count)
        residuals = columns - (columns @ fitted.T @ root.T @ root) @ fitted
        totals = np.array([np.bincount(of_rows, each, count) for each in residuals])
        rows, df = len(of_rows), max(int(np.count_nonzero(sizes)) - 1, 1)
        between = (totals**2 / sizes.clip(1)).sum(axis=1, keepdims=True)
        within = ((residuals**2).sum(axis=1, keepdims=True) - between) / max(rows - df - 1, 1)
        excess = between * df / self.random.chisquare(df + 2) - df * within
        ratio = excess.clip(0) / max(rows - sizes @ sizes / rows, 1) / within.clip(1e-12)
        precision = 1 + sizes * ratio
        means = np.sqrt(ratio / within.clip(1e-12)) * totals / precision
        drawn = means + self.random.standard_normal(means.shape) / np.sqrt(precision)
        return np.asarray((drawn * (ratio > 0))[:, units])

    def _predicted(self, fitted: Array, known: Array, wanted: Array) -> tuple[Array, Array]:
        """Return the donors' means by least squares, and the missing values' by a draw from the
        posterior."""
        root = _invert_gram(fitted)
        b = (root @ (fitted @ known)) @ root
        residuals = known - (means := b @ fitted)
        sd = np.sqrt(residuals @ residuals / self.random.chisquare(max(len(known) - len(b), 1)))
        return means.round(9), (b + sd * self.random.standard_normal(len(b)) @ root) @ wanted

    def _choose_donors(self, means: Array, drawn: Array) -> Array:
        """Return places in the sorted `means`, (options, missing values), from a run around each
        `drawn` one that takes in ties. The run is wider where the likelihood is to choose.

        Donors get Bayesian bootstrap weights, or every imputation would share their error.
        """
        count = min(max(_DONORS, len(means) // 25 * self.compatible), len(means) // 4 + 1)
        first = np.searchsorted(means[count:] + means[:-count], 2 * drawn)
        ends = np.append(0, self.random.standard_exponential(len(means)).cumsum())
        low = ends[np.searchsorted(means, means[first])]
        high = ends[np.searchsorted(means, means[first + count - 1], "right")]
        at = self.random.uniform(low, high, (_PROPOSALS if self.compatible else 1, len(drawn)))
        return np.asarray(np.searchsorted(ends, at, "right") - 1).clip(max=len(means) - 1)


def _snap_to_observed(shifted: Array, donated: Array, known: Array) -> Array:
    """Return the known value nearest to each `shifted` one, unless the `donated` one is a spike at
    an end of the scale, as 0 is for an amount."""
    values, counts = np.unique(known, return_counts=True)
    spikes = values[[0, -1]][counts[[0, -1]] > max(len(known) / 10, 1)]
    nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, shifted)]
    return np.where(np.isin(donated, spikes), donated, nearest)


def _invert_gram(x: Array) -> Array:
    """Return the root of the inverse of XXᵀ, with a slight ridge."""
    gram = x @ x.T
    gram.flat[:: len(gram) + 1] += 1e-5 * gram.diagonal() + 1e-2
    return invert_cholesky(gram)


@dataclass
class LogisticPosterior:
    """Draws from the normal approximation to a posterior. Each fit starts where the last ended."""

    response: Response
    theta: Array | None = None
    block: Block[Matrix] = field(init=False)
    prior: Array = field(init=False)

    hessian_cost, exact_hessian, kinks = 0.0, True, None

    @property
    def magnitudes(self) -> Array:
        return np.ones(len(self.prior))

    def _unpacked(self, theta: Array) -> tuple[Response, Array]:
        split = len(theta) - len(self.response.thresholds)
        return self.response.with_thresholds(theta[split:]), theta[:split].reshape(
            self.response.predictors, -1
        )

    def at(self, theta: Array, hessian: bool = False) -> Point:
        response, b = self._unpacked(theta)
        loss, gradient, curvature = response.sum_block(b, True, False, self.block)
        pull = self.prior * theta
        return Point(
            theta, loss + pull @ theta / 2, gradient + pull, curvature + np.diag(self.prior)
        )

    def drawn(
        self,
        x: Array,
        y: Array,
        offset: Array | None,
        random: np.random.Generator,
        weights: Array | None = None,
    ) -> tuple[Response, Array]:
        """Return the response and the coefficients, given (columns, rows)."""
        self.block = Block(Explicit(x.T), y, weights, offset, None, y, "")
        if self.theta is None:
            slopes = np.tile(np.append(1e-3, np.full(len(x) - 1, _PRIOR)), self.response.predictors)
            self.prior = np.append(slopes, 0 * self.response.thresholds)
            self.theta = np.append(0 * slopes, self.response.thresholds)
        solution = minimise(self, self.theta, tolerance=min(4 / len(y) ** 0.5, 0.2), iterations=50)
        assert isinstance(solution.curvature, Factored)
        self.theta, root = solution.theta, solution.curvature.root
        response, b = self._unpacked(self.theta + random.standard_normal(len(root)) @ root)
        return (response, b) if response.is_valid else self._unpacked(self.theta)
