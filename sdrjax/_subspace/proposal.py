"""Where a further direction may lie: the terms of degree one or two that best fit the residuals."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import divide, largest_entries, matmul, root
from sdrjax._core.moments import Design, covariance
from sdrjax._core.schedule import map_elements
from sdrjax._subspace.index_fit import Fitted
from sdrjax._subspace.indices import Indices
from sdrjax._subspace.polynomial import whitening
from sdrjax._subspace.scorers import score_columns

# Every product of two variables is tried among this many.
PAIRED_VARIABLES = 128
N_SEEDS = 3
# Variables are drawn in to this many standard deviations, so that no row decides a product.
SOFT_LIMIT = 3


def _softened(values: Array) -> Array:
    return values / jnp.sqrt(1 + values**2 / SOFT_LIMIT**2)


def _explained_by_square(residuals: Array, columns: Array) -> Array:
    return jnp.sum(matmul(residuals, columns**2 / (1 + columns**2 / SOFT_LIMIT**2)) ** 2, 0)


def propose(fitted: Fitted, design: Design) -> tuple[Array, Array]:
    """Seeds for a direction: pairs of columns (N_SEEDS, 2), and the sign that joins each pair.

    A variable that matters by itself, by its square or times a score is paired with itself.
    """
    weights, residuals = design.weights, fitted.link.residuals
    scores = fitted.indices.scores(fitted.indices.variables(design))
    scores = matmul(whitening(scores, weights), scores)
    given = jnp.vstack([jnp.ones_like(weights), _softened(scores)])

    squares = score_columns(design, partial(_explained_by_square, residuals * weights))
    mixed = design.correlate(given[:, None] * residuals)
    strengths = jnp.maximum(squares, jnp.sum(mixed**2, 1).max(0))
    columns = largest_entries(strengths, min(len(strengths), PAIRED_VARIABLES))

    rows = design.restrict(columns).standardized().T
    rows -= matmul(covariance(rows, scores, weights), scores)
    variances = matmul(rows**2, weights)[:, None]
    rows = _softened(divide(rows, root(jnp.where(variances > 1e-2, variances, 0))))
    partners = jnp.vstack([rows, given])
    products = map_elements(
        lambda residual: covariance(rows * residual, partners, weights), residuals
    )
    spreads = covariance(rows**2, partners**2, weights) - covariance(rows, partners, weights) ** 2
    gains = divide(jnp.sum(products**2, 0), jnp.where(spreads > 1e-3, spreads, 0))

    def next_seed(gains: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        first, second = jnp.divmod(jnp.argmax(gains >= gains.max() * (1 - 1e-4)), len(partners))
        second = jnp.where(second < len(rows), second, first)
        own = products[:, first, first] + products[:, second, second]
        sign = jnp.where(jnp.sum(own * products[:, first, second]) >= 0, 1, -1)
        pair = jnp.stack([first, second])
        return gains.at[pair].set(0).at[:, pair].set(0), (columns[pair], sign.astype(gains.dtype))

    return lax.scan(next_seed, gains, length=N_SEEDS)[1]


def with_seed(indices: Indices, design: Design, pair: Array, sign: Array) -> Indices:
    """One more free direction: the sum or difference of a ``pair`` of columns."""
    indices = indices.regather(jnp.zeros_like(design.mean).at[pair].set(1))
    seed = (indices.columns == pair[0]) + sign * (indices.columns == pair[1])
    return indices._replace(
        dimension=indices.dimension + 1,
        is_member=indices.is_member | (seed != 0),
        coef=indices.coef.at[indices.dimension].set(seed, mode="drop"),
    )
