"""Intervals for the standard deviations and the correlations of a grouping's random effects."""

import math
from itertools import combinations

import numpy as np

from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.engine.linalg import Array
from logitkit.features.multilevel.components import Limits, Slope
from logitkit.model.groupings import Grouping

_DIGITS = 12  # of a correlation, so that one on the boundary is exactly 1 or −1


class EffectCovariance:
    """The estimated covariance Σ = ΛΛᵀ of a group's effects, and its uncertainty."""

    def __init__(
        self, grouping: Grouping, entries: Array, root: Array | None, groups: int, level: float
    ) -> None:
        """`root` is that of the covariance of Λ's `entries`, or None if that is not valid."""
        self.grouping, self.groups, self.level = grouping, groups, level
        factor = grouping.build_factor(entries)
        self.covariance = factor @ factor.T
        # A root of the covariance of Σ's elements, (any, effects, effects), by dΣ = dΛ Λᵀ + Λ dΛᵀ.
        self.root = None
        if root is not None:
            first_term = np.tensordot(root, grouping.units, 1) @ factor.T
            self.root = first_term + first_term.swapaxes(1, 2)

    def describe_sd(self, effect: int) -> Slope:
        """Return one effect's standard deviation, with its limits.

        Over g groups, the variance of the groups' own estimates is (σ² + noise) χ²/g, on g − 1
        degrees of freedom. Its standard error is (σ² + noise) √(2/g), which tells how much noise
        there is. The limits that follow are exact for balanced, normal data. A variance of 0 has
        no standard error, and so no upper limit.
        """
        from scipy.special import chdtri

        variance = float(self.covariance[effect, effect])
        if self.root is None:
            return Slope(math.sqrt(variance), (None, None))
        if not variance:
            return Slope(0.0, (0.0, None))
        se = float(np.linalg.norm(self.root[:, effect, effect]))
        with_noise = max(se * math.sqrt(self.groups / 2), variance)
        quantiles = chdtri(self.groups - 1, np.array([1 - self.level, 1 + self.level]) / 2)
        variance_limits = variance + with_noise * (self.groups / quantiles - 1)
        low, high = np.sqrt(variance_limits.clip(0)).tolist()
        return Slope(math.sqrt(variance), (low, high))

    def describe_correlations(self) -> dict[str, tuple[float | None, Limits]]:
        """Return each correlation that the model has, with its limits, by its effects' names."""
        names = self.grouping.effects
        is_free = np.abs(self.grouping.units).sum(axis=0)  # above 0 where Λ has an entry
        return {
            f"{names[i]}:{names[j]}": self._describe_correlation(i, j)
            for i, j in combinations(range(len(names)), 2)
            if is_free[i] @ is_free[j]
        }

    def _describe_correlation(self, i: int, j: int) -> tuple[float | None, Limits]:
        """Return r = Σᵢⱼ/√(ΣᵢᵢΣⱼⱼ), with Wald's limits for Fisher's z = atanh r.

        By the delta method, dr = dΣᵢⱼ/√(ΣᵢᵢΣⱼⱼ) − r (dΣᵢᵢ/Σᵢᵢ + dΣⱼⱼ/Σⱼⱼ)/2, and dz = dr/(1 − r²).
        """
        first, second = self.covariance[i, i], self.covariance[j, j]
        if not first * second:
            return None, (None, None)
        scale = np.sqrt(first * second)
        r = round(float(self.covariance[i, j] / scale), _DIGITS)
        if self.root is None or abs(r) >= 1:
            return r, (None, None)
        relative_changes = self.root[:, i, i] / first + self.root[:, j, j] / second
        se_of_r = np.linalg.norm(self.root[:, i, j] / scale - r * relative_changes / 2)
        critical = find_critical_value(self.level, max(self.groups - 2, 1))
        z, margin = math.atanh(r), critical * float(se_of_r / (1 - r * r))
        return r, (math.tanh(z - margin), math.tanh(z + margin))
