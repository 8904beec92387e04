"""The one list of odds ratios, from which the summary, table, forest plot and findings come."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from logitkit.formatting import format_ratio_interval, label_level
from logitkit.model.equation import Equation
from logitkit.model.estimates import Change, EstimateRow
from logitkit.model.formula.axes import MOST_AXES, Axis, find_axes
from logitkit.model.formula.terms import format_term
from logitkit.model.results import Results

_PER_ONE = Change(unit=1.0)
_NO_ESTIMATE = EstimateRow(None)

# What a table's cell says for each kind of line that has no estimated ratio.
_NO_RATIO = {"reference": "1 (reference)", "aliased": "not estimable", "held": "1 (held)"}


class Odds(NamedTuple):
    """One line of the list: a log odds ratio, or a level that has none.

    Attributes:
        variable: The name of the variable, or of the derived quantity, that changes.
        compared: The comparison in words, such as "per 10" or "b vs a".
        at: The values at which the variables that it interacts with are fixed, by name.
        kind: An estimated "ratio"; the "reference" level; a line that only carries a level's
            "count" of rows, with the ratios on later lines; a ratio that is "aliased", and so not
            estimable; or one that a sign constraint has "held" at 1.
        figures: The log odds ratio, with its standard error, interval and p-value.
        level: The level that the line stands for, if any. Its ratio is against the first level.
        place: The index of that level among the variable's levels.
        crude: The same comparison without adjustment for the other variables.
        predictor: The index of the linear predictor, where each class has one; otherwise 0.
        change: The comparison as data: a step, or a pair of values.
    """

    variable: str
    compared: str
    at: dict[str, str]
    kind: Literal["ratio", "reference", "count", "aliased", "held"] = "ratio"
    figures: EstimateRow = _NO_ESTIMATE
    level: str = ""
    place: int | None = None
    crude: "Odds | None" = None
    predictor: int = 0
    change: Change = _PER_ONE

    @classmethod
    def of(cls, contrast: EstimateRow) -> "Odds":
        """Return the line for a contrast."""
        return cls(
            contrast.variable,
            contrast.compared,
            contrast.at,
            kind="aliased" if contrast.estimate is None else "ratio",
            figures=contrast,
            change=contrast.change,
        )

    @property
    def is_profiled(self) -> bool:
        return self.figures.interval == "profile"

    @property
    def strength(self) -> float:
        """Return the size of the log ratio: in standard errors, if it has one."""
        return abs(self.figures.estimate or 0) / (self.figures.se or 1)

    def held(self, labels: dict[str, str]) -> str:
        """Return the values of `at` in words, such as "sex = female, age = 50"."""
        return ", ".join(
            f"{labels.get(name, name)} = {label_level(labels, name, value)}"
            for name, value in self.at.items()
        )

    def relabel(self, labels: dict[str, str]) -> "Odds":
        """Return the row with any labels in place of the levels that it compares."""
        compared = self.compared
        if self.change.values:
            compared = self.change.relabel(labels, self.variable).label
        level = label_level(labels, self.variable, self.level)
        return self._replace(level=level, compared=compared)


def list_odds_ratios(
    equation: Equation, results: Results, c: int, most: int | None = None
) -> list[Odds]:
    """Return the odds ratios of the linear predictor with the index `c`, variable by variable.

    For a wide matrix only the `most` strongest are listed. A partial proportional-odds model has
    one list for all its predictors.
    """
    if equation.nominal:
        return _list_over_cuts(equation, results)
    return _list_for_predictor(equation, results, c, most)


def _list_over_cuts(equation: Equation, results: Results) -> list[Odds]:
    """Return a partial proportional-odds model's ratios.

    A variable with one slope is listed once. One in nominal() has a ratio at each cut, and these
    follow the lines that carry its levels' counts.
    """
    target = equation.outcome.target.name
    axes = find_axes(equation.design)
    cuts = range(len(equation.coefficients))
    rows_by_cut = [_list_for_predictor(equation, results, cut, most=None) for cut in cuts]
    nominal_terms = {k for name in equation.nominal for k in equation.design.terms_with[name]}
    merged = []
    for at_each_cut in zip(*rows_by_cut, strict=True):
        first = at_each_cut[0]
        if first.variable in axes and nominal_terms.isdisjoint(axes[first.variable].terms):
            merged.append(first)
            continue
        if first.place is not None:
            merged.append(_make_count_line(first.variable, first.level, first.place))
        merged += [
            row._replace(at=row.at | {target: f"{class_above} or higher"}, level="", place=None)
            for row, class_above in zip(at_each_cut, equation.classes[1:], strict=True)
            if row.kind not in ("reference", "count")
        ]
    variables = list(dict.fromkeys(row.variable for row in merged))
    return sorted(merged, key=lambda row: (variables.index(row.variable), row.kind != "count"))


def _list_for_predictor(
    equation: Equation, results: Results, predictor: int, most: int | None
) -> list[Odds]:
    """Return one predictor's ratios, each beside any crude ratio of the same comparison.

    A variable's lines come from the contrasts that the user requested, or else from the default
    contrasts, or else straight from its coefficients.
    """
    design = equation.design
    if design.plain and len(design.terms) > MOST_AXES and not has_contrasts(results):
        return _list_strongest(results, predictor, most)
    class_name = equation.classes[predictor + 1] if len(equation.coefficients) > 1 else None
    all_default = _select_contrasts(results.estimates.get("odds_ratios"), class_name)
    all_requested = _select_contrasts(results.estimates.get("contrasts"), class_name)
    index_by_name = {name: j for j, name in enumerate(results.coefficients.terms)}
    axes = find_axes(design)

    rows: list[Odds] = []
    listed_terms: set[int] = set()  # so that a term of two variables is not listed under both
    for axis in axes.values():
        default = [row for row in all_default if row.variable == axis.name]
        requested = [row for row in all_requested if row.variable == axis.name]
        is_plain_category = axis.levels and axis.plain
        if requested and not is_plain_category:
            in_other_units = [row for row in default if row.change.unit not in (None, 1)]
            rows += [*_list_levels(axis), *in_other_units, *requested]
        elif default:
            rows += _attach_levels(axis, default)
        else:
            terms = [k for k in axis.terms if k not in listed_terms]
            rows += _read_columns(equation, results, predictor, axis, terms, index_by_name)
            rows += requested
        listed_terms.update(axis.terms)
    rows += [row for row in all_requested if row.variable not in axes]

    crude_rows = _select_contrasts(results.estimates.get("crude"), class_name)
    crude = {_identify_comparison(row): row for row in crude_rows}
    shown_predictor = predictor if equation.by_class else 0
    return [
        row._replace(crude=crude.get(_identify_comparison(row)), predictor=shown_predictor)
        for row in rows
    ]


def _list_strongest(results: Results, predictor: int, most: int | None) -> list[Odds]:
    """Return the `most` slopes of the greatest `Odds.strength`, in the order of their columns."""
    table = results.coefficients
    first_slope = 1 if "Intercept" in table.terms[:1] else 0
    se = np.where(table.se[predictor] > 0, table.se[predictor], 1)
    strengths = np.abs(table.estimate[predictor] / se)[first_slope:]
    strongest = np.sort(np.argsort(-strengths, kind="stable")[:most]) + first_slope
    rows = []
    for j in strongest.tolist():
        row = Odds(table.terms[j], "per 1", at={}, predictor=predictor)
        rows.append(_read_coefficient(results, predictor, j, row))
    return rows


def _select_contrasts(contrasts: list[EstimateRow] | None, class_name: str | None) -> list[Odds]:
    """Return the lines for one class's contrasts. With a single predictor, the class is None."""
    return [Odds.of(contrast) for contrast in contrasts or () if contrast.of_class == class_name]


