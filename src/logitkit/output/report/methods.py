"""What was run, in the words of a paper: a paragraph of methods, and its sentences one by one."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from logitkit import formatting
from logitkit.errors import format_count, format_list
from logitkit.model.equation import Equation
from logitkit.model.feature_record import Topic
from logitkit.model.formula.terms import Term
from logitkit.model.results import PenaltyUsed, Results, Rows
from logitkit.output.report import findings
from logitkit.version import __version__

_MODELS = {
    "binomial": "logistic regression",
    "multinomial": "multinomial logistic regression",
    "ordinal": "proportional-odds logistic regression",
    "partial ordinal": "partial proportional-odds logistic regression",
    "conditional": "conditional logistic regression",
    "mixed": "random-intercept logistic regression",
    "ordinal mixed": "random-intercept proportional-odds logistic regression",
}


def name_model(equation: Equation) -> str:
    if equation.sampling.is_multilevel:
        return f"multilevel {_MODELS[equation.response_name]}"
    return _MODELS[equation.family_name]


def _list_terms(equation: Equation, labels: dict[str, str]) -> str:
    def name(term: Term) -> str:
        names = [
            labels.get(f.subject, f.subject if f.knots or f.learned else f.label) for f in term
        ]
        return " × ".join(names)

    terms = equation.design.terms
    if len(terms) > 30:
        return format_count(len(terms), "term")
    return format_list(dict.fromkeys(map(name, terms)), 30) or "an intercept alone"


def write_paragraph(equation: Equation, results: Results) -> str:
    """Return a paragraph for a paper's methods."""
    labels, constant = results.labels, "" if equation.design.intercept else ", with no intercept"
    said = [
        f"We used {name_model(equation)} to model {findings.describe_event(equation, labels)}, "
        f"as a function of {_list_terms(equation, labels)}{constant}.",
        *describe_curves(equation, results),
        *describe_sample(equation, results),
        *describe_estimation(results),
        *describe_signs(results),
        *note_convergence(results),
        *_describe_checks(equation, results),
        f"Analyses were done in logitkit {__version__}.",
    ]
    return " ".join(said)


def describe_signs(results: Results) -> Iterator[str]:
    for sign, word in (("+", "non-negative"), ("-", "non-positive")):
        if names := [
            results.labels.get(n, n)
            for n, each in results.restrictions.signs.items()
            if each == sign
        ]:
            yield f"Coefficients of {format_list(names, 30)} were constrained to be {word}."
    if results.restrictions.held:
        yield f"The constraint held {format_list(results.restrictions.held, 30)} at 0."


def describe_exclusions(rows: Rows, where: str | None, labels: dict[str, str]) -> str:
    """Return a sentence that leads from the observations read to those that were analysed."""
    steps = [f"{rows.read - rows.used - rows.dropped:,} did not meet {where}"] if where else []
    if rows.dropped:
        reasons = findings.list_reasons_for_dropping(rows, labels)
        steps.append(
            f"{rows.dropped:,} {'was' if rows.dropped == 1 else 'were'} excluded ({reasons})"
        )
    if not steps:
        return f"All {format_count(rows.used, 'observation')} were analysed."
    return f"Of {rows.read:,} observations, {' and '.join(steps)}, leaving {rows.used:,}."


def describe_sample(equation: Equation, results: Results) -> Iterator[str]:
    """Who was counted, who was not, and how much each counts."""
    sampling, labels = equation.sampling, results.labels
    yield describe_exclusions(results.rows, results.sample.where, labels)
    if sampling.weights:
        kind = "sampling" if sampling.sampling_weights else "frequency"
        yield f"Observations were weighted by the {kind} weights in {sampling.weights}."
    if filled := [f.variable for f in equation.design.factors if f.kind == "gap"]:
        yield f"Missing values in {format_list(filled)} were given the median and an indicator."
    if marked := [
        c.name for c in equation.design.categories if c.missing is not None and c.levels[1:]
    ]:
        yield f"Missing values in {format_list(marked)} were taken as a level."
    for category in equation.design.categories:
        if category.other is not None and category.name not in equation.design.binned:
            name = labels.get(category.name, category.name)
            yield f"The rare levels of {name} were pooled as {category.levels[category.other]}."
    yield from ask_features("sample", equation, results)


def ask_features(topic: Topic, equation: Equation, results: Results) -> Iterator[str]:
    """Yield what each feature that the fit used has to say on a topic."""
    for record in results.records:
        yield from record.describe_methods(topic, equation, results)


