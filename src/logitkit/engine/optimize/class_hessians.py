"""Preconditioners for many classes, from Gram matrices of the rows that each class is unsure of.

A row's curvature in its linear predictors is a sum over the pairs of classes j < l,

    diag(p) − ppᵀ = Σ pⱼ pₗ (eⱼ − eₗ)(eⱼ − eₗ)ᵀ.

In a good fit nearly all of that lies in a few rows and a few pairs, such as shirts and T-shirts. So
a small sample of the rows, drawn by their curvature, gives each block of the Hessian well enough.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from logitkit.engine.likelihoods.hessian_product import HessianProduct
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.tiled_cholesky import TiledCholesky
from logitkit.engine.optimize.curvature import FLOOR, invert_gram, raise_diagonal

# The classes' roots are read twice. They are taken about this many numbers at a time, which stay in
# the cache in between.
_BATCH_ENTRIES = 2**20


class _Classes:
    """The class probabilities of the rows, from which the blocks of a Hessian are estimated.

    Attributes:
        hessian: The Hessian that is to be approximated.
        sampler: Its sampler of rows.
        weights: Each row's share of the total weight, shape (rows,).
        by_block: Each block's probabilities, shape (classes, its rows).
    """

    def __init__(self, hessian: HessianProduct) -> None:
        blocks = list(hessian.blocks.each(lambda block: block))
        self.hessian = hessian
        self.sampler = hessian.sampler
        self.weights: Array = np.concatenate([block.w for block in blocks], dtype=hessian.dtype)
        self.weights /= hessian.likelihood.rows
        self.by_block = [np.asarray(block.x[1].coupling) for block in blocks]

    def get_probabilities(self, k: int) -> Array:
        """Return every row's probability of class k, shape (rows,)."""
        return np.concatenate([p[k] for p in self.by_block])

    def sum_pair_curvatures(self) -> Array:
        """Return Σ weight × pⱼpₗ over the rows for each pair of classes, (classes, classes)."""
        pairs = zip(self.by_block, self.sampler.split(self.weights), strict=True)
        return np.asarray(sum((p * weights) @ p.T for p, weights in pairs), float)

    def estimate_gram(self, curvatures: Array, sample_size: float) -> Array:
        """Return the free columns' Gram matrix, for each row's curvature at a weight of 1."""
        gram = self.sampler.estimate(self.weights * curvatures, sample_size)
        free = self.hessian.positions
        return np.asarray(gram[free][:, free], self.hessian.dtype)


def invert_by_class(hessian: HessianProduct, sample_size: int) -> Callable[[Array], Array]:
    """Return the product with the inverse of each class's own block of the Hessian.

    A rare class has far less curvature than a common one, and has it in other directions. Each
    block is estimated from about `sample_size` rows. The blocks between classes are ignored.
    """
    rows = _Classes(hessian)
    spread: Array = hessian.spread.astype(hessian.dtype)
    width = len(hessian.ridge)
    roots: Array = np.empty((len(spread), width, width), hessian.dtype)

    def invert_block(k: int) -> None:
        p = rows.get_probabilities(k)
        gram = rows.estimate_gram(p * (1 - p), sample_size)
        gram[np.diag_indices(width)] += hessian.ridge
        roots[k] = invert_gram(gram)

    list(hessian.blocks.share(invert_block, list(range(len(spread)))))

    share = hessian.likelihood.blocks.share
    batch_size = max(_BATCH_ENTRIES // width**2, 1)
    batches = [slice(k, k + batch_size) for k in range(0, len(roots), batch_size)]

    def solve(v: Array) -> Array:
        by_class = spread @ v.reshape(-1, width).astype(roots.dtype)

        def solve_batch(batch: slice) -> None:
            halfway = roots[batch] @ by_class[batch, :, None]
            by_class[batch] = (halfway.swapaxes(1, 2) @ roots[batch])[:, 0]

        list(share(solve_batch, batches))
        return np.asarray(spread.T @ by_class).ravel()

    return solve


def invert_whole(hessian: HessianProduct, sample_size: int) -> Callable[[Array], Array]:
    """Return the product with the inverse of the whole Hessian, with the blocks between classes.

    The pairs of classes share about `sample_size` rows for each class, by the square roots of their
    curvatures.

    A shift that is common to all classes changes nothing, so one class is held at 0. That is the
    most curved one, as holding a rare class would leave the others nearly free to shift together.
    The ridge is on the classes' departures from their mean, and so has the matrix I − 11ᵀ/classes.
    """
    rows = _Classes(hessian)
    classes, width = len(hessian.spread), len(hessian.ridge)
    pair_curvatures = rows.sum_pair_curvatures() * (1 - np.eye(classes))
    free_classes = np.delete(np.arange(classes), pair_curvatures.sum(axis=1).argmax())
    place = {k: position for position, k in enumerate(free_classes.tolist())}
    pair_sizes = np.sqrt(pair_curvatures)
    pair_sizes *= (
        2 * classes * sample_size / (pair_sizes.sum() + FLOOR)
    )  # the matrix has each pair twice

    def estimate_pair(pair: tuple[int, int]) -> Array:
        first, second = map(rows.get_probabilities, pair)
        return rows.estimate_gram(first * second, pair_sizes[pair])

    blocks: Array = np.zeros((classes - 1, width, classes - 1, width), hessian.dtype)
    pairs = list(combinations(range(classes), 2))
    for pair, gram in zip(pairs, hessian.blocks.share(estimate_pair, pairs), strict=True):
        places = [place[k] for k in pair if k in place]
        for position in places:
            blocks[position, :, position] += gram
        if len(places) == 2:  # only the lower triangle is read
            np.negative(gram, out=blocks[places[1], :, places[0]])
    on_same_column = np.einsum("jili->jli", blocks)  # a view
    on_same_column += (np.eye(classes - 1) - 1 / classes)[..., None] * hessian.ridge

    matrix = blocks.reshape((classes - 1) * width, -1)
    raise_diagonal(matrix)
    factored = TiledCholesky(matrix, hessian.blocks.share)
    spread: Array = hessian.spread[free_classes].astype(hessian.dtype)

    def solve(v: Array) -> Array:
        by_class = factored.solve((spread @ v.reshape(-1, width)).ravel())
        return np.asarray(spread.T @ by_class.reshape(-1, width)).ravel()

    return solve
