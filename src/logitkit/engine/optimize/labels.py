"""A start for many binary ridges on the same sparse rows, from one series of sweeps.

Dual ascent gives each fit a lane of the processor's vector units, so a stored value is read once
for them all. Each fit must still be checked, and perhaps finished, by itself.
"""

import numpy as np

from logitkit.engine.likelihoods.meter import Meter
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.ladder import list_plans
from logitkit.engine.optimize.newton import Effort
from logitkit.engine.optimize.ridge import count_affordable_sweeps
from logitkit.engine.optimize.shrinkage import Shrinkage
from logitkit.engine.optimize.workload import Workload

# The fits are taken in batches of up to this many, which the threads share. More lanes would not
# fit in a register, and their slopes would crowd the cache.
_LANES = 16


def start_labels(
    shrinkage: Shrinkage, labels: Array, weights: Array, strengths: Array, effort: Effort
) -> tuple[Array, Array] | None:
    """Return each label's coefficients, (labels, columns), and the passes that it took; or None if
    dual ascent does not suit the problem.

    Args:
        shrinkage: The rows and the penalty. Its own outcomes and weights are not used.
        labels: Whether each row has each label, shape (rows, labels). Each label must have some
            weight on both sides.
        weights: The rows' weights for each label, in the same shape.
        strengths: The strength of each label's ridge, shape (labels,).
        effort: The gap to aim for, and the most sweeps.
    """
    if not shrinkage.is_strongly_convex:
        return None
    sweeps_per_e = count_affordable_sweeps(shrinkage, list_plans(Workload.of(shrinkage.likelihood)))
    if not sweeps_per_e:
        return None
    from logitkit.engine.optimize.dual_ascent import DualAscent
    from logitkit.engine.optimize.dual_rows import DualRows

    rows = DualRows.of(shrinkage)
    count = labels.shape[1]

    def ascend(first: int) -> tuple[Array, Array]:
        # The last batch is filled up with copies of its last label, as a whole register is
        # quickest.
        real = min(_LANES, count - first)
        lanes = np.minimum(first + np.arange(1 << (real - 1).bit_length()), count - 1)
        y, w = labels[:, lanes], weights[:, lanes]
        totals, events = w.sum(axis=0), (w * y).sum(axis=0)
        dual = DualAscent(rows, y, np.log(events / (totals - events)), is_multinomial=False)
        meter = Meter(limit=effort.passes)
        dual.solve(w / (strengths[lanes] * totals), effort.allowed_gap, sweeps_per_e * real, meter)
        return dual.by_lane[:real], np.full(real, meter.passes)

    batches = list(shrinkage.problem.blocks.share(ascend, list(range(0, count, _LANES))))
    coefficients, passes = map(np.concatenate, zip(*batches, strict=True))
    return coefficients, passes
