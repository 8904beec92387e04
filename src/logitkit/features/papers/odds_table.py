"""A paper's table of odds ratios: of one model with its risks, or of several side by side."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from logitkit import formatting
from logitkit.document import Grid
from logitkit.errors import InputError, format_list
from logitkit.features.papers.footnotes import write_footnote, write_shared_footnote
from logitkit.features.papers.markup import Paper
from logitkit.features.papers.record import list_subgroups
from logitkit.features.papers.subgroup_table import tabulate_subgroups
from logitkit.inference.nested import share_rows
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.estimates import EstimateRow
from logitkit.model.odds import format_odds
from logitkit.model.results import Results
from logitkit.output.report import findings, methods
from logitkit.output.report.odds_lines import (
    OddsLine,
    find_risk,
    list_odds_lines,
    record_odds,
    record_risk,
)


def _format_risks(risk: EstimateRow | None, digits: int | None) -> list[str]:
    """Return the risk, its ratio and its difference."""
    if risk is None:
        return ["", "", ""]
    against = risk.format_against_first(digits) or ["1 (reference)", "0 (reference)"]
    return [formatting.format_share_interval(*risk.with_limits), *against]


def _name_risks(equation: Equation, results: Results) -> list[str]:
    limits = f" ({formatting.format_percent(results.level)} CI)" * bool(results.uncertainty.errors)
    risk = "Adjusted risk" if len(equation.design.variables) > 1 else "Risk"
    return [f"{risk}, %{limits}", f"Risk ratio{limits}", f"Risk difference, %{limits}"]


def _write_names(lines: list[OddsLine], labels: dict[str, str], target: str) -> Iterator[list[str]]:
    """Yield each line's class, variable, level and values held. The first two do not repeat."""
    last = ("", "")
    for odds, of_class, *_ in lines:
        row, of_class = odds.relabel(labels), formatting.label_level(labels, target, of_class)
        variable = labels.get(row.variable, row.variable) * ((of_class, row.variable) != last)
        yield [
            of_class * (of_class != last[0]),
            variable,
            row.level or row.compared,
            row.held(labels),
        ]
        last = of_class, row.variable


def _make_grid(head: list[str], rows: list[list[str]]) -> Grid:
    if not rows:
        raise InputError(
            f"A model with only an intercept has no odds ratios for a {option('table')}."
        )
    skipped, words = int(not rows[0][0]), ["Class", "Variable", "Level", "At"]
    return Grid(
        [*words, *head][skipped:], [row[skipped:] for row in rows], 4 - skipped
    ).without_blanks()


def tabulate_odds(equation: Equation, results: Results) -> list[Paper]:
    """Return the table of odds ratios, then those of any other risks and of the subgroups."""
    lines, rows, placed = list(list_odds_lines(equation, results)), [], []
    tests = {test.term: test.df for test in results.hypotheses.get("tests", [])}
    for names, line in zip(
        _write_names(lines, results.labels, equation.outcome.target.name), lines, strict=True
    ):
        row, of_class, people, events, variable_p = line
        crude = row if row.kind == "reference" and results.estimates.get("crude") else row.crude
        share = (
            f" ({formatting.format_share(events / people)})"
            if people and events is not None and not results.sample.people
            else ""
        )
        placed.append(risk := find_risk(results, row, of_class))
        rows.append([
            *names, "" if people is None else f"{people:,.0f}",
            "" if events is None else f"{events:,.0f}{share}",
            format_odds(crude, results.digits), format_odds(row, results.digits),
            formatting.format_p(row.figures.p),
            formatting.format_p(variable_p) * (tests.get(row.variable) != 1),
            *_format_risks(risk, results.digits),
        ])  # fmt: skip
    limits = f" ({formatting.format_percent(results.level)} CI)" * bool(results.uncertainty.errors)
    ratios = [
        f"Crude OR{limits}",
        f"{'Adjusted OR' if results.estimates.get('crude') else 'Odds ratio'}{limits}",
    ]
    grid = _make_grid(
        ["N", "Events", *ratios, "p", "Overall p", *_name_risks(equation, results)], rows
    )
    has_aliased = any(line.odds.kind == "aliased" for line in lines)
    footnote = write_footnote(equation, results, "Overall p" in grid.head, has_aliased)
    title = f"Odds ratios for {findings.name_outcome(equation, results.labels)}"
    tables = [Paper(title, grid, footnote, record_odds(equation, results))]
    if others := [risk for risk in results.estimates.get("risks", []) if risk not in placed]:
        tables.append(_tabulate_risks(equation, results, others))
    return [*tables, *tabulate_subgroups(results, list_subgroups(results))]


def _tabulate_risks(equation: Equation, results: Results, risks: list[EstimateRow]) -> Paper:
    rows = [[r.term, r.of_class or "", *_format_risks(r, results.digits)] for r in risks]
    grid = Grid(["At", "Class", *_name_risks(equation, results)], rows, 2).without_blanks()
    records = [{"class": r.of_class, "variable": r.term} | record_risk(r, results) for r in risks]
    return Paper("Adjusted risks", grid, methods.describe_risks(results), records)


def tabulate_models(models: Mapping[str, tuple[Equation, Results]]) -> Paper:
    """Return the odds ratios of some named models, side by side."""
    footnote = write_shared_footnote(models)
    if len({(e.outcome.target.name, *e.classes) for e, _ in models.values()}) > 1:
        named = {
            name: f"{name}: {findings.name_outcome(e, r.labels)}" for name, (e, r) in models.items()
        }
        models = {named[name]: model for name, model in models.items()}
    every, cells, labels = dict[Any, OddsLine](), dict[Any, str](), dict[str, str]()
    for name, (equation, results) in models.items():
        labels |= results.labels
        for line in list_odds_lines(equation, results):
            row = line.odds
            key = line.of_class, row.variable, row.level or row.compared, *row.at.items()
            every.setdefault(key, line)
            cells[key, name] = format_odds(row, results.digits)
    order = list(dict.fromkeys(part for key in every for part in (key[:1], key[:2])))
    keys = sorted(
        (key for key in every if any(cells.get((key, name)) for name in models)),
        key=lambda key: (order.index(key[:1]), order.index(key[:2])),
    )
    names = _write_names([every[key] for key in keys], labels, equation.outcome.target.name)
    rows = [
        [*own, *(cells.get((key, name), "") for name in models)]
        for key, own in zip(keys, names, strict=True)
    ]
    fits = [results for _, results in models.values()]
    feet = {"Observations": [f"{r.rows.used:,}" for r in fits]}
    if all(share_rows(*pair) for pair in combinations(models.values(), 2)):
        feet["AIC"] = ["" if r.aic is None else f"{r.aic:,.1f}" for r in fits]
    rows += [["", name, "", "", *own] for name, own in feet.items() if rows and any(own)]
    records = [
        {"model": name} | row for name, model in models.items() for row in record_odds(*model)
    ]
    outcomes = dict.fromkeys(findings.name_outcome(e, r.labels) for e, r in models.values())
    title = f"Odds ratios for {format_list(outcomes)}"
    return Paper(title, _make_grid(list(models), rows), footnote, records)
