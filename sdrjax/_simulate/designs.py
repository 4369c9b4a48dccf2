"""Gaussian rows with the usual covariances."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from sdrjax._core.linalg import matmul
from sdrjax._core.options import check_count


def autoregressive(key: Array, *, n: int, p: int, correlation: float | Array = 0.5) -> Array:
    """Gaussian rows with unit variances and ``cov(x_i, x_j) = correlation ** |i - j|``.

    Parameters
    ----------
    key : a random key.
    n, p : the shape of the result.
    correlation : a number in (-1, 1), or one for each row, (n,).

    Examples
    --------
    >>> X = sdrjax.simulate.autoregressive(jax.random.key(0), n=5000, p=3)
    >>> round(float(np.corrcoef(X.T)[0, 1]), 1)
    0.5
    """
    check_count("n", n)
    check_count("p", p)
    return _autoregressive(jax.random.normal(key, (p, n)), correlation)


@jax.jit
def _autoregressive(noise: Array, correlation: Array) -> Array:
    def next_column(previous: Array, fresh: Array) -> tuple[Array, Array]:
        return correlation * previous + jnp.sqrt(1 - correlation**2) * fresh, previous

    return lax.scan(next_column, noise[0], jnp.roll(noise, -1, 0))[1].T


def _equicorrelated(key: Array, *, n: int, p: int, correlation: float = 0.4) -> Array:
    noise = jax.random.normal(key, (n, p + 1))
    return math.sqrt(correlation) * noise[:, :1] + math.sqrt(1 - correlation) * noise[:, 1:]


def inverse_band_factor(p: int) -> Array:
    """F, such that F'F is the inverse of the band matrix (1, 0.5, 0.4) with unit variances."""
    if p > MAX_INVERSE_BAND_VARIABLES:
        raise ValueError(
            f"The inverse band covariance takes p up to {MAX_INVERSE_BAND_VARIABLES}, not {p}. "
            "Use an autoregressive one, whose inverse is banded too."
        )
    band = jnp.eye(p) + sum(
        value * (jnp.eye(p, k=lag) + jnp.eye(p, k=-lag)) for lag, value in ((1, 0.5), (2, 0.4))
    )
    factor = solve_triangular(jnp.linalg.cholesky(band), jnp.eye(p), lower=True)
    return factor / jnp.linalg.norm(factor, axis=0)


def _inverse_band(key: Array, *, n: int, p: int) -> Array:
    return matmul(jax.random.normal(key, (n, p)), inverse_band_factor(p))


COVARIANCES: dict[str, Callable[..., Array]] = {
    "identity": partial(autoregressive, correlation=0.0),
    "equicorrelated": _equicorrelated,
    "autoregressive": autoregressive,
    "inverse_band": _inverse_band,
}
MAX_INVERSE_BAND_VARIABLES = 10_000
