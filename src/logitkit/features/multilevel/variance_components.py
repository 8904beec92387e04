"""Intervals for the standard deviations and the correlations of a grouping's random effects."""

import math
from itertools import combinations

import numpy as np

from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.engine.linalg import Array
from logitkit.features.multilevel.components import Limits, Slope
from logitkit.model.groupings import Grouping

# A correlation is rounded to this many decimals, so that one on the boundary is exactly 1 or −1.
_CORRELATION_DECIMALS = 12


def compute_element_root(factor: Array, factor_root: Array) -> Array:
    """Return a root of the covariance of the elements of Σ = ΛΛᵀ, from Λ and a root of that of its
    own elements. Both roots have the shape (any, effects, effects).

    By the delta method, dΣ = dΛ Λᵀ + Λ dΛᵀ, where each row of the `factor_root` gives one dΛ.
    """
    first_term = factor_root @ factor.T
    return np.asarray(first_term + first_term.swapaxes(1, 2))


def pool_element_roots(factors: list[Array], roots: list[Array]) -> Array:
    """Return the root for Σ's elements by Rubin's rules, from Λ and that root in each imputation.

    A variance that is estimated as 0 has no standard error, which does not make it certain. So the
    variance within imputations is the mean over just those in which the effects vary.
    """
    covariances = np.array([factor @ factor.T for factor in factors])
    varies = np.einsum("mii->mi", covariances) > 0
    informative = (varies[:, :, None] & varies[:, None, :]).sum(axis=0)
    within = np.concatenate(roots) / np.sqrt(np.maximum(informative, 1))
    m = len(factors)
    between = (covariances - covariances.mean(axis=0)) * math.sqrt((1 + 1 / m) / (m - 1))
    return np.concatenate([within, between])


class EffectCovariance:
    """The estimated covariance Σ = ΛΛᵀ of a group's effects, and its uncertainty.

    Attributes:
        grouping: The grouping whose effects they are.
        group_count: Its number of groups.
        level: The confidence level of the intervals.
        covariance: Σ, shape (effects, effects).
        root: A root of the covariance of Σ's elements, shape (any, effects, effects), so that the
            standard error of Σᵢⱼ is the length of root[:, i, j]. It is None if there is none.
    """

    def __init__(
        self, grouping: Grouping, entries: Array, root: Array | None, group_count: int, level: float
    ) -> None:
        """`entries` are those of Λ."""
        self.grouping = grouping
        self.group_count = group_count
        self.level = level
        factor = grouping.build_factor(entries)
        self.covariance = factor @ factor.T
        self.root = root

    def describe_sd(self, effect: int) -> Slope:
        """Return one effect's standard deviation, with its limits.

        Over g groups, the variance of the groups' own estimates is (σ² + noise) χ²/g, on g − 1
        degrees of freedom. Its standard error is (σ² + noise) √(2/g), which tells how much noise
        there is. The limits of σ² + noise are its estimate times g over the quantiles of χ², and
        the noise is then taken off again. They are exact for balanced, normal data. A variance of 0
        has no standard error, and so no upper limit.
        """
        from scipy.special import chdtri

        variance = float(self.covariance[effect, effect])
        if self.root is None:
            return Slope(math.sqrt(variance), (None, None))
        if not variance:
            return Slope(0.0, (0.0, None))
        se = float(np.linalg.norm(self.root[:, effect, effect]))
        variance_with_noise = max(se * math.sqrt(self.group_count / 2), variance)
        quantiles = chdtri(self.group_count - 1, np.array([1 - self.level, 1 + self.level]) / 2)
        variance_limits = variance + variance_with_noise * (self.group_count / quantiles - 1)
        low, high = np.sqrt(variance_limits.clip(0)).tolist()
        return Slope(math.sqrt(variance), (low, high))

    def describe_correlations(self) -> dict[str, tuple[float | None, Limits]]:
        """Return each correlation that the model has, with its limits, by its effects' names."""
        names = self.grouping.effects
        # This is above 0 where Λ has a free entry. Two effects can be correlated only if their rows
        # of Λ have one in the same column.
        free_entries = np.abs(self.grouping.units).sum(axis=0)
        return {
            f"{names[i]}:{names[j]}": self._describe_correlation(i, j)
            for i, j in combinations(range(len(names)), 2)
            if free_entries[i] @ free_entries[j]
        }

    def _describe_correlation(self, i: int, j: int) -> tuple[float | None, Limits]:
        """Return r = Σᵢⱼ/√(ΣᵢᵢΣⱼⱼ), with Wald's limits for Fisher's z = atanh r.

        By the delta method, dr = dΣᵢⱼ/√(ΣᵢᵢΣⱼⱼ) − r (dΣᵢᵢ/Σᵢᵢ + dΣⱼⱼ/Σⱼⱼ)/2, and dz = dr/(1 − r²).
        As for a sample correlation, the critical value is Student's t on the groups less 2.
        """
        variance_i = self.covariance[i, i]
        variance_j = self.covariance[j, j]
        if not variance_i * variance_j:
            return None, (None, None)
        sd_product = np.sqrt(variance_i * variance_j)
        r = round(float(self.covariance[i, j] / sd_product), _CORRELATION_DECIMALS)
        if self.root is None or abs(r) >= 1:
            return r, (None, None)
        relative_changes = self.root[:, i, i] / variance_i + self.root[:, j, j] / variance_j
        se_of_r = np.linalg.norm(self.root[:, i, j] / sd_product - r * relative_changes / 2)
        se_of_z = float(se_of_r / (1 - r * r))
        margin = find_critical_value(self.level, max(self.group_count - 2, 1)) * se_of_z
        z = math.atanh(r)
        return r, (math.tanh(z - margin), math.tanh(z + margin))
