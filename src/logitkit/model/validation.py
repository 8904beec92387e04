"""How well a model predicts, and the diagnostics of its fit."""

from logitkit.model.record import Record


class Metrics(Record, frozen=True):
    """The measures of how well a model predicts some rows. Each `_ci` is a confidence interval.

    Attributes:
        log_loss: The mean of −log p, for the probability p of each row's observed class.
        brier: The mean squared error of the probabilities.
        accuracy: The share of the rows whose class is the predicted one.
        auc: The area under the ROC curve.
        auc_error: A bound on the error in the AUC that comes from binning the scores.
        average_precision: The area under the precision–recall curve.
        confusion: The weight of the rows, by observed class and then by predicted class.
        calibration_slope: The slope of the outcome on the predicted log-odds, ideally 1.
        calibration_intercept: The shift that the predicted log-odds need, ideally 0.
        observed_expected: The observed events divided by the expected ones, ideally 1.
    """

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
    """The metrics on the held-out rows of cross-validation.

    Attributes:
        folds: The number of folds.
        unscored: The number of rows with a level that their fold's training rows lacked.
    """

    folds: int
    unscored: int


class Corrected(Record, frozen=True):
    """The training `Metrics`, minus the bootstrap's estimate of their optimism.

    Attributes:
        resamples: The number of resamples that were drawn.
        separated: How many were separated. They are included, with Firth's fit.
        failed: How many could not be fitted. They are left out.
        incomplete: How many lacked a level, so that their fits could not score every row.
    """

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
    """What a scorecard would do if it approved the rows with at least so many points.

    Attributes:
        points: The cutoff.
        approved: The share of the rows that are approved.
        event_rate: The share of events among those.
        events_declined: The share of all the events that are not approved.
    """

    points: int
    approved: float
    event_rate: float | None
    events_declined: float | None


class Inflation(Record, frozen=True):
    """A term's collinearity with the others.

    Attributes:
        term: The term's name.
        df: The number of its coefficients.
        vif: Fox and Monette's generalised variance inflation factor.
    """

    term: str
    df: int
    vif: float | None


class Influential(Record, frozen=True):
    """A row that has much influence on the estimates.

    Attributes:
        row: Where the row is in the data.
        cook: Its Cook's distance.
        leverage: Its leverage.
    """

    row: str
    cook: float
    leverage: float


class Diagnostics(Record, frozen=True):
    """The diagnostics of a fit on its training rows.

    Attributes:
        inflation: Each term's variance inflation.
        influential: The rows with the greatest Cook's distances.
        events_per_term: The count of the rarest class, divided by the number of slopes. Ordered
            classes count as the two sides of their most even cut.
        mcfadden: McFadden's R², which is 1 minus the ratio of the log-loss to the null model's.
        nagelkerke: Nagelkerke's R², which is Cox and Snell's divided by its greatest value.
        tjur: Tjur's R², which is the events' mean probability minus the non-events'.
    """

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
