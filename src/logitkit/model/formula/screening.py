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

# Dropped rows are counted under the name of the column that they lack. These two other reasons are
# keys that no column can have as its name.
# The row has a weight of 0, or no trials.
ZERO_WEIGHT = ""
# The row does not meet --where.
EXCLUDED = " "
# A proportion is taken to have been rounded to at most this many decimals.
_MAX_DECIMALS = 6
# The error that a proportion may have from being stored, even in single precision.
_PROPORTION_TOLERANCE = 1e-7


def screen_rows(table: Table, plan: Plan) -> Table:
    """Return the rows that can be fitted, with the others counted by reason in `dropped`.

    Raise InputError for a cell that is unreadable, infinite or otherwise invalid.
    """
    for name, rows in table.unreadable.items():
        raise InputError(
            f"The cell of {quote(name)} at {table.first(rows)} is not a valid "
            f"{'date' if plan.types[name].kind == 'date' else 'number'}. Correct or empty it."
        )
    sampling = plan.sampling
    if plan.shares and sampling.trials:
        table = convert_to_counts(table, plan.target, sampling.trials)
    # For each reason to drop rows, a mask of those rows.
    reasons = _find_disqualifying_gaps(table, plan)
    _add_undefined_rows(reasons, table, plan)
    weightless = find_zero_weight_rows(table, plan.target, sampling.weights, sampling.trials)
    if sampling.replicates and sampling.weights:
        _check_replicates(table, sampling.weights, sampling.replicate_columns)
    if weightless.any():
        reasons[ZERO_WEIGHT] = weightless
    if not reasons:
        return table
    counts = Counter({reason: int(rows.sum()) for reason, rows in reasons.items()})
    kept = np.flatnonzero(~np.logical_or.reduce(list(reasons.values())))
    return replace(table.take(kept), dropped=table.dropped + counts)


def _find_disqualifying_gaps(table: Table, plan: Plan) -> dict[str, Array]:
    """Return a mask of the missing values of each column whose missing values drop their rows.

    Those of a column with a role, such as the target or the weights, always do. A predictor's do
    unless they are imputed or have a bin of their own.
    """
    roles = {plan.target, plan.features.offset, *plan.sampling.columns}
    drops_incomplete = plan.features.missing == "drop"
    gaps = {}
    for name, missing in _find_missing(table, plan):
        is_required = name in roles or (drops_incomplete and name not in plan.keeps_missing)
        if is_required and name not in plan.candidates and missing.any():
            gaps[name] = missing
    return gaps


def _add_undefined_rows(reasons: dict[str, Array], table: Table, plan: Plan) -> None:
    """Add to `reasons` a mask of the rows where each expression is undefined, under its label.

    Rows that have a reason already are not examined. An expression that is only in bins() drops no
    rows, as they go to its bin for missing values.
    """
    for tree in dict.fromkeys(filter(None, (factor.expression for factor in plan.factors))):
        dropped = np.any([np.zeros(len(table), bool), *reasons.values()], axis=0)
        kept = np.flatnonzero(~dropped)
        undefined = CellValues.of(table.take(kept)).undefined(tree)
        only_binned = all(factor.learned for factor in plan.factors if factor.expression == tree)
        if undefined.any() and not only_binned:
            reasons[tree.label] = np.isin(np.arange(len(table)), kept[undefined])


def _check_replicates(table: Table, weights: str, replicates: Sequence[str]) -> None:
    """Refuse a row that counts in a replicate and not in the sample."""
    weightless = table.number(weights) == 0
    if not weightless.any():
        return
    for name in replicates:
        invalid = weightless & (abs(table.number(name)) > 0)
        if invalid.any():
            raise InputError(
                f"The replicate weight {quote(name)} is not 0 at {table.first(invalid)}, where "
                f"{quote(weights)} is. Give the sampling weights that it was made from."
            )


def _find_missing(table: Table, plan: Plan) -> Iterator[tuple[str, Array]]:
    """Yield a name and a mask of the missing rows, for each column that may have some.

    Raise InputError for a number that is infinite or too large.
    """
    for name, labels in table.labels.items():
        blank_codes = np.flatnonzero(labels.blank)
        if len(blank_codes) == 1:  # a comparison is faster than a look-up
            yield name, labels.codes == blank_codes[0]
        elif len(blank_codes) > 1:
            yield name, labels.blank[labels.codes]
    suspects = find_out_of_range(table, plan.numbers, -limits.MAGNITUDE, limits.MAGNITUDE)
    for name in [*suspects, *table.others]:
        values = table.number(name)
        extreme = abs(values) > limits.MAGNITUDE
        if extreme.any():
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
    columns = find_positions(table.position, names)
    in_range = (moments.low[columns] >= low) & (moments.high[columns] <= high)
    complete = np.isfinite(moments.mean[columns])  # one missing value makes the mean NaN
    return [names[j] for j in np.flatnonzero(~(in_range & complete)).tolist()]


def convert_to_counts(table: Table, target: str, trials: str) -> Table:
    """Return the table with a target of proportions, perhaps rounded, turned into counts.

    A proportion must be within half of its last decimal of some whole count's. So 0.33 of 3 trials
    is a count of 1, and 0.36 of 3 trials raises InputError.
    """
    shares = table.number(target)
    totals = table.number(trials)
    with np.errstate(all="ignore"):
        counts = np.rint(shares * totals)
        error = np.abs(counts / totals - shares)
        # A share has at least one decimal, and one more for each rounding that changes it.
        decimals = 1 + sum(
            np.abs(shares.round(places) - shares) > _PROPORTION_TOLERANCE
            for places in range(1, _MAX_DECIMALS)
        )
    wrong = (error > 0.1**decimals / 2 + _PROPORTION_TOLERANCE) | (shares < 0) | (shares > 1)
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

    def refuse(name: str, rows: Array, fault: str) -> None:
        if rows.any():
            raise InputError(
                f"The column {quote(name)} has {table.number(name)[rows][0]:g} at "
                f"{table.first(rows)}, but {fault}. Correct that row."
            )

    weightless = np.zeros(len(table), bool)
    if weights:
        refuse(weights, table.number(weights) < 0, "a weight cannot be negative")
        refuse(weights, np.isinf(table.number(weights)), "a weight cannot be infinite")
        weightless |= table.number(weights) == 0
    if trials:
        for name in (trials, target):
            counts = table.number(name)
            uncountable = (counts < 0) | (counts > np.floor(counts)) | np.isinf(counts)
            refuse(
                name,
                uncountable,
                f"with {option('trials')} it must be a count, a whole number from 0 up",
            )
        too_many = table.number(target) > table.number(trials)
        refuse(target, too_many, f"that is more successes than the trials in {quote(trials)}")
        weightless |= table.number(trials) == 0
    return weightless
