"""Whole-number points for each band, which add up to a score. More points mean less risk."""

import math
from contextlib import suppress

import numpy as np

from logitkit.errors import InputError, format_list
from logitkit.model.equation import Equation
from logitkit.model.formula.axes import Axis, find_axes
from logitkit.model.formula.terms import format_term
from logitkit.model.formula.values import Values, build_columns
from logitkit.model.formula.variables import Number
from logitkit.model.points import Points
from logitkit.options import Scale

_USUAL = Scale(base_points=600, base_odds=50, double=20)


def is_meant_as_card(equation: Equation) -> bool:
    """Return whether the model has bins(), or was given a scale for its points."""
    return bool(equation.design.binned) or equation.scale != Scale()


def find_card(equation: Equation) -> Points | None:
    """Return the card of a model that was meant as one, if it has one."""
    with suppress(InputError):
        if is_meant_as_card(equation):
            return make_card(equation, Scale())
    return None


def make_card(equation: Equation, scale: Scale) -> Points:
    """Return the card on the model's own scale, but for what this `scale` sets.

    A score is the base points, less so many points for each unit by which the log-odds exceed those
    at the base odds. The score at the mean log-odds is shared equally among the variables, so that
    each has the same mean points and its bands can be read beside another's.
    """
    axes = _list_banded_axes(equation)
    design, (slopes,) = equation.design, equation.coefficients
    scale = _USUAL.override(equation.scale).override(scale)
    assert scale.double and scale.base_odds and scale.base_points is not None
    points_per_unit = scale.double / math.log(2)
    above_base = slopes @ equation.means + math.log(scale.base_odds)  # base odds are against
    mean_score = scale.base_points - points_per_unit * above_base
    points = []
    for axis in axes:
        part, columns = design.of_terms(axis.terms)
        levels = len(axis.levels or ())
        x = build_columns(part, Values(levels, None, {axis.key: np.arange(levels)}))
        from_mean = x.times(slopes[None, columns])[0] - slopes[columns] @ equation.means[columns]
        points.append(np.rint(mean_score / len(axes) - points_per_unit * from_mean).astype(int))
    return Points(design, axes, points, scale)


def _list_banded_axes(equation: Equation) -> list[Axis]:
    """Return the model's variables, or refuse a model whose log-odds are not a sum of one figure
    for the band or the level of each."""
    equation.require("scorecard")
    design = equation.design
    if not design.terms:
        raise InputError("The model has no variable, so it has no scorecard.")
    axes = [] if design.plain else list(filter(_is_banded, find_axes(design).values()))
    alone = {axis.terms[0] for axis in axes if len(design.terms[axis.terms[0]]) == 1}
    others = [format_term(term) for k, term in enumerate(design.terms) if k not in alone]
    if design.offset:
        others.append("an offset")
    if others:
        raise InputError(
            "A scorecard needs a model of just bands and categories, and this has "
            f"{format_list(others)}. Fit each number as bins(x), cut(x, …) or C(x), with no "
            "interaction or offset."
        )
    return axes


def _is_banded(axis: Axis) -> bool:
    """Return whether a variable has a fixed set of levels, in one term. A column of 0 and 1 has
    not, as a new row may have a 2."""
    as_it_stands = axis.variable is None or not axis.factor.expression
    return bool(
        axis.levels
        and as_it_stands
        and len(axis.terms) == 1
        and not isinstance(axis.variable, Number)
    )
