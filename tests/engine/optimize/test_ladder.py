"""A fit climbs to a stronger preconditioner when, and only when, its measured pace calls for it."""

from itertools import product

import numpy as np
import pytest
from support import close

from logitkit.engine.linalg.tiled_cholesky import TiledCholesky
from logitkit.engine.optimize.ladder import Climber, Pace, list_plans
from logitkit.engine.optimize.workload import Workload

RUNGS = ["diagonal", "shared", "corrected", "by class", "whole"]


def dense(rows, columns, classes):
    return Workload(rows, columns, classes, rows * columns, is_dense=True, in_memory=True)


def climb(workload, fall_per_step):
    """The rungs that are built while a settled fit's bound falls from 1e12 at a steady rate."""
    climber, excess, built = Climber(list_plans(workload)), 1e12, []
    while excess > 1:
        if plan := climber.choose(1.0, excess):
            built.append(RUNGS.index(plan.rung))
        excess /= fall_per_step
    return built


def test_the_pace_is_that_of_the_least_bound_so_far():
    pace = Pace()
    for exponent in (10, 9, 12, 7, 6):
        pace.record(np.exp(exponent))
    close([pace.steps_per_e, pace.factors_left], [1, 6])


def test_the_same_shape_climbs_only_if_it_is_slow():
    quick, slow = (climb(dense(60_000, 785, 10), fall) for fall in (30, 1.05))
    assert len(quick) == 1 and quick[0] == slow[0] < slow[-1]
    assert slow == sorted(slow) and RUNGS[slow[-1]] == "whole"


def test_no_plan_takes_more_than_three_times_the_data_or_600_megabytes():
    for rows, columns, classes in product(
        [2_000, 100_000, 1_000_000], [50, 800, 4_000], [3, 30, 1_000]
    ):
        data = 4 * rows * columns
        entries = {"by class": classes * columns**2, "whole": ((classes - 1) * columns) ** 2}
        for plan in list_plans(dense(rows, columns, classes)):
            assert 4 * entries.get(plan.rung, 0) + data <= max(3 * data, 600e6)


@pytest.mark.parametrize("size", [1, 384, 900])
def test_a_factor_by_tiles_solves_as_numpy_does(size):
    rng = np.random.default_rng(size)
    x, v = rng.normal(size=(2 * size, size)), rng.normal(size=size)
    close(TiledCholesky(np.tril(x.T @ x), map).solve(v), np.linalg.solve(x.T @ x, v), 1e-8, 1e-12)


def test_a_matrix_with_no_factor_still_gives_a_downhill_step():
    x = np.random.default_rng(0).normal(size=(20, 500)).astype(np.float32)
    gradient = x.sum(axis=0)
    assert 0 < gradient @ TiledCholesky(x.T @ x, map).solve(gradient) < np.inf
