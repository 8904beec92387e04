"""A compressed sparse row matrix in the form that the kernels read."""

from typing import Any, NamedTuple

import numpy as np

from logitkit.engine.linalg import Array


class Csr(NamedTuple):
    """Row i stores `values[starts[i]:starts[i + 1]]`, in the columns that `indices` has there.

    Attributes:
        starts: Where each row's entries start, and then where the last ends, shape (rows + 1,).
        indices: Each entry's column, shape (entries,).
        values: Each entry's value, shape (entries,).
        width: The number of columns.
    """

    starts: Array
    indices: Array
    values: Array
    width: int

    @classmethod
    def of(cls, sparse: Any) -> "Csr":
        """Return the arrays of a SciPy matrix whose indices are known to be in range."""
        arrays = (sparse.indptr, sparse.indices, sparse.data)
        starts, indices, values = (np.require(each, requirements=["C", "A"]) for each in arrays)
        return cls(starts, indices, values, sparse.shape[1])

    def take(self, rows: slice) -> "Csr":
        """Return a slice of consecutive rows, without a copy."""
        return self._replace(starts=self.starts[rows.start : rows.stop + 1])

    def has_shape(self, rows: int, columns: int) -> bool:
        """Return whether it is rows × columns, and stores as many values as its rows claim."""
        has_entries = len(self.values) == len(self.indices) >= self.starts[-1]
        return bool(has_entries and (len(self.starts) - 1, self.width) == (rows, columns))
