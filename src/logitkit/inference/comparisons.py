"""What to compare, so that each odds ratio means something: by default, or as the user asks."""

import math
import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from logitkit import limits
from logitkit.engine.linalg.histogram import Histogram
from logitkit.errors import InputError, format_list, quote, refuse_unknown
from logitkit.messages import option
from logitkit.model.estimates import Change
from logitkit.model.formula.axes import Axis, find_axes, find_modifiers, get_axis
from logitkit.model.formula.levels import find_level
from logitkit.model.formula.sorting import parse_float
from logitkit.model.formula.terms import Design, list_variables
from logitkit.model.formula.tokens import narrow_signs
from logitkit.model.formula.units import find_incomplete_rows
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import Category, Variable, format_value
from logitkit.model.preparation.dataset import Dataset
from logitkit.options import Inference
from logitkit.options.values import clean_name, list_texts
from logitkit.tables.io.cells import format_level
from logitkit.tables.io.dates import read_date
from logitkit.tables.table import Table

_MOST_SETTINGS = 27  # of a variable's modifiers together, past which they vary one at a time
_ASSIGNED = re.compile(r"(?<![<>=!])=(?!=)")  # the sign before values, and not a comparison's
Setting = tuple[str, float]  # as it is written, and as `Values.given` takes it


class Comparison(NamedTuple):
    """The log-odds at the values `first`, less that at `second`. `at` has those that are held.
    Any `baseline` is another such difference, which is taken from this one."""

    term: str
    variable: str
    compared: str
    change: Change
    at: dict[str, str]
    first: dict[str, float]
    second: dict[str, float]
    baseline: "Comparison | None" = None


class Comparisons(NamedTuple):
    """`default` has each axis that is more than its coefficients, or with --crude every axis."""

    axes: dict[str, Axis]
    default: dict[str, list[Comparison]]
    per: dict[str, float]
    asked: list[Comparison]
    risks: list[tuple[Axis, list[Setting]]]
    notes: list[str]
    within: Axis | None = None  # at each of whose levels the risks are averaged apart

    @classmethod
    def of(cls, dataset: Dataset, design: Design, asked: Inference) -> "Comparisons":
        """Return the default comparisons for this design, with those that were asked for."""
        wanted = asked.crude or asked.per or asked.contrast or asked.risks
        notes = list(_check_offset(dataset, design, asked))
        if not wanted and (design.plain or len(design.terms) > limits.EFFECTS):
            return cls({}, {}, {}, [], [], notes)
        axes = find_axes(design)
        units = {get_axis(axes, name).name: unit for name, unit in asked.units.items()}
        for name in units:
            if not axes[name].unit:
                raise InputError(
                    f"{option('per')} needs a number with a straight effect, which {quote(name)} "
                    "is not. To compare two of its values, give "
                    f"{option('contrast', name + '=A:B')}."
                )
        words = [*design.variables, *(level for c in design.categories for level in c.levels)]
        risk_texts, contrast_texts = (
            [narrow_signs(text, words) for text in list_texts(texts)]
            for texts in (asked.risks, asked.contrast)
        )
        risks = [get_axis(axes, _ASSIGNED.split(text)[0]) for text in risk_texts]
        shown = [a for a in axes.values() if asked.crude or not a.plain or a.name in units]
        ranked = [a for a in axes.values() if not a.levels and (not a.plain or a in risks)]
        usual = {
            a.name: [(v, float(k)) for k, v in enumerate(a.levels or [])] for a in axes.values()
        }
        usual |= _compute_quartiles(dataset, design, ranked)
        default = {
            axis.name: list(
                _list_default_comparisons(
                    axis, find_modifiers(axis, axes), usual, units.get(axis.name)
                )
            )
            for axis in shown
        }
        typed = [_parse_contrast(text, design) for text in dict.fromkeys(contrast_texts)]
        at_risk = [
            (axis, _parse_values(text, axis) or list(dict.fromkeys(usual[axis.name])))
            for axis, text in zip(risks, risk_texts, strict=True)
        ]
        return cls(
            axes, default, units, typed, at_risk, [*notes, *_note_extrapolation(typed, design)]
        )

    def list_asked(self, name: str) -> list[Comparison]:
        """Return those that were asked for of one variable."""
        return [each for each in self.asked if each.variable == name]


