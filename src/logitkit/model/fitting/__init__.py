"""From a problem to an `Estimate`, with one file for each method."""
