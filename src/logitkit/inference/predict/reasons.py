"""Why a row got its log-odds: each variable's part in its distance from the average row."""

from collections.abc import Callable, Iterable, Iterator
from math import comb, prod
from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.responses.multinomial import prepend_reference
from logitkit.model.equation import Equation
from logitkit.model.formula.parts import (
    add_lower_order_terms,
    has_parts,
    list_subsets,
    restrict_term,
)
from logitkit.model.formula.terms import Design, Term, list_variables
from logitkit.model.formula.values import Values, build_columns

LEAST_ADVERSE = 1e-12  # in log-odds, under which a part is 0 but for rounding
_Piece = tuple[str, Term, Array]  # a variable, a part of a term, and its coefficients by class


class Reasons(NamedTuple):
    """log_odds = baseline + the `parts` + rest. `variables` and `parts` are (reasons, rows).

    With several classes the log-odds are of the likeliest one against the next, `against`.
    """

    log_odds: Array
    baseline: Array
    variables: Array
    parts: Array
    rest: Array
    against: Array


def divide_among_variables(equation: Equation) -> tuple[Design, Array, Array]:
    """Return a design with any lower-order terms, its columns' means, and what each input's part
    of each class's log-odds is in those columns, centred: (classes × inputs, columns)."""
    design, means = equation.design, equation.means
    if equation.part_means is not None and len(equation.part_means):
        design, means = add_lower_order_terms(design), np.append(means, equation.part_means)
    return design, means, _compute_contributions(equation, design, means)


def explain_rows(
    equation: Equation, values: Values, x: Columns, z: Array, count: int, adverse: bool
) -> Reasons:
    """Each row's `count` largest reasons, whose `variables` index `equation.inputs`. If just the
    `adverse` ones are wanted, a row that has fewer gets −1 and NaN for the rest."""
    (design, means, shares), rows = divide_among_variables(equation), np.arange(values.rows)
    z, at_baseline = prepend_reference(z), prepend_reference(equation.coefficients @ equation.means)
    x = x if design is equation.design else build_columns(design, values)
    if not equation.by_class:
        first, second = np.ones_like(rows), np.zeros_like(rows)
    else:
        first, second = np.argsort(-z, axis=0, kind="stable")[:2]
    names = list(equation.inputs)
    count = min(count, len(names))
    variables, parts = np.empty((count, len(rows)), np.int32), np.empty((count, len(rows)))
    baseline, rest = at_baseline[first] - at_baseline[second], np.empty(len(rows))
    step = max(2**20 // max(shares.shape), 1)
    for run in (slice(start, start + step) for start in range(0, len(rows), step)):
        centred = x.take(run).matrix().array(slice(None)) - means
        by_class = (shares @ centred.T).reshape(len(z), len(names), len(centred))
        within = np.arange(len(centred))
        by_variable = (by_class[first[run], :, within] - by_class[second[run], :, within]).T
        if offset := equation.design.offset:
            sign = (first[run] > 0) * 1.0 - (second[run] > 0)
            baseline[run] += sign * offset.mean
            by_variable[names.index(offset.name)] += sign * (
                values.number(offset)[run] - offset.mean
            )
        sizes = by_variable if adverse else np.abs(by_variable)
        variables[:, run] = np.argsort(-sizes, axis=0, kind="stable")[:count]
        parts[:, run] = np.take_along_axis(by_variable, variables[:, run], axis=0)
        np.put_along_axis(by_variable, variables[:, run], 0, axis=0)
        rest[run] = by_variable.sum(axis=0)
    if adverse:
        helpful = parts < LEAST_ADVERSE
        rest += (parts * helpful).sum(axis=0)
        variables[helpful], parts[helpful] = -1, np.nan
    return Reasons(z[first, rows] - z[second, rows], baseline, variables, parts, rest, second)


def _compute_contributions(equation: Equation, design: Design, means: Array) -> Array:
    """(classes × inputs, columns): each variable's part of the log-odds, by the centred columns."""
    import scipy.sparse

    b, row_of = (
        prepend_reference(equation.coefficients),
        {n: k for k, n in enumerate(equation.inputs)},
    )
    start_of = dict(zip(design.terms, design.starts, strict=False))
    rows, places, shares = [np.empty(0, int)], [np.empty(0, int)], [b[:, :0]]
    for term, start, stop in zip(
        equation.design.terms, design.starts, design.starts[1:], strict=False
    ):
        names = list_variables(term)
        if equation.part_means is None or not has_parts(term):
            pieces: Iterable[_Piece] = [
                (name, term, b[:, start:stop] / len(names)) for name in names
            ]
        else:
            pieces = _compute_shapley(
                design, term, b[:, start:stop], lambda part: means[start_of[part] :]
            )
        for name, part, share in pieces:
            rows.append(np.full(share.shape[1], row_of[name]))
            places.append(start_of[part] + np.arange(share.shape[1]))
            shares.append(share)
    at = (
        np.concatenate(rows) + len(row_of) * np.arange(len(b))[:, None],
        np.tile(np.concatenate(places), (len(b), 1)),
    )
    shape = (len(b) * len(row_of), design.width)
    matrix: Array = scipy.sparse.csr_array(
        (np.hstack(shares).ravel(), (at[0].ravel(), at[1].ravel())), shape=shape
    )
    return matrix


def _compute_shapley(
    design: Design, term: Term, b: Array, means_from: Callable[[Term], Array]
) -> Iterator[_Piece]:
    """Shapley's shares of an interaction, where a variable left out stands at its columns' means.

    They depend on the model alone, and not on origins or reference levels.
    """
    names, widths = list_variables(term), [f.width(design.variables[f.variable]) for f in term]
    whole = b.T.reshape(*widths, len(b), order="F")
    for subset in list_subsets(names):
        rest = whole
        for name in (name for name in names if name not in subset):
            shape = [w if f.variable == name else 1 for f, w in zip(term, widths, strict=True)]
            means = means_from(restrict_term(term, [name]))[: prod(shape)].reshape(
                *shape, 1, order="F"
            )
            axes = tuple(k for k, factor in enumerate(term) if factor.variable == name)
            rest = (rest * means).sum(axis=axes, keepdims=True)
        rest, others = rest.reshape(-1, len(b), order="F").T, len(names) - 1
        for name in names:
            inside = name in subset
            weight = (1 if inside else -1) / (len(names) * comb(others, len(subset) - inside))
            yield name, restrict_term(term, subset), weight * rest
