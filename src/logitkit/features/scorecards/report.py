"""A scorecard as tables: its bands and points, the record of selection, and the cut-offs."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from logitkit.document import Grid, Section
from logitkit.errors import InputError, format_list
from logitkit.features.scorecards.card import find_card
from logitkit.features.scorecards.evidence import compute_information_value, compute_woe
from logitkit.features.scorecards.fates import Selected
from logitkit.formatting import format_weight
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.formula.axes import Axis, find_categorical_axes
from logitkit.model.formula.variables import MISSING, OTHER, Category, format_value
from logitkit.model.points import Points
from logitkit.model.record import keep_finite
from logitkit.model.results import Results
from logitkit.output.report.quality import describe_cutoffs
from logitkit.tables.io.cells import format_level

_REASONS = {
    "kept": "adds to the others",
    "flat": "one band: no large enough part of it differs in risk",
    "against": "one band: its risk does not follow the sign that was required",
    "weak": "adds too little to the others",
    "repeat": "repeats {}",
    "sign": "would have the wrong sign",
    "unsettling": "would overlap too much with the others, or reverse one",
    "limit": "past the limit on variables",
    "leak": "a likely leak: it all but gives the outcome away",
}
_LISTED = 40  # variables that are left out


@np.errstate(divide="ignore", invalid="ignore")
def _record_axis(axis: Axis, results: Results) -> list[dict[str, Any]]:
    """Return each band's figures, which a model that was fitted without metrics lacks."""
    levels = axis.levels or []
    counts = np.array(results.sample.counts.get(axis.name, np.full((2, len(levels)), np.nan)))
    columns = (
        counts.sum(axis=0),
        counts[1] / counts.sum(axis=0),
        axis.factor.woe or compute_woe(counts),
    )
    value = keep_finite(compute_information_value(counts))
    return [
        {"variable": axis.name, "bin": level}
        | dict(zip(("rows", "event_rate", "woe"), map(keep_finite, row), strict=True))
        | {"information_value": value}
        for level, *row in zip(levels, *columns, strict=True)
    ]


def _list_binned_axes(equation: Equation) -> list[Axis]:
    design = equation.design
    return [a for a in find_categorical_axes(design) if a.factor.learned] if design.binned else []


def record_bins(equation: Equation, results: Results) -> list[dict[str, Any]]:
    """Return a record for each band of bins()."""
    return [band for axis in _list_binned_axes(equation) for band in _record_axis(axis, results)]


def _describe_scale(card: Points) -> str:
    points, odds, double = map(format_level, vars(card.scale).values())
    return (
        f"{points} points are odds of {odds} to 1 against the event, and {double} more double them"
    )


def _name_event(equation: Equation) -> str:
    outcome = equation.outcome
    return outcome.target.name + ("" if outcome.trials else f" = {equation.classes[1]}")


def record_card(equation: Equation, results: Results, card: Points) -> list[dict[str, Any]]:
    """Return a record for each band of the card."""
    about = {"event": _name_event(equation), "scale": _describe_scale(card)}
    return [
        {"variable": axis.name, "bin": band["bin"], "points": points}
        | {name: band[name] for name in ("woe", "rows", "event_rate")}
        | about
        for axis, own in zip(card.axes, card.points, strict=True)
        for band, points in zip(_record_axis(axis, results), own.tolist(), strict=True)
    ]


def record_editable_bands(equation: Equation, results: Results) -> list[dict[str, Any]]:
    """Return the rows that --bands reads: one for each interval, special code and level."""
    if not (axes := _list_binned_axes(equation)):
        raise InputError("The model has no bands to edit. Fit one with bins().")
    records = []
    for axis in axes:
        factor, variable = axis.factor, equation.design.variables[axis.factor.variable]
        members: list[tuple[int | None, str, str]]
        if isinstance(variable, Category) and not factor.expression:
            words = (
                ["False", "True"]
                if variable.type.kind == "boolean"
                else [*variable.members.values()]
            )
            members = [(variable.find(word), "", word) for word in words]
            members += [(variable.other, "", OTHER), (variable.missing, "", MISSING)]
        else:
            edges = (
                format_level(e) if factor.expression else format_value(variable, e)
                for e in factor.edges
            )
            members = [(band, start, "") for band, start in enumerate(["", *edges])]
            members += [(band, "", format_level(code)) for code, band in factor.codes]
            members += [(factor.gap_band, "", MISSING)]
        figures = _record_axis(axis, results)
        records += [
            {"variable": axis.name, "band": band + 1, "from": start, "value": value}
            | {name: figures[band][name] for name in ("rows", "event_rate", "woe")}
            for band in range(len(figures))
            for own, start, value in members
            if own == band
        ]
    return records


def _compute_shares(equation: Equation, results: Results) -> dict[str, float]:
    """Return each weight of evidence's share of the score: the standard deviation of its points,
    over the sum of those."""
    spreads = {}
    for axis in (
        a for a in _list_binned_axes(equation) if a.factor.woe and a.name in results.sample.counts
    ):
        slope = equation.coefficients[0, equation.design.starts[axis.terms[0]]]
        rows = np.sum(results.sample.counts[axis.name], axis=0)
        spreads[axis.name] = abs(slope) * np.cov(axis.factor.woe, aweights=rows, ddof=0) ** 0.5
    return {name: float(own / (sum(spreads.values()) or 1)) for name, own in spreads.items()}


