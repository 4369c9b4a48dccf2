"""A quadratic with a row-group and a nuclear penalty, by Davis and Yin's three-operator splitting.

It minimises <B, H B> / 2 - <U, B> + sparsity * sum_j |B_j| + low_rank * |B|_* over B (q, p).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.factors import spectral_map
from sdrjax._core.linalg import (
    divide,
    epsilon,
    largest_entries,
    matmul,
    norm,
    reduce_together,
    shrink_columns,
)
from sdrjax._core.records import choose, spread_columns, take_columns
from sdrjax._core.schedule import switch, while_loop
from sdrjax._solvers.limits import Limits
from sdrjax._solvers.proximal_gradient import MAX_OVERSHOOT, STEP_GROWTH

# After this many steps the momentum is dropped for good, which makes convergence certain.
ACCELERATED_STEPS = 1000
# A longer step than the inverse of this slows the subgradient more than it speeds B.
MIN_CURVATURE = 0.5
# A working set that has not settled by then gives way to all the variables.
MAX_ROUNDS = 8


class Split(NamedTuple):
    """Lanes of B, of H B, of the group penalty's subgradient, and of the step length (1, 1)."""

    coef: Array
    curved: Array
    dual: Array
    length: Array


def split_step(
    coef: Array, gradient: Array, dual: Array, length: Array, penalty: Array
) -> tuple[Array, Array]:
    """The next B and subgradient in one lane, for the ``penalty`` (sparsity, low_rank)."""
    pull = coef / length - gradient
    pull -= _clip_singular_values(pull - dual, penalty[1])
    kept = shrink_columns(pull, penalty[0])
    return length * kept, pull - kept


def _clip_singular_values(matrix: Array, bound: Array) -> Array:
    gram = matmul(matrix, matrix.T)
    floor = lax.stop_gradient(16 * epsilon(gram) * jnp.trace(gram)) + 1e-30
    return matmul(
        spectral_map(lambda s: jnp.minimum(1, bound / jnp.sqrt(jnp.maximum(s, floor))), gram),
        matrix,
    )


class _State(NamedTuple):
    now: Split
    ahead: Split
    shortfall: Array
    n_steps: Array


def solve_split(
    hessian: Callable[[Array], Array],
    moments: Array,
    penalties: Array,
    start: Split,
    limits: Limits,
) -> tuple[Split, Array]:
    """Iterate lanes of ``penalties`` (lanes, 2), with the momentum and step lengths of `descend`.

    Also returns each lane's residual of optimality, over the largest entry of U, or 0 if that is
    within tolerance.
    """
    size, noise = jnp.abs(moments).max(), 100 * epsilon(moments)

    def advance(state: _State) -> _State:
        old, ahead, _, n_steps = state
        coef, dual = jax.vmap(split_step)(
            ahead.coef, ahead.curved - moments, ahead.dual, old.length, penalties
        )
        curved, taken = hessian(coef), coef - ahead.coef
        residual, progress, bend, distance = (
            total[:, None, None]
            for total in reduce_together(
                [jnp.maximum(jnp.abs(taken) / old.length, jnp.abs(dual - ahead.dual))],
                [
                    taken * (coef - old.coef),
                    taken * (curved - ahead.curved),
                    taken**2 + (noise * coef) ** 2,
                ],
            )
        )
        curvature = divide(bend, distance)
        overshot = (old.length * curvature > MAX_OVERSHOOT)[:, 0, 0]
        length = 1 / jnp.maximum(
            jnp.maximum(1 / (STEP_GROWTH * old.length), curvature), MIN_CURVATURE
        )
        new = choose(overshot, old, Split(coef, curved, dual, length))._replace(length=length)
        momentum = (progress > 0) & (n_steps < ACCELERATED_STEPS)
        leap = new._replace(
            coef=new.coef + momentum * (new.coef - old.coef),
            curved=new.curved + momentum * (new.curved - old.curved),
        )
        residual = divide(residual[:, 0, 0], size)
        return _State(new, leap, jnp.where(residual > limits.tol, residual, 0), n_steps + 1)

    state = _State(start, start, jnp.ones_like(penalties[:, 0]), jnp.int32(0))
    state = while_loop(lambda s: s.shortfall.any() & (s.n_steps < limits.max_steps), advance, state)
    return state.now, state.shortfall


def solve_split_in_sets(
    hessian_on: Callable[[Array | None], Callable[[Array], Array]],
    moments: Array,
    penalties: Array,
    start: Split,
    limits: Limits,
    size: int,
) -> tuple[Split, Array]:
    """`solve_split` on working sets of ``size`` variables, for as long as those are enough.

    ``hessian_on`` gives the product on some columns, or on all. A variable can stay outside if the
    group penalty alone outweighs its gradient, since zeros extend any nuclear subgradient.
    """
    hessian, width = hessian_on(None), moments.shape[1]

    def excess(at: Split) -> Array:
        return norm(at.curved - moments, 1) - penalties[:, :1]

    def on_all(old: Split) -> tuple[Split, Array, Array]:
        return *solve_split(hessian, moments, penalties, old, limits), jnp.array(False)

    def on_subset(old: Split, kkt_violation: Array) -> tuple[Split, Array, Array]:
        chosen = largest_entries(kkt_violation, size)
        coef, curved, dual, part = take_columns((*old[:3], moments), chosen)
        inside = Split(coef, curved, dual, old.length)
        inside, shortfall = solve_split(hessian_on(chosen), part, penalties, inside, limits)
        coef = spread_columns(inside.coef, chosen, width)
        curved = hessian(coef)
        new = Split(
            coef, curved, (moments - curved).at[..., chosen].set(inside.dual), inside.length
        )
        is_missed = excess(new).at[:, chosen].set(0).max(1) > limits.tol * jnp.abs(moments).max()
        return new, shortfall, is_missed.any()

    def one_round(state: tuple[Split, Array, Array, Array]) -> tuple[Split, Array, Array, Array]:
        old, _, _, number = state
        kkt_violation = jnp.where(jnp.any(old.coef != 0, 1), jnp.inf, excess(old)).max(0)
        has_room = (jnp.sum(kkt_violation > 0) <= size) & (number < MAX_ROUNDS)
        branches = [partial(on_subset, old, kkt_violation), partial(on_all, old)]
        new, shortfall, should_continue = switch(jnp.int32(~has_room), branches)
        return new, shortfall, should_continue, number + 1

    state = start, jnp.zeros_like(penalties[:, 0]), jnp.array(True), jnp.int32(0)
    return while_loop(lambda state: state[2], one_round, state)[:2]
