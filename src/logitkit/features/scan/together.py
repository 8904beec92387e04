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

# A column is fitted in the batch only if its scale is between these, well clear of overflow.
_LEAST_SCALE = 1e-100
_GREATEST_SCALE = 1e100

# A fit that has not converged after this many iterations is left for a fit of its own.
_MOST_ITERATIONS = 12

# The limit on the first step's slope, in log-odds, for a column that lies between −1 and 1.
_GREATEST_FIRST_SLOPE = 3


def _is_served(spec: Spec) -> bool:
    """Return whether the batch honours every option that was given. Its intervals are Wald's."""
    inference = replace(spec.inference, ci=None) if spec.inference.ci == "wald" else spec.inference
    options = {*spec.sampling.list_given(), *spec.method.list_given(), *inference.list_given()}
    return options <= _SERVED and not spec.sampling.group


@dataclass(frozen=True)
class SharedCovariates:
    """The part of the model that every fit of a scan has, held in memory.

    Attributes:
        x: The covariates' free columns, shape (columns, rows).
        y: The outcome, shape (rows,).
        weights: The rows' weights, shape (rows,).
        offset: The offset, or zeros, shape (rows,).
        theta: The coefficients of the fit to `x` alone, shape (columns,).
        learns: Whether the design learns its knots or its pooled levels from the rows. If so, it
            would differ for a column whose missing values leave some rows out.
        centred: Whether there is an intercept, so that a column may be centred.
    """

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
        """Return the covariates, given the fit to them alone. Return None unless that is a binary
        maximum-likelihood fit that converged, with options that the batch serves."""
        is_plain = estimate.method == "mle" and training.problem.response.name == "binomial"
        if not (is_plain and estimate.converged and _is_served(spec)):
            return None

        def read(block: Block[Matrix]) -> tuple[Array, ...]:
            offset = 0 * block.w if block.offset is None else block.offset
            return block.x.array(slice(None))[:, optimum.basis.free].T, block.y, block.w, offset

        by_block = optimum.likelihood.blocks.each(read)
        x, y, weights, offset = (np.hstack(parts) for parts in zip(*by_block, strict=True))
        has_knots = any(factor.knots for factor in training.design.factors)
        return cls(
            x=np.ascontiguousarray(x),
            y=y,
            weights=weights,
            offset=offset,
            theta=estimate.theta,
            learns=has_knots or spec.features.min_level_count > 1,
            centred=training.design.intercept,
        )

    @np.errstate(all="ignore")
    def fit(self, names: list[str], values: Array) -> dict[str, Row]:
        """Fit each of the columns `values`, shape (columns, rows), and return its result by name.

        A column is left out of the results if it needs a fit of its own: if it may have codes for
        missing values, its scale is extreme, or its fit does not converge. The `values` are
        overwritten.
        """
        low = np.fmin.reduce(values, axis=1)
        high = np.fmax.reduce(values, axis=1)
        is_suspect = may_have_codes(values, low, high)
        totals, counts = _sum_and_count(values)

        # Put each column between −1 and 1.
        centres = totals / counts * self.centred
        scales = np.maximum(high - centres, centres - low)
        scaled = np.subtract(values, centres[:, None], out=values)
        scaled *= 1 / scales[:, None]

        is_plain = (scales > _LEAST_SCALE) & (scales < _GREATEST_SCALE) & (low < high) & ~is_suspect
        if self.learns:
            is_plain &= counts == len(self.y)
        fitted, slopes, errors = self._fit_batch(scaled, np.flatnonzero(is_plain))
        figures = zip(
            fitted.tolist(),
            (slopes / scales[fitted]).tolist(),
            (errors / scales[fitted]).tolist(),
            compute_p_values(slopes / errors).tolist(),
            strict=True,
        )
        results = {
            names[j]: Row(
                names[j], estimate, se, p, rows=int(counts[j]), method="mle", term=names[j], df=1
            )
            for j, estimate, se, p in figures
        }
        for j in np.flatnonzero((low == high) & np.isfinite(low)).tolist():
            results[names[j]] = Row(names[j], rows=int(counts[j]), reason=CONSTANT)
        return results

    def _fit_batch(self, added: Array, chosen: Array) -> tuple[Array, Array, Array]:
        """Fit the `chosen` columns of `added`. Return the indexes of those whose fit converged,
        with their slopes and the slopes' standard errors."""
        from logitkit.features.scan.kernels import sum_each_fit

        size = len(self.theta) + 1
        latest_hessians = np.empty((len(chosen), size, size))

        def evaluate(theta: Array, fits: Array, _: bool) -> tuple[Array, Array, Array]:
            losses = np.empty(len(fits))
            gradients = np.empty(theta.shape)
            hessians = np.empty((len(fits), size, size))
            inputs = self.x, self.y, self.weights, self.offset, added, chosen[fits], theta
            sum_each_fit(*inputs, losses, gradients, hessians)
            latest_hessians[fits] = hessians
            return losses, gradients, hessians

        starts = self._take_first_step(added)[chosen]
        slopes = minimise_batch(evaluate, starts, _MOST_ITERATIONS)[:, -1]
        converged = np.isfinite(slopes)
        errors = np.sqrt(np.linalg.inv(latest_hessians[converged])[:, -1, -1])
        return chosen[converged], slopes[converged], errors

    def _take_first_step(self, added: Array) -> Array:
        """Return each fit's parameters after one Newton step, shape (fits, parameters).

        Every fit starts at `theta` with a slope of 0, so all have the same working weights W, and a
        gradient of 0 in the covariates. For an added column a, let γ be its weighted regression on
        X. The slope moves by its score over aᵀWa − aᵀWXγ, and the covariates by −γ times that. A
        column with missing values takes no step.
        """
        p = sigmoid(self.theta @ self.x + self.offset)
        curvatures = self.weights * p * (1 - p)
        weighted_x = self.x * curvatures
        residuals = self.weights * (self.y - p)
        products = (np.vstack([weighted_x, residuals]) @ added.T).T  # in one pass over `added`
        crossed = products[:, :-1]
        scores = products[:, -1]
        regressions = np.linalg.lstsq(weighted_x @ self.x.T, np.nan_to_num(crossed).T)[0].T
        squares = np.einsum("fi,fi,i->f", added, added, curvatures)
        information = squares - (crossed * regressions).sum(axis=1)
        slopes = np.nan_to_num(scores / information)
        slopes = slopes.clip(-_GREATEST_FIRST_SLOPE, _GREATEST_FIRST_SLOPE)[:, None]
        return np.hstack([self.theta - slopes * regressions, slopes])


def _sum_and_count(values: Array) -> tuple[Array, Array]:
    """Return the sum and the number of the values that are not missing, for each column of
    `values`, shape (columns, rows). Only a column whose plain sum is NaN is searched for them."""
    totals = values.sum(axis=1)
    counts = np.full(len(values), values.shape[1])
    incomplete = np.isnan(totals)
    totals[incomplete] = np.nansum(values[incomplete], axis=1)
    counts[incomplete] -= np.isnan(values[incomplete]).sum(axis=1)
    return totals, counts
