"""The pairs of values that odds ratios compare: the default ones, and those that the user gives.

Where a variable has a curve or an interaction, its coefficients are not log odds ratios. It is
reported by *comparisons* instead, such as "age: 60 vs 40, sex = F". This module chooses them, and
`contrasts` estimates them.

A *setting* is one value of an axis. An axis's *typical settings* are its levels, or else a low, a
middle and a high value, normally its quartiles. Its *modifiers* are the axes that it interacts
with.
"""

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

# The most combinations of a variable's modifiers that are listed: three settings of three of them,
# say. Beyond that, the modifiers vary one at a time.
_MOST_SETTINGS = 27
# The shares of the data beyond the low and the high typical setting, in the order that they are
# tried: the quartiles, then the 5th and 95th percentiles, then the minimum and maximum.
_TAIL_SHARES = (0.25, 0.05, 0)
# The equals sign of "age=40,60", but not one that is part of <=, >=, == or !=.
_ASSIGNMENT = re.compile(r"(?<![<>=!])=(?!=)")

# A value's text, and the number that `Values.given` takes for it: a level's code, or itself.
Setting = tuple[str, float]


class Comparison(NamedTuple):
    """The log-odds at the values `first`, minus those at the values `second`.

    Attributes:
        term: The label of the whole comparison, such as "age: 60 vs 40, sex = F".
        variable: The name of what changes, such as "age".
        compared: The words for the change, such as "60 vs 40".
        change: The same change as a record.
        at: The text of each value that is the same on both sides, by name, such as {"sex": "F"}.
        first: The values on the first side, by their keys in `Values.given`.
        second: The values on the reference side, with the same keys.
        baseline: Another comparison, which is subtracted from this one to give the log of a ratio
            of odds ratios.
    """

    term: str
    variable: str
    compared: str
    change: Change
    at: dict[str, str]
    first: dict[str, float]
    second: dict[str, float]
    baseline: "Comparison | None" = None


class Comparisons(NamedTuple):
    """All that is to be compared in one fit.

    Attributes:
        axes: The design's axes by name. It is empty if nothing needs them.
        default: The default comparisons, by the axis's name. An axis has them if its coefficients
            are not its log odds ratios, or if it is in --per. With --crude, every axis has them.
        per: The step that --per gives, by the axis's name.
        asked: The comparisons that --contrast gives.
        risks: Each axis of --risks, with the settings at which its adjusted risks are wanted.
        notes: Warnings to the user about these comparisons.
        within: An axis of subgroups, in each of which the risks are averaged separately.
    """

    axes: dict[str, Axis]
    default: dict[str, list[Comparison]]
    per: dict[str, float]
    asked: list[Comparison]
    risks: list[tuple[Axis, list[Setting]]]
    notes: list[str]
    within: Axis | None = None

    @classmethod
    def of(cls, dataset: Dataset, design: Design, asked: Inference) -> "Comparisons":
        """Return the default comparisons for this design, with those that were asked for."""
        notes = list(_check_offset(dataset, design, asked))
        is_requested = asked.crude or asked.per or asked.contrast or asked.risks
        if not is_requested and (design.plain or len(design.terms) > limits.EFFECTS):
            return cls(axes={}, default={}, per={}, asked=[], risks=[], notes=notes)

        axes = find_axes(design)
        units = _read_units(axes, asked)
        levels = (level for category in design.categories for level in category.levels)
        known_words = [*design.variables, *levels]
        risk_texts = [narrow_signs(text, known_words) for text in list_texts(asked.risks)]
        contrast_texts = [narrow_signs(text, known_words) for text in list_texts(asked.contrast)]
        risk_axes = [get_axis(axes, _ASSIGNMENT.split(text)[0]) for text in risk_texts]
        typical = _find_typical_settings(dataset, design, axes, risk_axes)

        default = {}
        for axis in axes.values():
            if asked.crude or not axis.plain or axis.name in units:
                modifiers = find_modifiers(axis, axes)
                default[axis.name] = list(
                    _list_default_comparisons(axis, modifiers, typical, units.get(axis.name))
                )
        contrasts = [_parse_contrast(text, design) for text in dict.fromkeys(contrast_texts)]
        risks = [
            (axis, _parse_risk_settings(text, axis) or list(dict.fromkeys(typical[axis.name])))
            for axis, text in zip(risk_axes, risk_texts, strict=True)
        ]
        notes.extend(_note_extrapolation(contrasts, design))
        return cls(axes=axes, default=default, per=units, asked=contrasts, risks=risks, notes=notes)

    def list_asked(self, name: str) -> list[Comparison]:
        """Return the comparisons that --contrast gives for one variable."""
        return [comparison for comparison in self.asked if comparison.variable == name]


