"""The completed tables of multiple imputation, and the scoring of held-out rows with gaps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from logitkit import limits
from logitkit.engine.blocks.memory import Memory
from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, quote
from logitkit.features.imputation.chained import Analysed, Chain
from logitkit.features.imputation.cluster_level import Clusters
from logitkit.features.imputation.options import ImputationOptions
from logitkit.inference.resampling.folds import find_copies_column
from logitkit.messages import option
from logitkit.model.equation import Equation, Scored
from logitkit.model.formula.terms import Design
from logitkit.model.formula.units import find_incomplete_rows, format_ids, hash_grouping, hash_units
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import Category
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training, learn_model
from logitkit.options import Method, Sampling
from logitkit.tables.table import Labels, Table

FEW_IMPUTATIONS = 10  # of a fold or a resample, and of the rows that judge its fit
Hasher = Callable[[Table], Array]  # gives the key of each row's cluster


class Imputations:
    """The completed tables share one design, learned from the values that are there."""

    def __init__(self, dataset: Dataset, method: Method, options: ImputationOptions) -> None:
        if (
            not isinstance(dataset.tables, Memory)
            or dataset.tables.parts[0].numbers.sparse is not None
        ):
            raise InputError(
                f"{option('missing', 'multiple')} needs a dense table that fits in this machine's "
                f"memory. Give a larger {option('memory')}, or leave it out."
            )
        self.dataset, self.method, self.options = dataset, method, options
        self.design, self.response, self.notes, _ = learn_model(dataset, method, int(method.degree))
        sampling, tables = dataset.plan.sampling, dataset.tables
        self.gaps = {
            name: count
            for name in self.design.variables
            if (
                count := int(
                    np.isnan(_join(tables, partial(_read_column, self.design, name))).sum()
                )
            )
        }
        self.source = _repeat_rows(tables, dataset) if sampling.frequency_weights else tables
        self.hashers: dict[str, Hasher] = {}  # of the clusters of each cluster-level variable
        self.chain = self._build_chain()
        self.first = self.complete(0)

    def _build_chain(self) -> Chain:
        plan, design, join = self.dataset.plan, self.design, partial(_join, self.source)
        values = {name: join(partial(_read_column, design, name)) for name in design.variables}
        levels = {
            name: len(variable.levels) if isinstance(variable, Category) else 2 * variable.binary
            for name, variable in design.variables.items()
        }
        for name in self.options.role_columns:
            values[name], levels[name] = _read_auxiliary(self.source, name)
        offset, weights = (
            join(partial(Table.number, name=name)) if name else None
            for name in (plan.features.offset, plan.sampling.sampling_weights)
        )
        y = join(self.dataset.outcome.codes)
        model = Analysed(design, self.response, y, offset)
        if not plan.sampling.id_columns:
            return Chain(values, levels, len(y), model, weights)
        # Each way in which the rows are clustered, from the fewest clusters to the most.
        nestings = [(ids, _number_clusters(join(ids))) for ids in _list_hashers(plan.sampling)]
        nestings.sort(key=lambda pair: len(pair[1].sizes))
        cluster_level: dict[str, Clusters] = {}
        for hash_ids, clusters in nestings:
            for name, column in values.items():
                if name not in cluster_level and np.isnan(column).any() and clusters.owns(column):
                    cluster_level[name], self.hashers[name] = clusters, hash_ids
                    values[name] = clusters.carry_over(column)
        units = [clusters.of_rows for _, clusters in nestings]
        return Chain(values, levels, len(y), model, weights, units[-1], cluster_level)

    def complete(self, k: int) -> Training:
        """Return the rows with imputation number k in place of their missing values."""
        values, start, tables = self.chain.draw(np.random.default_rng([self.method.seed, k])), 0, []
        for table in self.source.parts:
            rows, start = slice(start, start + len(table)), start + len(table)
            tables.append(_fill_table(self.design, table, {n: values[n][rows] for n in self.gaps}))
        dataset = replace(self.dataset, tables=Memory(tables, self.source.runner))
        return Training.on(dataset, int(self.method.degree), self.design, self.response, self.notes)

    def score(self, equation: Equation, table: Table) -> Scored:
        """Return rows' mean log-odds over a few imputations. Those are learned from the training
        rows and from the model's variables alone, so that a row's outcome cannot leak into them."""
        names, training = self.design.variables, self.chain.training
        held_out = {name: _read_column(self.design, name, table) for name in names}
        missing = [name for name in names if np.isnan(held_out[name]).any()]
        if not missing:
            return equation.score(table)
        for name in set(missing).intersection(self.chain.cluster_level):
            keys = self.hashers[name](table)
            held_out[name] = _number_clusters(keys).carry_over(held_out[name])
        values = {name: np.append(self.chain.values[name], held_out[name]) for name in names}
        chain = Chain(values, {name: self.chain.levels[name] for name in names}, training)
        random = np.random.default_rng([self.method.seed, len(table), training])
        draws = []
        for _ in range(FEW_IMPUTATIONS):
            drawn = chain.draw(random)
            filled = _fill_table(self.design, table, {n: drawn[n][training:] for n in missing})
            draws.append(equation.score(filled))
        total, counts = np.zeros((len(draws[0].z), len(table))), np.zeros(len(table))
        for scored in draws:
            total[:, scored.fine] += scored.z
            counts += scored.fine
        return scored._replace(z=total[:, scored.fine] / counts[scored.fine])


def _join(tables: Source[Table], column: Callable[[Table], Array]) -> Array:
    return np.concatenate(list(tables.each(column)))


def _list_hashers(sampling: Sampling) -> list[Hasher]:
    """Return what gives each row's key in the survey's units, and in each grouping."""
    hashers: list[Hasher] = [
        partial(_hash_with, hash_grouping, columns) for columns in sampling.groupings
    ]
    if sampling.cluster or sampling.survey_strata:
        hashers.append(partial(_hash_with, hash_units, sampling))
    return hashers


def _hash_with(hash_ids: Callable[[Table, Any], Array | None], which: Any, table: Table) -> Array:
    return np.asarray(hash_ids(table, which))


def _number_clusters(keys: Array) -> Clusters:
    """Return the clusters in order of appearance, so that the spelling of ids changes no draw."""
    _, first_rows, of_rows = np.unique(keys, return_index=True, return_inverse=True)
    return Clusters(first_rows.argsort().argsort()[of_rows])


def _repeat_rows(tables: Memory[Table], dataset: Dataset) -> Memory[Table]:
    """Return a row for each copy that frequency weights count, as each needs its own imputation."""
    name = find_copies_column(tables, dataset.plan)
    if name is None or dataset.size > limits.IMPUTED_COPIES:
        raise InputError(
            f"{option('missing', 'multiple')} imputes each copy of a row, so frequency weights "
            f"must be whole numbers that add up to at most {limits.IMPUTED_COPIES:,}. For a "
            f"survey's weights, give {option('sampling_weights')}."
        )
    parts, start = [], 0
    for table in tables.parts:
        rows = table.take(np.arange(len(table)).repeat(table.number(name).astype(int)))
        lines, start = start + np.arange(len(rows)), start + len(rows)
        parts.append(replace(rows, others=rows.others | {name: np.ones(len(rows))}, lines=lines))
    return Memory(parts, tables.runner)


def _read_auxiliary(tables: Memory[Table], name: str) -> tuple[Array, int]:
    """Return a column's numbers or codes, with NaN for a missing value, and its count of levels."""
    if name in tables.parts[0].labels:
        words = _join(tables, lambda t: np.array(format_ids(t, [name], np.arange(len(t))), str))
        missing = _join(tables, partial(find_incomplete_rows, names=[name]))
        labels, codes = np.unique(np.char.lower(words[~missing]), return_inverse=True)
        values, levels = np.full(len(words), np.nan), len(labels)
        values[~missing] = codes
    else:
        values = _join(tables, partial(Table.number, name=name))
        levels = 2 * bool(np.isin(values[~np.isnan(values)], (0, 1)).all())
    if np.isnan(values).all() or 2 * levels > max(len(values), 4):
        what = "has a label for nearly every row" if levels > 2 else "is empty"
        raise InputError(
            f"The column {quote(name)} {what}, so leave it out of {option('auxiliary')}."
        )
    return values, levels


def _read_column(design: Design, name: str, table: Table) -> Array:
    if isinstance(variable := design.variables[name], Category):
        codes = Values.of(table).codes(variable)
        return np.where(codes < 0, np.nan, codes)
    return table.number(name)


def _fill_table(design: Design, table: Table, values: dict[str, Array]) -> Table:
    dense, labels = np.array(table.numbers.dense, float), dict(table.labels)
    for name, column in values.items():
        if isinstance(variable := design.variables[name], Category):
            labels[name] = Labels(
                column.astype(np.int32), variable.levels, np.zeros(len(variable.levels), bool)
            )
        else:
            dense[:, table.position[name]] = column
    return replace(table, numbers=replace(table.numbers, dense=dense), labels=labels)
