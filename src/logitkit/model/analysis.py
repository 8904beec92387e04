"""A fit as the summary, the plots and the report read it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.model.equation import Equation
from logitkit.model.performance import Performance
from logitkit.model.results import Results
from logitkit.tables.table import Table

Attachment = TypeVar("Attachment")


@dataclass(frozen=True, eq=False)
class Path:
    """Penalised estimates along strengths: (strengths, terms), or for several classes
    (strengths, classes − 1, terms)."""

    strengths: Array
    names: Sequence[str]
    estimates: Array
    converged: Array
    first_class: Array  # its own coefficients at each strength, under a multinomial penalty

    @cached_property
    def terms(self) -> list[str]:
        return list(self.names)


class CostRemark(NamedTuple):
    """What to show beside the costs of a solver that may stop short of the optimum."""

    text: str
    optimal_cost: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """What is saved of a fit, and beside it what only its pictures need. It shares no rows with the
    user's data."""

    equation: Equation
    results: Results
    costs: Array = field(default_factory=lambda: np.empty(0))  # the objective at each step
    # For each of the family's two-way splits, the log-odds of the rows on either side of it.
    ranks: tuple[Histogram, ...] = ()
    held_out: tuple[Histogram, ...] = ()  # the same from the folds
    sample: list[Table] = field(default_factory=list)  # a few thousand of the rows used
    path: Path | None = None  # of a penalised fit
    root: Array | None = None  # of the reported estimates' covariance
    first_class: Array | None = None  # its own coefficients, under a multinomial penalty
    points: Histogram | None = None  # the rows' scores by outcome, for a model in points
    attachments: tuple[object, ...] = ()  # whatever a feature keeps, and does not save

    def attach(self, attachment: object) -> "Analysis":
        """Return the analysis with one more thing that a feature keeps."""
        return replace(self, attachments=(*self.attachments, attachment))

    def get_attachment(self, kind: type[Attachment]) -> Attachment | None:
        """Return what a feature keeps of this kind, if it kept any."""
        return next((each for each in self.attachments if isinstance(each, kind)), None)

    @classmethod
    def of(cls, subject: Any) -> Any:
        """Return a saved model as an analysis with no rows, and anything else as it is."""
        if isinstance(subject, Analysis) or not isinstance(
            getattr(subject, "results", None), Results
        ):
            return subject
        return cls(subject.equation, subject.results)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluated:
    """A model on new rows."""

    equation: Equation
    results: Performance
    ranks: tuple[Histogram, ...]
    points: Histogram | None = None
