"""A model along one or two variables, with all the others at typical values."""

from functools import cached_property, reduce
from typing import Any

import numpy as np

from logitkit.engine.blocks.source import merge
from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.errors import format_list
from logitkit.model.analysis import Analysis
from logitkit.model.equation import Equation
from logitkit.model.formula.estimability import is_inestimable
from logitkit.model.formula.terms import Design
from logitkit.model.formula.values import Values, build_columns
from logitkit.model.formula.variables import Category, Variable
from logitkit.output.plots.sample import Sample
from logitkit.output.plots.style import NotApplicable


def typical(variable: Variable) -> float:
    if isinstance(variable, Category):
        return int(np.argmax(variable.counts))
    return round(variable.mean) if variable.binary else variable.mean


def _spread_evenly(design: Design) -> Values:
    """Return made-up rows across each variable's range, for a model that has none of its own."""
    random, given = np.random.default_rng(0), dict[str, Any]()
    for name, each in design.variables.items():
        if isinstance(each, Category):
            given[name] = random.choice(
                len(each.levels), 200, p=np.divide(each.counts, sum(each.counts))
            )
        else:
            given[name] = (each.mean + random.uniform(each.low, each.high, 200)) / 2
    return Values(200, None, given)


class Slices(Sample):
    def __init__(self, fit: Analysis) -> None:
        fit = Analysis.of(fit)
        if fit.equation.sampling.matched:
            raise NotApplicable("Matched sets say nothing of absolute risks.")
        self.fit: Analysis = fit
        self.equation: Equation = fit.equation
        results = fit.results
        super().__init__(
            self.equation.design,
            self.equation.outcome,
            fit.sample,
            results.rows.used,
            results.sample.counts,
        )

    @cached_property
    def ranked(self) -> list[Variable]:
        """The variables, from the one that moves the log-odds most."""
        design = self.design
        rows = list(map(Values.of, self.tables)) or [_spread_evenly(design)]
        parts = (build_columns(design, values).moments(None) for values in rows)
        moments: Any = reduce(merge, parts)
        sizes = np.append(
            0, np.abs(self.equation.coefficients[:, 1:]).max(axis=0) * np.nan_to_num(moments.sd)
        )
        by_term = np.add.reduceat(sizes**2, design.starts[:-1]) if design.terms else sizes
        return sorted(
            super().ranked,
            key=lambda v: -by_term[design.terms_with[v.name]].sum(),
        )

    @cached_property
    def _typical_row(self) -> Array:
        if self.design.plain:
            return np.array([1.0, *map(typical, self.design.variables.values())])
        given = {name: typical(variable) for name, variable in self.design.variables.items()}
        return np.asarray(
            build_columns(self.design, Values(1, None, given)).matrix().array(slice(None))[0]
        )

    def _along(self, given: dict[str, Any]) -> tuple[Array, Columns, list[int]]:
        """The log-odds, the columns that change, and their places."""
        design, at = self.design.part(list(given))
        held = {name: typical(variable) for name, variable in design.variables.items()}
        x = build_columns(design, Values(len(next(iter(given.values()))), None, held | given))
        b, row, offset = self.equation.coefficients, self._typical_row, self.design.offset
        rest = b @ row - b[:, at] @ row[at] + (offset.mean if offset else 0)
        return x.times(b[:, at]) + rest[:, None], x, at

    def probabilities(self, given: dict[str, Any]) -> Array:
        (z, x, at), loadings, row = self._along(given), self.equation.loadings, self._typical_row
        multiplied = loadings[:, :1]
        if len(loadings):
            multiplied = (
                x.times(loadings[:, at]) + (loadings @ row - loadings[:, at] @ row[at])[:, None]
            )
        return self.equation.average_over(multiplied).probabilities(z)

    def supported(self, name: str, codes: Array) -> Array:
        """Those of a category's levels that have a probability beside the typical others."""
        given = {c.name: typical(c) for c in self.design.categories} | {name: codes}
        return np.asarray(codes[~is_inestimable(self.design, Values(len(codes), None, given))])

    def band(self, given: dict[str, Any]) -> Array | None:
        """(low and high, classes, points), where the fit has valid errors."""
        results = self.fit.results
        withheld = np.count_nonzero(np.isnan(results.coefficients.se)) - len(
            results.restrictions.held
        )
        if self.equation.root is None or withheld:
            return None
        z, x, at = self._along(given)
        full = np.tile(self._typical_row, (z.shape[1], 1))
        full[:, at] = x.matrix().array(slice(None))[:, 1:]
        return self.equation.interval(
            Columns(full[:, 1:]), z, find_critical_value(results.level, results.uncertainty.df)
        )

    def held(self, shown: list[str]) -> str:
        """Say which slice this is."""
        others = [v for name, v in self.equation.inputs.items() if name not in shown]
        averaged = " Averaged over the groups." * bool(self.equation.groupings)
        if len(others) > 4:
            where = "are at their mean or commonest level"
            return f"The other {len(others):,} variables {where}.{averaged}"
        values = (
            f"{v.name} = {v.levels[int(typical(v))]}"
            if isinstance(v, Category)
            else f"{v.name} = {typical(v):.4g}"
            for v in others
        )
        return (f"At {format_list(values)}." * bool(others) + averaged).strip()
