"""The bias-reduced sandwich (CR2, or HC2 for rows) and its degrees of freedom.

A *unit* is what the sandwich takes as independent: a cluster, a matched set, a group or a row. At
the estimate, a unit's score is too small, because the unit has pulled the fit towards itself.

Everything here is *whitened*, that is, in coordinates in which the total information is the
identity. There, a unit whose own information is H has its score multiplied by A = (I − H)^(−1/2)
(Bell and McCaffrey, 2002). The eigenvalues of H are the unit's leverages. A is worked out for each
unit with much leverage, and the many that have little share one factor.

The degrees of freedom come from the moments of the sandwich if the model is true. Let unit g have
the score s_g at the true parameters, with the variance Ω_g, and let Ω = Σ Ω_g. At the estimate its
score is about s_g − H_g Σ s. So the adjusted scores of the units g and h have the covariance

    A_g (Ω_g [g = h] − Ω_g H_h − H_g Ω_h + H_g Ω H_h) A_h.

Without sampling weights, Ω_g is H_g and Ω is I, which leaves A_g (H_g [g = h] − H_g H_h) A_h.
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

# With up to this many units, every one is adjusted.
_FEW_UNITS = 200

# With more, a unit whose leverage is at most this needs no adjustment of its own.
_SLIGHT_LEVERAGE = 0.02

# The most units that are adjusted one by one.
_MOST_UNITS = 500

# The most entries that those units' information matrices may have together.
_MOST_CELLS = 5e6

# Past this many rows, each block drops its units of slight leverage, so that memory stays bounded.
_MANY_ROWS = 50 * _FEW_UNITS

# Along an axis with this much leverage, a unit is fitted exactly, so that its score is 0.
_FULL_LEVERAGE = 1 - 1e-6

# The cap on the leverage behind the shared factor, which therefore at most doubles a variance.
_MOST_SHARED_LEVERAGE = 0.5

# The size of an array that is made on the way to the degrees of freedom.
_WORKING_CELLS = 2**21

# A matrix is singular if its smallest eigenvalue is at most this share of its largest.
_SINGULAR_EIGENVALUE_RATIO = 1e-10


class _OtherUnits(NamedTuple):
    """The units that have too little leverage to be adjusted one by one."""

    score_variance: Array  # under the model, of them all together; (parameters, parameters)
    inflation: float  # the factor that their part of the sandwich is multiplied by
    concentration: float  # they count as 1 / concentration equal units


@dataclass(frozen=True)
class Leverage:
    """The adjustment of each unit with much leverage. The notation is the module's."""

    keys: Array  # (units,): from `find_unit_keys`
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
    others: _OtherUnits  # the units that share one factor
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
        size = len(theta)
        units = _choose_units(likelihood, theta, bread, design)
        scores, leverages, axes, variances = _decompose_units(
            likelihood, theta, bread, design, units, is_weighted=model_variance is not None
        )
        has_residual = leverages < _FULL_LEVERAGE  # the factor is 0 on the other axes
        factors = has_residual / np.sqrt(1 - leverages.clip(0, _FULL_LEVERAGE))
        # A unit's whitened score lies in the span of its axes, on which A is diagonal.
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
        chunks = _slice_into_chunks(len(functions), cells_each=len(self.keys) * len(self.bread))
        return np.concatenate([self._match_moments(directions[:, chunk], 1) for chunk in chunks])

    def _match_moments(self, directions: Array, count: int) -> Array:
        """Return the degrees of freedom of the Wishart distribution that has the mean and the total
        variance of the sandwich, for each set of `count` consecutive whitened `directions`."""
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
        left[g] right[h]ᵀ, with within[g] added if they are the same unit. This is the
        formula in the module's docstring, factored so that no matrix is formed for a pair of units.
        """

        def by_set(values: Array) -> Array:
            """From (units, any, directions) to (sets, units, count, any)."""
            split = values.reshape(*values.shape[:2], directions.shape[1] // count, count)
            return np.ascontiguousarray(split.transpose(2, 0, 3, 1))

        # For each direction c: Ac, HAc and Ω_g Ac, on the unit's own axes.
        adjusted = self.factors[..., None] * (self.axes.swapaxes(1, 2) @ directions)
        times_information = self.leverages[..., None] * adjusted
        by_information = by_set(self.axes @ times_information)
        if self.score_variances is None:
            times_variance = times_information
            left = by_information
            right = -by_information
        else:
            times_variance = self.score_variances @ adjusted
            by_variance = by_set(self.axes @ times_variance)
            by_total_variance = by_information @ self.total_score_variance
            left = np.concatenate([by_information, by_variance], axis=-1)
            right = np.concatenate([by_total_variance - by_variance, -by_information], axis=-1)
        within = by_set(adjusted) @ by_set(times_variance).swapaxes(2, 3)
        return left, right, within

    def _solve_for_df(self, left: Array, right: Array, within: Array, of_others: Array) -> float:
        """Return the degrees of freedom for one set of directions, given its factors.

        `of_others` is the mean of the other units' part of the sandwich, shape (count, count). A
        Wishart matrix of order q, with the identity for its mean and η degrees of freedom, has
        entries whose variances add up to q(q + 1) / η. That equation is solved for η.
        """
        count = len(of_others)
        within_weights = self.copies
        if self.centring is not None:
            left = np.tensordot(self.centring, left, 1)
            right = np.tensordot(self.centring, right, 1)
            within_weights = (self.centring**2).sum(axis=0)
        through_fit = left @ right.swapaxes(1, 2)  # the rest of each unit's covariance with itself
        mean = (
            np.tensordot(within_weights, within, 1)
            + np.tensordot(self.copies, through_fit, 1)
            + of_others
        )
        eigenvalues, axes = np.linalg.eigh((mean + mean.T) / 2)
        if not eigenvalues[0] > _SINGULAR_EIGENVALUE_RATIO * eigenvalues[-1] > 0:
            return float(count)
        # Standardise the directions, so that the sandwich's mean is the identity.
        scaling = (axes / np.sqrt(eigenvalues)).T
        variance = self._compute_total_variance(
            left=np.einsum("st,gtp->gsp", scaling, left),
            right=np.einsum("st,gtp->gsp", scaling, right),
            within=scaling @ within @ scaling.T,
            through_fit=scaling @ through_fit @ scaling.T,
            of_others=scaling @ of_others @ scaling.T,
        )
        return max(float(count * (count + 1) / variance), 1.0)

    def _compute_total_variance(
        self, left: Array, right: Array, within: Array, through_fit: Array, of_others: Array
    ) -> Array:
        """Return the sum of the variances of the sandwich's entries, as a scalar.

        It is the sum of `_sum_variances` over the covariances of all pairs of units.
        """
        copies, centring = self.copies, self.centring
        variance = self.others.concentration * _sum_variances(of_others)
        if centring is None:
            # The loop pairs a unit with itself as if it had no `within`, so correct for that.
            whole = _sum_variances(within + through_fit)
            variance += copies @ (whole - _sum_variances(through_fit))
        for chunk in _slice_into_chunks(len(copies), cells_each=len(copies) * len(of_others) ** 2):
            by_pair = np.tensordot(left[chunk], right, (2, 2)).swapaxes(1, 2)
            if centring is not None:  # which spreads each unit's `within` over its whole stratum
                weighted = centring[chunk, :, None, None] * within
                by_pair += np.tensordot(centring, weighted, (1, 1)).swapaxes(0, 1)
            variance += copies[chunk] @ _sum_variances(by_pair) @ copies
        return variance


def _slice_into_chunks(items: int, cells_each: int) -> list[slice]:
    """Return slices of as many items as fit in a working array, and at least one each."""
    step = max(_WORKING_CELLS // max(cells_each, 1), 1)
    return [slice(start, start + step) for start in range(0, items, step)]


def _sum_variances(covariances: Array) -> Array:
    """Return (tr C)² + tr(C²) for each matrix C along the last two axes. For normal vectors u and v
    with the cross-covariance C, it sums the covariances of the entries of uuᵀ and vvᵀ."""
    traces = np.einsum("...ss->...", covariances)
    return np.asarray(traces**2 + np.einsum("...st,...ts->...", covariances, covariances))


def _decompose_units(
    likelihood: Likelihood,
    theta: Array,
    bread: Array,
    design: SamplingDesign,
    units: "_Units",
    is_weighted: bool,
) -> tuple[Array, Array, Array, Array | None]:
    """Return the `scores`, `leverages`, `axes` and `score_variances` of `Leverage`, each for one
    copy of a unit, from one pass over the rows."""
    size = len(theta)
    sum_block = likelihood.bind_sums(theta, hessian=True, expected=False)
    sums = likelihood.blocks.reduce(partial(_sum_units, sum_block, design, units.keys, is_weighted))
    # Each row adds at most one to the rank of a unit's information for each linear predictor.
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
    return scores, leverages, axes, variances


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
    """Return what is known of the units that are not adjusted, from what the adjusted ones leave.

    They share the factor 1 / (1 − h), where h is a typical eigenvalue of their H. It is the mean of
    their leverages per direction, weighted by leverage.
    """
    leverage_sum, sum_of_squares, squares_per_direction = units.dropped_sums.tolist()
    if not leverage_sum:
        return _OtherUnits(np.zeros_like(total), inflation=1.0, concentration=0.0)
    # All the units' leverages add up to the number of parameters. The sums above are of rough
    # leverages, so they are rescaled to what is left of that number.
    left_over = max(len(total) - units.copies @ leverages.sum(axis=1), 0)
    typical_leverage = left_over * squares_per_direction / leverage_sum**2
    times_variance = axes * leverages[:, None] if variances is None else axes @ variances
    of_all_copies = units.copies[:, None, None] * times_variance
    adjusted_variance = np.tensordot(of_all_copies, axes, ((0, 2), (0, 2)))
    return _OtherUnits(
        score_variance=total - adjusted_variance,
        inflation=1 / (1 - min(typical_leverage, _MOST_SHARED_LEVERAGE)),
        concentration=sum_of_squares / leverage_sum**2,
    )


class _Units(NamedTuple):
    """The units that are candidates for adjustment, with a rough leverage for each.

    Attributes:
        keys: Each unit's key, shape (units,).
        copies: How many identical units each stands for, shape (units,).
        leverages: The sum of the rows' leverages in one copy, which stands for tr H, (units,).
        rows: The number of rows in one copy, shape (units,).
        dropped_sums: Three sums over the units that were dropped: of their leverages, of the
            squares, and of the squares divided by the number of directions that a unit spans.
    """

    keys: Array
    copies: Array
    leverages: Array
    rows: Array
    dropped_sums: Array

    def merge(self, *others: "_Units") -> "_Units":
        """Return all these units, with the entries that have the same key added up."""
        parts = (self, *others)
        all_keys = np.concatenate([part.keys for part in parts])
        copies = np.concatenate([part.copies for part in parts])
        leverages = np.concatenate([part.leverages for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        keys, first, unit_of_entry = np.unique(all_keys, return_index=True, return_inverse=True)
        return _Units(
            keys=keys,
            copies=copies[first],
            leverages=np.bincount(unit_of_entry, leverages, len(keys)),
            rows=np.bincount(unit_of_entry, rows, len(keys)),
            dropped_sums=sum((part.dropped_sums for part in others), self.dropped_sums),
        )

    def keep_greatest(self, least: float, parameters: int) -> "_Units":
        """Return the units whose leverage is over `least`, as many as can be adjusted."""
        most = int(min(_MOST_UNITS, _MOST_CELLS / parameters**2))
        if len(self.keys) > most:
            first_left_out = np.partition(self.leverages, -most - 1)[-most - 1]
            least = max(least, first_left_out)
        kept = self.leverages > least
        dropped = self.leverages[~kept]
        directions = self.rows[~kept].clip(1, parameters)
        sums = np.array([dropped, dropped**2, dropped**2 / directions]) @ self.copies[~kept]
        return _Units(
            keys=self.keys[kept],
            copies=self.copies[kept],
            leverages=self.leverages[kept],
            rows=self.rows[kept],
            dropped_sums=self.dropped_sums + sums,
        )


def find_unit_keys(design: SamplingDesign, block: Block[Matrix]) -> Array:
    """Return a key for each row's independent unit: its cluster, its group or its line."""
    if design.has_clusters or design.has_groups:
        return np.asarray(block.clusters if design.has_clusters else block.groups)
    # Lines of different files must differ, so a 31-bit hash of the file's name fills the top half.
    place_hash = np.int64(zlib.crc32(block.place.encode()) >> 1)
    return np.asarray(block.lines + (place_hash << 32))


