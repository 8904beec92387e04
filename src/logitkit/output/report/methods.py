"""What was run, in the words of a paper: a table's footnote, and a paragraph of methods."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import comb

import numpy as np

from logitkit import formatting
from logitkit.errors import format_count, format_list
from logitkit.features.multilevel import report as random_effects
from logitkit.model.equation import Equation
from logitkit.model.formula.terms import INTERCEPT, Term
from logitkit.model.results import Groups, PenaltyUsed, Results, Rows, Test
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


def _name_model(equation: Equation) -> str:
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
        f"We used {_name_model(equation)} to model {findings.describe_event(equation, labels)}, "
        f"as a function of {_list_terms(equation, labels)}{constant}.",
        *_describe_curves(equation, results),
        *describe_sample(equation, results),
        *describe_estimation(results),
        *_describe_signs(results),
        *_note_convergence(results),
        *_describe_checks(results),
        f"Analyses were done in logitkit {__version__}.",
    ]
    return " ".join(said)


def _describe_signs(results: Results) -> Iterator[str]:
    for sign, word in (("+", "non-negative"), ("-", "non-positive")):
        if names := [results.labels.get(n, n) for n, each in results.signs.items() if each == sign]:
            yield f"Coefficients of {format_list(names, 30)} were constrained to be {word}."
    if results.held:
        yield f"The constraint held {format_list(results.held, 30)} at 0."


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
    yield describe_exclusions(results.rows, results.where, labels)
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
    if how := results.imputation:
        gaps = format_list(
            f"{labels.get(v.term, v.term)} ({v.gaps:,})" for v in how.variables if v.gaps
        )
        through = "through the model's own likelihood" if how.compatible else "with the outcome"
        yield (
            f"Missing values in {gaps} were imputed {how.count} times by chained equations "
            f"{through} ({format_count(how.cycles, 'cycle')}; predictions with the residuals of "
            "donors for "
            "numbers, logistic regression for levels), and the fits pooled by Rubin's rules."
        )
        design = {
            "the sampling weights": sampling.sampling_weights,
            "a random intercept for each cluster": sampling.cluster,
            "a random intercept for each stratum": sampling.survey_strata and not sampling.cluster,
        }
        if also := [*how.auxiliary, *(what for what, given in design.items() if given)]:
            yield f"The imputation models also had {format_list(also, 30)}."
        yield from findings.describe_cluster_level(how, labels)
    yield from _describe_groups(equation, results)


def _describe_groups(equation: Equation, results: Results) -> Iterator[str]:
    if (tally := results.groups) is None:
        return
    if equation.sampling.matched:
        yield f"The likelihood was conditional on {_count_groups(equation, tally, 'matched set')}."
        if tally.one_outcome:
            yield f"The {tally.one_outcome:,} with only one outcome gave no information."
        return
    for grouping, random in zip(equation.groupings, (results.random or {}).values(), strict=True):
        effects = format_list(
            "a random intercept"
            if name == INTERCEPT
            else f"a random slope of {results.labels.get(name, name)}"
            for name in grouping.effects
        )
        yield (
            f"The model had {effects} for each of "
            f"{_count_groups(equation, random.groups or tally, 'group')}."
        )
        if len(random.correlations) < comb(len(grouping.effects), 2):
            which = "Some of these" if random.correlations else "These"
            yield f"{which} effects were taken to be uncorrelated."
    if how := results.integration:
        if equation.groupings[1:]:
            yield f"The groupings were {'crossed' if how.is_crossed else 'nested'}."
        yield findings.describe_integration(how)


def _count_groups(equation: Equation, tally: Groups, noun: str) -> str:
    return (
        f"{format_count(tally.count, noun)} ({tally.name}) of "
        f"{findings.describe_sizes(equation, tally)}"
    )


def _describe_curves(equation: Equation, results: Results) -> Iterator[str]:
    for factor in equation.design.factors:
        if factor.knots:
            knots = format_list((f"{knot:.4g}" for knot in factor.knots), 20)
            name = results.labels.get(factor.subject, factor.subject)
            yield f"The curve in {name} is a restricted cubic spline with knots at {knots}."
    yield from _describe_bands(equation, results)
    if results.event_rate:
        yield f"The intercept was corrected to an event rate of {results.event_rate:g}."
    if names := [results.labels.get(name, name) for name in equation.nominal]:
        yield f"The odds ratios of {format_list(names)} were allowed to differ between the cuts."
    if equation.design.offset:
        yield f"The offset is {equation.design.offset.name}."


def _describe_bands(equation: Equation, results: Results) -> Iterator[str]:
    banded = [each.variable for each in results.selection or ()] or list(equation.design.binned)
    if given := [results.labels.get(name, name) for name in results.given_bands]:
        yield f"The bands of {format_list(given, 30)} were specified in advance."
    if set(banded) - set(results.given_bands):
        yield f"The {'other ' if given else ''}bands were learned from the outcome."
    if results.selection:
        yield (
            "Banded variables were coded by their weights of evidence, and selected stepwise, each "
            "with a coefficient of the expected sign."
        )


def describe_estimation(results: Results) -> Iterator[str]:
    errors = findings.describe_errors(results)
    yield (
        f"{'Because the data were separated, the' if results.separation else 'The'} model was "
        f"fitted by {findings.name_estimator(results)}{errors and f', with {errors}'}."
    )
    if results.penalty:
        yield from _describe_penalty(results.penalty, results.labels)
    if results.errors:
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


def _note_convergence(results: Results) -> list[str]:
    return [] if results.converged else ["The fit did not converge."]


def _describe_checks(results: Results) -> Iterator[str]:
    named = {
        "each variable": results.tests,
        "non-linearity or interaction": results.term_tests,
        "the proportional-odds assumption": results.proportional_odds,
    }
    by_kind = defaultdict[str, list[str]](list)
    for what, run in named.items():
        if run:
            by_kind[run[0].test].append(what)
    for kind, subjects in by_kind.items():
        yield f"We assessed {format_list(subjects)} by {kind} tests."
    if results.subgroups:
        names = format_list(
            dict.fromkeys(results.labels.get(r.variable, r.variable) for r in results.subgroups), 30
        )
        yield (
            f"Subgroups by {names} were examined one variable at a time, by adding its interaction "
            f"with the treatment, which was assessed by a {results.subgroups[0].interaction.test} "
            "test."
        )
    if results.goodness_of_fit:
        tests = (f"the {t.test} test ({t.term})" for t in results.goodness_of_fit)
        yield f"Goodness of fit was assessed by {format_list(tests)}."
    if results.effects or results.risks:
        yield describe_risks(results)
    if results.cv:
        yield f"Predictions were judged by {results.cv.folds}-fold cross-validation."
    if results.bootstrap:
        yield f"Optimism was estimated from {results.bootstrap.resamples:,} bootstrap resamples."
    if results.seed is not None:
        yield f"The seed was {results.seed}."


def describe_risks(results: Results) -> str:
    """Return the sentence on how risks or marginal effects were estimated."""
    what = "Risks, with their ratios and differences," if results.risks else "Marginal effects"
    how = "" if results.conventional else " that allow for the sampling of the covariates"
    return (
        f"{what} were estimated by marginal standardisation, with delta-method standard "
        f"errors{how}."
    )


def write_shared_footnote(models: Mapping[str, tuple[Equation, Results]]) -> str:
    """Return the footnote of several models. What holds of them all is said once."""
    each = {
        name: [
            f"Estimates are from {_name_model(equation)}.",
            *_describe_curves(equation, results),
            *describe_sample(equation, results),
            *describe_estimation(results),
            *_note_convergence(results),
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
    fitted = " that are not held" * bool(results.held)
    adjusted = f", each adjusted for the other variables shown{fitted}" * (
        len(equation.design.variables) > 1
    )
    said = [
        "CI, confidence interval; OR, odds ratio." if results.crude else "CI, confidence interval."
    ] * bool(results.errors)
    said.append(f"Odds ratios are from {_name_model(equation)}{adjusted}.")
    if results.crude:
        crossed = ", but for any that it interacts with" * any(each.at for each in results.crude)
        said.append(f"Crude ratios are of each variable alone{crossed}, in the same observations.")
    if results.aliased and equation.sampling.matched:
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
        *_describe_curves(equation, results),
        *describe_sample(equation, results),
    ]
    if results.errors and np.isnan(results.coefficients.low).any():
        said.append(
            "A ratio with no interval is held at 1, confounded, separated, or in one cluster."
        )
    if results.random:
        said.append("N counts observations, and not groups.")
    if equation.outcome.trials:
        said.append("N counts trials, and an observation is a row of them.")
    if results.people:
        said.append("N and events are not weighted.")
    said += [*describe_estimation(results), *_describe_signs(results), *_note_convergence(results)]
    if results.tests and has_overall_p:
        said.append(
            f"Overall p is from a {results.tests[0].test} test of all the variable's terms."
        )
    said += [describe_risks(results)] if results.risks else []
    said += findings.describe_failed_assumption(results)
    if failed := [f"nominal({test.term})" for test in findings.list_failed_tests(results)]:
        said.append(f"The model has no term for a slope at each cut: {format_list(failed)}.")
    said += [
        _describe_test(test, results.labels)
        for test in results.term_tests or ()
        if test.p is not None
    ]
    for name, random in (results.random or {}).items():
        measures = random_effects.list_measures(random)
        each = [f"{what} {value}{limits and f' ({limits})'}" for what, value, limits in measures]
        if results.integration:
            said.append(f"By {name}: {'; '.join(text[0].lower() + text[1:] for text in each)}.")
        else:
            said += [f"{text}." for text in each]
        said += random_effects.describe_tests(name, random)
    return " ".join(said)


def _describe_test(test: Test, labels: dict[str, str]) -> str:
    if test.line:
        what = f"Departure of {labels.get(test.line, test.line)} from a straight line"
    else:
        what = f"Interaction of {format_list(labels.get(name, name) for name in test.crossed)}"
    return f"{what}: {formatting.format_p_clause(test.p or 0)}."
