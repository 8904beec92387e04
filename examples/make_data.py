"""Write the example tables. They are simulated from fixed seeds, and describe nothing real."""

import csv
from pathlib import Path

import numpy as np


def chance(rng, log_odds):
    return rng.random(len(log_odds)) < 1 / (1 + np.exp(-log_odds))


def admissions(rng):
    """Two exam scores, and a straight boundary."""
    first, second = rng.uniform(30, 100, (2, 120)).round(1)
    admitted = chance(rng, -19 + 0.16 * first + 0.14 * second)
    return {"exam1": first, "exam2": second, "admitted": admitted.astype(int)}


def chips(rng):
    """Two tests of a chip, which passes inside an oval."""
    a, b = rng.uniform(-1, 1, (2, 160)).round(3)
    passed = chance(rng, 5 - 11 * (a - 0.1) ** 2 - 13 * b**2 + 7 * a * b)
    return {"test1": a, "test2": b, "passed": passed.astype(int)}


def seeds(rng):
    """Three varieties, told apart by their size."""
    variety = rng.integers(3, size=180)
    length = rng.normal(np.array([5.2, 6.3, 5.9])[variety], 0.35).round(2)
    width = rng.normal(np.array([3.0, 3.2, 3.8])[variety], 0.2).round(2)
    return {
        "length": length,
        "width": width,
        "variety": np.array(["amber", "dune", "flint"])[variety],
    }


def patients(rng, rows=800):
    """A study in 40 clinics, with categories, a curved effect and gaps."""
    clinic, age = rng.integers(40, size=rows), rng.integers(30, 86, rows)
    bmi, stage = rng.normal(27, 4, rows).round(1), rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    smoker, treated = rng.random(rows) < 0.3, rng.random(rows) < 0.5
    log_odds = -1.6 + 0.04 * (age - 58) + 0.025 * (bmi - 26) ** 2 + 0.6 * stage + 0.7 * smoker
    relapse = chance(rng, log_odds - 0.8 * treated + rng.normal(0, 0.3, 40)[clinic])
    return {
        "patient_id": np.arange(1001, 1001 + rows),
        "clinic": [f"C{k + 1:02}" for k in clinic],
        "age": age,
        "bmi": np.where(rng.random(rows) < 0.04, "", bmi.astype(str)),
        "stage": np.array(["I", "II", "III"])[stage],
        "smoker": np.where(smoker, "yes", "no"),
        "arm": np.where(treated, "treated", "control"),
        "relapse": np.where(relapse, "yes", "no"),
    }


def new_patients(rng):
    """Later rows, one with a stage that the study never saw and one with an age in months."""
    table = patients(rng, 300)
    table["patient_id"] += 1000
    table["stage"][2], table["age"][4] = "IV", table["age"][4] * 12
    return table


def survey(rng, rows=1_200):
    """Self-rated health in 8 regions, with 4 towns drawn from each. The old are oversampled."""
    town, age = rng.integers(32, size=rows), rng.integers(18, 90, rows)
    smoker = rng.random(rows) < 0.25
    vigour = -0.03 * (age - 50) - 0.7 * smoker + rng.normal(0, 0.4, 32)[town]
    health = np.digitize(vigour + rng.logistic(size=rows), [-1.8, -0.3, 1.4])
    return {
        "region": [f"R{k // 4 + 1}" for k in town],
        "town": town % 4 + 1,
        "weight": np.where(age < 60, 300, 100) + 20 * (town // 4),
        "age": age,
        "smoker": np.where(smoker, "yes", "no"),
        "health": np.array(["poor", "fair", "good", "excellent"])[health],
    }


def write(folder):
    for seed, make in enumerate([admissions, chips, seeds, patients, new_patients, survey]):
        table = make(np.random.default_rng(seed))
        with (folder / f"{make.__name__}.csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(
                [table, *zip(*table.values(), strict=True)]
            )


if __name__ == "__main__":
    write(Path(__file__).parent)
