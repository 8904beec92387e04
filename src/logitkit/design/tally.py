"""Everything that a design is learned from, counted in one pass over the rows used."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.columns import Columns
from logitkit.blocks.moments import Moments
from logitkit.blocks.source import Source
from logitkit.design.levels import Spellings
from logitkit.design.plan import Plan
from logitkit.tables.table import Table


class Tally(NamedTuple):
    """`moments` is of the tables' numeric features. `trials` has the failures and successes, and
    the log of the binomial coefficients, all weighted."""

    rows: int
    weight: float
    dropped: Counter[str]
    moments: Moments | None
    offset: Moments | None
    spellings: dict[str, Spellings]
    trials: Array | None


def tally(table: Table, plan: Plan) -> Tally:
    options = plan.options
    weights = table.number(plan.weights) if plan.weights else None
    copies = weights if options.frequency_weights else None
    names = plan.categories + ([] if options.trials else [plan.target])
    spellings = {name: Spellings.of(table.labels[name], copies) for name in names}
    offset = trials = None
    if options.offset:
        offset = Columns(table.number(options.offset)[:, None]).moments(weights)
    if options.trials:
        from scipy.special import gammaln

        n, k = table.number(options.trials), table.number(plan.target)
        by_row = np.array([n - k, k, gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)])
        trials = by_row.sum(axis=1) if weights is None else by_row @ weights
    weight = float(len(table) if weights is None else weights.sum())
    moments = table.numbers.moments(weights)
    return Tally(len(table), weight, table.dropped, moments, offset, spellings, trials)


def locate(tables: Source[Table], chosen: Callable[[Table], Array]) -> str:
    """Where the first chosen row is, for a refusal."""
    places = tables.each(lambda table: table.first(rows) if (rows := chosen(table)).any() else "")
    return next(filter(None, places), "")
