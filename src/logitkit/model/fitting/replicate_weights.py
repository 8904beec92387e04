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
# A factor within this distance of 1 leaves a weight as it was.
_UNCHANGED = 1e-4
# The most by which a row's mean factor may differ from 1, on average over the rows.
_MAX_MEAN_DISTANCE = 0.3
# A column whose positive factors have a mean below this is an indicator, and not a weight.
_MIN_MEAN_FACTOR = 0.05
# The relative size below which an eigenvalue of the factors' Gram matrix adds nothing to its rank.
_RANK_TOLERANCE = 1e-9
# An uncalibrated jackknife within strata leaves at least this share of the factors at exactly 1.
_MIN_UNCHANGED_SHARE = 0.25
# Calibration blurs a jackknife's pattern. Strata are believed if they explain this share of how the
# factors vary between the clusters,
_PLAINLY_STRATIFIED = 0.8
# and are ruled out if they explain no more than this.
_PLAINLY_UNSTRATIFIED = 0.6
# With this many clusters in a stratum, doubt about the strata moves a standard error by under 3%.
_MANY_CLUSTERS = 20
# Weights with a Fay factor below this look like those of plain BRR, whose factor is 0.
_MIN_FAY_FACTOR = 0.1
# A jackknife's Σ (f − 1)² is n / (n − 1), from 1 to 2. This is that range with some slack.
_JACKKNIFE_SQUARES = (0.9, 2.2)


def describe_replicates(sampling: Sampling, blocks: Source[Block[Matrix]]) -> ReplicateVariance:
    """Return the variance between the replicates, or refuse columns that are not such weights."""
    factors = blocks.reduce(_FactorSums.of)
    _check_factors(sampling, factors)
    scales = find_replicate_scales(sampling, blocks)
    unstratified_scale = 1 - 1 / len(scales)  # strata have fewer clusters, and so smaller scales
    none = np.empty(0, int)
    return ReplicateVariance(
        sampling.design,
        keys=none,
        strata=none,
        sizes=none,
        used=int(np.linalg.matrix_rank(factors.gram, rtol=_RANK_TOLERANCE, hermitian=True)),
        scales=scales,
        is_stratified=sampling.replicates == "jackknife"
        and bool(scales.max() < unstratified_scale),
    )


class _FactorSums(NamedTuple):
    """Sums over the rows of the factors by which the replicates multiply their weights.

    Attributes:
        gram: FᵀF for the matrix F of the factors, shape (replicates, replicates).
        distance_from_one: The weighted sum of the distance of each row's mean factor from 1.
        weight: The sum of the rows' weights.
        positive_counts: The number of each replicate's factors above 0, shape (replicates,).
        positive_sums: The sum of those, shape (replicates,).
    """

    gram: Array
    distance_from_one: float
    weight: float
    positive_counts: Array
    positive_sums: Array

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
    is_flag = (sums > 0) & (sums < _MIN_MEAN_FACTOR * factors.positive_counts)
    if is_flag.any() and not is_flag.all():
        name = sampling.replicate_columns[int(is_flag.argmax())]
        raise InputError(
            f"The column {quote(name)} matches {pattern}, but its values are far too small to be "
            "replicate weights. Give a pattern that leaves it out, such as 'rep[0-9]*'."
        )
    if factors.distance_from_one > _MAX_MEAN_DISTANCE * factors.weight:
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
    ratio = _find_median_variance(blocks, scales)  # which is 1 under the right multipliers
    if not least < ratio < most:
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
    """Return (n − 1)/n for each replicate, which drops one of the n clusters of its stratum.

    The replicates that change a row are those of its stratum, and they share one multiplier c. As
    Σ c (f − 1)² = 1, each row implies c = 1 / Σ (f − 1)². A replicate takes the mean of what its
    rows imply, rounded to the nearest whole n between 2 and the number of replicates.
    """
    weighted_scales, changes, (unchanged, factor_count) = blocks.reduce(_sum_jackknife_pattern)
    count = len(changes)
    if unchanged < factor_count * _MIN_UNCHANGED_SHARE:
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
    count = len(weights)
    is_present = weights > 0  # whether the cluster that each replicate drops has any rows here
    # rises[i, j] is the relative rise in cluster i's weights when cluster j is dropped.
    rises = np.full((count, count), np.nan)
    rises[is_present] = sums[is_present] / weights[is_present, None] - 1
    np.fill_diagonal(rises, -np.inf)  # so that each cluster sorts last in its row, and is cut off
    mutual = np.fmin(rises, rises.T)[is_present]
    largest_first = -np.sort(-mutual, axis=1)[:, :-1]

    # With m others in its stratum, a cluster's m largest rises r should be 1/m and the rest 0. The
    # sum of squared errors is then Σ r² − 2 (the sum of the m largest) / m + 1/m.
    others = np.arange(1, count)
    squares = np.sum(largest_first**2, axis=1, keepdims=True)
    misfits = squares - 2 * largest_first.cumsum(axis=1) / others + 1 / others
    with_strata = misfits.min(axis=1).sum()
    without_strata = misfits[:, -1].sum()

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
    """Return the sums behind each replicate's mean of the multipliers that the rows imply.

    A row counts in that mean by w (f − 1)², so only the rows that the replicate changes count. The
    first two results are the mean's numerator and denominator, each of shape (replicates,). The
    third has the number of factors that are 1, and the number of all the factors.
    """
    squares = (np.asarray(block.replicates) - 1) ** 2
    implied = 1 / squares.sum(axis=1).clip(_UNCHANGED)
    counts = np.array([np.count_nonzero(squares < _UNCHANGED**2), squares.size])
    return (block.w * implied) @ squares, block.w @ squares, counts


def _find_median_variance(blocks: Source[Block[Matrix]], scales: Array) -> float:
    """Return the median of Σ c (f − 1)², over the rows that were not sampled with certainty."""
    histogram = blocks.reduce(partial(_tally_variances, scales))
    return float(histogram.quantiles(np.array([0.5]))[0]) if len(histogram.bins[0]) else 0.0


def _tally_variances(scales: Array, block: Block[Matrix]) -> Histogram:
    """Return a histogram of Σ c (f − 1)² over the rows that some replicate changes."""
    squares = (np.asarray(block.replicates) - 1) ** 2
    variances = (squares @ scales)[squares.max(axis=1, initial=0) > _UNCHANGED**2]
    return Histogram.of(variances, np.ones((1, len(variances))), bounded=True)


def _guess_method(sum_of_squares: float, count: int) -> list[str]:
    """Return the methods whose `count` replicates would give a row this Σ (f − 1)².

    Fay's method with the factor ρ has f = ρ or 2 − ρ, so that the sum is count × (1 − ρ)².
    """
    fay_factor = round(1 - (sum_of_squares / count) ** 0.5, 2)
    if fay_factor < _MIN_FAY_FACTOR:
        return ["brr", "bootstrap"]
    least, most = _JACKKNIFE_SQUARES
    if least < sum_of_squares < most:
        return ["jackknife"]
    return ["fay:0.5", "sdr"] if fay_factor == 0.5 else [f"fay:{fay_factor:g}"]
