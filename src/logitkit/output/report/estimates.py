"""The sections with estimates: odds ratios, coefficients, thresholds, effects and risks."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec.structs import astuple, replace

from logitkit.document import Grid, Section
from logitkit.engine.linalg import Array
from logitkit.formatting import (
    format_estimate,
    format_interval,
    format_p,
    format_percent,
    format_ratios,
)
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.estimates import Coefficients, EstimateRow
from logitkit.model.formula.terms import INTERCEPT
from logitkit.model.odds import Odds, has_contrasts, list_odds_ratios, outline
from logitkit.model.results import Results
from logitkit.output.report import findings

_ALL_UP_TO, LARGEST = 200, 30  # terms shown


def describe_estimates(equation: Equation, results: Results) -> Iterator[Section]:
    """Where a coefficient is no odds ratio that means something, the two are shown apart."""
    apart, direction = (
        has_contrasts(results) or bool(equation.nominal),
        findings.describe_direction(equation),
    )
    if results.validation.cutoffs and not results.estimates.get(
        "contrasts"
    ):  # the card has each band's part
        yield Section("Coefficients, in log-odds", [*_describe_coefficients(results, 0, False)])
        return
    for c in equation.compared:
        against = (
            f" for {equation.classes[c + 1]} against {equation.classes[0]}" * equation.by_class
        )
        if apart:
            yield Section(
                f"Odds ratios{against}", [*_describe_odds(equation, results, c), *direction]
            )
        items = [
            *_describe_coefficients(_merge_cuts(equation, results), c, not apart),
            *direction * (not apart),
        ]
        title = f"Coefficients{against}, in log-odds" if apart else f"Estimates{against}"
        yield Section(title, items if results.coefficients.terms else ["No terms."])
    if results.thresholds:
        yield _describe_thresholds(results.thresholds, results.level)


def _merge_cuts(equation: Equation, results: Results) -> Results:
    """Return the results with one row of coefficients: each that the cuts share, and the others at
    each cut."""
    if not (by_cut := equation.nominal_terms):
        return results
    table, cuts = results.coefficients, list(map("|".join, pairwise(equation.classes)))
    places = [
        (k, j)
        for j, term in enumerate(table.terms)
        for k in range(len(cuts) if term in by_cut else 1)
    ]
    names = [table.terms[j] + f" at {cuts[k]}" * (table.terms[j] in by_cut) for k, j in places]
    at = tuple(np.array(places, int).reshape(-1, 2).T)
    return replace(
        results, coefficients=Coefficients(names, *(each[at][None] for each in astuple(table)[1:]))
    )


def _describe_odds(equation: Equation, results: Results, c: int) -> Iterator[str | Grid]:
    every = [
        row
        for row in list_odds_ratios(equation, results, c)
        if row.kind in ("ratio", "aliased", "held") and row.compared
    ]
    least = sorted((row.strength for row in every), reverse=True)[
        : None if len(every) <= _ALL_UP_TO else LARGEST
    ][-1:]
    shown = [row for row in every if row.strength >= least[0]][:_ALL_UP_TO]
    some = 0 < sum(row.is_profiled for row in shown) < sum(row.kind == "ratio" for row in shown)

    def figures_of(row: Odds | None) -> list[str]:
        return list(format_ratios(*row.figures.with_limits)) if row else ["", ""]

    rows = []
    for words, row, is_heading in outline(shown, {}):
        name = "  " * (not is_heading) + words + " *" * bool(some and row and row.is_profiled)
        p, crude = (format_p(row.figures.p), row.crude) if row else ("", None)
        rows.append([name, *figures_of(row), p, *figures_of(crude)])
    interval = f"{format_percent(results.level)} interval"
    yield Grid(
        ["Comparison", "Odds ratio", interval, "p", "Crude", interval], rows
    ).without_blanks()
    if len(shown) < len(every):
        yield (
            f"Shown: the {len(shown)} strongest of {len(every):,}. {option('table')} has them all."
        )
    if any(row.kind == "aliased" for row in shown):
        yield "Blank: the data cannot tell this ratio, as a term that it needs is collinear."
    if some:
        yield "* By profile likelihood."
    if findings.uses_quartiles(equation, results):
        yield (
            "Numbers are taken at their quartiles, or further out if those are tied. To choose "
            f"the values, give {option('contrast')}."
        )


def _choose_shown(results: Results, c: int) -> Array:
    table = results.coefficients
    sizes = np.abs(table.estimate[c] / np.where(table.se[c] > 0, table.se[c], 1))
    rows = (
        np.flatnonzero(sizes)
        if results.penalty and (sizes == 0).sum() > LARGEST
        else np.arange(len(sizes))
    )
    if len(rows) <= _ALL_UP_TO:
        return rows
    sizes[0] = np.inf
    return np.argsort(-sizes, kind="stable")[: LARGEST + 1]


def _format_df(results: Results, df: float | None) -> str:
    """Return an estimate's own degrees of freedom, where they are few enough to matter."""
    errors = results.uncertainty
    is_shown = errors.small_sample and df is not None and df != errors.df and df < 1_000
    return f"{df:.1f}" if is_shown else ""


