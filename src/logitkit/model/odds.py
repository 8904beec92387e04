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

_NO_RATIO = {"reference": "1 (reference)", "aliased": "not estimable", "held": "1 (held)"}


class Odds(NamedTuple):
    """One line of the list: a log odds ratio, or a level that has none."""

    variable: str
    compared: str  # in words, such as "per 10" or "b vs a"
    at: dict[str, str]  # the values at which the variables that it interacts with are held
    # A line of the kind "count" only stands for a level, whose ratios follow.
    kind: Literal["ratio", "reference", "count", "aliased", "held"] = "ratio"
    figures: EstimateRow = _NO_ESTIMATE
    level: str = ""  # of the variable, which is compared with its first
    place: int | None = None  # of that level among them all
    crude: "Odds | None" = None  # the same comparison, without adjustment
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
        return ", ".join(
            f"{labels.get(name, name)} = {label_level(labels, name, value)}"
            for name, value in self.at.items()
        )

    def relabel(self, labels: dict[str, str]) -> "Odds":
        """Return the row with any labels in place of the levels that it compares."""
        compared = (
            self.change.relabel(labels, self.variable).label
            if self.change.values
            else self.compared
        )
        return self._replace(
            level=label_level(labels, self.variable, self.level), compared=compared
        )


def list_odds_ratios(
    equation: Equation, results: Results, c: int, most: int | None = None
) -> list[Odds]:
    """Return those of one predictor, variable by variable. Of a wide matrix, just the `most`
    strongest. Where the cuts have their own slopes, such a variable has a ratio at each."""
    if not equation.nominal:
        return _list_of_predictor(equation, results, c, most)
    target, axes, merged = equation.outcome.target.name, find_axes(equation.design), []
    by_cut = [
        _list_of_predictor(equation, results, k, None) for k in range(len(equation.coefficients))
    ]
    varying = {k for name in equation.nominal for k in equation.design.terms_with[name]}
    for first, *later in zip(*by_cut, strict=True):
        if first.variable in axes and varying.isdisjoint(axes[first.variable].terms):
            merged.append(first)
            continue
        merged += [Odds(first.variable, "", {}, "count", level=first.level, place=first.place)] * (
            first.place is not None
        )
        merged += [
            row._replace(at=row.at | {target: f"{name} or higher"}, level="", place=None)
            for row, name in zip([first, *later], equation.classes[1:], strict=True)
            if row.kind not in ("reference", "count")
        ]
    order = list(dict.fromkeys(row.variable for row in merged))
    return sorted(merged, key=lambda row: (order.index(row.variable), row.kind != "count"))


def _list_of_predictor(
    equation: Equation, results: Results, c: int, most: int | None
) -> list[Odds]:
    design, table = equation.design, results.coefficients
    if design.plain and len(design.terms) > MOST_AXES and not has_contrasts(results):
        first = int("Intercept" in table.terms[:1])
        sizes = np.abs(table.estimate[c] / np.where(table.se[c] > 0, table.se[c], 1))[first:]
        strongest = np.sort(np.argsort(-sizes, kind="stable")[:most]) + first
        return [
            _read_coefficient(results, c, j, Odds(table.terms[j], "per 1", {}, predictor=c))
            for j in strongest.tolist()
        ]
    name = equation.classes[c + 1] if len(equation.coefficients) > 1 else None
    made, asked, crude = (
        [Odds.of(each) for each in contrasts or () if each.of_class == name]
        for contrasts in (
            results.estimates.get("odds_ratios"),
            results.estimates.get("contrasts"),
            results.estimates.get("crude"),
        )
    )
    places, done = {term: j for j, term in enumerate(table.terms)}, set[int]()
    rows, axes = list[Odds](), find_axes(design)
    for axis in axes.values():
        own, chosen = ([row for row in each if row.variable == axis.name] for each in (made, asked))
        if chosen and not (axis.levels and axis.plain):
            in_units = (row for row in own if row.change.unit not in (None, 1))
            rows += [*_list_levels(axis), *in_units, *chosen]
        elif own:
            rows += _read_contrasts(axis, own)
        else:
            terms = [k for k in axis.terms if k not in done]
            rows += [*_read_columns(equation, results, c, axis, terms, places), *chosen]
        done.update(axis.terms)
    rows += [row for row in asked if row.variable not in axes]
    by_key = {(row.variable, row.compared, *row.at.items()): row for row in crude}
    return [
        row._replace(crude=by_key.get((*row[:2], *row.at.items())), predictor=c * equation.by_class)
        for row in rows
    ]


