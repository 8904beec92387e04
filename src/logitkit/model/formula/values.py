"""The values of a design's variables, and the design matrix that its terms make from them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.model.formula.arithmetic import Arithmetic
from logitkit.model.formula.axes import Axis
from logitkit.model.formula.expressions import Expression
from logitkit.model.formula.terms import Design, Factor, Term
from logitkit.model.formula.variables import GAP, Category, Number, Variable
from logitkit.tables.io.names import find_positions
from logitkit.tables.table import Table

FEW = 4  # columns of levels, up to which they are cheaper to write out than to keep as codes


def _compare_real_parts(compare: Callable[..., Any]) -> Callable[..., Any]:
    """Return the comparison, applied to the real parts of its operands."""
    return lambda a, b: compare(np.real(a), np.real(b))


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": lambda x: np.sqrt(np.where((np.real(x) == 0) & (x != 0), np.nan, x)),  # no slope at 0
    "Abs": lambda x: np.sign(np.real(x)) * x,
    "Where": np.where,
    "Less": _compare_real_parts(np.less),
    "LessOrEqual": _compare_real_parts(np.less_equal),
    "Greater": _compare_real_parts(np.greater),
    "GreaterOrEqual": _compare_real_parts(np.greater_equal),
}


@dataclass(frozen=True)
class Values(Arithmetic):
    """A table's values, some of which may be overridden by those `given`.

    `given` holds numbers or level codes, by a variable's name or by the label of an expression or
    of a binned factor. Numbers may be complex, which differentiates every kind of term by the
    complex-step method (Squire and Trapp, 1998).
    """

    rows: int
    table: Table | None = None
    given: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table) -> Self:
        """Return a table's values, with none overridden."""
        return cls(len(table), table)

    def setting(self, name: str, value: Any) -> Self:
        """Return a copy in which `name` has this value: a scalar, or one for each row."""
        return replace(self, given=self.given | {name: value})

    def codes(self, variable: Category) -> Array:
        """Return each row's level code, shape (rows,); negative where it has no level."""
        if self.table is None or variable.name in self.given:
            return np.broadcast_to(np.asarray(self.given[variable.name], int), self.rows)
        return variable.codes(self.table.labels[variable.name])

    def number(self, variable: Number) -> Array:
        """Return a variable's values, shape (rows,), imputed if the variable has a `fill`."""
        if self.table is None or variable.name in self.given:
            return np.broadcast_to(self.given[variable.name], self.rows)
        values = self.table.number(variable.name)
        return (
            values if variable.fill is None else np.where(np.isnan(values), variable.fill, values)
        )

    def gap(self, variable: Number) -> Array:
        """Return the missing-value indicator, 0 or 1, shape (rows,)."""
        known = self.given.get(Factor(variable.name, "gap").label)
        if self.table is None or known is not None:
            return np.zeros(self.rows) + (0 if known is None else known)
        return np.asarray(np.isnan(self.table.number(variable.name)), float)

    def apply(self, name: str, *operands: Any) -> Any:
        """Return the result of an operation, computed by NumPy."""
        return _OPERATIONS[name](*operands)

    def by_level(self, category: Category, values: Sequence[float]) -> Array:
        """Return the entry of `values` for each row's level, or NaN if it has none: (rows,)."""
        return np.append(values, [np.nan, np.nan])[self.codes(category)]

    def by_code(
        self, factor: Factor, variables: Mapping[str, Variable], values: Sequence[float]
    ) -> Array:
        """Return the entry of `values` for each row's level or bin, or NaN: (rows,)."""
        return np.append(values, [np.nan, np.nan])[self.coded(factor, variables)]

    def is_among(self, x: Any, values: Collection[float]) -> Array:
        """Return 1 where x is one of the values, NaN where it is missing, and else 0."""
        return np.where(np.isnan(x), np.nan, np.isin(np.real(x), list(values)))

    @np.errstate(all="ignore")
    def computed(self, tree: Expression, variables: Mapping[str, Variable]) -> Array:
        """Return an expression's values, or those given for its label, shape (rows,)."""
        known = self.given.get(tree.label)
        return np.broadcast_to(
            super().computed(tree, variables) if known is None else known, self.rows
        )

    def along(self, axis: Axis, variables: Mapping[str, Variable]) -> Array:
        """Return each row's value on an axis, or its level's code, shape (rows,)."""
        if isinstance(axis.variable, Number):
            return self.number(axis.variable)
        if isinstance(axis.variable, Category):
            return self.codes(axis.variable)
        if axis.factor.has_levels:
            return np.asarray(self.coded(axis.factor, variables))
        return np.asarray(axis.factor.base(variables, self))

    @np.errstate(all="ignore")
    def coded(self, factor: Factor, variables: Mapping[str, Variable]) -> Array:
        """Return the code of each row's level or bin, shape (rows,); negative if it has none."""
        if factor.kind == "levels" and isinstance(category := variables[factor.variable], Category):
            return self.codes(category)
        if factor.label in self.given:
            return np.broadcast_to(np.asarray(self.given[factor.label], int), self.rows)
        x = np.real(factor.locate(variables, self))
        missing_code = GAP if factor.gap_band is None else factor.gap_band
        bands = factor.code_of(np.searchsorted(factor.edges, x, "right"))
        for code, band in factor.codes:
            bands[x == code] = band
        return np.where(np.isnan(x), missing_code, bands)


