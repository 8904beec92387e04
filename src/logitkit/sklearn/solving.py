"""From an estimator's checked arrays straight to the engine's problems."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from logitkit import limits
from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.memory import Memory, Threads, start_threads
from logitkit.engine.linalg import Array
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
        classes: The number of classes that it is to be fitted to.
        ranges: The rows of each part.
        parts: The columns of each part.
    """

    def __init__(self, matrix: Any, classes: int = 2) -> None:
        """With many `classes` the parts are smaller, as each row has a probability of each."""
        self.matrix = matrix
        self.classes = classes
        columns = as_columns(matrix)
        columns = replace(columns, large=columns.dense.size >= _COMPILED)
        self.ranges = split_row_ranges(
            matrix.shape[0], max(columns.size, matrix.shape[0] * classes)
        )
        if len(self.ranges) > 1:
            self.parts = [columns.take(rows) for rows in self.ranges]
        else:
            self.parts = [columns]


@contextmanager
def open_problem(
    features: Features, codes: Array, weights: Array | None, intercept: bool, threads: int | None
) -> Iterator[Problem]:
    """Yield the problem of the classes that have any weight, while its threads run.

    `codes` has each row's class, as an index into the estimator's `classes_`.
    """
    if weights is not None and not weights.all():  # the solvers need positive weights
        kept = np.flatnonzero(weights)
        features = Features(features.matrix[kept], features.classes)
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
        yield problem


def penalise(problem: Problem, l1_ratio: float) -> Shrinkage:
    """Return scikit-learn's penalty: on every slope alike, in its column's own units."""
    factors = np.ones(1 + len(problem.moments.low))
    return Shrinkage(problem, l1_ratio, standardize=False, factors=factors)
