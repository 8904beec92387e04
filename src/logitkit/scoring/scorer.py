"""Score new rows: one result for each, in order, with a note where one is due."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from logitkit.blocks import Array
from logitkit.design.values import Values, columns
from logitkit.errors import InputError
from logitkit.inference.distributions import normal_quantile
from logitkit.inference.metrics import predicted
from logitkit.model import checks
from logitkit.model.checks import Flag, FlagCounts
from logitkit.model.equation import Equation
from logitkit.model.reasons import reasons
from logitkit.model.results import Results
from logitkit.objective.rows import probabilities
from logitkit.spec import Scoring
from logitkit.tables.table import Table


@dataclass(frozen=True)
class Scorer:
    equation: Equation
    threshold: float
    quantile: float | None
    explain: int | None

    @classmethod
    def of(cls, equation: Equation, results: Results, options: Scoring) -> "Scorer":
        if options.threshold is not None and not equation.binary:
            raise InputError(
                "--threshold needs two classes. With more, the likeliest is predicted."
            )
        if options.interval and (equation.root is None or np.isnan(results.coefficients.se).any()):
            raise InputError(
                "--interval needs a standard error for every term, which this model lacks. Fit "
                "it without a penalty, --solver gd or --no-covariance; or, if its summary "
                "withholds some, without robust errors."
            )
        quantile = normal_quantile(options.level or results.level) if options.interval else None
        return cls(
            equation,
            0.5 if options.threshold is None else options.threshold,
            quantile,
            options.explain,
        )

    def probabilities(self, table: Table) -> tuple[Array, FlagCounts]:
        """(rows, classes), with NaN for a row that cannot be scored."""
        scored = _Scored.of(self.equation, table)
        return scored.spread(probabilities(scored.z)).T, FlagCounts.of(scored.flags)

    def columns(self, table: Table) -> tuple[dict[str, Any], FlagCounts]:
        scored = _Scored.of(self.equation, table)
        added = dict(self._figures(scored))
        codes, notes = checks.row_notes(scored.flags, len(table))
        return added | {"note": pa.DictionaryArray.from_arrays(codes, notes)}, FlagCounts.of(
            scored.flags
        )

    def _figures(self, scored: "_Scored") -> Iterator[tuple[str, Any]]:
        equation, p = self.equation, probabilities(scored.z)
        figures = {"probability": p}
        if self.quantile:
            figures["lower"], figures["upper"] = equation.interval(
                scored.x, scored.z, self.quantile
            )
        for stem, by_class in figures.items():
            yield from zip(
                equation.class_columns(stem),
                map(scored.numbers, by_class[equation.binary :]),
                strict=True,
            )
        yield "prediction", scored.labels(predicted(p, self.threshold), equation.classes)
        if not self.explain:
            return
        why = reasons(equation, scored.values, scored.x, scored.z, self.explain)
        if not equation.binary:
            yield "against", scored.labels(why.against, equation.classes)
        yield from (
            ("log_odds", scored.numbers(why.log_odds)),
            ("baseline", scored.numbers(why.baseline)),
        )
        for k, (variable, part) in enumerate(zip(why.variables, why.parts, strict=True), 1):
            yield f"reason_{k}", scored.labels(variable, list(equation.inputs))
            yield f"reason_{k}_log_odds", scored.numbers(part)
        yield "other_reasons", scored.numbers(why.rest)


class _Scored(NamedTuple):
    """The rows that are `fine` to score, and the flags on all the rows."""

    flags: list[Flag]
    fine: Array
    values: Values
    x: Any
    z: Array

    @classmethod
    def of(cls, equation: Equation, table: Table, known: list[Flag] | None = None) -> "_Scored":
        flags = checks.flags(equation.design, table) if known is None else known
        fine = checks.scorable(flags, len(table))
        values = Values.of(table if fine.all() else table.take(np.flatnonzero(fine)))
        x = columns(equation.design, values)
        z = equation.log_odds(values, x)
        if (overflowed := ~np.isfinite(z).all(axis=0)).any():
            flag = Flag(checks.TOO_LARGE, "a term", np.flatnonzero(fine)[overflowed])
            return cls.of(equation, table, [*flags, flag])
        return cls(flags, fine, values, x, z)

    def spread(self, values: Array, blank: float = np.nan) -> Array:
        if self.fine.all():
            return values
        full = np.full((*values.shape[:-1], len(self.fine)), blank, values.dtype)
        full[..., self.fine] = values
        return full

    def numbers(self, values: Array) -> Any:
        return pa.array(self.spread(values), mask=~self.fine)

    def labels(self, codes: Array, words: list[str]) -> Any:
        indices = pa.array(self.spread(codes.astype(np.int32), 0), mask=~self.fine)
        return pa.DictionaryArray.from_arrays(indices, pa.array(words, "string"))
