"""Each odds ratio with the counts, the test and the risk that go beside it in a table."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from logitkit.model.equation import Equation
from logitkit.model.estimates import EstimateRow
from logitkit.model.formula.axes import find_axes
from logitkit.model.odds import Odds, list_odds_ratios
from logitkit.model.record import keep_finite
from logitkit.model.results import Results


class OddsLine(NamedTuple):
    """An odds ratio with the people and events behind it, and its variable's test."""

    odds: Odds
    of_class: str
    people: float | None
    events: float | None
    variable_p: float | None


def list_odds_lines(equation: Equation, results: Results) -> Iterator[OddsLine]:
    tested = {test.term: test.p for test in results.hypotheses.get("tests", [])}
    for axis in find_axes(equation.design).values() if tested else ():
        alone = len(axis.factor.variables) == 1 or axis.variable is None
        tested.setdefault(axis.name, tested.get(axis.factor.variable) if alone else None)
    counts = results.sample.people or results.sample.counts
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
            yield OddsLine(
                row, of_class, people, events, tested.get(row.variable) if first else None
            )
            last = row.variable


@np.errstate(over="ignore")
def record_odds(equation: Equation, results: Results) -> list[dict[str, Any]]:
    """Return a record for each odds ratio and each level, class by class."""

    def ratios(row: Odds | None, stem: str = "") -> dict[str, float | None]:
        logs = row.figures.with_limits if row else (np.nan,) * 3
        names = (f"{stem}{name}" for name in ("odds_ratio", "ci_low", "ci_high"))
        return dict(zip(names, map(keep_finite, np.exp(logs).tolist()), strict=True))

    return [
        ({"class": of_class} if of_class else {})
        | {"variable": row.variable, "level": row.level or row.compared}
        | (
            {"at": row.held({})}
            if results.estimates.get("odds_ratios")
            or results.estimates.get("contrasts")
            or equation.nominal
            else {}
        )
        | {"rows": people, "events": events}
        | ratios(row._replace(figures=EstimateRow(0.0)) if row.kind == "reference" else row)
        | {"p": row.figures.p, "variable_p": variable_p}
        | (ratios(row.crude, "crude_") if results.estimates.get("crude") else {})
        | record_risk(find_risk(results, row, of_class), results)
        | {"note": "" if row.kind == "ratio" else row.kind}
        | ({"label": results.labels.get(row.variable, "")} if results.labels else {})
        for row, of_class, people, events, variable_p in list_odds_lines(equation, results)
    ]


def find_risk(results: Results, row: Odds, of_class: str) -> EstimateRow | None:
    """Return the adjusted risk of the event at a row's level, if it has one."""
    term = f"{row.variable}={row.level}" if row.place is not None and not of_class else None
    return next(
        (r for r in results.estimates.get("risks", []) if r.term == term and r.of_class is None),
        None,
    )


def record_risk(risk: EstimateRow | None, results: Results) -> dict[str, float | None]:
    if not results.estimates.get("risks"):
        return {}
    return (risk := risk or EstimateRow(None)).record(
        "risk", "risk", False
    ) | risk.record_against_first()
