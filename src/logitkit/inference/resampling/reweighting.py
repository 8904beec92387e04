"""Many resamples of a small fit at once, as new weights on the same rows."""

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

Times = Callable[[Table], Array]  # how often each row is drawn


FIGURES = Corrected.__struct_fields__[:7]


class Reweighted(NamedTuple):
    """A small binary fit that learns nothing but its estimates, so that a resample is just new
    weights. `x` is (columns, rows), and `sides` has each row's weight in each class."""

    tables: list[Table]
    x: Array
    offset: Array
    sides: Array
    theta: Array
    copies: bool

    @classmethod
    def of(cls, training: Training, estimate: Estimate, copies: str | None) -> "Reweighted | None":
        """Return the fit in this form, or None if its resamples need a whole new fit."""
        plan, tables, problem = training.dataset.plan, training.dataset.tables, training.problem
        learns = plan.features.min_level_count > 1 or plan.features.missing != "drop"
        learns |= any(f.knots or f.learned for f in training.design.factors)
        plain = (
            problem.response.name == Binary.name
            and not plan.sampling.group
            and estimate.method == "mle"
            and estimate.held is None
            and not plan.sampling.trials
        )
        small = problem.rows * training.design.width < 1e6 and isinstance(tables, Memory)
        if learns or not (plain and small and estimate.covariance and estimate.layout.basis):
            return None
        likelihood = problem.likelihood(estimate.layout.basis)

        def arrays(block: Block[Matrix]) -> tuple[Array, ...]:
            offset = np.zeros(len(block.y)) if block.offset is None else block.offset
            sides = np.array([block.y == 0, block.y == 1]) * block.w
            return block.x.array(slice(None))[:, likelihood.free].T, offset, sides

        x, offset, sides = map(np.hstack, zip(*likelihood.blocks.each(arrays), strict=True))
        return cls(
            list(tables.each(lambda table: table)), x, offset, sides, estimate.theta, bool(copies)
        )

    def optimisms(self, drawn: list[Times]) -> list[Array | None]:
        """Return each fit's figures on its resample, less those on all the rows. None where a
        resample is separated or lacks a level."""
        times = np.array([np.concatenate(list(map(each, self.tables))) for each in drawn])
        weights = times[:, None] * (self.sides > 0 if self.copies else self.sides) * 1.0
        z = fit_batch(self.x[None], self.offset, weights, self.theta, 10) @ self.x + self.offset
        optimisms: list[Array | None] = [None] * len(z)
        if not len(sound := np.flatnonzero(np.isfinite(z).all(axis=1))):
            return optimisms
        z, y, figures = z[sound], (self.sides[1] > 0).view(np.uint8), []
        for sides in (weights[sound], np.broadcast_to(self.sides, weights[sound].shape)):
            made = (
                compute_metrics(sum_scores(Binary(2), v[None], y, w.sum(axis=0), False), None)
                for v, w in zip(z, sides, strict=True)
            )
            figures.append(
                np.hstack(
                    [
                        [[getattr(m, n) for n in FIGURES[:-2]] for m in made],
                        fit_calibration_lines(z, sides),
                    ]
                )
            )
        for k, gain in zip(sound, figures[0] - figures[1], strict=True):
            optimisms[k] = gain
        return optimisms
