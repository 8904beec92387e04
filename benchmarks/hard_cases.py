"""Score each tool on tests/model/fitting/hard, unpenalised and otherwise at its defaults.

Where a finite estimate exists, a tool is right if every estimate is within 1% of the exact
value: a lenient bar, set for the peers' default tolerances.
With aliased columns any equivalent estimates do.
Where none exists, it is right if it says why: a warning or an error that names the cause.
"""

import json
import re
import warnings
from collections import Counter
from pathlib import Path

import glum
import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import heading, row
from sklearn.linear_model import LogisticRegression

import logitkit

HARD = Path(__file__).parent.parent / "tests" / "model" / "fitting" / "hard"
CAUSES = {
    "one_class": "one class|one unique|2 classes|separat",
    "p_greater_than_n": "rows|singular|rank|separat",
}
RIGHT, WARNED, SILENT, ABSENT = (
    "right",
    "wrong, with a warning or error",
    "silently wrong",
    "not supported",
)


def by_logitkit(x, y, weights, offset):
    fit = logitkit.fit(x, y=y, frequency_weights=weights, offset=offset)
    return fit.equation.coefficients


def by_scikit_learn(x, y, weights, offset):
    if offset is not None:
        return None
    found = LogisticRegression(C=np.inf).fit(x, y, weights)
    table = np.column_stack([found.intercept_, found.coef_])
    return table if len(table) == 1 else table[1:] - table[0]


def by_statsmodels(x, y, weights, offset):
    x = sm.add_constant(x, has_constant="add")
    if len(set(y)) > 2:
        return sm.MNLogit(y, x).fit(disp=0).params.T
    if weights is None:
        return sm.Logit(y, x, offset=offset).fit(disp=0).params
    return sm.GLM(y, x, sm.families.Binomial(), freq_weights=weights).fit().params


def by_glum(x, y, weights, offset):
    if len(set(y)) > 2:
        return None
    found = glum.GeneralizedLinearRegressor(family="binomial", alpha=0).fit(x, y, weights, offset)
    return np.append(found.intercept_, found.coef_)


def is_close(estimates, case, x, names):
    wanted = case["expect"]["coefficients"]
    exact = np.array([each["estimate"] for each in wanted.values()])
    estimates = np.ravel(estimates)
    if aliased := case["expect"]["aliased"]:
        x, kept = np.column_stack([np.ones(len(x)), x]), [n not in aliased for n in ["", *names]]
        estimates = np.linalg.lstsq(x[:, kept], x @ estimates)[0]
    return np.allclose(estimates, exact, rtol=0.01, atol=0)


def verdict(tool, case):
    table = pd.read_csv(HARD / case["args"][0], engine="pyarrow")
    y, weights, offset = (
        table.pop(n).to_numpy() if n in table else None for n in ("y", "weight", "offset")
    )
    x, estimates = table.to_numpy(float), np.nan
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            estimates = tool(x, y, weights, offset)
            said = [
                f"{w.category.__name__} {w.message}"
                for w in caught
                if not issubclass(w.category, DeprecationWarning | FutureWarning)
            ]
        except Exception as error:
            said = [repr(error), *(str(w.message) for w in caught)]
    if estimates is None:
        return ABSENT
    if case.get("expect", {}).get("method") == "mle":
        right = np.isfinite(estimates).all() and is_close(estimates, case, x, list(table))
    else:
        right = re.search(CAUSES.get(case["name"], "separat"), " ".join(said), re.IGNORECASE)
    return RIGHT if right else WARNED if said else SILENT


if __name__ == "__main__":
    tools = {
        "logitkit": by_logitkit,
        "scikit-learn": by_scikit_learn,
        "statsmodels": by_statsmodels,
        "glum": by_glum,
    }
    cases = json.loads((HARD / "cases.json").read_text())
    verdicts = {name: [verdict(tool, case) for case in cases] for name, tool in tools.items()}
    heading("Case", *tools)
    for case, *own in zip(cases, *verdicts.values(), strict=True):
        row(case["name"], *own)
    print()
    heading("Tool", RIGHT, WARNED, SILENT, ABSENT)
    for name, own in verdicts.items():
        row(name, *map(Counter(own).__getitem__, (RIGHT, WARNED, SILENT, ABSENT)))
