"""Notes on what could mislead the reader of a fit, each with its remedy."""

from collections.abc import Iterator

from logitkit.errors import format_count
from logitkit.inference.examination import Findings
from logitkit.messages import option
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.results import Rows
from logitkit.options import Spec

_FEW_ROWS = 10  # for each estimate, under which maximum likelihood is plainly biased
_MANY_DROPPED = 0.05  # the share of incomplete rows from which dropping them is worth a note


def list_cautions(dataset: Dataset, findings: Findings, rows: Rows, spec: Spec) -> list[str]:
    """Return every note that applies to this fit."""
    size = rows.used if spec.sampling.sampling_weights else rows.weight
    return [
        *_note_dispersion(findings, spec),
        *_note_crossing(findings.training_pass.crossed),
        *_note_few_rows(findings.estimate, size, spec),
        *_note_missing_values(dataset, rows, spec),
    ]


def _note_dispersion(findings: Findings, spec: Spec) -> Iterator[str]:
    """Yield a note where the counts are plainly overdispersed, and the errors ignore it."""
    dispersion = findings.dispersion
    is_ignored = spec.method.conventional and not spec.sampling.sandwich
    if dispersion and is_ignored and dispersion.is_beyond_chance:
        yield (
            f"The counts vary {dispersion.factor:.3g} times as much as binomial ones would, so "
            f"these standard errors are too small. Leave out {option('conventional', True)}."
        )


def _note_crossing(rows: int) -> Iterator[str]:
    if rows:
        yield (
            f"The cumulative probabilities cross in {format_count(rows, 'row')}, which the model "
            "therefore cannot predict. Put fewer variables in nominal(), or fit without "
            f"{option('ordinal', True)}."
        )


def _note_few_rows(estimate: Estimate, rows: float, spec: Spec) -> Iterator[str]:
    """Yield a note where maximum likelihood is inflated (Sur and Candès, 2019)."""
    count = len(estimate.theta)
    if estimate.method == "mle" and estimate.covariance and count > 2 and rows < _FEW_ROWS * count:
        remedy = (
            "Put fewer variables in nominal()." if spec.features.nominal else "Fit fewer terms."
        )
        if spec.would_take(firth=True):
            remedy = f"{option('firth', True)} corrects most of that."
        yield (
            f"With only {rows / count:.1f} rows for each estimate, maximum likelihood is biased "
            f"away from 0 and its intervals cover too seldom. {remedy}"
        )


def _note_missing_values(dataset: Dataset, rows: Rows, spec: Spec) -> Iterator[str]:
    """Yield a note where missing values were filled just once, or cost many rows."""
    multiple = option("missing", "multiple")
    if spec.features.missing == "impute" and not spec.method.shrinkage:
        note = "Imputing once is for prediction, so there are no standard errors or p-values."
        yield f"{note} For those, give {multiple}." if spec.could_impute else note
    in_variables = sum(count for name, count in rows.gaps.items() if name in dataset.plan.variables)
    recoverable = min(in_variables, rows.dropped)
    if recoverable > _MANY_DROPPED * (rows.used + rows.dropped) and spec.could_impute:
        yield f"Dropping so many rows can bias the estimates. {multiple} keeps them."
