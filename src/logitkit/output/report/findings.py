"""What happened, in plain words."""

from collections.abc import Iterator

import numpy as np

from logitkit import formatting
from logitkit.errors import format_count, format_list
from logitkit.features.scorecards.report import list_leaks
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.formula.axes import find_axes
from logitkit.model.results import (
    Descent,
    Groups,
    Imputation,
    Integration,
    PenaltyUsed,
    Results,
    Rows,
    Test,
)
from logitkit.options.support import supports

_MODELS = {
    "binomial": "Logistic",
    "multinomial": "Logistic",
    "ordinal": "Ordinal logistic",
    "partial ordinal": "Partial proportional-odds logistic",
    "conditional": "Conditional logistic",
    "mixed": "Random-intercept logistic",
    "ordinal mixed": "Random-intercept ordinal logistic",
}

_REPLICATION = {
    "brr": "balanced repeated replication",
    "fay": "Fay's method, ρ = ",
    "jackknife": "jackknife",
    "jk2": "paired jackknife",
    "bootstrap": "bootstrap",
    "sdr": "successive difference replication",
    "scale": "with the multiplier ",
}


def list_warnings(equation: Equation, results: Results) -> list[str]:
    """Return any likely leak, and why the estimates are not the plain optimum."""
    said = list_leaks(results)
    if results.separation:
        said.append(results.separation.sentences(len(equation.classes), equation.sampling.matched))
        said[-1] += (
            " Gradient descent would let them grow for ever."
            if results.descent
            else " Firth's finite estimate is fitted instead."
        )
    if results.descent and not results.converged:
        said += _describe_descent(results.descent)
    elif results.stopped:
        said.append(
            f"The fit stopped early, as {results.stopped} asked, so these estimates are not "
            f"quite the optimum. Give {results.stopped}=None to reach it."
        )
    elif not results.converged:
        remedy = "fit a simpler model"
        if supports(equation.family_name, "penalty") and not results.correlation:
            remedy = f"add a stronger {option('penalty', 'l2')}"
        said.append(
            "The fit did not converge, so these estimates are not the optimum and have no standard "
            f"errors. Look for extreme values or offsets, or {remedy}."
        )
    return said


def _describe_descent(run: Descent) -> Iterator[str]:
    steps = format_count(run.iterations, "step")
    yield f"Gradient descent did not converge in {steps}: " + {
        "oscillates": f"the cost oscillates. It rose in {run.rises:,} of them, as each step jumps "
        "over the narrow valley of the cost and lands on its other side.",
        "diverges": "the cost diverges. The steps are so long that it stays far above its start.",
    }.get(run.behaviour, "the cost is still falling.")
    if run.behaviour == "still falling" and run.rises:
        yield (
            f"Before that it oscillated, rising in {format_count(run.rises, 'step')} up to step "
            f"{run.last_rise:,}, as steps jumped over the narrow valley of the cost."
        )
    if run.optimal_cost is not None and run.farthest:
        term, ours, best = run.farthest
        yield (
            f"It ended at cost {run.cost:.6g}, which is {run.cost - run.optimal_cost:.2g} above "
            f"the optimum. {term} is {formatting.format_estimate(ours)}, and belongs at "
            f"{formatting.format_estimate(best)}."
        )
    if run.optimal_cost is None and not run.rises:
        return
    yield (
        f"Any rate under {run.safe_rate:.3g} is safe here: it lowers the cost at every step. "
        + (
            f"Give more {option('iterations')}, or leave out {option('solver', 'gd')}."
            if run.scaled
            else f"Leave out {option('learning_rate')} to scale the columns, which needs far fewer "
            "steps."
        )
    )


