"""How well a polynomial of a few scores predicts the functions of y.

The scores are whitened, and a rotation changes neither the span of the polynomial's terms nor their
ridge. So the fit depends only on the span of the scores, and needs no knots.
"""

import functools
import itertools
import math
import operator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.factors import cholesky, solve_factored, solve_lower, whiten
from sdrjax._core.linalg import einsum, epsilon, matmul
from sdrjax._core.moments import covariance

MAX_DEGREE = 5
DEGREES = range(MAX_DEGREE + 1)
MAX_TERMS = 34
ROWS_PER_TERM = 8
# Scores are drawn into a ball, so that no row has much leverage. At this squared length they are
# halfway to its squared radius.
BALL = 6.0
# A term of degree k has the ridge of this many rows, times (k - 1)^2.
RIDGE_ROWS = 12


class Response(NamedTuple):
    """Orthonormal functions of y (m, n), a floor (m,) under the variance left in each, and n.

    ``design_effect`` is that of the data.
    """

    basis: Array
    floors: Array
    n_rows: Array
    design_effect: Array | float = 1.0


class Link(NamedTuple):
    """A polynomial link, fitted to d scores on n rows.

    Attributes
    ----------
    fitted : (m, n), each function of y.
    deviance : the log determinant of the residuals' covariance, with the ridge's cost.
    residuals : (m, n), whitened by that covariance.
    pull : (d, n), minus the slope of half the deviance in a row's scores, over the row's weight.
    curvature : (d, d), the Gauss-Newton curvature of half the deviance, averaged over the rows.
    """

    fitted: Array
    deviance: Array
    residuals: Array
    pull: Array
    curvature: Array


def whitening(scores: Array, weights: Array) -> Array:
    """(d, d): makes centred ``scores`` (d, n) uncorrelated, with unit variance or all zero."""
    gram = covariance(scores, scores, weights)
    variances = jnp.diagonal(gram)
    ridge = jnp.where(variances > 0, 16 * epsilon(gram) * variances, 1)
    return whiten(jnp.diag(jnp.sign(variances)), gram + jnp.diag(ridge))


def count_terms(dimension: int, n_rows: Array) -> Array:
    """How many terms a link of ``dimension`` scores has on ``n_rows`` rows."""
    table = [(_count_terms_up_to(k, dimension), _get_min_rows(k, dimension)) for k in DEGREES]
    counts, min_rows = np.array(table, n_rows.dtype).T
    return jnp.where(n_rows >= min_rows, counts, 0).max()


def _count_terms_up_to(degree: int, dimension: int) -> int:
    return math.comb(dimension + degree, degree) - 1


def _get_min_rows(degree: int, dimension: int) -> float:
    """The number of rows from which a link has the terms of this ``degree``."""
    count = _count_terms_up_to(degree, dimension)
    return 0 if degree <= 2 else ROWS_PER_TERM * count if count <= MAX_TERMS else math.inf


@functools.cache
def _terms(depth: int, max_rows: int) -> tuple[np.ndarray, ...]:
    """For each dimension, products of Hermite polynomials: coefficients, slopes and ridges.

    The last array has the number of rows that each term needs, up to ``max_rows``.
    The first term is the constant. A term's slope in a score is a multiple of another term.
    """
    hermite = np.zeros((MAX_DEGREE + 1, MAX_DEGREE + 1))
    for k, unit in enumerate(np.eye(MAX_DEGREE + 1)):
        hermite[k, : k + 1] = np.polynomial.hermite_e.herme2poly(unit) / math.factorial(k) ** 0.5
    degrees = [max(k for k in DEGREES if _get_min_rows(k, d) <= max_rows) for d in range(depth + 1)]
    width = 1 + max(_count_terms_up_to(degree, d) for d, degree in enumerate(degrees))
    min_rows = np.zeros((depth + 1, width))
    coef = np.zeros((depth + 1, depth, width, MAX_DEGREE + 1))
    slopes, ridges = np.zeros((depth + 1, depth, width, width)), np.ones((depth + 1, width))
    for d in range(1, depth + 1):
        grid = itertools.product(*[DEGREES] * d, *[[0]] * (depth - d))
        powers = np.array([row for row in grid if sum(row) <= degrees[d]])
        used = slice(len(powers))
        is_lowered = (powers[:, None] - powers == np.eye(depth)[:, None, None]).all(-1)
        coef[d, :, used] = hermite[powers.T]
        slopes[d, :, used, used] = is_lowered * np.sqrt(powers.T)[..., None]
        ridges[d, used] = RIDGE_ROWS * (powers.sum(1) - 1) ** 2
        min_rows[d, used] = [_get_min_rows(degree, d) for degree in powers.sum(1)]
    return coef, slopes, ridges, min_rows


def fit_link(scores: Array, dimension: Array, response: Response, weights: Array) -> Link:
    """Regress the functions on the first ``dimension`` of ``scores`` (d, n); the rest are zero."""
    basis, floors, n_rows, _ = response
    tables = (jnp.asarray(table, scores.dtype)[dimension] for table in _terms(*scores.shape))
    coef, slopes, ridges, min_rows = tables
    coef *= (min_rows <= n_rows)[:, None]
    ridges, unmixing = ridges / n_rows + 1e-5, whitening(scores, weights)
    white = matmul(unmixing, scores)
    reach = BALL + jnp.sum(white**2, 0)
    squeeze = jnp.sqrt((BALL + 2 + jnp.asarray(dimension, white.dtype)) / reach)
    powers = jnp.stack([(squeeze * white) ** k for k in DEGREES], 1)
    terms = functools.reduce(operator.mul, einsum("dtk,dkn->dtn", coef, powers))
    centred = terms - matmul(terms, weights)[:, None]
    gram, moments = jnp.split(
        covariance(centred, jnp.vstack([centred, basis]), weights), [len(terms)], 1
    )
    link = solve_factored(cholesky(gram, ridges), moments).T
    fitted = matmul(link, centred)
    left = covariance(basis - fitted, basis - fitted, weights) + covariance(link, link, ridges)
    factor = cholesky(left, floors)
    residuals, link = jnp.split(
        solve_lower(factor, jnp.hstack([basis - fitted, link])), [len(weights)], 1
    )

    gradients = matmul(matmul(link, slopes), terms)
    gradients = squeeze * (
        gradients - white[:, None] / reach * jnp.sum(white[:, None] * gradients, 0)
    )
    pull = jnp.sum(gradients * residuals, 1)
    # A move along the scores themselves is undone by the whitening.
    pull -= matmul(covariance(pull, white, weights), white)
    curvature = einsum("amn,bmn->ab", gradients * weights, gradients)
    return Link(
        fitted,
        2 * jnp.log(jnp.diagonal(factor)).sum(),
        residuals,
        matmul(unmixing.T, pull),
        matmul(unmixing.T, matmul(curvature, unmixing)),
    )
