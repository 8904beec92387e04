"""Separation against one big linear program, and Firth's estimate against its definition."""

import numpy as np
import pytest
from scipy.optimize import linprog
from support import (
    close,
    column,
    log_likelihood,
    may_separate,
    numbers,
    refused,
    slopes_of,
    study,
    with_ones,
)

import logitkit


def constraints(x, y):
    sides = np.eye(y.max() + 1)[:, 1:]
    pairs = [(i, c) for i in range(len(y)) for c in range(len(sides)) if c != y[i]]
    return np.array([np.kron(sides[y[i]] - sides[c], x[i]) for i, c in pairs])


def separated_pairs(a):
    """Maximise Σ min(margin, 1) with no margin negative: each that can be positive reaches 1."""
    rows, size = a.shape
    bounds = [(None, None)] * size + [(0, 1)] * rows
    found = linprog(
        np.append(np.zeros(size), -np.ones(rows)),
        np.hstack([-a, np.eye(rows)]),
        np.zeros(rows),
        bounds=bounds,
    )
    return found.x[size:] > 0.5


@pytest.mark.parametrize("batch", range(6))
@may_separate
def test_verdicts_match_a_linear_program(batch):
    kinds, with_signs = set(), 0
    for seed in range(40 * batch, 40 * batch + 40):
        rng = np.random.default_rng(seed)
        rows, size, classes = rng.integers(8, 40), rng.integers(1, 5), 2 + (seed % 3 == 0)
        x = rng.integers(-1, 3, (rows, size)) if seed % 2 else rng.normal(size=(rows, size))
        y = (x @ rng.normal(0, 2, (size, classes)) + rng.gumbel(size=(rows, classes))).argmax(
            axis=1
        )
        if len(set(y)) < classes or np.linalg.matrix_rank(with_ones(x)) <= size:
            continue
        a = constraints(with_ones(x), y)
        wanted = separated_pairs(a).reshape(rows, -1)
        fit = logitkit.fit(x, y=y, rare_classes=True, ci="wald")
        found = fit.results.separation
        kinds.add(found and found.kind)
        assert fit.converged and fit.results.method == ("firth" if wanted.any() else "mle"), seed
        if wanted.any():
            assert (found.kind == "complete", found.rows) == (
                wanted.all(),
                wanted.any(axis=1).sum(),
            ), seed
            forced = {
                (j, sign)
                for j in range(a.shape[1])
                for sign in (1, -1)
                if [
                    linprog(s * np.eye(a.shape[1])[j], -a, 0 * a[:, 0], bounds=(-1, 1)).fun < -1e-9
                    for s in (sign, -sign)
                ]
                == [False, True]
            }
            named = {
                ((int(e.of_class or 1) - 1) * (size + 1) + fit.terms.index(e.term), e.sign)
                for e in found.infinite
            }
            assert named == forced or not forced, seed
            with_signs += bool(forced)
    assert kinds == {None, "complete", "quasi-complete"} and with_signs >= 5


@pytest.mark.parametrize("classes", [2, 3])
def test_firth_maximises_the_penalised_likelihood(classes):
    x, y = numbers(4, 60, 2, classes)
    x = np.column_stack([x, np.arange(60) == 5])  # a row of leverage 1
    with pytest.warns(logitkit.FitWarning, match="x3"):
        fit = logitkit.fit(x, y=y)
    slopes = slopes_of(lambda b: log_likelihood(b, with_ones(x), y, True), fit.estimates.ravel())
    assert fit.converged and np.abs(slopes).max() < 1e-7


@may_separate
def test_firth_adds_a_half_to_each_cell_of_a_table():
    fit = logitkit.fit(
        {"x": [0, 0, 1], "y": [0, 1, 1], "n": [7, 3, 5]}, frequency_weights="n", target="y"
    )
    close(fit.estimates, [np.log(3.5 / 7.5), np.log(5.5 / 0.5) - np.log(3.5 / 7.5)])


@may_separate
def test_a_separated_reference_level_moves_all_the_others():
    frame = study().assign(y=lambda f: f.y * (f.g != "low"))
    found = logitkit.fit(frame, "y ~ a + g").to_dict()["separation"]
    assert found["rows"] == (frame.g == "low").sum()
    assert {e["term"]: e["sign"] for e in found["infinite"]} == {
        "Intercept": -1,
        "g=mid": 1,
        "g=top": 1,
    }


@may_separate
def test_ties_typed_as_decimals_far_from_zero_are_ties():
    rng = np.random.default_rng(0)
    before, gain = 5000 + rng.integers(100, size=200) / 10, rng.integers(-2, 3, 200)
    y = np.where(gain == 0, rng.integers(2, size=200), gain > 0)
    found = logitkit.fit(
        np.column_stack([before, np.round(before + 0.3 + gain / 10, 1)]), y=y
    ).results
    assert (found.separation.kind, found.separation.rows) == ("quasi-complete", (gain != 0).sum())


@pytest.mark.parametrize("events", [0, 1])
@may_separate
def test_a_few_rows_among_many_decide(events):
    x, y = numbers(5, 60_000)
    rare = np.zeros(len(y))
    rare[np.flatnonzero(y == 0)[100:106]] = rare[np.flatnonzero(y)[:events]] = 1
    found = logitkit.fit(np.column_stack([x, rare]), y=y, covariance=False).results
    assert found.converged
    assert (found.separation and (found.separation.rows, found.separation.infinite[0].term)) == (
        None if events else (6, "x4")
    )


@may_separate
def test_a_row_without_weight_hides_nothing():
    x, y, w = np.arange(10.0), [1, 0, 0, 0, 0, 1, 1, 1, 1, 1], [0] + [1] * 9
    assert logitkit.fit(x, y=y, frequency_weights=w).results.separation.kind == "complete"
    assert logitkit.fit(x, y=y).results.separation is None
    refused(["separation", "x1"], x, y=y, frequency_weights=w, on_separation="error")


@may_separate
def test_separated_terms_get_only_figures_that_are_valid():
    frame = study().assign(y=lambda f: np.maximum(f.y, f.h == "v"))
    fit = logitkit.fit(frame, "y ~ a + h")
    assert [row["interval"] for row in fit.to_dict()["coefficients"]] == ["wald"] * 7 + ["profile"]
    assert fit.summary().startswith("No finite") and "h=v *" in fit.summary()
    robust = logitkit.fit(frame, "y ~ a + h", robust=True, tests=True, effects=True)
    for name in ("se", "p"):
        assert np.isnan(column(robust, name)).tolist() == [False] * 7 + [True]
    assert np.isnan(column(robust, "p", "tests")).tolist() == [False, True]
    assert np.isnan(column(robust, "se", "effects")).tolist() == [False] + [True] * 6
    assert "falsely small" in " ".join(robust.summary().split())
