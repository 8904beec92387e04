"""Fit a model with random effects: arrange its groups, maximise, test each term, predict each
group."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import msgspec
import numpy as np

from logitkit import progress
from logitkit.engine.blocks.block import Block, join_blocks
from logitkit.engine.blocks.hashing import scramble_keys
from logitkit.engine.blocks.runs import arrange_by_group
from logitkit.engine.blocks.source import OnePart, Source
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.problem import Problem
from logitkit.errors import InputError, format_list, quote
from logitkit.features.matched.fitting import maximise_integrated
from logitkit.features.multilevel.integrated import Integrated
from logitkit.features.multilevel.likelihood import Multilevel
from logitkit.features.multilevel.maximisation import maximise_multilevel
from logitkit.features.multilevel.random_design import RandomDesign
from logitkit.messages import option
from logitkit.model.fitting.estimate import Variation
from logitkit.model.fitting.groups import arrange_groups, check_groups
from logitkit.model.formula.outcome import Encoded
from logitkit.model.formula.sorting import sort_labels
from logitkit.model.formula.terms import INTERCEPT
from logitkit.model.formula.units import format_ids
from logitkit.model.groupings import Grouping
from logitkit.model.preparation.training import Training
from logitkit.model.results import Groups, Integration
from logitkit.options import Sampling


@dataclass(frozen=True)
class Mixed:
    """The `problem`'s blocks hold whole groups of every grouping. `squares` is the mean of zzᵀ."""

    problem: Problem
    design: RandomDesign
    groups: list[Groups]
    squares: Array
    is_crossed: bool

    @classmethod
    def of(cls, training: Training) -> "Mixed":
        """Return the rows arranged for their likelihood, or refuse a structure that they cannot
        identify."""
        sampling, problem, is_crossed = training.dataset.plan.sampling, training.problem, False
        if len(sampling.groupings) == 1:
            problem, *groups = arrange_groups(training)
        else:
            groups, outermost = _take_census(problem.blocks, sampling)
            is_crossed = outermost is None
            problem = replace(problem, blocks=_arrange(problem.blocks, outermost))
        design = RandomDesign.of(training.design, problem, sampling, [g.count for g in groups])
        problem = replace(problem, blocks=problem.blocks.map(design.attach))
        squares = design.check_identified(problem) if sampling.is_multilevel else np.ones((1, 1))
        return cls(problem, design, groups, squares, is_crossed)

    @property
    def is_exact(self) -> bool:
        """Return whether the likelihood factors into integrals of few dimensions."""
        effects = self.design.effects
        if len(self.groups) == 1:
            return len(effects) <= 3
        return not self.is_crossed and [effect.name for effect in effects] == [INTERCEPT] * 2

    def maximise(self, ordinary: Optimum, held: Array, covariance: bool) -> Optimum:
        """Return the optimum, or refuse a variance that has no finite estimate."""
        problem, structure = replace(self.problem, held=held), self.design.structure
        if self.design.sampling.is_multilevel:
            optimum = maximise_multilevel(problem, ordinary, structure, self.is_exact, covariance)
        else:
            optimum = maximise_integrated(problem, ordinary, structure)
        if optimum.likelihood.is_diverging(optimum.solution.theta):
            largest = np.abs(optimum.likelihood.split(optimum.solution.theta).sds).argmax()
            name = self.groups[structure.groupings[structure.rows[largest]]].name
            raise InputError(
                f"The variance between the groups of {quote(name)} has no finite estimate: within "
                "each, the terms put the outcomes in all but perfect order. Leave the grouping "
                f"out and give {option('cluster', name)}, or compare within the groups by "
                f"strata({name})."
            )
        return optimum

    def describe(
        self, training: Training, ordinary: Optimum, optimum: Optimum, tested: bool
    ) -> Variation:
        """Return the groups' effects, and if they are to be `tested` each random term's gain."""
        structure, likelihood = self.design.structure, optimum.likelihood
        factor = structure.build_factor(likelihood.split(optimum.solution.theta).sds)
        variances = np.bincount(structure.groupings, (factor * (self.squares @ factor)).sum(axis=0))
        gains, effects = {}, self.design.effects
        for j in range(len(self.groups)):
            terms = list(dict.fromkeys(e.term for e in effects if e.grouping == j))
            for term in [None, *(each for each in terms if each != INTERCEPT and terms[1:])]:
                kept = np.array([e.grouping != j or term not in (None, e.term) for e in effects])
                df = len(structure.rows) - len(structure.select(kept).rows)
                is_known = tested or not kept.any()
                gains[j, term] = df, self._gain(ordinary, optimum, kept) if is_known else None
        integration = None
        if isinstance(likelihood, Multilevel):
            integration = Integration(likelihood.points, self.is_crossed)
        groupings = _predict_effects(training, self.design, optimum)
        return Variation(groupings, self.groups, variances, gains, integration)

    def _gain(self, ordinary: Optimum, optimum: Optimum, kept: Array) -> float | None:
        """Return the likelihood-ratio statistic against the model with only the `kept` effects,
        which is integrated in the same way."""
        structure, theta, without = self.design.structure, optimum.solution.theta, ordinary
        factor = structure.build_factor(theta[len(ordinary.null) :])
        if not factor[~kept].any():
            return 0.0
        if kept.any():
            smaller = structure.select(kept)
            entries = factor[kept][:, kept][smaller.rows, smaller.columns]
            entries[smaller.is_diagonal & (np.abs(entries) < 0.3)] = 0.3
            start = np.append((theta[: len(ordinary.null)] + ordinary.solution.theta) / 2, entries)
            with progress.stage("tests of the random terms"):
                without = maximise_multilevel(
                    self.problem, ordinary, smaller, self.is_exact, False, start
                )
        gain = without.solution.point.loss - optimum.solution.point.loss
        statistic = max(float(2 * optimum.likelihood.weight * gain), 0)
        return statistic if without.solution.converged else None


