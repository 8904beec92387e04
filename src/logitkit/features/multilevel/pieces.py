"""Pieces of rows that share no group with other rows, and the posterior of their effects.

The effects u have a standard normal prior. Row i is a Gaussian measurement of aᵢᵀu with precision
τᵢ, so the posterior precision is P = I + Σ τᵢaᵢaᵢᵀ. With the effects of the largest grouping first,

    P = [ A   B ]
        [ Bᵀ  D ].

A row is in just one group of that grouping, so A is block-diagonal, with a small block for each
group. Let R be the inverse of A's Cholesky factor, so that A⁻¹ = RᵀR, and call F = RB the
*coupling*. Eliminating the largest grouping leaves the other effects with the dense Schur
complement S = D − FᵀF, as in Bates's MixedModels.jl. Then log det P = log det S − 2 log det R, and

    P⁻¹ = [ Rᵀ(I + FS⁻¹Fᵀ)R   −RᵀFS⁻¹ ]
          [ −S⁻¹FᵀR            S⁻¹    ].

F is sparse. A *cell* is a group of the largest grouping paired with one of the other effects that
some row of that group has. F is 0 outside the cells.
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

# A piece ends, where its groups allow, once it is full. This many rows alone would fill it.
_ROWS_PER_PIECE = 8_192

# So would this many effects outside the largest grouping, whose cost grows with their cube.
_OTHER_EFFECTS_PER_PIECE = 300

# The compiled loops are used only if F has more than this many entries for each cell.
_SPARSE_ENTRIES_PER_CELL = 10

# They also need a dense FᵀF to take more multiplications than this, to repay loading the compiler.
_SPARSE_MULTIPLICATIONS = 1e8


def split_into_pieces(block: Block[Any], structure: Structure) -> list["Piece"]:
    """Cut a block into pieces, between runs of rows with the same key in `block.groups`.

    Rows with different keys must share no random effect, so that the pieces are independent.
    """
    assert block.keys is not None
    # A row's load is the share of a piece that it fills, with the effects it is the first to have.
    load = np.full(len(block.y), 1 / _ROWS_PER_PIECE)
    for grouping in structure.groupings[structure.groupings != structure.groupings[0]]:
        first_rows = np.unique(block.keys[:, grouping], return_index=True)[1]
        load[first_rows] += 1 / _OTHER_EFFECTS_PER_PIECE
    run_starts = Runs.of(block).starts
    piece_of_run = (load.cumsum() - load)[run_starts] // 1
    first_runs = np.unique(piece_of_run, return_index=True)[1]
    bounds = [*run_starts[first_runs].tolist(), len(block.y)]
    return [Piece(block, slice(start, stop), structure) for start, stop in pairwise(bounds)]


class Piece:
    """Consecutive rows of a block, indexed for the elimination in the module's docstring.

    Attributes:
        span: The piece's rows in its block.
        y: The class of each row, shape (rows,).
        w: The weight of each row, shape (rows,).
        z: What each of a row's effects multiplies, shape (effects, rows).
        codes: The row's group for each effect, counted from 0 in this piece, (effects, rows).
        first: How many of a row's effects belong to the largest grouping. They come first.
        groups: The number of groups of the largest grouping.
        others: The number of effects of the other groupings, over all their groups: the order of S.
        places: The index in S of each of a row's other effects, (effects − first, rows).
        cells: The cell of each of a row's other effects, (effects − first, rows).
        cell_groups: Each cell's group of the largest grouping, in rising order, shape (cells,).
        cell_places: Each cell's index in S, shape (cells,).
        sites: The sites at which expectation propagation last converged, kept as its next start.
    """

    def __init__(self, block: Block[Any], span: slice, structure: Structure) -> None:
        assert block.keys is not None and block.effects is not None
        self.span = span
        self.y = block.y[span]
        self.w = block.w[span]
        self.z = np.ascontiguousarray(block.effects[span, structure.effects].T)
        keys = block.keys[span]
        groupings = structure.groupings.tolist()
        codes = {j: np.unique(keys[:, j], return_inverse=True)[1] for j in set(groupings)}
        self.codes = np.array([codes[j] for j in groupings])
        self.first = groupings.count(groupings[0])
        group_counts = self.codes.max(axis=1) + 1
        other_counts = group_counts[self.first :]
        self.groups = int(group_counts[0])
        self.others = int(other_counts.sum())
        if self.others > limits.CROSSED_EFFECTS:
            raise InputError(
                f"Beside the largest grouping, the model ties together {self.others:,} random "
                f"effects; the limit is {limits.CROSSED_EFFECTS:,}. Leave out a grouping or a "
                "random slope, or fit fewer groups."
            )
        first_places = other_counts.cumsum() - other_counts
        self.places = self.codes[self.first :] + first_places[:, None]
        # Cells are numbered in the order of their flat index in a (groups, others) matrix.
        flat_indexes = self.codes[0] * self.others + self.places
        cell_indexes, cells = np.unique(flat_indexes, return_inverse=True)
        self.cells = cells.reshape(self.places.shape)
        self.cell_groups, self.cell_places = np.divmod(cell_indexes, max(self.others, 1))
        self.sites: Array | None = None

    @cached_property
    def by_size(self) -> tuple[Array, Runs]:
        """Return the order that sorts the rows by their group of the largest grouping, with smaller
        groups first, and the runs that those groups form in the sorted rows."""
        codes = self.codes[0]
        sizes = np.bincount(codes)
        group_order = sizes.argsort(kind="stable")
        sorted_sizes = sizes[group_order]
        starts = sorted_sizes.cumsum() - sorted_sizes
        row_order = np.lexsort((codes, sizes[codes]))
        return row_order, Runs(keys=group_order, starts=starts, sizes=sorted_sizes)

    @cached_property
    def cell_starts(self) -> Array:
        """Return each group's first cell, followed by the number of cells, shape (groups + 1,)."""
        return np.searchsorted(self.cell_groups, np.arange(self.groups + 1))

    @property
    def is_sparse(self) -> bool:
        """Return whether F is so large and so sparse that compiled loops beat dense products."""
        entries = self.groups * self.others
        return (
            entries > _SPARSE_ENTRIES_PER_CELL * len(self.cell_groups)
            and entries * self.others > _SPARSE_MULTIPLICATIONS
        )

    @property
    def is_nested(self) -> bool:
        """Return whether each group has just one cell, so that FᵀF is diagonal."""
        return len(self.cell_groups) == self.groups

    def _make_dense(self, by_cell: Array) -> Array:
        """Return the matrix, (groups, others), that has these values in its cells."""
        matrix = np.zeros((self.groups, self.others))
        matrix[self.cell_groups, self.cell_places] = by_cell
        return matrix

    def subtract_gram(self, by_cell: Array, square: Array) -> None:
        """Subtract FᵀF from `square` in place, for the F, (groups, others), whose cells have the
        values `by_cell`. Only the lower triangle is sure to be updated."""
        if self.is_nested:
            diagonal = _sum_by_index(self.cell_places, by_cell**2, self.others)
            square[np.diag_indices(self.others)] -= diagonal
        elif self.is_sparse:
            from logitkit.features.multilevel import coupling_kernels as kernels

            kernels.subtract_gram(self.cell_starts, self.cell_places, by_cell, square)
        else:
            coupling = self._make_dense(by_cell)
            square -= coupling.T @ coupling

    def multiply_at_cells(self, by_cell: Array, square: Array) -> Array:
        """Return the entries at the cells of F times the symmetric `square`, shape (cells,), for
        the F whose cells have the values `by_cell`."""
        if self.is_nested:
            return np.asarray(by_cell * square.diagonal()[self.cell_places])
        if not self.is_sparse:
            whole_product = self._make_dense(by_cell) @ square
            return np.asarray(whole_product[self.cell_groups, self.cell_places])
        from logitkit.features.multilevel import coupling_kernels as kernels

        out = np.empty(len(by_cell))
        kernels.multiply_at_cells(self.cell_starts, self.cell_places, by_cell, square, out)
        return out


