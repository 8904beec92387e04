"""What the likelihoods that integrate out random effects have in common."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.likelihood import Independent, Likelihood
from logitkit.engine.linalg import Array
from logitkit.limits import GREATEST_SD


class Structure(NamedTuple):
    """The random effects are Λu, for a standard normal u and a lower triangle Λ whose free entries
    are at `rows` and `columns`. Each effect has its column in a block's `effects` and its
    grouping's in the block's `keys`. A grouping's effects are together, and the largest grouping is
    first."""

    effects: Array
    groupings: Array
    rows: Array
    columns: Array

    def build_factor(self, entries: Array) -> Array:
        """Return Λ."""
        factor = np.zeros((len(self.effects),) * 2)
        factor[self.rows, self.columns] = entries
        return factor

    def select(self, kept: Array) -> "Structure":
        """Return the structure of the effects in this mask."""
        free, places = kept[self.rows] & kept[self.columns], kept.cumsum() - 1
        entries = places[self.rows[free]], places[self.columns[free]]
        return Structure(self.effects[kept], self.groupings[kept], *entries)

    @property
    def is_diagonal(self) -> Array:
        return np.asarray(self.rows == self.columns)


@dataclass(frozen=True, kw_only=True)
class Marginal(Likelihood):
    """Rows are independent given their groups' effects. Blocks hold whole groups. The sign of a
    column of Λ means nothing."""

    structure: Structure

    least_information = 0.0  # that is ever claimed about Λ, in any direction

    @property
    def random_effects(self) -> int:
        return len(self.structure.rows)

    @cached_property
    def by_rows(self) -> Likelihood:
        """Return the likelihood with no random effects, which lacks their parameters."""
        figures = (self.weight, self.free, self.column_magnitudes, self.size, self.rows, self.dense)
        return Independent(self.blocks, self.response, *figures)

    def is_diverging(self, theta: Array) -> bool:
        return bool(np.abs(self.split(theta).sds).max() > GREATEST_SD / 2)

    def adjust_start(self, theta: Array, fixed: Array) -> Array:
        """Never start from a standard deviation of 0, where its gradient always vanishes."""
        count = self.random_effects
        if fixed[:, -count:].any():
            return theta
        entries = theta[-count:]
        stuck = self.structure.is_diagonal & (np.abs(entries) < 0.1)
        return np.append(theta[:-count], np.where(stuck, 0.1, entries))

    def at(self, theta: Array, hessian: bool = False, expected: bool = False) -> Point:
        """The loss is convex in the other parameters. Negative curvature in Λ, as there can be away
        from the optimum, is replaced by its absolute value."""
        bounded = np.abs(self.split(theta).sds).max() <= GREATEST_SD and np.isfinite(theta).all()
        if not (bounded and self.unpack(theta)[0].is_valid):
            return Point(theta, np.inf, np.zeros(len(theta)), np.eye(len(theta)))
        point, k = super().at(theta, hessian), len(theta) - self.random_effects
        if isinstance(h := point.hessian, np.ndarray) and np.isfinite(h).all():
            scale = np.sqrt(np.maximum(np.abs(h.diagonal()[:k]), 1e-300))
            sizes, axes = np.linalg.eigh(h[:k, :k] / scale / scale[:, None])
            shared = (h[k:, :k] / scale) @ axes / np.sqrt(np.abs(sizes) + 1e-13)
            sizes, axes = np.linalg.eigh(h[k:, k:] - shared @ shared.T)
            sizes = np.abs(sizes).clip(max(self.least_information / self.weight, 1e-12))
            h[k:, k:] = shared @ shared.T + (axes * sizes) @ axes.T
        return point