def _read_units(axes: dict[str, Axis], options: Inference) -> dict[str, float]:
    """Return the step that --per gives for each axis. Refuse an axis whose effect is not linear."""
    units = {get_axis(axes, name).name: unit for name, unit in options.units.items()}
    for name in units:
        if not axes[name].unit:
            raise InputError(
                f"{option('per')} needs a number with a straight effect, which {quote(name)} "
                "is not. To compare two of its values, give "
                f"{option('contrast', name + '=A:B')}."
            )
    return units


def _check_offset(dataset: Dataset, design: Design, options: Inference) -> Iterator[str]:
    """Yield a note for each predictor from which the offset is also computed.

    A comparison changes the predictor and keeps the offset fixed, which no real row could do. An
    odds ratio still has a meaning, but an effect or a risk does not, so those are refused.
    """
    offset = dataset.plan.features.offset
    if offset is None:
        return
    expression = dataset.recoding.computed.get(offset)
    sources = expression.columns if expression else [offset]
    for name in sources:
        if name not in design.variables:
            continue
        risk_names = (_ASSIGNMENT.split(text)[0].strip() for text in list_texts(options.risks))
        if options.effects or name in risk_names:
            raise InputError(
                f"The offset is made from {quote(name)}, which {option('effects', True)} and "
                f"{option('risks')} would change without it. Take it out of the offset, or of the "
                "terms."
            )
        yield f"The offset is made from {name}, whose odds ratios are over and above it."


def _find_typical_settings(
    dataset: Dataset, design: Design, axes: dict[str, Axis], risk_axes: list[Axis]
) -> dict[str, list[Setting]]:
    """Return each axis's typical settings, by its name.

    Quartiles take a pass over the rows. So a plain number, whose odds ratio is the same at all its
    values, has no settings unless it is one of the `risk_axes`.
    """
    levels = {
        axis.name: [(level, float(code)) for code, level in enumerate(axis.levels or [])]
        for axis in axes.values()
    }
    needing_quartiles = [
        axis for axis in axes.values() if not axis.levels and (not axis.plain or axis in risk_axes)
    ]
    return levels | _compute_quartiles(dataset, design, needing_quartiles)


def _compute_quartiles(
    dataset: Dataset, design: Design, axes: list[Axis]
) -> dict[str, list[Setting]]:
    """Return a low value, the median and a high value of each axis, ignoring imputed values.

    The low and high values are the quartiles, or lie further out if those are equal. All three are
    rounded, so that the label of a comparison says exactly what was compared.
    """
    outcome = dataset.outcome
    weights_column = dataset.plan.sampling.weights
    weight_scale = dataset.weight_scale
    bounded = not dataset.tables.in_memory

    def build_histograms(table: Table) -> dict[str, Histogram]:
        rows, y, weights = outcome.observed(table, weights_column, weight_scale)
        w = np.ones(len(y)) if weights is None else weights
        by_axis = {}
        for axis in axes:
            x = Values.of(table).along(axis, design.variables)[rows]
            is_imputed = find_incomplete_rows(table, axis.factor.variables)[rows]
            observed = ~(np.isnan(x) | is_imputed)
            by_axis[axis.name] = Histogram.of(x[observed], w[None, observed], bounded)
        return by_axis

    histograms = dataset.tables.reduce(build_histograms) if axes else {}
    settings = {}
    for axis in axes:
        histogram = histograms[axis.name]
        for tail in _TAIL_SHARES:
            low, median, high = histogram.quantiles(np.array([tail, 0.5, 1 - tail])).tolist()
            if low < high:
                break
        is_integer = not (histogram.bins[0] % 1).any()
        rounded = (_round_setting(value, high - low, is_integer) for value in (low, median, high))
        settings[axis.name] = [(_format_setting(axis, value), value) for value in rounded]
    return settings


