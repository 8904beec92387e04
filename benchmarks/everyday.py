"""The drop-in estimator beside scikit-learn's, on embeddings, wide data and text.

    python benchmarks/everyday.py [--seed N] [PROBLEM ...]

scikit-learn is timed as it comes, and again at the loosest tolerance that brings its objective
within 1e-6 of the optimum's. Each time is its fastest solver's, on one thread or on all.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import workloads
from harness import best, duration, heading, row, timed
from scipy.special import log_softmax
from sklearn import linear_model
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from threadpoolctl import threadpool_limits

from logitkit.sklearn import LogisticRegression


def digits(_):
    x, y = load_digits(return_X_y=True)
    return x / 16, y


def topics(classes, rows, vocabulary, seed):
    texts, y = workloads.documents([1 / classes] * classes, rows, 120, vocabulary, 0.04, seed)
    return TfidfVectorizer().fit_transform(texts), y


def messages(vectorizer, seed):
    texts, y = workloads.documents([0.87, 0.13], 5_500, 15, 12_000, 0.3, seed)
    return vectorizer.fit_transform(texts), y


SMOOTH, PAIRS = ["newton-cg", "lbfgs"], partial(messages, TfidfVectorizer(ngram_range=(1, 2)))
PROBLEMS = {  # how to make it, C, l1_ratio, and the solvers that stand a chance
    "embeddings-2": (partial(workloads.embeddings, 10_000, 768, 2), 1, 0, SMOOTH),
    "embeddings-30": (partial(workloads.embeddings, 5_000, 384, 30), 1, 0, SMOOTH),
    "digits": (digits, 1, 0, SMOOTH),
    "genes": (workloads.genes, 1, 0, SMOOTH),
    "genes-lasso": (workloads.genes, 1, 1, ["liblinear"]),
    "topics-2": (partial(topics, 2, 20_000, 50_000), 1, 0, [*SMOOTH, "liblinear"]),
    "topics-20": (partial(topics, 20, 11_000, 30_000), 1, 0, [*SMOOTH, "saga"]),
    "messages": (PAIRS, 1, 0, ["liblinear", *SMOOTH]),
    "messages-lasso": (PAIRS, 10, 1, ["liblinear"]),
    "messages-hashed": (partial(messages, HashingVectorizer()), 1, 0, ["liblinear"]),
}


def cost(model, x, y):
    b, z = np.float64(model.coef_), x @ np.float64(model.coef_).T + model.intercept_
    z = z if len(b) > 1 else np.hstack([0 * z, z])
    size = model.l1_ratio * abs(b).sum() + (1 - model.l1_ratio) * (b * b).sum() / 2
    return size - model.C * log_softmax(z, axis=1)[np.arange(len(y)), y.astype(int)].sum()


def quickest(fit):
    """The least of several times, on one thread or all; a slow fit gets fewer."""
    first = timed(fit)[0]
    repeats = int(np.clip(0.5 / first, 1, 7))
    with threadpool_limits(1):
        alone = best(fit, repeats)
    return min(first, alone, best(fit, repeats) if first < 2 else first)


def race(name, seed):
    make, C, l1_ratio, solvers = PROBLEMS[name]
    x, y = make(seed)
    model = LogisticRegression(C=C, l1_ratio=l1_ratio).fit(x, y)
    ours, optimum = quickest(partial(model.fit, x, y)), cost(model, x, y)
    as_it_comes, exact = [], [(np.inf, "")]
    for solver in solvers:
        peer = partial(linear_model.LogisticRegression, C=C, l1_ratio=l1_ratio, solver=solver)
        as_it_comes.append((quickest(partial(peer().fit, x, y)), solver))
        # liblinear penalises the intercept, so it is held to its own optimum.
        goal = cost(peer(tol=1e-7).fit(x, y), x, y) if solver == "liblinear" else optimum
        for tol in np.logspace(-4, -10, 7):
            fit = partial(peer(tol=tol, max_iter=2_000).fit, x, y)
            seconds, found = timed(fit)
            assert cost(found, x, y) >= optimum * (1 - 1e-9)
            if cost(found, x, y) <= goal * (1 + 1e-6):
                exact.append((quickest(fit), solver))
            if exact[-1][1] == solver or seconds > 1.5 * min(exact)[0]:
                break
    peers = [min(as_it_comes), min(exact)]
    ratios = [seconds / ours for seconds, _ in peers]
    cells = (f"{r:.1f}× ({solver})" for r, (_, solver) in zip(ratios, peers, strict=True))
    row(f"`{name}`", "{:,} × {:,}".format(*x.shape), duration(ours), *cells)
    return ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    warnings.simplefilter("ignore")
    heading("Problem", "Shape", "logitkit", "Against the defaults", "At equal accuracy")
    found = [race(name, settings.seed) for name in settings.problems]
    if settings.problems == list(PROBLEMS):
        for kind, ratios in (("dense", found[:5]), ("sparse", found[5:])):
            means = np.exp(np.log(ratios).mean(axis=0))
            row(f"Geometric mean, {kind}", "", "", *(f"{mean:.1f}×" for mean in means))
