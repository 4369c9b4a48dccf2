"""Linear algebra at pinned precision, with derivatives that stay finite on sparse input."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from sdrjax._core.records import differentiate_as
from sdrjax._core.schedule import is_batched

FEW_ROWS = 4
SMALL_MATRIX = 4096

# By default a GPU or TPU rounds float32 factors to 10 or 7 bits. A precision context would not
# reach derivative rules, which are traced later, so every product goes through these two.
_matmul = partial(jnp.matmul, precision="highest")
einsum = partial(jnp.einsum, precision="highest")


def matmul(left: Any, right: Any) -> Array:
    """``left @ right`` at full precision, with a CPU's quick path for a matrix and one vector."""
    if is_batched():
        return _matmul(left, right)
    if right.ndim == 2 and right.size >= SMALL_MATRIX and left.size == len(right):
        return _with_vector(right, left.ravel(), 0).reshape(*left.shape[:-1], -1)
    if left.ndim == 2 and left.size >= SMALL_MATRIX and right.shape[1:] in [(), (1,)]:
        return _with_vector(left, right.ravel(), 1).reshape(-1, *right.shape[1:])
    return _matmul(left, right)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _with_vector(matrix: Array, vector: Array, axis: int) -> Array:
    """Contract an axis. On a CPU, XLA is some eight times quicker with two vectors than one."""
    pair = jnp.stack([vector, jnp.zeros_like(vector)], axis)
    return _matmul(matrix, pair)[:, 0] if axis else _matmul(pair, matrix)[0]


