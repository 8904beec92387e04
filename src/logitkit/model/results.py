"""What a fit found. A figure that does not exist is None, or NaN in an array."""

import math
import textwrap
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.optimize.newton import Stop
from logitkit.errors import format_count, format_list
from logitkit.formatting import (
    format_ratio_interval,
    format_share,
    format_share_interval,
    label_level,
)
from logitkit.tables.io.cells import format_level

Behaviour = Literal["converged", "still falling", "oscillates", "diverges"]
Errors = Literal["model", "robust", "clustered", "replicates"]
SmallSample = Literal["CR2", "HC2", "between-within", "quasi-binomial"]
Fate = Literal["kept", "flat", "against", "weak", "repeat", "sign", "unsettling", "limit", "leak"]
Estimator = Literal["mle", "firth", "gee", "penalized", "gradient_descent"]


def keep_finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


class Record(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Rows(Record, frozen=True):
    """`gaps` counts by column, so a row may count twice. `weight` is of the rows used.

    `checksum` tells whether two fits used the same rows. Those that --where left out are
    neither `used` nor `dropped`.
    """

    read: int
    used: int
    dropped: int
    gaps: dict[str, int]
    weightless: int
    weight: float
    checksum: int | None = None


class Coefficients(Record, frozen=True):
    """Each array is (predictors, terms). `profiled` is 1 where p and the limits are not Wald's."""

    terms: Sequence[str]
    estimate: Array
    se: Array
    p: Array
    low: Array
    high: Array
    profiled: Array
    df: Array  # of t; NaN for the normal distribution

    def __reduce__(self) -> tuple[Any, ...]:
        """A penalised fit's figures are one NaN, broadcast, which a pickle would write out."""
        figures = msgspec.structs.astuple(self)[2:]
        compact = [each if each.strides[-1] else each[:, :1] for each in figures]
        return _expand_coefficients, (self.terms, self.estimate, *compact)


def _expand_coefficients(terms: Sequence[str], estimate: Array, *figures: Array) -> Coefficients:
    return Coefficients(terms, estimate, *(np.broadcast_to(f, estimate.shape) for f in figures))


class Infinite(Record, frozen=True):
    term: str
    sign: int
    of_class: str | None = msgspec.field(name="class", default=None)


class Separated(Record, frozen=True):
    kind: Literal["complete", "quasi-complete"]
    rows: int
    infinite: list[Infinite]

    def sentences(self, classes: int, matched: bool) -> str:
        """In matched sets, `rows` counts pairs of an event and a non-event."""

        def names(sign: int) -> str:
            signed = (each for each in self.infinite if each.sign == sign)
            return format_list(
                f"{e.term} (class {e.of_class})" if e.of_class else e.term for e in signed
            )

        ends = [
            f"{names(sign)} to {end}infinity" for sign, end in ((1, "+"), (-1, "-")) if names(sign)
        ]
        certain = f"The outcome of {format_count(self.rows, 'row')} is predicted perfectly"
        if classes > 2 and self.kind != "complete":
            certain = f"A class is ruled out for certain in {format_count(self.rows, 'row')}"
        if matched:
            pairs = format_count(self.rows, "pair")
            certain = f"In {pairs} of rows within a set, the event is told perfectly from the other"
        return (
            f"No finite maximum-likelihood estimate exists: the data show {self.kind} separation. "
            + certain
            + (f", which sends {', and '.join(ends)}." if ends else ".")
        )  # fmt: skip


class Test(Record, frozen=True, omit_defaults=True):
    """The statistic is χ² unless it `is_f`. A test of an interaction names what is `crossed` in it,
    and one of a curve against a straight line names that `line`."""

    term: str
    df: int
    statistic: float | None
    p: float | None
    test: str
    is_f: bool = False
    crossed: tuple[str, ...] = ()
    line: str | None = None
    denominator_df: float | None = None


class Change(Record, frozen=True, omit_defaults=True):
    """How a contrast moves its variable: by a `unit`, by `doubling` it, or to the first of two
    `values` from the second. None of them is set if it moves several variables."""

    unit: float | None = None
    doubling: bool = False
    values: tuple[str, str] | None = None

    def relabel(self, labels: dict[str, str], variable: str) -> "Change":
        """Return the change with any labels in place of its values."""
        if not self.values:
            return self
        first, second = (label_level(labels, variable, value) for value in self.values)
        return Change(values=(first, second))

    @property
    def label(self) -> str:
        """Return the words for it in a table, such as "per 10" or "60 vs 50"."""
        if self.values:
            return " vs ".join(self.values)
        return "doubled" if self.doubling else f"per {format_level(self.unit)}"


class Figure(Record, frozen=True, omit_defaults=True):
    """Anything that is estimated from the coefficients. What the data cannot tell is None.

    - An average marginal effect needs just its `term`.
    - A contrast is a difference in log-odds for a `change` in a `variable`, which `compared` words,
      with others held `at` some values.
    - An adjusted risk has its `difference` and `log_ratio` against the risk at the first level.
    """

    estimate: float | None
    se: float | None = None
    p: float | None = None
    ci: tuple[float | None, float | None] | None = None
    interval: str | None = None  # "wald" or "profile"
    term: str = ""
    of_class: str | None = msgspec.field(name="class", default=None)
    variable: str = ""
    compared: str = ""
    change: Change = Change()
    at: dict[str, str] = {}
    df: float | None = None  # of t; None for the normal distribution
    difference: "Figure | None" = None
    log_ratio: "Figure | None" = None

    @property
    def with_limits(self) -> tuple[float, float, float]:
        """Return the estimate and its limits, with NaN for any that does not exist."""
        estimate, low, high = (
            math.nan if v is None else v for v in (self.estimate, *(self.ci or (None, None)))
        )
        return estimate, low, high

    def record(self, name: str, stem: str, is_log: bool) -> dict[str, float | None]:
        """Return the estimate under this name, and its limits; as a ratio, if it `is_log`."""
        values = (math.exp(min(v, 700)) if is_log else v for v in self.with_limits)
        return dict(
            zip((name, f"{stem}_low", f"{stem}_high"), map(keep_finite, values), strict=True)
        )

    def format_against_first(self, digits: int | None) -> list[str]:
        """Return the cells of a risk's ratio and difference; none for the first level itself."""
        if not (self.log_ratio and self.difference):
            return []
        return [
            format_ratio_interval(*self.log_ratio.with_limits, digits),
            format_share_interval(*self.difference.with_limits),
        ]

    def record_against_first(self) -> dict[str, float | None]:
        """Return a risk's ratio and difference against the first level's, with their limits."""
        ratio, difference = self.log_ratio or Figure(None), self.difference or Figure(None)
        return ratio.record("risk_ratio", "risk_ratio", True) | difference.record(
            "risk_difference", "risk_difference", False
        )


class Arm(Record, frozen=True):
    """A level of the treatment in a subgroup. Ordered classes have no `events`."""

    level: str
    rows: float
    events: float | None

    def format(self, is_weighted: bool) -> str:
        """Return the events over the rows, with their percentage unless weights would change it."""
        if self.events is None:
            return f"{self.rows:,.0f}"
        share = (
            f" ({format_share(self.events / self.rows)})" if self.rows and not is_weighted else ""
        )
        return f"{self.events:,.0f}/{self.rows:,.0f}{share}"


class Subgroup(Record, frozen=True):
    """One comparison of the treatment, in those with a `variable` at some `level`. Its `risk` has
    the difference and the ratio, and its `arms` are the one compared and then the reference. They
    count just the rows, `known` over all the levels, that have both the variable and the
    treatment."""

    variable: str
    level: str
    odds: Figure
    arms: list[Arm]
    risk: Figure | None
    interaction: Test
    method: Estimator
    known: int
    is_imputed: bool  # whether the other rows are in the fit


class Metrics(Record, frozen=True):
    """`confusion` has a row for each observed class. `auc_error` bounds the effect of binning."""

    log_loss: float
    brier: float
    accuracy: float
    auc: float | None
    auc_ci: tuple[float, float] | None
    auc_error: float
    average_precision: float | None
    confusion: list[list[float]]
    calibration_slope: float | None = None
    calibration_intercept: float | None = None
    calibration_slope_ci: tuple[float, float] | None = None
    calibration_intercept_ci: tuple[float, float] | None = None
    observed_expected: float | None = None
    observed_expected_ci: tuple[float, float] | None = None


class HeldOut(Metrics, frozen=True, kw_only=True):
    """`unscored` counts rows with a level that their fold's training rows lacked."""

    folds: int
    unscored: int


class Corrected(Record, frozen=True):
    """The training metrics, less their optimism. Of the `resamples`, those that are `separated`
    count with Firth's fit, and those that `failed` do not count. One is `incomplete` if it lacks a
    level, and so cannot score every row."""

    log_loss: float | None
    brier: float | None
    accuracy: float | None
    auc: float | None
    average_precision: float | None
    calibration_slope: float | None
    calibration_intercept: float | None
    resamples: int
    separated: int
    failed: int
    incomplete: int


class Gaps(Record, frozen=True):
    """`fmi` is the greatest fraction of missing information of the variable's estimates."""

    term: str
    gaps: int
    fmi: float | None


class Imputation(Record, frozen=True):
    """They are `compatible` if they were drawn through the model's own likelihood. The
    `cluster_level` variables were given one value for each cluster."""

    count: int
    cycles: int
    compatible: bool
    variables: list[Gaps]
    auxiliary: list[str] = []
    cluster_level: list[str] = []


class Shares(Record, frozen=True):
    """The training rows' share of each level, or of each band between the `edges`; and lastly
    that of missing values and unseen levels."""

    shares: list[Annotated[float, msgspec.Meta(ge=0, le=1)]]
    edges: list[float] = []
    is_by_band: bool = False  # whether the cells are the model's own bands


class Selected(Record, frozen=True):
    """What became of a variable in bins(). One that is a repeat is most `like` another."""

    variable: str
    fate: Fate
    like: str
    vif: float | None
    information_value: float
    is_leak: bool


class Cutoff(Record, frozen=True):
    """The share `approved` with at least these `points`, their event rate, and the share of all the
    events that are declined."""

    points: int
    approved: float
    event_rate: float | None
    events_declined: float | None


class Candidate(Record, frozen=True):
    """A degree and a strength, with their cross-validated log-loss."""

    degree: int
    strength: float
    log_loss: float
    se: float


class PenaltyUsed(Record, frozen=True):
    """`strength_1se` is the greatest whose log-loss is within a standard error of the best."""

    l1_ratio: float
    strength: float
    standardize: bool
    factors: dict[str, float]
    strength_1se: float | None = None
    strengths: list[Candidate] = []
    degrees: list[Candidate] = []


class Descent(Record, frozen=True):
    """`rises` counts the steps that raised the cost. `farthest` is the term most astray, with its
    estimate and its value at the optimum."""

    rate: float
    iterations: int
    scaled: bool
    behaviour: Behaviour
    rises: int
    last_rise: int
    cost: float
    safe_rate: float
    optimal_cost: float | None
    farthest: tuple[str, float, float] | None


class Inflation(Record, frozen=True):
    term: str
    df: int
    vif: float | None


class Influential(Record, frozen=True):
    row: str
    cook: float
    leverage: float


class Diagnostics(Record, frozen=True):
    inflation: list[Inflation]
    influential: list[Influential]
    events_per_term: float | None
    mcfadden: float | None
    nagelkerke: float | None
    tjur: float | None


class Groups(Record, frozen=True):
    """The matched sets or groups, and those of them that have only one outcome."""

    name: str
    count: int
    smallest: float
    largest: float
    one_outcome: int
    one_outcome_rows: int


class Integration(Record, frozen=True):
    """How a multilevel likelihood was worked out: by quadrature with so many `points` for each
    effect, or with 0 by expectation propagation."""

    points: int
    is_crossed: bool


class Correlation(Record, frozen=True):
    """The working correlation of estimating equations. With no valid `estimate`, 0 was used."""

    structure: str
    estimate: float | None


class Replicates(Record, frozen=True):
    """Of the `count`, those that are `linearised` took one Newton step in place of a new fit."""

    kind: str
    count: int
    linearised: int
    is_stratified: bool = False  # whether it is a jackknife within strata


class Slope(Record, frozen=True):
    """How much a slope varies between groups."""

    sd: float
    ci: tuple[float | None, float | None]


class Random(Record, frozen=True):
    """How much a grouping's effects vary. `sd` and `ci` are of its intercepts, `icc` is its share
    of the latent variance, and `test` is against the model without it.

    `correlations` and their limits are by the names of two effects, as in "Intercept:x".
    """

    sd: float
    ci: tuple[float | None, float | None]
    icc: float
    median_odds_ratio: float
    test: Test
    groups: Groups | None = None  # where there may be several groupings
    slopes: dict[str, Slope] = {}
    slope_tests: list[Test] = []
    correlations: dict[str, float | None] = {}
    correlation_ci: dict[str, tuple[float | None, float | None]] = {}

    @staticmethod
    def icc_of(sd: float) -> float:
        """Return the correlation within a group, on the latent scale."""
        return sd**2 / (sd**2 + math.pi**2 / 3)

    @staticmethod
    def median_log_ratio_of(sd: float) -> float:
        """Return the median distance between the intercepts of two groups (Larsen and Merlo,
        2005)."""
        return math.sqrt(2) * 0.6744897501960817 * sd


class Results(Record, frozen=True, kw_only=True):
    """`counts` has, for each axis with levels, the weight of every class at every level. Under
    sampling weights `people` has the same in rows, and under "" their totals. `odds_ratios` has the
    contrasts of the axes that are more than their coefficients. An ordinal fit
    has `thresholds`, and if it is unpenalised the tests of `proportional_odds`."""

    method: Estimator
    converged: bool
    degree: int
    rows: Rows
    left_out: dict[str, str]
    aliased: list[str]
    separation: Separated | None
    coefficients: Coefficients
    loglik: float | None
    aic: float | None
    level: float
    errors: Errors | None
    clusters: int | None
    tests: list[Test] | None
    effects: list[Figure] | None
    metrics: Metrics | None
    cv: HeldOut | None
    penalty: PenaltyUsed | None
    descent: Descent | None
    diagnostics: Diagnostics | None
    counts: dict[str, list[list[float]]]
    strata: int | None = None
    df: Annotated[int, msgspec.Meta(gt=0)] | None = None  # of t and F; None for z and χ²
    thresholds: Coefficients | None = None
    proportional_odds: list[Test] | None = None
    stopped: Stop | None = None  # the estimator's parameter that ended the fit early
    groups: Groups | None = None
    where: str | None = None
    people: dict[str, list[list[float]]] = {}
    odds_ratios: list[Figure] = []
    contrasts: list[Figure] | None = None
    crude: list[Figure] | None = None
    risks: list[Figure] | None = None
    term_tests: list[Test] | None = None
    goodness_of_fit: list[Test] | None = None
    dispersion: float | None = None
    # In an overdispersed mixed model, the factor by which each term's variance was multiplied.
    term_inflation: dict[str, float] = {}
    labels: dict[str, str] = {}
    digits: Annotated[int, msgspec.Meta(ge=0, le=10)] | None = None
    seed: int | None = None
    imputation: Imputation | None = None
    bootstrap: Corrected | None = None
    score_shares: Shares | None = None
    variable_shares: dict[str, Shares] = {}
    random: dict[str, Random] | None = None
    integration: Integration | None = None
    confounded: list[str] = []  # terms whose estimates depend on which levels were dropped
    small_sample: SmallSample | None = None  # the correction of the standard errors
    conventional: bool = True
    signs: dict[str, str] = {}  # that variables' estimates had to keep to
    held: list[str] = []  # terms at 0, the bound that their sign sets
    correlation: Correlation | None = None
    replicates: Replicates | None = None
    subgroups: list[Subgroup] | None = None
    selection: list[Selected] | None = None
    given_bands: list[str] = []  # the variables in bins() whose bands the user chose
    cutoffs: list[Cutoff] | None = None  # of a scorecard, as is `ks`
    ks: float | None = None
    event_rate: float | None = None  # the population's, which the intercept was corrected to
    notes: list[str]

    @property
    def inflation(self) -> float:
        """Return the factor by which overdispersed trials multiply a variance, or else 1."""
        return 1.0 if self.conventional else max(self.dispersion or 1, 1)

    @property
    def subgroup_names(self) -> list[str]:
        """Return the subgroups' variables and levels."""
        return [
            name
            for row in self.subgroups or ()
            for name in (row.variable, row.level, row.odds.term)
        ]

    def reword(self, labels: dict[str, str], digits: int | None) -> "Results":
        """Return the results with more labels, and any other number of digits."""
        digits = self.digits if digits is None else digits
        return msgspec.structs.replace(self, labels=self.labels | labels, digits=digits)

    def __repr__(self) -> str:
        """Return a line for each attribute that holds something."""
        held = ((name, getattr(self, name)) for name in self.__struct_fields__)
        lines = (f"{name}: {value!r}" for name, value in held if value)
        return "\n".join(textwrap.shorten(line, 100, placeholder=" …") for line in lines)