def _check_offset(dataset: Dataset, design: Design, asked: Inference) -> Iterator[str]:
    """Every comparison holds the offset, which no row could do while its source changed."""
    if (offset := dataset.plan.features.offset) is None:
        return
    tree = dataset.recoding.computed.get(offset)
    for name in (name for name in (tree.columns if tree else [offset]) if name in design.variables):
        if asked.effects or name in (
            _ASSIGNED.split(t)[0].strip() for t in list_texts(asked.risks)
        ):
            raise InputError(
                f"The offset is made from {quote(name)}, which {option('effects', True)} and "
                f"{option('risks')} would change without it. Take it out of the offset, or of the "
                "terms."
            )
        yield f"The offset is made from {name}, whose odds ratios are over and above it."


def _compute_quartiles(
    dataset: Dataset, design: Design, axes: list[Axis]
) -> dict[str, list[Setting]]:
    """Of the values that are there. Rounded, so that a row says exactly what it compares. Where the
    outer two are tied, they give way to the 5th and 95th percentiles, or to the ends."""
    outcome, weighted_by = dataset.outcome, dataset.plan.sampling.weights
    scale, bounded = dataset.weight_scale, not dataset.tables.in_memory

    def of(table: Table) -> dict[str, Histogram]:
        rows, y, weights = outcome.observed(table, weighted_by, scale)
        w, ranks = np.ones(len(y)) if weights is None else weights, {}
        for axis in axes:
            x = Values.of(table).along(axis, design.variables)[rows]
            is_filled = find_incomplete_rows(table, axis.factor.variables)[rows]
            observed = ~(np.isnan(x) | is_filled)
            ranks[axis.name] = Histogram.of(x[observed], w[None, observed], bounded)
        return ranks

    ranks = dataset.tables.reduce(of) if axes else {}
    settings = {}
    for axis in axes:
        for outer in (0.25, 0.05, 0):
            values = ranks[axis.name].quantiles(np.array([outer, 0.5, 1 - outer])).tolist()
            if values[0] < values[-1]:
                break
        whole = not (ranks[axis.name].bins[0] % 1).any()
        rounded = (_round_setting(value, values[-1] - values[0], whole) for value in values)
        settings[axis.name] = [(_format_setting(axis, value), value) for value in rounded]
    return settings


def _round_setting(value: float, spread: float, whole: bool) -> float:
    """To two digits of the spread, or of a value nearer than that to 0, where a log would end."""
    decimals = 1 - math.floor(math.log10(min(spread or 1, abs(value) or 1)))
    return round(value, 0 if whole and spread >= 1 else max(decimals, 0)) + 0.0


def _format_setting(axis: Axis, value: float) -> str:
    return format_value(axis.variable, value) if axis.variable else format_level(value)


def _list_default_comparisons(
    axis: Axis, others: list[Axis], usual: dict[str, list[Setting]], unit: float | None
) -> Iterator[Comparison]:
    own, unit = usual[axis.name], unit or axis.unit
    if axis.levels:
        pairs = [(Change(values=(text, own[0][0])), value, 0.0) for text, value in own[1:]]
    elif axis.doubles:
        pairs = [(Change(doubling=True), 2 * own[1][1], own[1][1])]
    elif unit:
        start = own[1][1] if own else 0.0
        pairs = [(Change(unit=float(unit)), start + unit, start)]
    else:
        pairs = [(Change(values=(own[-1][0], own[0][0])), own[-1][1], own[0][1])]
    for (change, first, second), held in product(
        pairs, _list_held_values(others, usual, len(pairs))
    ):
        at = {other.name: text for other, (text, _) in zip(others, held, strict=True)}
        given = {other.key: value for other, (_, value) in zip(others, held, strict=True)}
        term = f"{axis.name}: {change.label}" + "".join(f", {n} = {text}" for n, text in at.items())
        one, other = (given | {axis.key: value} for value in (first, second))
        yield Comparison(term, axis.name, change.label, change, at, one, other)


