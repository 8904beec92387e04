"""From a user's table to an `Estimate`, with one file for each method."""
