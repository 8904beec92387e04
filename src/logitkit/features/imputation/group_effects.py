"""The groups' random effects, as part of the model that chooses each imputation.

If a slope varies between groups, what an outcome says of a missing value depends on the group.
Imputations that ignored this would be alike in all groups, and would shrink the slope's variance.
So the chain draws the effects too, as in Enders, Du and Keller (2020).

A row of group g has zᵀΛbᵍ added to its log-odds. Here z is 1 and the row's standardised columns
that have a random slope, bᵍ is standard normal, and Λ is lower triangular. Given every b, this is a
logistic regression with a further column zⱼbₖ for each entry of Λ. So each cycle draws the b given
the coefficients, and then the coefficients and Λ together given the b.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.model.formula.parser import label_slope
from logitkit.model.formula.terms import Design
from logitkit.options.sampling import RandomTerm

_SLICE_STEPS = 3  # for each grouping in each cycle
# Each try halves a slice's bracket on average, so after this many it is the present point.
_MOST_TRIES = 60

Losses = Callable[[Array], Array]  # each row's negative log-likelihood, given its random part


class Grouped(NamedTuple):
    """One way in which the rows are grouped."""

    groups: Array  # (rows,): each row's group, numbered from 0
    slopes: list[int]  # the columns of the design that have a random slope; 0 is the intercept's

    @classmethod
    def of(cls, groups: Array, design: Design, random_terms: list[RandomTerm]) -> "Grouped":
        """Return the grouping that has these terms. Its effects may all be correlated, and one is
        an intercept, so it is at least as general as the formula's."""
        labels = {slope for term in random_terms for slope in term.slopes}
        terms = [k for k, term in enumerate(design.terms) if label_slope(term) in labels]
        return cls(groups, list(design.columns_of(terms)) if terms else [])


class RandomPart:
    """The present draw of every grouping's effects."""

    def __init__(self, groupings: Sequence[Grouped]) -> None:
        self.groupings = groupings
        self.effects: list[_GroupEffects] = []  # made at the first draw, which sets their scales

    def draw_columns(self, x: Array, losses: Losses, random: np.random.Generator) -> Array:
        """Draw every b, and return the columns whose coefficients are the entries of each Λ.

        `x`, shape (columns, rows), starts with the design's columns.
        """
        self.effects = self.effects or [_GroupEffects(grouped, x) for grouped in self.groupings]
        with_z = [(each, each.standardise(x[each.slopes])) for each in self.effects]
        random_part = sum(each.predict(z) for each, z in with_z)
        for each, z in with_z:
            of_others = random_part - each.predict(z)
            each.draw_latent(z, of_others, losses, random)
            random_part = of_others + each.predict(z)
        for each in self.effects:
            each.refresh_moments(random)
        return np.vstack([each.build_columns(z) for each, z in with_z])

    def set_factors(self, coefficients: Array) -> None:
        """Take the coefficients of those columns as the entries of each Λ."""
        for each in self.effects:
            entries, coefficients = np.split(coefficients, [len(each.entries[0])])
            each.factor[each.entries] = entries

    def predict(self, columns: Columns, rows: Array) -> Array:
        """Return the random part of the log-odds of these rows, if they had these columns."""
        total = np.zeros(len(rows))
        for each in self.effects:
            # The columns leave out the intercept's, which is the design's first.
            varying = np.reshape([columns.column(j - 1) for j in each.slopes], (-1, len(rows)))
            total += each.predict(each.standardise(varying), rows)
        return total


class _GroupEffects:
    """The present draw of one grouping's effects.

    Attributes:
        latent: Each group's b, shape (groups, effects).
        factor: Λ, shape (effects, effects). It starts wide, as a chain is slow to leave Λ = 0.
    """

    def __init__(self, grouped: Grouped, design_columns: Array) -> None:
        """`design_columns`, shape (the design's columns, rows), set the scale of each slope."""
        self.groups, self.slopes = grouped
        varying = design_columns[self.slopes]
        self.centre = varying.mean(axis=1, keepdims=True)
        spread = varying.std(axis=1, keepdims=True)
        self.scale = np.where(spread > 0, spread, 1)
        effects = 1 + len(self.slopes)
        self.latent = np.zeros((self.groups.max() + 1, effects))
        self.factor = np.eye(effects)
        self.entries = np.tril_indices(effects)

    def standardise(self, slope_columns: Array) -> Array:
        """Return z, shape (effects, rows), from the design's columns that have a random slope."""
        ones = np.ones(slope_columns.shape[1])
        return np.vstack([ones, (slope_columns - self.centre) / self.scale])

    def predict(self, z: Array, rows: Array | slice = slice(None)) -> Array:
        """Return zᵀΛb for each of these rows."""
        return self._combine(z, self.latent, rows)

    def _combine(self, z: Array, latent: Array, rows: Array | slice) -> Array:
        effects = self.factor @ latent.T
        return np.asarray(np.einsum("ji,ji->i", z, effects[:, self.groups[rows]]))

    def build_columns(self, z: Array) -> Array:
        """Return the column zⱼbₖ for each entry (j, k) of Λ, shape (entries, rows)."""
        j, k = self.entries
        return np.asarray(z[j] * self.latent.T[k][:, self.groups])

    def draw_latent(
        self, z: Array, of_others: Array, losses: Losses, random: np.random.Generator
    ) -> None:
        """Draw each group's b given its rows, by elliptical slice sampling (Murray, Adams and
        MacKay, 2010). That needs no tuning, and the groups are independent, so all move at once.

        `of_others` is the other groupings' part in each row's log-odds.
        """

        def sum_losses(latent: Array) -> Array:
            return np.bincount(
                self.groups, losses(of_others + self._combine(z, latent, slice(None)))
            )

        count = len(self.latent)
        for _ in range(_SLICE_STEPS):
            # The slice is the part of an ellipse through b on which the loss is under this ceiling.
            ceiling = sum_losses(self.latent) + random.standard_exponential(count)
            start, direction = self.latent.copy(), random.standard_normal(self.latent.shape)
            angle = random.uniform(0, 2 * np.pi, count)
            lower, upper = angle - 2 * np.pi, angle
            is_waiting = np.ones(count, bool)
            for _ in range(_MOST_TRIES):
                proposal = start * np.cos(angle)[:, None] + direction * np.sin(angle)[:, None]
                is_accepted = is_waiting & (sum_losses(proposal) < ceiling)
                self.latent[is_accepted] = proposal[is_accepted]
                is_waiting &= ~is_accepted
                if not is_waiting.any():
                    break
                # Shrink the bracket towards the angle 0, which is the present b.
                lower, upper = np.where(angle < 0, angle, lower), np.where(angle < 0, upper, angle)
                angle = random.uniform(lower, upper)

    def refresh_moments(self, random: np.random.Generator) -> None:
        """Give the b the mean and covariance of a fresh standard normal sample.

        Call it just before the coefficients and Λ are drawn, as they then absorb the change. Large
        groups pin their effects down, so without this step Λ would hardly move from its start (Liu
        and Wu, 1999).
        """
        count, effects = self.latent.shape
        if count <= effects:
            return
        fresh = random.standard_normal((count, effects))
        whitened = _decompose(self.latent)[0]
        self.latent = whitened @ _decompose(fresh)[1] + fresh.mean(axis=0)


def _decompose(sample: Array) -> tuple[Array, Array]:
    """Return Q and R, where the centred sample is QR and R has no negative diagonal entry."""
    q, r = np.linalg.qr(sample - sample.mean(axis=0))
    signs = np.where(r.diagonal() < 0, -1, 1)
    return q * signs, r * signs[:, None]
