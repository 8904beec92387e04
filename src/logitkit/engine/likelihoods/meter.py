"""The count of a solver's work, which can be limited and is shown as progress.

Work is counted in *passes* over the rows. An evaluation of the loss and its derivatives is a pass,
and so is a product with the Hessian or a sweep of a coordinate method. Work on some of the rows, or
some of the columns, counts by the share of the stored values that it reads.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil, inf

from logitkit import progress


@dataclass(eq=False)
class Meter:
    """The passes that have been made over one problem's rows, or over parts of them.

    Attributes:
        size: The count of the numbers that one whole pass reads.
        passes: The passes so far.
        limit: The value of `passes` at which a solver must stop.
    """

    size: int = 1
    passes: float = 0.0
    limit: float = inf

    def count(self, values_read: float) -> None:
        """Add work that has read this many of the stored numbers."""
        self.passes += values_read / self.size

    @contextmanager
    def allow(self, passes: float) -> Iterator[None]:
        """Count the work inside from 0, and limit it to this many passes."""
        self.passes, self.limit = 0.0, passes
        try:
            yield
        finally:
            self.limit = inf

    @property
    def whole_passes(self) -> int:
        """Return the passes so far, rounded up."""
        return ceil(self.passes)

    @property
    def is_spent(self) -> bool:
        """Return whether the limit has been reached."""
        return self.passes >= self.limit

    def must_stop(self, losses: list[float]) -> bool:
        """Report a solver's progress, and return whether it has used up its passes.

        `losses` has the objective at the start and after each step. Unless no pass at all is
        allowed, a solver may take one step, so that a loop of short warm starts makes progress.
        """
        self.report(f"objective {losses[-1]:.10g}")
        return self.is_spent and (len(losses) > 1 or self.limit == 0)

    def report(self, state: str) -> None:
        """Show the passes so far, with these words on the state of the fit."""
        progress.report(f"pass {self.whole_passes}, {state}")
