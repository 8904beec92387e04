"""Ready matched sets or groups for their likelihood, and refuse those that cannot be fitted."""

from typing import NamedTuple

import numpy as np

from logitkit import limits
from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.runs import Runs, arrange_by_group
from logitkit.engine.blocks.source import Source
from logitkit.engine.likelihoods.recursion import centre_within_sets, keep_informative_sets
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.optimize.problem import Problem
from logitkit.errors import InputError, quote
from logitkit.messages import option
from logitkit.model.preparation.training import Training
from logitkit.model.results import Groups
from logitkit.options import Sampling


class _Census(NamedTuple):
    """Counts of groups, and for each block its least and greatest size and greatest lattice."""

    groups: int
    one_outcome: int
    one_outcome_rows: int
    split: int  # between clusters
    uneven: int  # with weights that differ
    fractional: int
    extremes: list[tuple[float, float, float]]

    @classmethod
    def of(cls, block: Block[Columns]) -> "_Census":
        runs, w = Runs.of(block), block.w
        sizes, events = runs.sums(w), runs.sums(w * block.y)
        alike = runs.sums(block.y != block.y[runs.starts].repeat(runs.sizes)) == 0

        def varying(values: Array | None) -> int:
            if values is None:
                return 0
            return int(
                np.count_nonzero(runs.sums(values != values[runs.starts].repeat(runs.sizes)))
            )

        lattice = sizes * np.minimum(events, sizes - events)
        return cls(
            len(sizes),
            int(alike.sum()),
            int(runs.sizes[alike].sum()),
            varying(block.clusters),
            varying(block.weights),
            int(np.count_nonzero(w % 1)),
            [(sizes.min(), sizes.max(), lattice.max())],
        )


def arrange_groups(training: Training) -> tuple[Problem, Groups]:
    """Return the problem over blocks of whole groups, and a count of those."""
    whole, sampling = training.problem, training.dataset.plan.sampling
    blocks = arrange_by_group(whole.blocks)
    census = blocks.reduce(_Census.of)
    smallest, largest, lattice = np.transpose(census.extremes)
    sizes = float(smallest.min()), float(largest.max())
    groups = Groups(sampling.group_name, census.groups, *sizes, *census[1:3])
    check_groups(groups, sampling)
    _check_clusters(groups, census.split, sampling)
    if not sampling.matched:
        return Problem.of(blocks, whole.response, whole.intercept), groups
    _check_sets(census, sampling, sizes[1], lattice.max())
    return _build_matched_problem(blocks, whole), groups


def _build_matched_problem(blocks: Source[Block[Columns]], whole: Problem) -> Problem:
    sets = blocks.map(lambda block: centre_within_sets(keep_informative_sets(block))).keep()
    problem = Problem.of(sets, whole.response, intercept=False)
    if not len(problem.varying):
        raise InputError(
            "No term varies within a set that has both outcomes, so there is nothing to estimate. "
            "The effect of what was matched on cannot be told: add a variable that was not."
        )
    return problem


def check_groups(groups: Groups, sampling: Sampling) -> None:
    """Refuse groups that carry no information."""
    name, unit = quote(groups.name), "set" if sampling.matched else "group"
    lost = "none carries information" if sampling.matched else "their variance cannot be told"
    if groups.largest <= 1:
        raise InputError(
            f"Every {unit} of {name} has one row, so {lost}. Name the column that rows share, or "
            "leave the grouping out."
        )
    if groups.one_outcome == groups.count:
        raise InputError(
            f"No {unit} of {name} has more than one outcome, so {lost}. The outcome belongs to "
            f"the {unit}: fit one row for each, or leave the grouping out and give "
            f"{option('cluster', groups.name)}."
        )
    if groups.count == 1 and (sampling.robust or not sampling.matched):
        raise InputError(f"There is only one {unit} of {name}. Leave the grouping out.")


def _check_clusters(groups: Groups, split: int, sampling: Sampling) -> None:
    name, unit = quote(groups.name), "set" if sampling.matched else "group"
    if split:
        raise InputError(
            f"Each cluster must hold whole {unit}s, but {split:,} of those of {name} lie in "
            f"more than one of {quote(str(sampling.cluster))}. If the ids repeat between "
            "clusters, name both columns, as in strata(site, set) or (1 | site:patient)."
        )


def _check_sets(census: _Census, sampling: Sampling, largest: float, lattice: float) -> None:
    weights = sampling.frequency_weights
    if census.fractional:
        raise InputError(f"With strata(), the weights in {quote(str(weights))} must be whole.")
    if weights and not census.uneven and not sampling.trials:
        raise InputError(
            f"The weights in {quote(weights)} are the same within each set, so they may count "
            "copies of a row or of a whole set. Repeat the rows, or the sets under new ids."
        )
    if lattice > limits.SET_LATTICE:
        raise InputError(
            f"A set has {largest:,.0f} rows. The limit for its rows times its count of the rarer "
            f"outcome is {limits.SET_LATTICE:,}. With sets so large, C({sampling.group_name}) in "
            "place of strata() has next to no bias."
        )
