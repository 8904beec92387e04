"""logitkit beside its peers, in one run, at the same accuracy.

    python benchmarks/speed.py [--adelie PYTHON] [--rscript RSCRIPT] [PROBLEM ...]

Each peer's solvers are tried at ever tighter tolerances until they reach the accuracy. The fastest
is then timed with one thread and with all, in turns with logitkit, and the best times are kept.
"""

import argparse
import json
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import glum
import numpy as np
import pandas as pd
import statsmodels.api as sm
import workloads
from harness import COMMAND, best, duration, extra_memory, heading, process, row, timed, write_csv
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import logitkit
from logitkit.engine.blocks.memory import count_cores
from logitkit.textbook import gradient_descent, map_features


def scikit_learn(solver, x, y, tolerance, C=np.inf):
    found = LogisticRegression(C=C, solver=solver, tol=tolerance, max_iter=2_000).fit(x, y)
    table = np.column_stack([found.intercept_, found.coef_])
    return table[0] if len(table) == 1 else table[1:] - table[0]


def by_glum(solver, x, y, tolerance, alpha=0):
    found = glum.GeneralizedLinearRegressor(
        family="binomial", alpha=alpha, l1_ratio=0, solver=solver, gradient_tol=tolerance,
        max_iter=2_000, drop_first=True,
    ).fit(x, y)  # fmt: skip
    return np.append(found.intercept_, found.coef_)


def peers(x, y, solvers, **penalty):
    """The first also gives the reference, at a tolerance of 1e-13."""
    fitters = {"scikit-learn": scikit_learn, "glum": by_glum}
    own = {"scikit-learn": penalty, "glum": {"alpha": 1 / len(y)} if penalty else {}}
    return {
        name: partial(fitters[name.split()[0]], name.split()[1], x, y, **own[name.split()[0]])
        for name in solvers
    }


def error(estimates, exact):
    return np.abs(estimates - exact).max() / np.abs(exact).max()


def fastest(contenders, exact, accuracy):
    """The name and the call of the quickest peer that reaches the accuracy."""
    leader = (np.inf, "", None)
    for name, fit in contenders.items():
        for tolerance in 10.0 ** -np.arange(4, 13):
            seconds, estimates = timed(partial(fit, tolerance))
            if error(estimates, exact) <= accuracy:
                with threadpool_limits(1):
                    seconds = min(seconds, best(partial(fit, tolerance), 1))
                entry = (seconds, f"{name}, tol {tolerance:.0e}", partial(fit, tolerance))
                leader = min(leader, entry, key=lambda each: each[0])
                break
            if seconds > 3 * leader[0]:
                break
    return leader[1:]


def in_turns(ours, peer, rounds=3):
    """Best times, with all threads and with one. Taking turns shares out a machine's moods."""
    times = []
    for _ in range(rounds):
        with threadpool_limits(1):
            alone = best(peer, 1)
        times.append([best(ours, 3), best(partial(ours, threads=1), 2), best(peer, 1), alone])
    ours_all, ours_one, *theirs = np.min(times, axis=0)
    return ours_all, ours_one, min(theirs)


def report(name, peer, theirs, ours, alone=None, read=None, memory=None):
    extras = [
        alone and duration(alone),
        read and f"{ours / read:.0f}",
        memory and f"{memory / 1e6:.0f} MB",
    ]
    row(
        name,
        peer,
        duration(theirs),
        duration(ours),
        f"{theirs / ours:.1f}×",
        *(e or "" for e in extras),
    )


def one_read(x):
    x = x.select_dtypes(float).to_numpy() if isinstance(x, pd.DataFrame) else x
    return best(partial(x.__matmul__, np.ones(x.shape[1])))


def race(name, x, y, contenders, accuracy=1e-6, also_covariance=False, **options):
    exact = next(iter(contenders.values()))(1e-13)
    peer, fit = fastest(contenders, exact, accuracy)
    for covariance in [False] + [True] * also_covariance:
        ours = partial(logitkit.fit, x, y=y, covariance=covariance, **options)
        assert error(ours().estimates, exact) <= accuracy
        both, alone, theirs = in_turns(ours, fit)
        label = name + ", with covariance" * covariance
        report(label, peer, theirs, both, alone, one_read(x), extra_memory(ours))


