"""The sample described by its classes, variable by variable: a paper's first table."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from logitkit import limits, progress
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.errors import InputError
from logitkit.inference.conclusion import count_rows
from logitkit.model.formula.axes import find_axes
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.terms import Design, Factor
from logitkit.model.formula.units import find_incomplete_rows
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import Category, Variable
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.record import keep_finite
from logitkit.model.results import Rows
from logitkit.options import Sampling
from logitkit.tables.table import Table

# The classes' weights by value, and then their people if those differ; and the people with none.
_Sums = tuple[Histogram, Array]


class Described(NamedTuple):
    """A variable, in a column for each class and one for all. With `levels`, `figures` counts the
    people at each, and `shares` is weighted. Else it has the mean, the standard deviation and the
    three quartiles."""

    name: str
    levels: list[str] | None
    figures: Array
    shares: Array | None
    gaps: Array
    dated: bool
    smd: float | None  # the standardised difference between the classes


class Baseline(NamedTuple):
    """The sample, in the `groups` of the column `by`, if any. `people` counts each, then all."""

    by: str | None
    groups: list[str]
    people: Array
    variables: list[Described]
    rows: Rows
    where: str | None
    sampling_weights: str | None
    labels: dict[str, str]
    notes: list[str]


class _Quantity(NamedTuple):
    """What a part of the table describes: a variable, or a `factor` that is derived from some."""

    name: str
    levels: list[str] | None
    factor: Factor | None = None
    is_date: bool = False

    @classmethod
    def of_variable(cls, variable: Variable) -> "_Quantity":
        """Return a variable as it stands."""
        if isinstance(variable, Category):
            return cls(variable.name, variable.levels)
        levels = ["0", "1"] if variable.binary else None
        return cls(variable.name, levels, None, variable.type.kind == "date")

    @np.errstate(all="ignore")
    def evaluate(self, table: Table, variables: Mapping[str, Variable]) -> tuple[Array, Array]:
        """Return each row's value or its level's code, and whether it is missing."""
        values, factor = Values.of(table), self.factor
        if factor is None:
            own = variables[self.name]
            x = values.codes(own) if isinstance(own, Category) else table.number(self.name)
            return x, find_incomplete_rows(table, [self.name])
        x = (
            values.coded(factor, variables)
            if factor.has_levels
            else factor.columns(variables, values)[0]
        )
        return x, find_incomplete_rows(table, factor.variables) & (factor.gap_band is None)


def describe_baseline(dataset: Dataset, design: Design, labels: dict[str, str]) -> Baseline:
    """Return each variable's distribution by class and then overall, in the rows used and before
    any imputation."""
    if not design.variables:
        raise InputError("There is no variable to describe.")
    if len(design.variables) > limits.EFFECTS:
        raise InputError(f"Up to {limits.EFFECTS:,} variables can be described. Name fewer.")
    shown = _choose_quantities(design, dataset.plan.features.only_describes)
    with progress.stage("describing"):
        totals, sums = dataset.tables.reduce(
            partial(
                _sum_table,
                dataset.outcome,
                dataset.plan.sampling,
                dataset.weight_scale,
                design,
                shown,
                not dataset.tables.in_memory,
            )
        )
    rows = [
        _describe_variable(each.name, each.levels, *own, each.is_date)
        for each, own in zip(shown, sums.values(), strict=True)
    ]
    (by, groups), plan = _name_groups(dataset), dataset.plan
    notes = [f"Left out {name} ({why})." for name, why in dataset.left_out.items()]
    return Baseline(
        by, groups, np.append(totals[: len(groups)], totals.sum()), rows, count_rows(dataset),
        plan.features.where, plan.sampling.sampling_weights, labels, notes,
    )  # fmt: skip


def _choose_quantities(design: Design, as_written: bool) -> list[_Quantity]:
    """Return a model's variables, each with what is derived from it; or just the terms
    `as_written`."""
    shown = {name: {name: _Quantity.of_variable(each)} for name, each in design.variables.items()}
    plain = set(design.variables if design.plain else ())
    for factor in (f for f in design.factors if f.kind != "gap"):
        axis, *_ = find_axes(Design(design.variables, [(factor,)])).values()
        is_transformed = factor.kind == "log" or (factor.expression and factor.kind == "value")
        if not axis.variable:
            shown[factor.variable][axis.key] = _Quantity(axis.name, axis.levels, factor)
        elif as_written and is_transformed:
            name = factor.label if factor.kind == "log" else factor.subject
            shown[factor.variable][name] = _Quantity(name, None, factor)
        else:
            plain.add(factor.variable)
    for name in shown.keys() - plain if as_written else ():
        del shown[name][name]
    return [each for own in shown.values() for each in own.values()]


def _name_groups(dataset: Dataset) -> tuple[str | None, list[str]]:
    name, classes = dataset.plan.target, dataset.outcome.classes
    tree = dataset.recoding.computed.get(name)
    if not classes[1:]:
        return None, []
    if dataset.outcome.trials or (tree and tree.is_condition):
        answers = ["yes", "no"] if classes == ["1", "0"] else ["no", "yes"]
        return tree.text if tree else name, answers
    return name, classes


def _sum_table(
    outcome: Outcome,
    sampling: Sampling,
    scale: float,
    design: Design,
    shown: list[_Quantity],
    bounded: bool,
    table: Table,
) -> tuple[Array, dict[int, _Sums]]:
    rows, y, weights = outcome.observed(table, sampling.weights, scale)
    sides = np.arange(len(outcome.classes))[:, None] == y
    by_class = people = sides if weights is None else sides * weights
    if sampling.sampling_weights:
        copies = outcome.observed(table, sampling.frequency_weights)[2]
        by_class = np.vstack([by_class, people := sides * (1.0 if copies is None else copies)])

    def of(values: Array, gaps: Array) -> _Sums:
        x, gaps = values[rows] * 1.0, gaps[rows]
        known = ~gaps if gaps.any() else slice(None)
        return Histogram.of(x[known], by_class[:, known], bounded), people[:, gaps].sum(
            axis=1, dtype=float
        )

    sums = {k: of(*each.evaluate(table, design.variables)) for k, each in enumerate(shown)}
    return people.sum(axis=1, dtype=float), sums


@np.errstate(divide="ignore", invalid="ignore")
def _describe_variable(
    name: str, levels: list[str] | None, ranks: Histogram, gaps: Array, dated: bool
) -> Described:
    values, both = ranks.bins
    first = int(len(gaps) == 1)  # one class is all the rows
    weights, people = (
        np.vstack([half, half.sum(axis=0)])[first:]
        for half in (both[: len(gaps)], both[-len(gaps) :])
    )
    gaps = np.append(gaps, gaps.sum())[first:]
    if levels is None:
        figures = np.array(
            [
                _summarise_numbers(values, w, n)
                for w, n in zip(weights, people.sum(axis=1), strict=True)
            ]
        ).T
        smd = _average_pairs(_compare_means, list(figures[:2, :-1].T))
        return Described(name, None, figures, None, gaps, dated, smd)
    shares = weights / weights.sum(axis=1, keepdims=True)
    smd = _average_pairs(_compare_shares, list(shares[:-1]))
    return Described(name, [levels[int(k)] for k in values], people.T, shares.T, gaps, dated, smd)


def _average_pairs(compare: Callable[[Array, Array], float], groups: list[Array]) -> float | None:
    """Return the standardised difference of two groups; or of more, the mean size of the pairs'."""
    differences = [compare(*pair) for pair in combinations(groups, 2)]
    if not differences:
        return None
    return keep_finite(differences[0] if len(groups) == 2 else float(np.abs(differences).mean()))


