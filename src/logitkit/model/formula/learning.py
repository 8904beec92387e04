"""Learn a design from the training rows: levels, medians, knots and origins."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from logitkit import limits
from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg.histogram import Histogram
from logitkit.engine.linalg.moments import Moments
from logitkit.errors import InputError, format_count, format_list, quote, refuse_unknown
from logitkit.messages import option
from logitkit.model.formula import levels
from logitkit.model.formula.free_text import refuse_free_text
from logitkit.model.formula.origins import centre_variables
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.parser import add_monomials
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.recoding import find_compared_labels
from logitkit.model.formula.sorting import parse_float
from logitkit.model.formula.supervised import Candidates, SupervisedLearner
from logitkit.model.formula.tally import Tally, count_trials, locate
from logitkit.model.formula.terms import Design, Factor, Term
from logitkit.model.formula.units import find_incomplete_rows
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import Category, Number, Numbers, Variable
from logitkit.model.formula.words import is_reference
from logitkit.options.values import list_texts, parse_pairs
from logitkit.tables.io.names import find_positions
from logitkit.tables.table import Table
from logitkit.tables.types import ColumnType

# Harrell's default quantile for a spline's first knot, by the number of knots.
_OUTER_KNOTS = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05}
# The same for seven knots or more.
_OUTER_KNOT_OF_MANY = 0.025
# A variable is far from zero if its mean is at least this many standard deviations from it.
_FAR_FROM_ZERO = 2


def learn_design(
    tables: Source[Table],
    tally: Tally,
    plan: Plan,
    outcome: Outcome,
    degree: int,
    origins: str,
    supervised: SupervisedLearner | None,
) -> tuple[Design, list[str], Candidates]:
    """Return the design, notes on what it does to the data, and the factors still to be selected.

    Those last are any that `supervised` learned from the outcome. `origins` says which variables
    may be centred: "none", "all", or otherwise those far from zero.
    """
    notes = list[str]()
    assert tally.moments is not None
    summaries = _summarise_numbers(plan.numbers, tally.moments, plan.position, plan.types)
    offset = _learn_offset(tally, plan)
    if plan.simple and degree == 1 and not plan.categories and plan.features.missing == "drop":
        # There is nothing more to learn, and a wide matrix is spared an object for each column.
        return _check_width(Design(summaries, plan.terms, plan.intercept, offset)), notes, {}

    if degree > 1 and not plan.linear:
        raise InputError(
            f"{option('degree')} adds powers of the numeric terms, and this model has none."
        )
    terms = add_monomials(plan.terms, plan.linear, degree) if degree > 1 else plan.terms
    numbers, indicators = _learn_missing_values(tables, tally, plan, summaries, notes)
    if indicators:
        terms = [*terms, *indicators]
    learned = numbers | {
        name: _learn_category(name, tally, plan, supervised, notes) for name in plan.categories
    }
    variables: dict[str, Variable] = {name: learned[name] for name in plan.variables}
    _check_levels(plan, variables)

    finished = _learn_knots_and_cuts(tables, tally, plan, variables, notes)
    candidates: Candidates = {}
    if supervised:
        effective_scale = tally.effective_scale(plan.sampling)
        binned, candidates = supervised.learn(tables, plan, outcome, variables, effective_scale)
        finished |= binned
    if plan.categories or not plan.simple:
        terms = [
            tuple(finished.get(factor) or factor.over(variables) for factor in term)
            for term in terms
        ]
        terms = _apply_contrasts(terms, plan.intercept, variables)
        _check_logs(tables, terms, variables)
    design = _check_width(Design(variables, terms, plan.intercept, offset))

    if design.plain or origins == "none":
        return design, notes, candidates
    if origins == "all":
        return centre_variables(design, numbers), notes, candidates
    sds = tally.moments.sd[find_positions(plan.position, plan.numbers)]
    # The negation also takes in a variable with missing values, whose standard deviation is NaN.
    far_from_zero = [
        number.name
        for number, sd in zip(numbers.values(), sds, strict=True)
        if not abs(number.mean) < _FAR_FROM_ZERO * sd
    ]
    return centre_variables(design, far_from_zero), notes, candidates


def _learn_missing_values(
    tables: Source[Table], tally: Tally, plan: Plan, summaries: Numbers, notes: list[str]
) -> tuple[dict[str, Number], list[Term]]:
    """Return the numeric variables with their fills, and the terms that mark filled values.

    Under imputation every variable that is not binned learns its median, as new rows may lack any
    of them. Only those with missing training values get a term, and a mention in `notes`.
    """
    numbers = dict(summaries.made)
    # A missing value makes a column's moments NaN, so those are found again from its histogram.
    incomplete = [name for name, number in numbers.items() if np.isnan(number.mean)]
    if plan.features.only_describes:  # no new rows will need a median
        imputed = incomplete
    elif plan.features.missing == "impute":
        imputed = [name for name in plan.numbers if name not in plan.binned]
    else:
        imputed = []
    scale = tally.weight_scale(plan.sampling)
    factors = [Factor(name) for name in dict.fromkeys(incomplete + imputed)]
    histograms = _build_histograms(tables, plan, numbers, factors, scale)
    for name, histogram in histograms.items():
        numbers[name] = _summarise_observed(numbers[name], histogram, impute=name in imputed)

    with_indicator = [name for name in incomplete if name in imputed]
    if with_indicator:
        assert tally.moments is not None
        total_weight = tally.moments.weight * scale
        notes.append(_describe_imputation(with_indicator, numbers, histograms, total_weight))
    return numbers, [(Factor(name, "gap"),) for name in with_indicator]


def _learn_knots_and_cuts(
    tables: Source[Table],
    tally: Tally,
    plan: Plan,
    variables: dict[str, Variable],
    notes: list[str],
) -> dict[Factor, Factor]:
    """Return the finished factor for each spline() and cut() in the plan, and append to `notes`."""
    scale = tally.weight_scale(plan.sampling)
    splines = [factor for factor in plan.factors if factor.knots]
    histograms = _build_histograms(tables, plan, variables, splines, scale)
    finished = {spline: _place_knots(spline, histograms[spline.subject]) for spline in splines}

    cuts = [factor for factor in plan.factors if factor.edges and not factor.learned]
    histograms = _build_histograms(tables, plan, variables, cuts, scale)
    for cut in cuts:
        variable = variables[cut.variable]
        finished[cut] = _finish_cut(cut, histograms[cut.subject], variable, plan, notes)
    return finished


def _learn_offset(tally: Tally, plan: Plan) -> Number | None:
    """Return the offset as a numeric variable, or None if there is none."""
    name = plan.features.offset
    if not (tally.offset and name):
        return None
    return _summarise_numbers([name], tally.offset, {name: 0}, plan.types)[name]


def _describe_imputation(
    names: list[str], numbers: dict[str, Number], histograms: dict[str, Histogram], weight: float
) -> str:
    """Return the note on which variables were imputed, how often and with what."""
    shares = {name: 1 - histograms[name].bins[1].sum() / weight for name in names}
    filled = format_list(
        f"{name} ({share:.1%} of rows, with {numbers[name].fill:.6g})"
        for name, share in shares.items()
    )
    return f"Filled missing values with the median, and added a term that marks them: {filled}."


def _learn_category(
    name: str, tally: Tally, plan: Plan, supervised: SupervisedLearner | None, notes: list[str]
) -> Category:
    """Return a category with its levels pooled and ordered, and append to `notes`."""
    spellings = tally.spellings[name]
    features = plan.features
    order = plan.orders.get(name, [])
    learned = levels.learn_category(name, spellings, plan.types[name], order, features.case)
    if len(learned.levels) == 2 and name not in plan.ordered:
        first, second = learned.levels
        if is_reference(second, first):  # as "control" is, beside "case"
            learned = levels.set_reference(learned, 1)
    if supervised and name in plan.binned:
        is_kept = supervised.choose_levels(learned, plan)
    else:
        is_kept = np.array(learned.counts) >= features.min_level_count
    category = levels.pool_levels(learned, np.flatnonzero(is_kept).tolist())
    if not (plan.fold or features.only_describes or name in list_texts(features.categorical)):
        refuse_free_text(category)
    notes += levels.describe_merges(category, spellings)
    if category.other is not None:
        count = len(learned.levels) - category.other
        notes.append(
            f"In {name}, pooled {format_count(count, 'rare level')} as {category.levels[-1]}."
        )
    if not features.keeps_incomplete_rows:
        category = levels.add_missing_level(category, sum(spellings.gaps.values()))
    if name in features.level_orders:
        category = levels.reorder_levels(category, features.level_orders[name])
    reference = parse_pairs("reference", features.reference).get(name)
    try:
        code = 0 if reference is None else levels.find_level(category, reference)
    except InputError:
        if not plan.fold:
            raise
        code = 0  # a fold may lack the level, and then keeps its first as the reference
    return levels.set_reference(category, code) if code else category


def _summarise_numbers(
    names: Sequence[str],
    moments: Moments,
    position: Mapping[str, int],
    types: dict[str, ColumnType],
) -> Numbers:
    """Return the named numeric variables, from their moments."""
    columns = find_positions(position, names)
    low, high, mean = moments.low[columns], moments.high[columns], moments.mean[columns]
    return Numbers(names, (low, high, mean, moments.is_binary[columns]), types)


def _build_histograms(
    tables: Source[Table],
    plan: Plan,
    variables: Mapping[str, Variable],
    factors: list[Factor],
    scale: float,
) -> dict[str, Histogram]:
    """Return a histogram of the non-missing values of each factor, by its subject.

    Each row counts by its trials, and by any weight times `scale`.
    """
    if not factors:
        return {}
    bounded = not tables.in_memory
    weighted_by = plan.sampling.weights

    def build_histogram(table: Table, factor: Factor) -> Histogram:
        if not factor.expression:
            values = table.number(factor.variable)
        elif factor.edges:
            values = factor.locate(variables, Values.of(table))
        else:
            values = factor.base(variables, Values.of(table))
        weights = table.number(weighted_by) * scale if weighted_by else np.ones(len(table))
        weights = np.asarray(count_trials(table, plan.sampling, weights))
        present = ~np.isnan(values)
        if factor.knots:  # which are placed among the observed values, and not the filled ones
            present &= ~find_incomplete_rows(table, factor.variables)
        return Histogram.of(values[present], weights[None, present], bounded)

    return tables.reduce(
        lambda table: {factor.subject: build_histogram(table, factor) for factor in factors}
    )


def _summarise_observed(number: Number, histogram: Histogram, impute: bool) -> Number:
    """Return the variable with its observed range and mean, and if `impute` its median as fill."""
    values, (weights,) = histogram.bins
    if not len(values):
        raise InputError(
            f"The column {quote(number.name)} has only missing values. Leave it out, as with - "
            f"{number.name} in the formula."
        )
    fill = float(histogram.quantiles(np.array([0.5]))[0]) if impute else None
    number = replace(number, fill=fill)
    if not np.isnan(number.mean):
        return number
    low, high = values[[0, -1]].tolist()
    mean = float(np.average(values, weights=weights))
    return replace(number, low=low, high=high, mean=mean, binary=values.tolist() == [0, 1])


def _place_knots(factor: Factor, histogram: Histogram) -> Factor:
    """Return the spline with its knots at Harrell's default quantiles."""
    count = len(factor.knots)
    name = factor.subject
    outer = _OUTER_KNOTS.get(count, _OUTER_KNOT_OF_MANY)
    probabilities = np.linspace(outer, 1 - outer, count)
    knots = histogram.quantiles(probabilities)
    if not (np.diff(knots) > 0).all():
        # Knots tie in a column that is mostly 0, for example. Those of its distinct values do not.
        values = histogram.bins[0]
        knots = np.quantile(values, probabilities)
        if len(values) < count:
            raise InputError(
                f"{factor.label} needs {count} different values, but {quote(name)} has "
                f"{len(values)}. Use fewer knots, or C({name})."
            )
    return replace(factor, knots=tuple(knots.tolist()))


