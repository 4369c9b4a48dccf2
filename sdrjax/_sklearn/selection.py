"""The lasso and screening."""

from typing import Any, Self

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from sdrjax._regression.lasso import lasso
from sdrjax._sklearn.base import Estimator, Regressor, Supervised, as_numeric, as_target, parameters
from sdrjax._solvers.losses import LossFunction
from sdrjax._subspace.screen import screen


@parameters
class Lasso(Supervised, Regressor):
    """`lasso` as a regressor. Unlike scikit-learn's, it standardises and tunes itself.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> sdrjax.sklearn.Lasso().fit(X, 2 * X[:, 1]).coef_[:3].round(1).tolist()
    [0.0, 2.0, 0.0]
    """

    penalty: float | None = None
    ridge: float = 0.0
    penalty_weights: Any = None
    loss: str | LossFunction | None = None
    standardize: bool = True
    n_folds: int = 10
    tol: float | None = None
    max_steps: int = 1_000_000
    random_state: Any = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit X (n, p) and a numeric y (n,) or (n, q)."""
        return self._call_with_target(lasso, X, y, as_numeric, groups)

    @property
    def coef_(self) -> np.ndarray:
        """(p,) or (q, p), in X's units."""
        return np.array(self.result_.coef).T

    @property
    def intercept_(self) -> Any:
        """A number, or (q,)."""
        return np.array(self.result_.intercept)[()]

    @property
    def penalty_(self) -> float:
        """As given, or as tuned."""
        return float(self.result_.penalty)


@parameters
class Screen(Supervised, SelectorMixin, Estimator):
    """`screen` as a selector of columns. It reads y as `SparseSDR` does.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> sdrjax.sklearn.Screen(n_kept=1).fit(X, X[:, 7] ** 2).get_feature_names_out().tolist()
    ['x7']
    """

    method: str = "dcor"
    n_kept: int | None = None
    n_slices: int | None = None

    def fit(self, X: Any, y: Any) -> Self:
        """Score the columns of X (n, p) against y (n,) or (n, q)."""
        return self._call_with_target(screen, X, y, as_target)

    @property
    def scores_(self) -> np.ndarray:
        """(p,): each column's dependence on y."""
        return np.array(self.result_.scores)

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self.result_.support)
