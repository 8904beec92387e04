"""Screen rows for fitting: drop and count those with missing values, and refuse invalid ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from logitkit import limits
from logitkit.engine.linalg import Array
from logitkit.errors import InputError, quote
from logitkit.messages import option
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.recoding import CellValues
from logitkit.tables.io.names import find_positions
from logitkit.tables.table import Table

ZERO_WEIGHT, EXCLUDED = "", " "  # reasons for leaving a row out that are no column's name


def screen_rows(table: Table, plan: Plan) -> Table:
    """Return the rows that can be fitted, with the others counted by reason in `dropped`.

    Raise InputError for a cell that is unreadable, infinite or otherwise invalid.
    """
    for name, chosen in table.unreadable.items():
        raise InputError(
            f"The cell of {quote(name)} at {table.first(chosen)} is not a valid "
            f"{'date' if plan.types[name].kind == 'date' else 'number'}. Correct or empty it."
        )
    features, sampling = plan.features, plan.sampling
    if plan.shares and sampling.trials:
        table = convert_to_counts(table, plan.target, sampling.trials)
    roles = {plan.target, features.offset, *sampling.columns}
    reasons = {
        name: missing
        for name, missing in _find_missing(table, plan)
        if ((features.missing == "drop" and name not in plan.keeps_missing) or name in roles)
        and name not in plan.candidates
        and missing.any()
    }
    for tree in dict.fromkeys(filter(None, (factor.expression for factor in plan.factors))):
        kept = np.flatnonzero(~np.any([np.zeros(len(table), bool), *reasons.values()], axis=0))
        undefined = CellValues.of(table.take(kept)).undefined(tree)
        is_banded = all(factor.learned for factor in plan.factors if factor.expression == tree)
        if undefined.any() and not is_banded:
            reasons[tree.label] = np.isin(np.arange(len(table)), kept[undefined])
    empty = find_zero_weight_rows(table, plan.target, sampling.weights, sampling.trials)
    if sampling.replicates and sampling.weights:
        _check_replicates(table, sampling.weights, sampling.replicate_columns)
    if empty.any():
        reasons[ZERO_WEIGHT] = empty
    if not reasons:
        return table
    counts = Counter({name: int(chosen.sum()) for name, chosen in reasons.items()})
    kept = np.flatnonzero(~np.logical_or.reduce(list(reasons.values())))
    return replace(table.take(kept), dropped=table.dropped + counts)


def _check_replicates(table: Table, weights: str, replicates: Sequence[str]) -> None:
    """Refuse a row that counts in a replicate and not in the sample."""
    weightless = table.number(weights) == 0
    for name in replicates if weightless.any() else ():
        if (odd := weightless & (abs(table.number(name)) > 0)).any():
            raise InputError(
                f"The replicate weight {quote(name)} is not 0 at {table.first(odd)}, where "
                f"{quote(weights)} is. Give the sampling weights that it was made from."
            )


def _find_missing(table: Table, plan: Plan) -> Iterator[tuple[str, Array]]:
    """Yield a name and a mask of the missing rows, for each column that may have some."""
    for name, labels in table.labels.items():
        for code in np.flatnonzero(labels.blank)[:1]:
            alone = labels.blank.sum() == 1
            yield name, labels.codes == code if alone else labels.blank[labels.codes]
    for name in [
        *find_out_of_range(table, plan.numbers, -limits.MAGNITUDE, limits.MAGNITUDE),
        *table.others,
    ]:
        values = table.number(name)
        if (extreme := abs(values) > limits.MAGNITUDE).any():
            value = values[extreme][0]
            what = (
                "an infinite value" if np.isinf(value) else f"{value:g}, past the limit of 1e150,"
            )
            raise InputError(
                f"The column {quote(name)} has {what} at {table.first(extreme)}. Correct or empty "
                "that cell, or if it stands for a missing value give "
                f"{option('na', f'{name}={value:g}')}."
            )
        yield name, np.isnan(values)


def find_out_of_range(
    table: Table, names: Sequence[str], low: Array | float, high: Array | float
) -> list[str]:
    """Return the named numeric features that have a missing value or one outside [low, high]."""
    moments = table.numbers.moments(None) if names else None
    if moments is None:
        return []
    at = find_positions(table.position, names)
    in_range = (moments.low[at] >= low) & (moments.high[at] <= high) & np.isfinite(moments.mean[at])
    return [names[j] for j in np.flatnonzero(~in_range).tolist()]


def convert_to_counts(table: Table, target: str, trials: str) -> Table:
    """Return the table with a target of proportions, perhaps rounded, turned into counts."""
    shares, totals = table.number(target), table.number(trials)
    with np.errstate(all="ignore"):
        counts = np.rint(shares * totals)
        error = np.abs(counts / totals - shares)
        decimals = 1 + sum(np.abs(shares.round(d) - shares) > 1e-7 for d in range(1, 6))
    wrong = (error > 0.1**decimals / 2 + 1e-7) | (shares < 0) | (shares > 1)
    if wrong.any():
        raise InputError(
            f"The column {quote(target)} has {shares[wrong][0]:g} at {table.first(wrong)}. With "
            f"{option('trials')} it must hold whole counts, or else proportions from 0 to 1 that "
            f"each give a whole count of {quote(trials)}. Correct that row."
        )
    return replace(table, others=table.others | {target: counts})


def find_zero_weight_rows(
    table: Table, target: str, weights: str | None, trials: str | None
) -> Array:
    """Return a mask of the rows with zero weight or no trials, shape (rows,).

    Raise InputError for an invalid weight or count.
    """

    def refuse(name: str, chosen: Array, fault: str) -> None:
        if chosen.any():
            raise InputError(
                f"The column {quote(name)} has {table.number(name)[chosen][0]:g} at "
                f"{table.first(chosen)}, but {fault}. Correct that row."
            )

    empty = np.zeros(len(table), bool)
    if weights:
        refuse(weights, table.number(weights) < 0, "a weight cannot be negative")
        refuse(weights, np.isinf(table.number(weights)), "a weight cannot be infinite")
        empty |= table.number(weights) == 0
    if trials:
        for name in (trials, target):
            counts = table.number(name)
            uncountable = (counts < 0) | (counts > np.floor(counts)) | np.isinf(counts)
            refuse(
                name,
                uncountable,
                f"with {option('trials')} it must be a count, a whole number from 0 up",
            )
        more = table.number(target) > table.number(trials)
        refuse(target, more, f"that is more successes than the trials in {quote(trials)}")
        empty |= table.number(trials) == 0
    return empty
