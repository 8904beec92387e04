"""A penalty's path, in the names of the terms."""

import numpy as np

from logitkit import progress
from logitkit.blocks import Array
from logitkit.fitting.estimation import ROUGH
from logitkit.fitting.naming import as_named
from logitkit.fitting.separated import check_unpenalised
from logitkit.fitting.training import Training
from logitkit.model.analysis import Path
from logitkit.model.results import PenaltyUsed
from logitkit.solvers.path import along
from logitkit.spec import Penalty


def path_of(
    training: Training, penalty: Penalty, strengths: Array | None, tolerance: float
) -> Path:
    """The strengths may come in any order."""
    design, shrinkage = training.design, training.shrinkage(penalty)
    check_unpenalised(training, shrinkage.factors)
    strengths = shrinkage.grid() if strengths is None else strengths
    falling, at = np.unique(-strengths, return_inverse=True)
    fits = [
        (as_named(design, fit.coefficients, None), fit.solution.converged, fit.by_class[0].copy())
        for fit in along(shrinkage, -falling, tolerance)
    ]
    estimates, converged, first = (np.array(own)[at] for own in zip(*fits, strict=True))
    estimates = estimates[:, 0] if estimates.shape[1] == 1 else estimates
    return Path(strengths, design.names[1 - design.intercept :], estimates, converged, first)


def path_to_draw(training: Training, penalty: Penalty, used: PenaltyUsed) -> Path:
    """As far as a little past the strength used: the rest costs most and shows least."""
    tried = [candidate.strength for candidate in used.strengths]
    grid = np.array(tried) if tried else training.shrinkage(penalty).grid(50)
    with progress.stage("path"):
        shown = np.append(grid[grid > used.strength / 10], used.strength)
        return path_of(training, penalty, shown, ROUGH)
