"""Options that cannot go together, refused before any data is read."""

from typing import TYPE_CHECKING

from logitkit.errors import InputError, format_list
from logitkit.options.parts import Inference
from logitkit.options.support import name_family, require, supports
from logitkit.options.values import format_flag

if TYPE_CHECKING:
    from logitkit.options import Spec


def refuse_conflicts(spec: "Spec") -> None:
    reading, features, sampling, method, inference, *_ = vars(spec).values()
    if features.nominal and (sampling.family or not features.ordinal):
        raise InputError("nominal() is for ordered classes, with --ordinal and no groups.")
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
    asked = [format_flag(name) for name, setting in need_errors.items() if setting]
    for broken, message in [
        (
            sampling.is_multilevel and sampling.sandwich,
            "With random slopes or several groupings, the standard errors are the model's. Leave "
            "out --robust and --cluster, and write the clusters as a grouping: (1 | cluster).",
        ),
        (
            inference.bootstrap
            and not all(set(sampling.group) <= set(each) for each in sampling.groupings),
            "--bootstrap draws whole groups, which crossed groupings do not allow. Give --cv; or "
            "if the groups are nested, write (1 | outer/inner).",
        ),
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
        (
            bool(sampling.replicate_weights) != bool(sampling.replicates),
            "Give --replicate-weights and --replicates together: the columns, and how the survey's "
            "documentation says that they were made.",
        ),
        (
            sampling.replicates
            and (sampling.cluster or sampling.survey_strata or sampling.frequency_weights),
            "Replicate weights stand for the whole design, so leave out --cluster, --survey-strata "
            "and --frequency-weights.",
        ),
        (
            sampling.correlation and not sampling.cluster,
            "--correlation needs --cluster, the column that the correlated rows share.",
        ),
        (
            sampling.correlation and not_with_gee,
            f"--correlation cannot be combined with {not_with_gee}. Leave it out: --cluster alone "
            "gives valid standard errors too.",
        ),
        (
            (features.bands is not None or features.max_variables) and not features.binned,
            "--bands and --max-variables are for a formula with bins(), such as 'y ~ bins(.)'.",
        ),
        (
            method.event_rate and (inference.effects or inference.risks or not features.intercept),
            "--event-rate corrects the intercept alone, so it needs one, and cannot be combined "
            "with --effects or --risks. For those, weight the rows with --sampling-weights.",
        ),
        (features.auxiliary and not multiple, "--auxiliary needs --missing multiple."),
        (inference.ci and not inference.profiles, "Give --ci or --no-profiles, not both."),
        (
            method.seed and not spec.is_random,
            "--seed shuffles the folds, and this fit has none. Leave it out, or give --cv.",
        ),
        (
            method.signs and (descent or automatic or multiple),
            "--sign cannot be combined with --solver gd, --degree auto or --missing multiple. "
            "Leave out one of them.",
        ),
        (features.imputations and not multiple, "--imputations needs --missing multiple."),
        (
            multiple and against,
            f"--missing multiple cannot be combined with {against}. "
            "It is for unpenalised fits in memory. For prediction, give "
            "--missing impute; otherwise leave it out, to drop the rows with missing values.",
        ),
        (
            inference.level != Inference.level and not inference.covariance and not inference.cv,
            "With --no-covariance there are no intervals, so leave out --level.",
        ),
        (
            not inference.profiles and (sampling.sandwich or multiple or not spec.has_errors),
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
            asked and spec.against_errors,
            f"A fit with {spec.against_errors} has no standard errors or p-values, so it "
            f"cannot be combined with {format_list(asked)}. "
            + (
                "For those, give --missing multiple."
                if features.missing == "impute" and supports(family, "--missing multiple")
                else "Use --cv 5 to judge it."
            ),
        ),
        (
            asked and (descent or not inference.covariance),
            f"{format_list(asked)} cannot be combined with "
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


def list_asked(spec: "Spec") -> dict[str, object]:
    """For each feature that some family lacks, whether it is wanted."""
    features, sampling, method = spec.features, spec.sampling, spec.method
    return {
        "--ordinal": features.ordinal,
        "a survey's weights or strata": sampling.is_survey,
        "--correlation": sampling.correlation,
        "--penalty or --degree auto": method.shrinkage,
        "--trials": sampling.trials,
        "--positive": features.positive is not None,
        "--no-intercept or - 1": not features.intercept,
        "--solver gd": method.by_descent,
        "bins()": features.binned,
        "--event-rate": method.event_rate,
        "--firth": method.firth,
        "--sign": method.signs,
        "--subgroups": spec.inference.subgroups,
        "--missing multiple": features.missing == "multiple",
        "--effects or --risks": spec.inference.effects or spec.inference.risks,
        "--diagnostics": spec.inference.diagnostics,
    }


def _list_against_imputation(spec: "Spec") -> dict[str, object]:
    """For each option that --missing multiple does not take, whether it is given."""
    inference, reading = spec.inference, spec.reading
    return {
        "--trials": spec.sampling.trials,
        spec.against_errors or "": spec.against_errors,
        "--solver gd": spec.method.by_descent,
        "--no-covariance": not inference.covariance,
        "--ci profile": inference.ci == "profile",
        "--diagnostics": inference.diagnostics,
        "Dask": reading.workers or reading.scheduler,
    }


def _list_against_gee(spec: "Spec") -> dict[str, object]:
    """For each option that --correlation does not take, whether it is given."""
    sampling, method = spec.sampling, spec.method
    return {
        "a survey's weights or strata": sampling.is_survey,
        "--trials or --frequency-weights, which repeat a visit": sampling.time
        and (sampling.trials or sampling.frequency_weights),
        "--penalty or --degree auto": method.shrinkage,
        "--firth": method.firth,
        "--sign": method.signs,
        "--solver gd": method.by_descent,
        "bins()": spec.features.binned,
        "--diagnostics": spec.inference.diagnostics,
    }
