"""Multiple imputation around any fit: fit each completed table, and pool what is found."""

from math import ceil

from logitkit import progress
from logitkit.features.imputation.completed_tables import FEW_IMPUTATIONS, Imputations
from logitkit.features.imputation.options import ImputationOptions
from logitkit.features.imputation.pooling import (
    average_estimates,
    compute_missing_information,
    pool_estimates,
    pool_findings,
)
from logitkit.features.imputation.record import Imputation, ImputationRecord
from logitkit.inference.comparisons import Comparisons
from logitkit.inference.examination import Findings
from logitkit.inference.procedure import Examined, PlanComparisons, Procedure
from logitkit.inference.resampling.validation import Refit
from logitkit.model.preparation.dataset import Dataset

# By default there are so many imputations, or one for each percent of missing information if that
# is more (White, Royston and Wood, 2011).
_FEWEST = 20


class MultipleImputation(Procedure):
    """The training rows that it returns are the first completed table."""

    @property
    def options(self) -> ImputationOptions:
        return self.spec.get_options(ImputationOptions)

    def fit_and_examine(self, dataset: Dataset, plan_comparisons: PlanComparisons) -> Examined:
        tables = Imputations(dataset, self.method, self.options)
        comparisons = plan_comparisons(tables.design)
        each = [self.examine(self.maximise(tables.first, covariance=True), comparisons)]
        if not tables.gaps:
            return Examined(tables.first, comparisons, each[0])
        rows = tables.chain.training
        each += self._examine_more(
            tables, comparisons, range(1, self.options.imputations or _FEWEST)
        )
        if self.options.imputations is None:
            pilot = pool_estimates([findings.estimate for findings in each], rows)
            fractions = (gaps.fmi or 0 for gaps in compute_missing_information(pilot, tables.gaps))
            each += self._examine_more(
                tables, comparisons, range(_FEWEST, ceil(100 * max(fractions)))
            )
        pooled = pool_findings(each, rows)
        how = Imputation(
            count=len(each),
            cycles=tables.chain.cycles,
            compatible=tables.chain.compatible,
            variables=compute_missing_information(pooled.estimate, tables.gaps),
            auxiliary=self.options.role_columns,
            cluster_level=list(tables.chain.cluster_level),
        )
        filled = {variable.term: variable.gaps for variable in how.variables}
        pooled = pooled._replace(records=(ImputationRecord(how),), filled=filled)
        return Examined(tables.first, comparisons, pooled)

    def _examine_more(
        self, tables: Imputations, comparisons: Comparisons, numbers: range
    ) -> list[Findings]:
        """Return the findings from the completed tables with these numbers."""
        each = []
        for number in numbers:
            with progress.stage(
                f"imputation {number + 1} of {numbers.stop}", number / numbers.stop
            ):
                fitting = self.maximise(tables.complete(number), covariance=True)
                each.append(_release_rows(self.examine(fitting, comparisons)))
        return each

    def refit(self, dataset: Dataset) -> Refit:
        """Return the mean of the fits to a few completed tables."""
        tables = Imputations(dataset, self.method, self.options)
        count = min(self.options.imputations or FEW_IMPUTATIONS, FEW_IMPUTATIONS)
        later = map(tables.complete, range(1, count if tables.gaps else 1))
        estimates = [self.maximise(tables.first, covariance=False).estimate]
        estimates += (self.maximise(training, covariance=False).estimate for training in later)
        return Refit.of(tables.first, average_estimates(estimates))._replace(score=tables.score)

    def as_refit(self, dataset: Dataset, examined: Examined) -> Refit:
        """The figures that the bootstrap corrects must come from its resamples' own procedure."""
        if not examined.findings.filled:
            return super().as_refit(dataset, examined)
        return self.refit(dataset)


def _release_rows(findings: Findings) -> Findings:
    """Return the findings without whatever holds rows, so that memory does not grow."""
    return findings._replace(
        optimum=None,
        training_pass=findings.training_pass._replace(scores=None, sample=[], watched=[]),
        crude={name: (estimate, None) for name, (estimate, _) in findings.crude.items()},
    )
