"""How rows are spread over the score and each variable, and how far new rows are from that."""

from collections.abc import Mapping

import numpy as np

from logitkit.blocks import Array
from logitkit.design.terms import Design
from logitkit.design.variables import GAP, Category, key
from logitkit.model.performance import Drift
from logitkit.model.results import Shares
from logitkit.tables.table import Table

CELLS = 1_000_000  # of the training table that are looked at; a larger one is sampled
MOST = 1_000  # variables, past which only the score is watched
_EMPTY = 1e-4  # the share that an empty band is taken to have


def score_of(z: Array) -> Array:
    """The log-odds of not being the first class."""
    return np.asarray(z[0] if len(z) == 1 else np.logaddexp.reduce(z))


def training_shares(
    design: Design, parts: list[tuple[Table, Array, Array]], gaps: Mapping[str, float]
) -> tuple[Shares, dict[str, Shares]]:
    """Of the score and of each variable, from tables with their rows' scores and weights. `gaps`
    has, by variable, the share of all the rows that had a gap in it and are not so here."""
    tables, scores, weights = zip(*parts, strict=True)
    w, z = np.concatenate(weights), np.concatenate(scores)

    def shares(cells: Array, count: int, edges: Array, gone: float = 0) -> Shares:
        made = np.bincount(cells, w, count + 1) * ((1 - gone) / w.sum())
        made[-1] += gone
        return Shares(made.clip(max=1).tolist(), edges.tolist())

    by_variable = {}
    for name, variable in design.variables.items() if len(design.variables) <= MOST else ():
        if isinstance(variable, Category):
            cells, count = zip(*(_levels(design, variable, t) for t in tables), strict=True)
            by_variable[name] = shares(
                np.concatenate(cells), count[0], np.empty(0), gaps.get(name, 0)
            )
        else:
            edges = _tenths(x := np.concatenate([table.number(name) for table in tables]))
            by_variable[name] = shares(_bands(x, edges), len(edges) + 1, edges, gaps.get(name, 0))
    edges = _tenths(z.round(9))
    return shares(_bands(z, edges), len(edges) + 1, edges), by_variable


def _tenths(x: Array) -> Array:
    """Edges near the deciles, each midway between two values."""
    x = np.sort(x)
    x = x[: np.searchsorted(x, np.nan)]
    if not len(x):
        return x
    marks = x[np.arange(1, 10) * len(x) // 10]
    after = np.unique(np.searchsorted(x, marks, "right"))
    if after[-1] == len(x):  # the greatest value is a common one
        after = np.unique(np.append(after[:-1], np.searchsorted(x, x[-1])))
    after = after[after > 0]
    return np.asarray(x[after - 1] / 2 + x[after] / 2)


def _bands(x: Array, edges: Array) -> Array:
    return np.where(np.isnan(x), len(edges) + 1, np.searchsorted(edges, x))


def _levels(design: Design, category: Category, table: Table) -> tuple[Array, int]:
    """Each row's cell, and the count of the levels. Those that bins() merged stay apart."""
    labels = table.labels[category.name]
    codes, count = category.as_seen(labels), len(category.levels)
    if any(f.learned and f.variable == category.name for f in design.factors):
        known = {
            key(w, category.exact_up_to) for w, code in category.spellings.items() if code >= 0
        }
        places = {word: k for k, word in enumerate(sorted(known))}
        codes = np.array([places.get(key(w, category.exact_up_to), GAP) for w in labels.words], int)
        count = len(places)
    elif category.other is not None:
        codes = np.where(codes < GAP, category.other, codes)
    return np.where((codes < 0) | labels.blank, count, codes).astype(int)[labels.codes], count


def new_counts(
    design: Design, training: Mapping[str, Shares], table: Table, weights: Array
) -> dict[str, Array]:
    """The weight in each cell of each variable."""
    counts = {}
    for name, shares in training.items():
        if isinstance(variable := design.variables[name], Category):
            cells = _levels(design, variable, table)[0].clip(max=len(shares.shares) - 1)
            counts[name] = np.bincount(cells, weights, len(shares.shares))
        else:
            counts[name] = banded(shares, table.number(name), weights)
    return counts


def banded(training: Shares, x: Array, weights: Array) -> Array:
    return np.bincount(_bands(x, np.array(training.edges)), weights, len(training.edges) + 2)


def drift(term: str, training: Shares, counts: Array, scarcity: float) -> Drift:
    """Σ (new − old) log(new / old) over the shares. By chance alone it is about χ² times the
    `scarcity`, 1/n + 1/m for the two counts of rows."""
    old, new = np.maximum([training.shares, counts / counts.sum()], _EMPTY)
    df = max(int(np.count_nonzero(training.shares)) - 1, 1)
    return Drift(
        term, float((new - old) @ np.log(new / old)), float(scarcity * (df + 3 * (2 * df) ** 0.5))
    )
