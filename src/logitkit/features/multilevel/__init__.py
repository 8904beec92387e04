"""Random intercepts and slopes, as in (1 + x | group). Start reading at `fitting.py`."""

from typing import TYPE_CHECKING

from logitkit.features.base import Feature
from logitkit.features.multilevel.options import MultilevelRules
from logitkit.options import Spec

if TYPE_CHECKING:
    from logitkit.model.feature_record import FeatureRecord
    from logitkit.model.fitting.dependence import Dependence
    from logitkit.output.plots.plot import Plot


class MultilevelFeature(Feature):
    options = MultilevelRules

    def choose_dependence(self, spec: Spec) -> "type[Dependence] | None":
        if not spec.sampling.random_terms:
            return None
        from logitkit.features.multilevel.fitting import RandomEffects

        return RandomEffects

    def load_record_kind(self) -> "type[FeatureRecord]":
        from logitkit.features.multilevel.record import MultilevelRecord

        return MultilevelRecord

    def load_plots(self) -> "list[Plot]":
        from logitkit.features.multilevel.plots import PLOTS

        return PLOTS


FEATURE = MultilevelFeature()
