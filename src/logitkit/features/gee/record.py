"""The working correlation that was estimated, and what is said of it."""

from typing import ClassVar

from logitkit.model.feature_record import FeatureRecord
from logitkit.model.record import Record
from logitkit.model.results import Results


class Correlation(Record, frozen=True):
    """The working correlation of estimating equations. With no valid `estimate`, 0 was used."""

    structure: str
    estimate: float | None


class GeeRecord(FeatureRecord, frozen=True):
    feature: ClassVar[str] = "gee"

    correlation: Correlation

    def list_notes(self, results: Results) -> list[str]:
        if self.correlation.estimate is not None:
            return []
        return [
            "The working correlation has no valid estimate: it is too near 1, or too far below "
            "0 for the largest cluster, or it did not settle. So it is held at 0. The standard "
            "errors remain valid."
        ]

    def name_estimator(self, usual: str) -> str:
        structure, estimate = self.correlation.structure, self.correlation.estimate
        kind = "exchangeable" if structure == "exchangeable" else "AR(1)"
        size = "held at 0" if estimate is None else f"of {estimate:.3f}"
        return f"generalised estimating equations, {kind} working correlation {size}"