DENSE = [
    "scikit-learn newton-cholesky",
    "glum irls-ls",
    "scikit-learn lbfgs",
    "scikit-learn newton-cg",
    "glum lbfgs",
]


def tall(_):
    x, y = workloads.tall()
    race("`tall`", x, y, peers(x, y, DENSE), also_covariance=True)


def rare(_):
    x, y = workloads.sorted_and_rare()
    race("`tall`, sorted, a rare column", x, y, peers(x, y, DENSE))


def wide(_):
    x, y = workloads.wide()
    race("`wide`", x, y, peers(x, y, DENSE))


def multinomial(_):
    x, y = workloads.multinomial()
    race("`multinomial`", x, y, peers(x, y, [name for name in DENSE if "glum" not in name]))


def categorical(_):
    from scipy.sparse import hstack

    x, y = workloads.categorical()
    coded = hstack(
        [x.iloc[:, :10].to_numpy(), OneHotEncoder(drop="first").fit_transform(x.iloc[:, 10:])],
        "csr",
    )
    race(
        "`categorical`",
        x,
        y,
        peers(x, y, ["glum irls-ls"])
        | peers(coded, y, ["scikit-learn newton-cholesky", "scikit-learn newton-cg"]),
    )


def sparse(_):
    x, y = workloads.sparse()
    contenders = peers(x, y, ["scikit-learn newton-cg", "scikit-learn lbfgs", "glum lbfgs"], C=1)
    race(
        "`sparse`",
        x,
        y,
        contenders,
        1e-5,
        penalty=logitkit.Penalty(0, 1 / len(y), standardize=False),
    )


def lasso(settings):
    x, y = workloads.lasso()
    strengths = np.abs(x.T @ (y - y.mean())).max() / len(y) * np.geomspace(1, 0.01, 100)
    ours = partial(logitkit.path, x, y=y, strengths=strengths, standardize=False)

    def objectives(estimates):
        z = estimates[:, 1:] @ x.T + estimates[:, :1]
        return (np.logaddexp(0, z) - y * z).mean(axis=1) + strengths * np.abs(estimates[:, 1:]).sum(
            axis=1
        )

    if not settings.adelie:
        print("Skipped `lasso`: give --adelie, a Python that has adelie.")
        return
    both, problem, out = best(ours), settings.scratch / "lasso.npz", settings.scratch / "adelie.npz"
    np.savez(problem, x=x, y=y, strengths=strengths)
    subprocess.run(
        [settings.adelie, Path(__file__).with_name("adelie_peer.py"), problem, out], check=True
    )
    theirs = np.load(out)
    assert (objectives(ours().estimates) <= objectives(theirs["estimates"]) + 1e-13).all()
    both, alone = min(both, best(ours)), best(partial(ours, threads=1))
    report(
        "`lasso`, 100 strengths",
        "adelie",
        theirs["best"][0],
        both,
        alone,
        one_read(x),
        extra_memory(ours),
    )


def against_r(settings, name, peer, frame, ours, figures, call, answer, accuracy=1e-6, repeats=3):
    """`call` fits the table `data` in R, and `answer` gives what `figures` gives of our fit."""
    if not settings.rscript:
        print(f"Skipped {name}: give --rscript, an Rscript that has {peer}.")
        return
    frame.to_csv(path := settings.scratch / "table.csv", index=False)
    script = (
        "data <- read.csv(commandArgs(TRUE), stringsAsFactors = TRUE, na.strings = ''); "
        f"suppressMessages(library({peer.split('::')[0]})); set.seed(1); "
        f"times <- replicate({repeats}, system.time(fit <<- {call})[['elapsed']]); "
        f"cat(min(times), format({answer}, digits = 15))"
    )
    both, command = best(ours), [settings.rscript, "-e", script, path]
    theirs, *wanted = map(float, subprocess.check_output(command).split())
    assert (gap := error(figures(ours()), np.array(wanted))) <= accuracy, gap
    both, alone = min(both, best(ours)), best(partial(ours, threads=1))
    report(name, f"R's {peer}", theirs, both, alone, memory=extra_memory(ours))


