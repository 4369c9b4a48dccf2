"""Iterating a map to its fixed point, and that point's derivative."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.linalg import divide, epsilon, reduce_together
from sdrjax._core.records import choose
from sdrjax._core.schedule import discrete, while_loop
from sdrjax._core.status import Check, Status
from sdrjax._solvers.anderson import extrapolate
from sdrjax._solvers.implicit import implicit_root
from sdrjax._solvers.limits import Limits

DEFAULT_MAX_STEPS = 10_000
# A small change that has not shrunk for this many steps is rounding error.
STALL_STEPS = 40
# On a linear map, Anderson acceleration with a long memory converges like GMRES. On the slowest
# system of the tests it takes 170 steps, where a memory of 8 takes 6600.
TANGENT_MEMORY = 64
# An oscillating iteration can go this long without a smaller step.
OSCILLATION_STEPS = 1000
# An inexact point leaves the system slightly inconsistent, and its residual above 0.
MAX_TANGENT_RESIDUAL = 1e-3


def default_tol(values: Array) -> float:
    """A change that the type of ``values`` resolves."""
    return max(16 * epsilon(values), 1e-11)


class _State(NamedTuple):
    point: Array
    ahead: Array
    least: Array
    last_gain: Array
    shortfall: Array
    n_steps: Array


def iterate(
    step: Callable[[Array], Array],
    start: Array,
    limits: Limits,
    *,
    accelerate: bool,
    stall_steps: int = STALL_STEPS,
) -> tuple[Array, Array]:
    """Repeat ``step`` on lanes (lanes, ...). Returns them, and each one's last change or 0.

    A lane has converged once a step changes no entry by more than ``tol`` times the largest.
    ``accelerate`` adds momentum, dropped whenever the step opposes it; that suits an ascent, whose
    Jacobian has no negative or complex eigenvalue. A small change that has not shrunk for
    ``stall_steps`` counts as converged.
    """

    def advance(old: _State) -> _State:
        point = step(old.ahead)
        taken, moved = point - old.ahead, point - old.point
        change, size, progress = reduce_together([jnp.abs(taken), jnp.abs(point)], [taken * moved])
        change, is_finished = divide(change, size), old.shortfall == 0
        last_gain = jnp.where(change < old.least, old.n_steps, old.last_gain)
        is_stalled = (change < 3 * epsilon(point) ** 0.5) & (old.n_steps > last_gain + stall_steps)
        shortfall = jnp.where(is_finished | is_stalled | ~(change > limits.tol), 0, change)
        ahead = choose(progress > 0, point + moved, point) if accelerate else point
        # A lane that has finished stays put, so its answer does not depend on its neighbours.
        point, ahead = choose(is_finished, (old.point, old.point), (point, ahead))
        least = jnp.minimum(old.least, change)
        return _State(point, ahead, least, last_gain, shortfall, old.n_steps + 1)

    unknown = jnp.full(len(start), jnp.inf, start.dtype)
    state = _State(start, start, unknown, jnp.zeros(len(start), jnp.int32), unknown, jnp.int32(0))
    state = while_loop(
        lambda state: state.shortfall.any() & (state.n_steps < limits.max_steps), advance, state
    )
    return state.point, state.shortfall


def implicit_fixed_point[Problem](
    step: Callable[[Problem, Array], Array],
    *,
    accelerate: bool = False,
    is_oscillatory: bool = False,
) -> Callable[[Problem, Array], Array]:
    """A function of ``(problem, point)`` that returns the point, as a function of the problem.

    The tangent is the fixed point of the linearised step, which contracts as the step does.
    If its Jacobian has complex eigenvalues near the unit circle, as ADMM's has, pass
    ``is_oscillatory``. A tangent that does not converge is NaN.
    """

    def solve(problem: Problem, point: Array, right_side: Array, *, transpose: bool) -> Array:
        jacobian = (jax.vjp if transpose else jax.linearize)(partial(step, problem), point)[1]
        # Cotangents arrive in the user's units, whose squares can overflow.
        unit = jnp.abs(right_side).max() + 1e-37
        side, limits = right_side[None] / unit, Limits(default_tol(point), DEFAULT_MAX_STEPS)

        def linear_step(at: Array) -> Array:
            return side + (jacobian(at[0])[0] if transpose else jacobian(at[0]))

        # In float32 the point is so inexact that extrapolation amplifies the inconsistency.
        if is_oscillatory and point.dtype == jnp.float64:
            required = [Limits(MAX_TANGENT_RESIDUAL / 10, limits.max_steps)]
            tangent, residual = extrapolate(linear_step, side, required, TANGENT_MEMORY, limits)
        else:
            stall_steps = OSCILLATION_STEPS if is_oscillatory else STALL_STEPS
            tangent, residual = iterate(
                linear_step, side, limits, accelerate=accelerate, stall_steps=stall_steps
            )
        return jnp.where(residual.max() > MAX_TANGENT_RESIDUAL, jnp.nan, tangent[0] * unit)

    return implicit_root(
        lambda problem, point: point - step(problem, point),
        discrete(lambda *system: solve(*system, transpose=False)),
        discrete(lambda *system: solve(*system, transpose=True)),
    )


def convergence_check(shortfall: Array) -> Check:
    """Warn of an iteration that was still moving."""
    message = "The iteration did not converge: its last step moved it by {value:.1e}. "
    remedy = "Raise max_steps, or ask for fewer components."
    return Check(shortfall > 0, message + remedy, Status.NOT_CONVERGED, shortfall)
