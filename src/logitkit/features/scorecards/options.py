"""The options of a formula with bins()."""

from dataclasses import dataclass
from typing import Any, ClassVar

from logitkit.errors import InputError
from logitkit.messages import option
from logitkit.options import Spec
from logitkit.options.feature_options import FeatureOptions
from logitkit.options.values import (
    Value,
    accept_integers,
    declare_option,
)


@dataclass(frozen=True, kw_only=True)
class ScorecardOptions(FeatureOptions):
    is_for_paths: ClassVar[bool] = True

    bands: Any = declare_option(
        "Scorecard",
        Value("B.csv", "", lambda v: True),
        "bands for bins() that were exported and edited",
    )
    max_variables: int | None = declare_option(
        "Scorecard", accept_integers(1), "the most variables that bins() may keep"
    )

    @property
    def sources(self) -> list[Any]:
        return [self.bands]

    def refuse_conflicts(self, spec: Spec) -> None:
        if (self.bands is not None or self.max_variables) and not spec.features.binned:
            raise InputError(
                f"{option('bands')} and {option('max_variables')} are for a formula with bins(), "
                "such as 'y ~ bins(.)'."
            )
