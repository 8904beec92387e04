"""A model on new rows: predictions, their reasons, and evaluation."""
