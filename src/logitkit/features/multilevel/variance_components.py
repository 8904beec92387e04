"""How much a mixed model's effects vary between its groups."""

import math
from itertools import combinations

import numpy as np

from logitkit.engine.covariance.distributions import compute_joint_p, find_critical_value
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.features.multilevel.sd_profile import find_adjusted_sd_limits, find_sd_limits
from logitkit.model.fitting.dispersion import Dispersion
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.formula.terms import INTERCEPT
from logitkit.model.groupings import Grouping
from logitkit.model.results import Random, Slope, Test, keep_finite

_MANY = 100  # groups, past which the profile needs no adjustment
Limits = tuple[float | None, float | None]


def compute_boundary_p(statistic: float, df: int) -> float:
    """Return the p-value of a likelihood ratio for parameters of which one is a variance. That is 0
    half of the time, so the statistic is χ² on df or df − 1 (Stram and Lee, 1994). With several
    variances, this errs on the safe side."""
    fewer = compute_joint_p(statistic, df - 1) if df > 1 else 0
    return (compute_joint_p(statistic, df) + fewer) / 2 if statistic else 1.0


def summarise_random_effects(
    estimate: Estimate,
    optimum: Optimum | None,
    level: float,
    conventional: bool,
    dispersion: Dispersion | None,
) -> dict[str, Random] | None:
    """Return the variation by the name of the grouping; None for a model with no random effects."""
    if (variation := estimate.variation) is None:
        return None
    layout, covariance = estimate.layout, estimate.covariance
    # The likelihood takes the groups as independent, and their counts as binomial.
    is_clustered = estimate.sandwich and estimate.sandwich.clusters
    is_overdispersed = dispersion and dispersion.is_beyond_chance
    is_valid = covariance and (conventional or not (is_clustered or is_overdispersed))
    root = layout.split(covariance.model_root).sds if covariance and is_valid else None
    kind = "penalised " * (estimate.method == "firth") + "likelihood ratio, on the boundary"
    found, total = {}, variation.variances.sum() + math.pi**2 / 3
    for j, (grouping, groups) in enumerate(zip(variation.groupings, variation.groups, strict=True)):
        test, *slope_tests = (
            Test(
                term or groups.name,
                df,
                gain,
                None if gain is None or not is_valid else compute_boundary_p(gain, df),
                kind,
            )
            for (place, term), (df, gain) in variation.gains.items()
            if place == j
        )
        spread = _Spread(grouping, layout.split(estimate.theta).sds, root, groups.count, level)
        slopes = {name: spread.describe_sd(k) for k, name in enumerate(grouping.effects)}
        intercept = slopes.pop(INTERCEPT, Slope(0.0, (None, None)))
        if optimum and root is not None and not variation.integration:
            is_adjusted = not conventional and groups.count <= _MANY
            intercept = Slope(intercept.sd, _profile(optimum, root, test, level, is_adjusted))
        correlations = spread.describe_correlations()
        found[groups.name] = Random(
            intercept.sd,
            intercept.ci,
            float(variation.variances[j] / total),
            math.exp(Random.median_log_ratio_of(intercept.sd)),
            test,
            groups if variation.integration else None,
            slopes,
            slope_tests,
            {pair: value for pair, (value, _) in correlations.items()},
            {pair: limits for pair, (_, limits) in correlations.items()},
        )
    return found


def _profile(optimum: Optimum, root: Array, test: Test, level: float, is_adjusted: bool) -> Limits:
    se, critical = float(np.linalg.norm(root)), find_critical_value(level)
    if is_adjusted:
        low, high = find_adjusted_sd_limits(optimum, se, critical)
    else:
        low, high = find_sd_limits(optimum, se, test.statistic or 0, critical)
    return keep_finite(low), keep_finite(high)


class _Spread:
    """The covariance of a group's effects, and a root of its estimate's own along the first
    axis."""

    def __init__(
        self, grouping: Grouping, sds: Array, root: Array | None, groups: int, level: float
    ) -> None:
        self.grouping, self.groups, self.level = grouping, groups, level
        factor = grouping.build_factor(sds)
        self.covariance, self.root = factor @ factor.T, None
        if root is not None:
            half = np.tensordot(root, grouping.units, 1) @ factor.T
            self.root = half + half.swapaxes(1, 2)

    def describe_sd(self, k: int) -> Slope:
        """The spread of the groups' own estimates is the variance plus their noise, times a χ². The
        standard error tells how much noise that is, and the limits are exact for balanced, normal
        data. A variance of 0 has no standard error, and so no upper limit."""
        from scipy.special import chdtri

        variance = float(self.covariance[k, k])
        if self.root is None or not variance:
            return Slope(math.sqrt(variance), (None if self.root is None else 0.0, None))
        whole = max(
            float(np.linalg.norm(self.root[:, k, k])) * math.sqrt(self.groups / 2), variance
        )
        quantiles = chdtri(self.groups - 1, np.array([1 - self.level, 1 + self.level]) / 2)
        low, high = np.sqrt((variance + whole * (self.groups / quantiles - 1)).clip(0)).tolist()
        return Slope(math.sqrt(variance), (low, high))

    def describe_correlations(self) -> dict[str, tuple[float | None, Limits]]:
        """Return each that is estimated, with Wald's limits on Fisher's scale."""
        names, free = self.grouping.effects, np.abs(self.grouping.units).sum(axis=0)
        found: dict[str, tuple[float | None, Limits]] = {}
        for i, j in combinations(range(len(names)), 2):
            if not free[i] @ free[j]:
                continue
            (a, b), pair = self.covariance.diagonal()[[i, j]], f"{names[i]}:{names[j]}"
            r = round(float(self.covariance[i, j] / np.sqrt(a * b)), 12) if a * b else None
            found[pair] = r, (None, None)
            if self.root is not None and r is not None and abs(r) < 1:
                own = self.root[:, i, i] / a + self.root[:, j, j] / b
                se = np.linalg.norm(self.root[:, i, j] / np.sqrt(a * b) - r * own / 2) / (1 - r * r)
                margin = find_critical_value(self.level, max(self.groups - 2, 1)) * float(se)
                found[pair] = (
                    r,
                    (math.tanh(math.atanh(r) - margin), math.tanh(math.atanh(r) + margin)),
                )
        return found