def _identify_comparison(row: Odds) -> tuple[object, ...]:
    """Return a key that the adjusted and the crude ratio of the same comparison share."""
    return (row.variable, row.compared, *row.at.items())


def format_odds(row: Odds | None, digits: int | None) -> str:
    """Return a table's cell: the ratio with its interval, or why there is none."""
    if row and row.kind == "ratio":
        return format_ratio_interval(*row.figures.with_limits, digits)
    return _NO_RATIO.get(row.kind, "") if row else ""


def outline(rows: list[Odds], labels: dict[str, str]) -> Iterator[tuple[str, Odds | None, bool]]:
    """Yield the lines of an outline: each one's words, its row if any, and whether it is a heading.

    Each variable has a heading, which takes any comparison that all its rows share, as in
    "age, per 10". A variable with one unconditional ratio needs no line but that heading.
    """
    for name, group in groupby(rows, lambda row: row.variable):
        variable_rows = [row.relabel(labels) for row in group]
        first = variable_rows[0]
        share_comparison = len({row.compared for row in variable_rows}) == 1
        heading = labels.get(name, name)
        if share_comparison:
            heading += f", {first.compared}"
        if len(variable_rows) == 1 and not first.at:
            yield heading, first, True
            continue
        yield heading, None, True
        for row in variable_rows:
            if share_comparison:
                comparison = ""
            elif first.kind == "reference" and row.level:
                comparison = row.level  # beneath the reference, "b" says as much as "b vs a"
            else:
                comparison = row.compared
            condition = f"at {row.held(labels)}" if row.at else ""
            yield ", ".join(filter(None, [comparison, condition])), row, False


