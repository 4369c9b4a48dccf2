"""Whether a direction of the linear stage only repeats what the link makes of the earlier ones.

Unless X is Gaussian, a linear score can mimic a curve in the earlier scores. It then lowers the
held-out deviance, as the link shrinks its own curved terms, although y does not depend on it.
"""

import jax.numpy as jnp
from jax import Array

from sdrjax._core.factors import cholesky
from sdrjax._core.linalg import matmul
from sdrjax._core.moments import covariance
from sdrjax._subspace.polynomial import Response, fit_link
from sdrjax._subspace.scoring import Scoring
from sdrjax._subspace.spans import first_rows

# The deviance, for each function of y, that a score must gain given the earlier scores.
MIN_PARTIAL_GAIN = 3.0
# Above this, the bulk of a score is too narrow for the polynomial to resolve.
MAX_KURTOSIS = 4.0


def get_drop_tolerance(scores: Array, index: Array, whole: Scoring, noise: Array) -> Array:
    """The held-out deviance that dropping row ``index`` of white ``scores`` (d, n) may cost.

    It is 0 unless the score is mimicked. It is then infinite if the score is uncorrelated with y
    given the earlier ones, and ``noise`` if the polynomial is too coarse to tell.
    """
    weights, rows = whole.design.weights, jnp.vstack([whole.basis, scores[index]])
    floors = jnp.full(len(rows), 1e-3, rows.dtype)
    # As if on many more rows, the link has nearly no ridge.
    response = Response(rows, floors, 100 * whole.n_rows)
    fitted = fit_link(first_rows(scores, index), index, response, weights).fitted
    total, through = (matmul(part[:-1], rows[-1] * weights) for part in (rows, fitted))
    is_mimicked = 2 * jnp.sum(through * total) > jnp.sum(total**2)
    last = cholesky(covariance(rows - fitted, rows - fitted, weights), floors)[-1]
    gain = whole.n_independent * jnp.log(jnp.sum(last**2) / last[-1] ** 2)
    is_heavy_tailed = matmul(scores[0] ** 4, weights) > MAX_KURTOSIS
    tolerance = jnp.where(gain < MIN_PARTIAL_GAIN * len(total), jnp.inf, is_heavy_tailed * noise)
    return jnp.where(is_mimicked, tolerance, 0)