def _round_setting(value: float, spread: float, is_integer: bool) -> float:
    """Round a value to the second significant digit of the `spread` between the outer settings.

    A value that is smaller than the spread keeps two digits of its own, so that it does not become
    0, which has no log. No digit before the decimal point is lost, and a variable that `is_integer`
    stays so.
    """
    if is_integer and spread >= 1:
        decimals = 0
    else:
        magnitude = min(spread or 1, abs(value) or 1)
        decimals = max(1 - math.floor(math.log10(magnitude)), 0)
    return round(value, decimals) + 0.0  # adding 0 turns −0 into 0


def _format_setting(axis: Axis, value: float) -> str:
    return format_value(axis.variable, value) if axis.variable else format_level(value)


def _list_default_comparisons(
    axis: Axis, modifiers: list[Axis], typical: dict[str, list[Setting]], unit: float | None
) -> Iterator[Comparison]:
    """Yield each of an axis's default changes, at each combination of its modifiers' settings."""
    changes = _list_default_changes(axis, typical[axis.name], unit or axis.unit)
    combinations = _combine_modifier_settings(modifiers, typical, len(changes))
    for (change, first, second), combination in product(changes, combinations):
        fixed_texts = {}
        fixed_values = {}
        for modifier, (text, value) in zip(modifiers, combination, strict=True):
            fixed_texts[modifier.name] = text
            fixed_values[modifier.key] = value
        yield Comparison(
            term=label_comparison(axis.name, change.label, fixed_texts),
            variable=axis.name,
            compared=change.label,
            change=change,
            at=fixed_texts,
            first=fixed_values | {axis.key: first},
            second=fixed_values | {axis.key: second},
        )


def label_comparison(variable: str, compared: str, fixed_texts: dict[str, str]) -> str:
    """Return a label such as "age: 60 vs 40, sex = F"."""
    conditions = "".join(f", {name} = {text}" for name, text in fixed_texts.items())
    return f"{variable}: {compared}{conditions}"


def _list_default_changes(
    axis: Axis, settings: list[Setting], unit: float | None
) -> list[tuple[Change, float, float]]:
    """Return an axis's default changes, each with the value that it goes to and that it comes from.

    Each level is compared with the reference. A number is doubled if it enters through log2, and
    goes up by its `unit` if its effect is linear. Otherwise its high and low settings are compared.
    """
    if axis.levels:
        reference, _ = settings[0]
        return [(Change(values=(level, reference)), code, 0.0) for level, code in settings[1:]]
    median = settings[1][1] if settings else 0.0  # a plain number has none, and can start anywhere
    if axis.doubles:
        return [(Change(doubling=True), 2 * median, median)]
    if unit:
        return [(Change(unit=float(unit)), median + unit, median)]
    low_text, low = settings[0]
    high_text, high = settings[-1]
    return [(Change(values=(high_text, low_text)), high, low)]


