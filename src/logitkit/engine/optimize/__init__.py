"""From blocks to coefficients: Newton's method, the lasso, descent; rank and separation."""
