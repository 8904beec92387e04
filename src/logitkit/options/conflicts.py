"""Options that cannot go together, refused before any data is read.

The table in `support.py` says which family has what. Each feature adds its own rules.
"""

from typing import TYPE_CHECKING

from logitkit.errors import InputError, format_list
from logitkit.messages import option
from logitkit.options.parts import Inference, Method
from logitkit.options.sampling import Sampling
from logitkit.options.support import name_family, require, supports

if TYPE_CHECKING:
    from logitkit.options import Spec


def refuse_conflicts(spec: "Spec") -> None:
    """Raise InputError for the first rule that the settings break."""
    features, sampling = spec.features, spec.sampling
    if features.nominal and (sampling.family or not features.ordinal):
        raise InputError(
            f"nominal() is for ordered classes, with {option('ordinal', True)} and no groups."
        )
    response = "ordinal" if features.ordinal else "binomial"
    family = name_family("partial ordinal" if features.nominal else response, sampling.family)
    require(family, list_capabilities(spec))
    _check_sampling(sampling)
    for options in spec.feature_options:
        options.refuse_conflicts(spec)
    _check_unused_options(spec)
    _check_method(spec.method)
    _check_standard_errors(spec, family)


def list_capabilities(spec: "Spec") -> dict[str, object]:
    """Return whether each row of the table of support is asked for."""
    features, sampling, method = spec.features, spec.sampling, spec.method
    asked: dict[str, object] = {
        "ordinal": features.ordinal,
        "survey": sampling.is_survey,
        "correlation": sampling.correlation,
        "penalty": method.shrinkage,
        "trials": sampling.trials,
        "positive": features.positive is not None,
        "no intercept": not features.intercept,
        "bins": features.binned,
        "event rate": method.event_rate,
        "firth": method.firth,
        "sign": method.signs,
        "multiple imputation": features.keeps_incomplete_rows,
        "margins": spec.inference.effects or spec.inference.risks,
        "diagnostics": spec.inference.diagnostics,
    }
    for options in spec.feature_options:
        asked |= options.capabilities
    return asked


def _check_sampling(sampling: Sampling) -> None:
    """Refuse weights and designs that contradict one another."""
    if sampling.frequency_weights and sampling.sampling_weights:
        raise InputError(
            f"Give {option('frequency_weights')} or {option('sampling_weights')}, not both."
        )
    has_repeated_trials = sampling.trials and sampling.frequency_weights
    if has_repeated_trials and sampling.sandwich and not sampling.cluster:
        raise InputError(
            f"{option('robust', True)} and {option('survey_strata')} cannot be combined with both "
            f"{option('trials')} and {option('frequency_weights')}. Repeat the rows in place of "
            "the weights."
        )
    if bool(sampling.replicate_weights) != bool(sampling.replicates):
        raise InputError(
            f"Give {option('replicate_weights')} and {option('replicates')} together: the "
            "columns, and how the survey's documentation says that they were made."
        )
    if sampling.replicates and sampling.unit_columns:
        raise InputError(
            f"Replicate weights stand for the whole design, so leave out {option('cluster')}, "
            f"{option('survey_strata')} and {option('frequency_weights')}."
        )


def _check_unused_options(spec: "Spec") -> None:
    """Refuse an option that this fit would ignore, or could not honour."""
    features, inference, method = spec.features, spec.inference, spec.method
    if method.event_rate and (inference.effects or inference.risks or not features.intercept):
        raise InputError(
            f"{option('event_rate')} corrects the intercept alone, so it needs one, and cannot be "
            f"combined with {option('effects', True)} or {option('risks')}. For those, weight the "
            f"rows with {option('sampling_weights')}."
        )
    if inference.ci and not inference.profiles:
        raise InputError(f"Give {option('ci')} or {option('profiles', False)}, not both.")
    if method.seed and not spec.is_random:
        raise InputError(
            f"{option('seed')} shuffles the folds, and this fit has none. Leave it out, or give "
            f"{option('cv')}."
        )
    if inference.level != Inference.level and not (inference.covariance or inference.cv):
        raise InputError(
            f"With {option('covariance', False)} there are no intervals, so leave out "
            f"{option('level')}."
        )
    if not inference.profiles and (
        spec.sampling.sandwich or features.keeps_incomplete_rows or not spec.has_errors
    ):
        raise InputError(
            f"This fit has no profile intervals, so leave out {option('profiles', False)}."
        )
    if spec.reading.workers and spec.reading.scheduler:
        raise InputError(f"Give {option('workers')} or {option('scheduler')}, not both.")
    if spec.sampling.trials and features.positive is not None:
        raise InputError(
            f"With {option('trials')} the target counts the events, so leave out "
            f"{option('positive')}."
        )


