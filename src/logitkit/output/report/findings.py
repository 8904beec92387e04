"""What happened, in plain words."""

import numpy as np

from logitkit import formatting
from logitkit.errors import format_count, format_list
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.estimates import Test
from logitkit.model.formula.axes import find_axes
from logitkit.model.results import PenaltyUsed, Results, Rows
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
    """Return why the estimates are not the plain optimum, and whatever a feature warns of."""
    leading = [record for record in results.records if record.place == "before the estimates"]
    warnings = [each for record in leading for each in record.list_warnings(results)]
    is_iterated_freely = results.method == "gradient_descent"  # which says why it stopped itself
    if results.separation:
        finding = results.separation.sentences(len(equation.classes), equation.sampling.matched)
        if is_iterated_freely:
            warnings.append(f"{finding} Gradient descent would let them grow for ever.")
        else:
            warnings.append(f"{finding} Firth's finite estimate is fitted instead.")
    if results.stopped:
        warnings.append(
            f"The fit stopped early, as {results.stopped} asked, so these estimates are not "
            f"quite the optimum. Give {results.stopped}=None to reach it."
        )
    elif not (results.converged or is_iterated_freely):
        remedy = "fit a simpler model"
        if supports(equation.family_name, "penalty") and not equation.sampling.correlation:
            remedy = f"add a stronger {option('penalty', 'l2')}"
        warnings.append(
            "The fit did not converge, so these estimates are not the optimum and have no standard "
            f"errors. Look for extreme values or offsets, or {remedy}."
        )
    later = [record for record in results.records if record.place != "before the estimates"]
    return warnings + [each for record in later for each in record.list_warnings(results)]


def list_notes(equation: Equation, results: Results) -> list[str]:
    """What was done to the data, or left undone."""
    said = []
    if results.sample.left_out:
        reasons = (f"{name} ({reason})" for name, reason in results.sample.left_out.items())
        said.append(f"Left out {format_list(reasons, 20)}. To use one, name it in a formula.")
    learned = (f for f in equation.design.factors if f.learned)
    single = {
        f.names(equation.design.variables[f.variable])[0]: f.subject
        for f in learned
        if f.coded and not f.skip
    }
    single = {
        name: subject for name, subject in single.items() if name in results.restrictions.aliased
    }
    if single:
        said.append(
            "Left with one band, as no band of enough rows differs in risk: "
            f"{format_list(single.values(), 20)}."
        )
    aliased = [name for name in results.restrictions.aliased if name not in single]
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
    if (
        results.uncertainty.replicates
        and results.uncertainty.replicates.linearised
        and results.method != "firth"
    ):
        said.append(
            f"In {format_count(results.uncertainty.replicates.linearised, 'replicate')}, a level "
            "is absent or the outcome is separated, so the estimate there is linearised. Merge "
            "rare levels."
        )
    if results.restrictions.signs:
        required = format_list(
            (f"{name} {sign}" for name, sign in results.restrictions.signs.items()), 20
        )
        said.append(
            f"Signs required: {required}."
            + " Intervals may cross them." * bool(results.uncertainty.errors)
        )
    if results.event_rate:
        said.append(
            f"The intercept is corrected to an event rate of {results.event_rate:g}, and so are "
            "all predictions. The counts and the quality of the fit are of the rows as sampled."
        )
    if results.restrictions.held:
        said.append(
            f"Held at 0 by {option('sign')}: {format_list(results.restrictions.held, 20)}. A "
            "held term has no p-value, and the other estimates are those of the model without "
            "it."
        )
    if results.restrictions.confounded:
        said.append(
            f"No odds ratio or p-value for {format_list(results.restrictions.confounded, 20)}: "
            "confounded with the levels that were dropped, so the estimate would change with "
            "the choice of those. Leave out one of the variables, or merge levels."
        )
    if aliased and any(factor.coded for factor in equation.design.binned.values()):
        said.append("Where variables share a band's rows, its points and reasons go to the first.")
    return said + results.list_notes()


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
    if results.sample.where:
        said += f"; {tally.read - tally.used - tally.dropped:,} did not meet {results.sample.where}"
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


def name_model(equation: Equation) -> str:
    name = _MODELS[equation.family_name]
    return (
        name.replace("Random-intercept", "Multilevel") if equation.sampling.is_multilevel else name
    )


def _describe_penalty(used: PenaltyUsed) -> str:
    mix = f"elastic net (L1 ratio {used.l1_ratio:g})"
    kind = "ridge" if used.l1_ratio == 0 else "lasso" if used.l1_ratio == 1 else mix
    scale = "standardised" if used.standardize else "raw"
    return f"{kind} of strength {used.strength:.3g} on {scale} columns"


