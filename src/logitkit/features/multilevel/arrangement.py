"""Count the groups of several groupings, and arrange the rows so that no group is split."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block, join_blocks
from logitkit.engine.blocks.hashing import scramble_keys
from logitkit.engine.blocks.runs import arrange_by_group
from logitkit.engine.blocks.source import OnePart, Source
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.errors import InputError, quote
from logitkit.messages import option
from logitkit.model.fitting.groups import check_groups
from logitkit.model.results import Groups
from logitkit.options import Sampling


class _GroupSums(NamedTuple):
    """One grouping's groups in one block."""

    keys: Array  # (groups,)
    sums: Array  # (4, groups): the weight, the rows, and the sums of the classes and their squares


def count_groupings(
    blocks: Source[Block[Columns]], sampling: Sampling
) -> tuple[list[Groups], int | None]:
    """Return each grouping's groups, and the place of any grouping that holds all the others."""
    names = [":".join(columns) for columns in sampling.groupings]
    sums_by_block, pairs_by_block = zip(*blocks.each(_tally), strict=True)
    groupings = []
    for place, name in enumerate(names):
        groupings.append(_count_groups(name, [sums[place] for sums in sums_by_block]))
        check_groups(groupings[-1], sampling)
    # One grouping holds another if each of the other's groups meets just one of its own. There are
    # then as many pairs that meet as the other has groups.
    holds = np.eye(len(names), dtype=bool)
    for place, (first, second) in enumerate(combinations(range(len(names)), 2)):
        meetings = len(np.unique(np.concatenate([pairs[place] for pairs in pairs_by_block])))
        holds[first, second] = meetings == groupings[second].count
        holds[second, first] = meetings == groupings[first].count
        if holds[first, second] and holds[second, first]:
            raise InputError(
                f"{quote(names[first])} and {quote(names[second])} make the same groups, so their "
                "variances cannot be told apart. Keep one."
            )
    outermost = np.flatnonzero(holds.all(axis=1)).tolist()
    return groupings, outermost[0] if outermost else None


def _count_groups(name: str, by_block: list[_GroupSums]) -> Groups:
    """Return the count of one grouping's groups, each of which may lie in several blocks."""
    group_of = np.unique(np.concatenate([each.keys for each in by_block]), return_inverse=True)[1]
    sums = np.hstack([each.sums for each in by_block])
    weights, rows, classes, squares = (np.bincount(group_of, each) for each in sums)
    has_one_outcome = classes**2 == rows * squares  # as their variance is then 0
    return Groups(
        name=name,
        count=len(weights),
        smallest=float(weights.min()),
        largest=float(weights.max()),
        one_outcome=int(has_one_outcome.sum()),
        one_outcome_rows=int(rows[has_one_outcome].sum()),
    )


def _tally(block: Block[Columns]) -> tuple[list[_GroupSums], list[Array]]:
    """Return each grouping's sums; and for each two groupings, a key for each pair of their groups
    that meet in some row."""
    assert block.keys is not None
    y, tallies = block.y.astype(float), []
    for row_keys in block.keys.T:
        keys, group_of = np.unique(row_keys, return_inverse=True)
        sums = [np.bincount(group_of, values) for values in (block.w, None, y, y * y)]
        tallies.append(_GroupSums(keys, np.array(sums)))
    pairs = [np.unique(scramble_keys(one) + other) for one, other in combinations(block.keys.T, 2)]
    return tallies, pairs


def arrange_by_outermost(
    blocks: Source[Block[Columns]], outermost: int | None
) -> Source[Block[Columns]]:
    """Return blocks of whole groups of the `outermost` grouping. Crossed groupings have none, and
    get one block of all the rows."""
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
