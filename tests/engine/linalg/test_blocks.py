"""One contract for every kind of matrix, against plain NumPy."""

import mpmath
import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit
from support import close, refused, with_ones

import logitkit
from logitkit.engine.linalg import kernels, sparse_kernels
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.csr import Csr
from logitkit.engine.linalg.histogram import BINS, Histogram
from logitkit.engine.linalg.matrix import Replaced
from logitkit.engine.linalg.sparse import SparseAndDense
from logitkit.tables.io.arrays import as_columns


def strided(values):
    return np.stack([values, values + 1], axis=-1)[..., 0]


def read_only(values):
    values = np.array(values)
    values.flags.writeable = False
    return values


def unaligned(values):
    return np.frombuffer(b"." + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


DENSE = {
    "small": np.array,
    "rows": np.array,
    "replaced": np.array,
    "columns": np.asfortranarray,
    "float32": np.float32,
    "strided": strided,
    "reversed": lambda values: values[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "broadcast": lambda values: np.broadcast_to(values[0], values.shape),
}
SPARSE = {
    "sparse": lambda *arrays: arrays,
    "sparse strided": lambda *arrays: map(strided, arrays),
    "sparse read-only": lambda *arrays: map(read_only, arrays),
    "sparse broadcast": lambda data, *rest: (np.broadcast_to(data[:1], data.shape), *rest),
    "sparse int64": lambda data, *rest: (data, *map(np.int64, rest)),
}


def stored(kind, values):
    """The columns, and the values that they hold."""
    if kind in DENSE:
        return Columns(dense := DENSE[kind](values), large=kind != "small"), np.array(dense, float)
    at = np.array([1, 4] if kind == "mixed" else [], int)
    sparse = scipy.sparse.csr_array(values * ~np.isin(np.arange(values.shape[1]), at))
    if kind == "sparse unsorted":
        return as_columns(sparse[:, ::-1]), values[:, ::-1]
    arrays = SPARSE.get(kind, SPARSE["sparse"])(sparse.data, sparse.indices, sparse.indptr)
    sparse.data, sparse.indices, sparse.indptr = arrays
    return Columns(values[:, at], sparse, at, large=True), values if len(at) else sparse.toarray()


@pytest.mark.parametrize("rows", [1, 67, 30_001])
@pytest.mark.parametrize("kind", [*DENSE, *SPARSE, "sparse unsorted", "mixed"])
def test_every_matrix_keeps_the_contract(kind, rows):
    rng = np.random.default_rng(rows)
    values = np.float32(rng.normal(size=(rows, 7)) * (rng.random((rows, 7)) < 0.5)).astype(float)
    (columns, values), scale, centre = stored(kind, values), rng.uniform(1, 2, 7), np.zeros(7)
    centre[columns.stored_densely] = 0.3
    x, plain = columns.matrix(centre, scale), with_ones((values - centre) / scale)
    if kind == "mixed":
        at = columns.dense_at
        dense = Columns(columns.dense, large=True).matrix(centre[at], scale[at])
        x = SparseAndDense(dense, np.append(0, at + 1), columns.sparse, scale)
    if kind == "replaced":
        x = Replaced(x, np.array([2, 5]), mixture := rng.normal(size=(2, 8)))
        plain[:, [2, 5]] = plain @ mixture.T
    c, near = np.cov(rng.normal(size=(8, 20))), {"rtol": 1e-9, "atol": 1e-9}
    single, rough = x.single(), {"rtol": 1e-4, "atol": 1e-5 * rows}
    for k in (1, 3, 31):
        b, w = rng.normal(size=(k, 8)) * (np.arange(8) != 3), strided(rng.random((k, rows)))
        grams = np.array([(plain.T * own) @ plain for own in w])
        close(x.times(b), b @ plain.T, **near)
        close(x.transposed_times(w), w @ plain, **near)
        close(x.grams(w), grams, **near)
        close(x.gram_diagonals(w), grams.diagonal(axis1=1, axis2=2), **near)
        close(single.times(np.float32(b)), b @ plain.T, 1e-4, 1e-4)
        close(single.transposed_times(np.float32(w)), w @ plain, **rough)
    close(single.gram_times(np.float32(w[:1]), np.float32(b[:1]))[0], grams[0] @ b[0], **rough)
    close(x.by_row().toarray(), plain, **near)
    close(x.quadratic(c), ((plain @ c) * plain).sum(axis=1), **near)
    close(x.array(slice(0, 5)), plain[:5], **near)
    if x.fuses:
        y, z = rng.integers(2, size=rows, dtype=np.uint8), plain @ b[0] + w[1]
        loss, gradient, _, _ = x.fused(b[0], y, w[0], w[1])
        close(loss, w[0] @ (np.logaddexp(0, z) - y * z), 1e-11)
        close(gradient, (w[0] * (expit(z) - y)) @ plain, **near)
    found, mean = columns.moments(w[0]), np.average(values, 0, w[0])
    close([found.low, found.high, found.mean], [values.min(0), values.max(0), mean], **near)
    close(found.squares, w[0] @ (values - mean) ** 2, **near)


def test_the_compiled_series_are_accurate_to_the_last_digits():
    z = np.concatenate([np.linspace(-700, 700, 201), np.random.default_rng(0).normal(0, 2, 200)])
    losses, residuals = np.empty((2, len(z)))
    kernels.sum_log_loss(z, np.ones(len(z), np.uint8), np.empty(0), losses, residuals)
    with mpmath.workdps(40):
        close(losses, [float(mpmath.log1p(mpmath.exp(-v))) for v in z], 1e-15)
        close(residuals, [float(-1 / (1 + mpmath.exp(v))) for v in z], 1e-15)


def test_a_bounded_histogram_is_small_accurate_and_blind_to_parts():
    values, shares = np.random.default_rng(0).lognormal(size=300_000), np.array([0.05, 0.5, 0.95])

    def of(parts, bounded):
        first, *rest = (
            Histogram.of(v, np.ones((1, len(v))), bounded) for v in np.array_split(values, parts)
        )
        for other in rest:
            first = first.merge(other)
        return first

    close(of(3, False).quantiles(shares), np.quantile(values, shares), 1e-14)
    coarse = of(7, True)
    assert len(coarse.bins[0]) <= BINS and (coarse.bins[0] == of(2, True).bins[0]).all()
    close(coarse.quantiles(shares), np.quantile(values, shares), 2.0 ** (coarse.dropped - 52))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("rows", [1, 66, 1025])
def test_what_lies_beside_a_matrix_in_memory_is_not_read(order, rows):
    around = np.full((rows + 8, 13), np.nan, order=order)
    around[:rows, :5] = x = np.random.default_rng(0).normal(size=(rows, 5))
    matrix = Columns(around[:rows, :5], large=True).matrix()
    gradient = matrix.fused(np.zeros(6), np.zeros(rows, np.uint8), None, None)[1]
    close(gradient[1:], x.sum(axis=0) / 2, 1e-12)


def test_a_kernel_refuses_arrays_that_do_not_fit():
    x, v = Csr.of(scipy.sparse.csr_array(np.ones((5, 3)))), np.ones((3, 2))
    for wrong, out in [
        (v[:2], np.zeros((5, 2))),
        (v, np.zeros((4, 2))),
        (np.float32(v), np.zeros((5, 2))),
        (v, strided(np.zeros((5, 2)))),
        (v, read_only(np.zeros((5, 2)))),
    ]:
        with pytest.raises(ValueError, match=r"do not fit|must be contiguous"):
            sparse_kernels.add_many_times(x, False, wrong, out)
    with pytest.raises(ValueError, match="do not fit"):
        kernels.sum_by_rows(np.ones(11), 3, np.zeros(3), np.ones(4), np.zeros((4, 3)))
    sparse_kernels.add_many_times(x, False, strided(v).astype(">f8"), out := np.zeros((5, 2)))
    assert (out == 3).all()


@pytest.mark.parametrize("kind", SPARSE)
def test_a_sparse_matrix_gets_the_same_fit_in_any_layout(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6_000, 20)) * (rng.random((6_000, 20)) < 0.3)
    (columns, x), y = stored(kind, x), rng.integers(3, size=6_000)
    close(logitkit.fit(columns.sparse, y=y).estimates, logitkit.fit(x, y=y).estimates, atol=1e-9)


@pytest.mark.parametrize("index", [-1, 3])
def test_a_sparse_index_out_of_range_is_refused(index):
    x = scipy.sparse.csr_array(np.ones((40, 3)))
    x.indices[7] = index
    refused("damaged", x, y=np.arange(40) % 2)
