"""The selection of terms that were learned from the outcome."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from logitkit.engine.optimize.problem import Problem
from logitkit.model.feature_record import FeatureRecord
from logitkit.model.formula.supervised import Candidates, SupervisedLearner
from logitkit.model.formula.terms import Design

if TYPE_CHECKING:
    from logitkit.model.preparation.dataset import Dataset


class SupervisedTerms(SupervisedLearner, Protocol):
    """A kind of term that is learned from the outcome, and then selected. Both steps are taken
    again in every fold and resample, so that held-out rows judge them too."""

    def select(
        self,
        dataset: "Dataset",
        design: Design,
        candidates: Candidates,
        build_problem: Callable[[Design], Problem],
    ) -> tuple[Design, FeatureRecord]:
        """Return the design with the candidates that earn a place, and a record of the choice."""
