"""The columns that a solver works in, and the way back to those of the design.

Column 0 is all ones. The others are the design's, as (xⱼ − centreⱼ) / scaleⱼ. So if the solver's
coefficients are b, the design's are βⱼ = bⱼ / scaleⱼ, with the intercept β₀ = b₀ − Σ βⱼ centreⱼ.

A nearly collinear column may then be replaced by a combination of those columns (see `rank`).
"""

from dataclasses import dataclass, field

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.matrix import Matrix, Replaced
from logitkit.engine.linalg.moments import Moments, find_lower_median

# A scale must be above this share of its column's farthest value, or squares could overflow.
_LEAST_RELATIVE_SCALE = 1e-140


@dataclass(frozen=True)
class Basis:
    """The solver's columns. Indexes and the count of `columns` include the intercept's.

    Attributes:
        centre: What is subtracted from each of the design's columns, shape (columns − 1,).
        scale: What each is then divided by, shape (columns − 1,).
        magnitudes: The greatest absolute value in each of the solver's columns, shape (columns,).
        free: The indexes of the columns that are fitted.
        replaced: The indexes of the columns that are replaced by combinations.
        combinations: The share of every centred and scaled column in each of those, shape
            (replaced, columns).
        held: The indexes of the columns whose coefficients are fixed at 0. A column that is
            neither free nor held is aliased.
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
        """Return the basis with this centre and scale, in which the `free` columns are fitted."""
        farthest = np.maximum(moments.high - centre, centre - moments.low) / scale
        magnitudes = np.append(1, np.where(farthest > 0, farthest, 1))
        return cls(centre, scale, magnitudes, free)

    @classmethod
    def robust(cls, moments: Moments, intercept: bool, free: Array) -> "Basis":
        """Return a basis that is centred on medians and scaled by median absolute deviations.

        An outlier would drag a mean away from the other rows. A column with no such deviation, as
        when most of its values are equal, is scaled by its farthest value.
        """
        if intercept:
            centre = find_lower_median(moments.middles)
            spread = find_lower_median(moments.spreads)
        else:  # nothing could make up for centring, so the spread is measured about 0
            centre = np.zeros(len(moments.mean))
            spread = find_lower_median(moments.spreads + np.abs(moments.middles))
        farthest = np.maximum(moments.high - centre, centre - moments.low)
        scale = np.where(spread > farthest * _LEAST_RELATIVE_SCALE, spread, farthest)
        return cls.of(moments, centre, np.where(scale > 0, scale, 1), free)

    def block(self, block: Block[Columns]) -> Block[Matrix]:
        """Return the block with its columns in this basis."""
        x = block.x.matrix(self.centre, self.scale)
        if len(self.replaced):
            is_fitted = np.isin(self.replaced, self.free)
            if is_fitted.any():
                x = Replaced(x, self.replaced[is_fitted], self.combinations[is_fitted])
        return block.with_x(x)

    def coefficients(self, theta: Array) -> Array:
        """Return the design's coefficients, (…, columns), from those of the free columns.

        Any other parameters that follow them are left out.
        """
        free_coefficients = theta[..., : len(self.free)]
        if len(self.free) == len(self.magnitudes) and not len(self.replaced):
            return self.unscale(free_coefficients)
        b = np.zeros((*theta.shape[:-1], len(self.magnitudes)))
        b[..., self.free] = free_coefficients
        if len(self.replaced):  # a combination's coefficient is shared out among its columns
            of_combinations = b[..., self.replaced]
            b[..., self.replaced] = 0
            b += of_combinations @ self.combinations
        return self.unscale(b)

    def parameters(self, b: Array) -> Array:
        """Return the free columns' coefficients from the design's, if no column is replaced."""
        intercepts = b[..., 0] + b[..., 1:] @ self.centre
        slopes = b[..., 1:] * self.scale
        return np.concatenate([intercepts[..., None], slopes], axis=-1)[..., self.free]

    def unscale(self, b: Array) -> Array:
        """Return the design's coefficients, from those of the centred and scaled columns."""
        slopes = b[..., 1:] / self.scale
        intercepts = b[..., :1] - (slopes @ self.centre)[..., None]
        return np.concatenate([intercepts, slopes], axis=-1)

    @property
    def aliased(self) -> Array:
        """Return the columns that were dropped as constant or collinear."""
        is_aliased = np.ones(len(self.magnitudes), bool)
        is_aliased[0] = False  # even in a model with no intercept
        is_aliased[self.free] = False
        is_aliased[self.held] = False
        return np.flatnonzero(is_aliased)

    @property
    def null_space(self) -> Array:
        """Return coefficients β with Xβ = 0, one set for each aliased column: (aliased, columns).

        In the solver's basis an aliased column is 0: it is a centred constant, or a residual.
        """
        return self.unscale(self.mixture[self.aliased])

    @property
    def mixture(self) -> Array:
        """Return the solver's columns as rows of shares of the centred and scaled columns.

        It has shape (columns, columns), and is the identity but for the replaced columns.
        """
        mixture = np.eye(len(self.magnitudes))
        if len(self.replaced):
            mixture[self.replaced] = self.combinations
        return mixture