def list_notes(equation: Equation, results: Results) -> list[str]:
    """What was done to the data, or left undone."""
    said = []
    if results.left_out:
        reasons = (f"{name} ({reason})" for name, reason in results.left_out.items())
        said.append(f"Left out {format_list(reasons, 20)}. To use one, name it in a formula.")
    learned = (f for f in equation.design.factors if f.learned)
    single = {
        f.names(equation.design.variables[f.variable])[0]: f.subject
        for f in learned
        if f.coded and not f.skip
    }
    single = {name: subject for name, subject in single.items() if name in results.aliased}
    if single:
        said.append(
            "Left with one band, as no band of enough rows differs in risk: "
            f"{format_list(single.values(), 20)}."
        )
    aliased = [name for name in results.aliased if name not in single]
    if aliased and equation.sampling.matched:
        said.append(
            f"No estimate for {format_list(aliased, 20)}: constant within every set, as what "
            "was matched on is, or a combination of earlier terms there. The sets already adjust "
            "for such a term, and it can still be in an interaction."
        )
    elif aliased:
        said.append(
            f"Dropped as constant, or collinear with earlier terms: {format_list(aliased, 20)}."
        )
    if results.correlation and results.correlation.estimate is None:
        said.append(
            "The working correlation has no valid estimate: it is too near 1, or too far below 0 "
            "for the largest cluster. So it is held at 0. The standard errors remain valid."
        )
    if results.replicates and results.replicates.linearised and results.method != "firth":
        said.append(
            f"In {format_count(results.replicates.linearised, 'replicate')}, a level is absent or "
            "the outcome is separated, so the estimate there is linearised. Merge rare levels."
        )
    if results.signs:
        required = format_list((f"{name} {sign}" for name, sign in results.signs.items()), 20)
        said.append(
            f"Signs required: {required}." + " Intervals may cross them." * bool(results.errors)
        )
    if results.event_rate:
        said.append(
            f"The intercept is corrected to an event rate of {results.event_rate:g}, and so are "
            "all predictions. The counts and the quality of the fit are of the rows as sampled."
        )
    if results.held:
        said.append(
            f"Held at 0 by {option('sign')}: {format_list(results.held, 20)}. A held term has no "
            "p-value, and the other estimates are those of the model without it."
        )
    if results.confounded:
        said.append(
            f"No odds ratio or p-value for {format_list(results.confounded, 20)}: confounded with "
            "the levels that were dropped, so the estimate would change with the choice of those. "
            "Leave out one of the variables, or merge levels."
        )
    if aliased and any(factor.coded for factor in equation.design.binned.values()):
        said.append("Where variables share a band's rows, its points and reasons go to the first.")
    return said + results.notes


def describe_event(equation: Equation, labels: dict[str, str]) -> str:
    target = equation.outcome.target.name
    classes = [formatting.label_level(labels, target, name) for name in equation.classes]
    trials = equation.outcome.trials
    name, tree = labels.get(target, target), equation.recoding.computed.get(target)
    if tree and tree.is_condition and equation.classes == ["0", "1"] and not trials:
        return f"the odds that {labels.get(target, tree.text)}"
    if trials:
        return f"the odds of a success, counted by {name} out of {trials}"
    if equation.ordinal:
        shown = classes if len(classes) <= 7 else [*classes[:3], "…", *classes[-2:]]
        return f"the odds of a higher {name} ({' < '.join(shown)})"
    if equation.binary:
        return f"the odds that {name} is {classes[1]}, not {classes[0]}".replace(
            ", not not ", ", not other than "
        )
    return f"the odds of each class of {name} against {classes[0]}"


def name_outcome(equation: Equation, labels: dict[str, str], in_full: bool = False) -> str:
    """Return the outcome as a title would name it; or `in_full`, with all of several classes."""
    target, classes = equation.outcome.target.name, equation.classes
    name, tree = labels.get(target, target), equation.recoding.computed.get(target)
    if tree and tree.is_condition and classes == ["0", "1"]:
        return labels.get(target, tree.text)
    if equation.outcome.trials:
        return name
    if in_full and equation.ordinal:
        return f"a higher {name} ({' < '.join(classes)})"
    if in_full and not equation.binary:
        return f"{name} ({format_list(classes[1:])} vs {classes[0]})"
    if equation.ordinal:
        return f"a higher {name}"
    first, second = (formatting.label_level(labels, target, each) for each in classes[:2])
    return f"{name} ({f'{second} vs' if equation.binary else 'against'} {first})"