def _choose_units(
    likelihood: Likelihood, theta: Array, bread: Array, design: SamplingDesign
) -> _Units:
    """Return the units that are to be adjusted one by one."""
    response, b = likelihood.unpack(theta)
    without_random_effects = slice(b.size + len(response.thresholds))
    covariance = likelihood.pad(bread.T @ bread)[without_random_effects, without_random_effects]
    # A cluster may span blocks, so its leverage is not known until they have all been merged.
    drops_early = not design.has_clusters and likelihood.rows > _MANY_ROWS

    def measure(block: Block[Matrix]) -> _Units:
        units = _measure_units(response, b, covariance, design, block)
        return units.keep_greatest(_SLIGHT_LEVERAGE, len(theta)) if drops_early else units

    units = likelihood.blocks.reduce(measure)
    least = _SLIGHT_LEVERAGE if units.copies.sum() > _FEW_UNITS else -1  # which keeps them all
    return units.keep_greatest(least, len(theta))


def _measure_units(
    response: Response, b: Array, covariance: Array, design: SamplingDesign, block: Block[Matrix]
) -> _Units:
    """Return the block's units, with the sums of their rows' leverages.

    A frequency weight counts copies of the unit if the row is a unit itself. Otherwise it counts
    rows within the unit.
    """
    mean_leverages = response.leverages(compute_log_odds(block, b), covariance, block.x)
    leverages = mean_leverages * response.predictors
    copies = rows = np.ones(len(block.y))
    if design.has_frequency_weights and not (design.has_clusters or design.has_groups):
        copies = block.w
    else:
        leverages = block.weighted(leverages)
        if design.has_frequency_weights:
            rows = block.w
    keys = find_unit_keys(design, block)
    return _Units(keys, copies, leverages, rows, dropped_sums=np.zeros(3)).merge()


def _sum_units(
    sum_block: OfBlock[Sums],
    design: SamplingDesign,
    keys: Array,
    is_weighted: bool,
    block: Block[Matrix],
) -> dict[int, tuple[Array, Array, Array]]:
    """Return, for each of the `keys` in this block, the sums over that unit's rows: the score, the
    information, and the score's variance under the model.

    Under sampling weights that variance is the information with the weights squared.
    """
    row_keys = find_unit_keys(design, block)
    rows = np.flatnonzero(np.isin(row_keys, keys))
    rows = rows[row_keys[rows].argsort(kind="stable")]
    present, starts = np.unique(row_keys[rows], return_index=True)
    sums = {}
    for key, unit_rows in zip(present.tolist(), np.split(rows, starts[1:]), strict=False):
        unit: Block[Matrix] = block.take_rows(unit_rows, Explicit(block.x.array(unit_rows)))
        _, score, information = sum_block(unit)
        variance = sum_block(replace(unit, weights=unit.w**2))[2] if is_weighted else information
        sums[key] = score, np.asarray(information), np.asarray(variance)
    return sums
