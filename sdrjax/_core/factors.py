"""Cholesky factors and eigenvectors that are safe under vmap and on sparse input.

On a CPU, a batched LAPACK call waits inside XLA's thread pool for the other threads, so as many
calls at once as there are cores hang for ever. Here a batch is taken one matrix at a time.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular

from sdrjax._core.linalg import divide, epsilon, matmul, orthonormalize
from sdrjax._core.records import differentiate_as, limit_to_first_order
from sdrjax._core.schedule import is_batched

SPARE_VECTORS = 10
# The batched schedule writes out factorizations up to this order, so that they fuse.
MAX_UNROLLED_ORDER = 4


def _unbatched[T](call: Callable[..., T], *arrays: Array) -> T:
    """``call`` must take only the arrays: a batching rule would trace its default arguments."""
    return lax.platform_dependent(*arrays, cpu=sequential_vmap(call), default=call)


def jitter(gram: Array) -> Array:
    """A ridge just above the rounding error of a Gram matrix, which lets a singular one factor."""
    return 16 * epsilon(gram) * jax.lax.stop_gradient(jnp.abs(gram).sum(1).max()) + 1e-30


def cholesky(gram: Array, ridge: Array | float = 0.0) -> Array:
    """The lower factor of ``gram`` (k, k), with a ``ridge``, () or (k,), on its diagonal."""
    return _cholesky(gram + ridge * jnp.eye(len(gram), dtype=jnp.result_type(gram)))


@jax.custom_jvp
def _cholesky(gram: Array) -> Array:
    if _is_unrolled(gram):
        return _factor_unrolled(gram)
    return _unbatched(lambda array: jnp.linalg.cholesky(array, symmetrize_input=False), gram)


@_cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    factor, (change,) = _cholesky(*primals), tangents
    inner = solve_lower(factor, solve_lower(factor, (change + change.T) / 2).T)
    return factor, matmul(factor, (jnp.tril(inner) + jnp.tril(inner, -1)) / 2)


def solve_lower(factor: Array, right_side: Array, *, transpose: bool = False) -> Array:
    """Solve a system in a lower-triangular ``factor``, or in its transpose."""

    def solver(transpose: bool) -> Callable[[object, Array], Array]:
        def call(matrix: Array, side: Array) -> Array:
            return solve_triangular(matrix, side, lower=True, trans=int(transpose))

        if _is_unrolled(factor):
            return lambda _, side: _substitute_unrolled(factor, side, transpose)
        return lambda _, side: _unbatched(call, factor, side)

    product = partial(matmul, factor.T if transpose else factor)
    return lax.custom_linear_solve(product, right_side, solver(transpose), solver(not transpose))


def _is_unrolled(matrix: Array) -> bool:
    return is_batched() and 0 < len(matrix) <= MAX_UNROLLED_ORDER


@jax.jit
def _factor_unrolled(gram: Array) -> Array:
    """Cholesky's outer-product algorithm, in elementwise operations."""
    columns = []
    for j in range(len(gram)):
        column = jnp.where(np.arange(len(gram)) >= j, gram[:, j] / jnp.sqrt(gram[j, j]), 0)
        gram -= column[:, None] * column
        columns.append(column)
    return jnp.stack(columns, 1)


@jax.jit(static_argnums=2)
def _substitute_unrolled(factor: Array, right_side: Array, transpose: bool) -> Array:
    """Forward substitution, or back substitution in the transpose, in elementwise operations."""
    matrix = factor.T if transpose else factor
    rows: dict[int, Array] = {}
    for i in range(len(factor))[:: -1 if transpose else 1]:
        known = sum(matrix[i, j] * row for j, row in rows.items())
        rows[i] = (right_side[i] - known) / matrix[i, i]
    return jnp.stack([rows[i] for i in range(len(factor))])


def solve_factored(factor: Array, right_side: Array) -> Array:
    """Solve a system in the matrix that has this Cholesky ``factor``."""
    return solve_lower(factor, solve_lower(factor, right_side), transpose=True)


