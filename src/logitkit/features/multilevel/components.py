"""The variance components of a multilevel model, as they are saved."""

import math

from logitkit.model.estimates import Test
from logitkit.model.record import Record
from logitkit.model.results import Groups

Limits = tuple[float | None, float | None]
LOGISTIC_VARIANCE = math.pi**2 / 3  # of a row's own error, on the latent scale
_UPPER_QUARTILE = 0.6744897501960817  # of the standard normal distribution


class Integration(Record, frozen=True):
    """How a multilevel likelihood was worked out: by quadrature with so many `points` for each
    effect, or with 0 by expectation propagation."""

    points: int
    is_crossed: bool


class Slope(Record, frozen=True):
    """How much a slope varies between groups."""

    sd: float
    ci: tuple[float | None, float | None]


class Random(Record, frozen=True):
    """How much a grouping's effects vary."""

    sd: float  # of its intercepts
    ci: Limits
    icc: float  # its share of the latent variance
    median_odds_ratio: float  # between two of its groups
    test: Test  # against the model without it
    groups: Groups | None = None  # where there may be several groupings
    slopes: dict[str, Slope] = {}
    slope_tests: list[Test] = []
    correlations: dict[str, float | None] = {}  # by the names of two effects, as in "Intercept:x"
    correlation_ci: dict[str, Limits] = {}

    @staticmethod
    def icc_of(sd: float) -> float:
        """Return the correlation within a group, on the latent scale."""
        return sd**2 / (sd**2 + LOGISTIC_VARIANCE)

    @staticmethod
    def median_log_ratio_of(sd: float) -> float:
        """Return the median distance between the intercepts of two groups (Larsen and Merlo,
        2005)."""
        return math.sqrt(2) * _UPPER_QUARTILE * sd
