"""The variance components of a multilevel model, as they are saved."""

import math

from logitkit.model.estimates import Test
from logitkit.model.record import Record
from logitkit.model.results import Groups

# The lower and the upper limit of a confidence interval. One that is not known is None.
Limits = tuple[float | None, float | None]

# The variance of the standard logistic distribution, which is a row's error on the latent scale.
LOGISTIC_VARIANCE = math.pi**2 / 3

# The upper quartile of the standard normal distribution, which is the median of its absolute value.
_UPPER_QUARTILE = 0.6744897501960817


class Integration(Record, frozen=True):
    """How the random effects were integrated out of a multilevel likelihood.

    Attributes:
        points: The quadrature's number of points for each effect, or 0 for expectation propagation.
        is_crossed: Whether there are several groupings, of which none contains all the others.
    """

    points: int
    is_crossed: bool


class Slope(Record, frozen=True):
    """How much a slope varies between groups."""

    sd: float  # the standard deviation of the groups' slopes
    ci: Limits  # its confidence limits


class Random(Record, frozen=True):
    """How much a grouping's effects vary.

    Attributes:
        sd: The standard deviation of its intercepts.
        ci: The confidence limits of that.
        icc: The share of the latent variance that is due to all of its effects.
        median_odds_ratio: The median odds ratio between two of its groups, the higher to the lower.
        test: The test against the model without its effects.
        groups: The counts of its groups. It is None in a model with just one random intercept.
        slopes: Each random slope, by its name.
        slope_tests: The tests against the models that each lack one term's random slopes.
        correlations: The correlation of two effects, by their names, as in "Intercept:x". It is
            None if either does not vary.
        correlation_ci: The confidence limits of those, by the same names.
    """

    sd: float
    ci: Limits
    icc: float
    median_odds_ratio: float
    test: Test
    groups: Groups | None = None
    slopes: dict[str, Slope] = {}
    slope_tests: list[Test] = []
    correlations: dict[str, float | None] = {}
    correlation_ci: dict[str, Limits] = {}

    @staticmethod
    def icc_of(sd: float) -> float:
        """Return the correlation within a group, on the latent scale."""
        return sd**2 / (sd**2 + LOGISTIC_VARIANCE)

    @staticmethod
    def median_log_ratio_of(sd: float) -> float:
        """Return the median distance between the intercepts of two groups (Larsen and Merlo,
        2005). Their difference is normal, with the standard deviation √2 × `sd`."""
        return math.sqrt(2) * _UPPER_QUARTILE * sd
