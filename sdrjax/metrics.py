"""How far an estimate is from the truth. All work under jit and vmap."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.containers import as_numbers
from sdrjax._core.linalg import divide, epsilon, matmul, normalize, orthonormalize, root
from sdrjax._core.options import check_shape

__all__ = ["SupportError", "amari_error", "subspace_error", "support_error"]


def subspace_error(estimate: Any, truth: Any) -> Array:
    """The distance between two spans, as Zeng, Mai and Zhang measure it.

    With P the orthogonal projector on a matrix's columns, and d the rank of ``truth``::

        |P(estimate) - P(truth)|_F / sqrt(2 d)

    It is 0 for equal spans and 1 for orthogonal ones of equal dimension, and can exceed 1 when
    the estimate has too many directions. Zero and dependent columns add nothing to a span.

    Parameters
    ----------
    estimate : (p, k) or (p,)
    truth : (p, d) or (p,). If it is all zero, d counts as 1.

    Examples
    --------
    >>> print(sdrjax.metrics.subspace_error([1, 1, 0], [2, 0, 0]).round(3))
    0.707
    """
    return _subspace_error(*_matrices(estimate, truth))


@jax.jit
def _subspace_error(estimate: Array, truth: Array) -> Array:
    ours, theirs = _orthonormal_rows(estimate), _orthonormal_rows(truth)
    overlap = matmul(ours, theirs.T)
    # Summing what each basis leaves outside the other is exact near 0, and needs no p x p.
    extra, missed = ours - matmul(overlap, theirs), theirs - matmul(overlap.T, ours)
    rank = jnp.maximum(jnp.any(theirs != 0, 1).sum(), 1)
    return root((jnp.sum(extra**2) + jnp.sum(missed**2)) / (2 * rank))


def _unit_columns(matrix: Array) -> Array:
    matrix = divide(matrix, jax.lax.stop_gradient(jnp.abs(matrix).max(0)))
    return normalize(matrix, 0)


def _orthonormal_rows(matrix: Array) -> Array:
    """A basis of the columns, with a row of zeros for each dependent one."""
    ones = jnp.ones(len(matrix), matrix.dtype)
    return orthonormalize(_unit_columns(matrix).T, ones, 64 * epsilon(matrix))


class SupportError(NamedTuple):
    """The shares of the true variables, and of the others, that an estimate chose."""

    true_positive_rate: Array
    false_positive_rate: Array


def support_error(estimate: Any, truth: Any) -> SupportError:
    """Compare the variables chosen, A, with the true ones, S.

    The true positive rate is ``|A and S| / |S|``, and the false one ``|A not S| / (p - |S|)``.
    With no true variables the first is 1; with no others the second is 0.

    Parameters
    ----------
    estimate, truth : (p,) masks or coefficients, or (p, d) directions. A nonzero row is chosen.

    Examples
    --------
    >>> print(*sdrjax.metrics.support_error([True, False, True, False], [0.5, 0, 0, 0]))
    1.0 0.33333334
    """
    # The sign of a NaN is NaN, so the estimate of an invalid fit is not scored as a choice.
    chosen, true = (jnp.sign(jnp.abs(matrix).sum(1)) for matrix in _matrices(estimate, truth))
    missed = divide(jnp.sum(true * (1 - chosen)), true.sum())
    return SupportError(1 - missed, divide(jnp.sum(chosen * (1 - true)), jnp.sum(1 - true)))


def amari_error(estimate: Any, truth: Any) -> Array:
    """Amari, Cichocki and Yang's distance between loadings, up to order, sign and scale.

    With both scaled to unit columns and ``P = |pinv(estimate) truth|`` entry by entry::

        [sum_i (sum_j P_ij / max_j P_ij - 1) + sum_j (sum_i P_ij / max_i P_ij - 1)] / (2 K (K - 1))

    It lies in [0, 1]; a row or column of P that is all zero counts as the worst. It cannot see
    error outside the true span, so report `subspace_error` too.

    Parameters
    ----------
    estimate, truth : (p, K), with K at least 2.

    Examples
    --------
    >>> print(sdrjax.metrics.amari_error([[0, -3], [2, 0]], [[1, 0], [0, 1]]))
    0.0
    """
    estimate, truth = _matrices(estimate, truth)
    check_shape("estimate", estimate, truth.shape, f"have the shape of truth, {truth.shape}")
    if truth.shape[1] < 2:
        raise ValueError("amari_error needs at least 2 columns. For one, use subspace_error.")
    return _amari_error(estimate, truth)


@jax.jit
def _amari_error(estimate: Array, truth: Array) -> Array:
    k = truth.shape[1]
    mixing = jnp.abs(matmul(jnp.linalg.pinv(_unit_columns(estimate)), _unit_columns(truth)))
    lines = jnp.concatenate([mixing, mixing.T])
    peaks = lines.max(1)
    return jnp.mean(jnp.where(peaks == 0, k, divide(lines.sum(1), peaks)) - 1) / (k - 1)


def _matrices(estimate: Any, truth: Any) -> tuple[Array, Array]:
    estimate, truth = (
        jnp.asarray(as_numbers(name, value)[0])
        for name, value in (("estimate", estimate), ("truth", truth))
    )
    dtype = jnp.result_type(estimate, truth, float)
    estimate, truth = (array[:, None] if array.ndim == 1 else array for array in (estimate, truth))
    check_shape("truth", truth, (None, None), "be a vector or a matrix")
    check_shape("estimate", estimate, (len(truth), None), f"have the {len(truth)} rows of truth")
    return estimate.astype(dtype), truth.astype(dtype)
