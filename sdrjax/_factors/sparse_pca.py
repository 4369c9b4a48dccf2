"""Sparse principal components, of rows or of a covariance matrix."""

from typing import Any

import numpy as np
from jax import Array

from sdrjax._core.covariances import read_covariance
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_option, read_rows, read_tunable
from sdrjax._core.options import check_choice, check_components, check_count, check_width
from sdrjax._factors.components import Request, from_covariance, from_rows
from sdrjax._factors.fit import FactorFit
from sdrjax._factors.methods import METHODS, ElasticNet
from sdrjax._solvers.fixed_point import DEFAULT_MAX_STEPS, default_tol
from sdrjax._solvers.limits import read_limits
from sdrjax._tall.moments import Moments
from sdrjax._tall.stand_in import as_covariance


def sparse_pca(
    X: Any,
    *,
    n_components: int,
    method: str = "power",
    penalty: Any = None,
    ridge: Any = None,
    standardize: bool = False,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    tol: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> FactorFit:
    """Principal components that use few variables.

    With S the covariance of divisor n, the methods are:

    ``"power"``
        Thresholded power iterations, after Journée, Nesterov, Richtárik and Sepulchre, and Ma.
        If r_j is variable j's correlation with what a component's score adds to the earlier ones,
        its loading is in proportion to ``sd_j r_j max(1 - penalty^2 / r_j^2, 0)``.
    ``"diagonal"``
        Johnstone and Lu: PCA of the variables whose variance exceeds ``penalty`` times the median,
        and of at least 2 K. It needs equal noise, so it refuses standardised data.
    ``"elastic_net"``
        Zou, Hastie and Tibshirani: the directions of the b_k that, with orthonormal a_k, minimise
        ``sum_k b_k' S b_k / 2 - a_k' S b_k + penalty_k |b_k|_1 + ridge |b_k|^2 / 2``.
        Their L1 penalty is twice ours.
    ``"fantope"``
        The relaxation of d'Aspremont, El Ghaoui, Jordan and Lanckriet, which Vu, Cho, Lei and Rohe
        extend to K components: maximise ``<S, H> - penalty |H|_1`` over 0 <= H <= I of trace K.
        Each step factors a p x p matrix, so it takes p up to 500.

    Parameters
    ----------
    X : (n, p); p may far exceed n. Or `Moments`, tuned as by `sparse_pca_from_covariance`.
    n_components : K, at most p and n - 1.
    penalty : at least 0, which gives PCA; for ``power`` and ``elastic_net``, also one for each
        component. None takes the one whose loadings capture the most held-out variance.
    ridge : for ``elastic_net``. None is 0 if the penalty is given, and else about eigenvalue K.
    standardize : if True, S is the correlation matrix.
    groups : (n,) labels. Rows with one label, such as a patient's visits, share a fold. None
        groups the duplicates and technical replicates that it detects.
    n_folds, key : the folds, and what shuffles them. None gives one fixed split.
    tol, max_steps : stop once a step changes no loading by more than ``tol`` times the largest.
        None means 2e-6 in float32 and 1e-11 in float64.

    Returns
    -------
    FactorFit, with ``loadings`` (p, K), ``explained_variance`` and ``transform``. Components come
    in order of variance, unless each was given its own penalty.

    Notes
    -----
    Differentiable in X, ``penalty`` and ``ridge``; the zeros and a tuned penalty are held fixed.

    Examples
    --------
    >>> sample = sdrjax.simulate.treelet_blocks(jax.random.key(0), example=1, n=100, p=300)
    >>> fit = sdrjax.sparse_pca(sample.X, n_components=3, standardize=True)
    >>> sorted(np.flatnonzero(column).tolist() for column in fit.loadings.T)
    [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    """
    check_count("n_folds", n_folds, minimum=2)
    is_tall = isinstance(X, Moments)
    if is_tall and groups is not None:
        raise ValueError("groups labels the rows of X, so it cannot be used with Moments.")
    data, names = (as_covariance(X), X.names) if is_tall else read_rows(X, groups)
    check_components(n_components, None if is_tall else len(data.X.values), data.widths[0])
    request = _read_request(data, n_components, method, penalty, ridge, tol, max_steps)
    if is_tall:
        fit, verdict = from_covariance(data, request, X.n_rows, bool(standardize))
    else:
        fit, verdict = from_rows(data, request, key, bool(standardize), n_folds)
    return verdict.deliver(fit, names)


def sparse_pca_from_covariance(
    S: Any,
    *,
    n_components: int,
    method: str = "power",
    penalty: Any = None,
    ridge: Any = None,
    standardize: bool = False,
    n_rows: Any = None,
    tol: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> FactorFit:
    """`sparse_pca`, by any of its authors' methods, of a covariance or correlation matrix (p, p).

    There are no rows to hold out, so ``penalty=None`` maximises::

        (variance in the span of the loadings) - 2 log(p) / n_rows * (sum of S_jj over the nonzeros)

    ``n_rows`` is the size of the sample behind ``S``. None infers it from the size of the
    correlations that PCA leaves unexplained. ``transform`` expects centred rows.

    Examples
    --------
    >>> S = [[1, 0.8, 0.1], [0.8, 1, 0], [0.1, 0, 1]]
    >>> fit = sdrjax.sparse_pca_from_covariance(S, n_components=1, penalty=0.3)
    >>> print(np.asarray(fit.loadings).round(3).T + 0, np.asarray(fit.explained_variance).round(3))
    [[0.707 0.707 0.   ]] [1.8]
    """
    data, names = read_covariance(S)
    check_components(n_components, None, data.widths[0])
    request = _read_request(data, n_components, method, penalty, ridge, tol, max_steps)
    n_rows = read_tunable("n_rows", n_rows, data)
    fit, verdict = from_covariance(data, request, n_rows, bool(standardize))
    return verdict.deliver(fit, names)


def _read_request(
    data: Data, n_components: int, name: str, penalty: Any, ridge: Any, tol: Any, max_steps: int
) -> Request:
    check_choice("method", name, METHODS)
    kind, options = METHODS[name], {}
    remedy = "Use the default method, which has no limit."
    check_width(f"method={name!r}", data.widths[0], kind.max_variables, remedy)
    if kind is ElasticNet:
        ridge = 0.0 if ridge is None and penalty is not None else ridge
        options["ridge"] = read_tunable("ridge", ridge, data)
    elif ridge is not None:
        raise ValueError(f"ridge is an option of method='elastic_net', not of {name!r}.")
    if penalty is not None:
        is_many = kind.is_per_component and (isinstance(penalty, list | tuple) or np.ndim(penalty))
        penalty = read_option("penalty", penalty, data, (n_components,) if is_many else ())
    return Request(
        kind(int(n_components), **options), penalty, read_limits(data, tol, max_steps, default_tol)
    )
