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

# The highest degree that --degree auto tries.
_HIGHEST_DEGREE = 6
# It tries no degree whose polynomial has more terms than this.
_MOST_MONOMIALS = 500
# It stops once this many degrees in a row have not improved on the best.
_PATIENCE = 2
# But it does not stop for that reason until it has tried this degree.
_LEAST_LAST_DEGREE = 4

# The number of strengths that are tried for a penalty with an L1 part.
_LASSO_GRID_SIZE = 100
# The number for a ridge penalty.
_RIDGE_GRID_SIZE = 40
# The number at each degree, when that is being chosen too.
_DEGREE_GRID_SIZE = 22

# The usual number of folds.
_FOLDS = 5
# Data with fewer rows than this is small.
_SMALL_DATA_ROWS = 1_000
# The number of folds for small data, which leaves more of its rows in each fit.
_SMALL_DATA_FOLDS = 10


def tune(dataset: Dataset, method: Method, penalty: Penalty) -> tuple[Training, PenaltyUsed]:
    """Return the training rows at the degree to use, and the penalty with the strength to use.

    Each is cross-validated only if the user left it open. The degree is the lowest that is within
    one standard error of the best. The strength is the best, or for "1se" the greatest that is
    within one standard error of it.
    """
    best_by_degree: list[Candidate] = []
    strengths: list[Candidate] = []
    if method.degree == "auto":
        by_degree = list(_try_degrees(dataset, method, penalty))
        best_by_degree = [_choose_best(candidates) for candidates in by_degree]
        training = Training.of(dataset, method, _choose_simplest(best_by_degree).degree)
        strengths = by_degree[training.degree - 1]
    else:
        training = Training.of(dataset, method, method.degree)
        if penalty.is_open:
            grid_size = _LASSO_GRID_SIZE if penalty.l1_ratio else _RIDGE_GRID_SIZE
            strengths = _try_strengths(training, method, penalty, grid_size)

    if penalty.is_open:
        strength_1se = _choose_simplest(strengths).strength
        strength = strength_1se if penalty.strength == "1se" else _choose_best(strengths).strength
    else:
        strength_1se = None
        strength = float(penalty.strength)
    return training, PenaltyUsed(
        l1_ratio=float(penalty.l1_ratio),
        strength=strength,
        standardize=bool(penalty.standardize),
        factors={name: float(factor) for name, factor in penalty.factors.items()},
        strength_1se=strength_1se,
        strengths=strengths if penalty.is_open else [],
        degrees=best_by_degree,
    )


def _try_strengths(
    whole: Training, method: Method, penalty: Penalty, grid_size: int
) -> list[Candidate]:
    """Return the cross-validated loss at each strength of a grid, from the greatest down.

    The grid is made from the `whole` of the rows, so that all the folds share it. If the user gave
    a strength, that is the only one.
    """
    if penalty.is_open:
        grid = build_shrinkage(whole, penalty).grid(grid_size)
    else:
        grid = np.array([penalty.strength])

    def fit_path(rows: Dataset) -> list[Equation]:
        training = Training.of(rows, method, whole.degree)
        return [
            build_equation(training, fit) for fit in fit_penalised(training, penalty, grid, ROUGH)
        ]

    fold_count = _SMALL_DATA_FOLDS if whole.dataset.size < _SMALL_DATA_ROWS else _FOLDS
    folds = make_folds(whole.dataset, fold_count, method.seed, or_fewer=True)
    return score_candidates(folds, fit_path, whole.degree, grid)


def _try_degrees(dataset: Dataset, method: Method, penalty: Penalty) -> Iterator[list[Candidate]]:
    """Yield each degree's candidates, from 1 up, while they help and have few enough terms."""
    best_by_degree: list[Candidate] = []
    for degree in range(1, _HIGHEST_DEGREE + 1):
        monomials = count_monomials(len(dataset.plan.linear), degree)
        if degree > 1 and not 0 < monomials <= _MOST_MONOMIALS:
            return
        with progress.stage(f"degree {degree}"):
            candidates = _try_strengths(
                Training.of(dataset, method, degree), method, penalty, _DEGREE_GRID_SIZE
            )
        best_by_degree.append(_choose_best(candidates))
        yield candidates
        degrees_since_best = degree - _choose_best(best_by_degree).degree
        if degree >= _LEAST_LAST_DEGREE and degrees_since_best >= _PATIENCE:
            return


def _choose_best(candidates: list[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.log_loss)


def _choose_simplest(candidates: list[Candidate]) -> Candidate:
    """Return the first candidate whose loss is within one standard error of the best.

    They must be in order from the simplest: of rising degree, or of falling strength.
    """
    best = _choose_best(candidates)
    limit = best.log_loss + best.se
    return next(candidate for candidate in candidates if candidate.log_loss <= limit)