TEN = " + ".join(f"x{j}" for j in range(10))


def ordinal(settings):
    frame = workloads.grouped(40_000, 5).drop(columns=["g", "y"])
    against_r(
        settings, "`ordinal`, with errors and tests", "ordinal::clm", frame,
        partial(logitkit.fit, frame, ordinal=True),
        lambda fit: np.append(fit.estimates, fit.thresholds),
        f"clm(ordered(grade) ~ {TEN}, data = data)", "c(fit$beta, fit$alpha)",
    )  # fmt: skip


def in_groups(settings, name, peer, shape, formula, call, answer, draw=workloads.grouped, **more):
    """Also fits ten times the groups, to show how time and memory grow."""
    frame, larger = draw(*shape), draw(10 * shape[0], shape[1])
    ours = partial(logitkit.fit, frame, formula)
    against_r(settings, name, peer, frame, ours, lambda fit: fit.estimates, call, answer, **more)
    ours = partial(logitkit.fit, larger, formula)
    memory = f"{extra_memory(ours) / 1e6:.0f} MB"
    row(f"{name}, ten times the groups", "", "", duration(best(ours, 2)), "", "", "", memory)


def conditional(settings):
    formula = f"y ~ {TEN} + strata(g)"
    in_groups(
        settings, "`conditional`", "survival::clogit", (40_000, 5), formula,
        f"clogit({formula}, data)", "coef(fit)",
    )  # fmt: skip


def mixed(settings):
    """lme4's default is Laplace's approximation, so it agrees only roughly."""
    formula = f"y ~ {TEN} + (1 | g)"
    in_groups(
        settings, "`mixed`", "lme4::glmer", (2_000, 10), formula,
        f"glmer({formula}, data, binomial)", "fixef(fit)", accuracy=0.02, repeats=1,
    )  # fmt: skip


def multilevel(settings):
    """glmmTMB uses Laplace's approximation, so it agrees only roughly."""
    for name, random in (
        ("slopes", "(1 + x | g)"), ("nested", "(1 | site/g)"), ("crossed", "(1 | g) + (1 | item)"),
    ):  # fmt: skip
        formula = f"{name} ~ x + t + {random}"
        in_groups(
            settings, f"`{name}`", "glmmTMB::glmmTMB", (1_000, 10), formula,
            f"glmmTMB({formula}, data, binomial)", "fixef(fit)$cond", workloads.multilevel,
            accuracy=0.05,
        )  # fmt: skip


def gee(settings):
    formula, frame = f"y ~ {TEN}", workloads.grouped(40_000, 5)
    against_r(
        settings, "`gee`, exchangeable", "geepack::geeglm", frame,
        partial(logitkit.fit, frame, formula, cluster="g", correlation="exchangeable"),
        lambda fit: fit.estimates,
        f"geeglm({formula}, binomial, data, id = g, corstr = 'exchangeable')", "coef(fit)",
    )  # fmt: skip


def imputation(settings):
    """Twenty imputations of ten cycles each. The two agree to their Monte Carlo error."""
    frame = workloads.with_gaps(2_000)
    chains = "mice(data, m = 20, maxit = 10, printFlag = FALSE)"
    against_r(
        settings, "`imputation`", "mice::mice", frame,
        partial(logitkit.fit, frame, missing="multiple", imputations=20), lambda fit: fit.estimates,
        f"pool(with({chains}, glm(y ~ age + x + smoker, binomial)))", "fit$pooled$estimate", 0.08,
    )  # fmt: skip


def bootstrap(settings):
    """On --table, whose last column is the outcome; or else on 462 rows of 9 generated columns."""
    x, y = workloads.dense(462, 9)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    if settings.table:
        frame = pd.read_csv(settings.table).drop(columns="row.names", errors="ignore")
    against_r(
        settings, "`bootstrap`, 200 resamples", "rms::validate", frame,
        partial(logitkit.fit, frame, bootstrap=200), lambda fit: fit.results.bootstrap.auc,
        f"validate(lrm({frame.columns[-1]} ~ ., data, x = TRUE, y = TRUE), B = 200)",
        "(fit['Dxy', 'index.corrected'] + 1) / 2", 0.01,
    )  # fmt: skip


