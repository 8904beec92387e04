"""Why a row got its log-odds: each variable's part in its distance from the average row."""

from typing import NamedTuple

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.columns import Columns
from logitkit.design.values import Values
from logitkit.model.equation import Equation
from logitkit.objective.rows import with_reference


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


def reasons(equation: Equation, values: Values, x: Columns, z: Array, count: int) -> Reasons:
    """`variables` index `equation.inputs`. An interaction is shared equally among its variables."""
    design, rows = equation.design, np.arange(values.rows)
    z, b = with_reference(z), with_reference(equation.coefficients)
    if equation.binary:
        first, second = np.ones_like(rows), np.zeros_like(rows)
    else:
        first, second = np.argsort(-z, axis=0, kind="stable")[:2]
    shares, names = _shares(equation), list(equation.inputs)
    count = min(count, len(names))
    variables, parts = np.empty((count, len(rows)), np.int32), np.empty((count, len(rows)))
    baseline, rest = np.empty(len(rows)), np.empty(len(rows))
    step = max(2**20 // design.width, 1)
    for run in (slice(start, start + step) for start in range(0, len(rows), step)):
        own = b[1:] if equation.binary else b[first[run]] - b[second[run]]
        centred = x.take(run).matrix().array(slice(None)) - equation.means
        baseline[run], by_variable = own @ equation.means, (shares @ (centred * own).T)
        if offset := design.offset:
            sign = (first[run] > 0) * 1.0 - (second[run] > 0)
            baseline[run] += sign * offset.mean
            by_variable[names.index(offset.name)] += sign * (
                values.number(offset)[run] - offset.mean
            )
        variables[:, run] = np.argsort(-np.abs(by_variable), axis=0, kind="stable")[:count]
        parts[:, run] = np.take_along_axis(by_variable, variables[:, run], axis=0)
        np.put_along_axis(by_variable, variables[:, run], 0, axis=0)
        rest[run] = by_variable.sum(axis=0)
    return Reasons(z[first, rows] - z[second, rows], baseline, variables, parts, rest, second)


def _shares(equation: Equation) -> Array:
    """(inputs, the design's columns): how each column is shared out."""
    import scipy.sparse

    design = equation.design
    entries = [
        (1 / len({factor.variable for factor in design.terms[k]}), row, column)
        for row, name in enumerate(design.variables)
        for k in design.terms_with[name]
        for column in design.columns_of([k])
    ]
    share, row, column = np.array(entries).reshape(-1, 3).T
    at, shape = (row.astype(int), column.astype(int)), (len(equation.inputs), design.width)
    matrix: Array = scipy.sparse.csr_array((share, at), shape=shape)
    return matrix
