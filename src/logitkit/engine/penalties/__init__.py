"""What is added to a likelihood: a ridge, a lasso, bounds, or Jeffreys' prior."""
