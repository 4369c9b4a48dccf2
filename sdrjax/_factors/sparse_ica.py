"""Sparse loadings on independent factors, under noise."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.checks import admit, check_nonnegative
from sdrjax._core.data import Data
from sdrjax._core.factors import cholesky, solve_factored
from sdrjax._core.inputs import read_option, read_rows
from sdrjax._core.linalg import divide, largest_entries, leading_signs, matmul, root
from sdrjax._core.moments import common_unit, deviations, standardize
from sdrjax._core.options import check_components
from sdrjax._core.programs import compiled
from sdrjax._core.schedule import discrete
from sdrjax._core.status import Check, Status, Verdict, judge, void_if_invalid
from sdrjax._core.tuning import read_key
from sdrjax._factors.fit import FactorFit
from sdrjax._factors.operator import covariance_of
from sdrjax._factors.rotation import contrast, find_rotation, mixing_errors, non_normality
from sdrjax._factors.signal import find_signal
from sdrjax._solvers.fixed_point import convergence_check, default_tol
from sdrjax._solvers.limits import Limits, read_limits

# Between two Gaussian factors, the least normal direction has a larger K² in about 4% of samples.
CRITICAL_VALUE = 11.0
# A rotation that is less certain than this would let true loadings pass for zeros.
MAX_MIXING_ERROR = 0.15
ZERO_SEARCH_STEPS = 6


def sparse_ica(
    X: Any,
    *,
    n_components: int,
    threshold: Any = 3.0,
    standardize: bool = False,
    key: Array | None = None,
    tol: Any = None,
    max_steps: int = 2000,
) -> FactorFit:
    """Sparse loadings of independent factors, which Bickel and Ritov conjectured can be recovered.

    The model, with independent factors e of variance 1 and Gaussian noise z, is::

        x_j = sum_k C_jk e_k + sigma_j z_j

    They give no algorithm. Ours has three steps:

    1. Factor analysis of the variables that stand out from the noise gives C up to a rotation.
    2. The rotation maximises the factors' third and fourth cumulants, which the noise lacks.
    3. Loadings near zero are set to zero, and if they cluster there, they correct the mixing.

    C is identified, up to the order and signs of its columns, if at most one factor is Gaussian.

    Parameters
    ----------
    X : (n, p); p may far exceed n.
    n_components : K, at most p and n - 1.
    threshold : in step 3, how many standard errors count as near zero. 0 skips that step.
    standardize : if True, the loadings are those of the standardised columns.
    key : for the starts of the rotation. None is a fixed key.
    tol, max_steps : as for `sparse_pca`.

    Returns
    -------
    FactorFit, with ``loadings`` (p, K), ``noise_variance``, ``skewness``, ``kurtosis`` and
    ``transform``, the strongest factor first. Its status is ``NOT_IDENTIFIED`` if two factors pass
    for Gaussian, when only the span of their loadings means anything, or if one is lost in noise.

    Notes
    -----
    Differentiable in X, with the zeros held fixed.

    Examples
    --------
    >>> C = np.zeros((50, 2))
    >>> C[:8, 0], C[4:10, 1] = 2, 1
    >>> sources = "uniform", "exponential"
    >>> sample = sdrjax.simulate.factor_model(jax.random.key(0), C, n=1000, sources=sources)
    >>> print(np.asarray(sdrjax.sparse_ica(sample.X, n_components=2).loadings[:12].T).round() + 0)
    [[2. 2. 2. 2. 2. 2. 2. 2. 0. 0. 0. 0.]
     [0. 0. 0. 0. 1. 1. 1. 1. 1. 1. 0. 0.]]
    """
    data, names = read_rows(X)
    check_components(n_components, *data.X.values.shape)
    options = (
        read_option("threshold", threshold, data),
        read_limits(data, tol, max_steps, default_tol),
    )
    fit, verdict = _sparse_ica(data, *options, key, n_components, bool(standardize))
    return verdict.deliver(fit, names)


@compiled("n_components", "is_standardized")
def _sparse_ica(
    data: Data,
    threshold: Array,
    limits: Limits,
    key: Array | None,
    n_components: int,
    is_standardized: bool,
) -> tuple[FactorFit, Verdict]:
    checks = [*data.checks(), check_nonnegative("threshold", threshold), limits.check()]
    data, threshold, limits = admit(checks, (data, threshold, limits))
    design = standardize(data.X, data.weights)
    unit = common_unit(deviations(design, is_standardized))
    cov = covariance_of(design, is_standardized, unit)
    signal, span_shortfall = find_signal(cov, len(design.values), n_components, limits)
    mixed = design.rescaled(is_standardized, unit).combine(signal.unmixing)
    rotation, shortfall = find_rotation(mixed, read_key(key), limits)
    factors = matmul(rotation, mixed)
    loadings = _sparsify(matmul(rotation, signal.loadings), signal.noise, factors, threshold)

    order = largest_entries(jnp.sum(loadings**2, 1), n_components)
    signs = leading_signs(loadings[order])
    loadings, shape = loadings[order] * signs, contrast(factors[order] * signs)
    weighted = divide(loadings, signal.noise)
    directions = solve_factored(cholesky(matmul(weighted, loadings.T), 1.0), weighted)
    directions *= design.rescaled(is_standardized, unit).inverse_scale

    n_gaussian = jnp.sum(non_normality(lax.stop_gradient(factors)) < CRITICAL_VALUE)
    checks += [
        Check(
            signal.is_faint,
            f"Fewer than n_components={n_components} factors stand out from the noise.",
            Status.NOT_IDENTIFIED,
        ),
        Check(
            n_gaussian > 1,
            "{value:g} factors pass for Gaussian, so their rotation is not identified: trust only "
            "the span of their loadings. More rows may tell them apart.",
            Status.NOT_IDENTIFIED,
            n_gaussian,
        ),
        convergence_check(jnp.maximum(span_shortfall, jnp.where(n_gaussian > 1, 0, shortfall))),
    ]
    verdict, variances = judge(checks), jnp.sum(loadings**2, 1)
    shares = divide(variances, jnp.sum(cov.sd**2))
    estimates = loadings.T * unit, directions.T, variances * unit * unit, shares
    details: dict[str, Any] = {
        "noise_variance": signal.noise * unit * unit,
        "skewness": shape.third,
        "kurtosis": shape.fourth,
    }
    estimates, details = void_if_invalid(verdict.status, (estimates, details))
    centre = data.X.offset.moved(design.mean)
    return FactorFit(*estimates, verdict.status, centre, **details), verdict


def _sparsify(loadings: Array, noise: Array, factors: Array, threshold: Array) -> Array:
    """Move each row of ``loadings`` (K, p) along the others, to where its near-zeros vanish.

    It is a ridge regression of the row on the others, over the variables where it is near zero. The
    prior on each coefficient is the uncertainty that the cumulants left.
    """
    k, n = factors.shape
    doubts = jnp.minimum(mixing_errors(factors), MAX_MIXING_ERROR) * (
        1 - jnp.eye(k, dtype=noise.dtype)
    )
    errors = root(jnp.mean(factors**2, 1)[:, None] * noise / n)

    def corrected(others: Array, row: Array, error: Array, is_zero: Array) -> Array:
        precisions = divide(1.0, error * is_zero)
        predictors = others * precisions
        factor = cholesky(matmul(predictors, predictors.T), 1.0)
        return row - matmul(solve_factored(factor, matmul(predictors, row * precisions)), others)

    @discrete
    def find_zeros(
        others: Array, row: Array, error: Array, threshold: Array
    ) -> tuple[Array, Array]:
        def narrow(step: Array, at: tuple[Array, Array]) -> tuple[Array, Array]:
            doubt = jnp.sum(others**2, 0) * jnp.maximum(1 - step / 4, 0).astype(row.dtype) ** 2
            is_zero = at[0] ** 2 < threshold**2 * (error**2 + doubt)
            return corrected(others, row, error, is_zero), is_zero

        moved, is_zero = lax.fori_loop(0, ZERO_SEARCH_STEPS, narrow, (row, row == 0))
        # Dense loadings also have some near zero, but about as many in the next band outwards.
        n_inside = jnp.sum(is_zero & (row != 0)) - (k - 1)
        n_beside = jnp.sum(~is_zero & (jnp.abs(moved) < 2 * threshold * error))
        is_sparse = n_inside > 2 * n_beside + 1
        return jnp.where(is_sparse, is_zero, jnp.abs(row) < threshold * error), is_sparse

    def one_row(entry: tuple[Array, Array, Array]) -> Array:
        doubt, row, error = entry
        others = doubt[:, None] * loadings
        is_zero, is_sparse = find_zeros(others, row, error, threshold)
        return jnp.where(is_zero, 0, corrected(others, row, error, is_zero & is_sparse))

    return lax.map(one_row, (doubts, loadings, errors))
