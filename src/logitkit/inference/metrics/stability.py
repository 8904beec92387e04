"""The population stability index (PSI) of the score and of each variable.

Each is divided into cells: a scorecard's bands, decile bins or levels, and lastly one cell for
missing values.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.responses.binary import sigmoid
from logitkit.model.formula.terms import Design
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import GAP, Category, Variable, format_value, normalise_label
from logitkit.model.performance import Drift, Shift
from logitkit.model.results import Shares
from logitkit.tables.table import Table

# About this many values of the training table are looked at. A larger table is sampled.
CELLS = 1_000_000
# With more variables than this, only the score is monitored.
MOST = 300
# The proportion that stands in for 0 in an empty cell, whose logarithm would be infinite.
_EMPTY = 1e-4
# Scores are rounded to this many decimals, so that no bin edge falls between two equal rows.
_SCORE_DECIMALS = 9
# The PSI's threshold is this many standard deviations above its mean under no change.
_THRESHOLD_SDS = 3


def compute_score(z: Array) -> Array:
    """Return the log-odds of not being the first class, shape (rows,), from `z` (k, rows)."""
    return np.asarray(z[0] if len(z) == 1 else np.logaddexp.reduce(z))


def attribute_to_variables(design: Design, lost: Mapping[str, int]) -> Counter[str]:
    """Return the number of rows dropped because of each variable.

    `lost` has the counts by variable or expression. A division by zero is attributed to the
    divisor's variables.
    """
    causes = {}
    for expression in filter(None, (factor.expression for factor in design.factors)):
        divisors = (part.operands[1] for part in expression.parts() if part.kind == "/")
        in_divisors = [name for divisor in divisors for name in divisor.columns]
        causes[expression.label] = in_divisors or expression.columns
    by_variable = Counter[str]()
    for cause, count in lost.items():
        by_variable.update(dict.fromkeys(causes.get(cause, [cause]), count))
    return by_variable


def convert_to_shares(totals: Array, lost: float) -> Array:
    """Return each cell's proportion, shape (cells,), from its total weight.

    `lost` is the proportion of rows that were dropped. It is added to the last cell.
    """
    shares = totals * ((1 - lost) / totals.sum())
    shares[-1] += lost
    return np.asarray(np.minimum(shares, 1))


def compute_training_shares(
    design: Design, parts: list[tuple[Table, Array, Array]], missing: Mapping[str, float]
) -> tuple[Shares, dict[str, Shares]]:
    """Return the training distribution of the score, and that of each variable by name.

    `parts` has tables with their rows' scores and weights. `missing` has, by variable, the
    proportion of all rows in which it was missing, but which were dropped or imputed since.
    """
    tables, scores, weights = zip(*parts, strict=True)
    w = np.concatenate(weights)
    variables = design.variables if len(design.variables) <= MOST else {}
    by_decile = [
        name
        for name, variable in variables.items()
        if not (isinstance(variable, Category) or _has_bands(design, name))
    ]
    # The score and the plain numbers are binned together, with the score as the first row.
    x = np.empty((1 + len(by_decile), len(w)))
    x[0] = np.concatenate(scores).round(_SCORE_DECIMALS)
    for row, name in zip(x[1:], by_decile, strict=True):
        np.concatenate([table.number(name) for table in tables], out=row)
    (score_totals, score_edges), *binned = _count_by_decile(x, w)
    binned_by_name = dict(zip(by_decile, binned, strict=True))

    variable_shares = {}
    for name, variable in variables.items():
        if name in binned_by_name:
            totals, edges = binned_by_name[name]
        else:
            assigned = (_assign_levels(design, variable, table) for table in tables)
            cells, level_counts = zip(*assigned, strict=True)
            totals = np.bincount(np.concatenate(cells), w, level_counts[0] + 1)
            edges = np.empty(0)
        variable_shares[name] = Shares(
            shares=convert_to_shares(totals, missing.get(name, 0)).tolist(),
            edges=edges.tolist(),
            is_by_band=_has_bands(design, name),
        )
    score_shares = Shares(convert_to_shares(score_totals, 0).tolist(), score_edges.tolist())
    return score_shares, variable_shares


def _count_by_decile(x: Array, w: Array) -> list[tuple[Array, Array]]:
    """Return the cells' total weights and the bin edges, for each variable.

    `x` has shape (variables, rows). The edges are near the unweighted deciles, each midway between
    two distinct values, so ties leave fewer than ten bins. The last cell is for missing values.
    """
    is_missing = np.isnan(x)
    in_order = np.sort(x, axis=1)  # NaN sorts last

    def order_statistics(ranks: Array) -> Array:
        return np.take_along_axis(in_order, ranks, axis=1)

    present = (~is_missing).sum(axis=1, keepdims=True)
    deciles = order_statistics(np.arange(1, 10) * present // 10)
    # A cut is the number of values under an edge. It comes after all the ties of its decile, but
    # before those of the maximum, so that the top bin is never empty.
    cuts = np.array(
        [
            row.searchsorted(row_deciles, "right")
            for row, row_deciles in zip(in_order, deciles, strict=True)
        ]
    )
    below_maximum = (in_order < order_statistics(present - 1)).sum(axis=1, keepdims=True)
    cuts = np.minimum(cuts, below_maximum)
    edges = order_statistics(cuts - 1) / 2 + order_statistics(cuts) / 2
    is_distinct = np.diff(cuts, prepend=0) > 0

    if np.ptp(w):
        weight_below = np.array([(x <= edge[:, None]) @ w for edge in edges.T]).T * (cuts > 0)
    else:  # the weights are all equal
        weight_below = cuts * w[0]
    weight_present = w.sum() - is_missing @ w
    cumulative = np.column_stack([weight_below, weight_present, np.full(len(x), w.sum())])
    totals = np.diff(cumulative, prepend=0).clip(0)
    # The top bin and the cell for missing values are always kept.
    is_kept = np.hstack([is_distinct, np.ones((len(x), 2), bool)])
    return [(totals[k, is_kept[k]], edges[k, is_distinct[k]]) for k in range(len(x))]


def _assign_bins(x: Array, edges: Array) -> Array:
    """Return each value's cell, shape (rows,). Missing values go in the last."""
    return np.where(np.isnan(x), len(edges) + 1, np.searchsorted(edges, x))


