"""Checks on an unpenalised fit: variance inflation, influential rows and pseudo-R²."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.histogram import Histogram
from logitkit.blocks.matrix import Matrix
from logitkit.design.terms import Design, term_label
from logitkit.families import unordered
from logitkit.fitting.naming import as_named
from logitkit.inference.covariance import model_root, residuals
from logitkit.model.results import Diagnostics, Inflation, Influential, finite
from logitkit.objective import rows
from logitkit.solvers.newton import minimise
from logitkit.solvers.unpenalised import Optimum
from logitkit.tables.cells import where

SHOWN = 5  # influential rows


def diagnostics(
    design: Design, optimum: Optimum, counts: Array, ranks: tuple[Histogram, ...]
) -> Diagnostics:
    """`counts` has each class's weight."""
    likelihood, root = optimum.likelihood, model_root(optimum)
    b = likelihood.unpacked(optimum.solution.theta)[1]
    top = likelihood.blocks.reduce(
        partial(_influence, b, likelihood.padded(root.T @ root), len(root))
    )
    null = minimise(replace(likelihood, free=np.zeros(1, int)), np.log(counts[1:] / counts[0]))
    loss, null_loss = optimum.point.loss, null.point.loss
    slopes = len(optimum.basis.free) - design.intercept
    tjur = None
    if len(counts) == 2:
        values, weights = ranks[0].bins
        others, events = weights @ rows.probabilities(values[None])[1] / weights.sum(axis=1)
        tjur = float(events - others)
    return Diagnostics(
        inflation=_inflation(design, optimum, root),
        influential=top.rows,
        events_per_term=float(counts.min() / slopes) if slopes else None,
        mcfadden=finite(1 - loss / null_loss),
        nagelkerke=finite(np.expm1(2 * min(loss - null_loss, 300)) / np.expm1(-2 * null_loss)),
        tjur=tjur,
    )


def _inflation(design: Design, optimum: Optimum, root: Array) -> list[Inflation]:
    """Fox and Monette's generalised factor for each term: det(R) det(R⁻¹) over its estimates."""
    basis = optimum.basis
    by_class = root.reshape(len(root), -1, len(basis.free))
    named = as_named(design, basis.coefficients(by_class), basis)[..., int(design.intercept) :]
    columns = np.tile(basis.free[int(design.intercept) :], named.shape[1])
    if not len(columns):
        return []
    flat = named.reshape(len(root), -1)
    upper: Any = np.linalg.qr(flat / np.linalg.norm(flat, axis=0), mode="r")
    inverse = np.linalg.pinv(upper, rcond=0).T
    found = []
    for k, term in enumerate(design.terms):
        if (own := (columns >= design.starts[k]) & (columns < design.starts[k + 1])).any():
            logs = sum(np.linalg.slogdet(m[:, own].T @ m[:, own])[1] for m in (upper, inverse))
            found.append(
                Inflation(term_label(term), int(own.sum()), finite(np.exp(min(logs, 700))))
            )
    return found


class _Top(NamedTuple):
    rows: list[Influential]

    def merge(self, other: "_Top") -> "_Top":
        return _Top(sorted(self.rows + other.rows, key=lambda row: -row.cook)[:SHOWN])


def _influence(b: Array, covariance: Array, parameters: int, block: Block[Matrix]) -> _Top:
    """Cook's distance for removing each line of the data, with all the trials or copies on it."""
    lines, first, at = np.unique(block.lines, return_index=True, return_inverse=True)
    family, z = unordered(len(b) + 1), rows.log_odds(block, b)
    r = np.array([np.bincount(at, own) for own in block.weighted(residuals(b, block)[1:])])
    distance = family.variances(r[:, at], covariance, block.x)[first]
    leverage = np.bincount(at, block.w) * family.leverages(z, covariance, block.x)[first]
    cook = distance / np.maximum(1 - leverage, 1e-8) ** 2 / parameters
    chosen = np.argsort(-cook, kind="stable")[:SHOWN]
    return _Top(
        [
            Influential(where(block.place, lines[i]), float(cook[i]), float(leverage[i]))
            for i in chosen
        ]
    )
