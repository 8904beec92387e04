"""The bias-reduced sandwich (CR2, or HC2 for rows) and its degrees of freedom.

A *unit* is what the sandwich takes as independent: a cluster, a matched set, a group or a row. At
the estimate, a unit's score is too small, because the unit has pulled the fit towards itself.

Everything here is *whitened*, that is, in coordinates in which the total information is the
identity. There, a unit whose own information is H has its score multiplied by A = (I − H)^(−1/2)
(Bell and McCaffrey, 2002). The eigenvalues of H are the unit's leverages. A is worked out for each
unit with much leverage, and the many that have little share one factor.
"""

import zlib
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.covariance.design import SamplingDesign
from logitkit.engine.likelihoods.likelihood import Likelihood, OfBlock
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Explicit, Matrix
from logitkit.engine.responses.response import Response, Sums, compute_log_odds

_FEW_UNITS = 200  # up to which every one is adjusted
_SLIGHT_LEVERAGE = 0.02  # which needs no adjustment of its own
_MOST_UNITS = 500  # that are adjusted
_MOST_CELLS = 5e6  # of the adjusted units' information matrices together
_FULL_LEVERAGE = 1 - 1e-6  # from which a unit is fitted exactly, so that its score is 0
_MOST_SHARED_LEVERAGE = 0.5  # so that the shared factor at most doubles a variance
_WORKING_CELLS = 2**21  # of an array that is made on the way to degrees of freedom


class _OtherUnits(NamedTuple):
    """The units that have too little leverage to be adjusted one by one."""

    score_variance: Array  # under the model, of them all together; (parameters, parameters)
    inflation: float  # the factor that their part of the sandwich is multiplied by
    concentration: float  # they count as 1 / concentration equal units


