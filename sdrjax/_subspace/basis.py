"""Functions of the response, whose regressions on X span the central subspace."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.data import Data
from sdrjax._core.factors import whiten
from sdrjax._core.linalg import divide, matmul, root
from sdrjax._core.moments import covariance
from sdrjax._core.responses import distribution

FUNCTIONS_PER_RESPONSE = 4
# Several responses share this many functions, down to one each.
FUNCTIONS_IN_ALL = 20
# y is clipped this many interquartile ranges beyond its quartiles.
FENCE = 4.0


def basis_orders(data: Data, n_directions: int = 1) -> np.ndarray:
    """How rough each function is: 1 for class indicators and y itself, then 2, 3, ...

    There are enough functions for ``n_directions``, if y is numeric.
    """
    if data.n_classes is not None:
        return np.ones(data.n_classes - 1)
    q = data.y.values.shape[1]
    each = max(min(FUNCTIONS_IN_ALL // q, FUNCTIONS_PER_RESPONSE), -(-n_directions // q))
    return np.repeat(np.arange(1.0, each + 1), q)


def response_basis(data: Data, orders: np.ndarray, weights: Array) -> Array:
    """Functions (m, n) that are centred and orthonormal on the weighted rows.

    A numeric y gives itself, with far outliers pulled in, and cosines of its rank. A function
    that adds nothing to those before it, as when y has few values, comes out near zero.
    """
    shrinkage: Array | float = 1e-4
    if data.n_classes is not None:
        functions = data.indicators()[1:]
    else:
        y, levels = data.y.values.T, distribution(data.ranks, weights)
        # The first cosine mostly repeats y, and what is left of it is rougher than the second.
        frequencies = np.r_[2, 1, 3 : len(orders) + 1][: int(orders[-1]) - 1].astype(y.dtype)
        cosines = jnp.cos(np.pi * frequencies[:, None, None] * levels).reshape(-1, len(weights))
        functions = jnp.concatenate([_clip_outliers(y, levels, weights), cosines])
        # Whitening many responses on few rows would magnify directions that are only noise.
        shrinkage += (len(y) - 1) / data.n_rows
    functions -= matmul(functions, weights)[:, None]
    variance = matmul(functions**2, weights)[:, None]
    functions = divide(functions, root(jnp.where(variance > 1e-10, variance, 0)))
    gram = covariance(functions, functions, weights)
    return whiten(functions, gram + shrinkage * jnp.eye(len(gram), dtype=gram.dtype))


def _clip_outliers(y: Array, levels: Array, weights: Array) -> Array:
    """y (q, n) within its fences, in units of its range."""
    y = divide(y, lax.stop_gradient(jnp.abs(y).max(1, keepdims=True)))
    lower = jnp.where((weights > 0) & (levels >= 0.25), y, jnp.inf).min(1, keepdims=True)
    upper = jnp.where((weights > 0) & (levels <= 0.75), y, -jnp.inf).max(1, keepdims=True)
    reach = jnp.where(upper > lower, FENCE * (upper - lower), 2)
    y = jnp.clip(y, lower - reach, upper + reach)
    return divide(y, lax.stop_gradient(jnp.abs(y).max(1, keepdims=True)))
