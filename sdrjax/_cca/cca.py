"""Classical canonical correlation analysis, with an optional ridge."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._cca.fit import CCAFit, cca_fit
from sdrjax._cca.options import check_n_pairs, unrestrained_check
from sdrjax._cca.views import join, learn_views
from sdrjax._core.checks import admit, check_nonnegative
from sdrjax._core.data import Data
from sdrjax._core.factors import cholesky, jitter, solve_lower, top_eigenpairs
from sdrjax._core.inputs import read_per_view, read_views
from sdrjax._core.linalg import divide, matmul, orthonormalize, root, transposed
from sdrjax._core.moments import Design
from sdrjax._core.programs import compiled
from sdrjax._core.status import Verdict, judge, missing_check
from sdrjax._tall.moments import Moments
from sdrjax._tall.stand_in import stand_in

MAX_SIZE = 5000


def cca(
    X: Any, Y: Any = None, *, n_pairs: int = 1, ridge: Any = 0.0, standardize: bool = True
) -> CCAFit:
    """Hotelling's canonical correlation analysis, and Vinod's canonical ridge.

    On standardised columns, each pair solves, orthogonally to those before it::

        max_{b, a}  a' Syx b   subject to   b' (Sx + ridge_x I) b = a' (Sy + ridge_y I) a = 1

    Parameters
    ----------
    X, Y : (n, p) and (n, q). Without a ridge, p + q must be less than n. The smaller of n and
        max(p, q) may be at most 5000. X may also be the `Moments` of both views, with no ``Y``.
    n_pairs : at most p, q and n - 1.
    ridge : a number or an (x, y) pair, at least 0.
    standardize : if False, the ridge applies to weights in the columns' own units.

    Returns
    -------
    CCAFit, with ``x_directions`` (p, n_pairs), ``y_directions`` (q, n_pairs), ``correlations``
    and ``transform``. Each training score has unit variance.

    Notes
    -----
    Differentiable in X, Y and ``ridge``, except where a kept correlation ties with another.

    Examples
    --------
    >>> a, b, c = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
    >>> print(sdrjax.cca(np.c_[a, b], 3 * a + 4 * c).correlations.round(3))
    [0.6]
    """
    data, names = (
        (stand_in(X, Y, y_name="Y"), X.names) if isinstance(X, Moments) else read_views(X, Y)
    )
    check_n_pairs(n_pairs, data)
    n, (p, q) = len(data.X.values), data.widths
    if min(n, max(p, q)) > MAX_SIZE:
        raise ValueError(
            f"cca needs at most {MAX_SIZE:,} rows, or as many columns in each view, but "
            f"has {n} rows, and {p} and {q} columns. Use sparse_cca."
        )
    fit, verdict = _cca(data, read_per_view("ridge", ridge, data), n_pairs, bool(standardize))
    return verdict.deliver(fit, names)


@compiled("n_pairs", "is_standardized")
def _cca(data: Data, ridge: Array, n_pairs: int, is_standardized: bool) -> tuple[CCAFit, Verdict]:
    remedy = "Use sparse_cca, or give a ridge."
    checks = [
        *data.checks(),
        check_nonnegative("ridge", ridge),
        unrestrained_check("ridge", ridge, data.n_rows, data.widths, remedy),
    ]
    data, ridge = admit(checks, (data, ridge))
    views = learn_views(data, data.weights, is_standardized)
    sides = zip(views.designs, views.split(views.penalty_scale), ridge, strict=True)
    x, y = (_whitening(*side) for side in sides)
    cross = y.design.correlate(transposed(x.design.standardized()))
    cross = solve_lower(x.factor, solve_lower(y.factor, cross.T).T)
    left, right = _singular_vectors(cross, n_pairs)
    (x_coef, x_is_real), (y_coef, y_is_real) = x.unwhiten(left), y.unwhiten(right)
    coef = join(x_coef, y_coef)
    scores = views.scores(coef)
    sd = root(views.mean(scores**2) * x_is_real * y_is_real)[..., None]
    coef, scores = divide(coef, sd), divide(scores, sd)
    verdict = judge([*checks, missing_check("n_pairs", coef[0])])
    return cca_fit(data, views, coef, scores, verdict.status, ridge=ridge), verdict


class _Whitening(NamedTuple):
    """A view in at most n columns, and the Cholesky factor of their ridged covariance.

    ``lift`` maps coefficients back to the view's own columns.
    """

    design: Design
    gram: Array
    factor: Array
    lift: Callable[[Array], Array]

    def unwhiten(self, vectors: Array) -> tuple[Array, Array]:
        """Coefficients (k, p), and whether each has more variance than rounding error."""
        coef = solve_lower(self.factor, vectors.T, transpose=True).T
        variance = jnp.sum(matmul(coef, self.gram) * coef, 1)
        return self.lift(coef), variance > jitter(self.gram) * jnp.sum(coef**2, 1)


def _whitening(design: Design, scale: Array, ridge: Array) -> _Whitening:
    n, p = design.values.shape
    if p <= n:
        gram = design.gram()
        factor = cholesky(gram, ridge * scale * scale + jitter(gram))
        return _Whitening(design, gram, factor, lambda coef: coef)
    # A ridge fit lies in the span of the rows, so any n columns with their inner products do.
    columns = divide(design.standardized(), scale)
    kernel = matmul(columns, columns.T)
    narrow = cholesky(kernel, jitter(kernel))

    def lift(coef: Array) -> Array:
        dual = solve_lower(narrow, coef.T, transpose=True).T
        return divide(matmul(dual - dual.mean(1, keepdims=True), columns), scale)

    ones = jnp.ones_like(design.weights)
    reduced = Design(narrow, design.weights, narrow.mean(0), ones)
    return _whitening(reduced, ones, ridge)._replace(lift=lift)


def _singular_vectors(matrix: Array, count: int) -> tuple[Array, Array]:
    """Left and right, as rows, with a derivative that is finite at ties among the rest."""
    if matrix.shape[0] < matrix.shape[1]:
        return _singular_vectors(matrix.T, count)[::-1]
    matrix = divide(matrix, jax.lax.stop_gradient(jnp.abs(matrix).max()))
    right = top_eigenpairs(matmul(matrix.T, matrix), count)[1].T
    return orthonormalize(matmul(right, matrix.T), jnp.ones_like(matrix[:, 0]), 1e-3), right
