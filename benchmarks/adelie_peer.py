"""adelie's lasso path. It needs NumPy 1, so `speed.py` runs this file in another environment."""

import sys
import time

import adelie
import numpy as np

problem, out = np.load(sys.argv[1]), sys.argv[2]
x, y, strengths = np.asfortranarray(problem["x"]), problem["y"], problem["strengths"]
runs = []
for threads in (1, 2) * 5:
    started = time.perf_counter()
    state = adelie.grpnet(
        x, adelie.glm.binomial(y), lmda_path=strengths, early_exit=False, progress_bar=False,
        n_threads=threads,
    )  # fmt: skip
    runs.append((time.perf_counter() - started, threads))
np.savez(out, best=min(runs), estimates=np.column_stack([state.intercepts, state.betas.toarray()]))
