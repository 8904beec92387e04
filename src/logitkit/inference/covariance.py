"""The parameters' covariance, as a root R with RᵀR equal to it: model-based, or a sandwich."""

from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.matrix import Matrix
from logitkit.errors import InputError
from logitkit.families import unordered
from logitkit.objective import rows
from logitkit.solvers.curvature import Factored
from logitkit.solvers.unpenalised import Optimum
from logitkit.spec import Options


def model_root(optimum: Optimum) -> Array:
    """From the inverse of the Fisher information."""
    hessian, curvature = optimum.point.hessian, optimum.solution.curvature
    assert isinstance(hessian, np.ndarray)
    if not (isinstance(curvature, Factored) and curvature.hessian is hessian):
        curvature = Factored(hessian)
    return np.asarray(curvature.root / np.sqrt(optimum.likelihood.weight))


class Sandwich(NamedTuple):
    """HC0, or clustered with the factor G / (G − 1).

    The scores say nothing of a direction that lies within one cluster, as they sum to zero there.
    Such directions are `blind`, as rows in the coordinates that the model's own root `bread` gives.
    """

    root: Array
    clusters: int | None
    bread: Array
    blind: Array

    def misses(self, functions: Array) -> bool:
        """Whether some combination of these functions of the parameters is much in those."""
        if not len(self.blind):
            return False
        share = np.linalg.norm(self.blind @ np.linalg.qr(self.bread @ functions.T)[0], 2) ** 2
        # With fewer clusters than parameters, every function is partly so, and no worse for it.
        spanned = ((self.clusters or np.inf) - 1) / len(self.bread)
        return bool(share > (0.2 if spanned >= 1 else 1 - spanned / 10))


def sandwich(optimum: Optimum, options: Options) -> Sandwich:
    likelihood, clusters = optimum.likelihood, None
    b = likelihood.unpacked(optimum.solution.theta)[1]
    if options.cluster:
        scores = likelihood.blocks.reduce(partial(_by_cluster, b)).sums
        clusters = len(scores)
        if clusters < 2:
            raise InputError(f"--cluster needs two or more clusters; {options.cluster} has one.")
        meat = scores.T @ scores * clusters / (clusters - 1)
    elif options.trials:
        meat = likelihood.blocks.reduce(partial(_by_line, b))
    else:
        meat = likelihood.blocks.reduce(partial(_by_row, b, 2 if options.sampling_weights else 1))
    bread = model_root(optimum)
    values, vectors = np.linalg.eigh(bread @ likelihood.restricted(meat) @ bread.T)
    root = (vectors * np.sqrt(values.clip(0))).T @ bread
    return Sandwich(root, clusters, bread, vectors.T[values < 1e-3])


def residuals(b: Array, block: Block[Matrix]) -> Array:
    """p − y for every class, the first included."""
    others = rows.losses(rows.log_odds(block, b), block.y)[1]
    return np.vstack([-others.sum(axis=0), others])


def _by_row(b: Array, power: int, block: Block[Matrix]) -> Array:
    """A weight of k copies counts k times; a sampling weight scales the score, so k² times."""
    r = residuals(b, block)
    return unordered(len(r)).outer(r[1:], block.w**power, block.x)


class _Sums(NamedTuple):
    keys: Array
    sums: Array

    def collapsed(self) -> "_Sums":
        order = self.keys.argsort(kind="stable")
        keys, starts = np.unique(self.keys[order], return_index=True)
        return _Sums(keys, np.add.reduceat(self.sums[order], starts) if len(keys) else self.sums)

    def merge(self, *others: "_Sums") -> "_Sums":
        return _Sums(*map(np.concatenate, zip(self, *others, strict=True))).collapsed()


def _scores(b: Array, keys: Array, block: Block[Matrix]) -> _Sums:
    r, step = block.weighted(residuals(b, block)[1:]), max(2**20 // b.size, 1)
    runs = (slice(start, start + step) for start in range(0, len(keys), step))
    parts = (
        _Sums(keys[run], (r.T[run, :, None] * block.x.array(run)[:, None]).reshape(-1, b.size))
        for run in runs
    )
    return _Sums(keys[:0], np.empty((0, b.size))).merge(*(part.collapsed() for part in parts))


def _by_cluster(b: Array, block: Block[Matrix]) -> _Sums:
    assert block.clusters is not None
    return _scores(b, block.clusters, block)


def _by_line(b: Array, block: Block[Matrix]) -> Array:
    """A row of grouped trials is one observation, as in R."""
    scores = _scores(b, block.lines, block).sums
    return np.asarray(scores.T @ scores)
