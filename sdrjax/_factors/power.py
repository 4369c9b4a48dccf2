"""Sparse components by thresholded power iterations, from starts that need no clear eigenvalue.

A component's loadings are the covariances of the variables with its score, once the earlier
scores are regressed out, shrunk to zero where the correlation is below the penalty.
"""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.linalg import divide, epsilon, largest_entries, matmul, normalize, root
from sdrjax._factors.operator import Covariance
from sdrjax._solvers.fixed_point import implicit_fixed_point, iterate
from sdrjax._solvers.limits import Limits

PILOT_SWEEPS = 4
TRIAL_STEPS = 5
# So many variables are tried as the seed of a component, each at the cost of a pass over the data.
MAX_SEEDS = 16_384
SEED_BLOCK = 1024


def noise_level(n_rows: Array | float, p: int) -> Array:
    """About the largest of p correlations between independent variables."""
    return jnp.minimum(jnp.sqrt(2 * math.log(p + 1) / n_rows), 0.7)


def solve_power(
    cov: Covariance, penalties: Array, noise: Array, limits: Limits, n_seeds: int
) -> tuple[Array, Array]:
    """Unit loadings (lanes, K, p) at ``penalties`` (lanes, K), and how far each lane fell short.

    A component starts from an eigenvector or from one variable, whichever does better. Up to
    ``n_seeds`` variables are judged as seeds, by their correlations above ``noise``.
    """
    n_lanes, n_components = penalties.shape
    values, vectors = cov.principal(n_components, PILOT_SWEEPS)
    strengths = _strengths(cov, noise, n_seeds) if n_seeds else cov.sd**2

    def add_component(earlier: Array, entry: tuple[Array, Array]) -> tuple[Array, tuple]:
        index, penalty = entry
        advance = partial(_advance, cov, earlier, penalty[:, None, None])
        left = values - jnp.sum(matmul(earlier, vectors.T) ** 2, 1)
        explained = divide(jnp.sum(earlier**2, 1), cov.sd**2)
        # A variable of an earlier component would only lead back to what is left of it.
        is_used = explained > noise**2
        seeds = jnp.argmax(strengths * (1 - explained) * jnp.where(is_used, 1e-3, 1), 1)
        trials = jnp.stack([vectors[left.argmax(1)], seeds[:, None] == jnp.arange(len(cov.sd))], 1)
        trials = lax.fori_loop(0, TRIAL_STEPS, lambda _, v: advance(normalize(v))[0], trials)
        merits = jnp.sum(trials**2, 2)
        start = jnp.where(merits[:, :1] >= 0.999 * merits[:, 1:], trials[:, 0], trials[:, 1])
        loadings, shortfall = iterate(
            lambda v: normalize(advance(v)[0]), normalize(start)[:, None], limits, accelerate=True
        )
        return earlier.at[:, index].set(advance(loadings)[1][:, 0]), (loadings[:, 0], shortfall)

    nothing = jnp.zeros((n_lanes, n_components, len(cov.sd)), cov.sd.dtype)
    entries = jnp.arange(n_components), penalties.T
    loadings, shortfalls = lax.scan(add_component, nothing, entries)[1]
    return loadings.swapaxes(0, 1), shortfalls.max(0)


def _advance(
    cov: Covariance, earlier: Array, penalty: Array, vectors: Array
) -> tuple[Array, Array]:
    """Each variable's covariance with the standardised new part of a score: shrunk, and not.

    ``earlier`` (..., K, p) has those of the earlier scores, and ``vectors`` is (..., m, p).
    """
    whole = cov.times(vectors)
    pull = whole - matmul(matmul(vectors, earlier.mT), earlier)
    variance, before = (jnp.sum(vectors * part, -1, keepdims=True) for part in (pull, whole))
    pull = divide(pull, root(jnp.where(variance > 100 * epsilon(pull) * before, variance, 0)))
    # Even at penalty 0, the rounding error of a huge variable must not pass for a loading.
    return _garrote(pull, (penalty + 32 * epsilon(pull)) * cov.sd), pull


def _garrote(values: Array, thresholds: Array) -> Array:
    """Zero below the threshold, and continuous there; but a large value is hardly shrunk."""
    is_kept = jnp.abs(values) > thresholds
    return jnp.where(is_kept, values - thresholds * (thresholds / jnp.where(is_kept, values, 1)), 0)


def _strengths(cov: Covariance, noise: Array, n_seeds: int) -> Array:
    """The variance that each variable explains in those that it is clearly correlated with.

    Only pairs with one of the ``n_seeds`` largest variables count, and each is visited once.
    """
    p = len(cov.sd)
    n_blocks = math.ceil(p / SEED_BLOCK)
    size = math.ceil(p / n_blocks)
    # Among equal variances the choice is scattered, since related columns tend to be neighbours.
    scatter = 1 + np.float32(np.arange(p) * 0.618034 % 1) / 100
    order = largest_entries(cov.sd * scatter, p) if p > n_seeds else jnp.arange(p)
    blocks = jnp.resize(order, (n_blocks, size))
    variances = jnp.pad(cov.sd[order] ** 2, (0, blocks.size - p)).reshape(blocks.shape)
    correlations = cov.scaled(divide(1.0, cov.sd)).between(blocks)
    pairs = np.stack(np.triu_indices(n_blocks), 1)
    wanted = jnp.asarray(pairs[pairs[:, 0] * size < n_seeds])

    def add_pair(totals: Array, pair: Array) -> tuple[Array, None]:
        i, j = pair
        shares = _garrote(correlations(i, j), noise) ** 2
        totals = totals.at[i].add(matmul(shares, variances[j]))
        return totals.at[j].add(matmul(variances[i] * (i != j), shares)), None

    totals = lax.scan(add_pair, jnp.zeros_like(variances), wanted)[0]
    return jnp.zeros_like(cov.sd).at[blocks].max(totals)


def _step(problem: tuple[Covariance, Array], loadings: Array) -> Array:
    cov, penalties = problem

    def one_component(earlier: Array, entry: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        index, penalty, vector = entry
        shrunk, pull = _advance(cov, earlier, penalty, vector[None])
        return earlier.at[index].set(pull[0]), normalize(shrunk[0])

    entries = jnp.arange(len(loadings)), penalties, loadings
    return lax.scan(one_component, jnp.zeros_like(loadings), entries)[1]


with_derivative = implicit_fixed_point(_step, accelerate=True)
