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

    Attributes:
        rows: The number of rows used.
        weight: The sum of their weights.
        dropped: The number of rows that were left out, by reason.
        moments: The moments of the numeric features.
        offset: The moments of the offset, if there is one.
        spellings: The label counts of each category, and of the target unless it has trials.
        trials: For grouped trials, three weighted sums, shape (3,): of the failures, the successes,
            and the logs of the binomial coefficients.
        fractional: The number of frequency weights that are not whole.
        squared_weight: The sum of the squares of the weights.
    """

    rows: int
    weight: float
    dropped: Counter[str]
    moments: Moments | None
    offset: Moments | None
    spellings: dict[str, Spellings]
    trials: Array | None
    fractional: int
    squared_weight: float

    def weight_scale(self, sampling: Sampling) -> float:
        """Return the factor that gives sampling weights a mean of 1; for other weights, 1."""
        return self.rows / self.weight if sampling.sampling_weights else 1.0

    def effective_scale(self, sampling: Sampling) -> float:
        """Return the factor that makes sampling weights add up to Kish's effective sample size.

        That size is (Σw)² / Σw², so the factor is Σw / Σw². For other weights it is 1.
        """
        return self.weight / self.squared_weight if sampling.sampling_weights else 1.0


def count_trials(table: Table, sampling: Sampling, weights: Array | None) -> Array | None:
    """Return the weights with each trial counted as a row; None where they are all 1."""
    if not sampling.trials:
        return weights
    return np.asarray(table.number(sampling.trials) * (1 if weights is None else weights))


def tally_table(table: Table, plan: Plan) -> Tally:
    """Return the tally of one table's rows."""
    sampling = plan.sampling
    weights = table.number(sampling.weights) if sampling.weights else None
    frequencies = weights if sampling.frequency_weights else None
    # Levels are counted in observations, which sampling weights do not change.
    observations = count_trials(table, sampling, frequencies)
    trial_weights = count_trials(table, sampling, weights)
    labelled = plan.categories if sampling.trials else [*plan.categories, plan.target]
    offset = None
    if plan.features.offset:
        offset = Columns(table.number(plan.features.offset)[:, None]).moments(trial_weights)
    trials = None
    if sampling.trials:
        trials = _sum_trials(table.number(plan.target), table.number(sampling.trials), weights)
    return Tally(
        rows=len(table),
        weight=float(len(table) if weights is None else weights.sum()),
        dropped=table.dropped,
        moments=table.numbers.moments(trial_weights),
        offset=offset,
        spellings={name: Spellings.of(table.labels[name], observations) for name in labelled},
        trials=trials,
        fractional=0 if frequencies is None else int(np.count_nonzero(frequencies % 1)),
        squared_weight=float(len(table) if weights is None else weights @ weights),
    )


def _sum_trials(successes: Array, trials: Array, weights: Array | None) -> Array:
    """Return the weighted sums of the failures, the successes and the log binomial coefficients."""
    from scipy.special import gammaln

    failures = trials - successes
    log_binomials = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
    by_row = np.array([failures, successes, log_binomials])
    return np.asarray(by_row.sum(axis=1) if weights is None else by_row @ weights)


def locate(tables: Source[Table], chosen: Callable[[Table], Array]) -> str:
    """Return the location of the first row that `chosen` marks, for an error message; or ""."""

    def find_first(table: Table) -> str:
        rows = chosen(table)
        return table.first(rows) if rows.any() else ""

    return next(filter(None, tables.each(find_first)), "")
