"""One variable's imputation model: predictive mean matching, or logistic regression.

A category, or a number that is always 0 or 1, is drawn from a logistic regression on the other
variables. Any other number is drawn by predictive mean matching: it comes from a *donor*, an
observed row whose predicted mean is near its own. Either way, the model's parameters are first
drawn from their posterior, so that the imputations reflect their uncertainty.

Design matrices here have the shape (columns, rows), and their first column is the intercept.
"""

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

# A donor is drawn from a pool of this many rows with the nearest means, if there are enough.
_DONORS = 20

# Where the outcome's likelihood chooses among donors, the pool is at least 1 in this many rows.
_ROWS_PER_COMPATIBLE_DONOR = 25

# In any case, the pool is no more than about 1 in this many of the observed rows.
_LEAST_ROWS_PER_DONOR = 4

# The number of donors that are offered for the outcome's likelihood to choose from.
_PROPOSALS = 20

# Predicted means are rounded to this many decimals, so that equal predictors give exact ties.
_MEAN_DECIMALS = 9

# If 1 − R² is below this, a variable is all but a function of the others.
_NEAR_COPY = 0.01

# The least or the greatest value is a spike if more than 1 in this many rows have it.
_ROWS_PER_SPIKE_ROW = 10

# A floor on a residual variance, which keeps a perfect fit from dividing by 0.
_LEAST_VARIANCE = 1e-12

# The ridge of a linear regression: this share of each diagonal entry, for collinear columns.
_RELATIVE_RIDGE = 1e-5

# This is added to the ridge too, for a column that is 0 in all the observed rows.
_ABSOLUTE_RIDGE = 1e-2

# The prior precision of each standardised slope, which keeps a separated fit finite.
_SLOPE_PRECISION = 1 / 25

# The prior precision of an intercept, which is all but flat.
_INTERCEPT_PRECISION = 1e-3

# A logistic fit need only be as exact as the draw that follows: its tolerance is this over √rows.
_TOLERANCE_TIMES_ROOT_ROWS = 4

# The cap on that tolerance, for few rows.
_GREATEST_TOLERANCE = 0.2

# The most Newton iterations of a logistic fit.
_MOST_ITERATIONS = 50


@dataclass(frozen=True)
class Coding:
    """How a variable enters the other variables' models as a predictor.

    A category has an indicator for each level but the first. A number is standardised.

    Attributes:
        at: Its columns in the design matrix of all the variables.
        levels: Its number of levels: 2 for a number that is always 0 or 1, and 0 for other numbers.
        mean: The mean of its observed values.
        sd: Their standard deviation, or 1 if they are constant.
    """

    at: slice
    levels: int
    mean: float
    sd: float

    @classmethod
    def of(cls, levels: int, values: Array, start: int) -> "Coding":
        """Return the coding whose columns begin at `start`. Missing `values` are NaN."""
        width = levels - 1 if levels else 1
        return cls(
            at=slice(start, start + width),
            levels=levels,
            mean=float(np.nanmean(values)),
            sd=float(np.nanstd(values)) or 1.0,
        )

    def columns(self, values: Array) -> Array:
        """Return the columns for these values, shape (columns, rows)."""
        if self.levels:
            return np.asarray(np.arange(1, self.levels)[:, None] == values)
        return np.asarray((values[None] - self.mean) / self.sd)


def standardise(values: Array | None) -> list[Array]:
    """Return a list of one column, the standardised values; or an empty list if they are None or
    constant."""
    if values is None or not np.ptp(values):
        return []
    return [(values - values.mean()) / values.std()]


