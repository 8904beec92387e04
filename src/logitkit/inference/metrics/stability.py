"""The population stability index (PSI) of the score and of each variable.

Each is divided into cells: a scorecard's bands, decile bins or levels, and lastly one cell for
missing values.
"""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import pairwise

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.responses.binary import sigmoid
from logitkit.model.formula.terms import Design, Factor
from logitkit.model.formula.values import Values
from logitkit.model.formula.variables import GAP, Category, Variable, format_value, normalise_label
from logitkit.model.performance import Drift, Shift
from logitkit.model.results import Shares
from logitkit.tables.table import Table

CELLS = 1_000_000  # of the training table that are looked at; a larger one is sampled
MOST = 300  # variables, above which only the score is monitored
_EMPTY = 1e-4  # the proportion that stands in for 0 in an empty cell


def compute_score(z: Array) -> Array:
    """Return the log-odds of not being the first class, shape (rows,), from `z` (k, rows)."""
    return np.asarray(z[0] if len(z) == 1 else np.logaddexp.reduce(z))


def attribute_to_variables(design: Design, lost: Mapping[str, int]) -> Counter[str]:
    """Return the number of rows dropped because of each variable.

    `lost` has the counts by variable or expression. A division by zero is attributed to the
    divisor's variables.
    """
    causes = {}
    for tree in filter(None, (factor.expression for factor in design.factors)):
        divisors = (part.operands[1] for part in tree.parts() if part.kind == "/")
        causes[tree.label] = [name for each in divisors for name in each.columns] or tree.columns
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
    w, z = np.concatenate(weights), np.concatenate(scores)

    def shares(totals: Array, edges: Array, name: str | None = None) -> Shares:
        proportions = convert_to_shares(totals, missing.get(name, 0) if name else 0)
        return Shares(proportions.tolist(), edges.tolist(), _get_bands(design, name) is not None)

    variables = design.variables if len(design.variables) <= MOST else {}
    numbers = [
        name
        for name, each in variables.items()
        if not (isinstance(each, Category) or _get_bands(design, name))
    ]
    x = np.empty((1 + len(numbers), len(w)))
    x[0] = z.round(9)
    for row, name in zip(x[1:], numbers, strict=True):
        np.concatenate([table.number(name) for table in tables], out=row)
    score, *others = _count_by_decile(x, w)
    totals_and_edges = dict(zip(numbers, others, strict=True))
    for name, variable in variables.items():
        if name not in totals_and_edges:
            cells, counts = zip(*(_assign_levels(design, variable, t) for t in tables), strict=True)
            totals = np.bincount(np.concatenate(cells), w, counts[0] + 1)
            totals_and_edges[name] = totals, np.empty(0)
    return shares(*score), {name: shares(*totals_and_edges[name], name) for name in variables}


