"""A survey's replicate weights: each one's multiplier, and the checks that they bear it out.

Let f be the factor by which a replicate multiplies a row's weight, and c that replicate's
multiplier. Every method makes Σ c (f − 1)² equal to 1 for every row, or the variance of a total
would be biased (Fay, 1989). That identity gives a jackknife's multipliers, and exposes weights that
were made by another method than the one named.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.source import Source
from logitkit.engine.covariance.replicates import ReplicateVariance
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.engine.linalg.matrix import Matrix
from logitkit.errors import InputError, quote
from logitkit.messages import option
from logitkit.options import Sampling

# The range of the median row's Σ c (f − 1)². Calibration raises it, most of all in the American
# Community Survey, and a bootstrap's weights may hold a finite population correction.
_PLAUSIBLE = {"sdr": (0.6, 3.0), "bootstrap": (0.3, 3.0)}
_PLAUSIBLE_OTHERWISE = (0.6, 1.6)
_UNCHANGED = 1e-4  # the distance from 1 within which a factor leaves a weight as it was
_ASTRAY = 0.3  # the most by which a row's mean replicate weight typically misses its weight
_FLAG = 0.05  # the mean positive factor under which a column is no weight
# Calibration blurs a jackknife's pattern. Strata are believed where they explain the first of these
# shares of how the factors vary between the clusters, and are ruled out under the second.
_PLAINLY_STRATIFIED = 0.8
_PLAINLY_UNSTRATIFIED = 0.6
_MANY_CLUSTERS = 20  # in a stratum, from which the doubt moves a standard error by under 3%


def describe_replicates(sampling: Sampling, blocks: Source[Block[Matrix]]) -> ReplicateVariance:
    """Return the variance between the replicates, or refuse columns that are not such weights."""
    factors = blocks.reduce(_FactorSums.of)
    _check_factors(sampling, factors)
    scales = find_replicate_scales(sampling, blocks)
    without_strata = 1 - 1 / len(scales)
    none = np.empty(0, int)
    return ReplicateVariance(
        sampling.design,
        keys=none,
        strata=none,
        sizes=none,
        used=int(np.linalg.matrix_rank(factors.gram, rtol=1e-9, hermitian=True)),
        scales=scales,
        is_stratified=sampling.replicates == "jackknife" and bool(scales.max() < without_strata),
    )


class _FactorSums(NamedTuple):
    """Sums over the rows of the factors by which the replicates multiply their weights."""

    gram: Array  # (replicates, replicates)
    distance_from_one: float  # the weighted sum of the distance of a row's mean factor from 1
    weight: float
    positive_counts: Array  # (replicates,): how many factors are above 0
    positive_sums: Array  # (replicates,): the sum of those

    @classmethod
    def of(cls, block: Block[Matrix]) -> "_FactorSums":
        factors = np.asarray(block.replicates)
        is_positive = factors > 0
        return cls(
            gram=factors.T @ factors,
            distance_from_one=block.w @ np.abs(factors.mean(axis=1) - 1),
            weight=block.w.sum(),
            positive_counts=is_positive.sum(axis=0),
            positive_sums=factors.sum(axis=0, where=is_positive),
        )


def _check_factors(sampling: Sampling, factors: _FactorSums) -> None:
    """Refuse a column that is only a flag, and weights that are not on the sample's own scale."""
    pattern = quote(str(sampling.replicate_weights))
    sums = factors.positive_sums
    is_flag = (sums > 0) & (sums < _FLAG * factors.positive_counts)
    if is_flag.any() and not is_flag.all():
        name = sampling.replicate_columns[int(is_flag.argmax())]
        raise InputError(
            f"The column {quote(name)} matches {pattern}, but its values are far too small to be "
            "replicate weights. Give a pattern that leaves it out, such as 'rep[0-9]*'."
        )
    if factors.distance_from_one > _ASTRAY * factors.weight:
        sample = f"those in {quote(sampling.weights)}" if sampling.weights else "1"
        raise InputError(
            f"The weights in {pattern} do not average to {sample}. Give the "
            f"{option('sampling_weights')} that they were made from; or if they are only factors, "
            "multiply each by those."
        )


def find_replicate_scales(sampling: Sampling, blocks: Source[Block[Matrix]]) -> Array:
    """Return each replicate's multiplier, shape (replicates,), or refuse the method named."""
    method, _, number = str(sampling.replicates).partition(":")
    count = len(sampling.replicate_columns)
    if method == "scale":
        return np.full(count, float(number))
    if method == "jackknife":
        scales = _read_jackknife_scales(blocks)
    else:
        by_method = {
            "brr": 1 / count,
            "fay": 1 / (count * (1 - float(number or 0)) ** 2),
            "jk2": 1.0,
            "bootstrap": 1 / (count - 1),
            "sdr": 4 / count,
        }
        scales = np.full(count, by_method[method])
    least, most = _PLAUSIBLE.get(method, _PLAUSIBLE_OTHERWISE)
    if not least < (ratio := _find_median_variance(blocks, scales)) < most:
        likely = _guess_method(_find_median_variance(blocks, np.ones(count)), count)
        raise InputError(
            f"The weights in {quote(str(sampling.replicate_weights))} were not made by "
            f"{sampling.replicates}, which would multiply the standard errors by about "
            f"{ratio**0.5:.2g}. They look like {option('replicates', *likely)}. Check the "
            "survey's documentation; if it gives a multiplier C for the sum of squares, give "
            f"{option('replicates', 'scale:C')}."
        )
    return scales