def describe_errors(results: Results) -> str:
    """Return the kind of standard errors and degrees of freedom; nothing for the usual ones."""
    if results.uncertainty.small_sample == "between-within":
        said = "t tests on between-within degrees of freedom"
        if results.uncertainty.inflation > 1:
            said += (
                f", allowing for a dispersion of {results.uncertainty.inflation:.3g} within groups"
            )
        return said
    said, strata = "", results.uncertainty.strata
    if replicates := results.uncertainty.replicates:
        kind, _, rho = replicates.kind.partition(":")
        method = "stratified jackknife" if replicates.is_stratified else _REPLICATION[kind] + rho
        said = (
            f"design-based standard errors from {replicates.count:,} replicate weights ({method})"
        )
    elif results.uncertainty.errors == "clustered":
        kind = "design-based" if strata else "cluster-robust"
        said = f"{kind} standard errors from {results.uncertainty.clusters or 0:,} clusters"
    elif results.uncertainty.errors == "robust":
        said = f"robust ({results.uncertainty.small_sample or 'HC0'}) standard errors"
        said = "design-based standard errors from rows" if strata else said
    elif results.uncertainty.small_sample == "quasi-binomial":
        said = f"quasi-binomial standard errors (dispersion {results.uncertainty.dispersion:.3g})"
    said += f" in {strata:,} {'strata' if strata > 1 else 'stratum'}" if strata else ""
    if results.uncertainty.small_sample == "CR2":
        return said + ", bias-reduced (CR2) with Satterthwaite's df"
    if results.uncertainty.small_sample == "HC2":
        return said + ", bias-reduced (HC2)" * bool(strata) + " with Satterthwaite's df"
    return said + (f", with t on {results.uncertainty.df:,} df" if results.uncertainty.df else "")


def name_estimator(results: Results) -> str:
    """Return what was maximised or solved, as it would follow "fitted by"."""
    named = {"mle": "maximum likelihood", "firth": "Firth's penalised likelihood"}
    said = _describe_penalty(results.penalty) if results.penalty else named.get(results.method, "")
    for record in results.records:
        said = record.name_estimator(said)
    return said + (f", degree {results.degree}" if results.degree > 1 else "")


def describe_method(results: Results) -> str:
    """Return the summary's line on the estimator and the standard errors."""
    state = "converged" if results.converged else "NOT converged"
    imputations = results.uncertainty.imputations
    pooled = f"pooled over {imputations} imputations" if imputations else ""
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
    tests = results.hypotheses.get("proportional_odds", [])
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
    sparse = [name for name in failed if not np.all(results.sample.counts.get(name, 1))]
    said = []
    if sparse:
        said.append(
            f"Some level of {format_list(sparse)} lacks some class, so it can have no slope at "
            "each cut until levels or classes are merged."
        )
    is_plain = results.method == "mle" and not (
        results.uncertainty.imputations or results.restrictions.signs
    )
    if is_plain and not results.records and (rest := [n for n in failed if n not in sparse]):
        remedy = " + ".join(f"nominal({name})" for name in rest[:10])
        said.append(f"{remedy} in the formula gives a slope at each cut.")
    return said


def is_for_paper(results: Results) -> bool:
    """Return whether the fit was asked for a paper's figures, beside which accuracy misleads."""
    return bool(
        results.hypotheses.get("tests")
        or results.estimates.get("crude")
        or results.estimates.get("risks")
        or "papers" in results.features
    )


def describe_references(equation: Equation) -> list[str]:
    variables = equation.design.variables
    compared = [f for f in equation.design.factors if f.skip and not f.learned]
    order = {name: k for k, name in enumerate(variables)} if compared else {}
    compared.sort(key=lambda factor: order[factor.variable])
    names = dict.fromkeys(f"{f.subject}={f.levels(variables[f.variable])[0]}" for f in compared)
    return [f"Reference levels: {format_list(names, 30)}."] if names else []


def uses_quartiles(equation: Equation, results: Results) -> bool:
    """Return whether some odds ratio compares or holds a number at its quartiles."""
    if not results.estimates.get("odds_ratios"):
        return False
    chosen = {each.variable for each in results.estimates.get("contrasts", [])}
    axes = find_axes(equation.design)
    return any(
        (not axes[each.variable].levels and each.change.values)
        or any(not axes[name].levels for name in each.at)
        for each in results.estimates.get("odds_ratios", [])
        if each.variable not in chosen and axes.keys() >= {each.variable, *each.at}
    )


def describe_quality(equation: Equation, results: Results) -> list[str]:
    """Return how well the model predicts, on the most honest rows that there are."""
    judged = results.validation.cv or results.validation.metrics
    if (
        results.validation.bootstrap
        and results.validation.bootstrap.auc
        and not results.validation.cv
    ):
        measure = "concordance in a set" if equation.sampling.matched else "AUC"
        return [f"Corrected for optimism, its {measure} is {results.validation.bootstrap.auc:.3f}."]
    if judged is None:
        return []
    rows = "held-out" if results.validation.cv else "the training"
    if equation.sampling.matched:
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
            if results.validation.cv
            else f" Training rows flatter a model: {option('cv', 5)} judges it on others."
        )
    ]