def format_odds(row: Odds | None, digits: int | None) -> str:
    """Return a table's cell: the ratio with its interval, or why there is none."""
    if row and row.kind == "ratio":
        return format_ratio_interval(*row.figures.with_limits, digits)
    return _NO_RATIO.get(row.kind, "") if row else ""


def outline(rows: list[Odds], labels: dict[str, str]) -> Iterator[tuple[str, Odds | None, bool]]:
    """Lines that say what each row compares: their words, their row, and whether they are the
    heading of a variable. A comparison that all its rows share goes in that heading."""
    for name, group in groupby(rows, lambda row: row.variable):
        own = [row.relabel(labels) for row in group]
        shared = len({row.compared for row in own}) == 1
        heading = labels.get(name, name) + f", {own[0].compared}" * shared
        if len(own) == 1 and not own[0].at:
            yield heading, own[0], True
            continue
        yield heading, None, True
        for row in own:
            words = (
                ""
                if shared
                else row.level
                if own[0].kind == "reference" and row.level
                else row.compared
            )
            yield (
                ", ".join(filter(None, [words, f"at {row.held(labels)}" * bool(row.at)])),
                row,
                False,
            )


def has_contrasts(results: Results) -> bool:
    """Return whether there is more to show than the coefficients' own odds ratios."""
    return bool(
        results.estimates.get("odds_ratios")
        or results.estimates.get("contrasts")
        or results.estimates.get("crude")
    )


def _list_levels(axis: Axis) -> list[Odds]:
    return [
        Odds(axis.name, "", {}, "count", level=v, place=k) for k, v in enumerate(axis.levels or ())
    ]


def _read_contrasts(axis: Axis, rows: list[Odds]) -> list[Odds]:
    levels = _list_levels(axis)
    if not levels or rows[0].at:
        return levels + rows
    later = (
        row._replace(level=v.level, place=v.place) for row, v in zip(rows, levels[1:], strict=False)
    )
    return [levels[0]._replace(kind="reference"), *later]


def _read_columns(
    equation: Equation,
    results: Results,
    c: int,
    axis: Axis,
    terms: list[int],
    places: dict[str, int],
) -> Iterator[Odds]:
    """Yield a plain axis's coefficients. A model with no contrasts shows every column so."""
    design = equation.design
    for k in terms:
        names, levels = design.names[design.starts[k] : design.starts[k + 1]], _list_levels(axis)
        rows = [Odds(format_term(design.terms[k]), n if names[1:] else "per 1", {}) for n in names]
        rows = [row._replace(change=Change()) for row in rows] if names[1:] else rows
        if axis.plain and levels[1:]:
            yield levels[0]._replace(kind="reference")
            first = levels[0].level
            changes = [Change(values=(v.level, first)) for v in levels[1:]]
            rows = [
                v._replace(compared=c.label, change=c)
                for v, c in zip(levels[1:], changes, strict=True)
            ]
        elif axis.plain:
            rows = levels or [Odds(axis.name, "per 1", {})]
        for name, row in zip(names, rows, strict=True):
            known = name in places
            yield (
                _read_coefficient(results, c, places[name], row)
                if known
                else row._replace(kind="aliased")
            )


def _read_coefficient(results: Results, c: int, j: int, row: Odds) -> Odds:
    table = results.coefficients
    if table.terms[j] in results.restrictions.confounded:
        return row._replace(kind="aliased")
    is_held = table.terms[j] in results.restrictions.held
    return row._replace(kind="held" if is_held else "ratio", figures=table.list_rows(c, [j])[0])