def _invert(lower: Array) -> tuple[Array, Array]:
    """Return the inverse of a symmetric matrix, and the diagonal of its Cholesky factor.

    Only the lower triangle is read, and the argument is overwritten. Both diagonals are NaN if the
    matrix is not positive definite.
    """
    from scipy.linalg import lapack

    if not len(lower):
        return lower, np.empty(0)
    # The transpose is in Fortran's order, so LAPACK needs no copy. It zeroes the other triangle.
    factor, failed = lapack.dpotrf(lower.T, overwrite_a=True)
    pivots = factor.diagonal() * (np.nan if failed else 1)
    triangle = lapack.dpotri(factor, overwrite_c=True)[0].T
    inverse = triangle + triangle.T
    np.fill_diagonal(inverse, triangle.diagonal() + 0 * pivots)  # 0 × NaN passes a failure on
    return inverse, pivots


def _sum_by_index(indexes: Array, values: Array, count: int) -> Array:
    """Return the sum of the values that have each index, shape (count,)."""
    return np.bincount(indexes.ravel(), values.ravel(), count).astype(float, copy=False)


class Posterior:
    """The Gaussian posterior of a piece's effects u, in the notation of the module's docstring.

    `a`, (effects, rows), has the nonzero entries of each row's aᵢ, and `precision`, (rows,), has τ.

    Attributes:
        piece: The rows, and the indexes of their effects.
        roots: Each group's block of R, shape (groups, first, first).
        whitened_a: R times the largest grouping's part of `a`, shape (first, rows).
        other_a: The rest of `a`, shape (effects − first, rows).
        coupling: F at the cells, for each effect of the largest grouping, shape (first, cells).
        schur_inverse: S⁻¹, shape (others, others).
        log_determinant: log det P, or NaN if S is not positive definite.
    """

    def __init__(self, piece: Piece, a: Array, precision: Array) -> None:
        first, others = piece.first, piece.others
        codes = piece.codes[0]
        self.piece = piece
        self.other_a = a[first:]

        blocks = np.tile(np.eye(first), (piece.groups, 1, 1))  # of A
        for i, j in product(range(first), repeat=2):
            blocks[:, i, j] += _sum_by_index(codes, precision * a[i] * a[j], piece.groups)
        self.roots = blocks**-0.5 if first == 1 else np.linalg.inv(np.linalg.cholesky(blocks))
        self.whitened_a = np.einsum("nij,jn->in", self.roots[codes], a[:first])

        weighted_a = precision * self.other_a
        cell_count = len(piece.cell_groups)
        self.coupling = np.array(
            [_sum_by_index(piece.cells, each * weighted_a, cell_count) for each in self.whitened_a]
        )

        flat_indexes = piece.places[:, None] * others + piece.places
        schur = _sum_by_index(flat_indexes, weighted_a[:, None] * self.other_a, others**2)
        schur = schur.reshape(others, others)
        schur[np.diag_indices(others)] += 1  # the prior's precision, which completes D
        for by_cell in self.coupling:
            piece.subtract_gram(by_cell, schur)
        self.schur_inverse, pivots = _invert(schur)

        log_determinant_of_roots = np.log(np.einsum("gii->gi", self.roots)).sum()
        self.log_determinant = 2 * float(np.log(pivots).sum() - log_determinant_of_roots)

    def _eliminate(self, pulls: Array) -> tuple[Array, Array]:
        """Do the forward substitution for the right side r = Σ aᵢ × pullsᵢ.

        With r₁ for the largest grouping's part of r and r₂ for the rest, return Rr₁, shape (first,
        groups), and r₂ − FᵀRr₁, shape (others,).
        """
        piece = self.piece
        whitened = np.array(
            [_sum_by_index(piece.codes[0], each * pulls, piece.groups) for each in self.whitened_a]
        )
        of_others = _sum_by_index(piece.places, self.other_a * pulls, piece.others)
        by_cell = (whitened[:, piece.cell_groups] * self.coupling).sum(axis=0)
        return whitened, of_others - _sum_by_index(piece.cell_places, by_cell, piece.others)

    def compute_means(self, pulls: Array) -> Array:
        """Return the posterior means of each row's effects, shape (effects, rows).

        `pulls`, (rows,), has each row's precision times its measurement. The means solve Pu = r,
        so u₂ = S⁻¹(r₂ − FᵀRr₁), and then u₁ = Rᵀ(Rr₁ − Fu₂).
        """
        piece = self.piece
        whitened, reduced = self._eliminate(pulls)
        other_means = self.schur_inverse @ reduced
        by_cell = self.coupling * other_means[piece.cell_places]
        whitened -= [_sum_by_index(piece.cell_groups, values, piece.groups) for values in by_cell]
        first_means = np.einsum("gij,ig->jg", self.roots, whitened)
        return np.vstack([first_means[:, piece.codes[0]], other_means[piece.places]])

    def explain(self, pulls: Array) -> Array:
        """Return rᵀP⁻¹r′ for every pair of the right sides r and r′ that the rows of `pulls` give.

        `pulls` is (sides, rows) and the result is (sides, sides). After the forward substitution,
        the metric is the identity for the largest grouping and S⁻¹ for the other effects.
        """
        eliminated = [self._eliminate(side) for side in pulls]
        whitened = np.array([part for part, _ in eliminated]).reshape(len(eliminated), -1)
        reduced = np.array([part for _, part in eliminated])
        return np.asarray(whitened @ whitened.T + reduced @ self.schur_inverse @ reduced.T)

    def compute_covariances(self) -> Array:
        """Return the posterior covariance of each row's effects, shape (effects, effects, rows).

        These are entries of P⁻¹. A row's effects meet only in cells, so FS⁻¹ is needed only there.
        """
        piece = self.piece
        first = piece.first
        solved = np.array(  # FS⁻¹, shape (first, cells)
            [piece.multiply_at_cells(by_cell, self.schur_inverse) for by_cell in self.coupling]
        )
        middle = np.tile(np.eye(first), (piece.groups, 1, 1))  # each group's block of I + FS⁻¹Fᵀ
        for i, j in product(range(first), repeat=2):
            by_cell = solved[i] * self.coupling[j]
            middle[:, i, j] += _sum_by_index(piece.cell_groups, by_cell, piece.groups)
        within_groups = np.einsum("gia,gij,gjb->abg", self.roots, middle, self.roots)
        crossed = -np.einsum("cia,ic->ac", self.roots[piece.cell_groups], solved)[:, piece.cells]

        covariances = np.empty((len(piece.z), *piece.z.shape))
        covariances[:first, :first] = within_groups[..., piece.codes[0]]
        covariances[:first, first:] = crossed
        covariances[first:, :first] = crossed.swapaxes(0, 1)
        covariances[first:, first:] = self.schur_inverse[piece.places[:, None], piece.places]
        return covariances
