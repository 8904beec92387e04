"""The same penalised problem in fewer columns: without the empty ones, and with one standing for
all that store a value in the same single row. In text, that is most of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.optimize import costs
from logitkit.engine.optimize.problem import Problem
from logitkit.engine.optimize.shrinkage import Shrinkage


@dataclass(frozen=True)
class Reduction:
    """`shrinkage` has the design's columns `kept`, of `width`.

    Each of the `lone` columns is a multiple of the kept one at `leaders`, and takes `shares` of
    that one's coefficient.
    """

    shrinkage: Shrinkage
    width: int
    kept: Array
    lone: Array
    leaders: Array
    multiples: Array
    shares: Array

    @classmethod
    def of(cls, shrinkage: Shrinkage) -> Self | None:
        """Return an equivalent problem if it is much smaller. Among columns that are multiples of
        one another, a ridge shares the coefficient by multiple / weight, and a lasso gives it all
        to the cheapest."""
        problem, factors, none = shrinkage.problem, shrinkage.factors, np.empty(0, int)
        low, high = problem.moments.low, problem.moments.high
        used = np.append(True, (low != 0) | (high != 0))
        lone, rows = _find_singletons(problem) if shrinkage.l1_ratio in (0, 1) else (none, none)
        if shrinkage.signs is not None or (not len(lone) and used.all()):
            return None
        sizes = low[lone - 1] + high[lone - 1]
        units = problem.moments.sd[lone - 1] if shrinkage.standardize else 1
        with np.errstate(all="ignore"):
            worth = np.abs(sizes / units) ** (1 if shrinkage.l1_ratio else 2) / factors[lone]
        ordinary = (worth > 1e-30) & (worth < 1e30)  # and so penalised, and not zero
        lone, rows, sizes, worth = (each[ordinary] for each in (lone, rows, sizes, worth))
        leaders = _find_first_greatest(worth, rows)
        leads = leaders == np.arange(len(lone))
        used[lone] = leads
        kept = np.flatnonzero(used)
        if not 1 < len(kept) < 0.7 * len(factors):
            return None
        parts = leads if shrinkage.l1_ratio else worth / np.bincount(rows, worth)[rows]
        places = np.empty(len(used), int)
        places[kept] = np.arange(len(kept))
        multiples, leaders = sizes / sizes[leaders], places[lone[leaders]]
        factors = factors[kept]
        factors[leaders[leads]] *= parts[leads]
        narrow = replace(shrinkage, problem=problem.narrow(kept[1:] - 1), factors=factors)
        return cls(narrow, len(used), kept, lone, leaders, multiples, parts / multiples)

    def widen(self, narrow: Array) -> Array:
        """Return each class's coefficients of the design, from those of the kept columns."""
        by_class = np.zeros((len(narrow), self.width))
        for wide, own in zip(by_class, narrow, strict=True):
            wide[self.kept], wide[self.lone] = own, own[self.leaders] * self.shares
        return by_class

    def narrow(self, by_class: Array) -> Array:
        """Return coefficients of the kept columns that give the same log-odds, (classes, kept)."""
        narrow = by_class[:, self.kept].copy()
        narrow[:, self.leaders] = 0
        np.add.at(narrow.T, self.leaders, (by_class[:, self.lone] * self.multiples).T)
        return narrow


def _find_singletons(problem: Problem) -> tuple[Array, Array]:
    """Return the design's columns that store one value, and the row of each; if there could be
    many."""
    width, none, start = len(problem.moments.low), np.empty(0, int), 0
    if not (problem.blocks.in_memory and costs.has_lone_columns(problem.rows, width, problem.size)):
        return none, none
    counts, rows = np.zeros((2, width), int)
    for sparse in problem.blocks.each(lambda block: block.x.sparse):
        if sparse is None:
            return none, none
        at, end = sparse.indices.astype(np.intp), start + sparse.shape[0]
        counts += np.bincount(at, minlength=width)
        rows[at], start = np.arange(start, end).repeat(np.diff(sparse.indptr)), end
    lone = np.flatnonzero(counts == 1)
    return lone + 1, rows[lone]


def _find_first_greatest(values: Array, groups: Array) -> Array:
    """For each value, the position of the first of its group's greatest."""
    greatest = np.zeros(groups.max(initial=0) + 1)
    np.maximum.at(greatest, groups, values)
    at, first = np.flatnonzero(values >= greatest[groups]), np.full(len(greatest), len(values))
    np.minimum.at(first, groups[at], at)
    return np.asarray(first[groups])
