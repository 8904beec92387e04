"""Keywords and flags end here. Below goes a frozen `Spec`, of which each layer gets its part."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from logitkit.errors import InputError, refuse_unknown
from logitkit.messages import option
from logitkit.options.conflicts import list_asked, refuse_conflicts
from logitkit.options.parts import Features, Inference, Method, Penalty, Wording
from logitkit.options.reading import Evaluating, Explaining, Loading, Reading, Scale, Scoring
from logitkit.options.sampling import Sampling
from logitkit.options.support import require

__all__ = [
    "PARTS",
    "Evaluating",
    "Explaining",
    "Features",
    "Inference",
    "Loading",
    "Method",
    "Penalty",
    "Reading",
    "Sampling",
    "Scale",
    "Scoring",
    "Spec",
    "Wording",
]
PARTS = (Loading, Features, Sampling, Method, Inference, Wording, Scale)
_OWNERS = {entry.name: part for part in PARTS for entry in part.options()}


@dataclass(frozen=True)
class Spec:
    """A combination that cannot work is refused here, before any data is read."""

    reading: Loading
    features: Features
    sampling: Sampling
    method: Method
    inference: Inference
    wording: Wording
    scale: Scale

    @classmethod
    def of(cls, keywords: Mapping[str, Any], implied: Mapping[Any, Any] = {}) -> "Spec":
        """Hand each keyword to the part that has it. `implied` has, by part, what a formula
        sets."""
        by_part: dict[Any, dict[str, Any]] = {part: {} for part in PARTS}
        for name, setting in keywords.items():
            if name not in _OWNERS:
                raise refuse_unknown("option", name, _OWNERS)
            by_part[_OWNERS[name]][name] = setting
        return cls(*(part.of(given, **implied.get(part, {})) for part, given in by_part.items()))

    def __post_init__(self) -> None:
        refuse_conflicts(self)

    def require_support(self, family: str) -> None:
        """Refuse any option that a family lacks. A multinomial one is known only from the data."""
        require(family, list_asked(self))

    def would_take(self, **options: Any) -> bool:
        """Return whether this fit could be given these options too. Advice names no others."""
        parts = {
            name: replace(part, **{k: v for k, v in options.items() if _OWNERS[k] is type(part)})
            for name, part in vars(self).items()
        }
        try:
            Spec(**parts)
        except InputError:
            return False
        return True

    @property
    def is_random(self) -> bool:
        """Return whether the seed is used."""
        return self.is_resampled or self.features.missing == "multiple"

    @property
    def is_resampled(self) -> bool:
        return bool(self.inference.cv or self.inference.bootstrap or self.method.is_tuned)

    @property
    def against_errors(self) -> str | None:
        """What, if anything, would make standard errors and p-values untrue."""
        reasons = {
            option("penalty"): self.method.penalty is not None,
            option("degree", "auto"): self.method.degree == "auto",
            option("missing", "impute"): self.features.missing == "impute",
            "bins()": self.features.binned,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    @property
    def has_errors(self) -> bool:
        """Return whether standard errors and p-values would be valid, and are wanted."""
        return self.inference.covariance and not (self.against_errors or self.method.by_descent)

    @property
    def can_diagnose(self) -> bool:
        """Return whether the fit has leverages and the other diagnostics of independent rows."""
        dependent = self.sampling.group or self.sampling.correlation
        is_special = dependent or self.features.nominal or self.features.missing == "multiple"
        return self.has_errors and not is_special

    @property
    def could_impute(self) -> bool:
        """Return whether this fit could be given --missing multiple."""
        return self.would_take(missing="multiple")
