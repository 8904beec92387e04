"""Judge a way of fitting on rows that it has not seen."""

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

Folds = Iterable[tuple[Dataset, Source[Table]]]
Fitter = Callable[[Dataset], list[Equation]]  # one for each candidate, all of one design


class Refit(NamedTuple):
    """The fit to a fold or a resample, with the way that it scores rows."""

    equation: Equation
    estimate: Estimate
    score: Scorer = Equation.score

    @classmethod
    def of(cls, training: Training, estimate: Estimate) -> "Refit":
        """Return the fit that scores every row as of a new group, whose outcomes it has not
        seen."""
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
    """Return the metrics of all the held-out predictions together, and the sums behind them."""
    by_fold = [fit(rest).evaluate(held) for rest, held in folds]
    total, _, rows, used = reduce(merge, by_fold)
    if total is None:
        raise _refuse_unscored()
    metrics = compute_metrics(total, level, conventional, dispersion)
    figures = add_calibration(metrics, total, level, dispersion)
    return HeldOut(**asdict(figures), folds=len(by_fold), unscored=rows - used), total


def score_candidates(folds: Folds, fit: Fitter, degree: int, strengths: Array) -> list[Candidate]:
    """Return the mean held-out log-loss at each strength, with its standard error over the
    folds."""

    def totals(path: list[Equation], table: Table) -> Array:
        scored = path[0].score(table)
        rows, y, weights = path[0].outcome.observed(scored.table, path[0].sampling.weights)
        w, values = np.ones(len(y)) if weights is None else weights, Values.of(scored.table)
        losses = (
            each.response.losses(each.log_odds(values, scored.x)[:, rows], y)[0] for each in path
        )
        return np.array([w.sum(), *(loss @ w for loss in losses)])

    table = np.array([held.reduce(partial(totals, fit(rest))) for rest, held in folds])
    if not table[:, 0].any():
        raise _refuse_unscored()
    weights, sums = table[table[:, 0] > 0, 0], table[table[:, 0] > 0, 1:]
    mean = sums.sum(axis=0) / weights.sum()
    variance = np.average((sums / weights[:, None] - mean) ** 2, axis=0, weights=weights)
    se = np.sqrt(variance / max(len(weights) - 1, 1))
    figures = zip(strengths.tolist(), mean.tolist(), se.tolist(), strict=True)
    return [Candidate(degree, *each) for each in figures]


def _refuse_unscored() -> InputError:
    return InputError(
        "Cross-validation can score no row: each has a level that no other fold has. Leave out "
        f"that column, or pool its levels with {option('min_level_count')}."
    )
