"""Cross-validation, against fits of the folds made by hand."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from support import (
    close,
    glm,
    may_skip_rows,
    numbers,
    study,
)

import logitkit

DATA = study(1)


@may_skip_rows
def test_leave_one_out_learns_everything_inside_the_fold():
    frame = DATA[:40].assign(a=lambda f: f.a.mask(f.index % 6 == 0))
    formula, options = "y ~ a + spline(b, 3)", {"missing": "impute", "firth": True}
    p = [
        logitkit.fit(frame.drop(i), formula, **options).model.predict_proba(frame.loc[[i]])[0]
        for i in frame.index
    ]
    cv, z = (
        logitkit.fit(frame, formula, cv=40, **options).results.cv,
        np.log(np.divide(p, np.subtract(1, p))),
    )
    close(cv.brier, np.mean((p - frame.y) ** 2))
    close(cv.calibration_slope, glm("z", frame.assign(z=z)).params.iloc[1], 1e-6)
    close(cv.calibration_intercept, glm("1", frame, offset=z).params.iloc[0], 1e-6)


def test_clusters_stay_whole_in_folds():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 12))).assign(id=range(60), y=rng.integers(2, size=60))
    copies = frame.loc[frame.index.repeat(8)]
    leaky = logitkit.fit(copies.drop(columns="id"), cv=5).results.cv.log_loss
    honest = logitkit.fit(copies, cluster="id", cv=5).results.cv
    assert leaky < np.log(2) < honest.log_loss and honest.auc_ci is None
    lenient = logitkit.fit(copies.drop(columns="id"), penalty="l2").results.penalty.strength
    assert logitkit.fit(copies, cluster="id", penalty="l2").results.penalty.strength > 10 * lenient


def test_a_table_of_counts_is_cross_validated_as_its_rows_are():
    counts = DATA.groupby(["g", "flag", "y"]).size().rename("n").reset_index()
    rows = counts.loc[counts.index.repeat(counts.n)]
    short = logitkit.fit(counts, "y ~ g + flag", frequency_weights="n", penalty="l2", cv=2)
    long = logitkit.fit(rows, "y ~ g + flag", penalty="l2", cv=2)
    close(short.estimates, long.estimates, 1e-6)
    close(short.results.cv.log_loss, long.results.cv.log_loss, 1e-6)


def test_the_strength_and_its_error_come_from_the_folds_losses():
    """Ten clusters make ten folds, so scikit-learn can be given the same ones."""
    x, y = numbers(3, 200, 12)
    group = np.repeat(np.arange(10), 20)
    chosen = logitkit.fit(x, y=y, cluster=group, penalty="l2", standardize=False).results.penalty
    losses = -np.array([
        cross_val_score(
            LogisticRegression(C=1 / (180 * each.strength), solver="newton-cholesky", tol=1e-10),
            x, y, groups=group, cv=LeaveOneGroupOut(), scoring="neg_log_loss",
        )
        for each in chosen.strengths
    ])  # fmt: skip
    mean, se = losses.mean(axis=1), losses.std(axis=1, ddof=1) / np.sqrt(10)
    close([(each.log_loss, each.se) for each in chosen.strengths], np.transpose([mean, se]), 1e-5)
    within = mean <= mean.min() + se[mean.argmin()]
    wanted = [chosen.strengths[k].strength for k in (mean.argmin(), within.argmax())]
    assert [chosen.strength, chosen.strength_1se] == wanted
