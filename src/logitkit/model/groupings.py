"""A mixed model's random effects, grouping by grouping."""

from functools import cached_property

import msgspec
import numpy as np

from logitkit.engine.linalg import Array
from logitkit.model.formula.units import find_incomplete_rows, format_ids, hash_grouping, read_ids
from logitkit.tables.table import Table


class Grouping(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """The groups that these `columns` name. `loadings`, (effects, the design's columns), gives what
    each of the `effects` multiplies. `units`, (the equation's `sds`, effects, effects), has each
    parameter's part in a root of their covariance.

    `estimate` and `se`, (groups, effects), are of each training group's effects given its rows.
    """

    columns: tuple[str, ...]
    effects: list[str]
    loadings: Array
    units: Array
    ids: list[str]
    estimate: Array
    se: Array

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    def build_factor(self, sds: Array) -> Array:
        """Return Λ, where ΛΛᵀ is the covariance of a group's effects."""
        return np.tensordot(sds, self.units, 1)

    def forget_groups(self) -> "Grouping":
        """Return the grouping with no known group."""
        return msgspec.structs.replace(self, ids=[], estimate=self.estimate[:0], se=self.se[:0])

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: k for k, name in enumerate(self.ids)}

    def find_rows(self, table: Table) -> Array:
        """Return the place of each row's group in `ids`; −1 where it is new or is not given."""
        if not (self.ids and len(table) and all(map(table.has, self.columns))):
            return np.full(len(table), -1)
        keys = np.asarray(hash_grouping(table, self.columns))
        _, rows, at = np.unique(keys, return_index=True, return_inverse=True)
        # A model of format 2 joined its ids without quotes.
        unquoted = map(":".join, read_ids(table, self.columns, rows))
        names = zip(format_ids(table, self.columns, rows), unquoted, strict=True)
        known = [self._places.get(name, self._places.get(plain, -1)) for name, plain in names]
        return np.where(find_incomplete_rows(table, self.columns), -1, np.array(known)[at])
