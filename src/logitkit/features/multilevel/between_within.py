"""The between-within degrees of freedom of a mixed model (Schluchter and Elashoff, 1990).

A term is a *between* term of a grouping if it is constant within every group, as the intercept is.
Any figure that involves a between term is tested on the number of groups minus the number of such
terms. Any other figure is tested on the *within* degrees of freedom, which are what is left of the
rows. This is SAS's DDFM=BETWITHIN.

We extend it to random slopes as Raudenbush and Bryk (2002) do: a term with a random slope, and its
interaction with a between term, are between terms too. With several groupings, the one that gives
the fewest degrees of freedom counts.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.features.multilevel.likelihood import Multilevel

_CONSTANT = 1e-9  # the share of its sum of squares that a between term may have within groups
_ROUNDING = 1e-12  # the share of a figure's variance under which it involves no between term
# A mean of probabilities involves every term a little. With under this share of its variance
# between groups, Satterthwaite's formula would give it 100 times the between degrees of freedom.
_SLIGHT = 0.1


class BetweenTerms(NamedTuple):
    """The between terms of one grouping."""

    df: int
    rank: int  # the number of between terms
    # An orthonormal basis of them, (parameters, rank), where the covariance is the identity.
    axes: Array


@dataclass(frozen=True)
class BetweenWithin:
    """The rule for one fit."""

    root: Array  # of the inverse information
    groupings: list[BetweenTerms]
    within_df: float
    negligible_share: float = _ROUNDING

    @classmethod
    def of(cls, likelihood: Multilevel, root: Array, group_counts: list[int]) -> "BetweenWithin":
        """Return the rule for a fit whose inverse information has this `root`."""
        groupings = [
            _find_between_terms(likelihood, root, grouping, groups)
            for grouping, groups in enumerate(group_counts)
        ]
        finest = int(np.argmax(group_counts))
        within_terms = len(likelihood.free) - groupings[finest].rank
        within_df = round(likelihood.weight) - group_counts[finest] - within_terms
        return cls(root, groupings, max(within_df, 1))

    def for_averages(self) -> "BetweenWithin":
        """Return the rule for marginal effects and risks."""
        return replace(self, negligible_share=_SLIGHT)

    def compute_df(self, functions: Array) -> float:
        """Return the degrees of freedom of some linear functions, (functions, parameters)."""
        whitened = np.linalg.qr(self.root @ functions.T)[0]
        involved = [
            terms.df
            for terms in self.groupings
            if np.sum((terms.axes.T @ whitened) ** 2) > self.negligible_share
        ]
        return float(min(involved, default=self.within_df))

    def inflate_within(self, dispersion: float, random_parameters: int) -> Array:
        """Return a root of the covariance in which the within part is multiplied by `dispersion`.

        The between part stays as it is. It rests on the variance between the groups, whose estimate
        has already taken in any extra variation of the rows.
        """
        variances = np.linalg.solve(self.root.T, np.eye(len(self.root))[:, -random_parameters:])
        spanning = np.hstack([*(terms.axes for terms in self.groupings), variances])
        between = spanning @ np.linalg.lstsq(spanning, self.root, rcond=1e-8)[0]
        return np.asarray(between + np.sqrt(dispersion) * (self.root - between))


def _find_between_terms(
    likelihood: Multilevel, root: Array, grouping: int, groups: int
) -> BetweenTerms:
    """Return the combinations of the columns that a grouping's random effects could reproduce."""
    effects = likelihood.structure.effects[likelihood.structure.groupings == grouping]
    total, within = likelihood.blocks.reduce(partial(_sum_grams, grouping, effects))
    free = np.ix_(likelihood.free, likelihood.free)
    whitening = np.linalg.inv(np.linalg.cholesky(total[free]))
    within_shares, combinations = np.linalg.eigh(whitening @ within[free] @ whitening.T)
    constant = whitening.T @ combinations[:, within_shares < _CONSTANT]
    constant = np.pad(constant, ((0, likelihood.ancillary), (0, 0)))
    rank = constant.shape[1]
    terms_for_each_effect = ceil(rank / len(effects))
    axes = np.linalg.qr(np.linalg.solve(root.T, constant))[0]
    return BetweenTerms(df=max(groups - terms_for_each_effect, 1), rank=rank, axes=axes)


def _sum_grams(grouping: int, effects: Array, block: Block[Matrix]) -> tuple[Array, Array]:
    """Return XᵀWX, and the same for what is left of X after a regression on these effects' columns
    within each group."""
    assert block.keys is not None and block.effects is not None
    keys, groups = np.unique(block.keys[:, grouping], return_inverse=True)
    z, order, width = block.effects[:, effects], groups.argsort(kind="stable"), block.x.width
    sums = np.zeros((len(keys), len(effects), width + len(effects)))
    step = max(2**20 // sums[0].size, 1)
    for rows in (order[start : start + step] for start in range(0, len(order), step)):
        present, starts = np.unique(groups[rows], return_index=True)
        both = np.hstack([block.x.array(rows), z[rows]]) * block.w[rows, None]
        sums[present] += np.add.reduceat(z[rows, :, None] * both[:, None], starts)
    crossed, own = sums[..., :width], sums[..., width:]
    inverses = np.linalg.pinv(own, 1e-10, hermitian=True)
    whole = block.x.grams(block.w[None])[0]
    return whole, whole - np.tensordot(crossed, inverses @ crossed, ((0, 1), (0, 1)))
