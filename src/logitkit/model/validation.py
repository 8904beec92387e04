"""How well a model predicts, and the diagnostics of its fit."""

from logitkit.model.record import Record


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


class Cutoff(Record, frozen=True):
    """The share `approved` with at least these `points`, their event rate, and the share of all the
    events that are declined."""

    points: int
    approved: float
    event_rate: float | None
    events_declined: float | None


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


class Validation(Record, frozen=True, kw_only=True):
    """How well the model predicts, by each way in which it was judged."""

    metrics: Metrics | None = None  # on the training rows
    cv: HeldOut | None = None  # on the held-out rows of folds
    bootstrap: Corrected | None = None  # on the training rows, less the optimism of resamples
    ks: float | None = None  # Kolmogorov and Smirnov's distance, for a model in points
    cutoffs: list[Cutoff] | None = None  # for a model in points
    diagnostics: Diagnostics | None = None
