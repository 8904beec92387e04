"""The same penalised problem in fewer columns. In text, most of them can go.

Empty columns are dropped. A *singleton* is a column that stores just one value, v. The singletons
of one row are multiples of one another, and the likelihood depends only on their total Σ vβ. So one
of them, the *leader*, can stand for them all, and the penalty alone decides how the total is split.

Let a singleton's penalty be f (uβ)² / 2 under a ridge, or f |uβ| under a lasso, where f is its
penalty factor and u its unit. Its *efficiency* is (v/u)² / f, or |v/u| / f. At the least penalty,

- a lasso gives the whole total to the most efficient, which is the leader;
- a ridge splits the total in proportion to efficiency. The row's penalty is then the one that the
  leader would pay alone, times the leader's part of the total.

An elastic net has no such fixed split, so it only loses its empty columns.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.optimize.shrinkage import Shrinkage

# A singleton less efficient than this is in effect 0, and is left as it is.
_MIN_EFFICIENCY = 1e-30
# One more efficient than this is in effect unpenalised, and is also left as it is.
_MAX_EFFICIENCY = 1e30
# The smaller problem repays its copy of the data if it keeps under this share of the columns.
_MAX_KEPT_SHARE = 0.7


@dataclass(frozen=True)
class Reduction:
    """A smaller problem, and the way to and from it. The intercept is column 0 of both.

    Attributes:
        shrinkage: The smaller problem.
        width: The number of columns in the whole design.
        kept: The design's columns that the smaller problem has, shape (kept,).
        singletons: The design's columns that a leader stands for, the leaders included, shape
            (singletons,).
        leaders: The position of each one's leader among the kept columns, shape (singletons,).
        multiples: Each one's value over its leader's, shape (singletons,).
        shares: Each one's coefficient over its leader's in the smaller problem, shape
            (singletons,).
    """

    shrinkage: Shrinkage
    width: int
    kept: Array
    singletons: Array
    leaders: Array
    multiples: Array
    shares: Array

    @classmethod
    def of(cls, shrinkage: Shrinkage) -> Self | None:
        """Return an equivalent problem, if it is much smaller and there are no sign constraints."""
        problem = shrinkage.problem
        is_kept = np.append(True, (problem.moments.low != 0) | (problem.moments.high != 0))
        if shrinkage.l1_ratio in (0, 1):
            singletons, rows = _find_singletons(problem)
        else:
            singletons = rows = np.empty(0, int)
        if shrinkage.signs is not None or (not len(singletons) and is_kept.all()):
            return None

        values, efficiencies = _measure_singletons(shrinkage, singletons)
        can_merge = (efficiencies > _MIN_EFFICIENCY) & (efficiencies < _MAX_EFFICIENCY)
        singletons, rows, values, efficiencies = (
            each[can_merge] for each in (singletons, rows, values, efficiencies)
        )
        leader_among_singletons = _find_first_greatest(efficiencies, rows)
        is_leader = leader_among_singletons == np.arange(len(singletons))
        is_kept[singletons] = is_leader
        kept = np.flatnonzero(is_kept)
        if not 1 < len(kept) < _MAX_KEPT_SHARE * len(shrinkage.factors):
            return None

        # Each singleton's part of its row's total, Σ vβ.
        if shrinkage.l1_ratio:
            parts = is_leader
        else:
            parts = efficiencies / np.bincount(rows, efficiencies)[rows]
        position_among_kept = np.empty(len(is_kept), int)
        position_among_kept[kept] = np.arange(len(kept))
        leaders = position_among_kept[singletons[leader_among_singletons]]
        multiples = values / values[leader_among_singletons]
        factors = shrinkage.factors[kept]
        factors[leaders[is_leader]] *= parts[is_leader]
        return cls(
            shrinkage=replace(shrinkage, problem=problem.narrow(kept[1:] - 1), factors=factors),
            width=len(is_kept),
            kept=kept,
            singletons=singletons,
            leaders=leaders,
            multiples=multiples,
            shares=parts / multiples,
        )

    def widen(self, narrow: Array) -> Array:
        """Return the design's coefficients, (classes, width), from those of the kept columns."""
        by_class = np.zeros((len(narrow), self.width))
        for coefficients, kept_coefficients in zip(by_class, narrow, strict=True):
            coefficients[self.kept] = kept_coefficients
            coefficients[self.singletons] = kept_coefficients[self.leaders] * self.shares
        return by_class

    def narrow(self, by_class: Array) -> Array:
        """Return coefficients of the kept columns that give the same log-odds, (classes, kept)."""
        narrow = by_class[:, self.kept].copy()
        narrow[:, self.leaders] = 0  # each leader is among the singletons that are added next
        np.add.at(narrow.T, self.leaders, (by_class[:, self.singletons] * self.multiples).T)
        return narrow


def _find_singletons(problem: Problem) -> tuple[Array, Array]:
    """Return the design's columns that store one value, and the row of each.

    Both are empty unless the columns are sparse, and the cost model expects many such.
    """
    width = len(problem.moments.low)
    none = np.empty(0, int)
    if not problem.blocks.in_memory:
        return none, none
    if not costs.may_have_singletons(problem.rows, width, problem.size):
        return none, none

    # `rows` gets a row in which each column stores a value: for a singleton, its only one.
    counts, rows = np.zeros((2, width), int)
    first_row = 0
    for sparse in problem.blocks.each(lambda block: block.x.sparse):
        if sparse is None:
            return none, none
        columns = sparse.indices.astype(np.intp)
        end_row = first_row + sparse.shape[0]
        counts += np.bincount(columns, minlength=width)
        rows[columns] = np.arange(first_row, end_row).repeat(np.diff(sparse.indptr))
        first_row = end_row
    singletons = np.flatnonzero(counts == 1)
    return singletons + 1, rows[singletons]  # the design starts with the intercept


def _measure_singletons(shrinkage: Shrinkage, singletons: Array) -> tuple[Array, Array]:
    """Return each singleton's value and efficiency."""
    moments = shrinkage.problem.moments
    columns = singletons - 1  # the moments leave out the intercept
    values = moments.low[columns] + moments.high[columns]  # one of the two is the other rows' 0
    units = moments.sd[columns] if shrinkage.standardize else 1
    power = 1 if shrinkage.l1_ratio else 2
    with np.errstate(all="ignore"):
        return values, np.abs(values / units) ** power / shrinkage.factors[singletons]


def _find_first_greatest(values: Array, groups: Array) -> Array:
    """Return, for each positive value, the position of the first greatest value in its group."""
    greatest = np.zeros(groups.max(initial=0) + 1)
    np.maximum.at(greatest, groups, values)
    candidates = np.flatnonzero(values >= greatest[groups])
    first = np.full(len(greatest), len(values))
    np.minimum.at(first, groups[candidates], candidates)
    return np.asarray(first[groups])
