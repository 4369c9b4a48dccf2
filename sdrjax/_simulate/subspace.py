"""Models for sufficient dimension reduction."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.linalg import matmul
from sdrjax._core.options import check_choice, check_count
from sdrjax._core.records import record
from sdrjax._simulate.designs import COVARIANCES, autoregressive


@record
class Sample:
    """One simulated data set and its truth.

    Attributes
    ----------
    X : (n, p)
    y : (n,)
    directions : (p, d)
        A basis of the central subspace: y depends on X only through ``X @ directions``.
    """

    X: Array
    y: Array
    directions: Array

    @property
    def support(self) -> Array:
        """(p,) bool: the variables that matter."""
        return jnp.any(self.directions != 0, -1)


# The values that the authors' scripts draw, to two decimals.
_SEAS_DIRECTIONS = {
    "M1": [[0.30, 0.23, 0.37, 0.39, 0.35, 0.20, 0.21, 0.23, 0.23, 0.22]],
    "M2": [[0.13, 0.19, 0.11, 0.31, 0.16, 0.28, 0.29, 0.29, 0.28, 0.18]],
    "M3a": [[0.50, 0.43, 0.57, 0.59, 0.55, 0.40], [0.41, 0.43, 0.43, -0.48, -0.31, -0.32]],
    "M3b": [[0.41, 0.56, 0.49, 0.46, 0.46, 0.41], [0.38, 0.43, 0.41, -0.40, -0.54, -0.51]],
    "M4": [[2.05, 2.15, 2.02, 2.35, 2.11, 2.29], [2.31, -2.36, 2.32, -2.17, 2.30, -2.27]],
}


def seas(key: Array, *, model: str = "M1", n: int = 200, p: int = 1000) -> Sample:
    """The five models on which Zeng, Mai and Zhang tested SEAS.

    With x ~ N(0, AR(0.5)) and e ~ N(0, 1):

    - ``M1``: y = b'x + e, with 10 variables.
    - ``M2``: y = sinh(b'x) + e, with 10 variables.
    - ``M3a``: y = (b1'x) exp(b2'x + e/2), with 6 variables.
    - ``M3b``: the same link, with x a mixture of three Gaussians: weights 0.4, 0.2, 0.4,
      means -1, 0, 1 on the 6 variables, and covariances AR(0.1), AR(0.5), AR(0.9).
    - ``M4``: y ~ U(-1, 1),
      ``x = AR(0.5) (b1 y + b2 |y|) + N(0, AR(0.5))``, with 6 variables.

    Returns
    -------
    Sample, with ``X`` (n, p), ``y`` (n,) and ``directions`` (p, d).

    Examples
    --------
    >>> sample = sdrjax.simulate.seas(jax.random.key(0), model="M3a", n=50, p=20)
    >>> sample.directions.shape, int(sample.support.sum())
    ((20, 2), 6)
    """
    check_choice("model", model, _SEAS_DIRECTIONS)
    check_count("n", n)
    check_count("p", p, minimum=len(_SEAS_DIRECTIONS[model][0]))
    return _seas(key, model, n, p)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _seas(key: Array, model: str, n: int, p: int) -> Sample:
    x_key, y_key, mixture_key = jax.random.split(key, 3)
    rows = np.array(_SEAS_DIRECTIONS[model]).T
    directions = jnp.asarray(np.pad(rows, ((0, p - len(rows)), (0, 0))))
    if model == "M3b":
        component = jax.random.choice(mixture_key, 3, (n,), p=jnp.array([0.4, 0.2, 0.4]))
        X = autoregressive(x_key, n=n, p=p, correlation=jnp.array([0.1, 0.5, 0.9])[component])
        X = X.at[:, : len(rows)].add(component[:, None] - 1)
    else:
        X = autoregressive(x_key, n=n, p=p)
    if model == "M4":
        y = jax.random.uniform(y_key, (n,), minval=-1, maxval=1)
        shifts = jnp.asarray(0.5 ** np.abs(np.arange(p)[:, None] - np.arange(len(rows))) @ rows)
        return Sample(X + matmul(jnp.stack([y, jnp.abs(y)], 1), shifts.T), y, directions)
    index, noise = matmul(X, directions).T, jax.random.normal(y_key, (n,))
    if model == "M1":
        return Sample(X, index[0] + noise, directions)
    if model == "M2":
        return Sample(X, jnp.sinh(index[0]) + noise, directions)
    return Sample(X, index[0] * jnp.exp(index[1] + noise / 2), directions)


# Each link's dimension, and y as a function of the indices (d, n) and standard normal noise.
_LINKS: dict[str, tuple[int, Callable[[Array, Array], Array]]] = {
    "sine": (1, lambda u, e: u[0] + jnp.sin(u[0]) + e),
    "arctan": (1, lambda u, e: 2 * jnp.arctan(u[0]) + e),
    "cubic": (1, lambda u, e: u[0] ** 3 + e),
    "arcsinh": (1, lambda u, e: jnp.arcsinh(u[0]) + e),
    "exp_sign": (2, lambda u, e: jnp.exp(u[0]) * jnp.sign(u[1]) + 0.2 * e),
}


def tan_shi_yu(
    key: Array, *, link: str = "sine", covariance: str = "identity", n: int = 200, p: int = 500
) -> Sample:
    """The models on which Tan, Shi and Yu tested adaptive sparse SIR.

    floor(sqrt(p)) variables are drawn with replacement, and their coefficients uniformly
    from -2, ..., 2. Unlike the authors, we redraw a basis that lacks full rank.

    Parameters
    ----------
    link : with u = B'x and e ~ N(0, 1), y is u + sin(u) + e (``sine``), 2 arctan(u) + e
        (``arctan``), u^3 + e (``cubic``), arcsinh(u) + e (``arcsinh``) or, with two
        directions, exp(u1) sign(u2) + 0.2 e (``exp_sign``).
    covariance : ``identity``, ``equicorrelated`` (0.4), ``autoregressive`` (0.5), or
        ``inverse_band``: the inverse of the band matrix (1, 0.5, 0.4), scaled to unit
        variances. That one factors a p x p matrix, and takes p up to 10,000.

    Returns
    -------
    Sample, with ``X`` (n, p), ``y`` (n,) and ``directions`` (p, d).

    Examples
    --------
    >>> sample = sdrjax.simulate.tan_shi_yu(jax.random.key(0), link="exp_sign", n=50, p=25)
    >>> sample.X.shape, sample.directions.shape
    ((50, 25), (25, 2))
    """
    check_choice("link", link, _LINKS)
    check_choice("covariance", covariance, COVARIANCES)
    check_count("n", n)
    check_count("p", p, minimum=_LINKS[link][0] ** 2)
    return _tan_shi_yu(key, link, covariance, n, p)


@partial(jax.jit, static_argnums=(1, 2, 3, 4))
def _tan_shi_yu(key: Array, link: str, covariance: str, n: int, p: int) -> Sample:
    x_key, y_key, basis_key = jax.random.split(key, 3)
    dimension, response = _LINKS[link]

    def draw(attempt: Array) -> Array:
        row_key, value_key = jax.random.split(jax.random.fold_in(basis_key, attempt))
        rows = jax.random.randint(row_key, (math.isqrt(p),), 0, p)
        values = jax.random.randint(value_key, (p, dimension), -2, 3).astype(float)
        return jnp.zeros_like(values).at[rows].set(values[rows])

    def is_singular(attempt: Array) -> Array:
        basis = draw(attempt)
        # The entries are integers, so a regular basis has a determinant of at least 1.
        return jnp.linalg.det(matmul(basis.T, basis)) < 0.5

    directions = draw(lax.while_loop(is_singular, lambda attempt: attempt + 1, jnp.int32(0)))
    X = COVARIANCES[covariance](x_key, n=n, p=p)
    return Sample(X, response(matmul(X, directions).T, jax.random.normal(y_key, (n,))), directions)