def _format_limits(row: EstimateRow) -> str:
    """Return an interval on the scale of its estimate."""
    return format_interval(*map(format_estimate, row.ci or (None, None)))


def _describe_coefficients(results: Results, c: int, as_ratios: bool) -> Iterator[str | Grid]:
    """Yield the table of one predictor's coefficients, and its notes. Its intervals are of the odds
    ratios if it shows them `as_ratios`, and otherwise of the coefficients."""
    table, shown = results.coefficients, _choose_shown(results, c)
    mixed = table.profiled.any() and not table.profiled.all()
    rows = []
    for row in table.list_rows(c, shown):
        if not as_ratios:
            ratio, limits = "", _format_limits(row)
        elif row.term in (INTERCEPT, *results.restrictions.confounded):
            ratio, limits = "", ""
        else:
            ratio, limits = format_ratios(*row.with_limits)
        name = f"{row.term} *" if mixed and row.interval == "profile" else row.term
        figures = [
            format_estimate(row.estimate),
            format_estimate(row.se),
            _format_df(results, row.df),
        ]
        rows.append([name, *figures, format_p(row.p), ratio, limits])
    head = [
        "Term",
        "Estimate",
        "Std err",
        "df",
        "p",
        "Odds ratio",
        f"{format_percent(results.level)} interval",
    ]
    yield Grid(head, rows).without_blanks()
    if len(shown) < len(table.terms):
        zeros = int((table.estimate[c] == 0).sum())
        largest = len(shown) + zeros < len(table.terms)
        which = (
            "largest" + (" in standard errors" if results.uncertainty.errors else "")
            if largest
            else "that are not 0"
        )
        of_all = (
            f"Of {len(table.terms):,} terms, {zeros:,} are 0. "
            if zeros
            else f"{len(table.terms):,} terms. "
        )
        yield f"{of_all}Shown: the {len(shown)} {which}. {option('json')} has them all."
    if table.profiled[c].any():
        kind = "penalised profile likelihood" if results.method == "firth" else "profile likelihood"
        yield (
            f"* p and interval by {kind}; the others are Wald's."
            if mixed
            else f"p-values and intervals are by {kind}."
        )


def _describe_thresholds(table: Coefficients, level: float) -> Section:
    rows = [
        [row.term, format_estimate(row.estimate), format_estimate(row.se), _format_limits(row)]
        for row in table.list_rows(0)
    ]
    grid = Grid(["Cut", "Threshold", "Std err", f"{format_percent(level)} interval"], rows)
    return Section(
        "Thresholds: the log-odds of being below each cut, with every term at 0",
        [grid.without_blanks()],
    )


def describe_effects(results: Results) -> Section:
    rows = [
        [
            f"{effect.term} on {effect.of_class}" if effect.of_class else effect.term,
            *map(format_estimate, (effect.estimate, effect.se)),
            format_p(effect.p),
            _format_limits(effect),
        ]
        for effect in results.estimates.get("effects", [])
    ]
    head = ["Variable", "Effect", "Std err", "p", f"{format_percent(results.level)} interval"]
    items: list[str | Grid] = [Grid(head, rows).without_blanks()]
    if any(effect.estimate is None for effect in results.estimates.get("effects", [])):
        items.append(
            "Blank: a term that the effect needs is collinear; or the variable is also in bands "
            f"or a condition, whose steps a slope would miss. {option('risks')} compares its "
            "values."
        )
    return Section("Average marginal effects on the probability", items)


def describe_risks(results: Results) -> Section:
    def with_limits(figure: EstimateRow | None, as_ratio: bool = False) -> list[str]:
        if figure is None or figure.estimate is None:
            return ["", ""]
        if as_ratio:
            return list(format_ratios(*figure.with_limits))
        value, *limits = ("" if np.isnan(v) else f"{v:.3f}" for v in figure.with_limits)
        return [value, format_interval(*limits)]

    risks, changes = [], []
    for risk in results.estimates.get("risks", []):
        name = f"{risk.term}: {risk.of_class}" if risk.of_class else risk.term
        risks.append([name, *with_limits(risk)])
        if risk.difference:
            changes.append(
                [name, *with_limits(risk.difference), *with_limits(risk.log_ratio, True)]
            )
    interval = f"{format_percent(results.level)} interval"
    items: list[str | Grid] = [
        Grid(["Every row at", "Risk", interval], risks).without_blanks(),
        Grid(
            ["Against the first", "Difference", interval, "Ratio", interval], changes
        ).without_blanks(),
    ]
    if not all(row[1] for row in risks):
        items.append("Blank: the data cannot tell this risk, as a term that it needs is collinear.")
    return Section("Adjusted risks: the mean probability over the rows", items)
