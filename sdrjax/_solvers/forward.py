"""Forward selection for least squares, and backward elimination to rank what it chose."""

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.factors import solve_lower
from sdrjax._core.linalg import divide, epsilon, matmul, orthogonal_part, root


def select_forward(features: Array, y: Array, weights: Array, n_steps: int) -> Array:
    """The indices (n_steps,) of the features that greedily lower the weighted squared error.

    ``features`` (m, n) have mean 0 and variance 1 or 0, and ``y`` (q, n) has mean 0. Of near equals
    the first is taken, and a step costs one product with the features. The indices come in the
    reverse order of backward elimination, so that an early choice which later ones made redundant
    goes last. Steps that found nothing left to add give -1, at the end.
    """
    rounding, variance = 1000 * epsilon(features), matmul(y**2, weights).sum()

    def add(state: tuple, index: Array) -> tuple[tuple, Array]:
        scores, products, unexplained = state
        gains = divide(jnp.sum(products**2, 0), jnp.where(unexplained > rounding, unexplained, 0))
        best = jnp.argmax(gains >= gains.max() * (1 - rounding))
        is_idle = ~(gains[best] > (rounding / 10) ** 2 * variance)
        score = orthogonal_part(features[best], scores, weights)
        score = jnp.where(is_idle, 0, divide(score, root(matmul(score**2, weights))))
        overlaps = matmul(features, score * weights)
        products -= matmul(y, score * weights)[:, None] * overlaps
        state = scores.at[index].set(score), products, unexplained - overlaps**2
        return state, jnp.where(is_idle, -1, best)

    scores = jnp.zeros((n_steps, len(weights)), features.dtype)
    start: tuple = scores, matmul(features, (y * weights).T).T, matmul(features**2, weights)
    (scores, _, _), chosen = lax.scan(add, start, jnp.arange(n_steps))
    weighted, is_real = (scores * weights).T, chosen >= 0
    triangle = jnp.tril(matmul(features[chosen], weighted)) * is_real[:, None] + jnp.diag(~is_real)
    return chosen[_by_elimination(triangle, matmul(y, weighted), is_real)]


def _by_elimination(triangle: Array, effects: Array, is_real: Array) -> Array:
    """Rank features that are ``triangle`` times orthonormal scores of these ``effects`` (q, K)."""
    inverse = solve_lower(triangle, jnp.eye(len(triangle), dtype=triangle.dtype))

    def drop(
        state: tuple[Array, Array, Array], _: None
    ) -> tuple[tuple[Array, Array, Array], Array]:
        inverse_gram, coef, is_left = state
        costs = jnp.where(
            is_real, divide(jnp.sum(coef**2, 0), jnp.abs(jnp.diagonal(inverse_gram))), -1
        )
        least = jnp.argmin(jnp.where(is_left, jnp.nan_to_num(costs), jnp.inf))
        shares = divide(inverse_gram[least], inverse_gram[least, least])
        inverse_gram, coef = (part - part[:, least, None] * shares for part in (inverse_gram, coef))
        return (inverse_gram, coef, is_left.at[least].set(False)), least

    start = matmul(inverse.T, inverse), matmul(effects, inverse), jnp.ones_like(is_real)
    return lax.scan(drop, start, length=len(triangle), reverse=True)[1]
