"""The sandwich covariance: I⁻¹ (the variance of the total score) I⁻¹."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.matrix import Matrix
from logitkit.blocks.source import Source
from logitkit.errors import InputError
from logitkit.families import Family
from logitkit.families.family import log_odds
from logitkit.objective.likelihood import Likelihood
from logitkit.spec import Sampling

RowScores = Callable[[Block[Matrix]], Array]


@dataclass(frozen=True)
class Sandwich:
    """`root` is R, where RᵀR is the covariance.

    The scores say nothing of a direction that lies within one cluster, as they sum to zero there.
    Such directions are `degenerate`, as rows in the coordinates that the root `expected` gives.
    """

    root: Array
    clusters: int | None
    expected: Array
    degenerate: Array
    variance: Callable[[Family, RowScores], Array]  # of the total of other scores of the same rows

    def misses(self, functions: Array) -> bool:
        """Whether some combination of these functions of the parameters is much in those."""
        if not len(self.degenerate):
            return False
        axes = np.linalg.qr(self.expected @ functions.T)[0]
        share = np.linalg.norm(self.degenerate @ axes, 2) ** 2
        # With fewer clusters than parameters, every function is partly so, and no worse for it.
        spanned = ((self.clusters or np.inf) - 1) / len(self.expected)
        return bool(share > (0.2 if spanned >= 1 else 1 - spanned / 10))


def sandwich(likelihood: Likelihood, theta: Array, bread: Array, sampling: Sampling) -> Sandwich:
    """`bread` is the root of I⁻¹."""
    family, b = likelihood.unpacked(theta)
    scores = lambda block: family.losses(log_odds(block, b), block.y)[1]  # noqa: E731
    meat, clusters = score_variance(likelihood.blocks, family, scores, sampling)
    values, vectors = np.linalg.eigh(bread @ likelihood.restricted(meat) @ bread.T)
    root = (vectors * np.sqrt(values.clip(0))).T @ bread
    return Sandwich(
        root,
        clusters,
        bread,
        vectors.T[values < 1e-3],
        lambda other, of_rows: score_variance(likelihood.blocks, other, of_rows, sampling)[0],
    )


def score_variance(
    blocks: Source[Block[Matrix]], family: Family, scores: RowScores, sampling: Sampling
) -> tuple[Array, int | None]:
    """HC0's, or with the factor G / (G − 1) that of G clusters; and G."""
    if sampling.cluster:
        totals = blocks.reduce(lambda block: _totals(family, scores, block.clusters, block)).sums
        if len(totals) < 2:
            raise InputError(f"--cluster needs two or more clusters; {sampling.cluster} has one.")
        return totals.T @ totals * len(totals) / (len(totals) - 1), len(totals)
    return blocks.reduce(partial(_by_row, family, scores, sampling)), None


def _by_row(family: Family, scores: RowScores, sampling: Sampling, block: Block[Matrix]) -> Array:
    """A weight of k copies counts k times; a sampling weight scales the score, so k² times. A row
    of grouped trials is one observation, as in R."""
    if sampling.trials:
        totals = _totals(family, scores, block.lines, block).sums
        return np.asarray(totals.T @ totals)
    return family.outer(scores(block), block.w ** (2 if sampling.sampling_weights else 1), block.x)


class _Totals(NamedTuple):
    keys: Array
    sums: Array

    def collapsed(self) -> "_Totals":
        order = self.keys.argsort(kind="stable")
        keys, starts = np.unique(self.keys[order], return_index=True)
        return _Totals(keys, np.add.reduceat(self.sums[order], starts) if len(keys) else self.sums)

    def merge(self, *others: "_Totals") -> "_Totals":
        return _Totals(*map(np.concatenate, zip(self, *others, strict=True))).collapsed()


def _totals(family: Family, scores: RowScores, keys: Array | None, block: Block[Matrix]) -> _Totals:
    """The gradient of the rows with each key."""
    assert keys is not None
    weighted = block.weighted(scores(block))
    step = max(2**20 // (family.predictors * block.x.width), 1)
    runs = (slice(start, start + step) for start in range(0, len(keys) + 1, step))
    first, *rest = (
        _Totals(keys[run], family.row_gradients(weighted[:, run], block.x.array(run))).collapsed()
        for run in runs
    )
    return first.merge(*rest)
