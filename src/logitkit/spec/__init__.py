"""Keywords and flags end here. Below goes a frozen `Spec`, of which each layer gets its part."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from logitkit.errors import InputError, listed, not_found
from logitkit.spec.parts import Features, Inference, Method, Penalty, Sampling, Wording
from logitkit.spec.reading import Evaluating, Loading, Reading, Scale, Scoring
from logitkit.spec.support import require
from logitkit.spec.values import flag

__all__ = [
    "PARTS",
    "Evaluating",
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
PARTS = (Loading, Features, Sampling, Method, Inference, Wording)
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

    @classmethod
    def of(cls, keywords: Mapping[str, Any], implied: Mapping[Any, Any] = {}) -> "Spec":
        """Hand each keyword to the part that has it. `implied` has, by part, what a formula
        sets."""
        by_part: dict[Any, dict[str, Any]] = {part: {} for part in PARTS}
        for name, setting in keywords.items():
            if name not in _OWNERS:
                raise not_found("option", name, _OWNERS)
            by_part[_OWNERS[name]][name] = setting
        return cls(*(part.of(given, **implied.get(part, {})) for part, given in by_part.items()))

    @property
    def family(self) -> str | None:
        """The one that was asked for. Otherwise it follows from the number of classes."""
        if self.sampling.group:
            return "conditional" if self.sampling.matched else "mixed"
        return "ordinal" if self.features.ordinal else None

    @property
    def is_random(self) -> bool:
        """Whether the seed is used."""
        return self.is_resampled or self.features.missing == "multiple"

    @property
    def is_resampled(self) -> bool:
        return bool(self.inference.cv or self.inference.bootstrap or self.method.is_tuned)

    @property
    def against_errors(self) -> str | None:
        """What, if anything, would make standard errors and p-values untrue."""
        reasons = {
            "--penalty": self.method.penalty is not None,
            "--degree auto": self.method.degree == "auto",
            "--missing impute": self.features.missing == "impute",
            "bins()": self.features.binned,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    @property
    def has_errors(self) -> bool:
        """Whether standard errors and p-values would be valid, and are wanted."""
        return self.inference.covariance and not (self.against_errors or self.method.by_descent)

    @property
    def asked(self) -> dict[str, object]:
        """For each feature that some family lacks, whether it is wanted."""
        features, sampling, method = self.features, self.sampling, self.method
        return {
            "--ordinal": features.ordinal,
            "--sampling-weights or --survey-strata": sampling.is_survey,
            "--penalty or --degree auto": method.shrinkage,
            "--trials": sampling.trials,
            "--positive": features.positive is not None,
            "--no-intercept or - 1": not features.intercept,
            "--solver gd": method.by_descent,
            "bins()": features.binned,
            "--missing multiple": features.missing == "multiple",
            "--effects or --risks": self.inference.effects or self.inference.risks,
            "--diagnostics": self.inference.diagnostics,
        }

    @property
    def could_impute(self) -> bool:
        """Whether --missing multiple would serve these rows, if not every other option."""
        sampling = self.sampling
        return (
            self.has_errors and sampling.independent and not (sampling.weights or sampling.trials)
        )

    @property
    def _against_multiple(self) -> dict[str, object]:
        """Imputations that ignored weights or clusters would be wrong."""
        sampling, inference, reading = self.sampling, self.inference, self.reading
        roles = ("frequency_weights", "sampling_weights", "trials", "cluster", "survey_strata")
        return {flag(name): getattr(sampling, name) for name in roles} | {
            self.against_errors or "": self.against_errors,
            "--solver gd": self.method.by_descent,
            "--no-covariance": not inference.covariance,
            "--ci profile": inference.ci == "profile",
            "--diagnostics": inference.diagnostics,
            "--cv": inference.cv,
            "--bootstrap": inference.bootstrap,
            "Dask": reading.workers or reading.scheduler,
        }

    def __post_init__(self) -> None:
        reading, features, sampling, method, inference, _ = vars(self).values()
        if self.family:
            require(self.family, self.asked)
        descent, penalised = method.by_descent, method.penalty is not None
        automatic, profile = method.degree == "auto", inference.ci == "profile"
        tuned = method.strength or method.penalty_factor or not method.standardize
        folded, multiple = self.is_resampled, features.missing == "multiple"
        need_errors = {
            "ci": inference.ci,
            "tests": inference.tests,
            "crude": inference.crude,
            "robust": sampling.robust,
            "cluster": sampling.cluster and not folded,  # or else it shapes the folds
            "survey_strata": sampling.survey_strata and not (sampling.cluster and folded),
            "diagnostics": inference.diagnostics,
        }
        against = listed(name for name, given in self._against_multiple.items() if given)
        asked = [flag(name) for name, setting in need_errors.items() if setting]
        for broken, message in [
            (
                sampling.frequency_weights and sampling.sampling_weights,
                "Give --frequency-weights or --sampling-weights, not both.",
            ),
            (
                sampling.trials
                and sampling.frequency_weights
                and sampling.sandwich
                and not sampling.cluster,
                "--robust and --survey-strata cannot be combined with both --trials and "
                "--frequency-weights. Repeat the rows in place of the weights.",
            ),
            (inference.ci and not inference.profiles, "Give --ci or --no-profiles, not both."),
            (
                method.seed and not self.is_random,
                "--seed shuffles the folds, and this fit has none. Leave it out, or give --cv.",
            ),
            (features.imputations and not multiple, "--imputations needs --missing multiple."),
            (
                multiple and against,
                f"--missing multiple cannot be combined with {against}. "
                "It is for unpenalised fits of independent rows in memory. For prediction, give "
                "--missing impute; otherwise leave it out, to drop the rows with gaps.",
            ),
            (
                inference.level != Inference.level
                and not inference.covariance
                and not inference.cv,
                "With --no-covariance there are no intervals, so leave out --level.",
            ),
            (
                not inference.profiles and (sampling.sandwich or multiple or not self.has_errors),
                "This fit has no profile intervals, so leave out --no-profiles.",
            ),
            (reading.workers and reading.scheduler, "Give --workers or --scheduler, not both."),
            (
                sampling.trials and features.positive is not None,
                "With --trials the target counts the events, so leave out --positive.",
            ),
            (
                tuned and not isinstance(method.penalty, str),
                "--strength, --penalty-factor and --no-standardize need "
                "--penalty l1, l2 or elasticnet.",
            ),
            (
                method.l1_ratio is not None and method.penalty != "elasticnet",
                "--l1-ratio needs --penalty elasticnet.",
            ),
            (
                (method.learning_rate or method.iterations) and not descent,
                "--learning-rate and --iterations need --solver gd.",
            ),
            (
                method.firth and (penalised or automatic or descent),
                "--firth cannot be combined with --penalty, --degree auto or --solver gd. "
                "Leave out one of them.",
            ),
            (
                asked and self.against_errors,
                f"A fit with {self.against_errors} has no standard errors or p-values, so it "
                f"cannot be combined with {listed(asked)}. "
                + (
                    "For those, give --missing multiple."
                    if features.missing == "impute"
                    else "Use --cv 5 to judge it."
                ),
            ),
            (
                asked and (descent or not inference.covariance),
                f"{listed(asked)} cannot be combined with "
                f"{'--solver gd' if descent else '--no-covariance'}. Leave that out.",
            ),
            (
                profile and sampling.sandwich,
                "Profile intervals are not valid with --robust, --cluster, --survey-strata or "
                "--sampling-weights. Use --ci wald.",
            ),
        ]:
            if broken:
                raise InputError(message)
        penalty = method.shrinkage
        if descent and penalty and (penalty.l1_ratio or penalty.is_open or automatic):
            raise InputError(
                "--solver gd takes a fixed --degree, and no penalty but --penalty l2 with a "
                "--strength. Leave out --solver gd to have these chosen."
            )
        if automatic and penalty and not penalty.standardize:
            raise InputError(
                "--degree auto must not depend on the columns' units. Leave out --no-standardize."
            )
