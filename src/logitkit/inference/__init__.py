"""Functions of a fit and its data: intervals, tests, effects, metrics and diagnostics."""
