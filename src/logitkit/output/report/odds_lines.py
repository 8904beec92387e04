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
    """An odds ratio with the people and events behind it, and its variable's test.

    Attributes:
        odds: The odds ratio, or a level that has none.
        of_class: In a multinomial model, the class that is compared with the first; otherwise "".
        people: The count at this level, or the total on the first line of a continuous variable.
            It is None on any other line.
        events: How many of those had the event; None for an ordinal outcome.
        variable_p: The p-value of the test of the whole variable, on its first line only.
    """

    odds: Odds
    of_class: str
    people: float | None
    events: float | None
    variable_p: float | None


def list_odds_lines(equation: Equation, results: Results) -> Iterator[OddsLine]:
    """Yield the lines of a table of odds ratios, class by class and then variable by variable."""
    p_by_variable = _collect_variable_p_values(equation, results)
    # Under sampling weights a table counts people, not weights. The key "" has their totals.
    counts = results.sample.people or results.sample.counts
    class_totals = np.ravel(counts.get("", equation.outcome.target.counts))
    for predictor in equation.compared:
        event_class = predictor + 1
        of_class = equation.classes[event_class] if equation.by_class else ""
        previous_variable = None
        for row in list_odds_ratios(equation, results, predictor):
            is_first_line = row.variable != previous_variable
            previous_variable = row.variable
            class_counts = None
            if row.place is not None and row.variable in counts:
                class_counts = np.array(counts[row.variable])[:, row.place]
            elif is_first_line and row.place is None and not row.at:
                class_counts = class_totals
            people = events = None
            if class_counts is not None:
                people = float(class_counts.sum())
                events = None if equation.ordinal else float(class_counts[event_class])
            yield OddsLine(
                odds=row,
                of_class=of_class,
                people=people,
                events=events,
                variable_p=p_by_variable.get(row.variable) if is_first_line else None,
            )


def _collect_variable_p_values(equation: Equation, results: Results) -> dict[str, float | None]:
    """Return the p-value of each variable's test, under the names that the odds ratios have.

    Tests are named after variables, and odds ratios after axes. An axis that is derived from a
    variable, such as the condition age > 60, takes that variable's test.
    """
    p_values = {test.term: test.p for test in results.hypotheses.get("tests", [])}
    if not p_values:
        return p_values
    for axis in find_axes(equation.design).values():
        shares_test = len(axis.factor.variables) == 1 or axis.variable is None
        p_values.setdefault(axis.name, p_values.get(axis.factor.variable) if shares_test else None)
    return p_values


@np.errstate(over="ignore")
def record_odds(equation: Equation, results: Results) -> list[dict[str, Any]]:
    """Return a record for each odds ratio and each level, class by class."""
    return [_record_line(equation, results, line) for line in list_odds_lines(equation, results)]


def _record_line(equation: Equation, results: Results, line: OddsLine) -> dict[str, Any]:
    """Return one line's fields, in the order of the table's columns."""
    row = line.odds
    estimates = results.estimates
    record: dict[str, Any] = {"class": line.of_class} if line.of_class else {}
    record["variable"] = row.variable
    record["level"] = row.level or row.compared
    if estimates.get("odds_ratios") or estimates.get("contrasts") or equation.nominal:
        record["at"] = row.held(labels={})
    record["rows"] = line.people
    record["events"] = line.events
    # A reference level has a log odds ratio of 0, and no interval.
    record |= _record_ratio(EstimateRow(0.0) if row.kind == "reference" else row.figures)
    record["p"] = row.figures.p
    record["variable_p"] = line.variable_p
    if estimates.get("crude"):
        crude = row.crude.figures if row.crude else EstimateRow(None)
        record |= _record_ratio(crude, prefix="crude_")
    record |= record_risk(find_risk(results, row, line.of_class), results)
    record["note"] = "" if row.kind == "ratio" else row.kind
    if results.labels:
        record["label"] = results.labels.get(row.variable, "")
    return record


def _record_ratio(log_ratio: EstimateRow, prefix: str = "") -> dict[str, float | None]:
    """Return the fields for an odds ratio and its limits, with None for any that is not finite."""
    ratio, low, high = map(keep_finite, np.exp(log_ratio.with_limits).tolist())
    return {f"{prefix}odds_ratio": ratio, f"{prefix}ci_low": low, f"{prefix}ci_high": high}


def find_risk(results: Results, row: Odds, of_class: str) -> EstimateRow | None:
    """Return the adjusted risk of the event at a row's level, if it has one."""
    if row.place is None or of_class:
        return None
    term = f"{row.variable}={row.level}"
    for risk in results.estimates.get("risks", []):
        if risk.term == term and risk.of_class is None:
            return risk
    return None


def record_risk(risk: EstimateRow | None, results: Results) -> dict[str, float | None]:
    """Return the fields for an adjusted risk, and for its ratio and difference to the first level.

    If the fit has any risks then every line has these fields, which are None where it has no risk.
    """
    if not results.estimates.get("risks"):
        return {}
    risk = risk or EstimateRow(None)
    return risk.record(name="risk", stem="risk", is_log=False) | risk.record_against_first()
