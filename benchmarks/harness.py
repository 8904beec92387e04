"""Timing, peak memory and tables, for all the benchmarks."""

import os
import subprocess
import sys
import time
import tracemalloc

import pyarrow as pa
import pyarrow.csv

# The process reports its own peak: the figure that a parent is given includes the parent's.
_MEASURED = """
import atexit, sys
peak = lambda: next(line for line in open("/proc/self/status") if "VmHWM" in line)
atexit.register(lambda: print(peak(), file=sys.stderr))
"""
COMMAND = "from logitkit.cli import run; run()"


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def best(work, repeats=5):
    return min(timed(work)[0] for _ in range(repeats))


def extra_memory(work):
    """The most bytes that Python and NumPy held at once, beyond what they held before."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def process(code, *arguments, **environment):
    """Run Python afresh. Gives its seconds, its peak megabytes (Linux only) and its output."""
    own = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"} | environment
    command = [sys.executable, "-c", _MEASURED + code, *map(str, arguments)]
    seconds, done = timed(lambda: subprocess.run(command, capture_output=True, text=True, env=own))
    assert done.returncode == 0, done.stderr
    return seconds, int(done.stderr.split()[-2]) * 1024 / 1e6, done.stdout


def as_table(x, y):
    return pa.table({**{f"x{j + 1}": x[:, j] for j in range(x.shape[1])}, "y": y.astype(int)})


def write_csv(path, x, y):
    pyarrow.csv.write_csv(as_table(x.round(6), y), path)
    return path


def heading(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def duration(seconds):
    return f"{seconds * 1e3:.2g} ms" if seconds < 0.01 else f"{seconds:.2f} s"
