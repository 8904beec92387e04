"""Options that cannot go together, refused before any data is read."""

from typing import TYPE_CHECKING

from logitkit.errors import InputError, format_list
from logitkit.messages import option
from logitkit.options.parts import Inference
from logitkit.options.support import name_family, require, supports

if TYPE_CHECKING:
    from logitkit.options import Spec


def refuse_conflicts(spec: "Spec") -> None:
    reading, features, sampling, method, inference, *_ = vars(spec).values()
    if features.nominal and (sampling.family or not features.ordinal):
        raise InputError(
            f"nominal() is for ordered classes, with {option('ordinal', True)} and no groups."
        )
    response = (
        "partial ordinal" if features.nominal else "ordinal" if features.ordinal else "binomial"
    )
    family = name_family(response, sampling.family)
    require(family, list_asked(spec))
    descent, penalised = method.by_descent, method.penalty is not None
    automatic, profile = method.degree == "auto", inference.ci == "profile"
    tuned = method.strength or method.penalty_factor or not method.standardize
    folded, multiple = spec.is_resampled, features.missing == "multiple"
    need_errors = {
        "ci": inference.ci,
        "tests": inference.tests,
        "crude": inference.crude,
        "subgroups": inference.subgroups,
        "robust": sampling.robust,
        "cluster": sampling.cluster and not folded,  # or else it shapes the folds
        "survey_strata": sampling.survey_strata and not (sampling.cluster and folded),
        "replicate_weights": sampling.replicate_weights,
        "diagnostics": inference.diagnostics,
        "conventional": method.conventional and not inference.cv,  # for the AUC's interval
    }
    against, not_with_gee = (
        format_list(name for name, given in options.items() if given)
        for options in (_list_against_imputation(spec), _list_against_gee(spec))
    )
    asked = [
        option(name, True) if setting is True else option(name)
        for name, setting in need_errors.items()
        if setting
    ]
    for broken, message in [
        (
            sampling.is_multilevel and sampling.sandwich,
            "With random slopes or several groupings, the standard errors are the model's. Leave "
            f"out {option('robust', True)} and {option('cluster')}, and write the clusters as a "
            "grouping: (1 | cluster).",
        ),
        (
            inference.bootstrap
            and not all(set(sampling.group) <= set(each) for each in sampling.groupings),
            f"{option('bootstrap')} draws whole groups, which crossed groupings do not allow. "
            f"Give {option('cv')}; or if the groups are nested, write (1 | outer/inner).",
        ),
        (
            sampling.frequency_weights and sampling.sampling_weights,
            f"Give {option('frequency_weights')} or {option('sampling_weights')}, not both.",
        ),
        (
            sampling.trials
            and sampling.frequency_weights
            and sampling.sandwich
            and not sampling.cluster,
            f"{option('robust', True)} and {option('survey_strata')} cannot be combined with both "
            f"{option('trials')} and {option('frequency_weights')}. Repeat the rows in place of "
            "the weights.",
        ),
        (
            bool(sampling.replicate_weights) != bool(sampling.replicates),
            f"Give {option('replicate_weights')} and {option('replicates')} together: the "
            "columns, and how the survey's documentation says that they were made.",
        ),
        (
            sampling.replicates
            and (sampling.cluster or sampling.survey_strata or sampling.frequency_weights),
            f"Replicate weights stand for the whole design, so leave out {option('cluster')}, "
            f"{option('survey_strata')} and {option('frequency_weights')}.",
        ),
        (
            sampling.correlation and not sampling.cluster,
            f"{option('correlation')} needs {option('cluster')}, the column that the correlated "
            "rows share.",
        ),
        (
            sampling.correlation and not_with_gee,
            f"{option('correlation')} cannot be combined with {not_with_gee}. Leave it out: "
            f"{option('cluster')} alone gives valid standard errors too.",
        ),
        (
            (features.bands is not None or features.max_variables) and not features.binned,
            f"{option('bands')} and {option('max_variables')} are for a formula with bins(), such "
            "as 'y ~ bins(.)'.",
        ),
        (
            method.event_rate and (inference.effects or inference.risks or not features.intercept),
            f"{option('event_rate')} corrects the intercept alone, so it needs one, and cannot be "
            f"combined with {option('effects', True)} or {option('risks')}. For those, weight the "
            f"rows with {option('sampling_weights')}.",
        ),
        (
            features.auxiliary and not multiple,
            f"{option('auxiliary')} needs {option('missing', 'multiple')}.",
        ),
        (
            inference.ci and not inference.profiles,
            f"Give {option('ci')} or {option('profiles', False)}, not both.",
        ),
        (
            method.seed and not spec.is_random,
            f"{option('seed')} shuffles the folds, and this fit has none. Leave it out, or give "
            f"{option('cv')}.",
        ),
        (
            method.signs and (descent or automatic or multiple),
            f"{option('sign')} cannot be combined with {option('solver', 'gd')}, "
            f"{option('degree', 'auto')} or {option('missing', 'multiple')}. Leave out one of "
            "them.",
        ),
        (
            features.imputations and not multiple,
            f"{option('imputations')} needs {option('missing', 'multiple')}.",
        ),
        (
            multiple and against,
            f"{option('missing', 'multiple')} cannot be combined with {against}. It is for "
            f"unpenalised fits in memory. For prediction, give {option('missing', 'impute')}; "
            "otherwise leave it out, to drop the rows with missing values.",
        ),
        (
            inference.level != Inference.level and not inference.covariance and not inference.cv,
            f"With {option('covariance', False)} there are no intervals, so leave out "
            f"{option('level')}.",
        ),
        (
            not inference.profiles and (sampling.sandwich or multiple or not spec.has_errors),
            f"This fit has no profile intervals, so leave out {option('profiles', False)}.",
        ),
        (
            reading.workers and reading.scheduler,
            f"Give {option('workers')} or {option('scheduler')}, not both.",
        ),
        (
            sampling.trials and features.positive is not None,
            f"With {option('trials')} the target counts the events, so leave out "
            f"{option('positive')}.",
        ),
        (
            tuned and not isinstance(method.penalty, str),
            f"{option('strength')}, {option('penalty_factor')} and {option('standardize', False)} "
            f"need {option('penalty', 'l1', 'l2', 'elasticnet')}.",
        ),
        (
            method.l1_ratio is not None and method.penalty != "elasticnet",
            f"{option('l1_ratio')} needs {option('penalty', 'elasticnet')}.",
        ),
        (
            (method.learning_rate or method.iterations) and not descent,
            f"{option('learning_rate')} and {option('iterations')} need {option('solver', 'gd')}.",
        ),
        (
            method.firth and (penalised or automatic or descent),
            f"{option('firth', True)} cannot be combined with {option('penalty')}, "
            f"{option('degree', 'auto')} or {option('solver', 'gd')}. Leave out one of them.",
        ),
        (
            asked and spec.against_errors,
            f"A fit with {spec.against_errors} has no standard errors or p-values, so it "
            f"cannot be combined with {format_list(asked)}. "
            + (
                f"For those, give {option('missing', 'multiple')}."
                if features.missing == "impute" and supports(family, "multiple imputation")
                else f"Use {option('cv', 5)} to judge it."
            ),
        ),
        (
            asked and (descent or not inference.covariance),
            f"{format_list(asked)} cannot be combined with "
            f"{option('solver', 'gd') if descent else option('covariance', False)}. "
            "Leave that out.",
        ),
        (
            profile and sampling.sandwich,
            f"Profile intervals are not valid with {option('robust', True)}, {option('cluster')}, "
            f"{option('survey_strata')} or {option('sampling_weights')}. Use "
            f"{option('ci', 'wald')}.",
        ),
    ]:
        if broken:
            raise InputError(message)
    penalty = method.shrinkage
    if descent and penalty and (penalty.l1_ratio or penalty.is_open or automatic):
        raise InputError(
            f"{option('solver', 'gd')} takes a fixed {option('degree')}, and no penalty but "
            f"{option('penalty', 'l2')} with a {option('strength')}. Leave out "
            f"{option('solver', 'gd')} to have these chosen."
        )
    if automatic and penalty and not penalty.standardize:
        raise InputError(
            f"{option('degree', 'auto')} must not depend on the columns' units. Leave out "
            f"{option('standardize', False)}."
        )


