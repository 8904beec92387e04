"""Learn the outcome's classes and their order, and refuse a target that has none."""

import re
from collections.abc import Collection

import numpy as np

from logitkit import limits
from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, format_count, format_list, quote
from logitkit.messages import option
from logitkit.model.formula import levels
from logitkit.model.formula.outcome import LabelType, Outcome
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.sorting import parse_float
from logitkit.model.formula.tally import Tally, locate
from logitkit.model.formula.variables import Category, normalise_label
from logitkit.model.formula.words import is_reference
from logitkit.options.support import name_family, require
from logitkit.options.values import list_texts, parse_pairs
from logitkit.tables.table import Table

MOST_NUMERIC = 30  # numeric classes, past which they are more likely a measurement

_GRADED = re.compile(
    r"\d|\b(?:low|medium|middle|high|mild|moderate|severe|poor|fair|good|excellent|agree|disagree"
    r"|never|rarely|sometimes|often|always|small|large|(?:un|dis)?satisfied|(?:un)?likely|very"
    r"|lower|higher|worse|better|none|slight|i{1,3}|iv)\b",
    re.IGNORECASE,
)


def learn_outcome(tables: Source[Table], tally: Tally, plan: Plan) -> tuple[Outcome, list[str]]:
    name, features = plan.target, plan.features
    if tally.trials is not None:
        counts = tally.trials[:2].tolist()
        target = Category(name, ["failure", "success"], counts, {}, plan.types[name])
        _check_two(name, [target.levels[k] for k in np.flatnonzero(counts)])
        return Outcome(target, plan.sampling.trials, plan.shares), []
    seen = tally.spellings[name]
    _check_discrete(name, {word: count for word, count in seen.labels.items() if count}, plan)
    order = plan.orders.get(name, [])
    target = levels.learn_category(name, seen, plan.types[name], order, features.case, True)
    notes = levels.describe_merges(target, seen)
    if not features.only_describes:
        _check_two(name, target.levels)
    stated = features.level_orders.get(name)
    reference = parse_pairs("reference", features.reference).get(name)
    if stated is not None:
        target = levels.reorder_levels(target, stated)
    elif len(target.levels) > 2 and not (features.rare_classes or features.only_describes):
        _check_common(tables, target)
    numbered = not np.isnan(list(map(parse_float, target.levels))).any()
    has_order = (
        numbered or stated is not None or name in plan.ordered or target.type.kind == "boolean"
    )
    if features.ordinal:
        response = "partial ordinal" if features.nominal else "ordinal"
        family = name_family(response, plan.sampling.family)
        require(family, {"reference class": reference is not None})
        if not has_order:
            raise InputError(
                f"{option('ordinal', True)} needs the order of the classes of {quote(name)}, "
                f"which are text: {format_list(map(quote, target.levels))}. Give them all, as in "
                f"{option('levels', name + '=LOWEST,NEXT,HIGHEST')}."
            )
        if unused := [str(level) for level in stated or () if not levels.has_level(target, level)]:
            notes.append(
                f"No row used has {format_list(map(quote, unused))}, so it is no class here."
            )
        return Outcome(target), notes
    graded = has_order or 3 * sum(bool(_GRADED.search(c)) for c in target.levels) >= 2 * len(
        target.levels
    )
    if (
        graded
        and len(target.levels) > 2
        and features.positive is None
        and name not in list_texts(features.categorical)
    ):
        notes.append(
            f"If the classes of {name} are ordered, {option('ordinal', True)} gives one odds "
            "ratio for each term."
        )
    if reference is not None:
        target = levels.set_reference(target, levels.find_level(target, reference))
    if features.positive is not None:
        event = levels.find_level(target, features.positive)
        if reference is not None and (event == 0 or len(target.levels) > 2):
            raise InputError(
                f"With {option('positive')}, every other class is the reference, so leave out "
                f"{option('reference')} for {quote(name)}."
            )
        rest = [level for k, level in enumerate(target.levels) if k != event]
        if len(rest) > 1:
            notes.append(f"Counted {format_list(map(quote, rest))} together, as not the event.")
        classes = [
            rest[0] if len(rest) == 1 else f"not {target.levels[event]}",
            target.levels[event],
        ]
        target = levels.regroup_levels(
            target, classes, [int(k == event) for k in range(len(rest) + 1)]
        )
    elif len(target.levels) == 2 and reference is stated is None:
        first, later = target.levels
        if is_reference(later, first):
            target = target if name in plan.ordered else levels.set_reference(target, 1)
            other, event_label = map(quote, target.levels)
            notes.append(
                f"The event is {event_label}. For the odds of {other}, give "
                f"{option('positive', target.levels[0])}."
            )
    return Outcome(target), notes


