"""The record of how a fit's standard errors were found."""

from logitkit.engine.covariance.replicates import ReplicateVariance
from logitkit.model.fitting.dependence import Dispersion
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.results import Errors, Replicates, SmallSample, Uncertainty
from logitkit.options import Spec


def describe_uncertainty(
    estimate: Estimate, dispersion: Dispersion | None, spec: Spec
) -> Uncertainty:
    """Return the kind of the estimate's standard errors, and the counts that they rest on."""
    sandwich = estimate.sandwich
    replicates = None
    if sandwich and isinstance(sandwich.variance, ReplicateVariance):
        replicates = Replicates(
            kind=str(spec.sampling.replicates),
            count=len(sandwich.variance.scales),
            linearised=sandwich.variance.linearised,
            is_stratified=sandwich.variance.is_stratified,
        )
    return Uncertainty(
        errors="replicates" if replicates else _name_standard_errors(estimate),
        clusters=sandwich.clusters if sandwich else None,
        strata=len(sandwich.variance.sizes) if sandwich and spec.sampling.survey_strata else None,
        replicates=replicates,
        df=estimate.df,
        small_sample=_name_correction(estimate),
        conventional=spec.method.conventional,
        dispersion=dispersion.factor if dispersion else None,
        is_overdispersed=bool(dispersion and dispersion.is_beyond_chance),
        term_inflation=_measure_term_inflation(estimate),
        imputations=estimate.covariance.imputations if estimate.covariance else 0,
    )


def _name_standard_errors(estimate: Estimate) -> Errors | None:
    """Return the kind of standard errors that are not from replicates, or None if it has none."""
    if estimate.sandwich:
        return "clustered" if estimate.sandwich.clusters else "robust"
    return "model" if estimate.covariance else None


def _name_correction(estimate: Estimate) -> SmallSample | None:
    """Return the name of the small-sample correction that the covariance has, if any."""
    covariance = estimate.covariance
    if covariance is None:
        return None
    sandwich = covariance.sandwich
    if sandwich and sandwich.leverage:
        design = sandwich.variance.design
        return "CR2" if design.has_clusters or design.has_groups else "HC2"
    if covariance.small_sample:
        return "between-within"
    return "quasi-binomial" if covariance.dispersion > 1 else None


def _measure_term_inflation(estimate: Estimate) -> dict[str, float]:
    """Return the factor by which overdispersion multiplies each term's variance.

    Only in a mixed model does it differ between terms, so for any other fit the result is empty.
    """
    covariance = estimate.covariance
    if not (covariance and covariance.small_sample and covariance.dispersion > 1):
        return {}
    return {
        term: covariance.compute_inflation(function[None])
        for term, function in zip(estimate.layout.terms, estimate.functionals, strict=True)
        if function.any()
    }
