"""Blocks of rows, and the sources that hold them and add up what is computed from each."""
