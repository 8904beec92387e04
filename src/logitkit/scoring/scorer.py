"""Score new rows: one result for each, in order, with a note where one is due."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from logitkit.blocks import Array
from logitkit.design.values import Values
from logitkit.errors import InputError
from logitkit.inference.distributions import quantile
from logitkit.inference.metrics import predicted
from logitkit.model import checks
from logitkit.model.checks import FlagCounts
from logitkit.model.equation import Equation, Scored
from logitkit.model.results import Results
from logitkit.scoring.reasons import reasons
from logitkit.spec import Scoring
from logitkit.spec.support import require
from logitkit.tables.table import Table


@dataclass(frozen=True)
class Scorer:
    equation: Equation
    threshold: float
    quantile: float | None
    explain: int | None

    @classmethod
    def of(cls, equation: Equation, results: Results, options: Scoring) -> "Scorer":
        require(
            equation.family_name,
            {"--threshold or costs": options.threshold is not None and not equation.binary},
        )
        if options.interval and (equation.root is None or np.isnan(results.coefficients.se).any()):
            raise InputError(
                "--interval needs a standard error for every term, which this model lacks. Fit "
                "it without a penalty, --solver gd or --no-covariance; or, if its summary "
                "withholds some, without robust errors."
            )
        z = quantile(options.level or results.level, results.df) if options.interval else None
        return cls(
            equation,
            0.5 if options.threshold is None else options.threshold,
            z,
            options.explain,
        )

    def probabilities(self, table: Table) -> tuple[Array, FlagCounts]:
        """(rows, classes), with NaN for a row that cannot be scored."""
        scored = self.equation.score(table)
        p = _spread(scored.fine, self.equation.family.probabilities(scored.z))
        return p.T, FlagCounts.of(scored.flags)

    def columns(self, table: Table) -> tuple[dict[str, Any], FlagCounts]:
        """The Arrow columns that `predict` adds."""
        scored, added = self.equation.score(table), {}
        for name, values, words in self._figures(scored):
            column = pa.array(
                _spread(scored.fine, values.astype(np.int32) if words else values),
                mask=~scored.fine,
            )
            added[name] = (
                pa.DictionaryArray.from_arrays(column, pa.array(words)) if words else column
            )
        added["note"] = pa.DictionaryArray.from_arrays(*checks.row_notes(scored.flags, len(table)))
        return added, FlagCounts.of(scored.flags)

    def _figures(self, scored: Scored) -> Iterator[tuple[str, Array, list[str]]]:
        """Each column's name, and its numbers or its codes into some words."""
        equation, p = self.equation, self.equation.family.probabilities(scored.z)
        figures = {"probability": p}
        if self.quantile:
            figures["lower"], figures["upper"] = equation.interval(
                scored.x, scored.z, self.quantile
            )
        for stem, by_class in figures.items():
            for name, values in zip(
                equation.class_columns(stem), by_class[equation.binary :], strict=True
            ):
                yield name, values, []
        yield "prediction", predicted(p, self.threshold), equation.classes
        if not self.explain:
            return
        why = reasons(equation, Values.of(scored.table), scored.x, scored.z, self.explain)
        if equation.by_class:
            yield "against", why.against, equation.classes
        yield from (("log_odds", why.log_odds, []), ("baseline", why.baseline, []))
        for k, (variable, part) in enumerate(zip(why.variables, why.parts, strict=True), 1):
            yield f"reason_{k}", variable, list(equation.inputs)
            yield f"reason_{k}_log_odds", part, []
        yield "other_reasons", why.rest, []


def _spread(fine: Array, values: Array) -> Array:
    """From the rows scored to all the rows."""
    if fine.all():
        return values
    full = np.full(
        (*values.shape[:-1], len(fine)), np.nan if values.dtype.kind == "f" else 0, values.dtype
    )
    full[..., fine] = values
    return full
