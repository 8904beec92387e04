"""A model in other languages, from raw columns to probabilities."""