@dataclass(frozen=True)
class Leverage:
    """The adjustment of each unit with much leverage. Ω is a score's variance under the model."""

    keys: Array  # (units,)
    copies: Array  # (units,): how many identical units each stands for
    scores: Array  # (units, parameters), not whitened
    adjusted_scores: Array  # the same, after the adjustment
    bread: Array  # (parameters, parameters): the root of the inverse information, which whitens
    axes: Array  # (units, parameters, rank): the eigenvectors of H
    leverages: Array  # (units, rank): the eigenvalues of H
    factors: Array  # (units, rank): the eigenvalues of A
    # Under sampling weights, each unit's Ω on its own axes, (units, rank, rank). Otherwise Ω is H.
    score_variances: Array | None
    total_score_variance: Array  # (parameters, parameters): Ω for all the units together
    others: _OtherUnits
    # (units, units): the matrix that takes each cluster's distance from its stratum's mean.
    centring: Array | None = None

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        theta: Array,
        bread: Array,
        design: SamplingDesign,
        model_variance: Array | None,
    ) -> "Leverage":
        """Return the adjustments at `theta`. `bread` is the root of the inverse information, and
        `model_variance` the total score's variance if each row's weight is a sampling weight."""
        size, is_weighted = len(theta), model_variance is not None
        units = _choose_units(likelihood, theta, bread, design)
        of_unit = likelihood.bind_sums(theta, hessian=True, expected=False)
        sums = likelihood.blocks.reduce(
            partial(_sum_units, of_unit, design, units.keys, is_weighted)
        )
        most_rows = int(np.ceil(units.rows.max(initial=1)))
        rank = min(most_rows * likelihood.response.predictors + likelihood.ancillary, size)
        scores = np.zeros((len(units.keys), size))
        leverages = np.zeros((len(units.keys), rank))
        axes = np.zeros((len(units.keys), size, rank))
        variances = np.zeros((len(units.keys), rank, rank)) if is_weighted else None
        for k, (key, copies) in enumerate(zip(units.keys.tolist(), units.copies, strict=True)):
            score, information, variance = sums.pop(key)
            scores[k] = likelihood.restrict(score) / copies
            leverages[k], axes[k] = _decompose(likelihood.restrict(information), bread, rank)
            if variances is not None:
                unwhitened = bread.T @ axes[k]
                variances[k] = unwhitened.T @ likelihood.restrict(variance) @ unwhitened / copies
        leverages /= units.copies[:, None]
        factors = (leverages < _FULL_LEVERAGE) / np.sqrt(1 - leverages.clip(0, _FULL_LEVERAGE))
        on_axes = np.einsum("gpr,gp->gr", axes, scores @ bread.T)
        adjusted = np.einsum("gpr,gr->gp", axes, factors * on_axes)
        total = np.eye(size) if model_variance is None else bread @ model_variance @ bread.T
        return cls(
            keys=units.keys,
            copies=units.copies,
            scores=scores,
            adjusted_scores=np.linalg.solve(bread, adjusted.T).T,
            bread=bread,
            axes=axes,
            leverages=leverages,
            factors=factors,
            score_variances=variances,
            total_score_variance=total,
            others=_describe_others(units, axes, leverages, variances, total),
        )

    def for_averages(self) -> "Leverage":
        """Return the same rule, which serves means over the rows as it does coefficients."""
        return self

    def compute_df(self, functions: Array) -> float:
        """Return the degrees of freedom of the covariance of some linear functions, (functions,
        parameters): Satterthwaite's for one, and Pustejovsky and Tipton's (2018) for several."""
        directions = np.linalg.qr(self.bread @ functions.T)[0]
        return float(self._match_moments(directions, len(functions))[0])

    def compute_each_df(self, functions: Array) -> Array:
        """Return Satterthwaite's degrees of freedom for each function on its own."""
        directions = self.bread @ functions.T
        directions /= np.linalg.norm(directions, axis=0)
        step = max(_WORKING_CELLS // max(len(self.keys) * len(self.bread), 1), 1)
        runs = (directions[:, start : start + step] for start in range(0, len(functions), step))
        return np.concatenate([self._match_moments(run, 1) for run in runs])

    def _match_moments(self, directions: Array, count: int) -> Array:
        """Return the degrees of freedom of the Wishart distribution that has the mean and the total
        variance of the sandwich, for each run of `count` of these whitened directions."""
        left, right, within = self._factor_covariances(directions, count)
        by_set = directions.T.reshape(-1, count, len(directions))
        of_others = by_set @ self.others.score_variance @ by_set.swapaxes(1, 2)
        return np.array(
            [
                self._solve_for_df(*parts)
                for parts in zip(left, right, within, of_others, strict=True)
            ]
        )

    def _factor_covariances(self, directions: Array, count: int) -> tuple[Array, Array, Array]:
        """Return `left`, `right` and `within`, each of shape (sets, units, count, any).

        Along one set of directions, the adjusted scores of the units g and h have the covariance
        left[g] right[h]ᵀ, with within[g] added if they are the same unit.
        """

        def by_set(values: Array) -> Array:
            """From (units, any, directions) to (sets, units, count, any)."""
            split = values.reshape(*values.shape[:2], directions.shape[1] // count, count)
            return np.ascontiguousarray(split.transpose(2, 0, 3, 1))

        adjusted = self.factors[..., None] * (self.axes.swapaxes(1, 2) @ directions)
        times_information = self.leverages[..., None] * adjusted
        left = by_set(self.axes @ times_information)
        if self.score_variances is None:
            times_variance, right = times_information, -left
        else:
            times_variance = self.score_variances @ adjusted
            spread = by_set(self.axes @ times_variance)
            right = np.concatenate([left @ self.total_score_variance - spread, -left], axis=-1)
            left = np.concatenate([left, spread], axis=-1)
        return left, right, by_set(adjusted) @ by_set(times_variance).swapaxes(2, 3)

    def _solve_for_df(self, left: Array, right: Array, within: Array, of_others: Array) -> float:
        """Return the degrees of freedom for one set of directions, given its factors."""
        count, copies, centring = len(of_others), self.copies, self.centring
        shares = copies
        if centring is not None:
            left, right = np.tensordot(centring, left, 1), np.tensordot(centring, right, 1)
            shares = (centring**2).sum(axis=0)
        crossed = left @ right.swapaxes(1, 2)
        mean = np.tensordot(shares, within, 1) + np.tensordot(copies, crossed, 1) + of_others
        sizes, axes = np.linalg.eigh((mean + mean.T) / 2)
        if not sizes[0] > 1e-10 * sizes[-1] > 0:
            return float(count)
        # Standardise the directions, so that the sandwich's mean is the identity.
        scaling = (axes / np.sqrt(sizes)).T
        left, right = (
            np.einsum("st,gtp->gsp", scaling, left),
            np.einsum("st,gtp->gsp", scaling, right),
        )
        within, crossed, of_others = (
            scaling @ each @ scaling.T for each in (within, crossed, of_others)
        )
        variance = self.others.concentration * _sum_variances(of_others)
        if centring is None:
            variance += copies @ (_sum_variances(within + crossed) - _sum_variances(crossed))
        step = max(_WORKING_CELLS // max(len(copies) * count**2, 1), 1)
        for some in (slice(start, start + step) for start in range(0, len(copies), step)):
            by_pair = np.tensordot(left[some], right, (2, 2)).swapaxes(1, 2)
            if centring is not None:
                weighted = centring[some, :, None, None] * within
                by_pair += np.tensordot(centring, weighted, (1, 1)).swapaxes(0, 1)
            variance += copies[some] @ _sum_variances(by_pair) @ copies
        return max(float(count * (count + 1) / variance), 1.0)


def _sum_variances(covariances: Array) -> Array:
    """Return (tr C)² + tr(C²) for each matrix C along the last two axes. For normal vectors u and v
    with the cross-covariance C, it sums the covariances of the entries of uuᵀ and vvᵀ."""
    traces = np.einsum("...ss->...", covariances)
    return np.asarray(traces**2 + np.einsum("...st,...ts->...", covariances, covariances))


def _decompose(information: Array, bread: Array, rank: int) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenvectors of a unit's whitened information, of at most this
    `rank`. Its product with that many random vectors spans it (Halko and others, 2011)."""
    if rank == len(bread):
        return np.linalg.eigh(bread @ information @ bread.T)
    probes = np.random.default_rng(0).standard_normal((len(bread), rank))
    span = np.linalg.qr(bread @ (information @ (bread.T @ probes)))[0]
    unwhitened = bread.T @ span
    leverages, axes = np.linalg.eigh(unwhitened.T @ information @ unwhitened)
    return leverages, span @ axes


def _describe_others(
    units: "_Units", axes: Array, leverages: Array, variances: Array | None, total: Array
) -> _OtherUnits:
    """Return what is known of the units that are not adjusted, from what the others leave."""
    leverage_sum, sum_of_squares, squares_per_direction = units.others.tolist()
    if not leverage_sum:
        return _OtherUnits(np.zeros_like(total), inflation=1.0, concentration=0.0)
    # All the units' leverages add up to the number of parameters.
    left_over = max(len(total) - units.copies @ leverages.sum(axis=1), 0)
    typical_leverage = left_over * squares_per_direction / leverage_sum**2
    spread = axes * leverages[:, None] if variances is None else axes @ variances
    adjusted_variance = np.tensordot(units.copies[:, None, None] * spread, axes, ((0, 2), (0, 2)))
    return _OtherUnits(
        score_variance=total - adjusted_variance,
        inflation=1 / (1 - min(typical_leverage, _MOST_SHARED_LEVERAGE)),
        concentration=sum_of_squares / leverage_sum**2,
    )


class _Units(NamedTuple):
    """`leverages` is the trace of one copy's, and `rows` counts a unit's rows. Of the units that
    were left out, `others` has the sums of the leverages, of their squares, and of the squares per
    direction."""

    keys: Array
    copies: Array
    leverages: Array
    rows: Array
    others: Array

    def merge(self, *rest: "_Units") -> "_Units":
        keys, copies, leverages, rows = (
            np.concatenate([each[k] for each in (self, *rest)]) for k in range(4)
        )
        keys, first, at = np.unique(keys, return_index=True, return_inverse=True)
        leverages, rows = (np.bincount(at, each, len(keys)) for each in (leverages, rows))
        others = sum((each.others for each in rest), self.others)
        return _Units(keys, copies[first], leverages, rows, others)

    def keep_greatest(self, least: float, parameters: int) -> "_Units":
        """Return the units whose leverage is over `least`, as many as can be adjusted."""
        most = int(min(_MOST_UNITS, _MOST_CELLS / parameters**2))
        if len(self.keys) > most:
            least = max(least, np.partition(self.leverages, -most - 1)[-most - 1])
        kept = self.leverages > least
        copies, leverages, rows = (each[~kept] for each in self[1:4])
        sums = np.array([leverages, leverages**2, leverages**2 / rows.clip(1, parameters)]) @ copies
        keys, copies, leverages, rows = (each[kept] for each in self[:4])
        return _Units(keys, copies, leverages, rows, self.others + sums)


def find_unit_keys(design: SamplingDesign, block: Block[Matrix]) -> Array:
    """Return a key for each row's independent unit: its cluster, its group or its line."""
    if design.has_clusters or design.has_groups:
        return np.asarray(block.clusters if design.has_clusters else block.groups)
    return np.asarray(block.lines + (np.int64(zlib.crc32(block.place.encode()) >> 1) << 32))


def _choose_units(
    likelihood: Likelihood, theta: Array, bread: Array, design: SamplingDesign
) -> _Units:
    response, b = likelihood.unpack(theta)
    fixed = slice(b.size + len(response.thresholds))
    covariance = likelihood.pad(bread.T @ bread)[fixed, fixed]
    of_block = partial(_measure_units, response, b, covariance, design)
    if (
        not design.has_clusters and likelihood.rows > 50 * _FEW_UNITS
    ):  # so that memory stays bounded
        units = likelihood.blocks.reduce(
            lambda k: of_block(k).keep_greatest(_SLIGHT_LEVERAGE, len(theta))
        )
    else:
        units = likelihood.blocks.reduce(of_block)
    return units.keep_greatest(
        _SLIGHT_LEVERAGE if units.copies.sum() > _FEW_UNITS else -1, len(theta)
    )


def _measure_units(
    response: Response, b: Array, covariance: Array, design: SamplingDesign, block: Block[Matrix]
) -> _Units:
    leverages = response.leverages(compute_log_odds(block, b), covariance, block.x)
    leverages, ones = leverages * response.predictors, np.ones(len(block.y))
    keys, none = find_unit_keys(design, block), np.zeros(3)
    if design.has_frequency_weights and not (design.has_clusters or design.has_groups):
        return _Units(keys, block.w, leverages, ones, none).merge()
    rows = block.w if design.has_frequency_weights else ones
    return _Units(keys, ones, block.weighted(leverages), rows, none).merge()


def _sum_units(
    of_unit: OfBlock[Sums],
    design: SamplingDesign,
    keys: Array,
    weighted: bool,
    block: Block[Matrix],
) -> dict[int, tuple[Array, Array, Array]]:
    """Return the score, the information and the score's variance under the model, of this block's
    rows of each of the units."""
    by_row, found = find_unit_keys(design, block), {}
    rows = np.flatnonzero(np.isin(by_row, keys))
    rows = rows[by_row[rows].argsort(kind="stable")]
    present, starts = np.unique(by_row[rows], return_index=True)
    for key, at in zip(present.tolist(), np.split(rows, starts[1:]), strict=False):
        unit: Block[Matrix] = block.take_rows(at, Explicit(block.x.array(at)))
        _, score, information = of_unit(unit)
        variance = of_unit(replace(unit, weights=unit.w**2))[2] if weighted else information
        found[key] = score, np.asarray(information), np.asarray(variance)
    return found