@np.errstate(all="ignore")
def build_columns(design: Design, values: Values, part: Callable[[Any], Any] = np.real) -> Columns:
    """Return the design matrix without the intercept, (rows, design.width − 1).

    If the table's numbers are that matrix already, they are not copied. `part` takes the real or
    the imaginary part of complex values.
    """
    table = values.table
    if design.plain and table is not None and not values.given:
        at = find_positions(table.position, design.variable_names)
        if isinstance(at, slice) or np.array_equal(at, np.arange(table.numbers.width)):
            return table.numbers
        return table.numbers.select(at)
    coded = [k for k, term in enumerate(design.terms) if _count_levels(design, term) > FEW]
    dense_at = np.setdiff1d(np.arange(1, design.width), design.columns_of(coded)) - 1
    dense = np.empty((len(dense_at), values.rows))
    indices, data, filled = [], [], 0
    for term, start, stop in zip(design.terms, design.starts, design.starts[1:], strict=False):
        entries = ((at, part(value)) for at, value in _iterate_entries(design, term, values))
        if (count := _count_levels(design, term)) > FEW:
            for at, value in entries:
                indices.append(at + (start - 1))
                data.append(value)
            continue
        term_columns = dense[filled : filled + stop - start]
        filled += len(term_columns)
        term_columns[:] = 0
        for at, value in entries:
            for j in range(len(term_columns)) if count else [at]:
                np.copyto(term_columns[j], value, where=at == j)
    if not indices:
        return Columns(dense.T)
    import scipy.sparse

    index_type = np.int32 if values.rows * len(indices) < 2**31 else np.int64
    pointers = np.arange(values.rows + 1, dtype=index_type) * len(indices)
    stored = (
        np.stack(data, axis=1, dtype=float).ravel(),
        np.stack(indices, axis=1).ravel(),
        pointers,
    )
    sparse = scipy.sparse.csr_array(stored, shape=(values.rows, design.width - 1))
    return Columns(dense.T, sparse, dense_at)


def _count_levels(design: Design, term: Term) -> int:
    """Return the number of combinations of levels that have columns; 0 for a numeric term."""
    widths = [f.width(design.variables[f.variable]) for f in term if f.coded]
    return int(np.prod(widths)) if widths else 0


def _iterate_entries(design: Design, term: Term, values: Values) -> Iterator[tuple[Any, Any]]:
    """Yield (column, value) for each product of the term's numeric columns.

    Columns count from the term's first. In a term with levels, each row has its own.
    """
    products: list[tuple[int, Any]] = [(0, None)]
    level: Any = 0
    stride = 1
    for factor in term:
        variable = design.variables[factor.variable]
        if factor.coded:
            codes = values.coded(factor, design.variables).astype(np.int32, copy=False)
            codes = codes - factor.skip
            level = level + np.maximum(codes, 0) * stride
            factor_columns = [codes >= 0]
        else:
            factor_columns = factor.columns(design.variables, values)
        products = [
            (at + j * stride, column if value is None else value * column)
            for j, column in enumerate(factor_columns)
            for at, value in products
        ]
        stride *= factor.width(variable)
    return ((level + at, value) for at, value in products)
