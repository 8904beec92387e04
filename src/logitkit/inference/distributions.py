"""Tail areas and quantiles, without the cost of importing scipy.stats."""

import math
from statistics import NormalDist

import numpy as np

from logitkit.blocks import Array


def quantile(level: float) -> float:
    """The z that leaves `level` between −z and z."""
    return -NormalDist().inv_cdf((1 - level) / 2)


def two_sided(z: Array) -> Array:
    return np.array([math.erfc(abs(v) / math.sqrt(2)) for v in z.ravel().tolist()]).reshape(z.shape)


def chi_squared_tail(statistic: float, df: int) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(df, max(statistic, 0)))
