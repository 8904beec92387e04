"""The marginal likelihood of a model with random slopes or several groupings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.likelihood import OfBlock
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses.response import CumulativeLogit, Sums, compute_log_odds
from logitkit.features.multilevel.marginal import Marginal, Structure
from logitkit.features.multilevel.product_rule import integrate
from logitkit.features.multilevel.propagation import (
    SPACING,
    Given,
    Sweep,
    approximate_hessian,
    differentiate_gradient,
    propagate,
)


@dataclass(frozen=True, kw_only=True)
class Multilevel(Marginal):
    """By quadrature with so many `points` for each effect, or with none by expectation propagation.
    Where that `is_rough`, its Hessian is only good enough to steer by."""

    points: int = 0
    is_rough: bool = False

    least_information = 1e-2

    @property
    def hessian_cost(self) -> float:
        return 0.0 if self.points else 2.0 if self.is_rough else float(len(self.positions))

    @property
    def overhead(self) -> float:
        nodes = self.points ** len(self.structure.effects) or 30 * len(self.positions)
        return float(125 * nodes * self.rows)

    def is_diverging(self, theta: Array) -> bool:
        return bool(np.abs(self.split(theta).sds).max() > 20)

    def at(self, theta: Array, hessian: bool = False, expected: bool = False) -> Point:
        """The loss depends a little on where the last evaluation left the sites."""
        return super().at(theta, hessian)._replace(noise=0.02 / self.weight + 1e-6)

    def bind(self, theta: Array) -> "MultilevelModel":
        """Return the model at `theta`."""
        response, b = self.unpack(theta)
        assert isinstance(response, CumulativeLogit)
        entries = self.split(theta).sds
        return MultilevelModel(response, b, entries, self.structure, self.points, self.is_rough)

    def bind_sums(self, theta: Array, hessian: bool, expected: bool) -> OfBlock[Sums]:
        return partial(self.bind(theta).sum_block, hessian)

    def bind_scores(self, theta: Array) -> OfBlock[Array]:
        return self.bind(theta).score_rows


class MultilevelModel(NamedTuple):
    """A response whose linear predictor is x·b + z·Λu, where Λ has these `entries`."""

    response: CumulativeLogit
    b: Array
    entries: Array
    structure: Structure
    points: int
    is_rough: bool

    def _propagate(
        self, block: Block[Matrix], tolerance: float, spacing: float = SPACING
    ) -> Iterator[tuple[Given, Sweep]]:
        fixed = compute_log_odds(block, self.b)[0]
        for piece in block.pieces:
            given = Given(
                piece, self.structure, self.response, fixed[piece.span], self.entries, spacing
            )
            yield given, propagate(given, tolerance)

    @np.errstate(all="ignore")
    def _evaluate(self, hessian: bool, block: Block[Matrix]) -> tuple[float, Array, Array | None]:
        """Return the loss, the rows' scores, and any Hessian but for the thresholds' own term."""
        loss, scores, hessians = 0.0, [], []
        # For quadrature, the posterior only has to place the nodes.
        effort = (0.03, 2 * SPACING) if self.points else (1e-2 if self.is_rough else 1e-4, SPACING)
        for given, sweep in self._propagate(block, *effort):
            own: tuple[float, Array, Array | None] = sweep.loss, sweep.scores, None
            x = np.asarray(block.x.array(given.piece.span), float) if hessian else None
            if self.points and np.isfinite(sweep.change):
                own = integrate(given, sweep, self.points, x)
            elif x is not None:
                is_exact = not self.is_rough and sweep.loss < np.inf
                find = differentiate_gradient if is_exact else approximate_hessian
                own = sweep.loss, sweep.scores, find(given, sweep, x)
            loss += own[0]
            scores.append(own[1])
            hessians.append(own[2])
        return loss, np.hstack(scores), np.sum(np.array(hessians), axis=0) if hessian else None

    def sum_block(self, hessian: bool, block: Block[Matrix]) -> Sums:
        """Return the loss, its gradient and any Hessian."""
        loss, scores, curvature = self._evaluate(hessian, block)
        if curvature is not None and (self.points or self.is_rough):
            count = len(self.response.thresholds)
            cuts = slice(block.x.width, block.x.width + count)
            curvature[cuts, cuts] += self.response.threshold_hessian(np.zeros(count), block)
        return loss, self.response.gradient(block.weighted(scores), block.x), curvature

    def score_rows(self, block: Block[Matrix]) -> Array:
        """Return the posterior means of the rows' scores in η, the thresholds and Λ."""
        return self._evaluate(False, block)[1]

    def predict_effects(self, block: Block[Matrix]) -> list[tuple[Array, Array, Array]]:
        """Return for each grouping its groups' keys, and the posterior mean and covariance of their
        elements of u: (groups, effects) and (groups, effects, effects)."""
        assert block.keys is not None
        sweeps = [sweep for _, sweep in self._propagate(block, 1e-3)]
        means = np.hstack([sweep.means for sweep in sweeps]).T
        covariances, found = np.concatenate([sweep.covariances.T for sweep in sweeps]), []
        for j, of_rows in enumerate(block.keys.T):
            (keys, first), own = (
                np.unique(of_rows, return_index=True),
                self.structure.groupings == j,
            )
            found.append((keys, means[first][:, own], covariances[first][:, own][..., own]))
        return found