def _combine_modifier_settings(
    modifiers: list[Axis], typical: dict[str, list[Setting]], change_count: int
) -> list[tuple[Setting, ...]]:
    """Return the combinations of the modifiers' settings at which an axis's changes are reported.

    That is all of them, unless the combinations or the changes are too many. Then it is the central
    one, of reference levels and medians, and those that differ from it in one category's level.
    """
    choices = [list(dict.fromkeys(typical[modifier.name])) for modifier in modifiers]
    if math.prod(map(len, choices)) <= _MOST_SETTINGS and change_count <= _MOST_SETTINGS:
        return list(product(*choices))
    central = [typical[modifier.name][0 if modifier.levels else 1] for modifier in modifiers]
    varied = (
        (*central[:k], setting, *central[k + 1 :])
        for k, modifier in enumerate(modifiers)
        if modifier.levels
        for setting in choices[k]
    )
    distinct = list(dict.fromkeys([tuple(central), *varied]))
    # Each combination gives a row for every change, and the rows are limited.
    most_combinations = max(limits.EFFECTS // max(change_count, 1), 1)
    return distinct[:most_combinations]


def _parse_risk_settings(text: str, axis: Axis) -> list[Setting]:
    """Return the settings in a text such as "age=40,60", or none if it is just a name."""
    _, *after_sign = _ASSIGNMENT.split(text, 1)
    if not after_sign:
        return []
    if axis.variable is None:
        raise InputError(
            f"{option('risks')} chooses the values of {quote(axis.name)} itself. Give just its "
            "name."
        )
    return [_parse_setting(axis.variable, value) for value in after_sign[0].split(",")]


def _parse_setting(variable: Variable, text: str) -> Setting:
    """Return the level, date or number that a text gives for a variable, or raise InputError."""
    text = text.strip().strip("'\"")
    if isinstance(variable, Category):
        code = find_level(variable, text)
        return variable.levels[code], code
    is_date = variable.type.kind == "date"
    value = read_date(text, "ymd") if is_date else parse_float(text)
    if not abs(value) <= limits.MAGNITUDE:  # also true of NaN, from a text that cannot be read
        wanted = "a date, as 2024-01-31" if is_date else "a number"
        raise InputError(f"A value of {quote(variable.name)} must be {wanted}, not {quote(text)}.")
    return format_value(variable, value), value


def _parse_contrast(text: str, design: Design) -> Comparison:
    """Return the comparison for a text such as "a=1:0,b=5", which is a = 1 against 0, at b = 5."""
    settings = _parse_assignments(text, design)
    changed = [name for name, values in settings.items() if len(values) == 2]
    if not changed or not all(settings.values()):
        raise InputError(
            f"{option('contrast', text)} must compare two values, as in 'age=60:50', and may hold "
            "other variables, as in 'age=60:50,sex=F'."
        )
    changed_terms = design.part(changed)[0].terms
    involved = list_variables(factor for term in changed_terms for factor in term)
    lacking = [name for name in involved if name not in settings]
    if lacking:
        example = text + "".join(f",{name}=…" for name in lacking)
        raise InputError(
            f"The contrast {quote(text)} depends on {format_list(map(quote, lacking))}, with which "
            f"it interacts. Give a value, as in {quote(example)}."
        )
    first = {}
    second = {}
    fixed_texts = {}
    changes = []
    for name, values in settings.items():
        first_text, first[name] = values[0]
        second_text, second[name] = values[-1]  # a single value is on both sides
        if len(values) == 1:
            fixed_texts[name] = first_text
        else:
            changes.append(Change(values=(first_text, second_text)))
    return Comparison(
        term=text,
        variable=" and ".join(changed),
        compared=", ".join(change.label for change in changes),
        change=changes[0] if len(changes) == 1 else Change(),
        at=fixed_texts,
        first=first,
        second=second,
    )


def _parse_assignments(text: str, design: Design) -> dict[str, list[Setting]]:
    """Return the settings, if any, that a text such as "a=1:0,b=5" gives for each variable."""
    # A level may contain a comma, so only a comma that comes before "name=" ends an assignment.
    names = "|".join(map(re.escape, design.variables))
    separator = rf",(?=\s*`?(?:{names}|[\w.]+)`?\s*=)"
    settings: dict[str, list[Setting]] = {}
    for assignment in re.split(separator, text):
        name, _, values = assignment.partition("=")
        name = clean_name(name.strip().strip("`"))
        if name not in design.variables:
            raise refuse_unknown("variable", name, design.variables)
        if name in settings:
            raise InputError(f"{option('contrast', text)} gives {quote(name)} twice.")
        settings[name] = _parse_one_or_two(design.variables[name], values) if values else []
    return settings


def _parse_one_or_two(variable: Variable, text: str) -> list[Setting]:
    """Return the two settings of "60:50", or the one of "60".

    A level may contain a colon. So the whole text is tried as a level first, and then each colon is
    tried as the separator. If none works, the first one's error is raised.
    """
    if isinstance(variable, Category) and text.strip() in variable.levels:
        return [_parse_setting(variable, text)]
    first_error = None
    for colon in re.finditer(":", text):
        try:
            return [
                _parse_setting(variable, text[: colon.start()]),
                _parse_setting(variable, text[colon.end() :]),
            ]
        except InputError as error:
            first_error = first_error or error
    if first_error:
        raise first_error
    return [_parse_setting(variable, text)]


def _note_extrapolation(comparisons: list[Comparison], design: Design) -> Iterator[str]:
    """Yield a note wherever a comparison sets a number outside its range in the training rows."""
    for comparison in comparisons:
        sides = (comparison.first, comparison.second)
        for number in design.numbers:
            values = [side[number.name] for side in sides if number.name in side]
            if not all(number.low <= value <= number.high for value in values):
                ends = " to ".join(format_value(number, end) for end in (number.low, number.high))
                yield f"{comparison.term} goes beyond the data, in which {number.name} is {ends}."