@partial(_with_vector.defjvp, symbolic_zeros=True)
def _with_vector_jvp(axis: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (matrix, vector), (d_matrix, d_vector), terms = primals, tangents, []
    if not isinstance(d_vector, SymbolicZero):
        terms.append(_with_vector.fun(matrix, d_vector, axis))
    if not isinstance(d_matrix, SymbolicZero):
        # With one vector, the matrix's gradient stays an outer product, which XLA fuses.
        terms.append(_matmul(d_matrix, vector) if axis else _matmul(vector, d_matrix))
    return _with_vector(matrix, vector, axis), sum(terms[1:], terms[0])


def by_rows(product: Callable[[Array], Array], rows: Array) -> Array:
    """``product(rows)``, for a product of a few rows (..., k) with a large matrix.

    Differentiated a row at a time, the matrix's gradient is a sum of outer products, which XLA
    fuses into one pass. Each matrix product would write a whole array of its own.
    """
    flat = rows.reshape(-1, rows.shape[-1])
    if not 1 < len(flat) <= FEW_ROWS:
        return product(rows)
    known = product(rows)
    return differentiate_as(jnp.stack([product(row) for row in flat]).reshape(known.shape), known)


def epsilon(array: Array) -> float:
    """The rounding unit of an array's type."""
    return float(jnp.finfo(array.dtype).eps)


def divide(numerator: Array | float, denominator: Array) -> Array:
    """A ratio that is 0, with derivative 0, where the denominator is 0."""
    zero = denominator == 0
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


def root(value: Array) -> Array:
    """A square root that is 0, with derivative 0, at and below 0."""
    vanishes = value <= 0
    return jnp.where(vanishes, 0, jnp.sqrt(jnp.where(vanishes, 1, value)))


def norm(array: Array, axis: int) -> Array:
    """The Euclidean norm along an axis, with derivative 0 at the zero vector."""
    if array.shape[axis] == 1:
        return jnp.abs(array.squeeze(axis))
    return root(jnp.sum(array**2, axis))


def normalize(array: Array, axis: int = -1) -> Array:
    """Unit vectors along an axis; a zero vector stays zero."""
    return divide(array, jnp.expand_dims(norm(array, axis), axis))


def soft_threshold(values: Array, thresholds: Array) -> Array:
    """Each value moved towards zero by its threshold, and no further."""
    return jnp.where(jnp.abs(values) >= thresholds, values - thresholds * jnp.sign(values), 0)


def shrink_columns(matrix: Array, thresholds: Array) -> Array:
    """Each column of (..., q, p) moved towards zero by its threshold, and no further."""
    lengths = norm(matrix, -2)[..., None, :]
    return matrix * jnp.where(lengths > thresholds, 1 - divide(thresholds, lengths), 0)


def largest_eigenvalue_bound(gram: Array) -> Array:
    """A close upper bound for a positive semidefinite matrix, without a derivative."""
    square = jax.lax.stop_gradient(matmul(gram, gram))
    return jnp.linalg.norm(matmul(square, square)) ** 0.25


def leading_signs(rows: Array) -> Array:
    """The sign (k, 1) of the largest entry in each of ``rows`` (k, p)."""
    return jnp.sign(jnp.take_along_axis(rows, jnp.abs(rows).argmax(1)[:, None], 1))


def principal_axis(sd_a: Array, sd_b: Array, correlation: Array) -> tuple[Array, Array]:
    """PCA of two variables: (cos, sin) of the first axis, and both axes' standard deviations.

    The angle is atan2(2 cov, var_a - var_b) / 2. Without trigonometry, zeros stay exact and a
    tiny variable keeps its digits beside a huge one. Both results stack on a last axis.
    """
    unit = jax.lax.stop_gradient(jnp.maximum(sd_a, sd_b))
    a, b = divide(sd_a, unit), divide(sd_b, unit)
    half_gap, product = (a - b) * (a + b) / 2, correlation * a * b
    radius = root(half_gap**2 + product**2)
    sign = jnp.where(product < 0, -1, 1)
    cos = jnp.where(half_gap >= 0, jnp.where(radius == 0, 1, radius + half_gap), sign * product)
    sin = jnp.where(half_gap >= 0, product, sign * (radius - half_gap))
    length = jnp.sqrt(cos**2 + sin**2)
    major = root((a**2 + b**2) / 2 + radius)
    minor = divide(a * b * root((1 - correlation) * (1 + correlation)), major)
    return jnp.stack([cos / length, sin / length], -1), jnp.stack([major * unit, minor * unit], -1)


def largest_entries(vector: Array, count: int) -> Array:
    """The indices of the ``count`` largest entries, the largest first."""
    # The CPU's quick top_k is for float32 only.
    return jax.lax.top_k(jax.lax.stop_gradient(vector).astype(jnp.float32), count)[1]


def reduce_together(maximised: list[Array], summed: list[Array]) -> tuple[Array, ...]:
    """Maxima (at least 0) and sums of like-shaped arrays, over all axes but the first.

    One fused kernel compiles and runs in about the time of any one of its reductions.
    """
    arrays = (*maximised, *summed)
    operations = [jax.lax.max] * len(maximised) + [jax.lax.add] * len(summed)
    return jax.lax.reduce(
        arrays,
        (jnp.zeros((), arrays[0].dtype),) * len(arrays),
        lambda left, right: tuple(f(a, b) for f, a, b in zip(operations, left, right, strict=True)),
        range(1, arrays[0].ndim),
    )


def orthogonal_part(row: Array, basis: Array, weights: Array) -> Array:
    """``row`` (n,) less its projection on ``basis`` (k, n), whose rows are orthonormal or zero."""
    for _ in range(2):  # The second pass removes the rounding error of the first.
        row -= matmul(matmul(basis, row * weights), basis)
    return row


def orthonormalize(rows: Array, weights: Array, floor: float) -> Array:
    """Gram-Schmidt on ``rows`` (..., k, n), in the inner product with these ``weights`` (n,).

    A row becomes zero if less than ``floor`` of its length lies outside the earlier ones.
    """

    def add_row(done: Array, entry: tuple[Array, Array]) -> tuple[Array, None]:
        index, row = entry
        least = floor * root(matmul(row**2, weights))
        row = orthogonal_part(row, done, weights)
        length = root(matmul(row**2, weights))
        return done.at[index].set(divide(row, jnp.where(length <= least, 0, length))), None

    def one_set(rows: Array) -> Array:
        return jax.lax.scan(add_row, jnp.zeros_like(rows), (jnp.arange(len(rows)), rows))[0]

    return jnp.vectorize(one_set, signature="(k,n)->(k,n)")(rows)


def transposed(matrix: Array) -> Array:
    """The transpose, written out. Folded into a product, it sends XLA to a slower CPU kernel."""
    return jax.lax.optimization_barrier(matrix.mT.ravel()).reshape(matrix.mT.shape)
