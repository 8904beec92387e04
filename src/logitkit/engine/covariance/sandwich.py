"""The sandwich covariance: I⁻¹ (the variance of the total score) I⁻¹."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.hashing import scramble_keys
from logitkit.engine.blocks.source import Source
from logitkit.engine.covariance.design import SamplingDesign
from logitkit.engine.covariance.leverage import Leverage
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.responses import Response

RowScores = Callable[[Block[Matrix]], Array]
# The share of a figure's variance under the model that may lie in single clusters' own directions.
_MOST_FROM_ONE_CLUSTER = 0.05


@dataclass(frozen=True)
class ScoreVariance:
    """The variance of a total of the rows' scores, under the way that they were sampled.

    For each of the sorted `keys` of clusters or strata, `strata` has its place in `sizes`, which
    counts the units in each stratum. With neither clusters nor strata, it is HC0's. Only
    the strata with a row that is used are kept, and `used` counts the units with one.
    """

    design: SamplingDesign
    keys: Array
    strata: Array
    sizes: Array
    used: int = 0

    @classmethod
    def of_independent_rows(cls, design: SamplingDesign) -> "ScoreVariance":
        """Return the variance for a design that has neither clusters nor strata."""
        none = np.empty(0, int)
        return cls(design, keys=none, strata=none, sizes=none)

    @property
    def df(self) -> int | None:
        """Return the design's degrees of freedom: units less strata, of those with rows."""
        return max(self.used - len(self.sizes), 1) if len(self.sizes) else None

    def estimate(
        self, blocks: Source[Block[Matrix]], response: Response, scores: RowScores
    ) -> Array:
        """Return Σₕ nₕ/(nₕ − 1) Σᵢ (sₕᵢ − s̄ₕ)(sₕᵢ − s̄ₕ)ᵀ over the units' scores (Binder, 1983),
        shape (parameters, parameters). A unit with no row used has a score of 0."""
        keys, design = self.keys, self.design
        if not len(keys):
            return blocks.reduce(partial(_sum_outer_scores, response, scores, design))
        if design.has_clusters:
            return self._spread(_total_clusters(blocks, response, scores))
        factors = np.sqrt(self.sizes / (self.sizes - 1))[self.strata]

        def scale(block: Block[Matrix]) -> Array:
            at = np.searchsorted(keys, np.asarray(block.clusters))
            return np.asarray(scores(block) * factors[at])

        totals = _total_clusters(blocks, response, scale)  # by stratum, as rows are the units
        sizes = self.sizes[self.strata[np.searchsorted(keys, totals.keys)]]
        squares = blocks.reduce(partial(_sum_outer_scores, response, scale, design))
        return np.asarray(squares - totals.sums.T / sizes @ totals.sums)

    def _spread(self, totals: "_Totals") -> Array:
        """Return the variance between the clusters' totals, within their strata."""
        strata = self.strata[np.searchsorted(self.keys, totals.keys)]
        scaled = totals.sums * np.sqrt(self.sizes / (self.sizes - 1))[strata, None]
        by_stratum = _Totals(strata, scaled).collapse()
        centring = by_stratum.sums.T / self.sizes[by_stratum.keys] @ by_stratum.sums
        return np.asarray(scaled.T @ scaled - centring)

    def build_centring(self, keys: Array) -> Array:
        """Return C, (clusters, clusters), where ‖Cs‖² is the variance within the strata of these
        clusters' totals s, with the others' at 0."""
        strata = self.strata[np.searchsorted(self.keys, keys)]
        sizes = self.sizes[strata]
        form = (np.diag(sizes) - (strata[:, None] == strata)) / (sizes - 1)
        values, axes = np.linalg.eigh(form)
        return np.asarray(axes * np.sqrt(values.clip(0)) @ axes.T)

    def estimate_adjusted(self, likelihood: Likelihood, theta: Array, leverage: Leverage) -> Array:
        """Return the variance of the free parameters' scores, each adjusted for its leverage."""
        arguments = likelihood.blocks, likelihood.response, likelihood.bind_scores(theta)
        if not self.design.has_clusters:
            plain, adjusted = (
                each.T * leverage.copies @ each
                for each in (leverage.scores, leverage.adjusted_scores)
            )
            others = likelihood.restrict(self.estimate(*arguments)) - plain
            return np.asarray(leverage.others.inflation * others + adjusted)
        keys, sums = _total_clusters(*arguments)
        sums = likelihood.select(sums) * np.sqrt(leverage.others.inflation)
        sums[np.searchsorted(keys, leverage.keys)] = leverage.adjusted_scores
        return self._spread(_Totals(keys, sums)) if self.design.has_strata else sums.T @ sums


