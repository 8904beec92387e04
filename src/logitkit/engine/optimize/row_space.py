"""A ridge's optimum is a combination of the rows. With few rows, fit the combination."""

import numpy as np

from logitkit.engine.blocks.block import join_blocks
from logitkit.engine.blocks.source import OnePart
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.cholesky import invert_cholesky
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.optimize.shrinkage import Shrinkage

_CELLS = 2**16  # of a run of columns, which then stays in the cache


class RowSpace:
    """`shrinkage` is the same ridge, on a factor of XXᵀ in place of the columns, which must be
    dense and all penalised."""

    def __init__(self, whole: Shrinkage) -> None:
        problem, basis = whole.problem, whole.basis
        self.whole, self.blocks = whole, list(problem.blocks.each(lambda block: block))
        # In these units the ridge is the same for every column, and so for any rotation of them.
        units = np.zeros(len(basis.magnitudes))
        units[basis.free] = np.sqrt(whole.inverse_ridge[: len(basis.free)])
        self.units, step = units[1:] / basis.scale, max(_CELLS // problem.rows, 512)
        self.runs = [slice(start, start + step) for start in range(0, len(self.units), step)]
        gram = np.asarray(sum(problem.blocks.share(self._multiply_run, self.runs)))
        self.root = invert_cholesky(gram + 1e-12 * np.trace(gram) * np.eye(len(gram)))
        empty = [block.with_x(Columns(block.x.dense[:, :0])) for block in self.blocks]
        rotated = OnePart(join_blocks(empty).with_x(Columns(gram @ self.root.T)))
        small = Problem.of(rotated, problem.response, problem.intercept)
        self.shrinkage = Shrinkage(small, 0, False, np.ones(len(gram) + 1))

    def _read_run(self, run: slice) -> Array:
        x = np.concatenate([block.x.dense[:, run] for block in self.blocks], dtype=float)
        x -= self.whole.basis.centre[run]
        x *= self.units[run]
        return x

    def _multiply_run(self, run: slice) -> Array:
        x = self._read_run(run)
        return np.asarray(x @ x.T)

    def widen(self, by_class: Array) -> Array:
        """Return each class's coefficients of the design, from those of the factor."""
        shares, share = by_class[:, 1:] @ self.root, self.whole.problem.blocks.share
        slopes = np.hstack(list(share(lambda run: shares @ self._read_run(run), self.runs)))
        slopes *= self.units
        return np.column_stack([by_class[:, 0] - slopes @ self.whole.basis.centre, slopes])
