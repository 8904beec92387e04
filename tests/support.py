"""Seeded data, and references that share no code with logitkit."""

import tempfile
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from scipy.special import expit, log_softmax

import logitkit

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"

# Any other FitWarning fails a test.
may_separate = pytest.mark.filterwarnings("ignore:No finite maximum-likelihood")
may_skip_rows = pytest.mark.filterwarnings(r"ignore:[\d,]+ rows? (not scored|scored, with a note)")
may_stop_short = pytest.mark.filterwarnings("ignore:Gradient descent did not converge")


def outcomes(rng, log_odds):
    return (rng.random(len(log_odds)) < expit(log_odds)).astype(int)


def numbers(seed=0, rows=300, columns=3, classes=2):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    slopes = rng.normal(0, 1 / np.sqrt(columns), (columns, classes))
    return x, (x @ slopes + rng.gumbel(size=(rows, classes))).argmax(axis=1)


def study(seed=0, rows=500):
    """A column of every kind. `y` has two classes, `kind` three, and `grade` four in order."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=rows),
            "b": rng.uniform(1, 9, rows),
            "flag": rng.integers(2, size=rows),
            "g": rng.choice(["low", "mid", "top"], rows),
            "h": rng.choice(list("pqrstuv"), rows),
            "site": rng.integers(35, size=rows),
            "w": rng.integers(1, 4, rows),
            "shift": rng.normal(0, 0.4, rows),
        }
    )
    z = (0.8 * frame.a - 0.2 * frame.b + 0.7 * frame.flag + 0.6 * (frame.g == "top")).to_numpy()
    frame["y"] = outcomes(rng, z + 0.4)
    frame["kind"] = (np.outer(z, [0, 1, -0.6]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    frame["grade"] = np.digitize(z + rng.logistic(size=rows), [-1.5, -0.3, 1])
    return frame


HOSTILE = (
    study()
    .rename(columns={"a": "$\\bad{$", "g": "_<script>"})
    .replace("mid", "</td></script><img src=x>$^$")
)


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


def column(fit, name, table="coefficients"):
    return np.array([row[name] for row in fit.to_dict()[table]], float)


def close(actual, desired, rtol=1e-7, atol=0.0):
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol)


def refused(words, *arguments, call=logitkit.fit, **keywords):
    with pytest.raises(logitkit.InputError) as caught:
        call(*arguments, **keywords)
    for word in [words] if isinstance(words, str) else words:
        assert word in str(caught.value)


def open_session(model):
    return pytest.importorskip("onnxruntime").InferenceSession(model.to_onnx())


def exact(rows, y, start):
    """Estimates and standard errors, by Newton's method in 80 digits. `rows` has the ones."""
    with mpmath.workdps(80):
        x, b = mpmath.matrix([list(row) for row in rows]), mpmath.matrix(list(start))
        for _ in range(5):
            p = [1 / (1 + mpmath.exp(-z)) for z in x * b]
            weighted = mpmath.matrix([[v * q * (1 - q) for v in x[i, :]] for i, q in enumerate(p)])
            inverse = (x.T * weighted) ** -1
            step = inverse * (x.T * mpmath.matrix([int(t) - q for t, q in zip(y, p, strict=True)]))
            b += step
        assert all(abs(s) <= 1e-30 * abs(v) for s, v in zip(step, b, strict=True))
        errors = [mpmath.sqrt(inverse[j, j]) for j in range(len(b))]
        return np.array(list(b), float), np.array(errors, float)


def log_likelihood(b, x, y, firth=False):
    """For any number of classes, with Firth's term from the information written out in full."""
    b = np.reshape(b, (-1, x.shape[1]))
    logs = log_softmax(np.column_stack([np.zeros(len(x)), x @ b.T]), axis=1)
    total = logs[np.arange(len(y)), y].sum()
    if not firth:
        return total
    p = np.exp(logs[:, 1:])
    among = np.einsum("ic,cd->icd", p, np.eye(len(b))) - np.einsum("ic,id->icd", p, p)
    information = np.einsum("icd,ij,ik->cjdk", among, x, x).reshape(b.size, b.size)
    return total + np.linalg.slogdet(information)[1] / 2


def slopes_of(function, at, step=1e-5):
    """Central differences, with the point's coordinates on the last axis."""
    moves = np.eye(len(at)) * step
    return np.stack([(function(at + m) - function(at - m)) / (2 * step) for m in moves], axis=-1)


def glm(formula, data, fit=None, **keywords):
    """statsmodels' fit of the column y."""
    x = model_matrix(formula, data).to_numpy(float)
    return sm.GLM(data.y, x, sm.families.Binomial(), **keywords).fit(tol=1e-13, **fit or {})


def render_page(fit):
    """Return the text of a fit's report."""
    with tempfile.TemporaryDirectory() as folder:
        fit.save_report(Path(folder, "report.html"))
        return Path(folder, "report.html").read_text("utf-8")
