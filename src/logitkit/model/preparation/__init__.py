"""From a request to the rows that can be fitted, and the problem that they pose."""
