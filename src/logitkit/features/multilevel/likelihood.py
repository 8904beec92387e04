"""The marginal likelihood of a model with normal random effects, and its three ways to integrate.

Rows are independent given their groups' effects Λu. The sign of a column of Λ means nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.runs import Runs
from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.likelihood import Independent, Likelihood, OfBlock
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses.response import CumulativeLogit, Sums, compute_log_odds
from logitkit.features.multilevel import gauss_hermite, trapezoid
from logitkit.features.multilevel.posterior_sums import Integral
from logitkit.features.multilevel.propagation import (
    SPACING,
    PieceModel,
    Sweep,
    approximate_hessian,
    differentiate_gradient,
    propagate,
)
from logitkit.features.multilevel.structure import Structure
from logitkit.limits import GREATEST_SD

# - "trapezoid" is for a single random intercept, and is exact to about eight digits.
# - "gauss-hermite" is for a few effects of one grouping, or for two nested intercepts.
# - "propagation" is for any structure, and is approximate.
# - "rough propagation" settles less far, and its Hessian is only good enough to steer by.
Method = Literal["trapezoid", "gauss-hermite", "propagation", "rough propagation"]

# The change in the sites at which they have settled. Quadrature needs them only to place its nodes.
_SITE_TOLERANCE = {"gauss-hermite": 0.03, "propagation": 1e-4, "rough propagation": 1e-2}
_EFFECTS_TOLERANCE = 1e-3  # the same, for the groups' own effects
# Those sites leave the log-likelihood a little uncertain, and Λ's information at least this.
_NOISE = 0.02
_LEAST_INFORMATION = 1e-2
_GREATEST_APPROXIMATE_SD = 20  # past which a variance that rests on the sites is diverging
_LEAST_STARTING_SD = 0.1
_WORK_AT_A_NODE = 125  # multiplications, about, for one row

GroupEffects = tuple[Array, Array, Array]  # the keys, and the mean and covariance of each one's u


@dataclass(frozen=True, kw_only=True)
class Multilevel(Likelihood):
    """Its last parameters are the free entries of Λ. Its blocks hold whole groups."""

    structure: Structure
    method: Method = "trapezoid"
    points: int = 0  # of Gauss–Hermite's rule, for each effect

    @property
    def is_exact(self) -> bool:
        """Return whether the loss is right nearly to rounding, as a line search needs."""
        return self.method == "trapezoid"

    @property
    def random_effects(self) -> int:
        return len(self.structure.rows)

    @property
    def hessian_cost(self) -> float:
        if self.method == "propagation":  # by differences, one for each parameter
            return float(len(self.positions))
        return 2.0 if self.method == "rough propagation" else 0.0

    @property
    def overhead(self) -> float:
        if self.is_exact:
            return 0.0
        nodes = self.points ** len(self.structure.effects) or 30 * len(self.positions)
        return float(_WORK_AT_A_NODE * nodes * self.rows)

    @cached_property
    def by_rows(self) -> Likelihood:
        """Return the likelihood with no random effects, which lacks their parameters."""
        return Independent(
            self.blocks,
            self.response,
            self.weight,
            self.free,
            self.column_magnitudes,
            self.size,
            self.rows,
            self.dense,
        )

    def is_diverging(self, theta: Array) -> bool:
        greatest = GREATEST_SD / 2 if self.is_exact else _GREATEST_APPROXIMATE_SD
        return bool(np.abs(self.split(theta).sds).max() > greatest)

    def adjust_start(self, theta: Array, fixed: Array) -> Array:
        """Never start from a standard deviation of 0, where its gradient always vanishes."""
        count = self.random_effects
        if fixed[:, -count:].any():
            return theta
        entries = theta[-count:]
        is_stuck = self.structure.is_diagonal & (np.abs(entries) < _LEAST_STARTING_SD)
        return np.append(theta[:-count], np.where(is_stuck, _LEAST_STARTING_SD, entries))

    def at(self, theta: Array, hessian: bool = False, expected: bool = False) -> Point:
        """Return the loss and its derivatives, with a Hessian that is positive definite."""
        is_bounded = np.abs(self.split(theta).sds).max() <= GREATEST_SD and np.isfinite(theta).all()
        if is_bounded and self.unpack(theta)[0].is_valid:
            point = super().at(theta, hessian)
        else:
            point = Point(theta, np.inf, np.zeros(len(theta)), np.eye(len(theta)))
        if isinstance(point.hessian, np.ndarray) and np.isfinite(point.hessian).all():
            least = 0.0 if self.is_exact else _LEAST_INFORMATION / self.weight
            _make_positive(point.hessian, len(theta) - self.random_effects, max(least, 1e-12))
        return point if self.is_exact else point._replace(noise=_NOISE / self.weight + 1e-6)

    def bind(self, theta: Array) -> "MultilevelModel":
        """Return the model at `theta`."""
        response, b = self.unpack(theta)
        assert isinstance(response, CumulativeLogit)
        entries = self.split(theta).sds
        return MultilevelModel(response, b, entries, self.structure, self.method, self.points)

    def bind_sums(self, theta: Array, hessian: bool, expected: bool) -> OfBlock[Sums]:
        return partial(self.bind(theta).sum_block, hessian)

    def bind_scores(self, theta: Array) -> OfBlock[Array]:
        return self.bind(theta).score_rows


def _make_positive(hessian: Array, fixed: int, least: float) -> None:
    """Change the block of Λ's entries in place, so that Newton's step goes downhill.

    The loss is convex in the first `fixed` parameters, but away from the optimum need not be in Λ.
    So each eigenvalue of the Schur complement is replaced by its absolute value, and by at `least`
    so much.
    """
    scale = np.sqrt(np.maximum(np.abs(hessian.diagonal()[:fixed]), 1e-300))
    sizes, axes = np.linalg.eigh(hessian[:fixed, :fixed] / scale / scale[:, None])
    whitened = (hessian[fixed:, :fixed] / scale) @ axes / np.sqrt(np.abs(sizes) + 1e-13)
    explained = whitened @ whitened.T
    sizes, axes = np.linalg.eigh(hessian[fixed:, fixed:] - explained)
    hessian[fixed:, fixed:] = explained + (axes * np.abs(sizes).clip(least)) @ axes.T


class MultilevelModel(NamedTuple):
    """A response whose log-odds are x·b + z·Λu. It holds no rows, so it can go to a worker."""

    response: CumulativeLogit
    b: Array
    entries: Array  # of Λ
    structure: Structure
    method: Method
    points: int

    def sum_block(self, hessian: bool, block: Block[Matrix]) -> Sums:
        """Return the loss, its gradient and any Hessian."""
        loss, scores, curvature = self._integrate(hessian, block)
        if curvature is not None and self.method != "propagation":  # whose differences have it
            count = len(self.response.thresholds)
            cuts = slice(block.x.width, block.x.width + count)
            curvature[cuts, cuts] += self.response.threshold_hessian(np.zeros(count), block)
        return loss, self.response.gradient(block.weighted(scores), block.x), curvature

    def score_rows(self, block: Block[Matrix]) -> Array:
        """Return the posterior means of the rows' scores in η, the thresholds and Λ."""
        return self._integrate(False, block).scores

    @np.errstate(all="ignore")
    def _integrate(self, hessian: bool, block: Block[Matrix]) -> Integral:
        def read(rows: slice) -> Array | None:
            return np.asarray(block.x.array(rows), float) if hessian else None

        if self.method == "trapezoid":
            fixed, sd = compute_log_odds(block, self.b)[0], float(self.entries[0])
            return trapezoid.integrate(
                self.response, self.structure, sd, fixed, block, read(slice(None))
            )
        spacing = 2 * SPACING if self.method == "gauss-hermite" else SPACING
        parts = [
            self._integrate_piece(model, sweep, read(model.piece.span))
            for model, sweep in self._propagate(block, _SITE_TOLERANCE[self.method], spacing)
        ]
        return Integral(
            loss=sum(part.loss for part in parts),
            scores=np.hstack([part.scores for part in parts]),
            hessian=np.sum(np.array([part.hessian for part in parts]), axis=0) if hessian else None,
        )

    def _integrate_piece(self, model: PieceModel, sweep: Sweep, x: Array | None) -> Integral:
        """Return the likelihood of one piece, whose sites have settled as far as they will."""
        if self.method == "gauss-hermite" and np.isfinite(sweep.change):
            return gauss_hermite.integrate(model, sweep, self.points, x)
        if x is None:
            return Integral(sweep.loss, sweep.scores, None)
        if self.method != "rough propagation" and sweep.loss < np.inf:
            return Integral(sweep.loss, sweep.scores, differentiate_gradient(model, sweep, x))
        return Integral(sweep.loss, sweep.scores, approximate_hessian(model, sweep, x))

    def _propagate(
        self, block: Block[Matrix], tolerance: float, spacing: float
    ) -> Iterator[tuple[PieceModel, Sweep]]:
        """Yield each piece of a block, with its posterior."""
        fixed = compute_log_odds(block, self.b)[0]
        for piece in block.pieces:
            model = PieceModel(
                piece, self.structure, self.response, fixed[piece.span], self.entries, spacing
            )
            yield model, propagate(model, tolerance)

    def predict_effects(self, block: Block[Matrix]) -> list[GroupEffects]:
        """Return for each grouping its groups' keys, and the posterior of their elements of u:
        (groups, effects) and (groups, effects, effects).

        A single intercept has its conditional mode, as in lme4. Other effects have their means.
        """
        if self.method == "trapezoid":
            fixed, sd = compute_log_odds(block, self.b)[0], float(self.entries[0])
            return [(Runs.of(block).keys, *trapezoid.find_modes(self.response, sd, fixed, block))]
        assert block.keys is not None
        sweeps = [sweep for _, sweep in self._propagate(block, _EFFECTS_TOLERANCE, SPACING)]
        means = np.hstack([sweep.means for sweep in sweeps]).T
        covariances = np.concatenate([sweep.covariances.T for sweep in sweeps])
        by_grouping = []
        for grouping, row_keys in enumerate(block.keys.T):
            keys, first_rows = np.unique(row_keys, return_index=True)
            effects = np.flatnonzero(self.structure.groupings == grouping)
            by_grouping.append(
                (
                    keys,
                    means[np.ix_(first_rows, effects)],
                    covariances[np.ix_(first_rows, effects, effects)],
                )
            )
        return by_grouping
