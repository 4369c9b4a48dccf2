"""Accelerated proximal gradient on a penalised quadratic, for several lanes at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import epsilon, reduce_together
from sdrjax._core.records import record
from sdrjax._core.schedule import while_loop
from sdrjax._solvers.penalties import Penalty

STEPS_PER_CHECK = 10
# Columns have unit variance, so the curvature along any one of them is 1.
FIRST_STEP_LENGTH = 0.5
STEP_GROWTH = 1.02
# A step is taken back when its length times the curvature that it met exceeds this.
MAX_OVERSHOOT = 1.5


@record
class Goal:
    """When to stop.

    Attributes
    ----------
    gap : (lanes,) the duality gap to reach.
    loss : (lanes,) the quadratic's current value, which enters the gap.
    rounding : (lanes,) the rounding error of one entry of the gradient.
    max_steps : () the steps to allow.
    """

    gap: Array
    loss: Array
    rounding: Array
    max_steps: Array


class _Iterate(NamedTuple):
    move: Array
    ahead: Array
    # The Hessian times each of the above. Both follow from one product a step, by linearity.
    hessian_move: Array
    hessian_ahead: Array
    step_length: Array


def descend(
    hessian: Callable[[Array], Array], coef: Array, gradient: Array, penalty: Penalty, goal: Goal
) -> tuple[Array, Array]:
    """Minimise <gradient, move> + <move, hessian(move)> / 2 + penalty(coef + move).

    This is FISTA with full momentum, dropped whenever it points uphill. Each lane's step
    length follows the curvature along its own steps, which on a sparse path is far below the
    Hessian's largest eigenvalue. Returns ``coef + move`` and the number of steps.
    """
    noise = 100 * epsilon(coef)

    def step(_: int, old: _Iterate) -> _Iterate:
        length = old.step_length
        target = old.ahead - length * (gradient + old.hessian_ahead)
        move = penalty.proximal_move(coef, target, length)
        hessian_move = hessian(move)
        taken = move - old.ahead
        terms = [
            taken * (move - old.move),
            taken * (hessian_move - old.hessian_ahead),
            # Steps at rounding level say nothing about curvature.
            taken**2 + (noise * move) ** 2,
        ]
        progress, bend, distance = (total[:, None, None] for total in reduce_together([], terms))
        curvature = bend / (distance + jnp.finfo(coef.dtype).tiny)
        overshot = length * curvature > MAX_OVERSHOOT
        momentum = jnp.where(overshot | (progress < 0), 0, 1).astype(coef.dtype)
        move = jnp.where(overshot, old.move, move)
        hessian_move = jnp.where(overshot, old.hessian_move, hessian_move)
        return _Iterate(
            move,
            move + momentum * (move - old.move),
            hessian_move,
            hessian_move + momentum * (hessian_move - old.hessian_move),
            # The floor stops the step of a lane that has finished from growing without bound.
            1 / jnp.maximum(jnp.maximum(1 / (STEP_GROWTH * length), curvature), 1e-3),
        )

    def run_to_next_check(state: tuple[_Iterate, Array, Array]) -> tuple[_Iterate, Array, Array]:
        new = lax.fori_loop(0, STEPS_PER_CHECK, step, state[0])
        gap, scaling = penalty.duality_gap(
            coef + new.move, gradient + new.hessian_move, goal.rounding
        )
        unfinished = jnp.any(gap + (1 - scaling) ** 2 * goal.loss > goal.gap)
        n_steps = state[2] + STEPS_PER_CHECK
        return new, unfinished & (n_steps < goal.max_steps), n_steps

    zero = jnp.zeros_like(coef)
    start = _Iterate(zero, zero, zero, zero, jnp.full_like(coef[:, :1, :1], FIRST_STEP_LENGTH))
    end, _, n_steps = while_loop(
        lambda state: state[1], run_to_next_check, (start, jnp.array(True), jnp.int32(0))
    )
    return coef + end.move, n_steps
