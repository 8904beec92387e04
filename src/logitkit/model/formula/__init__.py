"""From typed columns to the numbers that are fitted: formulas, terms, levels and the outcome."""
