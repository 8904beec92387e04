"""Scorecards: bands that are learned by bins(), their selection, and their points.

Start reading at `banding.py`, and then `card.py`.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from logitkit.features.base import Feature, OpenFit
from logitkit.features.scorecards.options import ScorecardOptions
from logitkit.options import Scale, Spec

if TYPE_CHECKING:
    from collections.abc import Callable

    from logitkit.model.analysis import Analysis
    from logitkit.model.feature_record import FeatureRecord
    from logitkit.model.formula.parser import Formula
    from logitkit.model.preparation.supervised import SupervisedTerms
    from logitkit.output.plots.plot import Plot


class ScorecardsFeature(Feature):
    options = ScorecardOptions

    def choose_terms(self, spec: Spec) -> "Callable[[Spec, Formula], SupervisedTerms] | None":
        if not spec.features.binned:
            return None
        from logitkit.features.scorecards.banding import Banding

        return Banding.of

    def follow_up(self, fit: OpenFit, analysis: "Analysis") -> "Analysis":
        """Add the notes on bins(). Refuse a scale of points for a model that is no card."""
        spec, results = fit.request.spec, analysis.results
        if not spec.features.binned and spec.scale == Scale():
            return analysis
        from msgspec import structs

        from logitkit.features.scorecards.banding import list_cautions
        from logitkit.features.scorecards.card import make_card
        from logitkit.features.scorecards.record import ScorecardRecord

        if spec.scale != Scale():
            make_card(analysis.equation, spec.scale)
        record = results.get_record(ScorecardRecord) or ScorecardRecord()
        if spec.features.binned:
            cautions = list_cautions(fit.dataset, spec, record)
            results = structs.replace(results, messages=[*results.messages, *cautions])
        return replace(analysis, results=results.add_records(record))

    def load_record_kind(self) -> "type[FeatureRecord]":
        from logitkit.features.scorecards.record import ScorecardRecord

        return ScorecardRecord

    def load_plots(self) -> "list[Plot]":
        from logitkit.features.scorecards.plots import PLOTS

        return PLOTS


FEATURE = ScorecardsFeature()
