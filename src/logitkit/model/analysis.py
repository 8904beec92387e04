"""A fit as the summary, the plots and the report read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.engine.penalties.penalized import Penalised
from logitkit.model.equation import Equation
from logitkit.model.performance import Performance
from logitkit.model.results import Results, Rows
from logitkit.tables.table import Table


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


class Learning(NamedTuple):
    """Gradient descent at some of its `steps`: its own parameters, (steps, parameters), which have
    `names`, and the design's `coefficients`, (steps, predictors, columns). `goal` is the optimum.
    The `objective` is of a copy of the rows, or of some if it `is_sampled`."""

    steps: Array
    thetas: Array
    coefficients: Array
    goal: Array | None
    names: list[str]
    objective: Penalised
    is_sampled: bool


class Described(NamedTuple):
    """A variable, in a column for each class and one for all. With `levels`, `figures` counts the
    people at each, and `shares` is weighted. Else it has the mean, the standard deviation and the
    three quartiles."""

    name: str
    levels: list[str] | None
    figures: Array
    shares: Array | None
    gaps: Array
    dated: bool
    smd: float | None  # the standardised difference between the classes


class Baseline(NamedTuple):
    """The sample, in the `groups` of the column `by`, if any. `people` counts each, then all."""

    by: str | None
    groups: list[str]
    people: Array
    variables: list[Described]
    rows: Rows
    where: str | None
    sampling_weights: str | None
    labels: dict[str, str]
    notes: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """Beside what is saved, it holds what only pictures need, all of it copied.

    `ranks` has the log-odds of each of the family's two-way splits, weighted by the rows on either
    side of it, and `held_out` the same from the folds. `sample` has a few thousand of the rows
    used.
    """

    equation: Equation
    results: Results
    costs: Array
    ranks: tuple[Histogram, ...]
    sample: list[Table]
    path: Path | None
    root: Array | None  # of the reported estimates' covariance
    first_class: Array | None  # its own coefficients, under a multinomial penalty
    held_out: tuple[Histogram, ...]
    baseline: Baseline | None
    learning: Learning | None = None
    points: Histogram | None = None  # of a scorecard, by outcome

    @classmethod
    def of(cls, subject: Any) -> Any:
        """Return a saved model as an analysis with no rows, and anything else as it is."""
        if isinstance(subject, Analysis) or not isinstance(
            getattr(subject, "results", None), Results
        ):
            return subject
        return cls(
            subject.equation, subject.results, np.empty(0), (), [], None, None, None, (), None
        )


@dataclass(frozen=True, eq=False, repr=False)
class Evaluated:
    """A model on new rows."""

    equation: Equation
    results: Performance
    ranks: tuple[Histogram, ...]
    points: Histogram | None = None
