"""Models for canonical correlation."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.linalg import matmul
from sdrjax._core.options import check_choice, check_count
from sdrjax._core.records import record
from sdrjax._simulate.designs import COVARIANCES, inverse_band_factor


@record
class TwoViews:
    """Two simulated views of the same rows, and their true canonical pairs.

    Attributes
    ----------
    X, Y : (n, p)
    x_directions, y_directions : (p, pairs), whose scores have unit variance.
    correlations : (pairs,)
    """

    X: Array
    Y: Array
    x_directions: Array
    y_directions: Array
    correlations: Array


# The variables in use, and each pair's weights on them.
_SHARED = [0, 5, 10, 15, 20], [[-2, -1, -1, 2, 2], [0, 0, 0, 1, 1]]
_APART = [0, 1, 2, 3, 50, 51, 52, 53], [[1] * 4 + [0] * 4, [0] * 4 + [1] * 4]
_MAI_ZHANG = {
    "M1": ("autoregressive", 0.0, *_SHARED),
    "M2": ("autoregressive", 0.3, *_SHARED),
    "M3": ("autoregressive", 0.8, *_SHARED),
    "M4": ("inverse_band", 0.0, *_SHARED),
    "M5": ("autoregressive", 0.0, list(range(4)), [[1] * 4]),
    "M6": ("autoregressive", 0.5, list(range(8)), [[1] * 8]),
    "M7": ("autoregressive", 0.5, *_APART),
    "M8": ("equicorrelated", 0.5, *_APART),
}


def mai_zhang(key: Array, *, model: str = "M1", n: int = 500, p: int = 600) -> TwoViews:
    """The models on which Mai and Zhang tested sparse CCA.

    X and Y are Gaussian, each with p columns and covariance S. Their cross-covariance is
    ``S A diag(0.9, 0.8) A' S``, where ``A = E (E' S E)^(-1/2)`` for these weights E:

    - ``M1`` to ``M4``: (-2, -1, -1, 2, 2) and (0, 0, 0, 1, 1) on columns 0, 5, 10, 15 and 20. S
      is the identity, AR(0.3), AR(0.8), and the inverse of the band matrix (1, 0.5, 0.4) scaled
      to unit variances. That last takes p up to 10,000.
    - ``M5``, ``M6``: one pair, equal on the first 4 columns with the identity, or on the first 8
      with AR(0.5).
    - ``M7``, ``M8``: two pairs, equal on columns 0 to 3 and on 50 to 53, with AR(0.5) or
      equicorrelation 0.5.

    We did not see the authors' correlations for M5, M7 and M8, so those are our choice.

    Returns
    -------
    TwoViews, with ``X`` and ``Y`` (n, p), and ``x_directions`` and ``y_directions`` (p, pairs).

    Examples
    --------
    >>> sample = sdrjax.simulate.mai_zhang(jax.random.key(0), model="M2", n=5000, p=25)
    >>> scores = sample.X @ sample.x_directions, sample.Y @ sample.y_directions
    >>> print(np.asarray(scores[0] * scores[1]).mean(0).round(1))
    [0.9 0.8]
    """
    check_choice("model", model, _MAI_ZHANG)
    check_count("n", n)
    check_count("p", p, minimum=_MAI_ZHANG[model][2][-1] + 1)
    return _mai_zhang(key, model, n, p)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _mai_zhang(key: Array, model: str, n: int, p: int) -> TwoViews:
    kind, correlation, used, pattern = _MAI_ZHANG[model]
    lags = np.abs(np.arange(p)[:, None] - np.array(used))
    if kind == "inverse_band":
        factor = inverse_band_factor(p)
        draws = matmul(jax.random.normal(key, (2 * n, p)), factor)
        covariances = matmul(factor.T, factor[:, used])
    else:
        draws = COVARIANCES[kind](key, n=2 * n, p=p, correlation=correlation)
        covariances = jnp.asarray(correlation ** (lags if kind == "autoregressive" else lags > 0))
    weights = jnp.array(pattern, draws.dtype).T
    values, vectors = jnp.linalg.eigh(matmul(weights.T, matmul(covariances[used, :], weights)))
    weights = matmul(weights, matmul(vectors / jnp.sqrt(values), vectors.T))
    correlations = jnp.array([0.9, 0.8][: len(pattern)])
    # Y starts independent of X. Only its canonical scores are then replaced.
    X, Y = draws[:n], draws[n:]
    u, v = matmul(X[:, used], weights), matmul(Y[:, used], weights)
    change = correlations * u + (jnp.sqrt(1 - correlations**2) - 1) * v
    directions = jnp.zeros((p, len(pattern))).at[used, :].set(weights)
    Y += matmul(change, matmul(covariances, weights).T)
    return TwoViews(X, Y, directions, directions, correlations)
