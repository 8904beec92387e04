"""Differences in the log-odds, with the fit's own kind of error and interval."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.errors import InputError, quote
from logitkit.inference.comparisons import Comparison
from logitkit.inference.intervals import Linear
from logitkit.model.estimates import EstimateRow
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.formula.terms import Design, Factor
from logitkit.model.formula.values import Values, build_columns
from logitkit.options import Inference


def estimate_contrasts(
    estimate: Estimate,
    optimum: Optimum | None,
    comparisons: Iterable[Comparison],
    classes: list[str],
    asked: Inference,
) -> list[EstimateRow]:
    """Return the contrasts, class by class. An inestimable one, as of an empty cell, has no
    estimate."""
    layout, chosen = estimate.layout, list(comparisons)
    if not chosen:
        return []
    at, differences, known = _express(estimate, chosen)

    def function(theta: Array) -> Array:
        by_class = layout.split(theta).coefficients[..., at] @ differences.T
        return np.asarray(by_class.reshape(*theta.shape[:-1], -1))

    linear = Linear(estimate, function, [c.term for c in chosen])
    several = layout.response.predictors > 1
    figures = np.vstack([linear.values, linear.figures(optimum, asked)[0]]).T.reshape(
        -1, len(chosen), 7
    )
    figures[:, ~known, :5] = np.nan
    return [
        EstimateRow.of(
            *row,
            term=comparison.term,
            of_class=classes[predictor + 1] if several else None,
            variable=comparison.variable,
            compared=comparison.compared,
            change=comparison.change,
            at=comparison.at,
        )
        for predictor, rows in enumerate(figures.tolist())
        for comparison, row in zip(chosen, rows, strict=True)
    ]


def _express(estimate: Estimate, chosen: list[Comparison]) -> tuple[Array, Array, Array]:
    """Return the columns that change, each comparison in those, and which are estimable."""
    layout, based = estimate.layout, [k for k, each in enumerate(chosen) if each.baseline]
    at, both = _build_differences(
        layout.design, [*chosen, *(c.baseline for c in chosen if c.baseline)]
    )
    differences = both[: len(chosen)]
    differences[based] -= both[len(chosen) :]
    known = np.isfinite(differences).all(axis=1)
    if layout.basis and len(layout.basis.aliased):
        whole = np.zeros((len(chosen), layout.design.width))
        whole[:, at] = np.nan_to_num(differences)
        known &= ~estimate.unsupported(whole)
    differences[~known] = 0
    return at, differences, np.asarray(known)


def choose_estimable(estimate: Estimate, comparisons: list[Comparison]) -> list[Comparison]:
    """Return a variable's comparisons. If none is estimable, as for what is constant within every
    matched set, return each against the same one at the first value of what it interacts with."""
    basis = estimate.layout.basis
    if not (basis and len(basis.aliased) and comparisons and comparisons[0].at):
        return comparisons
    firsts, relative = dict[str, Comparison](), []
    for each in comparisons:
        if (first := firsts.setdefault(each.compared, each)) is not each:
            at = {n: v if v == first.at[n] else f"{v} vs {first.at[n]}" for n, v in each.at.items()}
            term = f"{each.variable}: {each.compared}" + "".join(
                f", {n} = {v}" for n, v in at.items()
            )
            relative.append(each._replace(term=term, at=at, baseline=first))
    if not relative or _express(estimate, comparisons)[2].any():
        return comparisons
    return relative if _express(estimate, relative)[2].any() else comparisons


def _build_differences(design: Design, comparisons: list[Comparison]) -> tuple[Array, Array]:
    """Return the columns that any of them changes, and (comparisons, those columns)."""
    batches: dict[tuple[str, ...], list[int]] = {}
    for k, comparison in enumerate(comparisons):
        batches.setdefault(tuple(comparison.first), []).append(k)
    pieces = []
    for keys, rows in batches.items():
        part, at = design.of_terms(_find_determined_terms(design, set(keys)))
        sides = [
            _evaluate_columns(part, keys, [getattr(comparisons[k], side) for k in rows])
            for side in ("first", "second")
        ]
        with np.errstate(invalid="ignore"):
            pieces.append((rows, at, sides[0] - sides[1]))
    used = np.unique(np.concatenate([at for _, at, _ in pieces])).astype(int)
    differences = np.zeros((len(comparisons), len(used)))
    for rows, at, piece in pieces:
        differences[np.ix_(np.array(rows), np.searchsorted(used, at))] = piece
    return used, differences


def _find_determined_terms(design: Design, keys: set[str]) -> list[int]:
    """Return the terms whose values these keys settle. The others are the same on both sides."""

    def is_given(factor: Factor) -> bool:
        labels = {factor.label, factor.expression and factor.expression.label}
        return bool(labels & keys) or (factor.kind != "gap" and keys >= set(factor.variables))

    return [k for k, term in enumerate(design.terms) if all(map(is_given, term))]


def _evaluate_columns(design: Design, keys: tuple[str, ...], sides: list[Any]) -> Array:
    given = {key: np.array([side[key] for side in sides], float) for key in keys}
    return build_columns(design, Values(len(sides), None, given)).matrix().array(slice(None))[:, 1:]


def check_defined(design: Design, comparisons: list[Comparison]) -> None:
    """Refuse a contrast at a value where a term does not exist."""
    for comparison in comparisons:
        if not np.isfinite(_build_differences(design, [comparison])[1]).all():
            raise InputError(
                f"The contrast {quote(comparison.term)} has a value at which a term does not "
                "exist, as a log does not at 0."
            )
