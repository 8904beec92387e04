"""All that prediction needs."""

import msgspec
import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.columns import Columns
from logitkit.design.outcome import Outcome
from logitkit.design.terms import Design
from logitkit.design.values import Values
from logitkit.design.variables import Variable
from logitkit.objective.rows import probabilities, with_reference


class Equation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`coefficients` is (classes − 1, the design's columns), and `means` has those columns' means.

    `columns` names the training table's, for new rows that come without names. `root` is a stack of
    arrays like `coefficients` whose outer products sum to their covariance; a variance formed from
    it is a sum of squares, which loses no digits. `part_means` has the means of the further columns
    that reasons need; a model of format 1 has none.
    """

    design: Design
    outcome: Outcome
    coefficients: Array
    means: Array
    columns: list[str]
    root: Array | None = None
    written: dict[str, str] = {}  # a column's name in the training table, where it was tidied
    part_means: Array | None = None

    @property
    def classes(self) -> list[str]:
        return self.outcome.classes

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def inputs(self) -> dict[str, Variable]:
        """Every column that a row must have."""
        offset = self.design.offset
        return self.design.variables | ({offset.name: offset} if offset else {})

    def class_columns(self, stem: str) -> list[str]:
        """Names for a figure that the event has, or that each of several classes has."""
        return [stem] if self.binary else [f"{stem}_{name}" for name in self.classes]

    def log_odds(self, values: Values, x: Columns) -> Array:
        z = linear(x, self.coefficients)
        return z + values.number(self.design.offset) if self.design.offset else z

    def interval(self, x: Columns, z: Array, quantile: float) -> Array:
        """(low and high, classes, rows): Wald limits on each class's log-odds against the rest."""
        assert self.root is not None
        limits = np.empty((2, len(self.classes), z.shape[1]))
        flat = self.root.reshape(-1, self.design.width)
        step = max(2**21 // len(flat), 1)
        for rows in (slice(start, start + step) for start in range(0, z.shape[1], step)):
            draws = linear(x.take(rows), flat).reshape(len(self.root), len(z), -1)
            draws = np.concatenate([np.zeros_like(draws[:, :1]), draws], axis=1)
            full = with_reference(z[:, rows])
            for c in range(len(full)):
                rest = np.delete(full, c, axis=0)
                level = np.logaddexp.reduce(rest)
                others = (np.exp(rest - level) * np.delete(draws, c, axis=1)).sum(axis=1)
                margin = quantile * np.linalg.norm(draws[:, c] - others, axis=0)
                for side, sign in enumerate((-1, 1)):
                    limits[side, c, rows] = probabilities((full[c] - level + sign * margin)[None])[
                        1
                    ]
        return limits


@np.errstate(over="ignore", invalid="ignore")
def linear(x: Columns, coefficients: Array) -> Array:
    return x.times(coefficients[:, 1:]) + coefficients[:, :1]