def whiten(rows: Array, covariance: Array) -> Array:
    """Map ``rows`` (k, m) by the inverse Cholesky factor of ``covariance`` (k, k).

    Row i of the result mixes only rows 0..i. Unlike a symmetric root, the factor has a
    derivative at repeated eigenvalues.
    """
    return solve_lower(cholesky(covariance), rows)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def top_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues (count,) and their vectors (k, count) of a symmetric matrix.

    The stock derivative divides by every gap in the spectrum, so it is NaN as soon as two
    discarded eigenvalues tie, as the zeros of a sparse fit do. This one uses only gaps to a
    kept eigenvalue, and holds tied vectors still relative to each other. It is exact for
    the vectors of distinct eigenvalues, and for any function of the kept span as long as
    eigenvalue ``count`` exceeds the next one.
    """
    values, vectors = _unbatched(lambda array: jnp.linalg.eigh(array), matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


@top_eigenpairs.defjvp
def _top_eigenpairs_jvp(
    count: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (matrix,), (change,) = primals, tangents
    values, vectors = top_eigenpairs(matrix, len(matrix))
    kept = vectors[:, :count]
    coupling = matmul(vectors.T, matmul((change + change.T) / 2, kept))
    gaps = values[:count] - values[:, None]
    tied = jnp.abs(gaps) <= 32 * epsilon(values) * jnp.abs(values).max()
    rotation = coupling * divide(1.0, jnp.where(tied, 0, gaps))
    return (values[:count], kept), (jnp.diagonal(coupling), matmul(vectors, rotation))


def spectral_map(function: Callable[[Array], Array], matrix: Array) -> Array:
    """The symmetric matrix with ``function`` of the eigenvalues, differentiable where they tie."""
    values, vectors = top_eigenpairs(lax.stop_gradient(matrix), len(matrix))
    mapped, own_slopes = jax.jvp(function, (values,), (jnp.ones_like(values),))
    gaps = values - values[:, None]
    is_tied = jnp.abs(gaps) <= epsilon(values) ** 0.5 * jnp.abs(values)
    slopes = jnp.where(is_tied, own_slopes, divide(mapped - mapped[:, None], gaps))
    change = lax.stop_gradient(slopes) * matmul(vectors.T, matmul(matrix, vectors))
    inner = differentiate_as(change + jnp.diag(mapped), jnp.diag(mapped))
    inner = limit_to_first_order(inner, "the square root of a covariance matrix")
    return matmul(vectors, matmul(inner, vectors.T))


def dominant_subspace(
    product: Callable[[Array], Array], like: Array, count: int, n_sweeps: int
) -> Array:
    """Orthonormal rows, ``count`` and some spares, that hold an operator's top eigenvectors.

    ``product`` maps rows that have the length and type of the vector ``like``.
    """

    def sweep(_: int, basis: Array) -> Array:
        image = product(basis)
        return orthonormalize(divide(image, jnp.abs(image).max()), jnp.ones_like(like), 1e-6)

    # The same draw in either precision.
    shape = min(count + SPARE_VECTORS, len(like)), len(like)
    start = jax.random.normal(jax.random.key(0), shape, jnp.float32).astype(like.dtype)
    return lax.fori_loop(0, n_sweeps, sweep, start)


@jax.custom_jvp
def polar(rows: Array) -> Array:
    """The orthonormal rows nearest to ``rows`` (k, m), with k <= m. Lost rank stays lost.

    Unlike the singular vectors, this has a derivative at repeated singular values.
    """
    left, values, right = _singular(rows)
    return matmul(left * (values > 0), right)


@polar.defjvp
def _polar_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    left, values, right = _singular(*primals)
    left, right = left * (values > 0), right * (values[:, None] > 0)
    change = matmul(left.T, tangents[0])
    inside = matmul(change, right.T)
    turn = (inside - inside.T) * divide(1.0, values + values[:, None])
    outside = (change - matmul(inside, right)) * divide(1.0, values[:, None])
    return matmul(left, right), matmul(left, matmul(turn, right) + outside)


def _singular(rows: Array) -> tuple[Array, Array, Array]:
    # LAPACK can loop for a long time on a NaN.
    finite = jnp.where(jnp.isfinite(rows), rows, 0)
    left, values, right = _unbatched(lambda array: tuple(jnp.linalg.svd(array, False)), finite)
    return left, jnp.where(values > 8 * epsilon(values) * values[0], values, 0), right
