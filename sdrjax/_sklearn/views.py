"""Canonical correlation, with the second view in the place of y."""

from typing import Any, Self

import numpy as np
from sklearn.feature_selection import r_regression

from sdrjax._cca.options import DEFAULT_MAX_STEPS
from sdrjax._cca.sparse_cca import sparse_cca
from sdrjax._sklearn.base import Supervised, Transformer, parameters


@parameters
class SparseCCA(Supervised, Transformer):
    """`sparse_cca` as a transformer, with the second view as y.

    ``fit_transform`` gives the scores of X alone, so that it can stand anywhere in a pipeline.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> Y = np.column_stack([X[:, 7], np.sin(9 * X[:, :4])])
    >>> round(sdrjax.sklearn.SparseCCA(penalty=0.2).fit(X, Y).score(X, Y), 2)
    1.0
    """

    n_pairs: int = 1
    penalty: Any = None
    relax: bool | None = None
    standardize: bool = True
    n_folds: int = 5
    tol: float | None = None
    max_steps: int = DEFAULT_MAX_STEPS
    random_state: Any = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Find the pairs of the views X (n, p) and y (n, q)."""
        return self._call(sparse_cca, X, y, groups=groups)

    def transform(self, X: Any, y: Any = None) -> Any:
        """The scores (m, pairs) of X; given y too, a tuple of both views' scores."""
        rows = self._checked(X)
        u, v = self.result_.transform(rows, y)
        return np.array(u) if y is None else (np.array(u), np.array(v))

    def score(self, X: Any, y: Any) -> float:
        """The mean over the pairs of their scores' correlation; 0 for a pair that is zero."""
        u, v = (np.asarray(scores, np.float64) for scores in self.transform(X, y))
        return float(np.mean([r_regression(u[:, [k]], v[:, k]) for k in range(u.shape[1])]))

    @property
    def x_weights_(self) -> np.ndarray:
        """(p, pairs), in X's units."""
        return np.array(self.result_.x_directions)

    @property
    def y_weights_(self) -> np.ndarray:
        """(q, pairs), in y's units."""
        return np.array(self.result_.y_directions)

    @property
    def _n_features_out(self) -> int:
        return len(self.result_.correlations)
