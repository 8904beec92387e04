"""The multiplier of each replicate's squared deviation, and the check that the weights bear it out.

Let f be the factor by which a replicate multiplies a row's weight, and c that replicate's
multiplier. Every method makes Σ c (f − 1)² equal to 1 for every row, or the variance of a total
would be biased (Fay, 1989). That identity gives a jackknife's multipliers, and exposes weights that
were made by another method than the one named.
"""

from functools import partial

import numpy as np

from logitkit.data.block import Block
from logitkit.data.source import Source
from logitkit.errors import InputError, quote
from logitkit.linalg import Array
from logitkit.linalg.histogram import Histogram
from logitkit.linalg.matrix import Matrix
from logitkit.spec import Sampling

# The range of the median row's Σ c (f − 1)². Calibration raises it, most of all in the American
# Community Survey, and a bootstrap's weights may hold a finite population correction.
_PLAUSIBLE = {"sdr": (0.6, 3.0), "bootstrap": (0.3, 3.0)}
_PLAUSIBLE_OTHERWISE = (0.6, 1.6)
_UNCHANGED = 1e-4  # the distance from 1 within which a factor leaves a weight as it was
_FEW_CLUSTERS = 10  # in a stratum, whose count can be read even from calibrated weights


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
            f"{ratio**0.5:.2g}. They look like --replicates {likely}. Check the survey's "
            "documentation; if it gives a multiplier C for the sum of squares, give --replicates "
            "scale:C."
        )
    return scales


def _read_jackknife_scales(blocks: Source[Block[Matrix]]) -> Array:
    """Return (n − 1)/n for each replicate, which drops one of the n clusters of its stratum."""
    weighted_scales, changes, unchanged_share = blocks.reduce(_sum_jackknife_pattern)
    count = len(changes)
    # A replicate may change none of the rows that are used, and then any multiplier will do.
    scales = np.divide(weighted_scales, changes, out=np.full(count, 0.5), where=changes > 0)
    clusters = np.rint(1 / (1 - scales.clip(0.5, 1 - 1 / count)))
    has_strata = unchanged_share[0] > unchanged_share[1] / 4
    if not has_strata and np.median(clusters) > _FEW_CLUSTERS:
        clusters[:] = count
    return np.asarray(1 - 1 / clusters)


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


def _guess_method(sum_of_squares: float, count: int) -> str:
    """Return the method whose `count` replicates would give a row this Σ (f − 1)²."""
    fay_factor = round(1 - (sum_of_squares / count) ** 0.5, 2)
    if fay_factor < 0.1:
        return "brr or bootstrap"
    if 0.9 < sum_of_squares < 2.2:
        return "jackknife"
    return "fay:0.5 or sdr" if fay_factor == 0.5 else f"fay:{fay_factor:g}"
