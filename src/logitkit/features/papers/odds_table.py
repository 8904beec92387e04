"""A paper's table of odds ratios: of one model with its risks, or of several side by side."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from logitkit import formatting
from logitkit.document import Grid
from logitkit.errors import InputError, format_list
from logitkit.features.papers.markup import Paper
from logitkit.features.papers.subgroup_table import tabulate_subgroups
from logitkit.inference.nested import share_rows
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.formula.axes import find_axes
from logitkit.model.odds import Odds, format_odds, list_odds_ratios
from logitkit.model.results import Figure, Results, keep_finite
from logitkit.output.report import findings, methods


class _Line(NamedTuple):
    """An odds ratio with the people and events behind it, and its variable's test."""

    odds: Odds
    of_class: str
    people: float | None
    events: float | None
    variable_p: float | None


def _list_lines(equation: Equation, results: Results) -> Iterator[_Line]:
    tested = {test.term: test.p for test in results.tests or []}
    for axis in find_axes(equation.design).values() if tested else ():
        alone = len(axis.factor.variables) == 1 or axis.variable is None
        tested.setdefault(axis.name, tested.get(axis.factor.variable) if alone else None)
    counts = results.people or results.counts
    totals = np.ravel(counts.get("", equation.outcome.target.counts))
    for c in equation.compared:
        last = None
        for row in list_odds_ratios(equation, results, c):
            first, by_class = row.variable != last, None
            if row.place is not None and row.variable in counts:
                by_class = np.array(counts[row.variable])[:, row.place]
            elif first and row.place is None and not row.at:
                by_class = totals
            people = None if by_class is None else float(by_class.sum())
            events = None if by_class is None or equation.ordinal else float(by_class[c + 1])
            of_class = equation.classes[c + 1] * equation.by_class
            yield _Line(row, of_class, people, events, tested.get(row.variable) if first else None)
            last = row.variable


@np.errstate(over="ignore")
def record_odds(equation: Equation, results: Results) -> list[dict[str, Any]]:
    """Return a record for each odds ratio and each level, class by class."""

    def ratios(row: Odds | None, stem: str = "") -> dict[str, float | None]:
        logs = (row.estimate, row.low, row.high) if row else (np.nan,) * 3
        names = (f"{stem}{name}" for name in ("odds_ratio", "ci_low", "ci_high"))
        return dict(zip(names, map(keep_finite, np.exp(logs).tolist()), strict=True))

    return [
        ({"class": of_class} if of_class else {})
        | {"variable": row.variable, "level": row.level or row.compared}
        | (
            {"at": row.held({})}
            if results.odds_ratios or results.contrasts or equation.nominal
            else {}
        )
        | {"rows": people, "events": events}
        | ratios(row._replace(estimate=0) if row.kind == "reference" else row)
        | {"p": keep_finite(row.p), "variable_p": variable_p}
        | (ratios(row.crude, "crude_") if results.crude else {})
        | _record_risk(_find_risk(results, row, of_class), results)
        | {"note": "" if row.kind == "ratio" else row.kind}
        | ({"label": results.labels.get(row.variable, "")} if results.labels else {})
        for row, of_class, people, events, variable_p in _list_lines(equation, results)
    ]


def _find_risk(results: Results, row: Odds, of_class: str) -> Figure | None:
    """Return the adjusted risk of the event at a row's level, if it has one."""
    term = f"{row.variable}={row.level}" if row.place is not None and not of_class else None
    return next((r for r in results.risks or () if r.term == term and r.of_class is None), None)


def _record_risk(risk: Figure | None, results: Results) -> dict[str, float | None]:
    if not results.risks:
        return {}
    return (risk := risk or Figure(None)).record(
        "risk", "risk", False
    ) | risk.record_against_first()


def _format_risks(risk: Figure | None, digits: int | None) -> list[str]:
    """Return the risk, its ratio and its difference."""
    if risk is None:
        return ["", "", ""]
    against = risk.format_against_first(digits) or ["1 (reference)", "0 (reference)"]
    return [formatting.format_share_interval(*risk.with_limits), *against]


def _name_risks(equation: Equation, results: Results) -> list[str]:
    limits = f" ({formatting.format_percent(results.level)} CI)" * bool(results.errors)
    risk = "Adjusted risk" if len(equation.design.variables) > 1 else "Risk"
    return [f"{risk}, %{limits}", f"Risk ratio{limits}", f"Risk difference, %{limits}"]


def _write_names(lines: list[_Line], labels: dict[str, str], target: str) -> Iterator[list[str]]:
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
    lines, rows, placed = list(_list_lines(equation, results)), [], []
    tests = {test.term: test.df for test in results.tests or ()}
    for names, line in zip(
        _write_names(lines, results.labels, equation.outcome.target.name), lines, strict=True
    ):
        row, of_class, people, events, variable_p = line
        crude = row if row.kind == "reference" and results.crude else row.crude
        share = (
            f" ({formatting.format_share(events / people)})"
            if people and events is not None and not results.people
            else ""
        )
        placed.append(risk := _find_risk(results, row, of_class))
        rows.append([
            *names, "" if people is None else f"{people:,.0f}",
            "" if events is None else f"{events:,.0f}{share}",
            format_odds(crude, results.digits), format_odds(row, results.digits),
            formatting.format_p(row.p),
            formatting.format_p(variable_p) * (tests.get(row.variable) != 1),
            *_format_risks(risk, results.digits),
        ])  # fmt: skip
    limits = f" ({formatting.format_percent(results.level)} CI)" * bool(results.errors)
    ratios = [f"Crude OR{limits}", f"{'Adjusted OR' if results.crude else 'Odds ratio'}{limits}"]
    grid = _make_grid(
        ["N", "Events", *ratios, "p", "Overall p", *_name_risks(equation, results)], rows
    )
    has_aliased = any(line.odds.kind == "aliased" for line in lines)
    footnote = methods.write_footnote(equation, results, "Overall p" in grid.head, has_aliased)
    title = f"Odds ratios for {findings.name_outcome(equation, results.labels)}"
    tables = [Paper(title, grid, footnote, record_odds(equation, results))]
    if others := [risk for risk in results.risks or () if risk not in placed]:
        tables.append(_tabulate_risks(equation, results, others))
    return [*tables, *tabulate_subgroups(results)]


def _tabulate_risks(equation: Equation, results: Results, risks: list[Figure]) -> Paper:
    rows = [[r.term, r.of_class or "", *_format_risks(r, results.digits)] for r in risks]
    grid = Grid(["At", "Class", *_name_risks(equation, results)], rows, 2).without_blanks()
    records = [{"class": r.of_class, "variable": r.term} | _record_risk(r, results) for r in risks]
    return Paper("Adjusted risks", grid, methods.describe_risks(results), records)


def tabulate_models(models: Mapping[str, tuple[Equation, Results]]) -> Paper:
    """Return the odds ratios of some named models, side by side."""
    footnote = methods.write_shared_footnote(models)
    if len({(e.outcome.target.name, *e.classes) for e, _ in models.values()}) > 1:
        named = {
            name: f"{name}: {findings.name_outcome(e, r.labels)}" for name, (e, r) in models.items()
        }
        models = {named[name]: model for name, model in models.items()}
    every, cells, labels = dict[Any, _Line](), dict[Any, str](), dict[str, str]()
    for name, (equation, results) in models.items():
        labels |= results.labels
        for line in _list_lines(equation, results):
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
