"""Rows that share no group with any others, and the Gaussian posterior of their random effects.

The largest grouping's precision is block-diagonal. The other effects are left with a dense Schur
complement, as in Bates's MixedModels.jl.
"""

from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np

from logitkit import limits
from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.runs import Runs
from logitkit.engine.linalg import Array
from logitkit.errors import InputError
from logitkit.features.multilevel.structure import Structure

_ROWS, _OTHER_EFFECTS = 8_192, 300  # at which a piece ends, if its groups allow


def split_into_pieces(block: Block[Any], structure: Structure) -> list["Piece"]:
    """Return pieces of a block in which rows with different `groups` share no random effect."""
    assert block.keys is not None
    runs, load = Runs.of(block), np.full(len(block.y), 1 / _ROWS)
    for grouping in structure.groupings[structure.groupings != structure.groupings[0]]:
        load[np.unique(block.keys[:, grouping], return_index=True)[1]] += 1 / _OTHER_EFFECTS
    firsts = np.unique((load.cumsum() - load)[runs.starts] // 1, return_index=True)[1]
    ends = pairwise([*runs.starts[firsts].tolist(), len(block.y)])
    return [Piece(block, slice(*each), structure) for each in ends]


class Piece:
    """Arrays have the rows along their last axis: `z` what each effect multiplies, `codes` the
    row's group for it, and `places` its place among the `others`, if it is not of the `first` few.

    A *cell* is one of the largest grouping's groups with one of those others that it meets. `sites`
    are kept from one evaluation to the next, as a start.
    """

    def __init__(self, block: Block[Any], span: slice, structure: Structure) -> None:
        assert block.keys is not None and block.effects is not None
        self.span, self.y, self.w = span, block.y[span], block.w[span]
        self.z = np.ascontiguousarray(block.effects[span, structure.effects].T)
        keys, groupings = block.keys[span], structure.groupings.tolist()
        codes = {j: np.unique(keys[:, j], return_inverse=True)[1] for j in set(groupings)}
        self.codes, self.first = (
            np.array([codes[j] for j in groupings]),
            groupings.count(groupings[0]),
        )
        counts = self.codes.max(axis=1) + 1
        self.groups, rest = int(counts[0]), counts[self.first :]
        self.others = int(rest.sum())
        if self.others > limits.CROSSED_EFFECTS:
            raise InputError(
                f"Beside the largest grouping, the model ties together {self.others:,} random "
                f"effects; the limit is {limits.CROSSED_EFFECTS:,}. Leave out a grouping or a "
                "random slope, or fit fewer groups."
            )
        self.places = self.codes[self.first :] + (rest.cumsum() - rest)[:, None]
        cells, at = np.unique(self.codes[0] * self.others + self.places, return_inverse=True)
        self.cells = at.reshape(self.places.shape)
        self.cell_groups, self.cell_places = np.divmod(cells, max(self.others, 1))
        self.sites: Array | None = None

    @cached_property
    def by_size(self) -> tuple[Array, Runs]:
        """Return the rows in the order of the largest grouping's groups, smaller first, and those
        groups as runs of them."""
        sizes = np.bincount(self.codes[0])
        order = sizes.argsort(kind="stable")
        runs = Runs(order, sizes[order].cumsum() - sizes[order], sizes[order])
        return np.lexsort((self.codes[0], sizes[self.codes[0]])), runs

    @cached_property
    def cell_starts(self) -> Array:
        """Return each group's first cell, and lastly their count."""
        return np.searchsorted(self.cell_groups, np.arange(self.groups + 1))

    @property
    def is_sparse(self) -> bool:
        """Return whether so few pairs meet, of so many, that compiled loops beat dense products."""
        pairs = self.groups * self.others
        return pairs > 10 * len(self.cell_groups) and pairs * self.others > 1e8

    @property
    def is_nested(self) -> bool:
        """Return whether each group meets one other effect, so that FᵀF is diagonal."""
        return len(self.cell_groups) == self.groups

    def _fill(self, by_cell: Array) -> Array:
        matrix = np.zeros((self.groups, self.others))
        matrix[self.cell_groups, self.cell_places] = by_cell
        return matrix

    def subtract_gram(self, by_cell: Array, square: Array) -> None:
        """Subtract FᵀF from at least the lower triangle, for the F, (groups, others), that has
        these values in its cells."""
        if self.is_nested:
            square[np.diag_indices(self.others)] -= _add_up(
                self.cell_places, by_cell**2, self.others
            )
        elif self.is_sparse:
            from logitkit.features.multilevel import coupling_kernels as kernels

            kernels.subtract_gram(self.cell_starts, self.cell_places, by_cell, square)
        else:
            square -= (matrix := self._fill(by_cell)).T @ matrix

    def multiply_at_cells(self, by_cell: Array, square: Array) -> Array:
        """Return the cells of that F times a symmetric matrix."""
        if self.is_nested:
            return np.asarray(by_cell * square.diagonal()[self.cell_places])
        if not self.is_sparse:
            return np.asarray((self._fill(by_cell) @ square)[self.cell_groups, self.cell_places])
        from logitkit.features.multilevel import coupling_kernels as kernels

        out = np.empty(len(by_cell))
        kernels.multiply_at_cells(self.cell_starts, self.cell_places, by_cell, square, out)
        return out


def _invert(lower: Array) -> tuple[Array, Array]:
    """Return the inverse of a symmetric matrix from its lower triangle, and the diagonal of its
    Cholesky factor. They are NaN unless it is positive definite."""
    from scipy.linalg import lapack

    if not len(lower):
        return lower, np.empty(0)
    factor, failed = lapack.dpotrf(lower.T, overwrite_a=True)
    pivots = factor.diagonal() * (np.nan if failed else 1)
    inverse = lapack.dpotri(factor, overwrite_c=True)[0].T
    whole = inverse + inverse.T
    np.fill_diagonal(whole, inverse.diagonal() + 0 * pivots)
    return whole, pivots


def _add_up(at: Array, values: Array, count: int) -> Array:
    return np.bincount(at.ravel(), values.ravel(), count).astype(float, copy=False)


class Posterior:
    """Of u, where each row measures Σ `a` u with this `precision`. The prior is standard normal."""

    def __init__(self, piece: Piece, a: Array, precision: Array) -> None:
        k, codes, count, places = piece.first, piece.codes[0], piece.others, piece.places
        self.piece, self.other_a = piece, a[k:]
        blocks = np.tile(np.eye(k), (piece.groups, 1, 1))
        for i, j in product(range(k), repeat=2):
            blocks[:, i, j] += _add_up(codes, precision * a[i] * a[j], piece.groups)
        self.roots = blocks**-0.5 if k == 1 else np.linalg.inv(np.linalg.cholesky(blocks))
        self.whitened = np.einsum("nij,jn->in", self.roots[codes], a[:k])
        weighted, cells = precision * a[k:], len(piece.cell_groups)
        self.by_cell = np.array([_add_up(piece.cells, f * weighted, cells) for f in self.whitened])
        pairs = places[:, None] * count + places
        schur = _add_up(pairs, weighted[:, None] * a[k:], count**2).reshape(count, count)
        schur[np.diag_indices(count)] += 1
        for values in self.by_cell:
            piece.subtract_gram(values, schur)
        self.inverse, pivots = _invert(schur)
        own = np.log(np.einsum("gii->gi", self.roots)).sum()
        self.log_determinant = 2 * float(np.log(pivots).sum() - own)

    def _eliminate(self, pulls: Array) -> tuple[Array, Array]:
        """Return the right side Σ a × `pulls`: the largest grouping's part, whitened, and what is
        left for the others."""
        piece = self.piece
        own = np.array([_add_up(piece.codes[0], f * pulls, piece.groups) for f in self.whitened])
        rest = _add_up(piece.places, self.other_a * pulls, piece.others)
        through_cells = (own[:, piece.cell_groups] * self.by_cell).sum(axis=0)
        return own, rest - _add_up(piece.cell_places, through_cells, piece.others)

    def compute_means(self, pulls: Array) -> Array:
        """Return each row's effects, (effects, rows), given its precision times its measurement."""
        own, rest = self._eliminate(pulls)
        others = self.inverse @ rest
        piece, by_cell = self.piece, self.by_cell * others[self.piece.cell_places]
        own -= [_add_up(piece.cell_groups, values, piece.groups) for values in by_cell]
        first = np.einsum("gij,ig->jg", self.roots, own)
        return np.vstack([first[:, piece.codes[0]], others[piece.places]])

    def explain(self, pulls: Array) -> Array:
        """Return BᵀCB, for the posterior covariance C and the right sides B of several `pulls`."""
        own, rest = (np.array(each) for each in zip(*map(self._eliminate, pulls), strict=True))
        own = own.reshape(len(own), -1)
        return np.asarray(own @ own.T + rest @ self.inverse @ rest.T)

    def compute_covariances(self) -> Array:
        """Return that of each row's effects, (effects, effects, rows)."""
        piece, k, places = self.piece, self.piece.first, self.piece.places
        shared = np.array([piece.multiply_at_cells(each, self.inverse) for each in self.by_cell])
        middle = np.tile(np.eye(k), (piece.groups, 1, 1))
        for i, j in product(range(k), repeat=2):
            middle[:, i, j] += _add_up(piece.cell_groups, shared[i] * self.by_cell[j], piece.groups)
        own = np.einsum("gia,gij,gjb->abg", self.roots, middle, self.roots)
        crossed = -np.einsum("cia,ic->ac", self.roots[piece.cell_groups], shared)[:, piece.cells]
        result = np.empty((len(piece.z), *piece.z.shape))
        result[:k, :k], result[k:, k:] = (
            own[..., piece.codes[0]],
            self.inverse[places[:, None], places],
        )
        result[:k, k:], result[k:, :k] = crossed, crossed.swapaxes(0, 1)
        return result
