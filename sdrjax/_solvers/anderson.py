"""Anderson acceleration, for a fixed point whose iteration spirals, as ADMM's does."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sdrjax._core.factors import cholesky, solve_factored
from sdrjax._core.linalg import divide, matmul
from sdrjax._core.records import choose
from sdrjax._core.schedule import while_loop
from sdrjax._solvers.limits import Limits

MEMORY = 8
# An extrapolation is taken back if it multiplies the squared residual by more than this.
MAX_SETBACK = 1.5
# Refinement has stalled if twice the memory in steps does not scale the squared residual by this.
MIN_PROGRESS = 0.8


class _State(NamedTuple):
    point: Array
    residual: Array
    # How the last few steps changed the map's image and its residual: (2, memory, size).
    changes: Array
    # The Gram matrix of the residual's changes, with zeros for those that were discarded.
    gram: Array
    n_steps: Array
    # The residual's squared norm when it last fell by `MIN_PROGRESS`, and the step at which it did.
    min_size: Array
    last_gain: Array

    def change(self) -> Array:
        return divide(jnp.abs(self.residual).max(), jnp.abs(self.point + self.residual).max())


def extrapolate(
    step: Callable[[Array], Array],
    start: Array,
    limits: Sequence[Limits],
    memory: int = MEMORY,
    refine_to: Limits | None = None,
) -> tuple[Array, Array]:
    """A fixed point of ``step``; and how far a step still moves it, over its largest entry.

    It goes on until each of the ``limits`` has reached its tolerance or its steps, and then
    towards ``refine_to`` until it stalls. Each step extrapolates from the last ``memory`` steps.
    """

    def advance(old: _State) -> _State:
        (images, residuals), gram, size = old.changes, old.gram, jnp.sum(old.residual**2)
        is_stored, index = jnp.diagonal(gram) > 0, old.n_steps % memory
        factor = cholesky(gram, 1e-5 * jnp.diagonal(gram) + 1e-6 * size + 1e-37)
        mix = solve_factored(factor, matmul(residuals, old.residual) * is_stored)
        point = old.point + old.residual - matmul(mix, images)
        residual = step(point.reshape(start.shape)).ravel() - point
        is_safe = (jnp.sum(residual**2) <= MAX_SETBACK * size) | ~mix.any()
        change = jnp.stack([point - old.point, 0 * point]) + residual - old.residual
        change = jnp.where(is_safe & (old.n_steps > 0), change, 0)
        changes = old.changes.at[:, index].set(change)
        products = matmul(changes[1], change[1]) * is_stored.at[index].set(True)
        gram = gram.at[index].set(products).at[:, index].set(products)
        point, residual = choose(is_safe, (point, residual), (old.point, old.residual))
        has_gained = (size < MIN_PROGRESS * old.min_size) & (old.n_steps > 0)
        progress = choose(has_gained, (size, old.n_steps), (old.min_size, old.last_gain))
        return _State(point, residual, changes, gram * is_safe, old.n_steps + 1, *progress)

    def should_continue(state: _State) -> Array:
        stages = list(limits)
        if refine_to is not None:
            max_steps = jnp.minimum(refine_to.max_steps, state.last_gain + 2 * memory)
            stages.append(Limits(refine_to.tol, max_steps))
        wishes = [(state.change() > tol) & (state.n_steps < most) for tol, most in stages]
        return jnp.stack([state.n_steps == 0, *wishes]).any()

    point = start.ravel()
    changes = jnp.zeros((2, memory, len(point)), point.dtype)
    gram = jnp.zeros((memory, memory), point.dtype)
    min_size, zero = jnp.array(jnp.inf, point.dtype), jnp.int32(0)
    state = _State(point, 0 * point, changes, gram, zero, min_size, zero)
    state = while_loop(should_continue, advance, state)
    return (state.point + state.residual).reshape(start.shape), state.change()
