"""The table that users get: Arrow's, which shows as a table in a console and in a notebook."""

from collections.abc import Iterator
from typing import Any

from logitkit.document import Grid, Section, format_text
from logitkit.errors import format_count
from logitkit.output.report import page

_WHOLE, _ENDS = 40, 5  # rows that are shown whole, and else at each end


class Table:
    """It has every method of a `pyarrow.Table`, such as `to_pandas`. `pyarrow.table(t)` and
    `polars.DataFrame(t)` take it without a copy."""

    def __init__(self, arrow: Any, index: Any = None) -> None:
        self.arrow, self._index = arrow, index

    @classmethod
    def of_records(cls, records: list[dict[str, Any]]) -> "Table":
        """Return the table that has a row for each record."""
        return cls(_build_arrow_table(records))

    def to_pandas(self, *arguments: Any, **keywords: Any) -> Any:
        """Return a pandas frame. Predictions for the rows of a pandas frame keep its index."""
        frame = self.arrow.to_pandas(*arguments, **keywords)
        return frame if self._index is None else frame.set_axis(self._index)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "arrow":
            raise AttributeError(name)
        return getattr(self.arrow, name)

    def __dir__(self) -> list[str]:
        return [name for name in dir(self.arrow) if not name.startswith("_")]

    def __len__(self) -> int:
        return len(self.arrow)

    def __getitem__(self, key: Any) -> Any:
        """Return a column by its name or place, or a table of a slice of the rows."""
        if not isinstance(key, slice):
            return self.arrow[key]
        return Table(self.arrow[key], None if self._index is None else self._index[key])

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self.arrow.columns))

    def __eq__(self, other: object) -> bool:
        return bool(self.arrow == getattr(other, "arrow", other))

    def equals(self, other: Any, check_metadata: bool = False) -> bool:
        return bool(self.arrow.equals(getattr(other, "arrow", other), check_metadata))

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self.arrow.__arrow_c_stream__(requested_schema)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.arrow.__array__(dtype, copy)

    def _describe(self) -> list[Section]:
        count, names = len(self), self.arrow.column_names
        is_cut = count > _WHOLE
        at = [*range(_ENDS), *range(count - _ENDS, count)] if is_cut else list(range(count))
        columns = [[column[k].as_py() for k in at] for column in self.arrow.columns]
        cells = [list(map(_format_cell, row)) for row in zip(*columns, strict=True)]
        if not (columns and all(isinstance(value, str) for value in columns[0])):
            names, cells = ["", *names], [[str(k), *row] for k, row in zip(at, cells, strict=True)]
        cells[_ENDS:_ENDS] = [["…"] * len(names)] * is_cut
        size = [f"{format_count(count, 'row')}."] * (is_cut or not count)
        return [Section("", [Grid(names, cells), *size])]

    def __repr__(self) -> str:
        return format_text(self._describe()).rstrip("\n")

    def _repr_html_(self) -> str:
        return page.render_fragment(self._describe())


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return "" if value is None else str(value)


def format_csv(table: Any) -> bytes:
    """Return an Arrow table as the content of a CSV file."""
    from logitkit.tables.io.writing import format_csv_header, format_csv_rows

    return format_csv_header(table.column_names) + bytes(format_csv_rows(table))


def _build_arrow_table(records: list[dict[str, Any]]) -> Any:
    """Return the records as a table, in which an interval becomes two columns."""
    import pyarrow as pa

    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        values = [record.get(name) for record in records]
        if name == "ci" or name.endswith("_ci"):
            for side, end in enumerate(("low", "high")):
                columns[f"{name}_{end}"] = pa.array([v and v[side] for v in values], "float64")
        else:
            columns[name] = pa.array(values, "float64" if all(v is None for v in values) else None)
    return pa.table(columns)
