"""Everything that a design is learned from, counted in one pass over the rows used."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.linalg.moments import Moments
from logitkit.model.formula.levels import Spellings
from logitkit.model.formula.plan import Plan
from logitkit.options import Sampling
from logitkit.tables.table import Table


class Tally(NamedTuple):
    """Counts and moments of the rows, which can be merged across tables.

    `moments` is of the numeric features. `trials` has three weighted sums: of the failures, the
    successes, and the logs of the binomial coefficients.
    """

    rows: int
    weight: float
    dropped: Counter[str]
    moments: Moments | None
    offset: Moments | None
    spellings: dict[str, Spellings]
    trials: Array | None
    fractional: int  # frequency weights that are not whole
    squared_weight: float

    def weight_scale(self, sampling: Sampling) -> float:
        """Return the factor that gives sampling weights a mean of 1; for other weights, 1."""
        return self.rows / self.weight if sampling.sampling_weights else 1.0

    def effective_scale(self, sampling: Sampling) -> float:
        """Return the factor that makes sampling weights add up to Kish's effective sample size."""
        return self.weight / self.squared_weight if sampling.sampling_weights else 1.0


def count_trials(table: Table, sampling: Sampling, weights: Array | None) -> Array | None:
    """Return the weights with each trial counted as a row; None where they are all 1."""
    if not sampling.trials:
        return weights
    return np.asarray(table.number(sampling.trials) * (1 if weights is None else weights))


def tally_table(table: Table, plan: Plan) -> Tally:
    """Return the tally of one table's rows."""
    sampling = plan.sampling
    weights = table.number(plan.sampling.weights) if plan.sampling.weights else None
    frequencies = weights if sampling.frequency_weights else None
    names = plan.categories + ([] if sampling.trials else [plan.target])
    counts, trial_weights = (count_trials(table, sampling, each) for each in (frequencies, weights))
    spellings = {name: Spellings.of(table.labels[name], counts) for name in names}
    offset = trials = None
    if plan.features.offset:
        offset = Columns(table.number(plan.features.offset)[:, None]).moments(trial_weights)
    if sampling.trials:
        from scipy.special import gammaln

        n, k = table.number(sampling.trials), table.number(plan.target)
        by_row = np.array([n - k, k, gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)])
        trials = by_row.sum(axis=1) if weights is None else by_row @ weights
    weight = float(len(table) if weights is None else weights.sum())
    moments = table.numbers.moments(trial_weights)
    return Tally(
        len(table),
        weight,
        table.dropped,
        moments,
        offset,
        spellings,
        trials,
        0 if frequencies is None else int(np.count_nonzero(frequencies % 1)),
        float(len(table) if weights is None else weights @ weights),
    )


def locate(tables: Source[Table], chosen: Callable[[Table], Array]) -> str:
    """Return the location of the first row that `chosen` marks, for an error message; or ""."""

    def find_first(table: Table) -> str:
        rows = chosen(table)
        return table.first(rows) if rows.any() else ""

    return next(filter(None, tables.each(find_first)), "")
