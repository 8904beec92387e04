"""The named blocks of a parameter vector, in their order."""

from typing import NamedTuple

from logitkit.engine.linalg import Array
from logitkit.engine.responses import Response


class Parameters(NamedTuple):
    """A parameter vector, or a stack of them, split by meaning. The last two blocks may be empty.

    Attributes:
        coefficients: Each linear predictor's coefficients, shape (…, predictors, columns).
        thresholds: An ordinal response's thresholds, shape (…, thresholds).
        sds: The entries of the Cholesky factor of the random effects' covariance, shape
            (…, entries). For one random intercept, that is its standard deviation.
    """

    coefficients: Array
    thresholds: Array
    sds: Array

    @classmethod
    def split(cls, theta: Array, response: Response, random_effects: int = 0) -> "Parameters":
        """Return views of the blocks along the last axis of `theta`."""
        sds_start = theta.shape[-1] - random_effects
        thresholds_start = sds_start - len(response.thresholds)
        return cls(
            theta[..., :thresholds_start].reshape(*theta.shape[:-1], response.predictors, -1),
            theta[..., thresholds_start:sds_start],
            theta[..., sds_start:],
        )
