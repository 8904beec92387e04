"""What a rule for small-sample degrees of freedom must say."""

from typing import Protocol, Self

from logitkit.engine.linalg import Array


class DegreesOfFreedomRule(Protocol):
    """Gives each figure of a fit its own degrees of freedom."""

    def compute_df(self, functions: Array) -> float:
        """Return the degrees of freedom of some linear functions, (functions, parameters)."""

    def for_averages(self) -> Self:
        """Return the rule for means over the rows, such as marginal effects and risks."""
