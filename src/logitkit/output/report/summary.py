"""The sections of a fit's summary, in order; and those on its tests, choices and diagnostics."""

from collections.abc import Iterator

import numpy as np

from logitkit.document import Grid, Section
from logitkit.formatting import format_estimate, format_p
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.estimates import Test
from logitkit.model.feature_record import Place
from logitkit.model.results import PenaltyUsed, Results
from logitkit.model.validation import Diagnostics
from logitkit.output.report import estimates, findings
from logitkit.output.report.quality import describe_quality


def write_opening(equation: Equation, results: Results) -> list[Section]:
    """Return the warnings, and what was fitted to which rows."""
    basics = [
        findings.describe_rows(equation, results),
        *(line for record in results.records for line in record.describe_rows(equation, results)),
        findings.describe_method(results),
        *findings.describe_references(equation),
    ]
    return [
        Section("", [*findings.list_warnings(equation, results)], urgent=True),
        Section(
            f"{findings.name_model(equation)} regression for "
            f"{findings.describe_event(equation, results.labels)}",
            [*basics, *findings.list_notes(equation, results)],
        ),
    ]


def write_body(equation: Equation, results: Results, is_whole: bool = False) -> Iterator[Section]:
    """Yield the other sections. Unless it `is_whole`, a long record of selection is cut short."""

    def of_features(place: Place) -> Iterator[Section]:
        for record in results.records:
            if record.place == place:
                yield from record.write_sections(equation, results, is_whole)

    yield from of_features("before the estimates")
    yield from estimates.describe_estimates(equation, results)
    if results.hypotheses.get("proportional_odds"):
        yield _describe_proportional_odds(results)
    elif (
        results.hypotheses.get("proportional_odds") is None
        and results.uncertainty.errors
        and equation.ordinal
        and equation.classes[2:]
        and equation.design.terms
    ):
        why = "random effects" if equation.groupings else "so many terms and classes"
        yield Section("", [f"Proportional odds are not tested, with {why}."])
    yield from of_features("after the estimates")
    if results.hypotheses.get("tests") is not None:
        yield describe_tests(
            results.hypotheses["tests"], "Tests of each variable, with every term that it is in"
        )
    if results.hypotheses.get("term_tests"):
        yield describe_tests(
            results.hypotheses["term_tests"],
            "Tests of interactions, and of curves against lines",
            "Term",
        )
    if results.hypotheses.get("goodness_of_fit"):
        yield _describe_goodness(results.hypotheses["goodness_of_fit"])
    if results.estimates.get("effects") is not None:
        yield estimates.describe_effects(results)
    if results.estimates.get("risks"):
        yield estimates.describe_risks(results)
    yield from of_features("after the tests")
    if results.penalty:
        yield from _describe_choices(results.penalty)
    yield describe_quality(equation, results)
    if results.validation.diagnostics:
        yield from _describe_diagnostics(results.validation.diagnostics, equation.ordinal)


def describe_tests(
    results: list[Test],
    title: str,
    of: str = "Variable",
    blank: str = "collinear, separated or held, or has no valid robust standard errors",
) -> Section:
    rows = [
        [test.term, str(test.df), format_estimate(test.statistic), format_p(test.p)]
        for test in results
    ]
    statistic = "F" if results and results[0].is_f else "Chi-squared"
    items: list[str | Grid] = [Grid([of, "df", statistic, "p"], rows)]
    if any(test.p is None for test in results):
        items.append(f"Blank: the {of.lower()} is {blank}.")
    return Section(f"{title} ({results[0].test})" if results else title, items)


def _describe_goodness(results: list[Test]) -> Section:
    rows = [
        [f"{t.term} ({t.test})", str(t.df), format_estimate(t.statistic), format_p(t.p)]
        for t in results
    ]
    grid = Grid(["Test", "df", "Statistic", "p"], rows)
    return Section("Goodness of fit: a small p says that the model misses something", [grid])


def _describe_proportional_odds(results: Results) -> Section:
    section = describe_tests(
        results.hypotheses.get("proportional_odds", []),
        "Is each odds ratio the same at every cut?",
        blank="separated, collinear or too finely divided to test",
    )
    section.items.extend(findings.describe_failed_assumption(results))
    section.items.extend(findings.advise_on_failed_assumption(results))
    return section


def _describe_choices(penalty: PenaltyUsed) -> Iterator[Section]:
    if penalty.degrees:
        rows = [
            [str(c.degree), f"{c.log_loss:.4f}", f"{c.se:.4f}", f"{c.strength:.3g}"]
            for c in penalty.degrees
        ]
        grid = Grid(["Degree", "Held-out log-loss", "Std err", "Best strength"], rows)
        rule = "Chosen: the lowest degree within one standard error of the best."
        yield Section("Choice of degree, by cross-validation", [grid, rule])
    if penalty.strengths and not penalty.degrees:
        best = min(penalty.strengths, key=lambda each: each.log_loss).strength
        named = {
            "Least log-loss" + " (used)" * (best == penalty.strength): best,
            "Within one std err" + " (used)" * (best != penalty.strength): penalty.strength_1se,
        }
        rows = [
            [name, f"{c.strength:.3g}", f"{c.log_loss:.4f}", f"{c.se:.4f}"]
            for name, strength in named.items()
            for c in penalty.strengths
            if c.strength == strength
        ]
        grid = Grid(["Choice", "Strength", "Held-out log-loss", "Std err"], rows)
        yield Section("Choice of strength, by cross-validation", [grid])


def _describe_diagnostics(checks: Diagnostics, ordinal: bool) -> Iterator[Section]:
    named = {"McFadden": checks.mcfadden, "Nagelkerke": checks.nagelkerke, "Tjur": checks.tjur}
    shares = ", ".join(f"{name} {value:.3f}" for name, value in named.items() if value is not None)
    items: list[str | Grid] = [f"Pseudo-R-squared on the training rows: {shares}."]
    if checks.events_per_term is not None:
        rarer = "on the smaller side of the most even cut" if ordinal else "of the rarest class"
        few = (
            f" Under 10, a model often fits noise: judge it with {option('cv')}."
            if checks.events_per_term < 10
            else ""
        )
        items.append(f"Events ({rarer}) for each term: {checks.events_per_term:,.1f}.{few}")
    yield Section("Diagnostics", items)
    if len(checks.inflation) > 1:
        worst = sorted(checks.inflation, key=lambda each: -((each.vif or np.inf) ** (1 / each.df)))
        rows = [
            [
                each.term,
                str(each.df),
                format_estimate(each.vif),
                format_estimate(each.vif and each.vif ** (1 / each.df)),
            ]
            for each in worst[: estimates.LARGEST]
        ]
        hint = "Above 5 to 10 for each column, a term overlaps much with the others."
        yield Section(
            "Variance inflation",
            [Grid(["Term", "Columns", "Factor", "For each column"], rows), hint],
        )
    rows = [
        [each.row, format_estimate(each.cook), format_estimate(each.leverage)]
        for each in checks.influential
    ]
    yield Section("Most influential rows", [Grid(["Row", "Cook's distance", "Leverage"], rows)])
