"""Tail areas and quantiles. `df` is that of t or of F's denominator; None or infinity gives the
normal or χ².

The commonest need no SciPy, whose import would double a small fit's time.
"""

import math
from statistics import NormalDist

import numpy as np

from logitkit.engine.linalg import Array


def find_critical_value(level: float, df: float | None = None) -> float:
    """Return the value that leaves `level` between its negative and itself."""
    if df is None:
        return -NormalDist().inv_cdf((1 - level) / 2)
    from scipy.special import stdtrit

    return float(-stdtrit(df, (1 - level) / 2))


def compute_margins(se: Array, level: float, df: Array) -> Array:
    """Return half the width of each Wald interval, in the shape of `se`."""
    if np.isinf(df).all():
        return find_critical_value(level) * se
    from scipy.special import stdtrit

    return np.asarray(-stdtrit(df.clip(max=1e15), (1 - level) / 2) * se)


def compute_p_values(z: Array, df: Array | int | None = None) -> Array:
    """Return the p-values of these ratios of an estimate to its standard error."""
    if df is None or np.isinf(df).all():
        tails = [math.erfc(abs(v) / math.sqrt(2)) for v in z.ravel().tolist()]
        return np.array(tails).reshape(z.shape)
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(np.minimum(df, 1e15), -np.abs(z)))


def compute_joint_p(statistic: float, count: int, df: float | None = None) -> float:
    """Return the p-value of χ² on `count` degrees of freedom, or of F on `count` and `df`."""
    from scipy.special import chdtrc, fdtrc

    statistic = max(statistic, 0)
    return float(chdtrc(count, statistic) if df is None else fdtrc(count, df, statistic))
