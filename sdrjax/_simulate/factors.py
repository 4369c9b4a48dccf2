"""Factor models: the treelet examples, and Bickel and Ritov's errors in variables."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.containers import as_numbers
from sdrjax._core.linalg import matmul
from sdrjax._core.options import check_choice, check_count, check_shape
from sdrjax._core.records import record


@record
class FactorSample:
    """Rows ``X = factors @ loadings.T + noise``, and their truth.

    Attributes
    ----------
    X : (n, p)
    factors : (n, K)
    loadings : (p, K)
    factor_covariance : (K, K), in the population.
    noise : (p,), each column's standard deviation of noise.
    """

    X: Array
    factors: Array
    loadings: Array
    factor_covariance: Array
    noise: Array

    @property
    def covariance(self) -> Array:
        """(p, p), of X in the population."""
        signal = matmul(matmul(self.loadings, self.factor_covariance), self.loadings.mT)
        return signal + self.noise[..., None] ** 2 * jnp.eye(self.noise.shape[-1])


def _bernoulli(key: Array, n: int, chance: float) -> Array:
    return (jax.random.bernoulli(key, chance, (n,)) - chance) / math.sqrt(chance * (1 - chance))


# Each has mean 0 and variance 1.
_SOURCES: dict[str, Callable[[Array, int], Array]] = {
    "gaussian": lambda key, n: jax.random.normal(key, (n,)),
    "uniform": lambda key, n: jax.random.uniform(key, (n,), minval=-1) * math.sqrt(3),
    "laplace": lambda key, n: jax.random.laplace(key, (n,)) / math.sqrt(2),
    "exponential": lambda key, n: jax.random.exponential(key, (n,)) - 1,
    "sign": partial(_bernoulli, chance=0.5),
    "skewed": partial(_bernoulli, chance=(3 - math.sqrt(3)) / 6),
}


def factor_model(
    key: Array,
    loadings: Any,
    *,
    n: int = 100,
    noise: Any = 1.0,
    sources: str | Sequence[str] = "gaussian",
) -> FactorSample:
    """Bickel and Ritov's independent factors: x = C e + noise * z, with z standard normal.

    Parameters
    ----------
    loadings : C, (p, K).
    noise : a standard deviation, or one for each column, (p,).
    sources : the law of the factors e, or one for each; all have mean 0 and variance 1.
        ``gaussian``; the light-tailed ``uniform`` and ``sign``; the heavy-tailed ``laplace`` and
        ``exponential``; or ``skewed``, a two-point law whose fourth cumulant is 0.

    Returns
    -------
    FactorSample, with ``X`` (n, p), ``factors`` (n, K), ``loadings`` and ``covariance``.

    Examples
    --------
    >>> sample = sdrjax.simulate.factor_model(jax.random.key(0), [[2], [1]], sources="uniform")
    >>> sample.X.shape, sample.covariance.tolist()
    ((100, 2), [[5.0, 2.0], [2.0, 2.0]])
    """
    check_count("n", n)
    loadings = jnp.asarray(as_numbers("loadings", loadings)[0], float)
    check_shape("loadings", loadings, (None, None), "be a matrix of p variables and K factors")
    p, k = loadings.shape
    sources = (sources,) * k if isinstance(sources, str) else tuple(sources)
    if len(sources) != k:
        raise ValueError(f"sources must be one name or {k}, one a factor, not {len(sources)}.")
    for source in sources:
        check_choice("sources", source, _SOURCES)
    return _factor_model(key, loadings, _per_column("noise", noise, p), n, sources)


def _per_column(name: str, value: Any, p: int) -> Array:
    array = jnp.asarray(as_numbers(name, value)[0], float)
    check_shape(name, array, (p,) if array.ndim else (), f"be one number or {p}")
    return jnp.broadcast_to(array, (p,))


@partial(jax.jit, static_argnums=(3, 4))
def _factor_model(
    key: Array, loadings: Array, noise: Array, n: int, sources: tuple[str, ...]
) -> FactorSample:
    noise_key, *keys = jax.random.split(key, 1 + len(sources))
    factors = jnp.stack([_SOURCES[name](k, n) for name, k in zip(sources, keys, strict=True)], 1)
    X = matmul(factors, loadings.T) + noise * jax.random.normal(noise_key, (n, len(noise)))
    return FactorSample(X, factors, loadings, jnp.eye(len(sources)), noise)


# The default n and p, the noise, and the columns that each factor loads on.
_EXAMPLES = {
    1: (1000, 10, 1.0, [(0, 4), (4, 8), (8, 10)]),
    2: (1000, 10, 1.0, [(0, 4), (4, 8), (8, 10)]),
    3: (100, 500, 0.5, [(0, 50), (10, 100), (200, 400)]),
}


def treelet_blocks(
    key: Array, *, example: int = 1, n: int | None = None, p: int | None = None
) -> FactorSample:
    """Lee, Nadler and Wasserman's three examples: x = sum_k u_k v_k + noise, with 0/1 loadings.

    1. Disjoint blocks of 4, 4 and 2 columns. The factors are independent Gaussians of variance
       290, 300 and 280, and the noise has variance 1. By default n = 1000 and p = 10.
    2. The same, but u_3 = -0.3 u_1 + 0.925 u_2, so only two factors are free.
    3. Loadings on columns 0 to 49, 10 to 99 and 200 to 399. The factors are independent: +-0.5,
       Bernoulli(0.4) and Bernoulli(0.3), and the noise has standard deviation 0.5. By default
       n = 100 and p = 500.

    Further columns are pure noise. We did not see the paper, so the numbers are our choice.

    Returns
    -------
    FactorSample, with ``X`` (n, p), ``factors`` (n, 3), ``loadings`` (p, 3) and ``covariance``.

    Examples
    --------
    >>> sample = sdrjax.simulate.treelet_blocks(jax.random.key(0), example=2)
    >>> print(np.asarray(sample.covariance[0]).round(1))
    [291. 290. 290. 290.   0.   0.   0.   0. -87. -87.]
    """
    check_count("example", example, 1, 3)
    usual_n, usual_p, _, blocks = _EXAMPLES[example]
    n, p = usual_n if n is None else n, usual_p if p is None else p
    check_count("n", n)
    check_count("p", p, minimum=blocks[-1][1])
    return _treelet_blocks(key, example, n, p)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _treelet_blocks(key: Array, example: int, n: int, p: int) -> FactorSample:
    *_, noise, blocks = _EXAMPLES[example]
    loadings = np.stack(
        [(first <= np.arange(p)) & (np.arange(p) < end) for first, end in blocks], 1
    )
    factor_key, noise_key = jax.random.split(key)
    if example == 3:
        chances = np.array([0.5, 0.4, 0.3])
        factors = jax.random.bernoulli(factor_key, chances, (n, 3)) - jnp.array([0.5, 0, 0])
        covariance = np.diag(chances * (1 - chances))
    else:
        mixing = np.diag(np.sqrt([290, 300, 280]))
        if example == 2:
            mixing[2] = -0.3 * mixing[0] + 0.925 * mixing[1]
        factors = matmul(jax.random.normal(factor_key, (n, 3)), mixing.T)
        covariance = mixing @ mixing.T
    X = matmul(factors, loadings.T) + noise * jax.random.normal(noise_key, (n, p))
    truth = jnp.asarray(loadings, float), jnp.asarray(covariance), jnp.full(p, noise, float)
    return FactorSample(X, factors, *truth)


@record
class ErrorsInVariables:
    """Noisy copies of one hidden variable, a response to it, and the best predictor.

    Attributes
    ----------
    X : (n, p)
    y, hidden : (n,)
    coef : (p,), of the best predictor, ``X @ coef``.
    risk, null_risk : the mean squared errors of that predictor, and of predicting 0.
    """

    X: Array
    y: Array
    hidden: Array
    coef: Array
    risk: Array
    null_risk: Array
    _loading: Array
    _noise: Array

    def risk_of(self, coef: Array, intercept: Array | float = 0.0) -> Array:
        """The exact mean squared error of predicting ``intercept + X @ coef`` on new rows."""
        error = coef - self.coef
        excess = (self._loading * error.sum(-1)) ** 2 + jnp.sum((self._noise * error) ** 2, -1)
        return self.risk + excess + intercept**2


def errors_in_variables(
    key: Array,
    *,
    n: int = 100,
    p: int = 500,
    loading: Any = None,
    slope: Any = 1.0,
    noise: Any = 1.0,
) -> ErrorsInVariables:
    """Bickel and Ritov's model, in which every column says a little about y.

    With z, e and each h_j independent and standard normal::

        x_j = loading * z + noise_j * h_j,    y = slope * z + e

    For t = loading^2 sum_j noise_j^-2, the best predictor has the coefficients
    ``slope * loading / (noise_j^2 (1 + t))`` and the risk ``1 + slope^2 / (1 + t)``.

    Parameters
    ----------
    loading : the paper's c_p. None is its hard case, 1 / sqrt(p).
    slope : the paper's gamma.
    noise : a positive standard deviation, or one for each column, (p,).

    Returns
    -------
    ErrorsInVariables, with ``X`` (n, p), ``y`` (n,), ``coef``, ``risk`` and ``risk_of``.

    Examples
    --------
    >>> sample = sdrjax.simulate.errors_in_variables(jax.random.key(0), slope=2)
    >>> print(np.round([sample.risk, sample.null_risk, sample.risk_of(np.zeros(500))], 3))
    [3. 5. 5.]
    """
    check_count("n", n)
    check_count("p", p)
    loading, slope = (
        jnp.asarray(v, float) for v in (p**-0.5 if loading is None else loading, slope)
    )
    check_shape("loading", loading, (), "be one number")
    check_shape("slope", slope, (), "be one number")
    return _errors_in_variables(key, loading, slope, _per_column("noise", noise, p), n)


@partial(jax.jit, static_argnums=4)
def _errors_in_variables(
    key: Array, loading: Array, slope: Array, noise: Array, n: int
) -> ErrorsInVariables:
    # y is one more noisy copy of z.
    loadings = jnp.append(jnp.full_like(noise, loading), slope)[:, None]
    sample = _factor_model(key, loadings, jnp.append(noise, 1), n, ("gaussian",))
    doubt = 1 / (1 + loading**2 * jnp.sum(noise**-2))
    best = slope * loading * doubt / noise**2, 1 + slope**2 * doubt, 1 + slope**2
    rows = sample.X[:, :-1], sample.X[:, -1], sample.factors[:, 0]
    return ErrorsInVariables(*rows, *best, loading, noise)