def describe_rows(equation: Equation, results: Results) -> str:
    tally, outcome = results.rows, equation.outcome
    counts = (
        f"{name}: {formatting.format_weight(n)}"
        for name, n in zip(equation.classes, outcome.target.counts, strict=True)
    )
    weighted = f", weighted by {equation.sampling.weights}" if equation.sampling.weights else ""
    said = f"Rows: {tally.used:,} used{weighted} ({format_list(counts, 6).replace(' and ', ', ')})"
    if results.where:
        said += f"; {tally.read - tally.used - tally.dropped:,} did not meet {results.where}"
    if not tally.dropped:
        return said + "."
    return f"{said}; {tally.dropped:,} dropped: {list_reasons_for_dropping(tally, {})}."


def list_reasons_for_dropping(rows: Rows, labels: dict[str, str]) -> str:
    """Return the count for each reason, and a word on any overlap between those."""
    reasons = [
        f"{n:,} with a missing value in {labels.get(name, name)}" for name, n in rows.gaps.items()
    ]
    reasons += [f"{rows.weightless:,} with no weight"] if rows.weightless else []
    overlaps = sum(rows.gaps.values()) + rows.weightless > rows.dropped
    return format_list(reasons) + "; some had more than one reason" * overlaps


def describe_cluster_level(imputation: Imputation, labels: dict[str, str]) -> list[str]:
    """Return a sentence on any variables that were imputed for whole clusters."""
    if not imputation.cluster_level:
        return []
    names = format_list((labels.get(name, name) for name in imputation.cluster_level), 30)
    return [
        f"All or nearly all clusters had just one value of {names}. A recorded value was carried "
        "over to the cluster's blank rows, and a cluster with no value was imputed as a whole."
    ]


def name_model(equation: Equation) -> str:
    name = _MODELS[equation.family_name]
    return (
        name.replace("Random-intercept", "Multilevel") if equation.sampling.is_multilevel else name
    )


def describe_sizes(equation: Equation, tally: Groups) -> str:
    """Return the groups' sizes, as in "2 to 9 rows"."""
    sizes = dict.fromkeys(map(formatting.format_weight, (tally.smallest, tally.largest)))
    return f"{' to '.join(sizes)} {'trials' if equation.outcome.trials else 'rows'}"


def describe_integration(how: Integration) -> str:
    """Return the sentence on how the random effects were integrated out."""
    method = "approximated by expectation propagation"
    if how.points:
        method = f"exact, by {how.points}-point adaptive Gauss-Hermite quadrature"
    return f"The multilevel likelihood is {method}."


def describe_groups(equation: Equation, results: Results) -> list[str]:
    """Return the summary's lines on any groups or matched sets."""

    def count(groups: Groups) -> str:
        return f"{groups.count:,} by {groups.name}, of {describe_sizes(equation, groups)}"

    if (tally := results.groups) is None:
        return []
    if how := results.integration:
        each = (count(r.groups) for r in (results.random or {}).values() if r.groups)
        tie = " They are crossed." if how.is_crossed else " They are nested."
        return [
            f"Groups: {'; '.join(each)}.{tie * (len(equation.groupings) > 1)}",
            describe_integration(how),
        ]
    said = count(tally)
    if not equation.sampling.matched:
        return [f"Groups: {said}, each with its own intercept."]
    if tally.one_outcome:
        rows = format_count(tally.one_outcome_rows, "row")
        said += f"; no information in {tally.one_outcome:,} with only one outcome ({rows})"
    return [f"Matched sets: {said}."]


