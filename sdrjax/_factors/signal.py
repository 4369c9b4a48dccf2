"""Factor analysis on the variables that stand out from the noise: the span of the loadings.

The state has K + 1 rows. The last is each variable's noise variance as a share of its variance,
and the others are an orthonormal basis of the span, for columns divided by their noise.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.factors import (
    cholesky,
    jitter,
    polar,
    solve_factored,
    solve_lower,
    top_eigenpairs,
)
from sdrjax._core.linalg import divide, largest_entries, matmul, root
from sdrjax._core.records import record, static
from sdrjax._core.schedule import discrete
from sdrjax._factors.operator import Covariance
from sdrjax._factors.power import MAX_SEEDS, noise_level, solve_power
from sdrjax._solvers.fixed_point import implicit_fixed_point, iterate
from sdrjax._solvers.limits import Limits

SCREENING_STEPS = 20
# The least share of a variable's variance that is taken for noise.
NOISE_FLOOR = 1e-4
# A factor is real with this multiple of the evidence that chance gives, or this much signal.
FAINT_EVIDENCE = 1.5
CLEAR_RATIO = 5.0


class Signal(NamedTuple):
    """The model S = C C' + diag(noise), with C known only up to a rotation.

    Attributes
    ----------
    loadings : (K, p), C'.
    unmixing : (K, p); it maps a row to the rotated factors plus Gaussian noise.
    noise : (p,)
    is_faint : whether the weakest direction of the span could be noise.
    """

    loadings: Array
    unmixing: Array
    noise: Array
    is_faint: Array


@record
class _Model:
    cov: Covariance
    kept: Array
    n_rows: int = static()

    def inverse_noise(self, state: Array) -> Array:
        return divide(1.0, self.cov.sd * root(jnp.maximum(state[-1], NOISE_FLOOR / 2)))

    def moments(self, state: Array) -> tuple[Array, Array]:
        """The covariances of the scores with the scaled columns (K, p), and among them (K, K)."""
        scale = self.inverse_noise(state)
        pulls = self.cov.times(state[:-1] * scale) * scale
        gram = matmul(pulls, state[:-1].T)
        return pulls, (gram + gram.T) / 2


def find_signal(
    cov: Covariance, n_rows: int, n_components: int, limits: Limits
) -> tuple[Signal, Array]:
    """The differentiable model, and how far its iteration fell short."""

    @discrete
    def search(cov: Covariance, limits: Limits) -> tuple[Array, Array, Array]:
        model, state = _screen(cov, n_rows, n_components)
        state, shortfall = iterate(
            lambda state: _step(model, state[0])[None], state[None], limits, accelerate=False
        )
        return model.kept, state[0], shortfall[0]

    kept, state, shortfall = search(cov, limits)
    model = _Model(cov, kept, n_rows)
    state = _with_derivative(model, state)
    basis, scale, gram = state[:-1] * kept, model.inverse_noise(state), model.moments(state)[1]
    values, vectors = top_eigenpairs(lax.stop_gradient(gram), n_components)
    weakest = values[-1] - 1
    is_faint = _is_faint(weakest, matmul(vectors[:, -1], basis), n_rows)
    # A factor that is not there gets a trace of variance, and the status says so.
    factor = cholesky(gram, jnp.maximum(1e-3 - weakest, 0) - 1 + jitter(gram))
    loadings = matmul(factor.T, basis) * divide(1.0, scale)
    unmixing = matmul(factor.T, solve_factored(factor, basis)) * scale
    return Signal(loadings, unmixing, state[-1] * cov.sd**2, is_faint), shortfall


def _is_faint(ratio: Array, direction: Array, n_rows: int) -> Array:
    """Whether a factor of this signal-to-noise ``ratio`` explains only chance correlations.

    Picking m variables out of p gains about 2 m log p in chi-squared, even from pure noise.
    """
    signal = jnp.maximum(ratio, 0) * direction**2
    shares = signal / (1 + signal)
    total, squares = shares.sum(), jnp.sum(shares**2)
    chance = 2 * divide(total**2, squares) * math.log(len(direction) + 1)
    return (n_rows * (total**2 - squares) / 2 <= FAINT_EVIDENCE * chance) & (ratio < CLEAR_RATIO)


def _screen(cov: Covariance, n_rows: int, n_components: int) -> tuple[_Model, Array]:
    """Start from sparse PCA, and keep the variables that the scores explain beyond chance."""
    p = len(cov.sd)
    level = noise_level(n_rows, p).astype(cov.sd.dtype)
    # In correlations, a noisy variable of large variance cannot pass for a factor.
    penalties, correlations = jnp.full((1, n_components), level), cov.scaled(divide(1.0, cov.sd))
    start = solve_power(correlations, penalties, level, Limits(1e-3, 30), MAX_SEEDS)[0][0]
    # A component that came out zero must not cost the basis its rank.
    start += jax.random.normal(jax.random.key(0), start.shape, jnp.float32) / (100 * math.sqrt(p))
    # A bound on the largest of p chi-squared variables, which no rotation of the scores moves.
    chance = (n_components + 2 * math.sqrt(n_components * math.log(p)) + 2 * math.log(p)) / n_rows

    def rescreen(_: int, at: tuple[_Model, Array]) -> tuple[_Model, Array]:
        model, state = at
        pulls, gram = model.moments(state)
        explained = jnp.sum(solve_lower(cholesky(gram, jitter(gram)), pulls) ** 2, 0)
        explained *= state[-1]
        kept = explained > -math.expm1(-chance)
        kept = kept.at[largest_entries(explained, n_components)].set(True)
        model = _Model(cov, kept & (cov.sd > 0), n_rows)
        return model, _step(model, state)

    state = jnp.concatenate([polar(start), jnp.full((1, p), 0.5, cov.sd.dtype)])
    return lax.fori_loop(0, SCREENING_STEPS, rescreen, (_Model(cov, cov.sd > 0, n_rows), state))


def _step(model: _Model, state: Array) -> Array:
    pulls, gram = model.moments(state)
    # Unlike a plain power step, this leaves the basis unturned within its span.
    basis = solve_factored(cholesky(gram, jitter(gram)), pulls) * model.kept
    # With the new basis in it, this is EM's update of the noise, which cannot overshoot.
    shared = jnp.sum(basis * (pulls - basis), 0)
    own = jnp.clip(1 - state[-1] * shared, NOISE_FLOOR, 1)
    # Where the data cannot tell a variable's noise from its loading, the others' noise decides.
    is_live = model.cov.sd > 0
    logs = jnp.log(own * jnp.where(is_live, model.cov.sd**2, 1))
    typical = divide(jnp.sum(is_live * logs), is_live.sum(dtype=own.dtype))
    # The pull fades with n, and is capped for a variable in quite other units.
    share = jnp.minimum(own * jnp.exp(jnp.clip(typical - logs, -1, 1) / math.sqrt(model.n_rows)), 1)
    # With no more variables than factors, nothing is noise.
    share = jnp.where(is_live.sum() > len(gram), jnp.maximum(share, NOISE_FLOOR), NOISE_FLOOR)
    rescaling = root(state[-1] / share)
    return jnp.concatenate([polar(basis * rescaling), share[None]])


_with_derivative = implicit_fixed_point(_step, accelerate=False)
