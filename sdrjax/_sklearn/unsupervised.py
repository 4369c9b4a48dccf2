"""The transformers that need no y."""

from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sdrjax._factors.sparse_pca import sparse_pca
from sdrjax._sklearn.base import Transformer, parameters
from sdrjax._treelets.best_basis import BestBasis, best_basis
from sdrjax._treelets.treelets import treelets


@parameters
class SparsePCA(Transformer):
    """`sparse_pca` as a transformer.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> X[:, :2] += 5 * X[:, 2:3]
    >>> np.flatnonzero(sdrjax.sklearn.SparsePCA(penalty=0.7).fit(X).components_).tolist()
    [0, 1, 2]
    """

    n_components: int = 1
    method: str = "power"
    penalty: Any = None
    ridge: float | None = None
    standardize: bool = False
    n_folds: int = 5
    tol: float | None = None
    max_steps: int = 10_000
    random_state: Any = None

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Find the components of X (n, p). y is ignored."""
        return self._call(sparse_pca, X, groups=groups)

    @property
    def components_(self) -> np.ndarray:
        """(K, p): the loadings as rows."""
        return np.array(self.result_.loadings).T

    @property
    def explained_variance_(self) -> np.ndarray:
        """(K,): of each score, once the earlier ones are regressed out."""
        return np.array(self.result_.explained_variance)

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        """(K,): the same, over the total variance."""
        return np.array(self.result_.explained_variance_ratio)

    @property
    def _n_features_out(self) -> int:
        return len(self.result_.explained_variance)


@parameters
class Treelets(Transformer):
    """`treelets` as a transformer, to all p coordinates after ``n_levels`` merges.

    With ``n_components`` it is `best_basis`, which chooses the level and keeps so many vectors.
    Only that uses ``n_folds`` and ``random_state``, and it has no ``inverse_transform``.

    Examples
    --------
    >>> X = sdrjax.simulate.treelet_blocks(jax.random.key(0), example=2).X
    >>> sdrjax.sklearn.Treelets(n_components=3).fit(X).components_.shape
    (3, 10)
    """

    n_components: int | None = None
    similarity: str = "absolute"
    n_levels: int | None = None
    covariance_weight: float | None = None
    standardize: bool = False
    n_folds: int = 5
    random_state: Any = None

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Grow the tree of X (n, p). y is ignored."""
        if self.n_components is not None:
            return self._call(best_basis, X, groups=groups)
        names = "similarity", "n_levels", "covariance_weight", "standardize"
        return self._call(treelets, X, **{name: getattr(self, name) for name in names})

    @available_if(lambda self: self.n_components is None)
    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows (m, p) that have these coordinates."""
        check_is_fitted(self)
        return np.array(self.result_.inverse_transform(X))

    @property
    def components_(self) -> np.ndarray:
        """(k, p): the orthonormal vectors as rows."""
        result = self.result_
        return np.array(result.vectors if isinstance(result, BestBasis) else result.basis()).T

    @property
    def _n_features_out(self) -> int:
        result = self.result_
        return result.vectors.shape[1] if isinstance(result, BestBasis) else self.n_features_in_
