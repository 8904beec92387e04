"""Whole-number points for each band, which add up to a score. More points mean less risk."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.errors import InputError, format_list
from logitkit.model.equation import Equation
from logitkit.model.formula.axes import Axis, find_axes
from logitkit.model.formula.terms import Design, format_term
from logitkit.model.formula.values import Values, build_columns
from logitkit.model.formula.variables import Number
from logitkit.options import Scale
from logitkit.tables.table import Table

_USUAL = Scale(base_points=600, base_odds=50, double=20)


class Scorecard(NamedTuple):
    """`points` has, for each of the `axes`, those of each of its levels."""

    design: Design
    axes: list[Axis]
    points: list[Array]
    scale: Scale

    @classmethod
    def find(cls, equation: Equation) -> "Scorecard | None":
        """Return the card of a model that was meant as one, by its bins() or its scale."""
        with suppress(InputError):
            if equation.design.binned or equation.scale != Scale():
                return cls.of(equation, Scale())
        return None

    @classmethod
    def of(cls, equation: Equation, scale: Scale) -> "Scorecard":
        """Return the card on the model's own scale, but for what this `scale` sets. Every variable
        has the same mean points, so that its bands can be read beside another's."""
        equation.require("scorecard")
        if not equation.design.terms:
            raise InputError("The model has no variable, so it has no scorecard.")
        design, (b,) = equation.design, equation.coefficients
        axes = [] if design.plain else list(filter(_is_banded, find_axes(design).values()))
        alone = {axis.terms[0] for axis in axes if len(design.terms[axis.terms[0]]) == 1}
        others = [format_term(term) for k, term in enumerate(design.terms) if k not in alone]
        if others := others + ["an offset"] * bool(design.offset):
            raise InputError(
                "A scorecard needs a model of just bands and categories, and this has "
                f"{format_list(others)}. Fit each number as bins(x), cut(x, …) or C(x), with no "
                "interaction or offset."
            )
        scale = _USUAL.override(equation.scale).override(scale)
        assert scale.double and scale.base_odds and scale.base_points is not None
        factor = scale.double / math.log(2)
        typical = scale.base_points - factor * (math.log(scale.base_odds) + b @ equation.means)
        points = []
        for axis in axes:
            (part, at), count = design.of_terms(axis.terms), len(axis.levels or ())
            x = build_columns(part, Values(count, None, {axis.key: np.arange(count)}))
            log_odds = x.times(b[None, at])[0] - b[at] @ equation.means[at]
            points.append(np.rint(typical / len(axes) - factor * log_odds).astype(int))
        return cls(design, axes, points, scale)

    def of_rows(self, values: Values) -> Array:
        """Return each row's points."""
        places = (values.along(axis, self.design.variables).astype(int) for axis in self.axes)
        return np.asarray(sum(own[at] for own, at in zip(self.points, places, strict=True)))

    def tally(self, table: Table, y: Array, weights: Array) -> Histogram:
        """Return the histogram of these rows' points, by their class."""
        points = self.of_rows(Values.of(table)) * 1.0
        return Histogram.of(points, np.array([y == 0, y == 1]) * weights, True)


def _is_banded(axis: Axis) -> bool:
    """A column of 0 and 1 is not, as a new row may have a 2."""
    as_it_stands = axis.variable is None or not axis.factor.expression
    return bool(
        axis.levels
        and as_it_stands
        and len(axis.terms) == 1
        and not isinstance(axis.variable, Number)
    )
