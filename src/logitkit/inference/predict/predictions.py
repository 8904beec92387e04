"""Predictions as a table or a file: the input's columns as they were, then the new ones."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import pyarrow as pa

from logitkit import progress
from logitkit.engine.blocks.source import merge
from logitkit.errors import InputError, format_count
from logitkit.inference.predict.new_rows import NewRows
from logitkit.inference.predict.scorer import Scorer
from logitkit.model.checks import FlagCounts
from logitkit.tables.io.cells import Cells, Part
from logitkit.tables.io.writing import format_csv_header, format_csv_rows


@dataclass
class Predictions:
    """With `echo` the input's columns come first. It counts the rows and flags as they pass."""

    scorer: Scorer
    new: NewRows
    echo: bool
    rows: int = 0
    flags: FlagCounts = field(default_factory=lambda: FlagCounts.of([]))

    def _results(self, finish: Any) -> Iterator[tuple[list[str], Any]]:
        names = self.new.input.names[len(self.new.input.features) :] if self.echo else []
        work = partial(_predict, self.scorer, self.new.typed, names, finish)
        with progress.stage("scoring"):
            for columns, result, rows, flags in self.new.parts.each(work):
                self.rows, self.flags = self.rows + rows, merge(self.flags, flags)
                yield columns, result

    def tables(self) -> Iterator[Any]:
        first = None
        for _, table in self._results(partial(_decode, self.scorer.equation.outcome.label_type)):
            first = first or table.schema
            try:
                yield table.cast(first)
            except (pa.ArrowException, ValueError) as error:
                raise InputError(
                    f"The parts' columns differ in type ({error}). Write CSV."
                ) from None

    def write_csv(self, stream: IO[bytes]) -> None:
        for k, (columns, rows) in enumerate(self._results(format_csv_rows)):
            stream.write(b"" if k else format_csv_header(columns))
            stream.write(rows)

    def write_parquet(self, stream: IO[bytes]) -> None:
        from pyarrow.parquet import ParquetWriter

        with ExitStack() as stack:
            writer = None
            for table in self.tables():
                writer = writer or stack.enter_context(ParquetWriter(stream, table.schema))
                writer.write_table(table)

    @property
    def message(self) -> list[str]:
        return [
            f"Read {format_count(self.rows, 'row')}.",
            *self.new.input.notes,
            *self.flags.sentences(),
        ]


def _predict(
    scorer: Scorer, typed: Any, names: Sequence[str], finish: Any, part: Part
) -> tuple[list[str], Any, int, FlagCounts]:
    added, flags = scorer.columns(typed(part))
    originals = (
        {}
        if part.original is None
        else dict(zip(part.columns, part.original.columns, strict=False))
    )
    columns, plain = {}, set()
    for name in names:
        cells, free = part.columns[name], name
        while free in added or (free != name and free in names):
            free = f"input_{free}"
        columns[free] = originals[name] if originals else _keep_as_written(cells)
        if cells.numbers is not None and cells.text is not None and not (originals or cells.kind):
            plain.add(free)
    table = pa.table(columns | added)
    return table.column_names, finish(table, plain), len(table), flags


def _keep_as_written(cells: Cells) -> Any:
    if cells.numbers is not None:
        return pa.array(cells.numbers, mask=cells.gaps()) if cells.text is None else cells.text
    codes, words = cells.distinct()
    return pa.DictionaryArray.from_arrays(codes.astype("int32"), words)


def _decode(label_type: str, table: Any, plain: set[str]) -> Any:
    """Return the table without dictionaries, and with predictions of the labels' own type."""
    kinds = {
        column.name: column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        for column in table.schema
    }
    typed = {"integer": pa.int64(), "float": pa.float64(), "boolean": pa.bool_()}
    table = table.cast(pa.schema(kinds.items()))
    kinds["prediction"] = typed.get(label_type, kinds["prediction"])
    return table.cast(pa.schema(kinds.items()))
