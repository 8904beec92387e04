"""The columns that a solver works in, and the way back to those of the design."""

from dataclasses import dataclass, field

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.matrix import Matrix, Replaced
from logitkit.engine.linalg.moments import Moments, find_lower_median


@dataclass(frozen=True)
class Basis:
    """Ones, then the columns centred and scaled; those at `replaced` give way to `combinations`.

    Only the `free` columns are fitted; of the others, those that are not `held` at 0 are aliased.
    `magnitudes` has each column's greatest size.
    """

    centre: Array
    scale: Array
    magnitudes: Array
    free: Array
    replaced: Array = field(default_factory=lambda: np.empty(0, int))
    combinations: Array = field(default_factory=lambda: np.empty((0, 0)))
    held: Array = field(default_factory=lambda: np.empty(0, int))

    @classmethod
    def of(cls, moments: Moments, centre: Array, scale: Array, free: Array) -> "Basis":
        """Return the basis with this centre and scale, in which the columns `free` are
        estimated."""
        farthest = np.maximum(moments.high - centre, centre - moments.low) / scale
        return cls(centre, scale, np.append(1, np.where(farthest > 0, farthest, 1)), free)

    @classmethod
    def robust(cls, moments: Moments, intercept: bool, free: Array) -> "Basis":
        """Return a basis centred on medians, as an outlier would drag a mean away from the other
        rows."""
        centre = find_lower_median(moments.middles) if intercept else np.zeros(len(moments.mean))
        farthest = np.maximum(moments.high - centre, centre - moments.low)
        spread = find_lower_median(moments.spreads + (0 if intercept else np.abs(moments.middles)))
        scale = np.where(spread > farthest * 1e-140, spread, farthest)
        return cls.of(moments, centre, np.where(scale > 0, scale, 1), free)

    def block(self, block: Block[Columns]) -> Block[Matrix]:
        """Return the block with its columns in this basis."""
        x = block.x.matrix(self.centre, self.scale)
        if len(self.replaced) and (used := np.isin(self.replaced, self.free)).any():
            x = Replaced(x, self.replaced[used], self.combinations[used])
        return block.with_x(x)

    def coefficients(self, theta: Array) -> Array:
        """Return the design's coefficients, (…, columns), from those of the free columns.

        Any other parameters that follow them are left out.
        """
        if len(self.free) == len(self.magnitudes) and not len(self.replaced):
            return self.unscale(theta[..., : len(self.free)])
        b = np.zeros((*theta.shape[:-1], len(self.magnitudes)))
        b[..., self.free] = theta[..., : len(self.free)]
        if len(self.replaced):
            replaced, b[..., self.replaced] = b[..., self.replaced], 0
            b += replaced @ self.combinations
        return self.unscale(b)

    def parameters(self, b: Array) -> Array:
        """Return the reverse of `coefficients`, where no column is replaced."""
        intercepts = b[..., 0] + b[..., 1:] @ self.centre
        return np.concatenate([intercepts[..., None], b[..., 1:] * self.scale], -1)[..., self.free]

    def unscale(self, b: Array) -> Array:
        """Return the design's coefficients, from those of the centred and scaled columns."""
        slopes = b[..., 1:] / self.scale
        return np.concatenate([b[..., :1] - (slopes @ self.centre)[..., None], slopes], axis=-1)

    @property
    def aliased(self) -> Array:
        """Return the columns that were dropped as constant or collinear."""
        fitted = np.zeros(len(self.magnitudes), bool)
        fitted[0] = fitted[self.free] = fitted[self.held] = True
        return np.flatnonzero(~fitted)

    @property
    def null_space(self) -> Array:
        """Return, for each aliased column, coefficients that add up to 0 in every row, shape
        (aliased, columns)."""
        return self.unscale(self.mixture[self.aliased])

    @property
    def mixture(self) -> Array:
        """Return each of the solver's columns, as a row of shares of the centred and scaled
        ones."""
        mixture = np.eye(len(self.magnitudes))
        if len(self.replaced):
            mixture[self.replaced] = self.combinations
        return mixture