def _has_bands(design: Design, name: str) -> bool:
    """Return whether a variable is a number that bins() cut into bands with weights of evidence."""
    factor = design.binned.get(name)
    return bool(factor and factor.woe and factor.kind == "bands" and not factor.expression)


def _assign_levels(design: Design, variable: Variable, table: Table) -> tuple[Array, int]:
    """Return each row's cell, and the number of levels or bands, of a category or a banded number.

    A row that has no level or band goes in the cell after them. Levels that bins() merged stay
    apart.
    """
    if not isinstance(variable, Category):
        factor = design.binned[variable.name]
        bands = Values.of(table).coded(factor, design.variables)
        band_count = len(factor.woe)
        return np.where(bands < 0, band_count, bands), band_count
    labels = table.labels[variable.name]
    if variable.name in design.binned:
        member_codes = {member: k for k, member in enumerate(variable.members)}
        words = (normalise_label(word, variable.exact_up_to) for word in labels.words)
        codes = np.array([member_codes.get(word, GAP) for word in words], int)
        level_count = len(member_codes)
    else:
        codes = variable.as_seen(labels)
        level_count = len(variable.levels)
        if variable.other is not None:  # unseen labels, coded under GAP, join the pooled level
            codes = np.where(codes < GAP, variable.other, codes)
    cell_of_word = np.where((codes < 0) | labels.blank, level_count, codes).astype(int)
    return cell_of_word[labels.codes], level_count


def count_new_rows(
    design: Design, training: Mapping[str, Shares], table: Table, weights: Array
) -> dict[str, Array]:
    """Return, by variable, the total weight of the new rows in each cell, shape (cells,)."""
    counts = {}
    for name, shares in training.items():
        variable = design.variables[name]
        if isinstance(variable, Category) or shares.is_by_band:
            cells, _ = _assign_levels(design, variable, table)
            cells = cells.clip(max=len(shares.shares) - 1)
            counts[name] = np.bincount(cells, weights, len(shares.shares))
        else:
            counts[name] = count_by_bin(shares, table.number(name), weights)
    return counts


def count_by_bin(training: Shares, x: Array, weights: Array) -> Array:
    """Return the total weight of `x` in each training bin and in the cell for missing values."""
    return np.bincount(_assign_bins(x, np.array(training.edges)), weights, len(training.edges) + 2)


def name_cells(design: Design, name: str, training: Shares) -> list[str]:
    """Return a label for each cell of a variable. The name "" stands for the score."""
    variable = design.variables.get(name)
    if isinstance(variable, Category):
        names = list(variable.members.values()) if name in design.binned else variable.levels
        return [*names, "missing or other"][-len(training.shares) :]
    if variable and training.is_by_band:
        return [*design.binned[name].levels(variable), "unscored"]
    if not training.edges:
        return ["any", "missing"]
    if variable:
        edges = [format_value(variable, float(f"{edge:.6g}")) for edge in training.edges]
    else:  # the score's edges are log-odds, and are shown as probabilities
        edges = [f"{sigmoid(np.array(edge)):.3g}" for edge in training.edges]
    inner = [f"{low} to {high}" for low, high in pairwise(edges)]
    return [f"up to {edges[0]}", *inner, f"over {edges[-1]}", "missing"]


def compute_psi(
    term: str, training: Shares, counts: Array, scarcity: float, cells: list[str]
) -> Drift:
    """Return the PSI, Σ (new − old) log(new / old), and its threshold under no change.

    `scarcity` is 1/n + 1/m, for the two sample sizes. With no change, the PSI is about `scarcity`
    times a χ² variable (Yurdakul, 2018). The threshold is three standard deviations above that
    distribution's mean.
    """
    new_shares = counts / counts.sum()
    old, new = np.maximum([training.shares, new_shares], _EMPTY)
    contributions = (new - old) * np.log(new / old)
    df = max(int(np.count_nonzero(training.shares)) - 1, 1)
    threshold = scarcity * (df + _THRESHOLD_SDS * (2 * df) ** 0.5)  # χ² has variance 2 df
    by_cell = zip(cells, training.shares, new_shares.tolist(), contributions.tolist(), strict=False)
    shifts = [
        Shift(band=cell, training=training_share, new=new_share, psi=contribution)
        for cell, training_share, new_share, contribution in by_cell
        if training_share or new_share
    ]
    return Drift(term=term, psi=float(contributions.sum()), chance=float(threshold), bands=shifts)