def _compare_means(first: Array, second: Array) -> float:
    """Return the standardised difference (Austin, 2009), from each group's mean and SD."""
    (first_mean, first_sd), (second_mean, second_sd) = first, second
    return float((second_mean - first_mean) / np.sqrt((first_sd**2 + second_sd**2) / 2))


def _compare_shares(first: Array, second: Array) -> float:
    """Return Yang and Dalton's (2012) standardised difference, from each group's share of each
    level. For two levels it has the sign of the difference at the second.

    It is the Mahalanobis distance under the mean of the two multinomial covariances. With m for the
    mean shares and d for their difference, that covariance is diag(m) − mmᵀ − ddᵀ/4. So by the
    Sherman–Morrison formula the squared distance is q / (1 − q/4), for q = Σ d²/m.
    """
    difference, mean = second - first, (first + second) / 2
    if len(mean) < 2 or np.count_nonzero(mean) < 2 or not (first * second > 0).any():
        return np.nan  # the variable does not vary, or the groups share no level
    pearson = np.sum(difference[mean > 0] ** 2 / mean[mean > 0])
    distance = float(np.sqrt(pearson / (1 - pearson / 4)))
    return -distance if len(mean) == 2 and difference[1] < 0 else distance


def _summarise_numbers(values: Array, weights: Array, people: float) -> Array:
    """Return the mean, the standard deviation and the quartiles.

    The weights are scaled to add up to the group's count of `people`, so that the scale of sampling
    weights changes nothing. The variance is then that of R's survey::svyvar.
    """
    values, weights = values[weights > 0], weights[weights > 0]
    if not len(values):
        return np.full(5, np.nan)
    weights = weights * (people / weights.sum())
    mean = np.average(values, weights=weights)
    sd = np.sqrt(weights @ (values - mean) ** 2 / (people - 1))
    quartiles = Histogram.of(values, weights[None], False).quantiles(np.array([0.25, 0.5, 0.75]))
    return np.array([mean, sd, *quartiles])
