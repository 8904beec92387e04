"""Rao's score test of a fit against a larger model, which does not itself have to be fitted.

Let U be the larger model's score at the fit, I its information and V the variance of U. Let the
columns of F span the parameters that were fitted, and those of T the ones that are tested. The
*efficient* directions are what is left of T when it is projected off F:

    E = T − F (FᵀIF)⁻¹ FᵀIT.

The statistic is (EᵀU)ᵀ (EᵀVE)⁻¹ (EᵀU), and its degrees of freedom are the rank of E.
"""

from math import isnan, nan
from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.inference.hypotheses import make_hotelling_test, make_test
from logitkit.model.estimates import Test
from logitkit.model.fitting.estimate import Estimate

# A direction that keeps no more than this share of its information after the projection is already
# in the fitted model, and is not tested.
_MIN_INFORMATION = 1e-9
# There is no statistic unless the score's variance exceeds this in every efficient direction.
_MIN_VARIANCE = 1e-10
# Added to a direction's information, so that one with none does not divide by 0.
_TINY = 1e-300


class ScoreSums(NamedTuple):
    """A larger model's sums over the rows, at the smaller model's estimate.

    Attributes:
        score: U, shape (parameters,). Its sign does not matter.
        information: I, shape (parameters, parameters).
        variance: V, in the same shape. It is I under the model, or else a sandwich's (Boos, 1992).
        design_variance: A sandwich's variance of U, in the same shape, if V is the model's and is
            to have Rao and Scott's (1984) first-order correction. That is steadier than inverting
            the sandwich where events are rare.
    """

    score: Array
    information: Array
    variance: Array
    design_variance: Array | None = None


def run_score_test(
    name: str, sums: ScoreSums, fitted: Array, tested: Array, estimate: Estimate
) -> Test:
    """Return the score test. `fitted` is F and `tested` is T, each of shape (parameters, any)."""
    efficient = _find_efficient_directions(sums.information, fitted, tested)
    score = sums.score @ efficient
    variance = efficient.T @ sums.variance @ efficient
    count = len(score)
    statistic = nan
    if count and np.linalg.eigvalsh(variance)[0] > _MIN_VARIANCE:
        statistic = score @ np.linalg.solve(variance, score)

    covariance = estimate.covariance
    assert covariance is not None
    if sums.design_variance is not None and not isnan(statistic):
        design_variance = efficient.T @ sums.design_variance @ efficient
        mean_design_effect = np.linalg.solve(variance, design_variance).trace() / count
        df = covariance.df and covariance.df * count
        # The correction is never allowed to make the statistic larger.
        return make_test(name, count, statistic / max(mean_design_effect, 1), "Rao-Scott score", df)
    if covariance.sandwich:
        return make_hotelling_test(name, count, statistic, "robust score", covariance.df)
    return make_test(
        name, count, statistic / covariance.dispersion, "score", covariance.dispersion_df
    )


def _find_efficient_directions(information: Array, fitted: Array, tested: Array) -> Array:
    """Return a basis for E with EᵀIE equal to the identity, shape (parameters, rank)."""
    projection = np.linalg.lstsq(fitted.T @ information @ fitted, fitted.T @ information @ tested)[
        0
    ]
    # Each is scaled by its length before the projection, so the eigenvalues are shares of that.
    lengths = np.sqrt((tested * (information @ tested)).sum(axis=0) + _TINY)
    residuals = (tested - fitted @ projection) / lengths
    eigenvalues, eigenvectors = np.linalg.eigh(residuals.T @ information @ residuals)
    kept = eigenvalues > _MIN_INFORMATION
    return np.asarray(residuals @ eigenvectors[:, kept] / np.sqrt(eigenvalues[kept]))
