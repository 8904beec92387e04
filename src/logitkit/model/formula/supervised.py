"""Terms that are learned from the outcome, as bins() is."""

from collections.abc import Collection
from typing import Any, Protocol

from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.terms import Factor
from logitkit.model.formula.variables import Category, Variable
from logitkit.tables.table import Table

# What the learner knows of each factor that has yet to earn its place in the model.
Candidates = dict[Factor, Any]


class SupervisedLearner(Protocol):
    """Gives their form to the factors that are marked as `learned`."""

    @property
    def monotone(self) -> Collection[str]:
        """Return the variables whose learned form keeps to the sign that was required of them."""

    def choose_levels(self, category: Category, plan: Plan) -> Array:
        """Return whether each level of a category is kept apart, and not pooled as rare."""

    def learn(
        self,
        tables: Source[Table],
        plan: Plan,
        outcome: Outcome,
        variables: dict[str, Variable],
        scale: float,
    ) -> tuple[dict[Factor, Factor], Candidates]:
        """Return the learned form of each such factor, by the factor as it was written; and those
        that are candidates for selection.

        `scale` turns the weights into effective rows. It may replace some of the `variables`.
        """
