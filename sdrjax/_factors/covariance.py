"""The thresholded sample covariance."""

from typing import Any

from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.inputs import read_rows, read_tunable
from sdrjax._core.options import check_count, check_width
from sdrjax._core.programs import compiled
from sdrjax._core.status import Verdict
from sdrjax._factors.thresholding import MAX_VARIABLES, CovarianceFit, smooth


def threshold_covariance(
    X: Any,
    *,
    threshold: Any = None,
    standardize: bool = False,
    n_resamples: int = 10,
    groups: Any = None,
    key: Array | None = None,
) -> CovarianceFit:
    """Bickel and Levina's, and El Karoui's, estimate of a sparse covariance matrix.

    With S the sample covariance, of divisor n::

        covariance_ij = S_ij  if i = j or |S_ij| > threshold,  else 0

    Parameters
    ----------
    X : (n, p), with p up to 15,000.
    threshold : at least 0. None takes the one whose estimate is nearest, in squared error, to
        the covariance of n / log n rows that were held out.
    standardize : if True, the threshold applies to correlations. Use it when units differ.
    groups : (n,) labels. Rows with one label, such as a patient's visits, stay together in
        every resample.
    n_resamples, key : the random splits that tune the threshold, and their key. None is fixed.

    Returns
    -------
    CovarianceFit, with ``covariance`` (p, p) in X's units, and ``threshold``.

    Notes
    -----
    Differentiable in X, with the zeros held fixed.

    Examples
    --------
    >>> a, b, c = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
    >>> fit = sdrjax.threshold_covariance(np.stack([a, a + b, c + b / 10], 1), threshold=0.2)
    >>> print(np.asarray(fit.covariance).round(2))
    [[1.   1.   0.  ]
     [1.   2.   0.  ]
     [0.   0.   1.01]]
    """
    check_count("n_resamples", n_resamples)
    data, names = read_rows(X, groups)
    remedy = "Keep the columns of largest variance, or use sparse_pca, which has no limit."
    check_width("threshold_covariance", data.widths[0], MAX_VARIABLES, remedy)
    threshold = read_tunable("threshold", threshold, data)
    fit, verdict = _threshold_covariance(data, threshold, key, bool(standardize), n_resamples)
    return verdict.deliver(fit, names)


class _Columns:
    """The basis of the variables themselves."""

    def forward(self, rows: Array) -> Array:
        return rows

    back = forward


@compiled("is_standardized", "n_resamples")
def _threshold_covariance(
    data: Data, threshold: Array | None, key: Array | None, is_standardized: bool, n_resamples: int
) -> tuple[CovarianceFit, Verdict]:
    options = threshold, key, is_standardized, n_resamples
    return smooth(data, data.checks(), lambda *_: _Columns(), None, *options)
