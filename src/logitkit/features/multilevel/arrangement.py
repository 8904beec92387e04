"""Count the groups of several groupings, and arrange the rows so that no group is split.

A *grouping* divides the rows into groups, such as schools. One grouping *contains* another if each
of the other's groups lies within one of its own, as schools contain classes. The *outermost*
grouping contains all the others. If there is none, the groupings are crossed.
"""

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

    keys: Array  # (groups,): the hash of each group's id
    sums: Array  # (4, groups): its weight, its count of rows, Σy and Σy², for the class codes y


def count_groupings(
    blocks: Source[Block[Columns]], sampling: Sampling
) -> tuple[list[Groups], int | None]:
    """Return the counts of each grouping's groups, and the index of any outermost grouping."""
    names = [":".join(columns) for columns in sampling.groupings]
    sums_by_block, meetings_by_block = zip(*blocks.each(_tally), strict=True)
    groupings = []
    for index, name in enumerate(names):
        groupings.append(_count_groups(name, [sums[index] for sums in sums_by_block]))
        check_groups(groupings[-1], sampling)
    # Two groups *meet* if they share a row. One grouping contains another if each of the other's
    # groups meets just one of its own. There are then as many meetings as the other has groups.
    contains = np.eye(len(names), dtype=bool)
    for pair, (first, second) in enumerate(combinations(range(len(names)), 2)):
        meeting_keys = np.concatenate([meetings[pair] for meetings in meetings_by_block])
        meeting_count = len(np.unique(meeting_keys))
        contains[first, second] = meeting_count == groupings[second].count
        contains[second, first] = meeting_count == groupings[first].count
        if contains[first, second] and contains[second, first]:
            raise InputError(
                f"{quote(names[first])} and {quote(names[second])} make the same groups, so their "
                "variances cannot be told apart. Keep one."
            )
    outermost = np.flatnonzero(contains.all(axis=1)).tolist()
    return groupings, outermost[0] if outermost else None


def _count_groups(name: str, by_block: list[_GroupSums]) -> Groups:
    """Return the count of one grouping's groups, each of which may lie in several blocks."""
    keys = np.concatenate([part.keys for part in by_block])
    _, group_of_key = np.unique(keys, return_inverse=True)
    sums = np.hstack([part.sums for part in by_block])
    weights, rows, sum_y, sum_y_squared = (np.bincount(group_of_key, each) for each in sums)
    has_one_outcome = sum_y**2 == rows * sum_y_squared  # as the variance of y is then 0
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
    y = block.y.astype(float)
    keys_by_grouping = block.keys.T
    group_sums = []
    for row_keys in keys_by_grouping:
        keys, group_of_row = np.unique(row_keys, return_inverse=True)
        # With None for its weights, bincount counts the rows.
        sums = [np.bincount(group_of_row, values) for values in (block.w, None, y, y * y)]
        group_sums.append(_GroupSums(keys, np.array(sums)))
    # One key is scrambled, so that the groups (a, b) and (b, a) have different sums.
    meetings = [
        np.unique(scramble_keys(first) + second)
        for first, second in combinations(keys_by_grouping, 2)
    ]
    return group_sums, meetings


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
