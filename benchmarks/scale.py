"""Time and peak memory as the rows grow: reading, scoring, streaming, and a cluster's traffic.

    python benchmarks/scale.py [reading] [streaming] [cluster]

It writes up to 3 GB of data, and the fits cache twice as much, in the temporary folder.
"""

import json
import logging
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
import workloads
from harness import COMMAND, as_table, duration, heading, process, row, timed, write_csv

import logitkit


def reading(folder):
    heading("Rows × 20, CSV", "`fit`", "Peak memory", "`predict`", "Rows a second", "Peak memory")
    model, scored = folder / "model.json", folder / "scored.csv"
    for rows in (100_000, 300_000, 1_000_000, 3_000_000):
        path = write_csv(folder / "table.csv", *workloads.dense(rows, 20))
        fit = min(process(COMMAND, "fit", path, "--out", model)[:2] for _ in range(3))
        score = min(process(COMMAND, "predict", model, path, "--out", scored)[:2] for _ in range(3))
        row(
            f"{rows:,}",
            duration(fit[0]),
            f"{fit[1]:.0f} MB",
            duration(score[0]),
            f"{rows / score[0]:,.0f}",
            f"{score[1]:.0f} MB",
        )


def write_parquet(path, rows, columns):
    rng = np.random.default_rng(0)
    slopes, writer = rng.normal(0, 1.5 / np.sqrt(columns), columns), None
    for _ in range(rows // 250_000):
        x = workloads.correlated(rng, 250_000, columns)
        table = as_table(x, workloads.outcomes(rng, x @ slopes - 1))
        writer = writer or pyarrow.parquet.ParquetWriter(path, table.schema, use_dictionary=False)
        writer.write_table(table)
    writer.close()
    return path


COUNTING = """
import json, logging, logitkit
passes, handler = [], logging.Handler()
handler.emit = lambda record: passes.append(getattr(record, "rows", 0))
logging.getLogger("logitkit").addHandler(handler)
logging.getLogger("logitkit").setLevel(logging.DEBUG)
fit = logitkit.fit(sys.argv[1], memory="256MB")
assert fit.converged
print(json.dumps([passes.count(fit.results.rows.used), fit.results.metrics.auc_error]))
"""


def streaming(folder):
    heading("Parquet, `--memory 256MB`", "File", "Time", "Peak memory", "Full passes", "AUC within")
    for rows, columns in ((6_000_000, 30), (6_000_000, 5), (60_000_000, 5)):
        path = write_parquet(folder / "table.parquet", rows, columns)
        seconds, peak, out = process(COUNTING, path)
        passes, auc_error = json.loads(out)
        size = f"{path.stat().st_size / 1e9:.2f} GB"
        row(
            f"{rows:,} × {columns}",
            size,
            duration(seconds),
            f"{peak:.0f} MB",
            passes,
            f"{auc_error:.0e}",
        )


def cluster(folder):
    """Each round's rows, time, and the pickled size of what one task is sent and sends back."""
    from logitkit.tables.dask_cluster import Cluster

    path, rounds, plain = write_parquet(folder / "table.parquet", 6_000_000, 30), [], Cluster._round
    handler = logging.Handler()
    handler.emit = lambda record: hasattr(record, "rows") and rounds.append(record.rows)
    logging.getLogger("logitkit").addHandler(handler)
    logging.getLogger("logitkit").setLevel(logging.DEBUG)

    def measured(self, task, function):
        from distributed.protocol.pickle import dumps

        seconds, answers = timed(lambda: plain(self, task, function))
        sizes = (len(dumps(function)), len(pickle.dumps(answers)) / len(answers))
        name = getattr(function, "func", function).__qualname__.split(".")[0].strip("_")
        row(
            len(rounds),
            f"`{name}`",
            f"{rounds[-1]:,}",
            duration(seconds),
            *(f"{size / 1e3:,.1f} kB" for size in sizes),
        )
        return answers

    heading("Round", "Function", "Rows", "Time", "To each task", "From each task")
    Cluster._round = measured
    print(f"\nIn all: {duration(timed(lambda: logitkit.fit(path, workers=2))[0])}")


if __name__ == "__main__":
    for benchmark in (reading, streaming, cluster):
        if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                benchmark(Path(scratch))
            print()