def has_contrasts(results: Results) -> bool:
    """Return whether there is more to show than the coefficients' own odds ratios."""
    return bool(
        results.estimates.get("odds_ratios")
        or results.estimates.get("contrasts")
        or results.estimates.get("crude")
    )


def _make_count_line(variable: str, level: str, place: int) -> Odds:
    return Odds(variable, compared="", at={}, kind="count", level=level, place=place)


def _list_levels(axis: Axis) -> list[Odds]:
    """Return a line without a ratio for each of the axis's levels, if it has any."""
    levels = enumerate(axis.levels or ())
    return [_make_count_line(axis.name, level, place) for place, level in levels]


def _attach_levels(axis: Axis, contrasts: list[Odds]) -> list[Odds]:
    """Return an axis's default contrasts together with its levels.

    With no interaction, each level but the reference has one contrast, and they share a line.
    Otherwise the levels come first, on lines of their own.
    """
    levels = _list_levels(axis)
    if not levels or contrasts[0].at:
        return levels + contrasts
    compared_levels = (
        contrast._replace(level=line.level, place=line.place)
        for contrast, line in zip(contrasts, levels[1:], strict=False)
    )
    return [levels[0]._replace(kind="reference"), *compared_levels]


def _read_columns(
    equation: Equation,
    results: Results,
    predictor: int,
    axis: Axis,
    terms: list[int],
    index_by_name: dict[str, int],
) -> Iterator[Odds]:
    """Yield a line for each column of these terms, with its coefficient as the log odds ratio.

    That is the ratio of a plain axis. A model with no contrasts shows every column in this way.
    `index_by_name` finds a column in the table of coefficients, which lacks the aliased ones.
    """
    design = equation.design
    levels = _list_levels(axis)
    for k in terms:
        names = design.names[design.starts[k] : design.starts[k + 1]]
        if axis.plain and len(levels) > 1:
            reference = levels[0]
            yield reference._replace(kind="reference")
            rows = []
            for line in levels[1:]:
                change = Change(values=(line.level, reference.level))
                rows.append(line._replace(compared=change.label, change=change))
        elif axis.plain:
            rows = levels or [Odds(axis.name, "per 1", at={})]
        elif len(names) > 1:
            term = format_term(design.terms[k])
            rows = [Odds(term, compared=name, at={}, change=Change()) for name in names]
        else:
            rows = [Odds(format_term(design.terms[k]), "per 1", at={}) for _ in names]
        for name, row in zip(names, rows, strict=True):
            if name in index_by_name:
                yield _read_coefficient(results, predictor, index_by_name[name], row)
            else:
                yield row._replace(kind="aliased")


def _read_coefficient(results: Results, predictor: int, index: int, row: Odds) -> Odds:
    """Return the line with the figures at this `index` in the table of coefficients."""
    table = results.coefficients
    name = table.terms[index]
    if name in results.restrictions.confounded:
        return row._replace(kind="aliased")
    figures = table.list_rows(predictor, [index])[0]
    is_at_bound = name in results.restrictions.held
    return row._replace(kind="held" if is_at_bound else "ratio", figures=figures)