def _count_by_decile(x: Array, w: Array) -> list[tuple[Array, Array]]:
    """Return the cells' total weights and the bin edges, for each variable.

    `x` has shape (variables, rows). The edges are near the deciles, each midway between two values.
    The last cell is that of the missing values.
    """
    missing, in_order = np.isnan(x), np.sort(x, axis=1)
    at = partial(np.take_along_axis, in_order, axis=1)
    known = (~missing).sum(axis=1, keepdims=True)
    deciles = at(np.arange(1, 10) * known // 10)
    cuts = np.array(
        [
            row.searchsorted(row_deciles, "right")
            for row, row_deciles in zip(in_order, deciles, strict=True)
        ]
    )
    below_maximum = (in_order < at(known - 1)).sum(axis=1, keepdims=True)
    cuts = np.minimum(cuts, below_maximum)
    edges, distinct = at(cuts - 1) / 2 + at(cuts) / 2, np.diff(cuts, prepend=0) > 0
    below = cuts * w[0]
    if np.ptp(w):
        below = np.array([(x <= edge[:, None]) @ w for edge in edges.T]).T * (cuts > 0)
    ends = np.column_stack([below, w.sum() - missing @ w, np.full(len(x), w.sum())])
    totals = np.diff(ends, prepend=0).clip(0)
    kept = np.hstack([distinct, np.ones((len(x), 2), bool)])
    return [(totals[k, kept[k]], edges[k, distinct[k]]) for k in range(len(x))]


def _assign_bins(x: Array, edges: Array) -> Array:
    """Return each value's cell, shape (rows,). Missing values go in the last."""
    return np.where(np.isnan(x), len(edges) + 1, np.searchsorted(edges, x))


def _get_bands(design: Design, name: str | None) -> Factor | None:
    """Return the factor of a number that has weights of evidence."""
    factor = design.binned.get(name or "")
    return (
        factor
        if factor and factor.woe and factor.kind == "bands" and not factor.expression
        else None
    )


def _assign_levels(design: Design, category: Variable, table: Table) -> tuple[Array, int]:
    """Return each row's cell, and the number of levels or bands. Levels that bins() merged stay
    apart."""
    if not isinstance(category, Category):
        factor = design.binned[category.name]
        bands = Values.of(table).coded(factor, design.variables)
        return np.where(bands < 0, len(factor.woe), bands), len(factor.woe)
    labels = table.labels[category.name]
    codes, count = category.as_seen(labels), len(category.levels)
    if category.name in design.binned:
        places = {word: k for k, word in enumerate(category.members)}
        codes = np.array(
            [places.get(normalise_label(w, category.exact_up_to), GAP) for w in labels.words], int
        )
        count = len(places)
    elif category.other is not None:
        codes = np.where(codes < GAP, category.other, codes)
    return np.where((codes < 0) | labels.blank, count, codes).astype(int)[labels.codes], count


def count_new_rows(
    design: Design, training: Mapping[str, Shares], table: Table, weights: Array
) -> dict[str, Array]:
    """Return, by variable, the total weight of the new rows in each cell, shape (cells,)."""
    counts = {}
    for name, shares in training.items():
        if isinstance(variable := design.variables[name], Category) or shares.is_by_band:
            cells = _assign_levels(design, variable, table)[0].clip(max=len(shares.shares) - 1)
            counts[name] = np.bincount(cells, weights, len(shares.shares))
        else:
            counts[name] = count_by_bin(shares, table.number(name), weights)
    return counts


def count_by_bin(training: Shares, x: Array, weights: Array) -> Array:
    """Return the total weight of `x` in each training bin and in the cell for missing values."""
    return np.bincount(_assign_bins(x, np.array(training.edges)), weights, len(training.edges) + 2)


def name_cells(design: Design, name: str, training: Shares) -> list[str]:
    """Return what each cell of a variable holds; or for the name "", of the score."""
    variable = design.variables.get(name)
    if isinstance(variable, Category):
        names = list(variable.members.values()) if name in design.binned else variable.levels
        return [*names, "missing or other"][-len(training.shares) :]
    if variable and training.is_by_band:
        return [*design.binned[name].levels(variable), "unscored"]
    edges = [
        format_value(variable, float(f"{edge:.6g}"))
        if variable
        else f"{sigmoid(np.array(edge)):.3g}"
        for edge in training.edges
    ]
    inner = [f"{low} to {high}" for low, high in pairwise(edges)]
    return [*([f"up to {edges[0]}", *inner, f"over {edges[-1]}"] if edges else ["any"]), "missing"]


def compute_psi(
    term: str, training: Shares, counts: Array, scarcity: float, cells: list[str]
) -> Drift:
    """Return the PSI, Σ (new − old) log(new / old), and its threshold under no change.

    `scarcity` is 1/n + 1/m, for the two sample sizes. With no change, the PSI is about `scarcity`
    times a χ² variable (Yurdakul, 2018). The threshold is three standard deviations above that
    distribution's mean.
    """
    old, new = np.maximum([training.shares, counts / counts.sum()], _EMPTY)
    df = max(int(np.count_nonzero(training.shares)) - 1, 1)
    parts = (new - old) * np.log(new / old)
    figures = zip(
        cells, training.shares, (counts / counts.sum()).tolist(), parts.tolist(), strict=False
    )
    threshold = scarcity * (df + 3 * (2 * df) ** 0.5)
    return Drift(
        term, float(parts.sum()), float(threshold), [Shift(*f) for f in figures if f[1] or f[2]]
    )
