"""The three sets of functions of y that SEAS regresses on X. Each is (m, n), and has no units."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.linalg import divide, matmul, orthonormalize, root
from sdrjax._core.moments import standardize
from sdrjax._core.responses import rank_columns
from sdrjax._subspace.slices import slice_response
from sdrjax._subspace.splines import quantile_knots

# What the cube adds to y is mostly noise.
CUBE_WEIGHT = 1 / 3


def indicators(data: Data, weights: Array, n_slices: int) -> Array:
    """Of the slices, each over the root of its share."""
    return slice_response(data, weights, n_slices).functions()


def within_slices(data: Data, weights: Array, n_slices: int) -> Array:
    """The winsorised y in each slice, and zero outside it."""
    y = _winsorize(standardize(data.y, weights).standardized().T, data.ranks, weights)
    members = slice_response(data, weights, n_slices).members.reshape(len(y), n_slices, -1)
    return (members * divide(y, root(matmul(y**2, weights))[:, None])[:, None]).reshape(
        -1, len(weights)
    )


def powers(data: Data, weights: Array, n_slices: int) -> Array:
    """The first three powers of the centred y, each winsorised, and then made orthogonal."""
    y = standardize(data.y, weights).standardized().T
    ranks = jnp.vstack([data.ranks, rank_columns(jnp.abs(y).T), data.ranks])
    functions = _winsorize(jnp.vstack([y, y**2, y**3]), ranks, weights)
    functions = jnp.vstack([jnp.ones_like(weights), functions])
    shares = np.repeat(np.array([1, 1, CUBE_WEIGHT], y.dtype), len(y))[:, None]
    return orthonormalize(functions, weights, 1e-3)[1:] * shares


def _winsorize(values: Array, ranks: Array, weights: Array) -> Array:
    """Clipped at the outer deciles, unless ties would leave a constant."""
    deciles = quantile_knots(values, ranks, weights > 0, 9)
    low, high = deciles[:, 1:2], deciles[:, -2:-1]
    return jnp.where(
        low < high, jnp.where(values < low, low, jnp.where(values > high, high, values)), values
    )


SEAS_KERNELS: dict[str, Callable[[Data, Array, int], Array]] = {
    "sir": indicators,
    "intra": within_slices,
    "pfc": powers,
}