def small(_):
    x, y = workloads.dense(100, 2)

    def peer():
        found = sm.Logit(y, sm.add_constant(x)).fit(disp=0)
        return found.params, found.bse

    ours = partial(logitkit.fit, x, y=y)
    assert error(ours().estimates, peer()[0]) <= 1e-6
    report("100 × 2, with errors", "statsmodels", best(peer, 500), best(ours, 500))


SCRIPT = """
import pandas, statsmodels.api as sm
data = pandas.read_csv(sys.argv[1])
print(sm.Logit(data.pop("y"), sm.add_constant(data)).fit(disp=0).summary())
"""


def command(settings):
    for rows, columns in ((400, 3), (1_000_000, 20)):
        x, y = workloads.dense(rows, columns)
        path = write_csv(settings.scratch / "table.csv", x, y)
        found = json.loads(process(COMMAND, "fit", path, "--json")[2])["coefficients"]
        assert (
            error(
                [each["estimate"] for each in found],
                scikit_learn("newton-cholesky", x.round(6), y, 1e-12),
            )
            <= 1e-6
        )
        runs = [(process(SCRIPT, path)[0], *process(COMMAND, "fit", path)[:2]) for _ in range(5)]
        theirs, ours, peak = np.min(runs, axis=0)
        report(
            f"command, {rows:,} × {columns} CSV",
            "pandas and statsmodels",
            theirs,
            ours,
            memory=peak * 1e6,
        )


def descent(_):
    features, y = workloads.dense(100, 2)
    x = map_features(features)

    def loop():
        theta, costs = np.zeros(3), np.empty(200_000)
        for step in range(len(costs)):
            h = 1 / (1 + np.exp(-x @ theta))
            costs[step] = -np.mean(y * np.log(h) + (1 - y) * np.log(1 - h))
            theta -= 0.004 * x.T @ (h - y) / len(y)
        return theta

    ours = partial(gradient_descent, x, y, np.zeros(3), 200_000, 0.004)
    assert error(ours()[0], loop()) <= 1e-9
    report("gradient descent, 200,000 steps", "a NumPy loop", best(loop, 3), best(ours))


FIRST_RUN = """
import time; sys.path.insert(0, sys.argv[1])
import workloads, logitkit
x, y = getattr(workloads, sys.argv[2])()
options = {"penalty": logitkit.Penalty(0, 1 / len(y), False)} if sys.argv[2] == "sparse" else {}
marks = [time.perf_counter()]
for _ in range(2):
    logitkit.fit(x, y=y, **options)
    marks.append(time.perf_counter())
print(2 * marks[1] - marks[0] - marks[2])
"""


def compiling(settings):
    print()
    heading("First fit in a process", "Extra time, compiling", "Extra time, from the cache")
    for name in ("tall", "categorical", "sparse"):
        cache = str(settings.scratch / name)
        runs = (
            process(FIRST_RUN, Path(__file__).parent, name, NUMBA_CACHE_DIR=cache) for _ in range(2)
        )
        row(f"`{name}`", *(duration(float(run[2])) for run in runs))


PROBLEMS = [
    tall,
    rare,
    wide,
    multinomial,
    categorical,
    sparse,
    lasso,
    ordinal,
    conditional,
    mixed,
    multilevel,
    gee,
    imputation,
    bootstrap,
    small,
    command,
    descent,
    compiling,
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help=", ".join(each.__name__ for each in PROBLEMS))
    parser.add_argument("--adelie", metavar="PYTHON")
    parser.add_argument("--rscript")
    parser.add_argument("--table", metavar="CSV", help="for the bootstrap")
    settings = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{count_cores()} cores\n")
    heading(
        "Problem", "Fastest peer", "Its time", "logitkit", "Ratio", "One thread", "Reads", "Memory"
    )
    with tempfile.TemporaryDirectory() as folder:
        settings.scratch = Path(folder)
        for problem in PROBLEMS:
            if problem.__name__ in settings.problems or not settings.problems:
                problem(settings)