def _give_reason(each: Selected) -> str:
    return _REASONS[each.fate].format(each.like) + ", but is a likely leak" * (
        each.is_leak and each.fate != "leak"
    )


def record_selection(
    equation: Equation, results: Results, selection: list[Selected] | None
) -> list[dict[str, Any]] | None:
    """Return a record for each candidate: those that were kept first, by information value."""
    if selection is None:
        return None
    shares = _compute_shares(equation, results)
    ranked = sorted(selection, key=lambda s: (s.fate != "kept", -s.information_value))
    rows: list[tuple[Any, ...]] = [
        (
            s.variable,
            s.fate == "kept",
            _give_reason(s),
            s.information_value,
            shares.get(s.variable),
            s.vif,
        )
        for s in ranked
    ]
    rows += [(name, False, why, None, None, None) for name, why in results.sample.left_out.items()]
    names = ("variable", "kept", "reason", "information_value", "share", "vif")
    return [dict(zip(names, row, strict=True)) for row in rows]


def describe_bins(
    equation: Equation, results: Results, selection: list[Selected] | None, is_whole: bool
) -> Iterator[Section]:
    """Yield the card, and the record of selection: all of it if it `is_whole`."""
    card, rows = find_card(equation) if results.validation.cutoffs else None, []
    bins = record_bins(equation, results)
    bands = record_card(equation, results, card) if card else bins
    values = {b["variable"]: b["information_value"] or 0 for b in bins}
    for name, own in groupby(
        sorted(bands, key=lambda b: -values.get(b["variable"], 0)), lambda b: b["variable"]
    ):
        rows.append(
            [
                name,
                "",
                "",
                "",
                "",
                f"{values[name]:.3f}" if name in values and selection is None else "",
            ]
        )
        rows += [
            [
                f"  {band['bin']}",
                "" if band["rows"] is None else format_weight(band["rows"]),
                "" if band["event_rate"] is None else f"{band['event_rate']:.1%}",
                "" if band["woe"] is None else f"{band['woe']:.3f}",
                str(band.get("points", "")),
                "",
            ]
            for band in own
        ]
    if rows:
        grid = Grid(["Band", "Count", "Event rate", "WoE", "Points", "IV"], rows).without_blanks()
        key = "WoE, the weight of evidence, is above 0 where the risk is low."
        if selection is None:
            key += (
                " IV is the information value: under 0.02, a variable tells next to nothing. Its "
                "first band is its reference."
            )
        title = "Bands, from the variable that tells most"
        title = f"Scorecard for the event {_name_event(equation)}" if card else title
        yield Section(title, [grid, f"{_describe_scale(card)}. {key}" if card else key])
    if fates := record_selection(equation, results, selection):
        yield _describe_selection(fates, is_whole)
    if results.validation.cutoffs:
        of = (
            f"an event rate of {results.event_rate:g}"
            if results.event_rate
            else "the training rows"
        )
        yield describe_cutoffs(results.validation.cutoffs, f"Cut-offs, for {of}")


def _describe_selection(selection: list[dict[str, Any]], is_whole: bool) -> Section:
    def format_iv(row: dict[str, Any]) -> str:
        return "" if row["information_value"] is None else f"{row['information_value']:.3f}"

    kept = [
        [
            r["variable"],
            format_iv(r),
            "" if r["share"] is None else f"{r['share']:.1%}",
            f"{r['vif']:.2f}",
        ]
        for r in selection
        if r["kept"]
    ]
    others = [[r["variable"], r["reason"], format_iv(r)] for r in selection if not r["kept"]]
    items: list[str | Grid] = (
        [Grid(["Kept", "IV", "Share of the score", "VIF"], kept).without_blanks()] if kept else []
    )
    if others:
        items.append(Grid(["Left out", "Reason", "IV"], others[: None if is_whole else _LISTED], 2))
    if others[_LISTED:] and not is_whole:
        items.append(
            f"{option('json')} and {option('report')} have the other {len(others) - _LISTED:,}."
        )
    items.append("IV is the information value, and VIF the variance inflation factor.")
    return Section(f"Selection: {len(kept):,} of {len(selection):,} variables", items)


def list_leaks(selection: list[Selected] | None) -> list[str]:
    """Return a warning of the variables that all but give the outcome away."""
    leaks = [each for each in selection or () if each.is_leak]
    if not leaks:
        return []
    gone = format_list(each.variable for each in leaks if each.fate == "leak")
    return [
        f"A likely leak: {format_list(each.variable for each in leaks)} all but "
        f"{'give' if leaks[1:] else 'gives'} the outcome away, as what is recorded after the "
        "event does." + f" Left out {gone}. To keep one, give its bands yourself." * bool(gone)
    ]
