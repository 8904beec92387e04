"""From an estimator's checked arrays straight to the penalised solvers."""

import weakref
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from logitkit import limits
from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.memory import Memory, Threads, start_threads
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.newton import Effort
from logitkit.engine.optimize.path import Shrunk, follow_path
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.optimize.shrinkage import Shrinkage
from logitkit.engine.responses import choose_unordered
from logitkit.errors import InputError
from logitkit.tables.io.arrays import ROW, as_columns, split_row_ranges

# Under this many numbers, BLAS starts no threads, and neither work nor a copy is worth sharing.
_SMALL = 20_000
# From this many dense numbers, the compiled kernels are used. That is fewer than usual, as an
# estimator is fitted many times.
_COMPILED = 400_000


class Features:
    """A matrix, in the parts that threads work on.

    Attributes:
        matrix: The array or CSR matrix, shape (rows, features).
        ranges: The rows of each part.
        parts: The columns of each part.
    """

    # A weak reference to the latest copy, which lives only as long as an estimator holds it.
    _latest: ClassVar[Callable[[], "Features | None"]] = lambda: None

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        columns = as_columns(matrix)
        columns = replace(columns, large=columns.dense.size >= _COMPILED)
        self.ranges = split_row_ranges(matrix.shape[0], columns.size)
        if len(self.ranges) > 1:
            self.parts = [columns.take(rows) for rows in self.ranges]
        else:
            self.parts = [columns]

    @classmethod
    def copy(cls, matrix: Any) -> "Features":
        """Return a copy that later changes to the matrix cannot reach.

        Successive fits of equal matrices, as for one label after another, share one copy.
        """
        latest = Features._latest()
        if latest is None or matrix.size < _SMALL or not _are_equal(latest.matrix, matrix):
            latest = cls(matrix.copy("K") if isinstance(matrix, np.ndarray) else matrix.copy())
            Features._latest = weakref.ref(latest)
        return latest


def _are_equal(one: Any, other: Any) -> bool:
    """Return whether two arrays or CSR matrices have the same values, type and layout."""
    if (type(one), one.shape, one.dtype) != (type(other), other.shape, other.dtype):
        return False
    if isinstance(one, np.ndarray):
        return one.strides == other.strides and np.array_equal(one, other)
    return all(
        np.array_equal(getattr(one, name), getattr(other, name))
        for name in ("indptr", "indices", "data")
    )


def solve_path(
    features: Features,
    codes: Array,
    weights: Array | None,
    intercept: bool,
    l1_ratio: float,
    strengths: list[float],
    effort: Effort,
    threads: int | None,
) -> list[Shrunk]:
    """Return the fit at each of the falling strengths, for those classes that have any weight.

    `codes` has each row's class, as an index into the estimator's `classes_`.
    """
    if weights is not None and not weights.all():  # the solvers need positive weights
        kept = np.flatnonzero(weights)
        features = Features(features.matrix[kept])
        codes = codes[kept]
        weights = weights[kept]
    # The classes that occur are numbered again from 0, without gaps.
    renumbered = np.cumsum(np.bincount(codes) > 0) - 1
    classes = int(renumbered[-1]) + 1
    if not 2 <= classes <= limits.CLASSES:
        count = "only one class" if classes == 1 else f"{classes:,} classes"
        raise InputError(f"The target has {count}, and needs from 2 to {limits.CLASSES:,}.")
    y = renumbered.astype(np.uint8 if classes < 255 else np.uint16)[codes]
    lines = np.arange(1, len(codes) + 1)
    blocks = [
        Block(
            x=x,
            y=y[rows],
            weights=None if weights is None else weights[rows],
            offset=None,
            clusters=None,
            lines=lines[rows],
            place=ROW,
        )
        for rows, x in zip(features.ranges, features.parts, strict=True)
    ]
    is_small = features.matrix.size * classes < _SMALL
    with nullcontext(Threads()) if is_small else start_threads(threads) as runner:
        problem = Problem.of(Memory(blocks, runner), choose_unordered(classes), intercept)
        moments = problem.moments
        if max(moments.high.max(), -moments.low.min()) > limits.MAGNITUDE:
            raise InputError("X has values past the limit of 1e150. Give it in larger units.")
        if not (intercept or len(problem.varying)):
            raise InputError(
                "There is nothing to fit: no intercept, and every column is all zeros."
            )
        # As in scikit-learn, every slope is penalised alike, in its column's own units.
        factors = np.ones(1 + len(moments.low))
        shrinkage = Shrinkage(problem, l1_ratio, standardize=False, factors=factors)
        return list(follow_path(shrinkage, strengths, effort))
