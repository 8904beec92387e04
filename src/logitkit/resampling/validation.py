"""Judge a way of fitting on rows that it has not seen."""

from collections.abc import Callable, Iterable
from functools import partial, reduce

import numpy as np
from msgspec.structs import asdict

from logitkit.blocks import Array
from logitkit.blocks.block import Block
from logitkit.blocks.columns import Columns
from logitkit.blocks.source import Source, merge
from logitkit.design.outcome import Outcome, encode
from logitkit.design.terms import Design
from logitkit.errors import InputError
from logitkit.inference.calibration import calibrated
from logitkit.inference.metrics import Scores, metrics, scores
from logitkit.model import checks
from logitkit.model.equation import linear
from logitkit.model.results import Candidate, HeldOut
from logitkit.objective.rows import losses
from logitkit.tables.table import Table

Folds = Iterable[tuple[Source[Table], Source[Table]]]
Fitter = Callable[[Source[Table]], tuple[Design, list[Array]]]  # coefficients for each candidate


def _held_block(design: Design, outcome: Outcome, table: Table) -> tuple[Block[Columns], int]:
    """The rows that can be scored, and the count of the others."""
    fine = checks.scorable(checks.flags(design, table), len(table))
    kept = table if fine.all() else table.take(np.flatnonzero(fine))
    return encode(kept, design, outcome).block, len(table) - len(kept)


def block_log_odds(block: Block[Columns], coefficients: Array) -> Array:
    z = linear(block.x, coefficients)
    return z if block.offset is None else z + block.offset


def held_out(folds: Folds, fit: Fitter, outcome: Outcome, level: float | None) -> HeldOut:
    """The metrics of all the held-out predictions together."""

    def judge(design: Design, b: Array, bounded: bool, table: Table) -> tuple[Scores, int]:
        block, unscored = _held_block(design, outcome, table)
        return scores(block_log_odds(block, b), block.y, block.weights, bounded), unscored

    by_fold = []
    for training, held in folds:
        design, (b,) = fit(training)
        by_fold.append(held.reduce(partial(judge, design, b, not held.in_memory)))
    total, unscored = reduce(merge, by_fold)
    _check_scored(total.confusion.sum())
    found = calibrated(metrics(total, level), total)
    return HeldOut(**asdict(found), folds=len(by_fold), unscored=unscored)


def candidates(
    folds: Folds, fit: Fitter, outcome: Outcome, degree: int, strengths: Array
) -> list[Candidate]:
    """The mean held-out log-loss at each strength, with its standard error over the folds."""

    def totals(design: Design, path: list[Array], table: Table) -> Array:
        block, _ = _held_block(design, outcome, table)
        sums = [block.weighted(losses(block_log_odds(block, b), block.y)[0]).sum() for b in path]
        return np.array([block.w.sum(), *sums])

    table = np.array([held.reduce(partial(totals, *fit(training))) for training, held in folds])
    _check_scored(table[:, 0].sum())
    weights, sums = table[table[:, 0] > 0, 0], table[table[:, 0] > 0, 1:]
    mean = sums.sum(axis=0) / weights.sum()
    variance = np.average((sums / weights[:, None] - mean) ** 2, axis=0, weights=weights)
    se = np.sqrt(variance / max(len(weights) - 1, 1))
    figures = zip(strengths.tolist(), mean.tolist(), se.tolist(), strict=True)
    return [Candidate(degree, *own) for own in figures]


def _check_scored(weight: float) -> None:
    if not weight:
        raise InputError(
            "Cross-validation can score no row: each has a level that no other fold has. Leave "
            "out that column, or pool its levels with --min-level-count."
        )


def best(found: list[Candidate]) -> Candidate:
    return min(found, key=lambda candidate: candidate.log_loss)


def simplest(found: list[Candidate]) -> Candidate:
    """The first that is not clearly worse: within one standard error of the best."""
    least = best(found)
    return next(each for each in found if each.log_loss <= least.log_loss + least.se)