@dataclass(frozen=True)
class Sandwich:
    """`root` is R, where RᵀR is the covariance, and `expected` is what R would be if the model were
    true and the rows independent.

    The scores say nothing of a direction that lies within one cluster, as they sum to zero there.
    Such directions are `degenerate`, as rows in the coordinates that `expected` gives.
    """

    root: Array
    variance: ScoreVariance
    expected: Array
    degenerate: Array
    leverage: Leverage | None = None  # if it is bias-reduced
    within_one_cluster: Array | None = None  # the degenerate directions that are one cluster's own

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        theta: Array,
        bread: Array,
        variance: ScoreVariance,
        under_model: Array | None,
        conventional: bool,
    ) -> "Sandwich":
        """Return the sandwich at `theta`. `bread` is the root of I⁻¹, and `under_model` is as
        `around` takes it."""
        design, leverage = variance.design, None
        if conventional:
            scores = likelihood.bind_scores(theta)
            meat = likelihood.restrict(
                variance.estimate(likelihood.blocks, likelihood.response, scores)
            )
        else:
            of_rows = None if design.has_trials else under_model
            leverage = Leverage.of(likelihood, theta, bread, design, of_rows)
            if design.has_clusters and design.has_strata:
                leverage = replace(leverage, centring=variance.build_centring(leverage.keys))
            meat = variance.estimate_adjusted(likelihood, theta, leverage)
        sandwich = replace(cls.around(meat, bread, variance, under_model), leverage=leverage)
        if not (design.has_clusters and len(sandwich.degenerate)):
            return sandwich
        directions = _find_single_cluster_directions(likelihood)
        whitened = np.linalg.qr(np.linalg.solve(sandwich.expected.T, directions))[0]
        return replace(sandwich, within_one_cluster=whitened.T)

    @classmethod
    def around(
        cls, meat: Array, bread: Array, variance: ScoreVariance, under_model: Array | None
    ) -> "Sandwich":
        """Return the sandwich around the score's variance, `meat`. `under_model` is what that would
        be for independent rows with sampling weights."""
        whitening = expected = bread
        if under_model is not None:
            whitening = Factored(under_model).root
            expected = whitening @ under_model @ bread.T @ bread
        ratios, axes = np.linalg.eigh(whitening @ meat @ whitening.T)
        root = (axes * np.sqrt(ratios.clip(0))).T @ expected
        return cls(root, variance, expected, axes.T[ratios < 1e-3])

    @property
    def clusters(self) -> int | None:
        """Return the count of clusters, if there are any."""
        return self.variance.used if self.variance.design.has_clusters else None

    def misses(self, functions: Array) -> bool:
        """Return whether these functions lie much in the degenerate directions, where errors are
        too small."""
        if not len(self.degenerate):
            return False
        axes = np.linalg.qr(self.expected @ functions.T)[0]
        own = self.within_one_cluster
        if own is not None and np.sum((own @ axes) ** 2) > _MOST_FROM_ONE_CLUSTER:
            return True
        share = np.linalg.norm(self.degenerate @ axes, 2) ** 2
        # With fewer clusters than parameters, every function is partly so, and no worse for it.
        spanned = (self.variance.df or np.inf) / len(self.expected)
        return bool(share > (0.2 if spanned >= 1 else 1 - spanned / 10))


def _find_single_cluster_directions(likelihood: Likelihood) -> Array:
    """Return the directions, (parameters, any), that each change the log-odds in just one cluster.

    Give every cluster a random number t. Such a direction is one whose rows all have the same t, so
    that the variance of t, weighted by the squared change in each row, is 0.
    """

    def sum_moments(block: Block[Matrix]) -> Array:
        t = scramble_keys(np.asarray(block.clusters)) / 2.0**64
        return block.x.grams(block.w * np.array([np.ones(len(t)), t, t**2]))

    free = likelihood.free
    gram, first, second = likelihood.blocks.reduce(sum_moments)[:, free[:, None], free]
    whitening = Factored(gram).root
    mean = whitening @ first @ whitening.T
    variances, axes = np.linalg.eigh(whitening @ second @ whitening.T - mean @ mean)
    of_columns = whitening.T @ axes[:, variances < 1e-10]
    directions = np.kron(np.eye(likelihood.response.predictors), of_columns)
    directions = np.pad(directions, ((0, likelihood.ancillary), (0, 0)))
    if likelihood.ties is None:
        return directions
    # Where the cuts share a coefficient, its direction moves them all together.
    together = directions.reshape(len(directions), likelihood.response.predictors, -1).sum(axis=1)
    return np.asarray(np.linalg.lstsq(likelihood.ties, together)[0])


def _sum_outer_scores(
    response: Response, scores: RowScores, design: SamplingDesign, block: Block[Matrix]
) -> Array:
    """A weight of k copies counts k times; a sampling weight scales the score, so k² times. A row
    of grouped trials is one observation, as in R, and so is a whole set or group."""
    if design.has_trials or design.has_groups:
        totals = _total_scores(
            response, scores, block.groups if design.has_groups else block.lines, block
        ).sums
        return np.asarray(totals.T @ totals)
    return response.outer(
        scores(block), block.w ** (2 if design.has_sampling_weights else 1), block.x
    )


class _Totals(NamedTuple):
    keys: Array
    sums: Array

    def collapse(self) -> "_Totals":
        order = self.keys.argsort(kind="stable")
        keys, starts = np.unique(self.keys[order], return_index=True)
        return _Totals(keys, np.add.reduceat(self.sums[order], starts) if len(keys) else self.sums)

    def merge(self, *others: "_Totals") -> "_Totals":
        return _Totals(*map(np.concatenate, zip(self, *others, strict=True))).collapse()


def _total_clusters(
    blocks: Source[Block[Matrix]], response: Response, scores: RowScores
) -> _Totals:
    return blocks.reduce(lambda block: _total_scores(response, scores, block.clusters, block))


def _total_scores(
    response: Response, scores: RowScores, keys: Array | None, block: Block[Matrix]
) -> _Totals:
    """Return the gradient of the rows with each key."""
    assert keys is not None
    weighted = block.weighted(scores(block))
    step = max(2**20 // (response.predictors * block.x.width), 1)
    runs = (slice(start, start + step) for start in range(0, len(keys) + 1, step))
    first, *rest = (
        _Totals(keys[run], response.row_gradients(weighted[:, run], block.x.array(run))).collapse()
        for run in runs
    )
    return first.merge(*rest)
