"""The rows that a plot shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.errors import refuse_unknown
from logitkit.inference.training_pass import pass_over_rows
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.terms import Design
from logitkit.model.formula.variables import Number, Variable
from logitkit.model.preparation.reading import prepare_dataset
from logitkit.model.preparation.request import Request
from logitkit.model.preparation.training import Training
from logitkit.options.values import list_texts
from logitkit.output.plots.style import NotApplicable
from logitkit.tables.table import Table


@dataclass
class Sample:
    """`tables` has some of the `used` rows. `counts` has each category's, by class and level."""

    design: Design
    outcome: Outcome
    tables: list[Table]
    used: int
    counts: Mapping[str, Any]

    @staticmethod
    def of(data: Any, formula: str | None, y: Any, options: dict[str, Any]) -> "Sample":
        """Read as for a fit, which is not made. Naming a penalty lets a table be of any width."""
        request = Request.of(data, formula, y, options | {"penalty": "l2"}, ())
        if request.spec.features.binned:
            raise NotApplicable("This plot shows variables as they are, so leave out bins().")
        with prepare_dataset(request) as dataset:
            training = Training.of(dataset, request.spec.method, 1)
            seen = pass_over_rows(training, None)
        return Sample(
            training.design, dataset.outcome, seen.sample, dataset.tally.rows, seen.counts
        )

    @cached_property
    def ranked(self) -> list[Variable]:
        """The variables that vary, in the order to show them."""
        variables = self.design.variables.values()
        return [v for v in variables if not isinstance(v, Number) or v.low != v.high]

    def named(self, name: str) -> Variable:
        if name not in self.design.variables:
            raise refuse_unknown("variable", name, self.design.variables)
        return self.design.variables[name]

    def numbers(self, names: list[str] | None) -> list[Number]:
        """Those named, or the two that matter most, in the data's order."""
        if names is not None:
            chosen = list(map(self.named, list_texts(names)))
            if not 1 <= len(chosen) <= 2 or not all(isinstance(v, Number) for v in chosen):
                raise NotApplicable("Name one or two numeric variables as the features.")
            return [v for v in chosen if isinstance(v, Number)]
        varied = [v for v in self.ranked if isinstance(v, Number)]
        best = {v.name for v in ([v for v in varied if not v.binary] or varied)[:2]}
        return [number for number in self.design.numbers if number.name in best]

    def observed(self, variable: Number) -> Array:
        return np.concatenate([[], *(table.number(variable.name) for table in self.tables)])

    @cached_property
    def outcomes(self) -> Array:
        """Each sampled row's class, or for grouped trials its share of successes."""
        outcome = self.outcome
        if not self.tables:
            return np.empty(0)
        if not outcome.trials:
            return np.concatenate([outcome.codes(table) for table in self.tables])
        counts = np.hstack([outcome.counts(table) for table in self.tables])
        return np.asarray(counts[1] / counts.sum(axis=0))

    @property
    def sampled(self) -> str:
        shown, used = len(self.outcomes), self.used
        return (
            f"Showing {shown:,} of {used:,} rows, with more of any rare class."
            if 0 < shown < used
            else ""
        )
