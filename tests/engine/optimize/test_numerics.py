"""Data on which double precision is easily lost, against 80-digit arithmetic; and invariances."""

import numpy as np
import pytest
from mpmath import mpf, workdps
from support import close, column, exact, numbers, outcomes, study, with_ones

import logitkit
from logitkit.engine.optimize import newton


def hard(kind, rng, rows=90):
    u, v = rng.normal(size=(2, rows))
    y = outcomes(rng, u - v / 2)
    if kind.startswith("outlier"):
        u[0], y[0] = float(kind.split()[1]), "wrong" not in kind
    if kind.startswith("overlap"):
        u[:2], y = [float(kind.split()[1]), 0], np.append([0, 1], u[2:] > 0)
        return u[:, None], y
    age = 50 + 10 * u
    return {
        "timestamp": np.column_stack([1.7e9 + 100 * u, v]),
        "units": np.column_stack([u * 1e-90, v * 1e90]),
        "nearly aliased": np.column_stack([u, u + 1e-7 * v]),
        "raw powers": np.column_stack([age**k for k in range(1, 6)]),
    }.get(kind, np.column_stack([u, v])), y


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "kind",
    ["timestamp", "units", "nearly aliased", "raw powers", "outlier 1e6", "outlier 1e12",
     "outlier 1e30", "outlier 1e9 wrong", "overlap 1e-3", "overlap 1e-9"],
)  # fmt: skip
def test_hard_data_gets_the_exact_estimates(kind, seed):
    x, y = hard(kind, np.random.default_rng(seed))
    fit = logitkit.fit(x, y=y)
    assert (fit.results.method, fit.converged, fit.results.aliased) == ("mle", True, [])
    units = np.abs(with_ones(x)).min(axis=0) if kind == "units" else 1
    estimates, errors = exact(with_ones(x) / units, y, fit.estimates * units)
    close(fit.estimates * units, estimates, 1e-6, 1e-7 * errors.min())
    close(column(fit, "se") * units, errors, 1e-5)


def test_powers_of_a_timestamp_keep_their_digits():
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(2, 100))
    t, y = 1.7e9 + np.round(1000 * u), outcomes(rng, 1 - u * u + u * v)
    fit = logitkit.fit({"t": t, "v": v, "y": y}, "y ~ t*v + t^2")
    with workdps(80):
        rows = [
            [1, mpf(a), mpf(b), mpf(a) * mpf(b), mpf(a) ** 2] for a, b in zip(t, v, strict=True)
        ]
    estimates, errors = exact(rows, y, fit.estimates)
    close(fit.estimates, estimates)
    close(column(fit, "se"), errors, 1e-6)


def test_a_huge_offset_is_no_obstacle():
    x, y = numbers()
    moved = logitkit.fit(x, y=y, offset=np.full(len(y), 900.0))
    close(moved.estimates + np.array([900, 0, 0, 0]), logitkit.fit(x, y=y).estimates, 1e-6)
    halves = logitkit.fit(x, y=y, offset=900 * np.sign(x[:, 0]))
    assert (
        halves.converged
        and abs(
            halves.model.predict_proba(
                {"x1": x[:, 0], "x2": x[:, 1], "x3": x[:, 2], "offset": 900 * np.sign(x[:, 0])}
            ).mean()
            - y.mean()
        )
        < 1e-9
    )


@pytest.mark.parametrize("rows", [200, 40_000])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_aliased_terms_go_left_to_right(dtype, rows):
    x, y = numbers(1, rows)
    a, b, c = (x * [1, 1000, 0.01] + [0, 5000, 0]).astype(dtype).T
    fit = logitkit.fit(
        np.column_stack([a, b, a + b, np.full(rows, 7, dtype), c, 3 * c, 0 * c]), y=y
    )
    assert fit.results.aliased == ["x3", "x4", "x6", "x7"]
    close(fit.estimates, logitkit.fit(np.column_stack([a, b, c]), y=y).estimates, 1e-6)


def test_an_aliased_term_leaves_its_interaction_right():
    frame = study().assign(t=lambda f: f.b + 100, twice=lambda f: 2 * f.t, u=lambda f: f.a + 50)
    fit = logitkit.fit(frame, "y ~ t + twice*u")
    by_hand = logitkit.fit(frame[["t", "u"]].assign(both=frame.twice * frame.u), y=frame.y)
    assert fit.results.aliased == ["twice"]
    close(fit.estimates, by_hand.estimates, 1e-6)
    close(column(fit, "se"), column(by_hand, "se"), 1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_equivalent_data_gives_the_equivalent_model(seed):
    rng = np.random.default_rng(seed)
    x, y = numbers(seed, 150, 3, 2 + seed % 2)
    options = [{}, {"firth": True}, {"penalty": "elasticnet", "strength": 0.01}][seed % 3]

    def fitted(x, y, at, **more):
        return logitkit.fit(x, y=y, **options, **more).model.predict_proba(at)

    p, order, copies = fitted(x, y, x), rng.permutation(150), rng.integers(0, 4, 150)
    moved = (x + rng.normal(0, 1e4, 3)) * 10 ** rng.uniform(-9, 9, 3)
    close(fitted(moved, y, moved), p, 1e-6)
    close(fitted(x[order], y[order], x), p)
    swapped = fitted(x, y.max() - y, x)
    close(1 - swapped if p.ndim == 1 else swapped[:, ::-1], p, 1e-6)
    weighted = logitkit.fit(x, y=y, frequency_weights=copies, **options)
    repeated = logitkit.fit(x.repeat(copies, 0), y=y.repeat(copies), **options)
    close(weighted.estimates, repeated.estimates, 1e-6)
    close(column(weighted, "se"), column(repeated, "se"), 1e-6)
    close(weighted.results.metrics.auc, repeated.results.metrics.auc)


def test_a_fit_that_does_not_converge_says_so_and_has_no_errors(monkeypatch):
    monkeypatch.setattr(newton, "_search_line", lambda *arguments: None)
    x, y = numbers(classes=3)
    with pytest.warns(logitkit.FitWarning, match="did not converge"):
        fit = logitkit.fit(x, y=y)
    assert not fit.converged and fit.covariance is None
    assert fit.summary().startswith("The fit did not converge")
