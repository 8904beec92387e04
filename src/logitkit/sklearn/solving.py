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

_SMALL = 20_000  # numbers, for which BLAS starts no threads, and nothing is worth sharing
# Numbers from which the kernels are used: fewer than usual, as an estimator is fitted many times.
_COMPILED = 400_000


class Features:
    """A matrix, in the parts that threads work on."""

    _latest: ClassVar[Callable[[], "Features | None"]] = lambda: None

    def __init__(self, matrix: Any) -> None:
        self.matrix, columns = matrix, as_columns(matrix)
        columns = replace(columns, large=columns.dense.size >= _COMPILED)
        self.ranges = split_row_ranges(matrix.shape[0], columns.size)
        self.parts = [columns.take(rows) for rows in self.ranges] if self.ranges[1:] else [columns]

    @classmethod
    def copy(cls, matrix: Any) -> "Features":
        """Return a copy that later changes to the matrix cannot reach. Fits of equal matrices, as
        for one label after another, share one."""
        latest = Features._latest()
        if latest is None or matrix.size < _SMALL or not _are_equal(latest.matrix, matrix):
            latest = cls(matrix.copy("K") if isinstance(matrix, np.ndarray) else matrix.copy())
            Features._latest = weakref.ref(latest)
        return latest


def _are_equal(one: Any, other: Any) -> bool:
    if (type(one), one.shape, one.dtype) != (type(other), other.shape, other.dtype):
        return False
    if isinstance(one, np.ndarray):
        return one.strides == other.strides and np.array_equal(one, other)
    return all(
        np.array_equal(getattr(one, a), getattr(other, a)) for a in ("indptr", "indices", "data")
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
    """Return the fit at each of the falling strengths, for those classes that have any weight."""
    if weights is not None and not weights.all():
        kept = np.flatnonzero(weights)
        features, codes, weights = Features(features.matrix[kept]), codes[kept], weights[kept]
    places = np.cumsum(np.bincount(codes) > 0) - 1
    classes = int(places[-1]) + 1
    if not 2 <= classes <= limits.CLASSES:
        count = "only one class" if classes == 1 else f"{classes:,} classes"
        raise InputError(f"The target has {count}, and needs from 2 to {limits.CLASSES:,}.")
    y, lines = (
        places.astype(np.uint8 if classes < 255 else np.uint16)[codes],
        np.arange(1, len(codes) + 1),
    )
    blocks = [
        Block(x, y[rows], None if weights is None else weights[rows], None, None, lines[rows], ROW)
        for rows, x in zip(features.ranges, features.parts, strict=True)
    ]
    small = features.matrix.size * classes < _SMALL
    with nullcontext(Threads()) if small else start_threads(threads) as runner:
        problem = Problem.of(Memory(blocks, runner), choose_unordered(classes), intercept)
        moments = problem.moments
        if max(moments.high.max(), -moments.low.min()) > limits.MAGNITUDE:
            raise InputError("X has values past the limit of 1e150. Give it in larger units.")
        if not (intercept or len(problem.varying)):
            raise InputError(
                "There is nothing to fit: no intercept, and every column is all zeros."
            )
        shrinkage = Shrinkage(problem, l1_ratio, False, np.ones(len(moments.low) + 1))
        return list(follow_path(shrinkage, strengths, effort))
