"""Seeded models with every kind of term, and awkward rows to score."""

import numpy as np
import pandas as pd
from support import study

import logitkit

ODD = 'o\'dd "name"; -- %s \\'
LABELS = ["it's", 'say "hi"', "back\\slash", "北京", "'); DROP TABLE t; --", "100%", "${env:HOME}"]
TERMS = [
    "a", "b^2 + b", f"`{ODD}`", "log(b)", "log(a + 9):flag", "spline(b, 4)", "spline(a, 3):g", "g",
    f"g*`{ODD}`", "C(w)", "C(w):a", "year + year^2", "day", "yes", "g:a:b", "C(site)",
    "I(a/flag)", "sqrt(b) + I(abs(a)^0.5 - exp(-b))", "cut(b, 3, 6.5):a", "log10(b):g",
    "I(a > 0 and not (g == 'top' or b >= 5))", "I(day < '2024-06-01') + I((a - 1)^2/2^b)",
    "spline(log2(b), 3)",
]  # fmt: skip


def rows(seed, count):
    rng, frame = np.random.default_rng(seed), study(seed, count)
    frame[ODD] = frame.h.map(dict(zip("pqrstuv", LABELS, strict=True)))
    frame["year"], frame["yes"] = rng.integers(2000, 2020, count), rng.random(count) < 0.5
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=count), "D")
    frame.loc[rng.integers(count, size=9), "g"] = "Top "
    for name in ("a", "b", "g", "w", ODD):
        frame[name] = frame[name].mask(rng.random(count) < 0.04)
    return frame


def case(seed):
    """A model, and new rows with missing values, unseen levels and extreme values."""
    rng = np.random.default_rng(seed)
    terms = " + ".join({TERMS[seed % len(TERMS)]: 0} | dict.fromkeys(rng.choice(TERMS, 3)))
    options = {
        "missing": rng.choice(["drop", "impute"]), "min_level_count": int(rng.choice([0, 60])),
        "offset": "shift" if rng.random() < 0.3 else None, "covariance": False,
    } | ({"penalty": "l1", "strength": 0.01} if rng.random() < 0.3 else {})  # fmt: skip
    target = rng.choice(["y", "kind", "grade"])
    terms += " + bins(a) + bins(h)" * (target == "y")
    terms += " + offset(log(1 + site)/9)" * (seed % 3 == 0 and not options["offset"])
    model = logitkit.fit(
        rows(seed, 450), f"{target} ~ {terms}", ordinal=target == "grade", **options
    ).model
    new = rows(seed + 1000, 450)[:80]
    new.loc[0, ["g", ODD]], new.loc[1, "w"], new.loc[2, "b"], new.loc[3, "a"] = (
        "unseen",
        7,
        -1,
        np.inf,
    )
    new.loc[4, "a"], new.loc[5, "a"], new.loc[6, "b"], new.loc[7, "g"] = 1e5, -1e5, 1e4, ""
    return model, new, model.predict_proba(new).reshape(80, -1)
