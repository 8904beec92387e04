"""From a formula's random terms to what each effect multiplies, and how they may covary."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from logitkit import limits
from logitkit.engine.blocks.block import Block
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.columns import Columns
from logitkit.engine.optimize.problem import Problem
from logitkit.errors import InputError, format_list, quote
from logitkit.features.multilevel.structure import Structure
from logitkit.model.formula.origins import uncentre_coefficients
from logitkit.model.formula.parser import label_slope
from logitkit.model.formula.terms import INTERCEPT, Design
from logitkit.model.groupings import Grouping
from logitkit.options.sampling import RandomTerm, Sampling


class Effect(NamedTuple):
    """`term` is the label of the fixed term that it varies. Effects of one `block` are
    correlated."""

    name: str
    term: str
    grouping: int
    block: tuple[int, int]
    loading: Array


@dataclass(frozen=True)
class RandomDesign:
    """The solver's effects multiply the centred and scaled columns `scaling`ᵀ z."""

    sampling: Sampling
    effects: list[Effect]
    scaling: Array
    structure: Structure

    @classmethod
    def of(
        cls, design: Design, problem: Problem, sampling: Sampling, counts: list[int]
    ) -> "RandomDesign":
        """Return the design, given each grouping's count of groups. A slope whose fixed term is not
        in the `design`, as in a crude fit, gives way to an intercept."""
        effects = [
            effect._replace(grouping=sampling.groupings.index(term.group))
            for k, term in enumerate(sampling.random_terms)
            for effect in _list_effects(design, term, k)
        ]
        owners = [effect.grouping for effect in effects]
        ones = np.eye(1, design.width)[0]
        effects += [
            Effect(INTERCEPT, INTERCEPT, j, (-1, j), ones)
            for j in range(len(counts))
            if j not in owners
        ]
        if max(map(owners.count, owners), default=0) > limits.EFFECTS_OF_A_GROUP:
            raise InputError(
                f"A grouping may have at most {limits.EFFECTS_OF_A_GROUP} random effects. For a "
                "category of many levels, write (1 | group) + (1 | group:category)."
            )
        effects.sort(key=lambda e: (-counts[e.grouping] * owners.count(e.grouping), e.grouping))
        blocks = [effect.block for effect in effects]
        rows, columns = np.nonzero(np.tril([[a == b for b in blocks] for a in blocks]))
        groupings = np.array([effect.grouping for effect in effects])
        structure = Structure(np.arange(len(effects)), groupings, rows, columns)
        return cls(sampling, effects, _find_scaling(effects, problem), structure)

    @property
    def loadings(self) -> Array:
        return np.array([effect.loading for effect in self.effects])

    def attach(self, block: Block[Columns]) -> Block[Columns]:
        """Return the block with its `effects`."""
        return replace(block, effects=_multiply(self.loadings, block).T @ self.scaling)

    def describe(self, j: int) -> Grouping:
        """Return one grouping, as yet without its groups."""
        own, (_, groupings, rows, columns) = self.structure.groupings == j, self.structure
        units = self.scaling.T[rows, :, None] * np.eye(len(groupings))[columns, None]
        names, none = [e.name for e in self.effects if e.grouping == j], np.empty((0, own.sum()))
        figures = self.loadings[own], units[:, own][..., own]
        return Grouping(self.sampling.groupings[j], names, *figures, [], none, none)

    def check_identified(self, problem: Problem) -> Array:
        """Return the mean of zzᵀ over the rows, for the solver's effects.

        Outcomes show the effects' covariance only through pairs of rows in one group, so each
        parameter must change those in a way of its own.
        """
        pairs, squares = problem.blocks.reduce(partial(_sum_pairs, self.structure))
        for j, columns in enumerate(self.sampling.groupings):
            own = self.structure.groupings[self.structure.rows] == j
            sizes = np.linalg.eigvalsh(pairs[own][:, own])
            if sizes[0] <= 1e-9 * sizes[-1]:
                names = format_list(e.name for e in self.effects if e.grouping == j)
                name = ":".join(columns)
                raise InputError(
                    f"The data cannot tell how the effects {names} vary between the groups of "
                    f"{quote(name)}: one repeats another, a slope's variable takes too few "
                    f"values within groups, or groups have too few rows. Start from (1 | {name})."
                )
        return np.asarray(squares / problem.counts.sum())


