"""Generalised estimating equations, with a working correlation within each cluster."""

from typing import TYPE_CHECKING

from logitkit.features.base import Feature
from logitkit.features.gee.options import GeeRules
from logitkit.options import Spec

if TYPE_CHECKING:
    from logitkit.model.feature_record import FeatureRecord
    from logitkit.model.fitting.dependence import Dependence


class GeeFeature(Feature):
    options = GeeRules

    def choose_dependence(self, spec: Spec) -> "type[Dependence] | None":
        if not spec.sampling.correlation:
            return None
        from logitkit.features.gee.fitting import CorrelatedRows

        return CorrelatedRows

    def load_record_kind(self) -> "type[FeatureRecord]":
        from logitkit.features.gee.record import GeeRecord

        return GeeRecord


FEATURE = GeeFeature()
