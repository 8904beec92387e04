"""Which random effects a model has, and which of them may be correlated."""

from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array


class Structure(NamedTuple):
    """The random effects are Λu, for a standard normal u and a lower triangular Λ. The free entries
    of Λ are parameters of the model. A grouping's effects are together, the largest grouping's
    first."""

    effects: Array  # (effects,): each one's column in a block's `effects`
    groupings: Array  # (effects,): its grouping's column in a block's `keys`
    rows: Array  # (entries,): the row of each free entry of Λ
    columns: Array  # (entries,): and its column

    def build_factor(self, entries: Array) -> Array:
        """Return Λ, shape (effects, effects)."""
        factor = np.zeros((len(self.effects),) * 2)
        factor[self.rows, self.columns] = entries
        return factor

    def select(self, is_kept: Array) -> "Structure":
        """Return the structure of just some of the effects."""
        is_free = is_kept[self.rows] & is_kept[self.columns]
        new_places = is_kept.cumsum() - 1
        return Structure(
            effects=self.effects[is_kept],
            groupings=self.groupings[is_kept],
            rows=new_places[self.rows[is_free]],
            columns=new_places[self.columns[is_free]],
        )

    @property
    def is_diagonal(self) -> Array:
        """Return whether each free entry is on the diagonal of Λ."""
        return np.asarray(self.rows == self.columns)
