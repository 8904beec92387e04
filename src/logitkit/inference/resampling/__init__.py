"""Cross-validation, tuning and the bootstrap, which all fit the model again on changed rows.

Each new fit learns everything anew from its own rows, including its levels, knots and bins.
"""