def _check_method(method: Method) -> None:
    """Refuse a penalty's settings without their penalty, and methods that exclude each other."""
    chooses_degree = method.degree == "auto"
    if method.signs and chooses_degree:
        raise refuse_combination(option("sign"), option("degree", "auto"))
    sets_penalty = method.strength or method.penalty_factor or not method.standardize
    if sets_penalty and not isinstance(method.penalty, str):
        raise InputError(
            f"{option('strength')}, {option('penalty_factor')} and {option('standardize', False)} "
            f"need {option('penalty', 'l1', 'l2', 'elasticnet')}."
        )
    if method.l1_ratio is not None and method.penalty != "elasticnet":
        raise InputError(f"{option('l1_ratio')} needs {option('penalty', 'elasticnet')}.")
    if method.firth and method.shrinkage:
        shrinkage = option("degree", "auto") if method.penalty is None else option("penalty")
        raise refuse_combination(option("firth", True), shrinkage)
    if chooses_degree and method.shrinkage and not method.shrinkage.standardize:
        raise InputError(
            f"{option('degree', 'auto')} must not depend on the columns' units. Leave out "
            f"{option('standardize', False)}."
        )


def refuse_combination(first: str, second: str) -> InputError:
    """Return the refusal of two options that exclude each other."""
    return InputError(f"{first} cannot be combined with {second}. Leave out one of them.")


def _check_standard_errors(spec: "Spec", family: str) -> None:
    """Refuse what rests on standard errors, where the fit has none or has the wrong kind."""
    asked = format_list(_list_needing_errors(spec))
    if asked and spec.against_errors:
        way_out = f"Use {option('cv', 5)} to judge it."
        if spec.features.missing == "impute" and supports(family, "multiple imputation"):
            way_out = f"For those, give {option('missing', 'multiple')}."
        raise InputError(
            f"A fit with {spec.against_errors} has no standard errors or p-values, so it cannot be "
            f"combined with {asked}. {way_out}"
        )
    if asked and not spec.inference.covariance:
        raise InputError(
            f"{asked} cannot be combined with {option('covariance', False)}. Leave that out."
        )
    if spec.inference.ci == "profile" and spec.sampling.sandwich:
        raise InputError(
            f"Profile intervals are not valid with {option('robust', True)}, {option('cluster')}, "
            f"{option('survey_strata')} or {option('sampling_weights')}. Use "
            f"{option('ci', 'wald')}."
        )


def _list_needing_errors(spec: "Spec") -> list[str]:
    """Return a mention of each option that is given, and that rests on standard errors."""
    inference, sampling = spec.inference, spec.sampling
    shapes_folds = sampling.cluster and spec.is_resampled  # which needs no standard errors
    settings = {
        "ci": inference.ci,
        "tests": inference.tests,
        "crude": inference.crude,
        "robust": sampling.robust,
        "cluster": None if shapes_folds else sampling.cluster,
        "survey_strata": None if shapes_folds else sampling.survey_strata,
        "replicate_weights": sampling.replicate_weights,
        "diagnostics": inference.diagnostics,
        # It also chooses the interval of the AUC on held-out rows.
        "conventional": spec.method.conventional and not inference.cv,
    }
    mentions = [
        option(name, True) if setting is True else option(name)
        for name, setting in settings.items()
        if setting
    ]
    return mentions + [name for each in spec.feature_options for name in each.needs_standard_errors]
