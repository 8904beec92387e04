"""Frozen data: the equation that scores rows, what was found in fitting it, and their file."""