def list_asked(spec: "Spec") -> dict[str, object]:
    """For each feature that some family lacks, whether it is wanted."""
    features, sampling, method = spec.features, spec.sampling, spec.method
    return {
        "ordinal": features.ordinal,
        "survey": sampling.is_survey,
        "correlation": sampling.correlation,
        "penalty": method.shrinkage,
        "trials": sampling.trials,
        "positive": features.positive is not None,
        "no intercept": not features.intercept,
        "gradient descent": method.by_descent,
        "bins": features.binned,
        "event rate": method.event_rate,
        "firth": method.firth,
        "sign": method.signs,
        "subgroups": spec.inference.subgroups,
        "multiple imputation": features.missing == "multiple",
        "margins": spec.inference.effects or spec.inference.risks,
        "diagnostics": spec.inference.diagnostics,
    }


def _list_against_imputation(spec: "Spec") -> dict[str, object]:
    """For each option that --missing multiple does not take, whether it is given."""
    inference, reading = spec.inference, spec.reading
    return {
        option("trials"): spec.sampling.trials,
        spec.against_errors or "": spec.against_errors,
        option("solver", "gd"): spec.method.by_descent,
        option("covariance", False): not inference.covariance,
        option("ci", "profile"): inference.ci == "profile",
        option("diagnostics", True): inference.diagnostics,
        "Dask": reading.workers or reading.scheduler,
    }


def _list_against_gee(spec: "Spec") -> dict[str, object]:
    """For each option that --correlation does not take, whether it is given."""
    sampling, method = spec.sampling, spec.method
    return {
        "a survey's weights or strata": sampling.is_survey,
        f"{option('trials')} or {option('frequency_weights')}, which repeat a visit": sampling.time
        and (sampling.trials or sampling.frequency_weights),
        f"{option('penalty')} or {option('degree', 'auto')}": method.shrinkage,
        option("firth", True): method.firth,
        option("sign"): method.signs,
        option("solver", "gd"): method.by_descent,
        "bins()": spec.features.binned,
        option("diagnostics", True): spec.inference.diagnostics,
    }
