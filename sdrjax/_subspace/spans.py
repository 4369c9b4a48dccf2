"""Sets of directions, as rows (d, p), of which only the span matters."""

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.factors import top_eigenpairs, whiten
from sdrjax._core.linalg import epsilon, matmul, orthonormalize
from sdrjax._core.moments import Design
from sdrjax._core.records import differentiate_as
from sdrjax._subspace.kernels import Kernel


def first_rows(rows: Array, count: Array | int) -> Array:
    """``rows`` (..., d, p), with zeros past the first ``count``."""
    return jnp.where((jnp.arange(rows.shape[-2]) < count)[:, None], rows, 0)


def with_rows(array: Array, count: int) -> Array:
    """The first axis cut, or padded with zeros, to ``count``."""
    return jnp.pad(array[:count], [(0, max(count - len(array), 0))] + [(0, 0)] * (array.ndim - 1))


def same_eigenvectors(formula: Array, known: Array) -> Array:
    """`differentiate_as`, for rows that may come out with either sign when computed again."""
    agree = jnp.sum(formula * known, -1, keepdims=True) >= 0
    return differentiate_as(jnp.where(agree, formula, -formula), known)


def same_span(formula: Array, known: Array) -> Array:
    """`differentiate_as`, for rows that may come out in any basis of their span."""
    basis = orthonormalize(formula, jnp.ones_like(formula[0]), 1e-5)
    return differentiate_as(matmul(lax.stop_gradient(matmul(known, basis.T)), basis), known)


def uncorrelated(rows: Array, gram: Array) -> Array:
    """Gram-Schmidt in the inner product ``gram`` (p, p). Rows and columns of zeros stay zero."""
    products = matmul(matmul(rows, gram), rows.T)
    variances = jnp.diagonal(products)
    ridge = jnp.where(variances > 0, 16 * epsilon(gram) * variances, 1)
    return whiten(rows, products + jnp.diag(ridge))


def independent(coef: Array, design: Design) -> tuple[Array, Array]:
    """Rows with uncorrelated scores of unit variance, and those. A dependent row becomes zero."""
    weights = jnp.pad(design.weights, (coef.shape[1], 0))
    rows = orthonormalize(jnp.hstack([coef, design.combine(coef)]), weights, 1e-2)
    return rows[:, : coef.shape[1]], rows[:, coef.shape[1] :]


def strongest_first(coef: Array, design: Design, kernel: Kernel) -> Array:
    """The kernel's own axes within the span of ``coef``, with any zero rows last."""
    coef, scores = independent(coef, design)
    is_real = jnp.any(scores != 0, 1)
    matrix = kernel.matrix(scores.T, design.weights) - jnp.diag(~is_real)
    return first_rows(matmul(top_eigenpairs(matrix, len(coef))[1].T, coef), is_real.sum())
