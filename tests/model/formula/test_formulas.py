"""Formulas and levels, against formulaic."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from support import close, column, study, with_ones

import logitkit

DATA = study()


def glm(y, x, **keywords):
    return sm.GLM(y, x, sm.families.Binomial(), **keywords).fit(tol=1e-13)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("a + g + h", None),
        ("a*g + C(flag)", None),
        ("g*h", None),
        ("g + a:g", None),
        ("h*b - 1", None),
        ("0 + g + h", None),
        ("(a + b + flag)^2", "(a + b + flag)**2"),
        ("a*b*g - a:b:g", None),
        ("b + b^2 + I(b**3) + log(b):a", "b + I(b**2) + I(b**3) + log(b):a"),
        ("I(a*b^2) + log(a + 10)", "I(a*b**2) + log(a + 10)"),
        ("1", None),
    ],
)
def test_formulas_span_what_formulaic_builds(ours, theirs):
    x = model_matrix(theirs or ours, DATA).to_numpy(float)
    fit, reference = logitkit.fit(DATA, f"y ~ {ours}"), glm(DATA.y, x)
    assert len(fit.terms) == x.shape[1]
    close(fit.model.predict_proba(DATA), reference.predict())
    close(np.sort(fit.estimates), np.sort(reference.params), 1e-6)


def test_terms_are_named_in_formula_order():
    fit = logitkit.fit(DATA.rename(columns={"b": "b (kg)"}), "y ~ g:flag + a^2:`b (kg)` + flag + g")
    wanted = ["Intercept", "g=mid:flag", "g=top:flag", "a^2:b (kg)", "flag", "g=mid", "g=top"]
    assert fit.terms == wanted
    wanted = ["Intercept", "a", "b", "a^2", "a:b", "b^2"]
    assert logitkit.fit(DATA[["a", "b", "y"]], degree=2).terms == wanted


def test_a_dot_leaves_out_columns_with_roles():
    fit = logitkit.fit(
        DATA[["a", "w", "y", "b", "shift"]], "y ~ . - b", frequency_weights="w", offset="shift"
    )
    reference = glm(DATA.y, with_ones(DATA.a), freq_weights=DATA.w, offset=DATA["shift"])
    close(fit.estimates, reference.params)
    close(column(fit, "se"), reference.bse, 1e-6)


def test_order_of_levels_and_classes():
    frame = DATA.assign(
        code=DATA.g.map({"low": 10, "mid": 9, "top": 2}), word=DATA.g.replace("mid", "Mid")
    )
    assert logitkit.fit(frame, "y ~ C(code)").terms[1:] == ["code=9", "code=10"]
    assert logitkit.fit(frame, "y ~ word").terms[1:] == ["word=Mid", "word=top"]
    assert logitkit.fit(frame, "y ~ g", reference={"g": "top"}).terms[1:] == ["g=low", "g=mid"]
    frame["g"] = pd.Categorical(frame.g, ["unused", "top", "mid", "low"])
    assert logitkit.fit(frame, "y ~ g").terms[1:] == ["g=mid", "g=low"]
    assert logitkit.fit(frame, "kind ~ a", reference="kind=2").classes == ["2", "0", "1"]
    one = logitkit.fit(frame, "kind ~ a", positive=1)
    close(one.estimates, glm(DATA.kind == 1, with_ones(DATA.a)).params)
