"""How well directions predict the rows that they were not fitted to."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.linalg import divide, matmul, normalize, orthonormalize
from sdrjax._core.tuning import HeldOut, within_training_range


def row_losses(scores: Array, functions: Array, weights: Array) -> Array:
    """Each direction's squared error in its function of y, and that of predicting 0: (3, ..., n).

    The last row has the squares of the fitted values. A direction is scored apart from its length,
    which shrinkage distorts.
    """
    slope = divide(matmul(scores * functions, weights), matmul(scores**2, weights))
    fitted = slope[..., None] * within_training_range(scores, weights)
    return jnp.stack([functions - fitted, functions, fitted]) ** 2


def link_free_losses(scores: Array, basis: Array, weights: Array, is_second_order: bool) -> Array:
    """`row_losses` (3, moments, ..., d, n) of any ``scores`` (..., d, n), whatever their link.

    Each is made uncorrelated with those before it, and is paired with the function in ``basis``
    (m, n) that it predicts best, apart from theirs. The second moment is that of its square.
    """
    scores = orthonormalize(scores, weights, 1e-2)
    mixes = matmul(scores * weights, basis.T)
    features, mixes = scores[None], orthonormalize(mixes, jnp.ones_like(basis[:, 0]), 1e-2)[None]
    if is_second_order:
        squares = scores**2 - matmul(scores**2, weights)[..., None]
        squares -= matmul(squares * scores, weights)[..., None] * scores
        features = jnp.stack([scores, squares])
        mixes = jnp.stack([mixes[0], normalize(matmul(squares * weights, basis.T))])
    return row_losses(features, matmul(mixes, basis), weights)


def unexplained(held_out: HeldOut) -> Array:
    """1 - R², for each direction."""
    error, null, _ = held_out.mean
    return jnp.where(null > 0, divide(error, null), 1)


def unexplained_after_shrinkage(held_out: HeldOut) -> Array:
    """The same, once the fitted values are multiplied by the best factor in [0, 1]."""
    error, null, fitted = held_out.mean
    # The error is a quadratic in the factor. Expanded about 1, it keeps its digits when small.
    excess = (error + fitted - null) / 2
    shrinkage = jnp.clip(divide(excess, fitted), 0, 1)
    return jnp.where(
        null > 0, divide(error - shrinkage * (2 * excess - shrinkage * fitted), null), 1
    )


def deviances(shares: Array, costs: Array | np.ndarray) -> Array:
    """(..., d): the sum of log(1 - R²) over the first d directions, with their ``costs``.

    This is the held-out Gaussian deviance per row, against that of no direction.
    """
    return jnp.cumsum(jnp.log(shares + 1e-6), -1) + costs.astype(shares.dtype)