def _take_census(
    blocks: Source[Block[Columns]], sampling: Sampling
) -> tuple[list[Groups], int | None]:
    """Return each grouping's groups, and the place of any grouping that holds all the others."""
    names, by_block = [":".join(each) for each in sampling.groupings], list(blocks.each(_tally))
    groups = []
    for j, name in enumerate(names):
        keys, sums = (np.concatenate([own[j][k] for own, _ in by_block], axis=-1) for k in (0, 1))
        at = np.unique(keys, return_inverse=True)[1]
        sizes, rows, total, squares = (np.bincount(at, each) for each in sums)
        alike = total**2 == rows * squares
        figures = float(sizes.min()), float(sizes.max()), int(alike.sum()), int(rows[alike].sum())
        groups.append(Groups(name, len(sizes), *figures))
        check_groups(groups[-1], sampling)
    holds = np.eye(len(names), dtype=bool)
    for k, (i, j) in enumerate(combinations(range(len(names)), 2)):
        count = len(np.unique(np.concatenate([pairs[k] for _, pairs in by_block])))
        holds[i, j], holds[j, i] = count == groups[j].count, count == groups[i].count
        if holds[i, j] and holds[j, i]:
            raise InputError(
                f"{format_list(map(quote, (names[i], names[j])))} make the same groups, so their "
                "variances cannot be told apart. Keep one."
            )
    return groups, next(iter(np.flatnonzero(holds.all(axis=1)).tolist()), None)


def _tally(block: Block[Columns]) -> tuple[list[tuple[Array, Array]], list[Array]]:
    """Return for each grouping its keys with their sums of w, 1, y and y²; and for each two
    groupings, a key for each pair of groups that meet."""
    assert block.keys is not None
    y, tallies = block.y.astype(float), []
    for of_rows in block.keys.T:
        keys, at = np.unique(of_rows, return_inverse=True)
        tallies.append(
            (keys, np.array([np.bincount(at, v) for v in (block.w, y * 0 + 1, y, y * y)]))
        )
    return tallies, [np.unique(scramble_keys(a) + b) for a, b in combinations(block.keys.T, 2)]


def _arrange(blocks: Source[Block[Columns]], outermost: int | None) -> Source[Block[Columns]]:
    if outermost is not None:
        keyed = blocks.map(
            lambda block: replace(block, groups=np.asarray(block.keys)[:, outermost])
        )
        return arrange_by_group(keyed)
    if not blocks.in_memory:
        raise InputError(
            "Crossed groups tie all the rows together, so they are fitted in memory, and neither "
            f"streamed nor on Dask. Raise {option('memory')}, or read fewer rows or columns."
        )
    whole = join_blocks(list(blocks.each(lambda block: block)))
    return OnePart(replace(whole, groups=np.zeros(len(whole.y), np.uint64)))


def _predict_effects(training: Training, design: RandomDesign, optimum: Optimum) -> list[Grouping]:
    """Return each grouping with its groups' effects, in the order of their ids."""
    likelihood, theta = optimum.likelihood, optimum.solution.theta
    assert isinstance(likelihood, Integrated | Multilevel)
    model = likelihood.bind(theta)
    by_block = list(likelihood.blocks.each(model.predict_effects))
    groupings = []
    for j, parts in enumerate(zip(*by_block, strict=True)):
        keys, means, covariances = map(np.concatenate, zip(*parts, strict=True))
        grouping, ids = design.describe(j), dict[int, str]()
        for part in training.rows.each(partial(_read_group_ids, j, grouping.columns)):
            ids |= part
        place = {ids[key]: k for k, key in enumerate(keys.tolist())}
        names, factor = (
            sort_labels(place, by_numbers=True),
            grouping.build_factor(likelihood.split(theta).sds),
        )
        order = [place[name] for name in names]
        se = np.sqrt(np.einsum("ai,gij,aj->ga", factor, covariances[order], factor).clip(0))
        found = {"ids": names, "estimate": means[order] @ factor.T + 0.0, "se": se}
        groupings.append(msgspec.structs.replace(grouping, **found))
    return groupings


def _read_group_ids(j: int, columns: tuple[str, ...], rows: Encoded) -> dict[int, str]:
    keys, first = np.unique(np.asarray(rows.block.keys)[:, j], return_index=True)
    return dict(zip(keys.tolist(), format_ids(rows.table, columns, first), strict=True))