def _read_jackknife_scales(blocks: Source[Block[Matrix]]) -> Array:
    """Return (n − 1)/n for each replicate, which drops one of the n clusters of its stratum."""
    weighted_scales, changes, (unchanged, factors) = blocks.reduce(_sum_jackknife_pattern)
    count = len(changes)
    if unchanged < factors / 4:  # a replicate leaves the weights of other strata exactly alone
        return np.asarray(1 - 1 / _count_calibrated_clusters(blocks))
    # A replicate may change none of the rows that are used, and then any multiplier will do.
    scales = np.divide(weighted_scales, changes, out=np.full(count, 0.5), where=changes > 0)
    clusters = np.rint(1 / (1 - scales.clip(0.5, 1 - 1 / count)))
    return np.asarray(1 - 1 / clusters)


def _count_calibrated_clusters(blocks: Source[Block[Matrix]]) -> Array:
    """Return the number of clusters in each replicate's stratum, where every weight changes.

    That is so with no strata, and also where each replicate was calibrated. In a stratum of n
    clusters, dropping either of two raises the other's weights by 1/(n − 1). So each cluster is
    given the n that best fits its mutual rises, by least squares.
    """
    sums, weights = blocks.reduce(_sum_factors_by_cluster)
    count, is_present = len(weights), weights > 0
    rises = np.full((count, count), np.nan)  # of a cluster, when another is dropped
    rises[is_present] = sums[is_present] / weights[is_present, None] - 1
    np.fill_diagonal(rises, -np.inf)
    mutual = np.fmin(rises, rises.T)[is_present]
    largest_first = -np.sort(-mutual, axis=1)[:, :-1]
    others = np.arange(1, count)  # in the stratum
    squares = np.sum(largest_first**2, axis=1, keepdims=True)
    misfits = squares - 2 * largest_first.cumsum(axis=1) / others + 1 / others
    with_strata, without_strata = misfits.min(axis=1).sum(), misfits[:, -1].sum()
    clusters = np.full(count, float(count))
    if with_strata >= (1 - _PLAINLY_UNSTRATIFIED) * without_strata or without_strata < _UNCHANGED:
        return clusters
    best = others[misfits.argmin(axis=1)] + 1
    is_doubtful = with_strata > (1 - _PLAINLY_STRATIFIED) * without_strata
    if is_doubtful and np.median(best) < _MANY_CLUSTERS:
        raise InputError(
            "These jackknife weights were calibrated, so they do not show whether there are "
            "strata. Give the multiplier C that the survey's documentation has for the sum of "
            f"squares, as {option('replicates', 'scale:C')}. With no strata, it is "
            f"{1 - 1 / count:.6g}."
        )
    clusters[:] = np.median(best)
    clusters[is_present] = best
    return clusters


def _sum_factors_by_cluster(block: Block[Matrix]) -> tuple[Array, Array]:
    """Return the weighted sums of the factors over the rows that each replicate drops, shape
    (replicates, replicates), and the weights of those rows."""
    factors = np.asarray(block.replicates)
    dropped_weights = (factors == 0) * block.w[:, None]
    return dropped_weights.T @ factors, dropped_weights.sum(axis=0)


def _sum_jackknife_pattern(block: Block[Matrix]) -> tuple[Array, Array, Array]:
    """Return, for each replicate, the sums behind a mean of the multipliers that its rows imply;
    and the counts of the factors that are 1, and of all the factors."""
    squares = (np.asarray(block.replicates) - 1) ** 2
    implied = 1 / squares.sum(axis=1).clip(_UNCHANGED)
    counts = np.array([np.count_nonzero(squares < _UNCHANGED**2), squares.size])
    return (block.w * implied) @ squares, block.w @ squares, counts


def _find_median_variance(blocks: Source[Block[Matrix]], scales: Array) -> float:
    """Return the median of Σ c (f − 1)², over the rows that were not sampled with certainty."""
    histogram = blocks.reduce(partial(_tally_variances, scales))
    return float(histogram.quantiles(np.array([0.5]))[0]) if len(histogram.bins[0]) else 0.0


def _tally_variances(scales: Array, block: Block[Matrix]) -> Histogram:
    squares = (np.asarray(block.replicates) - 1) ** 2
    variances = (squares @ scales)[squares.max(axis=1, initial=0) > _UNCHANGED**2]
    return Histogram.of(variances, np.ones((1, len(variances))), bounded=True)


def _guess_method(sum_of_squares: float, count: int) -> list[str]:
    """Return the methods whose `count` replicates would give a row this Σ (f − 1)²."""
    fay_factor = round(1 - (sum_of_squares / count) ** 0.5, 2)
    if fay_factor < 0.1:
        return ["brr", "bootstrap"]
    if 0.9 < sum_of_squares < 2.2:
        return ["jackknife"]
    return ["fay:0.5", "sdr"] if fay_factor == 0.5 else [f"fay:{fay_factor:g}"]