class Imputer:
    """Proposes values for one variable's missing rows.

    Attributes:
        coding: The variable's coding.
        gaps: The indexes of the rows to fill.
        rows: The indexes of the observed rows that the model is fitted to.
        units: The number of each row's cluster, if each cluster is to have its own intercept.
        compatible: Whether the outcome's likelihood will choose among the proposals, which makes
            the imputations compatible with the model of the outcome.
        random: The source of the draws.
        logistic: The posterior of the logistic regression, which is used if there are levels.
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
        self.coding = coding
        self.gaps = gaps
        self.rows = rows
        self.units = units
        self.compatible = compatible
        self.random = random
        self.logistic = LogisticPosterior(choose_unordered(max(coding.levels, 2)))

    def options(self, x: Array, values: Array) -> tuple[Array, Array]:
        """Return the values to draw from, and their log-probabilities up to a constant, each of
        shape (options, missing values).

        `x` is the design matrix of all the variables, and `values` has this variable's present
        value in every row.
        """
        if self.coding.levels == 1:
            return np.zeros((1, len(self.gaps))), np.zeros((1, len(self.gaps)))
        x = np.delete(x, self.coding.at, 0)
        observed = values[self.rows]
        if self.units is not None:
            x = np.vstack([x, self._draw_intercepts(x, self.coding.columns(observed), self.units)])
        x_observed = x.take(self.rows, axis=1)
        x_missing = x.take(self.gaps, axis=1)
        if self.coding.levels:
            return self._propose_levels(x_observed, observed, x_missing)
        options = self._match_means(x_observed, observed, x_missing)
        # With the present value among the options, choosing by likelihood is a valid Markov step.
        if self.compatible:
            options = np.vstack([values[self.gaps], options])
        return options, np.zeros(options.shape)

    def _propose_levels(
        self, x_observed: Array, observed: Array, x_missing: Array
    ) -> tuple[Array, Array]:
        """Return every level, and its log-odds against the first under drawn coefficients."""
        levels = self.coding.levels
        _, b = self.logistic.drawn(x_observed, observed.astype(np.intp), None, self.random)
        options = np.broadcast_to(np.arange(levels)[:, None], (levels, len(self.gaps)))
        return options, np.vstack([np.zeros(len(self.gaps)), b @ x_missing])

    def _match_means(self, x_observed: Array, observed: Array, x_missing: Array) -> Array:
        """Return values from donors, shape (options, missing values).

        A donor's value is shifted by the distance between the two rows' means, so that what it
        gives is its residual.
        """
        standardised = self.coding.columns(observed)[0]
        donor_means, missing_means = self._predict_means(x_observed, standardised, x_missing)
        order = donor_means.argsort(kind="stable")  # or ties would fall by the kind of processor
        donors = order[self._choose_donors(donor_means[order], missing_means)]
        donated = observed[donors]
        shifted = donated + (missing_means - donor_means[donors]) * self.coding.sd
        if np.var(standardised - donor_means) < _NEAR_COPY:
            return np.asarray(shifted)  # as snapping would move it by more than a residual
        return _snap_to_observed(shifted, donated, observed)

    def _draw_intercepts(self, x: Array, columns: Array, units: Array) -> Array:
        """Return a draw of each row's cluster intercept, shape (the variable's columns, rows).

        Each of the observed `columns` follows a linear mixed model on `x`. Its variances, τ²
        between clusters and σ² within them, come from a one-way ANOVA of the residuals. Given
        those, take a cluster with n observed rows whose residuals add up to T, and let λ = τ² / σ².
        Its intercept, divided by τ, has the posterior precision 1 + nλ and the mean
        (√λ / σ) T / (1 + nλ). Where τ² is estimated as 0, the draws are 0.
        """
        x_observed = x.take(self.rows, axis=1)
        root = _invert_gram(x_observed)
        residuals = columns - (columns @ x_observed.T @ root.T @ root) @ x_observed

        clusters = units[self.rows]
        cluster_count = units.max() + 1
        sizes = np.bincount(clusters, minlength=cluster_count)
        totals = np.array([np.bincount(clusters, each, cluster_count) for each in residuals])
        rows = len(clusters)
        between_df = max(int(np.count_nonzero(sizes)) - 1, 1)
        between_squares = (totals**2 / sizes.clip(1)).sum(axis=1, keepdims=True)
        within_squares = (residuals**2).sum(axis=1, keepdims=True) - between_squares
        within_variance = within_squares / max(rows - between_df - 1, 1)

        # The sum of squares between clusters has the mean df σ² + (rows − Σ n² / rows) τ². It is
        # redrawn for the uncertainty in τ², by a factor df / χ²(df + 2) whose mean is 1.
        drawn_squares = between_squares * between_df / self.random.chisquare(between_df + 2)
        excess = drawn_squares - between_df * within_variance
        between_variance = excess.clip(0) / max(rows - sizes @ sizes / rows, 1)
        within_variance = within_variance.clip(_LEAST_VARIANCE)
        ratio = between_variance / within_variance

        precision = 1 + sizes * ratio
        means = np.sqrt(ratio / within_variance) * totals / precision
        intercepts = means + self.random.standard_normal(means.shape) / np.sqrt(precision)
        return np.asarray((intercepts * (ratio > 0))[:, units])

    def _predict_means(
        self, x_observed: Array, observed: Array, x_missing: Array
    ) -> tuple[Array, Array]:
        """Return the observed rows' means by least squares, and the missing rows' means under
        coefficients drawn from the posterior.

        The draw is σ² = RSS / χ²(rows − columns), and then a normal with covariance σ²(XXᵀ)⁻¹.
        """
        root = _invert_gram(x_observed)
        b = (root @ (x_observed @ observed)) @ root
        means = b @ x_observed
        residuals = observed - means
        residual_df = max(len(observed) - len(b), 1)
        sd = np.sqrt(residuals @ residuals / self.random.chisquare(residual_df))
        drawn_b = b + sd * self.random.standard_normal(len(b)) @ root
        return means.round(_MEAN_DECIMALS), drawn_b @ x_missing

    def _choose_donors(self, means: Array, targets: Array) -> Array:
        """Return indexes into the donors' sorted `means`, shape (options, missing values).

        Each target's pool is the run of means nearest to it, widened to take in ties at its ends.
        Donors get Bayesian bootstrap weights, or every imputation would share their error.
        """
        pool = _DONORS
        if self.compatible:
            pool = max(pool, len(means) // _ROWS_PER_COMPATIBLE_DONOR)
        pool = min(pool, len(means) // _LEAST_ROWS_PER_DONOR + 1)
        # Moving a run up by one swaps its first mean for the one after its last. That brings it
        # nearer for as long as the midpoint of those two is below the target.
        first = np.searchsorted(means[pool:] + means[:-pool], 2 * targets)
        # A uniform draw between the cumulative weights at a pool's ends picks a donor by weight.
        cumulative = np.append(0, self.random.standard_exponential(len(means)).cumsum())
        low = cumulative[np.searchsorted(means, means[first])]
        high = cumulative[np.searchsorted(means, means[first + pool - 1], "right")]
        proposals = _PROPOSALS if self.compatible else 1
        draws = self.random.uniform(low, high, (proposals, len(targets)))
        return np.asarray(np.searchsorted(cumulative, draws, "right") - 1).clip(max=len(means) - 1)


def _snap_to_observed(shifted: Array, donated: Array, observed: Array) -> Array:
    """Return the observed value that is nearest to each `shifted` one.

    A `donated` value is kept as it is if it is a spike at an end of the scale, as 0 is for amounts.
    """
    values, counts = np.unique(observed, return_counts=True)
    ends = [0, -1]
    spikes = values[ends][counts[ends] > max(len(observed) / _ROWS_PER_SPIKE_ROW, 1)]
    midpoints = (values[1:] + values[:-1]) / 2
    nearest = values[np.searchsorted(midpoints, shifted)]
    return np.where(np.isin(donated, spikes), donated, nearest)


def _invert_gram(x: Array) -> Array:
    """Return R, where RᵀR is the inverse of XXᵀ with a slight ridge."""
    gram = x @ x.T
    gram.flat[:: len(gram) + 1] += _RELATIVE_RIDGE * gram.diagonal() + _ABSOLUTE_RIDGE
    return invert_cholesky(gram)


@dataclass
class LogisticPosterior:
    """Draws from the normal approximation to the posterior of a logistic regression.

    It is also the objective that `minimise` is given: the loss plus a normal prior's penalty.

    Attributes:
        response: The distribution of the variable.
        theta: The mode of the last fit, at which the next one starts.
        block: The rows of the present fit.
        prior: The prior precision of each parameter.
    """

    response: Response
    theta: Array | None = None
    block: Block[Matrix] = field(init=False)
    prior: Array = field(init=False)

    # What `minimise` asks of an objective. This one is smooth, and has its Hessian at every point.
    hessian_cost = 0.0
    exact_hessian = True
    kinks = None

    @property
    def magnitudes(self) -> Array:
        """Return the scale of each parameter's column, which is 1 as they are standardised."""
        return np.ones(len(self.prior))

    def _unpack(self, theta: Array) -> tuple[Response, Array]:
        """Return the response at these thresholds, and the coefficients, (predictors, columns)."""
        coefficients = len(theta) - len(self.response.thresholds)
        response = self.response.with_thresholds(theta[coefficients:])
        return response, theta[:coefficients].reshape(self.response.predictors, -1)

    def at(self, theta: Array, hessian: bool = False) -> Point:
        """Return minus the log posterior and its derivatives, always with the Hessian."""
        response, b = self._unpack(theta)
        loss, gradient, information = response.sum_block(
            b, hessian=True, expected=False, block=self.block
        )
        prior_gradient = self.prior * theta
        return Point(
            theta,
            loss=loss + prior_gradient @ theta / 2,
            gradient=gradient + prior_gradient,
            hessian=information + np.diag(self.prior),
        )

    def drawn(
        self,
        x: Array,
        y: Array,
        offset: Array | None,
        random: np.random.Generator,
        weights: Array | None = None,
    ) -> tuple[Response, Array]:
        """Fit `y` to `x`, shape (columns, rows), and return a draw of the response and the
        coefficients. If the drawn thresholds are out of order, return the mode."""
        # No message refers to these rows, so any array will do for their lines.
        self.block = Block(
            x=Explicit(x.T), y=y, weights=weights, offset=offset, clusters=None, lines=y, place=""
        )
        if self.theta is None:
            thresholds = self.response.thresholds
            by_column = np.append(_INTERCEPT_PRECISION, np.full(len(x) - 1, _SLOPE_PRECISION))
            precisions = np.tile(by_column, self.response.predictors)
            self.prior = np.append(precisions, np.zeros(len(thresholds)))
            self.theta = np.append(np.zeros(len(precisions)), thresholds)
        tolerance = min(_TOLERANCE_TIMES_ROOT_ROWS / len(y) ** 0.5, _GREATEST_TOLERANCE)
        solution = minimise(self, self.theta, tolerance=tolerance, iterations=_MOST_ITERATIONS)
        assert isinstance(solution.curvature, Factored)
        self.theta = solution.theta
        root = solution.curvature.root
        response, b = self._unpack(self.theta + random.standard_normal(len(root)) @ root)
        return (response, b) if response.is_valid else self._unpack(self.theta)
