"""Fit again on changed rows. It is handed a function that fits, which learns everything anew."""
