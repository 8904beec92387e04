"""Score new rows: one result for each, in order, with a note where one is due."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.engine.linalg import Array
from logitkit.errors import InputError
from logitkit.inference.metrics.scores import classify
from logitkit.inference.predict.new_rows import NewRows
from logitkit.inference.predict.reasons import explain_rows
from logitkit.inference.predict.sets import SetTotals
from logitkit.messages import option
from logitkit.model import checks
from logitkit.model.checks import Flag, FlagCounts
from logitkit.model.equation import Equation, Scored
from logitkit.model.formula.units import hash_groups
from logitkit.model.formula.values import Values
from logitkit.model.points import Points
from logitkit.model.results import Results
from logitkit.options import Scoring
from logitkit.tables.io.cells import Part
from logitkit.tables.table import Table


@dataclass(frozen=True)
class Scorer:
    equation: Equation
    threshold: float
    quantile: float | None
    explain: int | None
    adverse: bool
    card: Points | None
    sets: SetTotals | None = None

    @classmethod
    def of(
        cls, equation: Equation, results: Results, options: Scoring, card: Points | None = None
    ) -> "Scorer":
        """Return the scorer for these options, which adds the points of any `card`."""
        equation.require("threshold", options.threshold is not None)
        equation.require("interval", options.interval)
        equation.require("explain", options.explain)
        equation.require("adverse", options.adverse)
        if options.interval and (equation.root is None or np.isnan(results.coefficients.se).any()):
            raise InputError(
                f"{option('interval', True)} needs a standard error for every term, which this "
                f"model lacks. Fit it without a penalty, bins(), {option('missing', 'impute')}, "
                f"{option('solver', 'gd')} or {option('covariance', False)}; or, if its summary "
                "withholds some, without robust standard errors."
            )
        z = (
            find_critical_value(options.level or results.level, results.uncertainty.df)
            if options.interval
            else None
        )
        return cls(
            equation,
            0.5 if options.threshold is None else options.threshold,
            z,
            options.explain,
            options.adverse,
            card,
        )

    def on(self, new: NewRows) -> "Scorer":
        """Ready for these rows. Matched sets take a first pass, as their rows may lie anywhere."""
        equation, typed = self.equation, new.typed
        if not equation.sampling.matched:
            return self

        def totals(part: Part) -> SetTotals:
            scored = equation.score(table := typed(part))
            keys = np.asarray(hash_groups(table, equation.sampling))
            return SetTotals.of(keys, scored.fine, scored.z[0])

        return replace(self, sets=new.parts.reduce(totals))

    def _scored(self, table: Table) -> tuple[Scored, Array, Array]:
        """Also the probabilities, as (classes, rows), and the predicted classes."""
        scored, sampling = self.equation.score(table), self.equation.sampling
        if self.sets is None:
            p = scored.distribution.probabilities(scored.z)
            return scored, p, classify(p, self.threshold)
        keys = np.asarray(hash_groups(scored.table, sampling))
        p, likeliest, short = self.sets.shares(keys, scored.z[0])
        flag = Flag(checks.SHORT_SET, sampling.group_name, np.flatnonzero(scored.fine)[short])
        return scored._replace(flags=[*scored.flags, flag]), np.array([1 - p, p]), likeliest

    def probabilities(self, table: Table) -> tuple[Array, FlagCounts]:
        """(rows, classes), with NaN for a row that cannot be scored."""
        scored, p, _ = self._scored(table)
        return _scatter_rows(scored.fine, p).T, FlagCounts.of(scored.flags)

    def columns(self, table: Table) -> tuple[dict[str, Any], FlagCounts]:
        """Return the Arrow columns that `predict` adds."""
        (scored, p, classes), added = self._scored(table), {}
        for name, values, words in self._figures(scored, p, classes):
            full = _scatter_rows(scored.fine, values.astype(np.int32) if words else values)
            column = pa.array(full, mask=~scored.fine | (full < 0 if words else np.isnan(full)))
            added[name] = (
                pa.DictionaryArray.from_arrays(column, pa.array(words)) if words else column
            )
        added["note"] = pa.DictionaryArray.from_arrays(
            *checks.write_row_notes(scored.flags, len(table))
        )
        return added, FlagCounts.of(scored.flags)

    def _figures(
        self, scored: Scored, p: Array, classes: Array
    ) -> Iterator[tuple[str, Array, list[str]]]:
        """Yield each column's name, and its numbers or its codes into some words."""
        equation, figures = self.equation, {"probability": p}
        if self.quantile:
            figures["lower"], figures["upper"] = equation.interval(
                scored.x, scored.z, self.quantile
            )
        for stem, by_class in figures.items():
            for name, values in zip(
                equation.class_columns(stem), by_class[equation.binary :], strict=True
            ):
                yield name, values, []
        yield "prediction", classes, equation.classes
        if self.card:
            yield "points", self.card.of_rows(Values.of(scored.table)), []
        if not self.explain:
            return
        why = explain_rows(
            equation, Values.of(scored.table), scored.x, scored.z, self.explain, self.adverse
        )
        if equation.by_class:
            yield "against", why.against, equation.classes
        yield from (("log_odds", why.log_odds, []), ("baseline", why.baseline, []))
        for k, (variable, part) in enumerate(zip(why.variables, why.parts, strict=True), 1):
            yield f"reason_{k}", variable, list(equation.inputs)
            yield f"reason_{k}_log_odds", part, []
        yield "other_reasons", why.rest, []


def _scatter_rows(fine: Array, values: Array) -> Array:
    """From the rows scored to all the rows."""
    if fine.all():
        return values
    full = np.full(
        (*values.shape[:-1], len(fine)), np.nan if values.dtype.kind == "f" else 0, values.dtype
    )
    full[..., fine] = values
    return full
