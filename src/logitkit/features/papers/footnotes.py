"""The footnotes of a paper's tables of odds ratios."""

from collections.abc import Mapping

import numpy as np

from logitkit import formatting
from logitkit.errors import format_list
from logitkit.model.equation import Equation
from logitkit.model.estimates import Test
from logitkit.model.results import Results
from logitkit.output.report import findings
from logitkit.output.report.methods import (
    ask_features,
    describe_curves,
    describe_estimation,
    describe_risks,
    describe_sample,
    describe_signs,
    name_model,
    note_convergence,
)


def write_shared_footnote(models: Mapping[str, tuple[Equation, Results]]) -> str:
    """Return the footnote of several models. What holds of them all is said once."""
    each = {
        name: [
            f"Estimates are from {name_model(equation)}.",
            *describe_curves(equation, results),
            *describe_sample(equation, results),
            *describe_estimation(results),
            *note_convergence(results),
            *findings.describe_failed_assumption(results),
        ]
        for name, (equation, results) in models.items()
    }
    first = next(iter(each.values()))
    shared = [sentence for sentence in first if all(sentence in own for own in each.values())]
    apart = ((name, [s for s in own if s not in shared]) for name, own in each.items())
    opening = (
        "Figures are odds ratios (confidence intervals), each adjusted for the other variables in "
        "its column."
    )
    return " ".join(
        [opening, *shared, *(f"({name}) {' '.join(own)}" for name, own in apart if own)]
    )


def write_footnote(
    equation: Equation, results: Results, has_overall_p: bool, has_aliased: bool
) -> str:
    """Return the footnote of the table of odds ratios."""
    fitted = " that are not held" * bool(results.restrictions.held)
    adjusted = f", each adjusted for the other variables shown{fitted}" * (
        len(equation.design.variables) > 1
    )
    said = [
        "CI, confidence interval; OR, odds ratio."
        if results.estimates.get("crude")
        else "CI, confidence interval."
    ] * bool(results.uncertainty.errors)
    said.append(f"Odds ratios are from {name_model(equation)}{adjusted}.")
    if results.estimates.get("crude"):
        crossed = ", but for any that it interacts with" * any(
            each.at for each in results.estimates.get("crude", [])
        )
        said.append(f"Crude ratios are of each variable alone{crossed}, in the same observations.")
    if results.restrictions.aliased and equation.sampling.matched:
        said.append(
            "What is constant within every set has no effect of its own, and is estimable only in "
            "an interaction."
        )
    elif has_aliased:
        said.append("A term that is not estimable is collinear with other terms.")
    if findings.uses_quartiles(equation, results):
        said.append("Numbers are compared, and held, at their quartiles, or further out if tied.")
    said += [
        *findings.describe_direction(equation),
        *describe_curves(equation, results),
        *describe_sample(equation, results),
    ]
    if results.uncertainty.errors and np.isnan(results.coefficients.low).any():
        said.append(
            "A ratio with no interval is held at 1, confounded, separated, or in one cluster."
        )
    if equation.outcome.trials:
        said.append("N counts trials, and an observation is a row of them.")
    if results.sample.people:
        said.append("N and events are not weighted.")
    said += [*describe_estimation(results), *describe_signs(results), *note_convergence(results)]
    if results.hypotheses.get("tests") and has_overall_p:
        said.append(
            f"Overall p is from a {results.hypotheses['tests'][0].test} test of all the "
            "variable's terms."
        )
    said += [describe_risks(results)] if results.estimates.get("risks") else []
    said += findings.describe_failed_assumption(results)
    if failed := [f"nominal({test.term})" for test in findings.list_failed_tests(results)]:
        said.append(f"The model has no term for a slope at each cut: {format_list(failed)}.")
    said += [
        _describe_test(test, results.labels)
        for test in results.hypotheses.get("term_tests", [])
        if test.p is not None
    ]
    said += ask_features("footnote", equation, results)
    return " ".join(said)


def _describe_test(test: Test, labels: dict[str, str]) -> str:
    if test.line:
        what = f"Departure of {labels.get(test.line, test.line)} from a straight line"
    else:
        what = f"Interaction of {format_list(labels.get(name, name) for name in test.crossed)}"
    return f"{what}: {formatting.format_p_clause(test.p or 0)}."