def _list_held_values(
    others: list[Axis], usual: dict[str, list[Setting]], pairs: int
) -> list[tuple[Setting, ...]]:
    """Every combination; or if those are too many, each category's levels in turn, with the rest
    at their median or reference."""
    choices = [list(dict.fromkeys(usual[other.name])) for other in others]
    if math.prod(map(len, choices)) <= _MOST_SETTINGS and pairs <= _MOST_SETTINGS:
        return list(product(*choices))
    middle = [usual[other.name][0 if other.levels else 1] for other in others]
    varied = (
        (*middle[:k], setting, *middle[k + 1 :])
        for k, other in enumerate(others)
        for setting in (choices[k] if other.levels else ())
    )
    return list(dict.fromkeys([tuple(middle), *varied]))[: max(limits.EFFECTS // max(pairs, 1), 1)]


def _parse_values(text: str, axis: Axis) -> list[Setting]:
    """Return those after the sign in --risks age=40,60."""
    values = [value for rest in _ASSIGNED.split(text, 1)[1:] for value in rest.split(",")]
    if values and axis.variable is None:
        raise InputError(
            f"{option('risks')} takes all the levels of {quote(axis.name)}. Give just its name."
        )
    return [_parse_setting(axis.variable, value) for value in values] if axis.variable else []


def _parse_setting(variable: Variable, text: str) -> Setting:
    text = text.strip().strip("'\"")
    if isinstance(variable, Category):
        code = find_level(variable, text)
        return variable.levels[code], code
    value = read_date(text, "ymd") if variable.type.kind == "date" else parse_float(text)
    if not abs(value) <= limits.MAGNITUDE:
        wanted = "a date, as 2024-01-31" if variable.type.kind == "date" else "a number"
        raise InputError(f"A value of {quote(variable.name)} must be {wanted}, not {quote(text)}.")
    return format_value(variable, value), value


def _parse_contrast(text: str, design: Design) -> Comparison:
    """From "a=1:0,b=5". A level may itself hold a comma or a colon."""
    names = "|".join(map(re.escape, design.variables))
    settings: dict[str, list[Setting]] = {}
    for item in re.split(rf",(?=\s*`?(?:{names}|[\w.]+)`?\s*=)", text):
        name, _, values = item.partition("=")
        if (name := clean_name(name.strip().strip("`"))) not in design.variables:
            raise refuse_unknown("variable", name, design.variables)
        if name in settings:
            raise InputError(f"{option('contrast', text)} gives {quote(name)} twice.")
        settings[name] = _parse_pair(design.variables[name], values) if values else []
    compared = [name for name, values in settings.items() if len(values) == 2]
    if not compared or not all(settings.values()):
        raise InputError(
            f"{option('contrast', text)} must compare two values, as in 'age=60:50', and may hold "
            "other variables, as in 'age=60:50,sex=F'."
        )
    involved = list_variables(f for term in design.part(compared)[0].terms for f in term)
    if lacking := [name for name in involved if name not in settings]:
        raise InputError(
            f"The contrast {quote(text)} depends on {format_list(map(quote, lacking))}, with which "
            "it interacts. Give a value, as in "
            f"{quote(text + ''.join(f',{n}=…' for n in lacking))}."
        )
    first, second = ({name: values[k][1] for name, values in settings.items()} for k in (0, -1))
    changes = [Change(values=(settings[name][0][0], settings[name][1][0])) for name in compared]
    words, change = (
        ", ".join(each.label for each in changes),
        Change() if changes[1:] else changes[0],
    )
    at = {name: values[0][0] for name, values in settings.items() if len(values) == 1}
    return Comparison(text, " and ".join(compared), words, change, at, first, second)


def _parse_pair(variable: Variable, text: str) -> list[Setting]:
    if isinstance(variable, Category) and text.strip() in variable.levels:
        return [_parse_setting(variable, text)]
    refusal = None
    for colon in (match.start() for match in re.finditer(":", text)):
        try:
            return [
                _parse_setting(variable, text[:colon]),
                _parse_setting(variable, text[colon + 1 :]),
            ]
        except InputError as error:
            refusal = refusal or error
    if refusal:
        raise refusal
    return [_parse_setting(variable, text)]


def _note_extrapolation(comparisons: list[Comparison], design: Design) -> Iterator[str]:
    for each in comparisons:
        for number in design.numbers:
            values = [
                side[number.name] for side in (each.first, each.second) if number.name in side
            ]
            if not all(number.low <= value <= number.high for value in values):
                ends = " to ".join(format_value(number, end) for end in (number.low, number.high))
                yield f"{each.term} goes beyond the data, in which {number.name} is {ends}."
