"""Distance correlation, and its relative for the mean, of many variables with one response."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import divide, matmul, norm, root
from sdrjax._core.pairs import sum_over_partners

# Past this many rows, sorting each variable is quicker than visiting every pair.
MAX_PAIRED_ROWS = 1280


def distance_scorer(y: Array, weights: Array, *, of_mean: bool) -> Callable[[Array], Array]:
    """For centred points y (n, q): from standardised variables (n, c) to their scores (c,).

    With A and G the doubly centred matrices of |x_i - x_k| and |y_i - y_k|, the score is
    mean(A G) / sqrt(mean(A A) mean(G G)). For the mean alone, G is -y_i'y_k.
    """
    if of_mean:
        y_means, y_variance = 0 * weights, jnp.sum(matmul(y.T * weights, y) ** 2)
    else:
        y_means = (
            _pair_sums(y, y, weights, True)[1][:, 0] if y.shape[1] == 1 else _means(y, weights)
        )
        y_variance = _centred(2 * matmul(weights, y**2).sum(), y_means, y_means, weights)

    def scores(x: Array) -> Array:
        products, means = _pair_sums(x, y, weights, of_mean)
        variances = _centred(2 * matmul(weights, x**2), means, means, weights)
        return divide(
            _centred(products, means, y_means[:, None], weights), root(variances * y_variance)
        )

    return scores


def _centred(products: Array, left: Array, right: Array, weights: Array) -> Array:
    """The mean product of two doubly centred matrices, from the raw one and their row means."""
    return (
        products
        - 2 * matmul(weights, left * right)
        + matmul(weights, left) * matmul(weights, right)
    )


def _means(y: Array, weights: Array) -> Array:
    return sum_over_partners(lambda weight, point: weight * norm(y - point, 1), weights, y)


def _pair_sums(x: Array, y: Array, weights: Array, of_mean: bool) -> tuple[Array, Array]:
    """The mean over pairs of |x_i - x_k| times y's term (c,); each row's mean distance (n, c)."""
    if len(x) > MAX_PAIRED_ROWS and (of_mean or y.shape[1] == 1):
        return _sorted_sums(x, y, weights, of_mean)
    return _visited_sums(x, y, weights, of_mean)


def _visited_sums(x: Array, y: Array, weights: Array, of_mean: bool) -> tuple[Array, Array]:
    def term(weight: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        apart = weight * jnp.abs(x - row[0])
        of_y = -jnp.sum(y * row[1], 1) if of_mean else norm(y - row[1], 1)
        return apart * of_y[:, None], apart

    products, means = sum_over_partners(term, weights, (x, y))
    return matmul(weights, products), means


def _sorted_sums(x: Array, y: Array, weights: Array, of_mean: bool) -> tuple[Array, Array]:
    order = jnp.argsort(lax.stop_gradient(x.T))
    rising, masses = jnp.take_along_axis(x.T, order, 1), weights[order]

    def reach(masses: Array) -> Array:
        """sum_k masses_k |x_i - x_k|, in each variable's own order."""
        below, moments = jnp.cumsum(masses, 1), jnp.cumsum(masses * rising, 1)
        return rising * (2 * below - below[:, -1:]) - (2 * moments - moments[:, -1:])

    means = jnp.put_along_axis(rising, order, reach(masses), 1, inplace=False).T
    if of_mean:
        return -lax.map(
            lambda y: jnp.sum(masses * y[order] * reach(masses * y[order]), 1), y.T
        ).sum(0), means

    # Between blocks of rows in the order of y, the distance in y is a plain difference.
    n, y_order = len(x), jnp.argsort(lax.stop_gradient(y[:, 0]))
    n_blocks = max(math.isqrt(n) // 20, 2)
    rows = jnp.pad(y_order, (0, -n % n_blocks)).reshape(n_blocks, -1)
    shares = jnp.where(jnp.arange(rows.size).reshape(rows.shape) < n, weights[rows], 0)
    blocks, values = (jnp.argsort(y_order) // rows.shape[1])[order], y[order, 0]

    @jax.checkpoint
    def one_block(block: Array) -> Array:
        earlier = masses * (blocks < block)
        between = masses * (blocks == block) * (values * reach(earlier) - reach(earlier * values))
        return (
            2 * between.sum(1)
            + _visited_sums(x[rows[block]], y[rows[block]], shares[block], False)[0]
        )

    return lax.map(one_block, jnp.arange(n_blocks)).sum(0), means