def _describe_penalty(used: PenaltyUsed) -> str:
    mix = f"elastic net (L1 ratio {used.l1_ratio:g})"
    kind = "ridge" if used.l1_ratio == 0 else "lasso" if used.l1_ratio == 1 else mix
    scale = "standardised" if used.standardize else "raw"
    return f"{kind} of strength {used.strength:.3g} on {scale} columns"


def describe_errors(results: Results) -> str:
    """Return the kind of standard errors and degrees of freedom; nothing for the usual ones."""
    if results.small_sample == "between-within":
        said = "t tests on between-within degrees of freedom"
        if results.inflation > 1:
            said += f", allowing for a dispersion of {results.inflation:.3g} within groups"
        return said
    said, strata = "", results.strata
    if replicates := results.replicates:
        kind, _, rho = replicates.kind.partition(":")
        method = "stratified jackknife" if replicates.is_stratified else _REPLICATION[kind] + rho
        said = (
            f"design-based standard errors from {replicates.count:,} replicate weights ({method})"
        )
    elif results.errors == "clustered":
        kind = "design-based" if strata else "cluster-robust"
        said = f"{kind} standard errors from {results.clusters or 0:,} clusters"
    elif results.errors == "robust":
        said = f"robust ({results.small_sample or 'HC0'}) standard errors"
        said = "design-based standard errors from rows" if strata else said
    elif results.small_sample == "quasi-binomial":
        said = f"quasi-binomial standard errors (dispersion {results.dispersion:.3g})"
    said += f" in {strata:,} {'strata' if strata > 1 else 'stratum'}" if strata else ""
    if results.small_sample == "CR2":
        return said + ", bias-reduced (CR2) with Satterthwaite's df"
    if results.small_sample == "HC2":
        return said + ", bias-reduced (HC2)" * bool(strata) + " with Satterthwaite's df"
    return said + (f", with t on {results.df:,} df" if results.df else "")


def name_estimator(results: Results) -> str:
    """Return what was maximised or solved, as it would follow "fitted by"."""
    named = {"mle": "maximum likelihood", "firth": "Firth's penalised likelihood"}
    if working := results.correlation:
        alpha = "held at 0" if working.estimate is None else f"of {working.estimate:.3f}"
        kind = "exchangeable" if working.structure == "exchangeable" else "AR(1)"
        named["gee"] = f"generalised estimating equations, {kind} working correlation {alpha}"
    said = _describe_penalty(results.penalty) if results.penalty else named.get(results.method, "")
    if run := results.descent:
        columns = "scaled columns" if run.scaled else "the columns as given"
        steps = f"{format_count(run.iterations, 'step')} at rate {run.rate:.3g} on {columns}"
        said = f"gradient descent, {steps}" + (said and f", with a {said}")
    return said + (f", degree {results.degree}" if results.degree > 1 else "")


def describe_method(results: Results) -> str:
    """Return the summary's line on the estimator and the standard errors."""
    state = "converged" if results.converged else "NOT converged"
    pooled = f"pooled over {results.imputation.count} imputations" if results.imputation else ""
    parts = [f"{name_estimator(results)}, {state}", describe_errors(results), pooled]
    return f"Method: {'; '.join(filter(None, parts))}."


def describe_direction(equation: Equation) -> list[str]:
    """Return how to read the odds ratios of an ordinal model, or of one with groups."""
    said = []
    if name := equation.sampling.group_name:
        within = f"The odds ratios compare rows within the same {name}"
        if equation.groupings:
            within = "The odds ratios are conditional: they compare rows with equal random effects"
        further = ", and are further from 1 than those between whole populations"
        said.append(within + further * bool(equation.sds.any()) + ".")
    first, last = equation.classes[0], equation.classes[-1]
    sentence = f"An odds ratio above 1 points towards {last}, and one below 1 towards {first}."
    return said + [sentence] * equation.ordinal


