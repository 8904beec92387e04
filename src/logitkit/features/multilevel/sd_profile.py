"""The profile interval of a single random intercept's standard deviation σ.

σ is the fit's last parameter. Its profile deviance D(σ) is −2 × the log-likelihood, maximised over
the other parameters. The limits are where √(D(σ) − min D) reaches the normal critical value, or 0
if it stays below that all the way down.
"""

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

# The first trial of the lower limit is at most this share of the way from the estimate to 0.
_FARTHEST_FIRST_DROP = 0.8

# The profile is all but quadratic if the estimate is more than this many standard errors from 0.
_QUADRATIC_DISTANCE = 20

# The search for a limit ends with a step that is under this share of its distance from the
# estimate, and is not checked by another refit.
_LAST_STEP = 1e-4

# The same where the profile is all but quadratic, as a step then errs by about its cube.
_QUADRATIC_LAST_STEP = 0.04

# The minimum of the adjusted profile is sought up to this many standard errors above the estimate.
_SEARCH_STANDARD_ERRORS = 3

# That minimum is found to within 1 part in this many of the range that is searched.
_SEARCH_PARTS = 300

# The relative tolerance of the adjusted profile's limits.
_LIMIT_TOLERANCE = 1e-4


def profile_sd(
    optimum: Optimum, se: float, at_zero: float, level: float, is_adjusted: bool
) -> Limits:
    """Return the limits of σ, given its standard error. `at_zero` is the likelihood-ratio statistic
    for σ = 0. If `is_adjusted`, the limits come from the adjusted profile."""
    critical_value = find_critical_value(level)
    if is_adjusted:
        low, high = find_adjusted_sd_limits(optimum, se, critical_value)
    else:
        low, high = find_sd_limits(optimum, se, at_zero, critical_value)
    return keep_finite(low), keep_finite(high)


def find_sd_limits(
    optimum: Optimum, se: float, statistic_at_zero: float, critical_value: float
) -> tuple[float, float]:
    """Return the limits from the ordinary profile. A limit that is not found is NaN."""
    estimate = optimum.solution.theta[-1]
    selects_sd = np.eye(len(optimum.null))[-1]
    # Each search starts at Wald's limit, unless that is far off, as it is where σ is near 0.
    wald_margin = critical_value * se
    first_drop = min(wald_margin, _FARTHEST_FIRST_DROP * estimate)
    first_rise = min(wald_margin, 1 + estimate)
    is_quadratic = se < estimate / _QUADRATIC_DISTANCE
    search = partial(
        find_limits,
        optimum,
        selects_sd,
        quantile=critical_value,
        last_step=_QUADRATIC_LAST_STEP if is_quadratic else _LAST_STEP,
    )
    with progress.stage("profile of the standard deviation"):
        high = next(search(first=first_rise), nan)
        if statistic_at_zero <= critical_value**2:
            return 0.0, high
        # σ = 0 is rejected, so the limit is nearer than that. `above` is in multiples of `first`.
        low = next(search(first=-first_drop, above=estimate / first_drop), nan)
        return low, high


def find_adjusted_sd_limits(
    optimum: Optimum, se: float, critical_value: float
) -> tuple[float, float]:
    """Return the limits from Cox and Reid's (1987) adjusted profile. One not found is NaN.

    It adds log det(the other parameters' information) to the deviance, which allows for their being
    estimated, as REML does. Its minimum is usually above the estimate. The lower limit is kept from
    passing the estimate, so that the interval holds the figure that is reported.
    """
    from scipy.optimize import brentq, minimize_scalar

    estimate = optimum.solution.theta[-1]
    selects_sd = np.eye(len(optimum.null))[-1:]
    theta_by_sd = {estimate: optimum.solution.theta}

    @cache
    def compute_deviance(sd: float) -> float:
        """Return the adjusted deviance, but for a constant. The nearest fit so far is the start."""
        nearest_sd = min(theta_by_sd, key=lambda fitted_sd: abs(fitted_sd - sd))
        start = np.append(theta_by_sd[nearest_sd][:-1], sd)
        solution = minimise(
            optimum.objective, start, tolerance=REFIT_TOLERANCE, exact=True, fixed=selects_sd
        )
        theta_by_sd[sd] = solution.theta
        point = solution.point
        # This is the mean loss after the last Newton step, by the quadratic approximation.
        loss = point.loss + point.gradient @ solution.step / 2
        _, log_determinant = np.linalg.slogdet(np.asarray(point.hessian)[:-1, :-1])
        return float(2 * optimum.likelihood.weight * loss + log_determinant)

    # The second bound serves where the standard error is huge, as it is where σ is near 0.
    outer = estimate + min(_SEARCH_STANDARD_ERRORS * se, 2 + estimate)
    with progress.stage("profile of the standard deviation"):
        minimum = minimize_scalar(
            compute_deviance, bounds=(0, outer), options={"xatol": outer / _SEARCH_PARTS}
        )

        def compute_excess(sd: float) -> float:
            """Return a figure that is negative inside the interval, and 0 at its limits."""
            return float(np.sqrt(max(compute_deviance(sd) - minimum.fun, 0)) - critical_value)

        low = 0.0
        if compute_excess(0.0) > 0:
            low = brentq(compute_excess, 0, minimum.x, rtol=_LIMIT_TOLERANCE)
        low = min(low, estimate)

        # Double σ until the upper limit lies between `inner` and `outer`.
        inner = minimum.x
        while compute_excess(outer) < 0:
            inner = outer
            outer = 2 * outer
            if optimum.likelihood.is_diverging(np.append(theta_by_sd[inner][:-1], outer)):
                return low, nan
        return low, brentq(compute_excess, inner, outer, rtol=_LIMIT_TOLERANCE)
