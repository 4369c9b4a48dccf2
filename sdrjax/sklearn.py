"""scikit-learn estimators, each a thin wrapper of one function.

An estimator's parameters are its function's options, with ``random_state`` for ``key``. After
``fit``, that function's result is ``result_``, which prints, gives a table and can be plotted.
"""

from sdrjax._sklearn.reduction import SDR, SparseSDR, SparseSDRClassifier, SparseSDRRegressor
from sdrjax._sklearn.selection import Lasso, Screen
from sdrjax._sklearn.unsupervised import SparsePCA, Treelets
from sdrjax._sklearn.views import SparseCCA

__all__ = [
    "SDR",
    "Lasso",
    "Screen",
    "SparseCCA",
    "SparsePCA",
    "SparseSDR",
    "SparseSDRClassifier",
    "SparseSDRRegressor",
    "Treelets",
]
