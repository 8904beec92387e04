"""All that prediction needs, and the one place where rows are scored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.responses import RESPONSES, Response
from logitkit.engine.responses.binary import sigmoid
from logitkit.engine.responses.population_average import PopulationAverage
from logitkit.engine.responses.response import CumulativeLogit, Distribution
from logitkit.errors import format_list
from logitkit.model import checks
from logitkit.model.checks import Flag
from logitkit.model.formula.axes import list_names, name_levels
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.recoding import Recoding
from logitkit.model.formula.terms import Design
from logitkit.model.formula.units import find_incomplete_rows
from logitkit.model.formula.values import Values, build_columns
from logitkit.model.formula.variables import Variable
from logitkit.model.groupings import Grouping
from logitkit.options import Sampling, Scale
from logitkit.options.support import name_family, require
from logitkit.tables.table import Table
from logitkit.tables.types import ColumnType


class Scored(NamedTuple):
    """The `flags` on all the rows, and which are `fine` to score. The rest is of those alone.

    The `distribution` turns the linear predictors `z` into probabilities."""

    flags: list[Flag]
    fine: Array
    table: Table
    x: Columns
    z: Array
    distribution: Distribution


class Equation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`coefficients` is (predictors, the design's columns), and `means` has those columns' means.

    `columns` names the training table's, for new rows that come without names. `root` is a stack of
    arrays like `coefficients` whose outer products sum to their covariance; a variance formed from
    it is a sum of squares, which loses no digits. `ancillary_root` is its part for the
    `thresholds` and then the parameters of the `groupings`, `sds`. `part_means` has the
    means of the further columns that reasons need; a model of format 1 has none.
    """

    design: Design
    outcome: Outcome
    sampling: Sampling
    response_name: str
    coefficients: Array
    thresholds: Array
    sds: Array
    root: Array | None
    ancillary_root: Array | None
    means: Array
    part_means: Array | None = None
    columns: Sequence[str]
    written: dict[str, str] = {}  # a column's name in the training table, where it was tidied
    id_types: dict[str, ColumnType] = {}  # of the columns that name a row's group or set
    groupings: list[Grouping] = []
    recoding: Recoding = Recoding()  # of a target, trials or an offset that are expressions
    nominal: tuple[str, ...] = ()  # the variables that have a slope at each cut
    scale: Scale = Scale()  # of its scorecard

    @property
    def response(self) -> Response:
        return RESPONSES[self.response_name](len(self.classes), self.thresholds)

    @property
    def loadings(self) -> Array:
        """Return what each random effect multiplies, in terms of the design's columns."""
        return np.vstack([self.coefficients[:0], *(each.loadings for each in self.groupings)])

    def average_over(self, multiplied: Array) -> Response | PopulationAverage:
        """Return the response averaged over any random effects, given what each of those
        multiplies, (effects, rows)."""
        response, start = self.response, 0
        if not self.groupings:
            return response
        assert isinstance(response, CumulativeLogit)
        halves = np.zeros((len(self.sds), multiplied.shape[1]))  # of the variance's derivatives
        for grouping in self.groupings:
            z, start = multiplied[start : (end := start + len(grouping.effects))], end
            spread = grouping.build_factor(self.sds).T @ z
            halves += ((grouping.units @ spread) * z).sum(axis=1)
        sd = np.sqrt((self.sds @ halves).clip(0))
        return PopulationAverage(response, sd, halves / (sd + 1e-300))

    def forget_groups(self) -> "Equation":
        """Return the equation that scores every row as of new groups."""
        return msgspec.structs.replace(self, groupings=[g.forget_groups() for g in self.groupings])

    @property
    def family_name(self) -> str:
        """Return the name that users know the response and the likelihood by."""
        return name_family(self.response_name, self.sampling.family)

    @property
    def classes(self) -> list[str]:
        return self.outcome.classes

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def by_class(self) -> bool:
        """Return whether each class but the first has coefficients of its own."""
        return len(self.coefficients) > 1 and not self.nominal

    @property
    def compared(self) -> range:
        """Return the predictors that each have a list of odds ratios. Cuts share one."""
        return range(len(self.coefficients) if self.by_class else 1)

    @property
    def nominal_terms(self) -> set[str]:
        """Return the names of the columns that have a slope at each cut."""
        design = self.design
        terms = [k for name in self.nominal for k in design.terms_with.get(name, ())]
        return {design.names[j] for j in design.columns_of(terms)}

    @property
    def ordinal(self) -> bool:
        return self.response_name in ("ordinal", "partial ordinal")

    @property
    def inputs(self) -> dict[str, Variable]:
        """Return the variables, and any offset."""
        offset = self.design.offset
        return {**self.design.variables, **({offset.name: offset} if offset else {})}

    @property
    def names(self) -> list[str]:
        """All that can be given a label."""
        target = self.outcome.target.name
        return [target, *name_levels(target, self.classes), *list_names(self.design)]

    @property
    def needed(self) -> dict[str, ColumnType]:
        """Every column that a row must have to be scored, but for those of its group."""
        inputs, computed = self.inputs, self.recoding.computed
        own = {name: variable.type for name, variable in inputs.items() if name not in computed}
        return own | {n: t for n, t in self.recoding.only(inputs).types.items() if n not in own}

    @property
    def flat_root(self) -> Array:
        """R, where RᵀR is the covariance of the flattened parameters."""
        assert self.root is not None and self.ancillary_root is not None
        return np.hstack([self.root.reshape(len(self.root), -1), self.ancillary_root])

    def require(self, feature: str, wanted: object = True) -> None:
        """Refuse a feature that the family lacks. Two ordered classes have all a binomial's."""
        response = "binomial" if self.binary and self.ordinal else self.response_name
        require(name_family(response, self.sampling.family), {feature: wanted})

    def class_columns(self, stem: str) -> list[str]:
        """Names for a figure that the event has, or that each of several classes has."""
        return [stem] if self.binary else [f"{stem}_{name}" for name in self.classes]

    def score(self, table: Table, known: list[Flag] | None = None) -> Scored:
        """Return the log-odds of those rows that can have any, given the flags that are `known`.
        Those of a conditional model mean something only beside the others of the same set."""
        flags = self._flags(table) if known is None else known
        fine = checks.find_scorable(flags, len(table))
        kept = table if fine.all() else table.take(np.flatnonzero(fine))
        x = build_columns(self.design, Values.of(kept))
        z = self.log_odds(Values.of(kept), x)
        if (overflowed := ~np.isfinite(z).all(axis=0)).any():
            flag = Flag(checks.TOO_LARGE, "a term", np.flatnonzero(fine)[overflowed])
            return self.score(table, [*flags, flag])
        if (crossed := self.response.find_crossed(z)).any():
            flag = Flag(checks.CROSSED, format_list(self.nominal), np.flatnonzero(fine)[crossed])
            return self.score(table, [*flags, flag])
        places = [grouping.find_rows(kept) for grouping in self.groupings]
        for grouping, at in zip(self.groupings, places, strict=True):
            if (at < 0).any():
                flags = [
                    *flags,
                    Flag(checks.NEW_GROUP, grouping.name, np.flatnonzero(fine)[at < 0]),
                ]
        distribution, z = self.add_effects(x, z, places)
        return Scored(flags, fine, kept, x, z, distribution)

    def add_effects(
        self, x: Columns, z: Array, places: list[Array] | None = None
    ) -> tuple[Distribution, Array]:
        """Return a distribution and its linear predictors, with the effects of each row's groups at
        these `places` in each grouping. It is averaged over those of any other groups."""
        if not self.groupings:
            return self.response, z
        unknown = [_multiply(x, grouping.loadings) for grouping in self.groupings]
        for grouping, multiplied, at in zip(self.groupings, unknown, places or (), strict=False):
            z, known = z.copy(), at >= 0
            z[:, known] += (grouping.estimate[at[known]].T * multiplied[:, known]).sum(axis=0)
            multiplied[:, known] = 0
        population = self.average_over(np.vstack(unknown))
        assert isinstance(population, PopulationAverage)
        at_cuts, new = z - population.response.cuts[:, None], population.sd > 0
        at_cuts[:, new] = replace(population, sd=population.sd[new]).cut_log_odds(z[:, new])[0]
        return population.at_cuts, at_cuts

    def _flags(self, table: Table) -> list[Flag]:
        flags, sampling = checks.flag_rows(self.design, table), self.sampling
        if sampling.matched and (gaps := find_incomplete_rows(table, sampling.group)).any():
            flags.append(Flag(checks.MISSING, sampling.group_name, np.flatnonzero(gaps)))
        return flags

    def log_odds(self, values: Values, x: Columns) -> Array:
        """(predictors, rows), from the rows' values and the design's columns of them."""
        z = _multiply(x, self.coefficients)
        return z + values.number(self.design.offset) if self.design.offset else z

    def read_effects(self, x: Columns) -> Array:
        """Return what each random effect multiplies in these rows, (effects, rows)."""
        return _multiply(x, self.loadings) if self.groupings else np.empty((0, len(x.dense)))

    def interval(self, x: Columns, z: Array, quantile: float) -> Array:
        """(low and high, classes, rows): Wald limits on each class's log-odds against the rest."""
        assert self.root is not None and self.ancillary_root is not None
        limits = np.empty((2, len(self.classes), z.shape[1]))
        flat = self.root.reshape(-1, self.design.width)
        step = max(2**21 // len(flat), 1)
        for rows in (slice(start, start + step) for start in range(0, z.shape[1], step)):
            draws = _multiply(x.take(rows), flat).reshape(len(self.root), len(z), -1)
            population = self.average_over(self.read_effects(x.take(rows)))
            for c in range(len(self.classes)):
                middle, slopes = population.class_log_odds(z[:, rows], c)
                in_predictors, in_ancillary = slopes[: len(z)], slopes[len(z) :]
                spread = (draws * in_predictors).sum(axis=1) + self.ancillary_root @ in_ancillary
                margin = quantile * np.linalg.norm(spread, axis=0)
                limits[:, c, rows] = sigmoid(np.array([middle - margin, middle + margin]))
        return limits


@np.errstate(over="ignore", invalid="ignore")
def _multiply(x: Columns, coefficients: Array) -> Array:
    return x.times(coefficients[:, 1:]) + coefficients[:, :1]
