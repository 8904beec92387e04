"""What resamples and folds draw, and how they score it: groups, clusters and weighted rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss
from support import close, glm, numbers, outcomes, study

import logitkit


def estimate_optimism(metric, *arguments, **options):
    """Return the training metric less its value after the bootstrap's correction."""
    figures = logitkit.fit(*arguments, **options).to_dict()
    return figures["metrics"][metric] - figures["bootstrap"][metric]


def test_a_mixed_models_bootstrap_scores_every_group_as_new():
    """The groups' own intercepts would give an AUC near 0.9. Three parameters on 480 rows have
    little optimism, so the corrected metrics stay near those of the population average."""
    rng = np.random.default_rng(0)
    group, x = np.arange(480) // 8, rng.normal(size=480)
    data = {"x": x, "group": group, "y": outcomes(rng, 0.5 * x + rng.normal(0, 2, 60)[group])}
    figures = logitkit.fit(data, "y ~ x + (1 | group)", bootstrap=8).to_dict()
    assert figures["metrics"]["auc"] < 0.65
    for name in ("auc", "log_loss", "brier"):
        close(figures["bootstrap"][name], figures["metrics"][name], 0, atol=0.03)


def test_copies_within_a_cluster_do_not_lessen_the_optimism():
    """The optimism of the log-loss is about parameters / independent units, as in the AIC."""
    x, y = numbers(0, 200, 9)
    cluster = np.arange(200).repeat(5)
    optimism = estimate_optimism(
        "log_loss", x[cluster], y=y[cluster], cluster=cluster, bootstrap=300
    )
    assert optimism == pytest.approx(-10 / 200, rel=0.3)


def test_a_table_of_counts_has_the_optimism_of_its_rows():
    """The two draw different resamples, so they agree only to within Monte Carlo error."""
    rng = np.random.default_rng(0)
    level = rng.integers(10, size=600)
    rows = pd.DataFrame({"g": level, "y": outcomes(rng, np.where(level % 2, 1, -1))})
    counts = rows.value_counts().rename("n").reset_index()
    close(
        estimate_optimism("auc", counts, "y ~ C(g)", frequency_weights="n", bootstrap=300),
        estimate_optimism("auc", rows, "y ~ C(g)", bootstrap=300),
        0,
        atol=0.006,
    )


def test_cross_validated_metrics_use_the_sampling_weights():
    """Five clusters make five folds, so statsmodels can be given the same ones."""
    frame, p = study(1, 200).assign(site=lambda f: f.site % 5), np.empty(200)
    fit = logitkit.fit(frame, "y ~ a", sampling_weights="w", cluster="site", cv=5)
    for site, held in frame.groupby("site"):
        rest = frame[frame.site != site]
        intercept, slope = glm("a", rest, freq_weights=rest.w).params
        p[held.index] = expit(intercept + slope * held.a)
    close(fit.to_dict()["cv"]["log_loss"], log_loss(frame.y, p, sample_weight=frame.w), 1e-6)


def test_a_strengths_standard_error_weights_each_fold_by_its_size():
    """As glmnet's does. Ten clusters of unequal sizes make ten folds."""
    sizes = 5 + 4 * np.arange(10)
    (x, y), cluster = numbers(3, sizes.sum()), np.arange(10).repeat(sizes)
    tried = logitkit.fit(x, y=y, cluster=cluster, penalty="l2").to_dict()["penalty"]["strengths"]
    candidate, losses = tried[len(tried) // 2], []
    for held in np.arange(10)[:, None] == cluster:
        fit = logitkit.fit(x[~held], y=y[~held], penalty="l2", strength=candidate["strength"])
        p = expit(fit.estimates[0] + x[held] @ fit.estimates[1:])
        losses.append(log_loss(y[held], p, labels=[0, 1]))
    mean = np.average(losses, weights=sizes)
    se = np.sqrt(np.average((losses - mean) ** 2, weights=sizes) / 9)
    close([candidate["log_loss"], candidate["se"]], [mean, se], 1e-4)
