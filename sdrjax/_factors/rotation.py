"""The rotation that makes noisy factors independent, from their third and fourth cumulants.

Gaussian noise has neither cumulant, so unlike a tanh contrast these are not biased by it.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.factors import polar
from sdrjax._core.linalg import divide, matmul, root
from sdrjax._core.schedule import discrete
from sdrjax._solvers.fixed_point import implicit_fixed_point, iterate
from sdrjax._solvers.limits import Limits

N_STARTS = 5
TRIAL_LIMITS = Limits(1e-3, 40)


class Contrast(NamedTuple):
    """For each of some mean-zero variables y, (..., K, n).

    Attributes
    ----------
    third, fourth : (..., K), the cumulants.
    score : (..., K, n), the Hermite polynomials of degrees 2 and 3 in y, each weighted by its
        cumulant over its variance.
    strength : (..., K), the mean of ``score * y``; 0 for a Gaussian.
    """

    third: Array
    fourth: Array
    score: Array
    strength: Array


def contrast(y: Array) -> Contrast:
    """How far each row of ``y`` is from Gaussian."""

    def mean(values: Array) -> Array:
        return matmul(values, jnp.full((y.shape[-1], 1), 1 / y.shape[-1], y.dtype))

    variance = mean(y**2)
    square, cube = y**2 - variance, y**3 - 3 * variance * y
    third, fourth = mean(square * y), mean(cube * y)
    # The floors hold for two-point factors, whose polynomials can be constant.
    skew_weight = divide(third, mean(square**2) + 0.2 * variance**2)
    tail_weight = divide(fourth, mean(cube**2) + 0.6 * variance**3)
    strength = skew_weight * third + tail_weight * fourth
    score = skew_weight * square + tail_weight * cube
    return Contrast(third[..., 0], fourth[..., 0], score, strength[..., 0])


def find_rotation(mixed: Array, key: Array, limits: Limits) -> tuple[Array, Array]:
    """The orthogonal (K, K) that separates ``mixed`` (K, n), and how far its search fell short."""

    @discrete
    def search(mixed: Array, key: Array, limits: Limits) -> tuple[Array, Array]:
        def climb(starts: Array, limits: Limits) -> tuple[Array, Array]:
            return iterate(jax.vmap(lambda at: _step(mixed, at)), starts, limits, accelerate=False)

        k = len(mixed)
        # The same draws in either precision. The first start is the sparse PCA that came in.
        starts = jax.random.normal(key, (N_STARTS, k, k), jnp.float32)
        starts = starts.at[0].set(jnp.eye(k, dtype=jnp.float32))
        trials = climb(jax.vmap(polar)(starts.astype(mixed.dtype)), TRIAL_LIMITS)[0]
        strengths = contrast(matmul(trials, mixed)).strength.sum(1)
        best = jnp.argmax(strengths >= 0.99 * strengths.max())
        rotation, shortfall = climb(trials[best][None], limits)
        return rotation[0], shortfall[0]

    rotation, shortfall = search(mixed, key, limits)
    return _with_derivative(mixed, rotation), shortfall


def _step(mixed: Array, rotation: Array) -> Array:
    """FastICA's symmetric step, damped, with the noise's share of each moment taken out."""
    found = contrast(matmul(rotation, mixed))
    damping = found.strength / 2 + 1e-4 * found.strength.mean() + 1e-30
    return polar(matmul(found.score, mixed.T) / mixed.shape[1] + damping[:, None] * rotation)


_with_derivative = implicit_fixed_point(_step, accelerate=False)


def mixing_errors(factors: Array) -> Array:
    """The standard error (K, K) of how much of each separated factor (K, n) is in each other."""
    found, variances = contrast(factors), jnp.mean(factors**2, 1)
    spread = jnp.mean(found.score**2, 1)[:, None] * variances
    turning = divide(spread + spread.T, (found.strength + found.strength[:, None]) ** 2)
    # The factors of a sample are also a little correlated, which no rotation can follow.
    return root((turning + variances * variances[:, None] / 2) / factors.shape[1])


def non_normality(y: Array) -> Array:
    """D'Agostino and Pearson's K² for each row of ``y`` (K, n): chi-squared on 2 if Gaussian."""
    n, found, variance = max(y.shape[1], 8), contrast(y), jnp.mean(y**2, 1)
    skewness, kurtosis = divide(found.third, variance**1.5), divide(found.fourth, variance**2)

    peak = 3 * (n**2 + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w = math.sqrt(2 * (peak - 1)) - 1
    scaled = skewness * math.sqrt((n + 1) * (n + 3) * (w - 1) / (12 * (n - 2)))
    skew_z = jnp.arcsinh(scaled) / math.sqrt(math.log(w) / 2)

    spread = math.sqrt(24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5)))
    lean = 6 * (n**2 - 5 * n + 2) / ((n + 7) * (n + 9))
    lean *= math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    a = 6 + 8 / lean * (2 / lean + math.sqrt(1 + 4 / lean**2))
    shifted = 1 + (kurtosis + 6 / (n + 1)) / spread * math.sqrt(2 / (a - 4))
    tail_z = (1 - 2 / (9 * a) - jnp.cbrt((1 - 2 / a) / shifted)) / math.sqrt(2 / (9 * a))
    return skew_z**2 + tail_z**2
