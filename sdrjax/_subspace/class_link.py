"""Class probabilities from a few scores: a Gaussian discriminant, with a tuned temperature."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.factors import cholesky, solve_factored
from sdrjax._core.linalg import divide, einsum, matmul
from sdrjax._core.records import record, take

# A class's own covariance is mixed with so many rows of the pooled one.
POOLED_ROWS = 4
# Scores are clipped to this many standard deviations, so that no row decides a covariance.
MAX_SCORE = 6
# Candidate inverse temperatures. At 0 the probabilities are the classes' proportions.
SHARPNESS = np.append(0, np.geomspace(1 / 64, 4, 49))
# The held-out deviance that the quadratic discriminant must save.
QUADRATIC_MARGIN = 6


@record
class Discriminant:
    """Gaussian classes: ``means`` (classes, d) and ``precisions`` (classes, d, d).

    The log densities are multiplied by ``sharpness`` before the ``log_priors`` are added.
    """

    means: Array
    precisions: Array
    log_normalizers: Array
    log_priors: Array
    sharpness: Array

    def compute_log_densities(self, scores: Array) -> Array:
        """(..., d) to (..., classes), up to a term that all classes share."""
        scores = jnp.clip(scores, -MAX_SCORE, MAX_SCORE)
        bends = einsum("...a,cab,...b->...c", scores, self.precisions - self.precisions[0], scores)
        slopes = einsum("cab,cb->ac", self.precisions, self.means)
        levels = self.log_normalizers - jnp.sum(self.means.T * slopes, 0) / 2
        return levels + matmul(scores, slopes) - bends / 2

    def probabilities(self, scores: Array) -> Array:
        """(..., d) to (..., classes)."""
        return jax.nn.softmax(self.log_priors + self.sharpness * self.compute_log_densities(scores))


def fit_discriminant(
    scores: Array, indicators: Array, folds: tuple[Array, Array, Array], rows: slice
) -> tuple[Discriminant, Array, Array]:
    """The linear or quadratic discriminant of least held-out log loss, its accuracy and that loss.

    ``folds`` has each fold's scores, training mask and held-out weights on some ``rows``.
    """
    links, labels = _fit_gaussians(scores, indicators), indicators[:, rows]
    candidates, row_count = jnp.asarray(SHARPNESS, scores.dtype), folds[2].sum()
    priors = labels.sum(1) / row_count
    is_present = priors > 0

    def evaluate_fold(fold: tuple[Array, Array, Array]) -> Array:
        scores, is_training, held_out = fold
        fits = _fit_gaussians(scores, labels * is_training)
        densities = jax.vmap(Discriminant.compute_log_densities, (0, None))(fits, scores)

        def evaluate(sharpness: Array) -> Array:
            logs = jax.nn.log_softmax(jnp.log(priors) + sharpness * densities)
            logs = jnp.where(is_present, logs, -1e30)
            is_right = logs.argmax(-1) == labels.argmax(0)
            # Half a row of random labels keeps separable classes from the greatest sharpness.
            smoothing = -matmul(logs * is_present, priors) / (2 * row_count)
            return matmul(jnp.stack([-jnp.sum(logs * labels.T, -1), smoothing, is_right]), held_out)

        return lax.map(evaluate, candidates)

    losses, smoothing, right_counts = lax.map(evaluate_fold, folds).sum(0).swapaxes(0, 1)
    criterion = losses + smoothing + jnp.array([0, QUADRATIC_MARGIN / 2], scores.dtype)
    best = jnp.unravel_index(criterion.argmin(), criterion.shape)
    link = dataclasses.replace(take(links, best[1]), sharpness=candidates[best[0]])
    return link, right_counts[best] / row_count, losses[best] / row_count


def _fit_gaussians(scores: Array, indicators: Array) -> Discriminant:
    """Stacked: Fisher's linear discriminant and the quadratic one."""
    scores = jnp.clip(scores, -MAX_SCORE, MAX_SCORE)
    counts, identity = indicators.sum(1), jnp.eye(scores.shape[1], dtype=scores.dtype)
    n = counts.sum()
    means = divide(matmul(indicators, scores), counts[:, None])
    within = scores - matmul(indicators.T, means)
    is_found = jnp.any(scores != 0, 0)
    scatters = einsum("cn,nab->cab", indicators, within[:, :, None] * within[:, None])
    # One extra row of unit variance keeps perfectly separated classes short of certainty.
    pooled = (scatters.sum(0) + identity) / n
    own = (scatters + POOLED_ROWS * pooled) / (counts[:, None, None] + POOLED_ROWS)

    def make_link(covariances: Array) -> Discriminant:
        factors = jax.vmap(cholesky)(jnp.where(is_found, covariances, identity))
        normalizers = -jnp.log(jnp.diagonal(factors, 0, 1, 2)).sum(1)
        precisions = jax.vmap(solve_factored, (0, None))(factors, identity)
        return Discriminant(means, precisions, normalizers, jnp.log(counts / n), jnp.ones_like(n))

    return lax.map(make_link, jnp.stack([jnp.broadcast_to(pooled, own.shape), own]))
