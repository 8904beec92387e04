"""Multiple imputation: fit again to each of several completed tables, and pool what is found."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np

from logitkit import limits, progress
from logitkit.engine.blocks.memory import Memory
from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, quote
from logitkit.features.imputation.chained import Analysed, Chain
from logitkit.features.imputation.cluster_level import Clusters
from logitkit.features.imputation.pooling import (
    average_estimates,
    compute_missing_information,
    pool_estimates,
    pool_findings,
)
from logitkit.inference.examination import Findings
from logitkit.inference.resampling.folds import find_copies_column
from logitkit.inference.resampling.validation import Refit
from logitkit.messages import option
from logitkit.model.equation import Equation, Scored
from logitkit.model.fitting.equation import build_equation
from logitkit.model.fitting.maximum_likelihood import fit_maximum_likelihood
from logitkit.model.formula.terms import Design
from logitkit.model.formula.units import find_incomplete_rows, format_ids, hash_units
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import Category
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training, learn_model
from logitkit.model.results import Imputation
from logitkit.options import Method
from logitkit.tables.table import Labels, Table

_FEWEST = 20  # imputations by default; there is then one for each percent of missing information
_FEW = 10  # in a fold or a resample


class Imputations:
    """The completed tables share one design, learned from the values that are there."""

    def __init__(self, dataset: Dataset, method: Method) -> None:
        if (
            not isinstance(dataset.tables, Memory)
            or dataset.tables.parts[0].numbers.sparse is not None
        ):
            raise InputError(
                f"{option('missing', 'multiple')} needs a dense table that fits in this machine's "
                f"memory. Give a larger {option('memory')}, or leave it out."
            )
        self.dataset, self.method = dataset, method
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
        self.chain = self._build_chain()
        self.first = self._complete(0)

    def _build_chain(self) -> Chain:
        plan, design, join = self.dataset.plan, self.design, partial(_join, self.source)
        values = {name: join(partial(_read_column, design, name)) for name in design.variables}
        levels = {
            name: len(variable.levels) if isinstance(variable, Category) else 2 * variable.binary
            for name, variable in design.variables.items()
        }
        for name in plan.features.auxiliary_columns:
            values[name], levels[name] = _read_auxiliary(self.source, name)
        offset, weights = (
            join(partial(Table.number, name=name)) if name else None
            for name in (plan.features.offset, plan.sampling.sampling_weights)
        )
        y = join(self.dataset.outcome.codes)
        model = Analysed(design, self.response, y, offset)
        if not plan.sampling.id_columns:
            return Chain(values, levels, len(y), model, weights)
        clusters = _number_clusters(
            join(lambda table: np.asarray(hash_units(table, plan.sampling)))
        )
        cluster_level = tuple(
            name for name, x in values.items() if np.isnan(x).any() and clusters.owns(x)
        )
        values |= {name: clusters.carry_over(values[name]) for name in cluster_level}
        return Chain(values, levels, len(y), model, weights, clusters.of_rows, cluster_level)

    def _complete(self, k: int) -> Training:
        values, start, tables = self.chain.draw(np.random.default_rng([self.method.seed, k])), 0, []
        for table in self.source.parts:
            rows, start = slice(start, start + len(table)), start + len(table)
            tables.append(_fill_table(self.design, table, {n: values[n][rows] for n in self.gaps}))
        dataset = replace(self.dataset, tables=Memory(tables, self.source.runner))
        return Training.on(dataset, int(self.method.degree), self.design, self.response, self.notes)

    def pooled(self, examine: Callable[[Training], Findings], count: int | None) -> Findings:
        """Return the findings pooled over `count` imputations; by default, as many as the missing
        information calls for."""
        each, rows, gaps = [examine(self.first)], self.chain.training, self.gaps
        if not gaps:
            return each[0]

        def extend(count: int) -> None:
            for k in range(len(each), count):
                with progress.stage(f"imputation {k + 1} of {count}", k / count):
                    each.append(_release_row_data(examine(self._complete(k))))

        extend(count or _FEWEST)
        if count is None:
            pilot = compute_missing_information(
                pool_estimates([e.estimate for e in each], rows), gaps
            )
            extend(ceil(100 * max(variable.fmi or 0 for variable in pilot)))
        whole, auxiliary = pool_findings(each, rows), self.dataset.plan.features.auxiliary_columns
        variables = compute_missing_information(whole.estimate, gaps)
        how = Imputation(
            count=len(each),
            cycles=self.chain.cycles,
            compatible=self.chain.compatible,
            variables=variables,
            auxiliary=auxiliary,
            cluster_level=list(self.chain.cluster_level),
        )
        return whole._replace(imputation=how)

    def refit(self) -> Refit:
        """Return the mean of the fits to a few completed tables, for a fold or a resample."""
        count = min(self.dataset.plan.features.imputations or _FEW, _FEW) if self.gaps else 1
        trainings = (self._complete(k) if k else self.first for k in range(count))
        estimate = average_estimates(
            [fit_maximum_likelihood(each, self.method, covariance=False)[0] for each in trainings]
        )
        return Refit(build_equation(self.first, estimate), estimate, self.score)

    def score(self, equation: Equation, table: Table) -> Scored:
        """Return rows' mean log-odds over a few imputations. Those are learned from the training
        rows and from the model's variables alone, so that a row's outcome cannot leak into them."""
        names, training = self.design.variables, self.chain.training
        held_out = {name: _read_column(self.design, name, table) for name in names}
        missing = [name for name in names if np.isnan(held_out[name]).any()]
        if not missing:
            return equation.score(table)
        for name in set(missing).intersection(self.chain.cluster_level):
            keys = np.asarray(hash_units(table, self.dataset.plan.sampling))
            held_out[name] = _number_clusters(keys).carry_over(held_out[name])
        values = {name: np.append(self.chain.values[name], held_out[name]) for name in names}
        chain = Chain(values, {name: self.chain.levels[name] for name in names}, training)
        random = np.random.default_rng([self.method.seed, len(table), training])
        total, counts = np.zeros((self.response.predictors, len(table))), np.zeros(len(table))
        for _ in range(_FEW):
            drawn = chain.draw(random)
            filled = _fill_table(self.design, table, {n: drawn[n][training:] for n in missing})
            scored = equation.score(filled)
            total[:, scored.fine] += scored.z
            counts += scored.fine
        return scored._replace(z=total[:, scored.fine] / counts[scored.fine])


def _join(tables: Source[Table], column: Callable[[Table], Array]) -> Array:
    return np.concatenate(list(tables.each(column)))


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


def _release_row_data(findings: Findings) -> Findings:
    """Return the findings without what holds rows, so that memory does not grow."""
    return findings._replace(
        optimum=None,
        seen=findings.seen._replace(scores=None, sample=[], watched=[]),
        crude={name: (estimate, None) for name, (estimate, _) in findings.crude.items()},
    )
