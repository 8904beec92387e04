"""The columns that terms make, against SciPy."""

import numpy as np
import statsmodels.api as sm
from scipy.interpolate import CubicSpline
from support import (
    close,
    may_skip_rows,
    study,
)

import logitkit

DATA = study(1)


@may_skip_rows
def test_a_spline_is_the_natural_cubic_on_its_knots():
    fit = logitkit.fit(DATA, "y ~ spline(b, 5)")
    knots = np.array(fit.equation.design.terms[0][0].knots)
    close(knots, np.quantile(DATA.b, [0.05, 0.275, 0.5, 0.725, 0.95]))
    natural = CubicSpline(knots, np.eye(5), bc_type="natural")

    def basis(x):
        inside = np.clip(x, knots[0], knots[-1])
        return natural(inside) + natural(inside, 1) * (x - inside)[:, None]

    reference = sm.GLM(DATA.y, basis(DATA.b.to_numpy()), sm.families.Binomial()).fit(tol=1e-13)
    new = np.linspace(-20, 30, 41)
    close(fit.model.predict_proba({"b": new}), reference.predict(basis(new)), 1e-6)
