"""Binary fits that differ in one numeric column, solved as a batch from the fit without it."""

from dataclasses import dataclass, replace

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.covariance.distributions import compute_p_values
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize.batched import minimise_batch
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.responses.binary import sigmoid
from logitkit.features.scan.own_fit import CONSTANT, Row
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.preparation.missing_codes import may_have_codes
from logitkit.model.preparation.training import Training
from logitkit.options import Spec

# The options of a fit that this fast path serves, whatever their values. Each column gets a fit of
# its own if any other is given.
_SERVED = {"frequency_weights", "conventional"}


def _is_served(spec: Spec) -> bool:
    inference = replace(spec.inference, ci=None) if spec.inference.ci == "wald" else spec.inference
    given = {*spec.sampling.list_given(), *spec.method.list_given(), *inference.list_given()}
    return given <= _SERVED and not spec.sampling.group


@dataclass(frozen=True)
class SharedCovariates:
    """`x` is (columns, rows), and `theta` the fit to it alone. A design that `learns` its knots
    would differ for a column with missing values."""

    x: Array
    y: Array
    weights: Array
    offset: Array
    theta: Array
    learns: bool
    centred: bool

    @classmethod
    def of(
        cls, training: Training, estimate: Estimate, optimum: Optimum, spec: Spec
    ) -> "SharedCovariates | None":
        """Return the covariates, given their own fit; or None unless each fit is a plain one."""
        is_plain = estimate.method == "mle" and training.problem.response.name == "binomial"
        if not (is_plain and estimate.converged and _is_served(spec)):
            return None

        def read(block: Block[Matrix]) -> tuple[Array, ...]:
            offset = 0 * block.w if block.offset is None else block.offset
            return block.x.array(slice(None))[:, optimum.basis.free].T, block.y, block.w, offset

        x, y, w, offset = map(np.hstack, zip(*optimum.likelihood.blocks.each(read), strict=True))
        design = training.design
        learns = any(f.knots for f in design.factors) or spec.features.min_level_count > 1
        return cls(np.ascontiguousarray(x), y, w, offset, estimate.theta, learns, design.intercept)

    @np.errstate(all="ignore")
    def fit(self, names: list[str], values: Array) -> dict[str, Row]:
        """Return the rows of those columns, (columns, rows), whose estimate is finite and plain. It
        overwrites the `values`."""
        from logitkit.features.scan.kernels import sum_each_fit

        low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        is_suspect = may_have_codes(values, low, high)
        totals, counts = values.sum(axis=1), np.full(len(values), len(self.y))
        incomplete = np.isnan(totals)
        totals[incomplete] = np.nansum(values[incomplete], axis=1)
        counts[incomplete] -= np.isnan(values[incomplete]).sum(axis=1)
        means = totals / counts * self.centred
        scales = np.maximum(high - means, means - low)
        scaled = np.subtract(values, means[:, None], out=values)
        scaled *= 1 / scales[:, None]
        plain = (scales > 1e-100) & (scales < 1e100) & (low < high) & ~is_suspect
        chosen = np.flatnonzero(plain & ((counts == len(self.y)) | (not self.learns)))
        size = len(self.theta) + 1
        hessians = np.empty((len(chosen), size, size))

        def evaluate(theta: Array, fits: Array, _: bool) -> tuple[Array, Array, Array]:
            losses, gradients = np.empty(len(fits)), np.empty(theta.shape)
            own = np.empty((len(fits), size, size))
            arrays = self.x, self.y, self.weights, self.offset, scaled, chosen[fits], theta
            sum_each_fit(*arrays, losses, gradients, own)
            hessians[fits] = own
            return losses, gradients, own

        starts = self._take_first_step(scaled)[chosen]
        slopes = minimise_batch(evaluate, starts, 12)[:, -1]
        sound = np.isfinite(slopes)
        se, chosen = np.sqrt(np.linalg.inv(hessians[sound])[:, -1, -1]), chosen[sound]
        figures = np.array([slopes[sound], se]) / scales[chosen]
        tails = compute_p_values(slopes[sound] / se).tolist()
        rows = {
            names[j]: Row(names[j], estimate, se, p, int(counts[j]), "mle", names[j], 1)
            for j, estimate, se, p in zip(chosen.tolist(), *figures.tolist(), tails, strict=True)
        }
        for j in np.flatnonzero((low == high) & np.isfinite(low)).tolist():
            rows[names[j]] = Row(names[j], rows=int(counts[j]), reason=CONSTANT)
        return rows

    def _take_first_step(self, added: Array) -> Array:
        """Return each fit's parameters after one Newton step, (fits, parameters), which all share
        their weights. One with missing values takes no step."""
        p = sigmoid(self.theta @ self.x + self.offset)
        curvatures = self.weights * p * (1 - p)
        weighted = self.x * curvatures
        products = (np.vstack([weighted, self.weights * (self.y - p)]) @ added.T).T
        crossed, scores = products[:, :-1], products[:, -1]
        regressions = np.linalg.lstsq(weighted @ self.x.T, np.nan_to_num(crossed).T)[0].T
        left = np.einsum("fi,fi,i->f", added, added, curvatures) - (crossed * regressions).sum(
            axis=1
        )
        slopes = np.nan_to_num(scores / left).clip(-3, 3)[:, None]
        return np.hstack([self.theta - slopes * regressions, slopes])
