"""The profile interval of a single random intercept's standard deviation."""

from functools import cache, partial
from math import nan

import numpy as np

from logitkit import progress
from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.newton import minimise
from logitkit.engine.optimize.profile import REFIT_TOLERANCE, find_limits
from logitkit.features.multilevel.components import Limits
from logitkit.model.record import keep_finite


def profile_sd(
    optimum: Optimum, se: float, at_zero: float, level: float, is_adjusted: bool
) -> Limits:
    """Return the limits of σ, given its standard error and the statistic for σ = 0."""
    critical = find_critical_value(level)
    if is_adjusted:
        low, high = find_adjusted_sd_limits(optimum, se, critical)
    else:
        low, high = find_sd_limits(optimum, se, at_zero, critical)
    return keep_finite(low), keep_finite(high)


def find_sd_limits(
    optimum: Optimum, se: float, at_zero: float, quantile: float
) -> tuple[float, float]:
    """Return the profile limits of a random intercept's standard deviation, whose statistic
    `at_zero` is known. A limit that is not found is NaN."""
    sd, last = optimum.solution.theta[-1], np.eye(len(optimum.null))[-1]
    down, up = min(quantile * se, 0.8 * sd), min(quantile * se, 1 + sd)
    # Where the profile is all but quadratic, one step errs by about its cube.
    find = partial(find_limits, optimum, last, last_step=0.04 if se < sd / 20 else 1e-4)
    with progress.stage("profile of the standard deviation"):
        high = next(find(up, quantile), nan)
        if at_zero <= quantile**2:
            return 0.0, high
        return next(find(-down, quantile, sd / down), nan), high


def find_adjusted_sd_limits(optimum: Optimum, se: float, quantile: float) -> tuple[float, float]:
    """Return the limits from Cox and Reid's (1987) adjusted profile, which allows for the fixed
    effects' being estimated, as REML does. A limit that is not found is NaN."""
    from scipy.optimize import brentq, minimize_scalar

    estimate, last = optimum.solution.theta[-1], np.eye(len(optimum.null))[-1:]
    fits = {estimate: optimum.solution.theta}

    @cache
    def compute_deviance(sd: float) -> float:
        start = np.append(fits[min(fits, key=lambda known: abs(known - sd))][:-1], sd)
        solution = minimise(
            optimum.objective, start, tolerance=REFIT_TOLERANCE, exact=True, fixed=last
        )
        point, fits[sd] = solution.point, solution.theta
        loss = point.loss + point.gradient @ solution.step / 2
        adjustment = np.linalg.slogdet(np.asarray(point.hessian)[:-1, :-1])[1]
        return float(2 * optimum.likelihood.weight * loss + adjustment)

    reach = estimate + min(3 * se, 2 + estimate)
    with progress.stage("profile of the standard deviation"):
        best = minimize_scalar(compute_deviance, bounds=(0, reach), options={"xatol": reach / 300})

        def compute_excess(sd: float) -> float:
            return float(np.sqrt(max(compute_deviance(sd) - best.fun, 0)) - quantile)

        low = brentq(compute_excess, 0, best.x, rtol=1e-4) if compute_excess(0.0) > 0 else 0.0
        inner = best.x
        while compute_excess(reach) < 0:
            inner, reach = reach, 2 * reach
            if optimum.likelihood.is_diverging(np.append(fits[inner][:-1], reach)):
                return min(low, estimate), nan
        return min(low, estimate), brentq(compute_excess, inner, reach, rtol=1e-4)
