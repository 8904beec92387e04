"""Draw awkward penalised problems at random, and list the slowest to fit.

    python benchmarks/stalls.py [--first SEED] [--count N] [--limit SECONDS]

Each problem mixes a few of the things that slow solvers down: duplicate and nearly duplicate
columns, mixed units, skewed weights, rare classes, separation, float32 and a very weak penalty.
"""

import argparse
import signal
import time
import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from logitkit.sklearn import LogisticRegression

SHAPES = {
    "wide": ((60, 400), (800, 4_000)),
    "square": ((300, 2_000), (100, 800)),
    "tall": ((3_000, 40_000), (10, 150)),
    "text": ((1_000, 15_000), (2_000, 40_000)),
    "ids": ((5_000, 60_000), (300, 8_000)),
}


class Awkward(NamedTuple):
    """A problem, with words on what is awkward about it."""

    x: Any
    y: np.ndarray
    weights: np.ndarray | None
    settings: dict[str, float]
    description: str


def _draw_size(rng: np.random.Generator, bounds: tuple[int, int]) -> int:
    return int(np.exp(rng.uniform(*np.log(bounds))))


def _draw_sparse(rng: np.random.Generator, kind: str, rows: int, columns: int) -> Any:
    """Return TF-IDF rows of words with Zipf's frequencies, or one-hot ids of which one is
    nested."""
    if kind == "text":
        shares = 1 / np.arange(5, columns + 5)
        indices = rng.choice(columns, (rows, int(rng.integers(8, 60))), p=shares / shares.sum())
    else:
        ids = (columns * rng.random((rows, 2)) ** 2 / 2.2).astype(int)
        fields = [ids[:, 0], ids[:, 1], ids[:, 0] % 12, rng.integers(12, size=rows)]
        starts = np.cumsum([0, *(field.max() + 1 for field in fields[:-1])])
        indices = np.column_stack(fields) + starts
    length = indices.shape[1]
    values = np.full(indices.size, length**-0.5 if kind == "text" else 1)
    x = scipy.sparse.csr_array((values, indices.ravel(), np.arange(rows + 1) * length))
    x.sum_duplicates()
    return x


def draw(seed: int, shrink: int = 1) -> Awkward:
    """Return the problem of a seed, with its rows and columns divided by `shrink`."""
    rng = np.random.default_rng(seed)
    kind = str(rng.choice(list(SHAPES)))
    rows, columns = (max(_draw_size(rng, bounds) // shrink, 10) for bounds in SHAPES[kind])
    classes = int(rng.choice([2, 2, 2, 3, 8]))
    is_sparse = kind in ("text", "ids")
    traits = [kind]

    def has(trait: str, chance: float) -> bool:
        traits.extend([trait] * (rng.random() < chance))
        return traits[-1] == trait

    if is_sparse:
        x = _draw_sparse(rng, kind, rows, columns)
    else:
        x = rng.normal(size=(rows, columns))
        if has("correlated", 0.5):
            x = 0.3 * x + rng.normal(size=(rows, 5)) @ rng.normal(size=(5, columns))
    scores = x @ (rng.normal(size=(x.shape[1], classes)) * (rng.random((x.shape[1], 1)) < 0.3))
    scores *= (20 if has("nearly separated", 0.25) else 2) / (scores.std() or 1)
    if has("rare classes", 0.3):
        scores -= np.linspace(0, 5, classes)
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[:classes] = np.arange(classes)

    if has("duplicates", 0.4):
        copies = x[:, rng.integers(x.shape[1], size=x.shape[1] // 3)]
        x = scipy.sparse.hstack([x, copies], "csr") if is_sparse else np.hstack([x, copies])
    if is_sparse and has("year and income", 0.4):
        raw = np.column_stack(
            [rng.integers(1990, 2025, rows) + y % 2, rng.lognormal(10.5, 1, rows)]
        )
        x = scipy.sparse.hstack([x, scipy.sparse.csr_array(raw)], "csr")
    if not is_sparse and has("mixed units", 0.4):
        x = (x + rng.normal(0, 3, x.shape[1])) * 10 ** rng.uniform(-3, 4, x.shape[1])
    if has("float32", 0.3):
        x = x.astype(np.float32)
    weights = rng.lognormal(0, 3, rows) if has("skewed weights", 0.25) else None

    l1_ratio = float(rng.choice([0, 0, 0, 1, 1, 0.5]))
    C = float(10.0 ** rng.choice([-2, 0, 0, 1, 2] if l1_ratio else [-2, 0, 0, 2, 4, 6]))
    description = (
        f"{x.shape[0]:,} × {x.shape[1]:,}, {classes} classes, C={C:g}, l1_ratio={l1_ratio:g}: "
        + ", ".join(traits)
    )
    return Awkward(x, y, weights, {"C": C, "l1_ratio": l1_ratio}, description)


def _interrupt(*_: Any) -> None:
    raise KeyboardInterrupt


def time_fit(problem: Awkward, limit: int) -> tuple[float, str]:
    """Return the seconds that a fit takes, and words on how it ended."""
    signal.signal(signal.SIGALRM, _interrupt)
    signal.alarm(limit)
    start = time.perf_counter()
    try:
        model = LogisticRegression(**problem.settings).fit(problem.x, problem.y, problem.weights)
    except KeyboardInterrupt:
        if time.perf_counter() - start < limit:
            raise
        return limit, "unfinished"
    finally:
        signal.alarm(0)
    seconds = time.perf_counter() - start
    return seconds, f"{model.n_iter_[0]:,} passes" + (
        "" if model.fit_.converged else ", NOT converged"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--limit", type=int, default=20)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    results = []
    for seed in range(arguments.first, arguments.first + arguments.count):
        problem = draw(seed)
        results.append((*time_fit(problem, arguments.limit), seed, problem.description))
    results.sort(reverse=True)
    for rank, (seconds, ending, seed, description) in enumerate(results):
        if rank < 10 or seconds > 1 or "NOT" in ending:
            print(f"{seconds:5.2f} s, {ending}; seed {seed}: {description}")
    times = np.array([result[0] for result in results])
    print(
        f"Median {np.median(times):.2f} s. Over 1 s: {sum(times > 1)}. Over 5 s: {sum(times > 5)}."
    )


if __name__ == "__main__":
    main()
