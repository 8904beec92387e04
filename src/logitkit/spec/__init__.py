"""Every setting, defined once: a field here is a Python keyword and a command-line flag."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, Self

from logitkit import limits
from logitkit.errors import InputError, listed, not_found
from logitkit.spec.values import (
    COLUMN,
    FRACTION,
    LEVEL,
    POSITIVE,
    SIZE,
    SWITCH,
    Pairs,
    Value,
    check,
    clean_name,
    flag,
    one_of,
    option,
    or_auto,
    pairs,
    real,
    several,
    text,
    whole,
)


@dataclass(frozen=True)
class Penalty:
    """strength × Σ factor × (l1_ratio × |s·b| + (1 − l1_ratio)/2 × (s·b)²), added to mean log-loss.

    s is the column's standard deviation, or 1 without `standardize`. `factors` maps a variable's
    name to its factor: 1 unless given, and 0 for no penalty.
    """

    l1_ratio: float = 0.0
    strength: float | Literal["auto"] = "auto"
    standardize: bool = True
    factors: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check("l1_ratio", self.l1_ratio, FRACTION)
        check("strength", self.strength, or_auto(POSITIVE))
        for factor in self.factors.values():
            check("penalty_factor", factor, real("0 or more", lambda v: 0 <= v < math.inf))


_FOR_FORMATS = {
    "header": ("csv", "xlsx"),
    "sheet": ("xlsx",),
    "delimiter": ("csv",),
    "quotes": ("csv",),
    "encoding": ("csv", "arff", "stata", "spss", "sas"),
}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a table, and with how much of the machine."""

    names: Sequence[str] | str | None = option(
        "Reading", Value("A,B,C", "", lambda v: True), "the columns' names, in order"
    )
    header: bool | None = option("Reading", SWITCH, "whether the first row holds names")
    format: str | None = option(
        "Reading",
        one_of("csv", "xlsx", "parquet", "jsonl", "libsvm", "stata", "spss", "sas", "arff"),
        "the file's format (default: by its name)",
    )
    sheet: str | None = option("Reading", text("NAME"), "the workbook's sheet (default: the first)")
    delimiter: str | None = option("Reading", text("CHAR"), "one character, or tab, or space")
    decimal: str | None = option("Reading", one_of(".", ","), "the decimal mark")
    date_order: str | None = option("Reading", one_of("dmy", "mdy", "ymd"), "how to read 01/02/03")
    encoding: str | None = option("Reading", text("NAME"), "such as utf-8, cp1252 or gbk")
    quotes: bool = option("Reading", SWITCH, 'read " as an ordinary character', True)
    na: Any = option(
        "Reading",
        text("[COL=]CODE", repeats=True),
        "another spelling of a gap, such as -9; or none, if no number is one (repeatable)",
        (),
    )
    threads: int | None = option("Scale", whole(1, 1024), "threads to use (default: every core)")
    memory: str | int | None = option(
        "Scale", SIZE, "stream data that needs more than this (default: half of what is free)"
    )

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Check keywords as a user gave them. None stands for the default."""
        known = cls.__dataclass_fields__
        for name, setting in keywords.items():
            if name not in known:
                raise not_found("option", name, [entry.name for entry in fields(cls)])
            check(name, setting, known[name].metadata["value"])
        return cls(**{name: value for name, value in keywords.items() if value is not None})

    @cached_property
    def na_by_column(self) -> dict[str, list[str]]:
        """What `na` says of each column, and under "" of them all."""
        if isinstance(self.na, Mapping):
            given = [(name, code) for name, codes in self.na.items() for code in several(codes)]
        else:
            given = [item.rpartition("=")[::2] for item in several(self.na)]
        by_column: dict[str, list[str]] = {}
        for name, code in given:
            by_column.setdefault(clean_name(name), []).append(code.strip().removesuffix(".0"))
        return by_column

    def na_of(self, name: str) -> list[str]:
        return [code for key in ("", name) for code in self.na_by_column.get(key, ())]

    def gap_codes(self, name: str) -> list[str]:
        return [code for code in self.na_of(name) if code != "none"]

    @property
    def has_gap_codes(self) -> bool:
        return any(map(self.gap_codes, self.na_by_column))

    def check_apply_to(self, form: str | None) -> None:
        """Refuse a flag that a file of this format has no use for. None is data in memory."""
        for name, forms in _FOR_FORMATS.items():
            if getattr(self, name) != getattr(Reading, name) and form not in forms:
                raise InputError(
                    f"{flag('no_quotes' if name == 'quotes' else name)} does not apply to "
                    f"{f'a file read as {form}' if form else 'data in memory'}. Leave it out."
                )
        if form is None and (self.format or self.memory):
            raise InputError("--format and --memory are for files. Leave them out.")
        if form == "libsvm" and self.names:
            raise InputError("--names does not apply to a file read as libsvm. Leave it out.")

    @property
    def column_names(self) -> list[str] | None:
        names = self.names.split(",") if isinstance(self.names, str) else self.names
        return None if names is None else [str(name).strip() for name in names]


@dataclass(frozen=True, kw_only=True)
class Scoring(Reading):
    """What to write beside each row."""

    threshold: float | None = option("Scoring", FRACTION, "predict the event from this up (0.5)")
    interval: bool = option("Scoring", SWITCH, "add limits for each probability", False)
    level: float | None = option("Scoring", LEVEL, "their confidence level (default: the fit's)")
    explain: int | None = option("Scoring", whole(1), "add each row's N strongest reasons")

    def __post_init__(self) -> None:
        if self.level and not self.interval:
            raise InputError("--level is that of the limits, so it needs --interval.")


@dataclass(frozen=True, kw_only=True)
class Judging(Reading):
    """Where to draw the line between the classes: as given, or where the expected cost is least."""

    threshold: float | None = option("Judging", FRACTION, "predict the event from this up (0.5)")
    false_positive_cost: float | None = option("Judging", POSITIVE, "of a false alarm")
    false_negative_cost: float | None = option("Judging", POSITIVE, "of a missed event")

    def __post_init__(self) -> None:
        if (self.false_positive_cost is None) != (self.false_negative_cost is None):
            raise InputError("Give both --false-positive-cost and --false-negative-cost.")

    @property
    def line(self) -> float | None:
        if self.threshold is None and self.false_positive_cost and self.false_negative_cost:
            return self.false_positive_cost / (self.false_positive_cost + self.false_negative_cost)
        return self.threshold


_PENALTY = one_of("l1", "l2", "elasticnet")


@dataclass(frozen=True, kw_only=True)
class Options(Reading):
    """How to fit. A combination that cannot work is refused here, before any data is read."""

    target: str | None = option("Roles", COLUMN, "the outcome (default: the last column)")
    positive: object = option(
        "Roles", Value("LABEL", "", lambda v: True), "the event (default: the later class)"
    )
    categorical: Sequence[str] | str = option(
        "Roles", text("COL", repeats=True), "read a column as categories (repeatable)", ()
    )
    reference: Pairs = option(
        "Roles", text("COL=LEVEL", repeats=True), "the level to compare with (repeatable)", ()
    )
    frequency_weights: str | None = option("Roles", COLUMN, "how many times each row occurs")
    sampling_weights: str | None = option("Roles", COLUMN, "survey weights; implies --robust")
    offset: str | None = option("Roles", COLUMN, "a known part of the log-odds")
    trials: str | None = option("Roles", COLUMN, "the target counts successes out of these")
    rare_classes: bool = option("Roles", SWITCH, "accept a class seen in one or two rows", False)
    case: str | None = option(
        "Roles", one_of("merge", "keep"), "whether labels such as AA and Aa are one level"
    )

    degree: int | Literal["auto"] = option(
        "Features", or_auto(whole(1, limits.POWER)), "add powers and products up to this degree", 1
    )
    intercept: bool = option("Features", SWITCH, "fit no intercept, as - 1 in a formula", True)
    missing: str = option(
        "Features", one_of("drop", "impute"), "rows with gaps (default: drop)", "drop"
    )
    min_level_count: int = option("Features", whole(0), "pool levels with fewer rows", 0)

    firth: bool = option("Method", SWITCH, "fit Firth's bias-reduced estimate", False)
    on_separation: str = option(
        "Method",
        one_of("firth", "error"),
        "where no finite estimate exists (default: firth)",
        "firth",
    )
    penalty: str | Penalty | None = option(
        "Method",
        _PENALTY._replace(accepts=lambda v: isinstance(v, Penalty) or _PENALTY.accepts(v)),
        "shrink the estimates: lasso, ridge or a mix",
    )
    l1_ratio: float | None = option("Method", FRACTION, "the lasso's share of elasticnet (0.5)")
    strength: float | Literal["auto"] | None = option(
        "Method", or_auto(POSITIVE), "the penalty's strength (default: by cross-validation)"
    )
    penalty_factor: Pairs = option(
        "Method", text("COL=X", repeats=True), "scale one variable's penalty (repeatable)", ()
    )
    standardize: bool = option("Method", SWITCH, "penalise estimates in their own units", True)
    solver: str = option("Method", one_of("auto", "gd"), "gd is plain gradient descent", "auto")
    learning_rate: float | None = option("Method", POSITIVE, "for gd (default: a safe one)")
    iterations: int | None = option("Method", whole(1, limits.ITERATIONS), "steps of gd")

    ci: str | None = option("Inference", one_of("wald", "profile"), "how to find intervals")
    profiles: bool = option("Inference", SWITCH, "leave separated terms without intervals", True)
    level: float = option("Inference", LEVEL, "confidence level (0.95)", 0.95)
    tests: bool = option("Inference", SWITCH, "test each variable as a whole", False)
    effects: bool = option("Inference", SWITCH, "average marginal effects", False)
    robust: bool = option("Inference", SWITCH, "sandwich (HC0) standard errors", False)
    cluster: str | None = option("Inference", COLUMN, "standard errors clustered on a column")
    diagnostics: bool = option("Inference", SWITCH, "variance inflation, influential rows", False)
    covariance: bool = option("Inference", SWITCH, "estimates only: no errors or metrics", True)
    cv: int | None = option("Inference", whole(2, 1000), "judge the fit on this many folds")
    seed: int = option("Inference", whole(0, 2**63 - 1), "for the folds (0)", 0)

    workers: int | None = option("Scale", whole(1, 1024), "start a local Dask cluster")
    scheduler: str | None = option("Scale", text("ADDRESS"), "join a Dask cluster")

    def __post_init__(self) -> None:
        descent, penalised = self.solver == "gd", self.penalty is not None
        automatic, profile = self.degree == "auto", self.ci == "profile"
        tuned = self.strength or self.penalty_factor or not self.standardize
        folded = self.cv or automatic or (self.shrinkage and self.shrinkage.strength == "auto")
        asked = [
            flag(name)
            for name in ("ci", "tests", "robust", "cluster", "diagnostics")
            if getattr(self, name) and not (name == "cluster" and folded)  # they shape the folds
        ]
        for broken, message in [
            (
                self.frequency_weights and self.sampling_weights,
                "Give --frequency-weights or --sampling-weights, not both.",
            ),
            (
                self.trials and self.frequency_weights and self.robust and not self.cluster,
                "--robust cannot be combined with both --trials and --frequency-weights. "
                "Repeat the rows in place of the weights.",
            ),
            (self.ci and not self.profiles, "Give --ci or --no-profiles, not both."),
            (
                self.seed and not folded,
                "--seed shuffles the folds, and this fit has none. Leave it out, or give --cv.",
            ),
            (
                self.level != Options.level and not self.covariance and not self.cv,
                "With --no-covariance there are no intervals, so leave out --level.",
            ),
            (
                not self.profiles
                and (penalised or automatic or descent or self.sandwich or not self.covariance),
                "This fit has no profile intervals, so leave out --no-profiles.",
            ),
            (self.workers and self.scheduler, "Give --workers or --scheduler, not both."),
            (
                self.trials and self.positive is not None,
                "With --trials the target counts the events, so leave out --positive.",
            ),
            (
                tuned and not isinstance(self.penalty, str),
                "--strength, --penalty-factor and --no-standardize need "
                "--penalty l1, l2 or elasticnet.",
            ),
            (
                self.l1_ratio is not None and self.penalty != "elasticnet",
                "--l1-ratio needs --penalty elasticnet.",
            ),
            (
                (self.learning_rate or self.iterations) and not descent,
                "--learning-rate and --iterations need --solver gd.",
            ),
            (
                self.firth and (penalised or automatic or descent),
                "--firth cannot be combined with --penalty, --degree auto or --solver gd. "
                "Leave out one of them.",
            ),
            (
                asked and (penalised or automatic),
                f"A penalised fit has no standard errors or p-values, so {listed(asked)} cannot "
                f"be combined with {'--penalty' if penalised else '--degree auto'}. "
                "Use --cv 5 to judge it.",
            ),
            (
                asked and (descent or not self.covariance),
                f"{listed(asked)} cannot be combined with "
                f"{'--solver gd' if descent else '--no-covariance'}. Leave that out.",
            ),
            (
                profile and self.sandwich,
                "Profile intervals are not valid with --robust, --cluster or --sampling-weights. "
                "Use --ci wald.",
            ),
        ]:
            if broken:
                raise InputError(message)
        penalty = self.shrinkage
        if descent and penalty and (penalty.l1_ratio or penalty.strength == "auto" or automatic):
            raise InputError(
                "--solver gd takes a fixed --degree, and no penalty but --penalty l2 with a "
                "--strength. Leave out --solver gd to have these chosen."
            )
        if automatic and penalty and not penalty.standardize:
            raise InputError(
                "--degree auto must not depend on the columns' units. Leave out --no-standardize."
            )

    @property
    def sandwich(self) -> bool:
        return bool(self.robust or self.cluster or self.sampling_weights)

    @property
    def shrinkage(self) -> Penalty | None:
        """The penalty as one value. Choosing the degree implies a ridge."""
        if isinstance(self.penalty, Penalty):
            return self.penalty
        if self.penalty is None:
            return Penalty() if self.degree == "auto" else None
        mix = 0.5 if self.l1_ratio is None else self.l1_ratio
        try:
            factors = {k: float(v) for k, v in pairs("penalty_factor", self.penalty_factor).items()}
        except ValueError:
            raise InputError("--penalty-factor must be COL=NUMBER, such as age=0.") from None
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty, mix)
        return Penalty(ratio, self.strength or "auto", self.standardize, factors)
