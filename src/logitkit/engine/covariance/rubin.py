"""Rubin's (1987) rules, and the joint tests and degrees of freedom that go with them."""

from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array


class Spread(NamedTuple):
    """`values`, (figures,), and R, (any, figures), where RᵀR is their covariance. The
    `jacobian`, (figures, parameters), is for small-sample degrees of freedom."""

    values: Array
    root: Array
    jacobian: Array | None = None


def pool(each: list[Spread], chief: int = 0) -> Spread:
    """Return the mean over m imputations, with the total variance W + (1 + 1/m) B. The root's last
    m rows are the part between the imputations, and the Jacobian is the `chief` one's."""
    values, m = np.array([spread.values for spread in each]), len(each)
    within = [spread.root / np.sqrt(m) for spread in each]
    between = (values - values.mean(axis=0)) * np.sqrt((1 + 1 / m) / (m - 1))
    return Spread(values.mean(axis=0), np.vstack([*within, between]), each[chief].jacobian)


def compute_between_share(root: Array, m: int) -> Array:
    """Return the share of each figure's variance that is between imputations, (figures,)."""
    squares = root**2
    return np.asarray(squares[-m:].sum(axis=0) / (squares.sum(axis=0) + 1e-300))


def compute_df(share: Array, between_df: float, complete_df: Array | float) -> Array:
    """Return Barnard and Rubin's (1999) degrees of freedom, in the shape of `share`."""
    observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - share)
    return np.asarray(1 / (share**2 / between_df + 1 / np.maximum(observed_df, 1e-3)))


def compute_fmi(root: Array, m: int, complete_df: float) -> Array:
    """Return each figure's fraction of missing information, shape (figures,)."""
    share = compute_between_share(root, m)
    return np.asarray(share + (1 - share) * 2 / (compute_df(share, m - 1, complete_df) + 3))


def compute_d1(pooled: Spread, m: int, complete_df: float) -> tuple[float, float]:
    """Return Li, Raghunathan and Rubin's (1991) F statistic for all the figures being 0, and its
    denominator's degrees of freedom, which are capped as Barnard and Rubin's are."""
    count = len(pooled.values)
    whitening = np.linalg.inv(np.linalg.qr(pooled.root[:-m], mode="r"))
    increase = np.sum((pooled.root[-m:] @ whitening) ** 2) / count  # relative, in the variance
    statistic = np.sum((pooled.values @ whitening) ** 2) / (count * (1 + increase))
    t = count * (m - 1)
    between_df = t * (1 + 1 / count) / 2
    if count > 1 and t > 4:
        between_df = (4 * increase**2 + (t - 4) * (increase + 1 - 2 / t) ** 2) / (1 + increase) ** 2
    df = compute_df(np.array(increase / (1 + increase)), between_df, complete_df)
    return float(statistic), float(df)


def compute_d2(statistics: Array, count: int) -> tuple[float, float]:
    """Return Li, Meng, Raghunathan and Rubin's (1991) F statistic and its denominator's degrees of
    freedom, from each imputation's χ² statistic on `count` degrees of freedom."""
    m = len(statistics)
    increase = (1 + 1 / m) * np.sqrt(statistics).var(ddof=1) + 1e-9
    statistic = (statistics.mean() / count - increase * (m + 1) / (m - 1)) / (1 + increase)
    df = count ** (-3 / m) * (m - 1) * (1 + 1 / increase) ** 2
    return max(float(statistic), 0.0), min(float(df), 1e9)
