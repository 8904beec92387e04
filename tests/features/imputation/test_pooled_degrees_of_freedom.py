"""Pooling tests whose degrees of freedom differ between imputations."""

from scipy.stats import chi2
from support import close

from logitkit.features.imputation.pooling import _pool_tests
from logitkit.model import estimates


def test_imputations_with_one_p_value_pool_to_it_in_any_order():
    each = [
        [estimates.Test("fit", df, chi2.isf(0.02, df), 0.02, "score")] for df in (7, 9, 8, 9, 8)
    ]
    for order in (each, each[::-1], each[1:] + each[:1]):
        (pooled,) = _pool_tests(order)
        assert pooled.df == 8
        close(pooled.p, 0.02, 1e-5)