def find_label_type(outcome: Outcome, stored: Collection[str], from_file: bool) -> LabelType:
    """Return the type that predictions should have. `stored` has the ways that the target was:
    "text", or NumPy's kinds. Whatever looks like a number in a file is one."""
    kind, values = outcome.target.type.kind, np.array(list(map(parse_float, outcome.classes)))
    if kind == "boolean" and set(outcome.classes) == {"False", "True"}:
        return "boolean"
    if kind != "code" or not (abs(values) < 2**53).all() or ("text" in stored and not from_file):
        return "text"
    return "float" if (values % 1).any() or ("f" in stored and not from_file) else "integer"


def _check_two(name: str, classes: list[str]) -> None:
    if len(classes) < 2:
        raise InputError(
            f"The target {quote(name)} has only one class, {quote(classes[0])}, in the rows used, "
            f"so there is nothing to tell apart. Check {option('target')}, and the rows with "
            "missing values."
        )


def _is_measured(counts: dict[str, float]) -> bool:
    """Return whether numbers look like a measurement, not like classes numbered from 0 or 1."""
    if not all(word.lstrip("-").isdigit() for word in counts):
        return True
    numbered = max(map(int, counts)) <= len(counts) and min(map(int, counts)) >= 0
    even = min(counts.values()) >= max(10, sum(counts.values()) / len(counts) / 5)
    return len(counts) > MOST_NUMERIC and not (numbered and even)


def _check_discrete(name: str, counts: dict[str, float], plan: Plan) -> None:
    words, features = list(counts), plan.features
    if features.only_describes and len(words) > limits.SUBGROUPS:
        raise InputError(
            f"{option('by')} takes up to {limits.SUBGROUPS} groups, and {quote(name)} has "
            f"{len(words):,}."
        )
    named = [*plan.orders, *list_texts(features.categorical), *features.level_orders]
    declared = name in named or features.ordinal or features.only_describes
    if plan.types[name].kind == "code" and not declared and len(words) > 2 and _is_measured(counts):
        raise InputError(
            f"The target {quote(name)} looks continuous, with values such as "
            f"{format_list(words[:: len(words) // 3][:3])}, but logistic regression needs classes. "
            f"Name the right column with {option('target')}, give {option('trials')} if it counts "
            f"successes, or {option('categorical', name)} if each value is a class."
        )
    if (
        len(words) > 10 * limits.CLASSES
        or len({normalise_label(word, 0) for word in words}) > limits.CLASSES
    ):
        raise InputError(
            f"The target {quote(name)} has more than the limit of {limits.CLASSES:,} classes. "
            f"Name the right column with {option('target')}."
        )


def _check_common(tables: Source[Table], target: Category) -> None:
    counts = (
        f" If the column counts events, name the column of totals with {option('trials')}. If it "
        f"counts rows, give it as {option('frequency_weights')}, and name the outcome with "
        f"{option('target')}."
    ) * all(level.isdigit() for level in target.levels)
    by_size = np.argsort(target.counts, kind="stable")[:-2]
    for code in (int(k) for k in by_size if target.counts[k] <= 2):

        def chosen(table: Table, code: int = code) -> Array:
            return np.asarray(target.codes(table.labels[target.name]) == code)

        rows = tables.reduce(lambda table: int(chosen(table).sum()))  # weights may be tiny
        if rows <= 2:
            raise InputError(
                f"The target {quote(target.name)} has the class {quote(target.levels[code])} in "
                f"only {format_count(rows, 'row')}, at {locate(tables, chosen)}, as a typo or a "
                f"total would be. Correct or remove it, or give {option('rare_classes', True)} if "
                f"it is a real class.{counts}"
            )
