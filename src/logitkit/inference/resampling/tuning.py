"""Choose a penalty's strength, and the degree, by cross-validation."""

from collections.abc import Iterator

import numpy as np

from logitkit import progress
from logitkit.inference.resampling.folds import make_folds
from logitkit.inference.resampling.validation import score_candidates
from logitkit.model.equation import Equation
from logitkit.model.fitting.equation import build_equation
from logitkit.model.fitting.penalized import ROUGH, build_shrinkage, fit_penalised
from logitkit.model.formula.parser import count_monomials
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training
from logitkit.model.results import Candidate, PenaltyUsed
from logitkit.options import Method, Penalty

_HIGHEST_DEGREE, _MOST_MONOMIALS = 6, 500  # that --degree auto tries


def tune(dataset: Dataset, method: Method, penalty: Penalty) -> tuple[Training, PenaltyUsed]:
    """Return the rows at the degree to use, and the penalty with whatever was left open settled."""
    degrees: list[Candidate] = []
    strengths: list[Candidate] = []
    is_open = penalty.is_open
    if method.degree == "auto":
        by_degree = list(_try_degrees(dataset, method, penalty))
        degrees = list(map(_choose_best, by_degree))
        training = Training.of(dataset, method, _choose_simplest(degrees).degree)
        strengths = by_degree[training.degree - 1]
    else:
        training = Training.of(dataset, method, method.degree)
        if is_open:
            strengths = _try_strengths(training, method, penalty, 100 if penalty.l1_ratio else 40)
    choice = _choose_simplest if penalty.strength == "1se" else _choose_best
    return training, PenaltyUsed(
        l1_ratio=float(penalty.l1_ratio),
        strength=choice(strengths).strength if is_open else float(penalty.strength),
        standardize=bool(penalty.standardize),
        factors={name: float(factor) for name, factor in penalty.factors.items()},
        strength_1se=_choose_simplest(strengths).strength if is_open else None,
        strengths=strengths if is_open else [],
        degrees=degrees,
    )


def _try_strengths(
    whole: Training, method: Method, penalty: Penalty, count: int
) -> list[Candidate]:
    is_open = penalty.is_open
    grid = build_shrinkage(whole, penalty).grid(count) if is_open else np.array([penalty.strength])

    def path(rows: Dataset) -> list[Equation]:
        training = Training.of(rows, method, whole.degree)
        return [
            build_equation(training, fit) for fit in fit_penalised(training, penalty, grid, ROUGH)
        ]

    split = make_folds(
        whole.dataset, 10 if whole.dataset.size < 1_000 else 5, method.seed, or_fewer=True
    )
    return score_candidates(split, path, whole.degree, grid)


def _try_degrees(dataset: Dataset, method: Method, penalty: Penalty) -> Iterator[list[Candidate]]:
    """From 1 up, until two degrees in a row have brought nothing, or the terms are too many."""
    bests: list[Candidate] = []
    for degree in range(1, _HIGHEST_DEGREE + 1):
        count = count_monomials(len(dataset.plan.linear), degree)
        if degree > 1 and not 0 < count <= _MOST_MONOMIALS:
            return
        with progress.stage(f"degree {degree}"):
            tried = _try_strengths(Training.of(dataset, method, degree), method, penalty, 22)
        bests.append(_choose_best(tried))
        yield tried
        if degree >= 4 and _choose_best(bests).degree <= degree - 2:
            return


def _choose_best(tried: list[Candidate]) -> Candidate:
    return min(tried, key=lambda candidate: candidate.log_loss)


def _choose_simplest(tried: list[Candidate]) -> Candidate:
    """Return the first that is not clearly worse: within one standard error of the best."""
    least = _choose_best(tried)
    return next(each for each in tried if each.log_loss <= least.log_loss + least.se)