def _finish_cut(
    factor: Factor, histogram: Histogram, variable: Variable, plan: Plan, notes: list[str]
) -> Factor:
    """Return the factor of cut() without its empty bins, and with its reference bin set."""
    occupied = np.unique(np.searchsorted(factor.edges, histogram.bins[0], "right"))
    # Bin k starts at edge k − 1. Each occupied bin but the lowest keeps that edge.
    cut = replace(factor, edges=tuple(factor.edges[k - 1] for k in occupied[1:]))
    if not (cut.edges or plan.fold):
        raise InputError(
            f"Every row is in one band of {factor.label}. Give edges within the data: they are "
            "values, and not a count of bands as in R."
        )
    if cut != factor:
        notes.append(f"Some band of {factor.label} has no rows, so it is fitted as {cut.label}.")
    reference = parse_pairs("reference", plan.features.reference).get(factor.subject)
    names = cut.levels(variable)
    if reference is None or (plan.fold and cut != factor):
        return cut
    # The reference is a bin's label, or else any value that lies in the bin.
    text = str(reference)
    if text.strip() in names:
        return replace(cut, reference=names.index(text.strip()))
    value = parse_float(text)
    if np.isnan(value):
        raise refuse_unknown(f"band of {quote(factor.subject)} called", text, names)
    return replace(cut, reference=int(np.searchsorted(cut.edges, value, "right")))


