"""A ridge's optimum is a combination of the rows. With few rows, fit the combination.

Let Z be the columns, centred and in units where the ridge is the same for each, and let ZZᵀ = LLᵀ,
where L is square. The slopes β = ZᵀL⁻ᵀγ then have

    Zβ = Lγ  and  ‖β‖ = ‖γ‖.

So a ridge on the columns of L, of which there is one for each row, has the same minimum.
"""

import numpy as np

from logitkit.engine.blocks.block import join_blocks
from logitkit.engine.blocks.source import OnePart
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.cholesky import invert_cholesky
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.optimize.shrinkage import Shrinkage

# Z is formed one panel of columns at a time. A panel of this many cells stays in the cache.
_PANEL_CELLS = 2**16
# However many rows there are, a panel has at least this many columns.
_MIN_PANEL_COLUMNS = 512
# ZZᵀ may be singular, so this share of its trace is added to its diagonal before it is factored.
_JITTER = 1e-12


class RowSpace:
    """The same ridge on the columns of L. The original columns must be dense, and all penalised.

    Attributes:
        whole: The original problem.
        blocks: Its blocks of rows.
        units: What each centred column is multiplied by to give Z, shape (columns,).
        panels: The slices of the columns that are read at one time.
        inverse_factor: L⁻¹, shape (rows, rows).
        shrinkage: The problem in the columns of L.
    """

    def __init__(self, whole: Shrinkage) -> None:
        problem, basis = whole.problem, whole.basis
        self.whole = whole
        self.blocks = list(problem.blocks.each(lambda block: block))
        inverse_roots = np.zeros(len(basis.magnitudes))
        inverse_roots[basis.free] = np.sqrt(whole.inverse_ridge[: len(basis.free)])
        self.units = inverse_roots[1:] / basis.scale
        width = max(_PANEL_CELLS // problem.rows, _MIN_PANEL_COLUMNS)
        self.panels = [slice(start, start + width) for start in range(0, len(self.units), width)]

        gram = np.asarray(sum(problem.blocks.share(self._multiply_panel, self.panels)))
        self.inverse_factor = invert_cholesky(gram + _JITTER * np.trace(gram) * np.eye(len(gram)))
        factor = gram @ self.inverse_factor.T

        # The rows keep their outcomes, weights and offsets, and are joined without their columns.
        without_columns = [block.with_x(Columns(block.x.dense[:, :0])) for block in self.blocks]
        rotated = OnePart(join_blocks(without_columns).with_x(Columns(factor)))
        self.shrinkage = Shrinkage(
            Problem.of(rotated, problem.response, problem.intercept),
            l1_ratio=0,
            standardize=False,
            factors=np.ones(len(gram) + 1),
        )

    def _read_panel(self, panel: slice) -> Array:
        """Return these columns of Z, shape (rows, panel's columns)."""
        z = np.concatenate([block.x.dense[:, panel] for block in self.blocks], dtype=float)
        z -= self.whole.basis.centre[panel]
        z *= self.units[panel]
        return z

    def _multiply_panel(self, panel: slice) -> Array:
        """Return these columns' part of ZZᵀ, shape (rows, rows)."""
        z = self._read_panel(panel)
        return np.asarray(z @ z.T)

    def narrow(self, by_class: Array) -> Array:
        """Return the coefficients of the columns of L that give the rows the same log-odds."""
        slopes = by_class[:, 1:]
        at_centre = slopes @ self.whole.basis.centre
        centred = np.hstack([block.x.times(slopes) for block in self.blocks]) - at_centre[:, None]
        return np.column_stack([by_class[:, 0] + at_centre, centred @ self.inverse_factor.T])

    def widen(self, by_class: Array) -> Array:
        """Return the design's coefficients, (classes, columns), from those of the columns of L."""
        row_coefficients = by_class[:, 1:] @ self.inverse_factor
        by_panel = self.whole.problem.blocks.share(
            lambda panel: row_coefficients @ self._read_panel(panel), self.panels
        )
        slopes = np.hstack(list(by_panel))
        slopes *= self.units
        intercepts = by_class[:, 0] - slopes @ self.whole.basis.centre
        return np.column_stack([intercepts, slopes])
