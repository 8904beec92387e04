"""Whole-number points for each band, which add up to a score. More points mean less risk.

The score is a linear function of the log-odds η of the event:

    score = base_points − (double / log 2) × (η + log base_odds)

The base odds are *against* the event. So the score is `base_points` where η = −log base_odds, and
it rises by `double` points each time that the odds of the event halve.
"""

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

# The default: 600 points are odds of 50 to 1 against the event, and 20 more double those odds.
_DEFAULT_SCALE = Scale(base_points=600, base_odds=50, double=20)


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
    """Return the model's card. Whatever `scale` sets overrides the model's own scale.

    The log-odds are their mean over the training rows, plus each variable's departure from its own
    mean contribution. The score at the mean log-odds is shared equally among the variables, so that
    each has the same mean points and its bands can be read beside another's.
    """
    axes = _list_banded_axes(equation)
    design = equation.design
    (coefficients,) = equation.coefficients
    scale = _DEFAULT_SCALE.override(equation.scale).override(scale)
    assert scale.double and scale.base_odds and scale.base_points is not None
    points_per_log_odds = scale.double / math.log(2)
    mean_log_odds = coefficients @ equation.require_means()
    mean_above_base = mean_log_odds + math.log(scale.base_odds)
    mean_score = scale.base_points - points_per_log_odds * mean_above_base
    points = []
    for axis in axes:
        # The variable's own columns are built for a table that has one row for each level.
        axis_design, columns = design.of_terms(axis.terms)
        level_count = len(axis.levels or ())
        each_level = Values(level_count, None, {axis.key: np.arange(level_count)})
        x = build_columns(axis_design, each_level)
        contributions = x.times(coefficients[None, columns])[0]
        departures = contributions - coefficients[columns] @ equation.require_means()[columns]
        unrounded = mean_score / len(axes) - points_per_log_odds * departures
        points.append(np.rint(unrounded).astype(int))
    return Points(design=design, axes=axes, points=points, scale=scale)


def _list_banded_axes(equation: Equation) -> list[Axis]:
    """Return the model's variables, or refuse a model that cannot be written as a card.

    On a card, the log-odds are a sum with one figure for the band or the level of each variable.
    """
    equation.require("scorecard")
    design = equation.design
    if not design.terms:
        raise InputError("The model has no variable, so it has no scorecard.")
    axes = [] if design.plain else list(filter(_is_banded, find_axes(design).values()))
    main_effects = {axis.terms[0] for axis in axes if len(design.terms[axis.terms[0]]) == 1}
    obstacles = [
        format_term(term) for index, term in enumerate(design.terms) if index not in main_effects
    ]
    if design.offset:
        obstacles.append("an offset")
    if obstacles:
        raise InputError(
            "A scorecard needs a model of just bands and categories, and this has "
            f"{format_list(obstacles)}. Fit each number as bins(x), cut(x, …) or C(x), with no "
            "interaction or offset."
        )
    return axes


def _is_banded(axis: Axis) -> bool:
    """Return whether a variable has a fixed set of levels or bands, and is in just one term.

    A numeric column of 0 and 1 has no fixed set of levels, as a new row may have a 2.
    """
    if not axis.levels or len(axis.terms) != 1:
        return False
    if axis.variable is None:
        return True
    return not axis.factor.expression and not isinstance(axis.variable, Number)
