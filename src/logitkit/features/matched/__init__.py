"""Conditional logistic regression of matched sets, as in strata(set)."""

from typing import TYPE_CHECKING

from logitkit.features.base import Feature
from logitkit.options import Spec

if TYPE_CHECKING:
    from logitkit.model.feature_record import FeatureRecord
    from logitkit.model.fitting.dependence import Dependence


class MatchedFeature(Feature):
    def choose_dependence(self, spec: Spec) -> "type[Dependence] | None":
        if not spec.sampling.matched:
            return None
        from logitkit.features.matched.fitting import MatchedSets

        return MatchedSets

    def load_record_kind(self) -> "type[FeatureRecord]":
        from logitkit.features.matched.record import MatchedRecord

        return MatchedRecord


FEATURE = MatchedFeature()
