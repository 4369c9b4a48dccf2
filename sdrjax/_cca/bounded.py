"""Unit vectors under an L1 bound. Vectors are (..., p) and bounds (..., 1)."""

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import divide, epsilon, norm, normalize, root


def bounded_unit(vector: Array, bound: Array) -> Array:
    """The u of greatest u'vector with |u|_2 <= 1 and |u|_1 <= bound.

    It is a rescaled soft threshold. Meeting both bounds on a set of entries never thresholds
    too much, so dropping those that come out negative ends at the exact answer.
    """
    vector = divide(vector, jnp.abs(vector).max(-1, keepdims=True))
    unit = normalize(vector)
    binds = jnp.abs(unit).sum(-1, keepdims=True) > bound

    def drop_negatives(state: tuple[Array, Array]) -> tuple[Array, Array]:
        sizes = _on_both_bounds(jnp.abs(vector), state[0] > 0, bound)
        sizes = jnp.where(binds & (sizes > 4 * epsilon(sizes)), sizes, 0)
        return sizes, jnp.any((sizes > 0) != (state[0] > 0))

    sizes, _ = lax.while_loop(lambda state: state[1], drop_negatives, (jnp.abs(unit), binds.any()))
    return jnp.where(binds, jnp.sign(vector) * sizes, unit)


def onto_face(vector: Array, bound: Array) -> Array:
    """Project a vector near one from `bounded_unit` on the constraints that hold there."""
    binds = jnp.abs(vector).sum(-1, keepdims=True) >= bound * (1 - 64 * epsilon(vector))
    sizes = _on_both_bounds(jnp.abs(vector), vector != 0, jnp.where(binds, bound, 1))
    return jnp.where(binds, jnp.sign(vector) * sizes, normalize(vector))


def _on_both_bounds(sizes: Array, is_kept: Array, bound: Array) -> Array:
    """Shift and scale the kept ``sizes`` to sum to ``bound``, at unit length unless all tie."""
    count = jnp.sum(is_kept, -1, keepdims=True, dtype=sizes.dtype)
    # Measured from the largest, ties are exact zeros and not rounding error to be magnified.
    gaps = jnp.where(is_kept, sizes - lax.stop_gradient(sizes).max(-1, keepdims=True), 0)
    deviations = jnp.where(is_kept, gaps - divide(gaps.sum(-1, keepdims=True), count), 0)
    stretch = divide(root(1 - divide(bound**2, count)), norm(deviations, -1)[..., None])
    return jnp.where(is_kept, divide(bound, count) + stretch * deviations, 0)
