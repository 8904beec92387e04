"""The target: its classes, which of them is the event, and how much each row counts."""

import re
from typing import NamedTuple

import msgspec
import numpy as np

from logitkit import limits
from logitkit.blocks import Array, Rows
from logitkit.blocks.block import Block
from logitkit.blocks.columns import Columns
from logitkit.blocks.source import Source
from logitkit.design import levels
from logitkit.design.plan import Plan
from logitkit.design.tally import Tally, locate
from logitkit.design.terms import Design
from logitkit.design.values import Values, columns
from logitkit.design.variables import SHORT, Category, key
from logitkit.errors import InputError, counted, listed, quoted
from logitkit.spec import Sampling
from logitkit.spec.values import pairs, several
from logitkit.tables.hashing import hash_numbers, hash_words
from logitkit.tables.table import Table

_ABSENCES = {
    "ctrl", "negative", "neg", "normal", "healthy", "no", "n", "none",
    "false", "absent", "阴性", "陰性", "对照", "對照", "对照组", "正常", "否", "无",
    "음성", "대조군",
}  # fmt: skip
MANY = 30  # numeric classes, past which they are more likely a measurement


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The target's levels are the classes, the reference first. `trials` names a column.

    With `shares`, the target is the share of the trials that were successes.
    """

    target: Category
    trials: str | None = None
    shares: bool = False

    @property
    def classes(self) -> list[str]:
        return self.target.levels

    def counts(self, table: Table) -> Array:
        """For grouped trials: (failures and successes, rows)."""
        successes = table.number(self.target.name)
        return np.array([table.number(self.trials or "") - successes, successes])

    def codes(self, table: Table) -> Array:
        """Each row's class. A row of grouped trials is an event if it has a success."""
        if self.trials:
            return (table.number(self.target.name) > 0).astype(np.uint8)
        return self.target.codes(table.labels[self.target.name], np.uint8)

    def observed(
        self, table: Table, weighted_by: str | None, scale: float = 1.0
    ) -> tuple[Rows, Array, Array | None]:
        """Each observation's row, class and weight. A row of trials is one for each class in it."""
        weights = table.number(weighted_by) * scale if weighted_by else None
        if self.trials is None:
            return slice(None), self.codes(table), weights
        counts = self.counts(table).T
        rows, classes = np.nonzero(counts)
        return (
            rows,
            classes.astype(np.uint8),
            counts[rows, classes] * (1 if weights is None else weights[rows]),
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
    notes = levels.merges(target, seen)
    _check_two(name, target.levels)
    if len(target.levels) > 2 and not features.rare_classes:
        _check_common(tables, target)
    if (reference := pairs("reference", features.reference).get(name)) is not None:
        target = levels.with_first(target, levels.find_level(target, reference))
    if features.positive is not None:
        event = levels.find_level(target, features.positive)
        if reference is not None and (event == 0 or len(target.levels) > 2):
            raise InputError(
                "With --positive, every other class is the reference, so leave out --reference "
                f"for {quoted(name)}."
            )
        rest = [level for k, level in enumerate(target.levels) if k != event]
        if len(rest) > 1:
            notes.append(f"Counted {listed(map(quoted, rest))} together, as not the event.")
        classes = [
            rest[0] if len(rest) == 1 else f"not {target.levels[event]}",
            target.levels[event],
        ]
        target = levels.regrouped(target, classes, [int(k == event) for k in range(len(rest) + 1)])
    elif len(target.levels) == 2 and reference is None and _is_absence(*target.levels[::-1]):
        other, later = map(quoted, target.levels)
        notes.append(f"The event is {later}. For the odds of {other}, give --positive {other}.")
    return Outcome(target), notes


def _is_absence(event: str, other: str) -> bool:
    """Whether the label names the side that is usually compared with, or negates the other."""
    event, other = (re.sub(r"[\s_-]+", " ", word.casefold()) for word in (event, other))
    negated = re.sub(
        r"\b(?:did |does |is )?(?:not|non|no) ?|^(?:un|in|im|dis)|[不非未无無没]",
        "",
        event,
        count=1,
    )
    control = re.search(r"\bcontrols?\b", event) and "control" not in other
    return (
        event in _ABSENCES
        or bool(control)
        or (negated != event and other.startswith(negated[:5]) and len(negated) > 0)
    )


def _check_two(name: str, classes: list[str]) -> None:
    if len(classes) < 2:
        raise InputError(
            f"The target {quoted(name)} has only one class, {quoted(classes[0])}, in the rows "
            "used, so there is nothing to tell apart. Check --target, and the rows with gaps."
        )


def _is_measured(counts: dict[str, float]) -> bool:
    """Whether numbers look like a measurement, not like classes numbered from 0 or 1."""
    if not all(word.lstrip("-").isdigit() for word in counts):
        return True
    numbered = max(map(int, counts)) <= len(counts) and min(map(int, counts)) >= 0
    even = min(counts.values()) >= max(10, sum(counts.values()) / len(counts) / 5)
    return len(counts) > MANY and not (numbered and even)


def _check_discrete(name: str, counts: dict[str, float], plan: Plan) -> None:
    words, declared = (
        list(counts),
        name in plan.orders or name in several(plan.features.categorical),
    )
    if plan.types[name].kind == "code" and not declared and len(words) > 2 and _is_measured(counts):
        raise InputError(
            f"The target {quoted(name)} looks continuous, with values such as "
            f"{listed(words[:: len(words) // 3][:3])}, but logistic regression needs classes. Name "
            "the right column with --target, give --trials if it counts successes, or "
            f"--categorical {quoted(name)} if each value is a class."
        )
    if len(words) > 10 * limits.CLASSES or len({key(word, 0) for word in words}) > limits.CLASSES:
        raise InputError(
            f"The target {quoted(name)} has more than the limit of {limits.CLASSES} classes. "
            "Name the right column with --target."
        )


def _check_common(tables: Source[Table], target: Category) -> None:
    counts = (
        " If the column counts events, name the column of totals with --trials. If it counts rows, "
        "give it as --frequency-weights, and name the outcome with --target."
    ) * all(level.isdigit() for level in target.levels)
    by_size = np.argsort(target.counts, kind="stable")[:-2]
    for code in (int(k) for k in by_size if target.counts[k] <= 2):

        def chosen(table: Table, code: int = code) -> Array:
            return np.asarray(target.codes(table.labels[target.name]) == code)

        rows = tables.reduce(lambda table: int(chosen(table).sum()))  # weights may be tiny
        if rows <= 2:
            raise InputError(
                f"The target {quoted(target.name)} has the class {quoted(target.levels[code])} in "
                f"only {counted(rows, 'row')}, at {locate(tables, chosen)}, as a typo or a total "
                f"would be. Correct or remove it, or give --rare-classes if it is a real class."
                f"{counts}"
            )


class Encoded(NamedTuple):
    """The same rows, as a table and as a block."""

    table: Table
    block: Block[Columns]

    @property
    def lines(self) -> Array:
        return self.table.lines


def encode(
    table: Table, design: Design, outcome: Outcome, sampling: Sampling, scale: float
) -> Encoded:
    """For rows that have no gaps left. `scale` multiplies the weights."""
    rows, y, weights = outcome.observed(table, sampling.weights, scale)
    table = table.take(rows) if outcome.trials else table
    offset = table.number(design.offset.name) if design.offset else None
    keys = cluster_keys(table, sampling.cluster) if sampling.cluster else None
    x = columns(design, Values.of(table))
    return Encoded(table, Block(x, y, weights, offset, keys, table.lines, table.place))


def cluster_keys(table: Table, name: str) -> Array:
    """A number for each row's cluster, which is the same in every part."""
    if name not in table.labels:
        return hash_numbers(table.number(name))
    labels = table.labels[name]
    return hash_words([key(word, SHORT) for word in labels.words]).take(labels.codes)
