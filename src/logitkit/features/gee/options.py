"""What estimating equations cannot be combined with.

The option itself is part of `Sampling`, as it says which rows depend on one another.
"""

from dataclasses import dataclass

from logitkit.errors import InputError, format_list
from logitkit.messages import option
from logitkit.options import Spec
from logitkit.options.feature_options import FeatureOptions


@dataclass(frozen=True, kw_only=True)
class GeeRules(FeatureOptions):
    def refuse_conflicts(self, spec: Spec) -> None:
        if not spec.sampling.correlation:
            return
        if not spec.sampling.cluster:
            raise InputError(
                f"{option('correlation')} needs {option('cluster')}, the column that the "
                "correlated rows share."
            )
        if conflicts := _list_conflicts(spec):
            raise InputError(
                f"{option('correlation')} cannot be combined with {format_list(conflicts)}. Leave "
                f"it out: {option('cluster')} alone gives valid standard errors too."
            )


def _list_conflicts(spec: Spec) -> list[str]:
    """Return a mention of each option that is given, and that estimating equations do not take."""
    sampling, conflicts = spec.sampling, []
    if sampling.is_survey:
        conflicts.append("a survey's weights or strata")
    if sampling.time and (sampling.trials or sampling.frequency_weights):
        conflicts.append(
            f"{option('trials')} or {option('frequency_weights')}, which repeat a visit"
        )
    if spec.against_errors and spec.features.missing != "impute":
        conflicts.append(spec.against_errors)
    if spec.method.firth:
        conflicts.append(option("firth", True))
    if spec.method.signs:
        conflicts.append(option("sign"))
    if spec.inference.diagnostics:
        conflicts.append(option("diagnostics", True))
    return conflicts
