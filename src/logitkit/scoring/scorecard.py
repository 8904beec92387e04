"""Whole-number points for each band, which add up to a score. More points mean less risk."""

import math
from typing import Any, NamedTuple

import numpy as np

from logitkit.blocks import Array
from logitkit.design.terms import Design, term_label
from logitkit.design.values import Values
from logitkit.errors import InputError, listed
from logitkit.model.equation import Equation
from logitkit.spec import Scale


class Scorecard(NamedTuple):
    """`points` has, for each term, those of each of its levels."""

    design: Design
    points: list[Array]

    @classmethod
    def of(cls, equation: Equation, scale: Scale) -> "Scorecard":
        """Every variable has the same mean points, so that its bands can be read beside
        another's."""
        equation.require("a scorecard")
        design, (b,) = equation.design, equation.coefficients
        others = [term_label(t) for t in design.terms if len(t) > 1 or not t[0].coded]
        if others := others + (["an offset"] if design.offset else []) or ["no term"] * (
            not design.terms
        ):
            raise InputError(
                "A scorecard needs a model of just bands and categories, and this has "
                f"{listed(others)}. Fit each number as bins(x), cut(x, …) or C(x), with no "
                "interaction or offset."
            )
        factor = (scale.double or 20) / math.log(2)
        base = 600 if scale.base_points is None else scale.base_points
        typical = base - factor * (math.log(scale.base_odds or 50) + b @ equation.means)
        points = []
        for k, (term,) in enumerate(design.terms):
            at = design.columns_of([k])
            log_odds = np.append(np.zeros(term.skip), b[at]) - b[at] @ equation.means[at]
            points.append(np.rint(typical / len(design.terms) - factor * log_odds).astype(int))
        return cls(design, points)

    def of_rows(self, values: Values) -> Array:
        pairs = zip(self.design.terms, self.points, strict=True)
        return np.asarray(sum(own[values.coded(f, self.design.variables)] for (f,), own in pairs))

    def table(self) -> Any:
        import pyarrow as pa

        rows = [
            {"variable": factor.subject, "bin": level, "points": points}
            for (factor,), own in zip(self.design.terms, self.points, strict=True)
            for level, points in zip(
                factor.levels(self.design.variables[factor.variable]), own.tolist(), strict=True
            )
        ]
        return pa.Table.from_pylist(rows)
