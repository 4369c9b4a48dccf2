"""The dimension reductions."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from sdrjax._core.containers import check_row_order, fill_masked
from sdrjax._core.responses import as_labels
from sdrjax._sklearn.base import (
    Estimator,
    Regressor,
    Supervised,
    Transformer,
    as_classes,
    as_numeric,
    as_target,
    parameters,
)
from sdrjax._subspace.kernels import KernelFunction
from sdrjax._subspace.sdr import sdr
from sdrjax._subspace.sparse_sdr import sparse_sdr


class _Reduction(Estimator):
    """An estimator whose result is a `SubspaceFit`."""

    @property
    def dimension_(self) -> int:
        """How many directions were found."""
        return int(self.result_.dimension)

    @property
    def components_(self) -> np.ndarray:
        """(k, p): the directions as rows, in X's units; one row of zeros if none was found."""
        return np.array(self.result_.directions).T[: self._n_features_out]

    @property
    def support_(self) -> np.ndarray:
        """(p,) bool: the variables that the directions use."""
        return np.array(self.result_.support)

    @property
    def _n_features_out(self) -> int:
        # The next step of a pipeline would refuse a matrix without columns.
        return self.get_params()["n_directions"] or max(self.dimension_, 1)


@parameters
class _Sparse(_Reduction):
    n_directions: int | None = None
    penalty: float | None = None
    ridge: float | None = None
    refine: bool | None = None
    max_directions: int | None = None
    standardize: bool = True
    n_folds: int = 5
    random_state: Any = None


class SparseSDR(Supervised, _Sparse, Transformer):
    """`sparse_sdr` as a transformer, to the scores of the directions that it finds.

    y is taken for classes if it holds text, booleans, categories, or up to 20 distinct integers.
    If no direction is found, the scores are one column of zeros.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> sdrjax.sklearn.SparseSDR().fit_transform(X, np.exp(X[:, 3] - X[:, 7])).shape
    (60, 1)
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Find the directions, from X (n, p) and y (n,) or (n, q)."""
        return self._call_with_target(sparse_sdr, X, y, as_target, groups)


class SparseSDRRegressor(Supervised, Regressor, _Sparse):
    """`sparse_sdr` and its link, as a regressor.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> model = sdrjax.sklearn.SparseSDRRegressor().fit(X, np.exp(X[:, 3] - X[:, 7]))
    >>> np.flatnonzero(model.support_).tolist()
    [3, 7]
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit X (n, p) and a numeric y (n,) or (n, q)."""
        return self._call_with_target(sparse_sdr, X, y, as_numeric, groups)


class SparseSDRClassifier(ClassifierMixin, _Sparse):
    """`sparse_sdr` and discriminant analysis on its scores, as a classifier.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 12))
    >>> model = sdrjax.sklearn.SparseSDRClassifier(penalty=0.2, ridge=0.1, n_directions=1)
    >>> model.fit(X, np.where(X[:, 3] > 0, 9, 5)).predict(np.eye(12)[3] * [[2], [-2]]).tolist()
    [9, 5]
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit X (n, p) and labels y (n,) of any type."""
        check_row_order(X, y, "y")
        as_labels(y)  # Raises for a missing label, which scikit-learn's checks do not all see.
        labels = column_or_1d(fill_masked(y), warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        self._checked(X, reset=True)
        self._call(sparse_sdr, X, as_classes(labels), groups=groups)
        self.classes_ = np.unique(labels)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (m, classes), in the order of ``classes_``."""
        rows = self._checked(X)
        return np.array(self.result_.predict_proba(rows))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable labels, (m,)."""
        codes = self.predict_proba(X).argmax(1)
        return self.classes_[codes]


@parameters
class SDR(Supervised, _Reduction, Transformer):
    """`sdr` as a transformer. It reads y, and treats the dimension 0, as `SparseSDR` does.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 4))
    >>> sdrjax.sklearn.SDR(kernel="save").fit(X, X[:, 2] ** 2).get_feature_names_out().tolist()
    ['sdr0']
    """

    kernel: str | KernelFunction = "sir"
    n_directions: int | None = None
    n_slices: int | None = None
    rule: str | None = None
    level: float = 0.05
    max_directions: int | None = None
    random_state: Any = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Find the directions, from X (n, p) with n > p, and y (n,) or (n, q)."""
        return self._call_with_target(sdr, X, y, as_target, groups)