def _list_effects(design: Design, term: RandomTerm, place: int) -> list[Effect]:
    named, slopes = (
        [(INTERCEPT, INTERCEPT, np.eye(1, design.width)[0])] * term.intercept,
        term.slopes,
    )
    places = {label_slope(each): k for k, each in enumerate(design.terms)} if slopes else {}
    spans_ones = term.intercept
    for slope in filter(places.__contains__, slopes):
        columns, (factor, *others) = design.columns_of([places[slope]]), design.terms[places[slope]]
        loadings = _express_columns(design, columns)
        if factor.coded and factor.skip and not (others or spans_ones):  # an effect for each level
            level = factor.levels(design.variables[factor.variable])[0]
            rest, spans_ones = np.eye(1, design.width)[0] - loadings.sum(axis=0), True
            named.append((f"{factor.subject}={level}", slope, rest))
        named += [(design.names[j], slope, row) for j, row in zip(columns, loadings, strict=True)]
    return [
        Effect(name, label, 0, (place, 0 if term.correlated else k), loading)
        for k, (name, label, loading) in enumerate(named)
    ]


def _express_columns(design: Design, columns: list[int]) -> Array:
    """Return the columns as they are named, in terms of the design's own, which may be centred."""
    chosen = (np.arange(design.width)[:, None] == columns) * 1.0
    if any(number.origin for number in design.numbers):
        chosen = np.linalg.solve(uncentre_coefficients(design, np.eye(design.width)), chosen)
    return np.transpose(chosen)


def _multiply(loadings: Array, block: Block[Columns]) -> Array:
    return np.asarray(block.x.times(loadings[:, 1:]) + loadings[:, :1], float)


def _find_scaling(effects: list[Effect], problem: Problem) -> Array:
    """A slope is centred only beside an intercept that it is correlated with, as the model is then
    the same."""
    loadings, scaling = np.array([effect.loading for effect in effects]), np.eye(len(effects))
    if all(effect.name == INTERCEPT for effect in effects):
        return scaling
    means = loadings @ np.append(1, problem.moments.mean)
    intercepts = {e.block: k for k, e in enumerate(effects) if e.name == INTERCEPT}
    for k, effect in enumerate(effects):
        if intercepts.get(effect.block, k) != k:
            scaling[intercepts[effect.block], k] = -means[k]
    squares = problem.blocks.reduce(lambda b: (scaling.T @ _multiply(loadings, b)) ** 2 @ b.w)
    return np.asarray(scaling / np.sqrt(np.where(squares, squares / problem.counts.sum(), 1)))


def _sum_pairs(structure: Structure, block: Block[Columns]) -> tuple[Array, Array]:
    """Return the Gram matrix of what each entry of the covariance adds to that of two different
    rows of a group, and Σ w zzᵀ."""
    assert block.keys is not None and block.effects is not None
    z, w, (_, groupings, r, c) = block.effects, block.w, structure
    pairs = np.zeros((len(r), len(r)))
    for j in set(groupings.tolist()):
        codes, own = np.unique(block.keys[:, j], return_inverse=True)[1], groupings[r] == j
        grams = np.zeros((codes.max() + 1, z.shape[1], z.shape[1]))
        for a, b in combinations_with_replacement(np.flatnonzero(groupings == j), 2):
            grams[:, a, b] = grams[:, b, a] = np.bincount(codes, w * z[:, a] * z[:, b])
        for p in np.flatnonzero(own):
            every = grams[:, r[p], r] * grams[:, c[p], c] + grams[:, r[p], c] * grams[:, c[p], r]
            same = (w * w.clip(max=1) * z[:, r[p]] * z[:, c[p]]) @ (z[:, r] * z[:, c])
            pairs[p] = (every.sum(axis=0) - 2 * same) * own
    return pairs, z.T * w @ z