def list_failed_tests(results: Results) -> list[Test]:
    tests = results.proportional_odds or ()
    return [test for test in tests if test.p is not None and test.p < 0.05]


def describe_failed_assumption(results: Results) -> list[str]:
    """Return a sentence if the odds do not seem to be proportional."""
    names = format_list(
        f"{results.labels.get(t.term, t.term)} ({formatting.format_p_clause(t.p or 0)})"
        for t in list_failed_tests(results)
    )
    if not names:
        return []
    return [
        f"The proportional-odds assumption is rejected for {names}, so one odds ratio only "
        "averages those at the cuts."
    ]


def advise_on_failed_assumption(results: Results) -> list[str]:
    """Return the remedy for odds that are not proportional, if there is one for this fit."""
    failed = [test.term for test in list_failed_tests(results)]
    sparse = [name for name in failed if not np.all(results.counts.get(name, 1))]
    said = []
    if sparse:
        said.append(
            f"Some level of {format_list(sparse)} lacks some class, so it can have no slope at "
            "each cut until levels or classes are merged."
        )
    is_plain = results.method == "mle" and not (results.imputation or results.signs)
    if is_plain and not results.subgroups and (rest := [n for n in failed if n not in sparse]):
        remedy = " + ".join(f"nominal({name})" for name in rest[:10])
        said.append(f"{remedy} in the formula gives a slope at each cut.")
    return said


def is_for_paper(results: Results) -> bool:
    """Return whether the fit was asked for a paper's figures, beside which accuracy misleads."""
    return bool(results.tests or results.crude or results.risks or results.subgroups)


def describe_references(equation: Equation) -> list[str]:
    variables = equation.design.variables
    compared = [f for f in equation.design.factors if f.skip and not f.learned]
    order = {name: k for k, name in enumerate(variables)} if compared else {}
    compared.sort(key=lambda factor: order[factor.variable])
    names = dict.fromkeys(f"{f.subject}={f.levels(variables[f.variable])[0]}" for f in compared)
    return [f"Reference levels: {format_list(names, 30)}."] if names else []


def uses_quartiles(equation: Equation, results: Results) -> bool:
    """Return whether some odds ratio compares or holds a number at its quartiles."""
    if not results.odds_ratios:
        return False
    chosen = {each.variable for each in results.contrasts or ()}
    axes = find_axes(equation.design)
    return any(
        (not axes[each.variable].levels and each.change.values)
        or any(not axes[name].levels for name in each.at)
        for each in results.odds_ratios
        if each.variable not in chosen and axes.keys() >= {each.variable, *each.at}
    )


def describe_quality(results: Results) -> list[str]:
    """Return how well the model predicts, on the most honest rows that there are."""
    judged = results.cv or results.metrics
    if results.bootstrap and results.bootstrap.auc and not results.cv:
        measure = "concordance in a set" if results.groups and not results.random else "AUC"
        return [f"Corrected for optimism, its {measure} is {results.bootstrap.auc:.3f}."]
    if judged is None:
        return []
    rows = "held-out" if results.cv else "the training"
    if results.groups and not results.random:
        return [f"In {rows} sets it ranks an event above a non-event in {judged.auc:.0%} of pairs."]
    if is_for_paper(results):
        return [f"Its AUC on {rows} rows is {judged.auc:.2f}."] if judged.auc else []
    totals = np.sum(judged.confusion, axis=1)
    said = (
        f"On {rows} rows it picks the right class "
        f"{judged.accuracy:.0%} of the time; always picking the commonest would be right "
        f"{totals.max() / totals.sum():.0%} of the time."
    )
    if judged.auc is not None and len(totals) == 2:
        said += f" It ranks an event above a non-event in {judged.auc:.0%} of pairs."
    return [
        said
        + (
            ""
            if results.cv
            else f" Training rows flatter a model: {option('cv', 5)} judges it on others."
        )
    ]