def _apply_contrasts(
    terms: list[Term], intercept: bool, variables: dict[str, Variable]
) -> list[Term]:
    """Return the terms with treatment contrasts.

    As in R, a category omits its reference level where the term without it is also in the model.
    """
    present = {frozenset(term) for term in terms}
    if intercept:
        present.add(frozenset())

    def set_skips(term: Term) -> Iterator[Factor]:
        for factor in term:
            if factor.coded:
                has_margin = frozenset(term) - {factor} in present
                width = factor.width(variables[factor.variable])
                factor = replace(factor, skip=int(has_margin and width > 1))
                if len(term) == 1:  # with or without an intercept, the constant is now spanned
                    present.add(frozenset())
            yield factor

    return [tuple(set_skips(term)) for term in terms]


def _check_levels(plan: Plan, variables: dict[str, Variable]) -> None:
    """Raise InputError if an expression compares a category with a level that it lacks."""
    trees = [] if plan.fold else [f.expression for f in plan.factors if f.expression]
    for name, text in find_compared_labels(trees):
        if text in plan.rankings.get(name, ()):  # a declared level need not have any rows
            continue
        category = variables[name]
        if isinstance(category, Category) and category.find(text) < 0:
            raise refuse_unknown(f"level of {quote(name)} called", text, category.levels)


def _check_logs(tables: Source[Table], terms: list[Term], variables: dict[str, Variable]) -> None:
    """Raise InputError if a log is taken of a value that is not positive."""
    for factor in (factor for term in terms for factor in term if factor.kind == "log"):
        variable = variables[factor.variable]
        if isinstance(variable, Number) and variable.low + factor.shift <= 0:
            name, shift = variable.name, factor.shift
            bound = -shift + 0  # adding 0 turns −0.0 into 0.0
            place = locate(tables, lambda table: table.number(name) + shift <= 0)  # noqa: B023
            raise InputError(
                f"{factor.label} does not exist at {place}, where the value is "
                f"{bound:g} or less. Correct that row, or shift the column, as in "
                f"log({name} + {1 - variable.low:g})."
            )


def _check_width(design: Design) -> Design:
    """Return the design, or raise InputError if it has too many columns or none."""
    if design.width > limits.TERMS:
        raise InputError(
            f"The model has {design.width:,} terms; the limit is {limits.TERMS:,}. Cross fewer "
            f"categories, or pool their levels with {option('min_level_count')}."
        )
    if design.width == 1 and not design.intercept:
        raise InputError("The formula has no terms and no intercept. Add one of them.")
    return design