def describe_curves(equation: Equation, results: Results) -> Iterator[str]:
    for factor in equation.design.factors:
        if factor.knots:
            knots = format_list((f"{knot:.4g}" for knot in factor.knots), 20)
            name = results.labels.get(factor.subject, factor.subject)
            yield f"The curve in {name} is a restricted cubic spline with knots at {knots}."
    yield from ask_features("terms", equation, results)
    if results.event_rate:
        yield f"The intercept was corrected to an event rate of {results.event_rate:g}."
    if names := [results.labels.get(name, name) for name in equation.nominal]:
        yield f"The odds ratios of {format_list(names)} were allowed to differ between the cuts."
    if equation.design.offset:
        yield f"The offset is {equation.design.offset.name}."


def describe_estimation(results: Results) -> Iterator[str]:
    errors = findings.describe_errors(results)
    yield (
        f"{'Because the data were separated, the' if results.separation else 'The'} model was "
        f"fitted by {findings.name_estimator(results)}{errors and f', with {errors}'}."
    )
    if results.penalty:
        yield from _describe_penalty(results.penalty, results.labels)
    if results.uncertainty.errors:
        yield from _describe_intervals(results)


def _describe_penalty(penalty: PenaltyUsed, labels: dict[str, str]) -> Iterator[str]:
    if penalty.strengths:
        best = min(penalty.strengths, key=lambda each: each.log_loss)
        rule = "the one with the least log-loss"
        if penalty.strength != best.strength:
            rule = "the greatest within one standard error of the least log-loss"
        yield f"The strength was chosen by cross-validation, as {rule}."
    if penalty.degrees:
        yield "The degree was the lowest whose log-loss was within one standard error of the least."
    if penalty.factors:
        factors = (f"{factor:g} for {labels.get(n, n)}" for n, factor in penalty.factors.items())
        yield f"The penalty was multiplied by {format_list(factors, 30)}."


def _describe_intervals(results: Results) -> Iterator[str]:
    table = results.coefficients
    has_interval = ~(np.isnan(table.low) & np.isnan(table.high))
    if not has_interval.any():
        if table.terms:
            yield "No confidence intervals or p-values are given, as none would be valid."
        return
    profiled = table.profiled[has_interval]
    method = "the profile likelihood" if profiled.all() else "the Wald method"
    if profiled.any() and not profiled.all():
        method += ", or for separated terms on the profile likelihood"
    level = formatting.format_percent(results.level)
    yield f"The {level} confidence intervals and two-sided p-values are based on {method}."
    lacking = [
        term
        for term, has in zip(table.terms, np.all(has_interval, axis=0).tolist(), strict=True)
        if not has
    ]
    if lacking:
        yield f"None is given for {format_list(lacking)}."


def note_convergence(results: Results) -> list[str]:
    return [] if results.converged else ["The fit did not converge."]


def _describe_checks(equation: Equation, results: Results) -> Iterator[str]:
    named = {
        "each variable": results.hypotheses.get("tests"),
        "non-linearity or interaction": results.hypotheses.get("term_tests"),
        "the proportional-odds assumption": results.hypotheses.get("proportional_odds"),
    }
    by_kind = defaultdict[str, list[str]](list)
    for what, run in named.items():
        if run:
            by_kind[run[0].test].append(what)
    for kind, subjects in by_kind.items():
        yield f"We assessed {format_list(subjects)} by {kind} tests."
    yield from ask_features("checks", equation, results)
    if results.hypotheses.get("goodness_of_fit"):
        tests = (
            f"the {t.test} test ({t.term})" for t in results.hypotheses.get("goodness_of_fit", [])
        )
        yield f"Goodness of fit was assessed by {format_list(tests)}."
    if results.estimates.get("effects") or results.estimates.get("risks"):
        yield describe_risks(results)
    if results.validation.cv:
        yield f"Predictions were judged by {results.validation.cv.folds}-fold cross-validation."
    if results.validation.bootstrap:
        yield (
            f"Optimism was estimated from {results.validation.bootstrap.resamples:,} bootstrap "
            "resamples."
        )
    if results.seed is not None:
        yield f"The seed was {results.seed}."


def describe_risks(results: Results) -> str:
    """Return the sentence on how risks or marginal effects were estimated."""
    what = (
        "Risks, with their ratios and differences,"
        if results.estimates.get("risks")
        else "Marginal effects"
    )
    how = (
        "" if results.uncertainty.conventional else " that allow for the sampling of the covariates"
    )
    return (
        f"{what} were estimated by marginal standardisation, with delta-method standard "
        f"errors{how}."
    )
