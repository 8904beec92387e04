"""Gradient descent that can be watched, and sliders that show a model overfit."""

from typing import TYPE_CHECKING, Any

from logitkit.features.base import Feature, OpenFit
from logitkit.features.teaching.options import DescentOptions
from logitkit.options import Spec

if TYPE_CHECKING:
    from logitkit.inference.procedure import Procedure
    from logitkit.model.analysis import Analysis
    from logitkit.model.feature_record import FeatureRecord
    from logitkit.output.plots.plot import Plot


class TeachingFeature(Feature):
    options = DescentOptions

    def choose_procedure(self, spec: Spec) -> "type[Procedure] | None":
        if not spec.get_options(DescentOptions).is_asked_for:
            return None
        from logitkit.features.teaching.descent import GradientDescent

        return GradientDescent

    def follow_up(self, fit: OpenFit, analysis: "Analysis") -> "Analysis":
        """Keep what the pictures of gradient descent need."""
        spec = fit.request.spec
        if not spec.get_options(DescentOptions).is_asked_for:
            return analysis
        from logitkit.features.teaching.descent import DescentEstimate, describe_learning
        from logitkit.model.analysis import CostRemark

        training, estimate = fit.examined.training, fit.examined.findings.estimate
        assert isinstance(estimate, DescentEstimate)
        run = estimate.verdict
        remark = f"Gradient descent at rate {run.rate:.3g}: {run.behaviour}."
        analysis = analysis.attach(CostRemark(remark, run.optimal_cost))
        if not estimate.trace:  # which is not kept for very many parameters
            return analysis
        return analysis.attach(describe_learning(training, estimate, spec.method.shrinkage))

    def build_players(self, fit: "Analysis", is_in_full: bool) -> list[Any]:
        """Return the steps of any gradient descent; and in full, the sliders of overfitting."""
        if not is_in_full and fit.results.method != "gradient_descent":
            return []
        from logitkit.features.teaching.descent_player import build_descent_player
        from logitkit.features.teaching.overfitting_player import build_overfitting_player

        players = [build_descent_player(fit), build_overfitting_player(fit) if is_in_full else None]
        return [player for player in players if player]

    def load_record_kind(self) -> "type[FeatureRecord]":
        from logitkit.features.teaching.record import DescentRecord

        return DescentRecord

    def load_plots(self) -> "list[Plot]":
        from logitkit.features.teaching.cost_surface import PLOTS

        return PLOTS


FEATURE = TeachingFeature()
