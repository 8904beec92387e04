"""Cross-validation. It is handed a function that fits, so every fold learns everything anew."""
