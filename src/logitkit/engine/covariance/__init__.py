"""Standard errors and degrees of freedom: by the model, a sandwich, Rubin's rules, or both."""

from dataclasses import dataclass, replace

import numpy as np

from logitkit.engine.covariance import rubin
from logitkit.engine.covariance.distributions import compute_margins, compute_p_values
from logitkit.engine.covariance.leverage import Leverage
from logitkit.engine.covariance.sandwich import Sandwich
from logitkit.engine.covariance.small_sample import DegreesOfFreedomRule
from logitkit.engine.linalg import Array


@dataclass(frozen=True)
class Covariance:
    """The parameters' covariance is RᵀR, for R = `root`; so that of figures with the Jacobian J has
    the root R Jᵀ. `model_root` is the same for the inverse of the information.

    `df` is that of t and F; None for the normal and χ². With a `small_sample` rule, each figure has
    its own. The root is already scaled for any `dispersion`.

    With `imputations`, so many of the root's last rows are the variance between them, and the rest
    describes one completed table, which has `residual_df` rows beyond the parameters.
    """

    root: Array
    model_root: Array
    sandwich: Sandwich | None = None
    df: int | None = None
    small_sample: DegreesOfFreedomRule | None = None
    dispersion: float = 1.0
    dispersion_df: float | None = None  # of a dispersion that is allowed for
    imputations: int = 0
    residual_df: float = np.inf

    def scale(self, dispersion: float, df: int) -> "Covariance":
        """Return the quasi-binomial covariance, for a dispersion on `df` degrees of freedom."""
        return replace(
            self,
            root=self.root * np.sqrt(dispersion),
            df=df,
            dispersion=dispersion,
            dispersion_df=df,
        )

    def for_averages(self) -> "Covariance":
        """Return the covariance with the rule for the degrees of freedom of effects and risks."""
        if self.small_sample:
            return replace(self, small_sample=self.small_sample.for_averages())
        return self

    def compute_inflation(self, functions: Array) -> float:
        """Return the factor by which overdispersion multiplies the variance of some linear
        functions, (functions, parameters). A likelihood-ratio statistic is divided by it.

        In a mixed model it differs between terms, so this is the mean of the eigenvalues, as in
        Rao and Scott's (1984) first-order correction.
        """
        if self.dispersion == 1 or not self.small_sample:
            return self.dispersion
        upper = np.linalg.qr(self.model_root @ functions.T, mode="r")
        whitened = np.linalg.lstsq(np.transpose(upper), functions @ self.root.T)[0]
        return float(np.sum(whitened**2) / len(functions))

    def compute_joint_df(self, functions: Array) -> float:
        """Return the degrees of freedom of the covariance of some linear functions, (functions,
        parameters); infinite where it is taken as known."""
        if self.small_sample and functions.any() and np.isfinite(functions).all():
            return min(self.small_sample.compute_df(functions), self.df or self.residual_df)
        return self.df or self.residual_df

    def compute_df(self, root: Array, jacobian: Array | None) -> Array:
        """Return each figure's degrees of freedom, from the root of their covariance. A
        small-sample rule needs their `jacobian` too, (figures, parameters)."""
        df = np.full(root.shape[1], self.df or self.residual_df, float)
        if isinstance(self.small_sample, Leverage) and jacobian is not None:
            has_df = jacobian.any(axis=1) & np.isfinite(jacobian).all(axis=1)
            if has_df.any():
                df[has_df] = df[has_df].clip(
                    max=self.small_sample.compute_each_df(jacobian[has_df])
                )
        elif self.small_sample and jacobian is not None:
            df = np.array([self.compute_joint_df(row[None]) for row in jacobian])
        if not self.imputations:
            return df
        share = rubin.compute_between_share(root, self.imputations)
        return rubin.compute_df(share, self.imputations - 1, df)

    @np.errstate(divide="ignore", invalid="ignore")
    def apply_wald(self, values: Array, root: Array, jacobian: Array | None, level: float) -> Array:
        """Return the standard errors, p-values, lower and upper limits and degrees of freedom,
        shape (5, figures), of figures whose covariance has this root."""
        se, df = np.linalg.norm(root, axis=0), self.compute_df(root, jacobian)
        margin = compute_margins(se, level, df)
        return np.array(
            [se, compute_p_values(values / se, df), values - margin, values + margin, df]
        )
