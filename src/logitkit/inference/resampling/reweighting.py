"""Many resamples of a small fit at once, as new weights on the same rows.

To draw a row k times is to multiply its weight by k. So if a fit learns nothing from the rows but
its coefficients, all its resamples share one design matrix, and can be fitted as a batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.memory import Memory
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize.batched import fit_batch
from logitkit.engine.responses.binary import Binary
from logitkit.inference.metrics.calibration import fit_calibration_lines
from logitkit.inference.metrics.scores import compute_metrics, sum_scores
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.preparation.training import Training
from logitkit.model.validation import Corrected
from logitkit.tables.table import Table

# Given a table, the number of times that a resample draws each of its rows, shape (rows,).
Times = Callable[[Table], Array]

# The names of the figures that are corrected for optimism: the first seven fields of `Corrected`.
FIGURES = Corrected.__struct_fields__[:7]
# Those that `compute_metrics` gives. The last two are the calibration slope and intercept.
_METRICS = FIGURES[:-2]
# A design matrix must have fewer entries than this to be copied whole and fitted in batches.
_MAX_ENTRIES = 1e6
# The most Newton steps for a resample, which starts near its solution: at the original estimate.
_MAX_ITERATIONS = 10


class Reweighted(NamedTuple):
    """A small binary fit in the form that lets a resample be just new weights.

    Attributes:
        tables: The parts of the training rows, in order.
        x: The transposed design matrix in the fit's basis, shape (columns, rows).
        offset: Each row's offset, or 0, shape (rows,).
        class_weights: Each row's weight as a non-event and as an event, shape (2, rows). One of
            the two is 0.
        theta: The original fit's coefficients in that basis, shape (columns,).
        draws_copies: Whether resamples draw the copies that frequency weights stand for. The number
            of draws then replaces a row's weight, and otherwise it multiplies it.
    """

    tables: list[Table]
    x: Array
    offset: Array
    class_weights: Array
    theta: Array
    draws_copies: bool

    @classmethod
    def of(cls, training: Training, estimate: Estimate, copies: str | None) -> "Reweighted | None":
        """Return the fit in this form, or None if each of its resamples needs a whole new fit.

        `copies` names the column of frequency weights, if resamples draw their copies.
        """
        plan = training.dataset.plan
        tables = training.dataset.tables
        problem = training.problem
        # Pooled levels, imputed values, knots and bins would differ from resample to resample.
        learns_design = (
            plan.features.min_level_count > 1
            or plan.features.missing != "drop"
            or any(factor.knots or factor.learned for factor in training.design.factors)
        )
        is_plain_binary_fit = (
            problem.response.name == Binary.name
            and not plan.sampling.group
            and estimate.method == "mle"
            and estimate.held is None
            and not plan.sampling.trials
        )
        is_small = problem.rows * training.design.width < _MAX_ENTRIES and isinstance(
            tables, Memory
        )
        if learns_design or not (is_plain_binary_fit and is_small):
            return None
        if not (estimate.covariance and estimate.layout.basis):
            return None
        likelihood = problem.likelihood(estimate.layout.basis)

        def read_block(block: Block[Matrix]) -> tuple[Array, Array, Array]:
            x = block.x.array(slice(None))[:, likelihood.free].T
            offset = np.zeros(len(block.y)) if block.offset is None else block.offset
            class_weights = np.array([block.y == 0, block.y == 1]) * block.w
            return x, offset, class_weights

        xs, offsets, class_weights = zip(*likelihood.blocks.each(read_block), strict=True)
        return cls(
            tables=list(tables.each(lambda table: table)),
            x=np.hstack(xs),
            offset=np.hstack(offsets),
            class_weights=np.hstack(class_weights),
            theta=estimate.theta,
            draws_copies=bool(copies),
        )

    def optimisms(self, drawn: list[Times]) -> list[Array | None]:
        """Return each resample's optimism, shape (figures,).

        That is the figures of its fit on the resample itself, minus those on the original rows. It
        is None where the fit fails, as when a resample is separated or lacks a level.
        """
        draws = np.array([np.concatenate(list(map(times, self.tables))) for times in drawn])
        weight_per_draw = self.class_weights > 0 if self.draws_copies else self.class_weights
        weights = draws[:, None] * weight_per_draw * 1.0  # floats, (resamples, 2, rows)
        coefficients = fit_batch(self.x[None], self.offset, weights, self.theta, _MAX_ITERATIONS)
        log_odds = coefficients @ self.x + self.offset
        optimisms: list[Array | None] = [None] * len(drawn)
        fitted = np.flatnonzero(np.isfinite(log_odds).all(axis=1))
        if not len(fitted):
            return optimisms
        log_odds = log_odds[fitted]
        weights = weights[fitted]
        on_resample = self._compute_figures(log_odds, weights)
        original_weights = np.broadcast_to(self.class_weights, weights.shape)
        on_original = self._compute_figures(log_odds, original_weights)
        for k, optimism in zip(fitted, on_resample - on_original, strict=True):
            optimisms[k] = optimism
        return optimisms

    def _compute_figures(self, log_odds: Array, weights: Array) -> Array:
        """Return each fit's FIGURES, shape (fits, figures).

        `log_odds` has shape (fits, rows), and `weights` (fits, 2, rows).
        """
        y = (self.class_weights[1] > 0).view(np.uint8)
        figures = []
        for fit_log_odds, fit_weights in zip(log_odds, weights, strict=True):
            row_weights = fit_weights.sum(axis=0)
            scores = sum_scores(Binary(2), fit_log_odds[None], y, row_weights, bounded=False)
            metrics = compute_metrics(scores, level=None)
            figures.append([getattr(metrics, name) for name in _METRICS])
        return np.hstack([figures, fit_calibration_lines(log_odds, weights)])
