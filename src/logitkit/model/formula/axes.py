"""The quantities that odds ratios are given for: variables, conditions, ratios and bins."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from logitkit.errors import refuse_unknown
from logitkit.model.formula.terms import Design, Factor
from logitkit.model.formula.variables import Category, Number, Variable
from logitkit.options.values import clean_name

MOST_AXES = 300  # variables of a matrix, past which they are not looked at one by one


@dataclass(frozen=True)
class Axis:
    """A quantity that odds ratios are given for.

    Attributes:
        key: Its key in `Values.given`, whose value is a code among `levels`, or else a number.
        variable: The variable, or None if the axis is a derived quantity.
        terms: The indices of the terms that use it.
        unit: The step that its odds ratio is for, if the log-odds are linear in it.
        plain: Whether its odds ratios are just exponentiated coefficients.
    """

    name: str
    key: str
    variable: Variable | None
    factor: Factor
    terms: list[int]
    levels: list[str] | None
    unit: float | None
    plain: bool
    doubles: bool  # whether it is used only through log2


def find_axes(design: Design) -> dict[str, Axis]:
    """Return the design's axes by name, in the order of their first terms."""
    keys = defaultdict[str, set[str | None]](set)
    for factor in (f for f in design.factors if f.kind != "gap"):
        for name in factor.variables:
            keys[name].add(_get_derived_key(factor))
    uses = defaultdict[tuple[str, bool], list[tuple[int, Factor]]](list)
    for k, term in enumerate(design.terms):
        for factor in term:
            key = _get_derived_key(factor)
            is_derived = key and (
                factor.kind == "gap" or all(keys[n] == {key} for n in factor.variables)
            )
            for name in [key] if key and is_derived else factor.variables:
                uses[name, bool(is_derived)].append((k, factor))
    axes = (_build_axis(design, key, is_derived, used) for (key, is_derived), used in uses.items())
    return {axis.name: axis for axis in axes}


def _get_derived_key(factor: Factor) -> str | None:
    """Return the factor's label if it is a derived quantity, and so an axis; otherwise None."""
    if factor.kind in ("gap", "bands"):
        return factor.label
    tree = factor.expression
    return tree.label if tree and (tree.is_condition or len(tree.columns) > 1) else None


def _build_axis(design: Design, key: str, is_derived: bool, uses: list[tuple[int, Factor]]) -> Axis:
    """Return the axis of a variable or a derived quantity, from its (term, factor) uses."""
    terms, factor = list(dict.fromkeys(k for k, _ in uses)), uses[0][1]
    variable, levels = None if is_derived else design.variables[key], None
    if isinstance(variable, Category):
        levels = variable.levels
    elif isinstance(variable, Number):
        levels = ["0", "1"] if variable.binary else None
    elif factor.has_levels:
        levels = factor.levels(design.variables[factor.variable])
    elif factor.kind == "gap" or (factor.expression and factor.expression.is_condition):
        levels = ["no", "yes"]
    slopes = {_get_slope(f, is_derived) for _, f in uses}
    is_linear = not levels and None not in slopes and len(terms) == len(uses)
    slope = slopes.pop() if len(slopes) == 1 else 1.0
    unit = float(f"{1 / abs(slope or 1):.6g}") if is_linear else None
    alone = len(uses) == len(design.terms[terms[0]]) == 1 and (is_derived or not factor.expression)
    untransformed = factor.kind == "gap" or _get_slope(factor, is_derived) == 1
    plain = alone and (
        bool(factor.skip or len(levels or ()) == 1) if factor.coded else untransformed
    )
    plain &= (factor.kind != "bands" or is_derived) and not factor.woe
    doubles = not levels and all(f.label == f"log2({key})" for _, f in uses)
    name = factor.subject if is_derived and factor.kind != "gap" else key
    return Axis(name, key, variable, factor, terms, levels, unit, plain, doubles)


def _get_slope(factor: Factor, is_derived: bool) -> float | None:
    """Return the factor's slope with respect to the axis, or None if it is not linear."""
    if factor.kind != "value" or factor.power > 1:
        return None
    return factor.expression.slope if factor.expression and not is_derived else 1.0


def find_categorical_axes(design: Design) -> list[Axis]:
    """Return the axes that have levels, by which rows can be counted."""
    if design.plain and (
        len(design.terms) > MOST_AXES or not any(n.binary for n in design.numbers)
    ):
        return []
    return [axis for axis in find_axes(design).values() if axis.levels]


def find_modifiers(axis: Axis, axes: dict[str, Axis]) -> list[Axis]:
    """Return the axis's effect modifiers: the other axes that share a term with it."""
    terms = set(axis.terms)
    return [
        other for other in axes.values() if other is not axis and terms.intersection(other.terms)
    ]


def get_axis(axes: dict[str, Axis], name: str) -> Axis:
    """Return the axis with this name, or raise InputError.

    An expression may be written with or without I(), and with any spaces.
    """
    name = clean_name(name.strip().strip("`"))
    for axis in () if name in axes else axes.values():
        if name.replace(" ", "") in (axis.name.replace(" ", ""), axis.key.replace(" ", "")):
            return axis
    if name not in axes:
        raise refuse_unknown("variable", name, axes)
    return axes[name]


def list_names(design: Design) -> list[str]:
    """Return all that can be given a label: the variables, the axes and their levels."""
    axes = find_axes(design)
    levels = (name for a in axes.values() for name in name_levels(a.name, a.levels or ()))
    return [*design.variables, *axes, *levels]


def name_levels(variable: str, levels: Sequence[str]) -> list[str]:
    """Return the two names by which each level can be given a label."""
    return [*levels, *(f"{variable}={level}" for level in levels)]
