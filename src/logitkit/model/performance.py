"""What an evaluation found."""

from msgspec import field

from logitkit.model.estimates import Test
from logitkit.model.record import Record
from logitkit.model.validation import Cutoff, Metrics


class Rate(Record, frozen=True):
    """With Wilson's interval, where the rows are independent."""

    estimate: float | None
    ci: tuple[float, float] | None


class Gain(Record, frozen=True):
    """About a tenth of the rows. `captured` is the share of all the events down to here."""

    rows: float
    events: float
    event_rate: float
    captured: float
    lift: float


class Benefit(Record, frozen=True):
    """True positives for each row, less false ones weighted by the odds at the threshold."""

    threshold: float
    model: float
    treat_all: float


class Shift(Record, frozen=True):
    """A band's share of the training rows and of the new ones, and its part of the index."""

    band: str
    training: float
    new: float
    psi: float


class Drift(Record, frozen=True):
    """The population stability index of the score, or of a variable; and what `chance` alone would
    seldom pass."""

    term: str
    psi: float
    chance: float
    bands: list[Shift]

    @property
    def verdict(self) -> str:
        if self.psi < max(0.1, self.chance):
            return "stable" if self.psi < 0.1 else "within chance"
        return "shifted" if self.psi < 0.25 else "much shifted"


class Segment(Record, frozen=True):
    """The rows of one group, with the stability of their score."""

    group: str
    rows: int
    event_rate: float | None = None
    stability: Drift | None = None
    metrics: Metrics | None = None


class Performance(Record, frozen=True, kw_only=True):
    """A model on new rows. Without a target there is just their `stability`, which a model of
    format 1 lacks. `cost` is the mean for a row, where costs were given. `calibration` has each
    tenth's weight, mean probability and share of events."""

    classes: list[str]
    read: int
    used: int
    metrics: Metrics | None = None
    # A mixed model's `metrics` take every group as new. These use the known groups' effects.
    with_group_effects: Metrics | None = None
    ks: float | None = None
    gini: float | None = None
    development: Metrics | None = None
    development_ks: float | None = None
    cutoffs: list[Cutoff] | None = None  # of a scorecard
    by: list[Segment] | None = None
    threshold: float | None = None
    at_threshold: dict[str, Rate] = field(default_factory=dict)
    cost: float | None = None
    calibration: list[tuple[float, float, float]] = field(default_factory=list)
    gains: list[Gain] = field(default_factory=list)
    decision_curve: list[Benefit] = field(default_factory=list)
    stability: list[Drift] | None
    level: float
    notes: list[str]


class PairedAucs(Test, frozen=True, kw_only=True):
    """The second model's AUC less the first's, on the `rows` that both can score."""

    aucs: tuple[float, float]
    difference: float
    ci: tuple[float, float]
    level: float
    rows: int
