"""Cross-validation: judge a way of fitting on rows that it has not seen."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict

from logitkit.engine.blocks.source import Source, merge
from logitkit.engine.linalg import Array
from logitkit.errors import InputError
from logitkit.inference.metrics.calibration import add_calibration
from logitkit.inference.metrics.held_out import Evaluation, Scorer, evaluate_equation
from logitkit.inference.metrics.scores import Scores, compute_metrics
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.fitting.equation import build_equation
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.formula.values import Values
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training
from logitkit.model.results import Candidate
from logitkit.model.validation import HeldOut
from logitkit.tables.table import Table

# The training rows and the held-out rows of each fold.
Folds = Iterable[tuple[Dataset, Source[Table]]]
# Given some training rows, an equation for each strength of a penalty. All have the same design.
PathFitter = Callable[[Dataset], list[Equation]]


class Refit(NamedTuple):
    """The fit to a fold or a resample, with the way that it scores rows.

    Attributes:
        equation: The model that scores rows.
        estimate: The fit behind it, which says whether it converged or was separated.
        score: The function that scores a table with the equation.
    """

    equation: Equation
    estimate: Estimate
    score: Scorer = Equation.score

    @classmethod
    def of(cls, training: Training, estimate: Estimate) -> "Refit":
        """Return a fit that scores every row as if it were of a new group."""
        return cls(build_equation(training, estimate).forget_groups(), estimate)

    def evaluate(self, tables: Source[Table]) -> Evaluation:
        """Return the sums behind its metrics on these rows."""
        equation = self.equation
        return evaluate_equation(equation, tables, equation.sampling.weights, score=self.score)


def cross_validate(
    folds: Folds,
    fit: Callable[[Dataset], Refit],
    level: float | None,
    conventional: bool,
    dispersion: float,
) -> tuple[HeldOut, Scores]:
    """Return the metrics of all the held-out predictions together, and the sums behind them.

    `level`, `conventional` and `dispersion` are for the intervals, as in `compute_metrics`.
    """
    by_fold = [fit(training).evaluate(held_out) for training, held_out in folds]
    scores, _, rows, used = reduce(merge, by_fold)
    if scores is None:
        raise _refuse_unscored()
    metrics = compute_metrics(scores, level, conventional, dispersion)
    metrics = add_calibration(metrics, scores, level, dispersion)
    return HeldOut(**asdict(metrics), folds=len(by_fold), unscored=rows - used), scores


def score_candidates(
    folds: Folds, fit_path: PathFitter, degree: int, strengths: Array
) -> list[Candidate]:
    """Return the mean held-out log-loss at each strength, with its standard error.

    Each fold counts by the weight of the rows that it could score. The standard error is the root
    of the weighted variance of the K folds' mean losses, divided by K − 1.
    """
    totals = np.array(  # (folds, 1 + strengths)
        [held_out.reduce(partial(_sum_losses, fit_path(training))) for training, held_out in folds]
    )
    has_scored_rows = totals[:, 0] > 0
    if not has_scored_rows.any():
        raise _refuse_unscored()
    fold_weights = totals[has_scored_rows, 0]
    fold_losses = totals[has_scored_rows, 1:]
    means = fold_losses.sum(axis=0) / fold_weights.sum()
    deviations = fold_losses / fold_weights[:, None] - means
    variances = np.average(deviations**2, axis=0, weights=fold_weights)
    ses = np.sqrt(variances / max(len(fold_weights) - 1, 1))
    return [
        Candidate(degree=degree, strength=strength, log_loss=mean, se=se)
        for strength, mean, se in zip(strengths.tolist(), means.tolist(), ses.tolist(), strict=True)
    ]


def _sum_losses(path: list[Equation], table: Table) -> Array:
    """Return the weight of the rows that can be scored, and then each equation's total loss.

    The equations share a design, so the first one builds the columns for them all.
    """
    first = path[0]
    scored = first.score(table)
    rows, y, weights = first.outcome.observed(scored.table, first.sampling.weights)
    w = np.ones(len(y)) if weights is None else weights
    values = Values.of(scored.table)
    totals = [w.sum()]
    for equation in path:
        z = equation.log_odds(values, scored.x)[:, rows]
        losses, _ = equation.response.losses(z, y)
        totals.append(losses @ w)
    return np.array(totals)


def _refuse_unscored() -> InputError:
    return InputError(
        "Cross-validation can score no row: each has a level that no other fold has. Leave out "
        f"that column, or pool its levels with {option('min_level_count')}."
    )
