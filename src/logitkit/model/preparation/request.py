"""A call's arguments, with the columns that were given apart from the data put under names."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isfinite
from typing import Any

from logitkit.errors import InputError, quote
from logitkit.messages import option
from logitkit.model.formula.expressions import Expression, parse_condition
from logitkit.model.formula.parser import Formula, parse
from logitkit.model.formula.plan import Plan, find_binned
from logitkit.model.formula.tokens import has_full_width_signs, narrow_signs
from logitkit.model.preparation.supervised import SupervisedTerms
from logitkit.options import Features, Reading, Sampling, Spec
from logitkit.options.feature_options import FeatureOptions
from logitkit.options.values import clean_name, list_texts, parse_pairs, select_options
from logitkit.tables.io.arrays import list_column_names
from logitkit.tables.io.layout import Expected
from logitkit.tables.loading import is_path, open_data
from logitkit.tables.missing_values import parse_numeric_codes

ROLES = ("frequency_weights", "sampling_weights", "offset", "trials", "cluster", "survey_strata")


@dataclass(frozen=True)
class Request:
    """`target` is None for the last column. `mentioned` has the formula's other names.

    `computed` has, by name, the columns with a role that are expressions of others. A scan's
    `candidates` are read without being in the model, and no dot stands for those `set_aside`.
    """

    data: Any
    formula: str | None
    beside: dict[str, Any]
    target: str | None
    mentioned: Sequence[str]
    dotted: bool
    spec: Spec
    computed: dict[str, Expression]
    where: Expression | None
    candidates: Sequence[str] = ()
    set_aside: Collection[str] = ()
    special_codes: dict[str, list[float]] = field(default_factory=dict)
    # What makes the learner of any terms that are learned from the outcome, such as bins().
    make_supervised_terms: "Callable[[Spec, Formula], SupervisedTerms] | None" = None

    @classmethod
    def of(
        cls,
        data: Any,
        formula: Any,
        y: Any,
        keywords: dict[str, Any],
        feature_kinds: tuple[type[FeatureOptions], ...],
    ) -> "Request":
        """Return the request for a call's arguments. The `keywords` may be the core's options or
        those of the `feature_kinds`."""
        if y is None and not isinstance(formula, str) and hasattr(formula, "__len__"):
            formula, y = None, formula
        keywords, beside = dict(keywords), {}
        formula = _read_full_width_signs(data, formula, keywords)
        taken = set(map(str, list_column_names(data)))
        for role in ("target", *ROLES):
            if isinstance(given := keywords.get(role), str | int):
                keywords[role] = clean_name(given)
            elif given is not None and role != "target":
                keywords[role] = _find_free_name(role, taken)
                beside[keywords[role]] = given
        parsed, implied = None if formula is None else parse(formula), dict[Any, Any]()
        if parsed:
            keywords |= {} if parsed.intercept else {"intercept": False}
            implied[Features] = {"binned": parsed.binned, "nominal": parsed.nominal}
            if twice := [option(role) for role in parsed.roles if keywords.get(role) is not None]:
                raise InputError(f"The formula already says what {twice[0]} does. Leave that out.")
            keywords |= parsed.roles
            implied[Sampling] = {
                "group": parsed.group,
                "matched": parsed.matched,
                "random_terms": parsed.random_terms,
            }
        spec = Spec.of(keywords, implied, feature_kinds)
        targets = {
            parsed and parsed.target,
            spec.features.target,
            y if isinstance(y, str) else None,
        } - {None}
        if len(targets) > 1:
            first, second = sorted(map(str, targets))[:2]
            raise InputError(
                f"The target is named as {quote(first)} and as {quote(second)}. Name one."
            )
        target = str(targets.pop()) if targets else None
        if y is not None and not isinstance(y, str):
            series_name = getattr(y, "name", None)
            named = isinstance(series_name, str) and series_name and not hasattr(y, "rechunk")
            target = target or (clean_name(series_name) if named else _find_free_name("y", taken))
            beside[target] = y
        mentioned, dotted = (parsed.mentioned, parsed.dotted) if parsed else ([], True)
        where = None if spec.features.where is None else parse_condition(spec.features.where)
        computed = parsed.computed if parsed else {}
        return cls(data, formula, beside, target, mentioned, dotted, spec, computed, where)

    @cached_property
    def is_table(self) -> bool:
        """Return whether the data is a file or has named columns, and is not just an array."""
        return is_path(self.data) or bool(list_column_names(self.data))

    @property
    def is_from_standard_input(self) -> bool:
        """Return whether the data can be read only once."""
        return is_path(self.data) and str(self.data) == "-"

    @property
    def expressions(self) -> list[Expression]:
        """Return those of the computed columns, and that of --where."""
        return [*self.computed.values(), *filter(None, [self.where])]

    @cached_property
    def sources(self) -> list[str]:
        """Return the columns that --where and the computed columns read."""
        return list(dict.fromkeys(name for tree in self.expressions for name in tree.columns))

    @cached_property
    def roles(self) -> list[str]:
        named = [*filter(None, [self.spec.features.offset]), *self.spec.role_columns]
        return [*named, *self.spec.sampling.columns, *self.candidates]

    def match_columns(self, names: Sequence[str]) -> "Request":
        """Return the request with the columns that its patterns stand for among these."""
        sampling = self.spec.sampling.match_columns(names)
        same = sampling is self.spec.sampling
        return self if same else replace(self, spec=replace(self.spec, sampling=sampling))

    def add_terms(self, terms: str, plan: Plan) -> "Request":
        """Return the request with more terms. With no formula, it had those of the `plan`."""
        written = self.formula or " + ".join(
            [f"`{plan.target}` ~ 1", *map("`{}`".format, plan.variables)]
        )
        parsed = parse(formula := f"{written} + {terms}")
        return replace(self, formula=formula, target=plan.target, mentioned=parsed.mentioned)

    def keep_special_codes(self, formula: Formula, names: Sequence[str]) -> "Request":
        """Return the request in which the numbers that --na names for a binned variable are its
        `special_codes`, and not missing values."""
        reading = self.spec.reading
        if not (formula.binned and reading.has_gap_codes):
            return self
        binned = find_binned([f for term in formula.terms for f in term]) - {
            *self.sources,
            *self.roles,
        }
        special = {name: _parse_special_codes(reading.gap_codes(name)) for name in binned}
        na = {
            name: [
                c
                for c in reading.na_of(name)
                if name not in binned or not _parse_special_codes([c])
            ]
            for name in names
        }
        spec = replace(self.spec, reading=replace(reading, na=na))
        return replace(self, spec=spec, special_codes=special)

    @cached_property
    def categorical(self) -> list[str]:
        """Return those named as categories, or given a reference level or an order."""
        features = self.spec.features
        named = [
            *list_texts(features.categorical),
            *parse_pairs("reference", features.reference),
            *features.level_orders,
        ]
        return list(map(clean_name, named))

    @property
    def uses_every_column(self) -> bool:
        """Return whether no column is to be left out as unusable."""
        return self.formula is not None or self.target in self.beside

    @property
    def features_only(self) -> bool:
        """Return whether every other role was given apart, so that an array is just numeric
        features."""
        plain = set(self.needed) <= set(self.beside) and not self.spec.reading.has_gap_codes
        return self.target in self.beside and plain and not self.spec.sampling.replicates

    @property
    def later_columns(self) -> list[str]:
        """Return the columns of the terms that a feature will add for fits of its own."""
        return [name for term in self.spec.later_terms for name in parse(f"~ {term}").mentioned]

    @cached_property
    def needed(self) -> list[str]:
        named = [
            self.target,
            *self.mentioned,
            *self.roles,
            *self.sources,
            *self.categorical,
            *self.later_columns,
            *self.spec.reading.na_by_column,
        ]
        return [name for name in named if name and name not in self.computed]


def _parse_special_codes(codes: list[str]) -> list[float]:
    """Return the codes that can have a band of their own, which are the finite numbers."""
    return list(filter(isfinite, parse_numeric_codes(codes).tolist()))


def _read_full_width_signs(data: Any, formula: Any, keywords: dict[str, Any]) -> Any:
    """Return the formula with plain signs for full-width ones, and change --where likewise. A name
    such as 年龄（岁） keeps its own signs, so the table's header is read first."""
    texts = {"formula": formula, "where": keywords.get("where")}
    wide = {role: text for role, text in texts.items() if has_full_width_signs(text)}
    if not wide:
        return formula
    names: Sequence[Any] = list_column_names(data)
    if is_path(data) and str(data) != "-":
        reading = Reading.of(select_options(keywords, Reading))
        with open_data(data, {}, reading, Expected(every=False), False) as (table, _):
            names = table.names
    plain = {role: narrow_signs(text, list(map(clean_name, names))) for role, text in wide.items()}
    formula = plain.pop("formula", formula)
    keywords |= plain
    return formula


def _find_free_name(name: str, taken: Iterable[str]) -> str:
    return _find_free_name(name + "_", taken) if name in taken else name
