"""Mai and Zhang's iterative penalised least squares, with all pairs updated together.

A half-step regresses one view's deflated scores on the other view: one batch of lassos, with a
lane for each pair of each candidate penalty. A round makes one pass over all variables to
check optimality and choose a working set in each view, and then alternates within those sets.

Coefficients are (2, candidates, pairs, width). They are the lassos' own solutions, and are
rescaled to unit variance wherever they are used as a pair.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._cca.views import Views, largest_on_each_side, spread_sides, take_sides
from sdrjax._core.linalg import divide, epsilon, matmul, root, transposed
from sdrjax._core.records import take
from sdrjax._core.schedule import switch, while_loop
from sdrjax._solvers.penalties import Penalty
from sdrjax._solvers.proximal_gradient import STEPS_PER_CHECK, Goal, descend
from sdrjax._solvers.working_set import size_index

SMALLEST_SET = 64
FIRST_ROUND_HALF_STEPS = 40
# After j half-steps, each goes j / (j + DELAY) further than its lasso asks. The count restarts when
# the residual is SETBACK times its least value, which itself must fall by LEAK a half-step.
DELAY = 20
SETBACK = 3
LEAK = 0.99


type Deflation = Callable[[Array, Array, Array], Array]


class Pairs(NamedTuple):
    """Coefficients, their scores (2, candidates, pairs, n), and ``residual`` (candidates,).

    The residual is the largest violation of any lasso's optimality condition, beyond rounding.
    """

    coef: Array
    scores: Array
    residual: Array

    def of_candidate(self, variant: Array | int, lane: Array | int) -> Pairs:
        """From pairs stacked by variant, one candidate's, without either axis."""
        coef, scores, residual = take(self, variant)
        return Pairs(coef[:, lane], scores[:, lane], residual[lane])


def working_sizes(views: Views, n_pairs: int) -> list[int]:
    """The working-set sizes to compile. A lasso has at most n variables for each pair."""
    largest = min(views.width, 5 * n_pairs * len(views.weights) // 4 + 16)
    if largest <= 1.5 * SMALLEST_SET:
        return [largest]
    middle = [] if largest <= 5 * SMALLEST_SET else [16 * math.isqrt(SMALLEST_SET * largest // 256)]
    return [SMALLEST_SET, *middle, largest]


def deflate(coef: Array, own: Array, cross: Array) -> Array:
    """Each column's covariance with each pair's deflated target: M_k' a_k, and M_k b_k.

    All arguments are (2, pairs, width), for unit-variance ``coef``. ``own`` and ``cross`` are the
    columns' covariances with the scores of their own view and of the other.
    """
    overlaps = matmul(coef, own.mT)[::-1]
    links = matmul(cross, coef.mT)

    def one_pair(is_earlier: Array, overlap: Array) -> Array:
        return matmul((overlap * is_earlier)[:, None], links)[:, 0] * is_earlier

    is_earlier = jnp.tri(coef.shape[1], k=-1, dtype=coef.dtype)
    return cross - matmul(jax.vmap(one_pair, (0, 1), 1)(is_earlier, overlaps), own)


def alternate(
    views: Views,
    start: Pairs,
    thresholds: Callable[[Array], Array],
    tol: Array | float,
    max_steps: Array | int,
    sizes: list[int],
    deflation: Deflation = deflate,
) -> tuple[Pairs, Array]:
    """Iterate until each candidate's residual is at most ``tol``, a number or (candidates,).

    Returns the pairs and their pull: each column's covariance with its deflated target.
    ``thresholds`` maps a round's pull to its lassos' penalties. This has no derivative.
    """

    def one_round(state: _Round) -> _Round:
        (coef, scores, _), _, n_taken, _ = state
        both = views.correlate(jnp.stack([scores, scores[::-1]], 1))
        pull = _pull(coef, both[:, 0], both[:, 1], deflation)
        gradient, bounds = both[:, 0] - pull, thresholds(pull)
        residual = _residual(coef, gradient, bounds)
        finished = ~jnp.any(residual > tol) | (n_taken >= 2 * max_steps)
        budget = jnp.minimum(FIRST_ROUND_HALF_STEPS + n_taken, 2 * max_steps - n_taken)

        length = _largest_over_lanes(jnp.abs(coef))
        urgency = _largest_over_lanes(jnp.abs(gradient) - bounds)
        # Variables in use come first, and the largest of them if not all have room.
        priority = jnp.where(length > 0, 10 + length, jnp.minimum(urgency, 9))

        def on_subset(size: int) -> tuple[Array, Array, Array]:
            chosen = largest_on_each_side(priority, size)
            inside = views.restrict(chosen), *take_sides((coef, bounds), chosen)
            new, scores, n_steps = _sweep(*inside, 0.7 * tol, budget, deflation)
            return spread_sides(new, chosen, views.width), scores, n_steps

        n_active, n_violating = jnp.sum(length > 0, 1), jnp.sum((length == 0) & (urgency > 0), 1)
        index = jnp.max(size_index(sizes[:-1], n_active, n_violating))
        coef, scores, n_steps = switch(
            jnp.where(finished, 0, 1 + index),
            [lambda: (coef, scores, jnp.int32(0)), *(partial(on_subset, size) for size in sizes)],
        )
        return _Round(Pairs(coef, scores, residual), pull, n_taken + n_steps, finished)

    state = _Round(start, start.coef, jnp.int32(0), jnp.array(False))
    return while_loop(lambda state: ~state.finished, one_round, state)[:2]


class _Round(NamedTuple):
    pairs: Pairs
    pull: Array
    n_half_steps: Array
    finished: Array


def _pull(coef: Array, own: Array, cross: Array, deflation: Deflation) -> Array:
    """``deflation`` for each candidate, from coefficients of any scale."""
    inverse_sd = divide(1.0, root(jnp.sum(coef * own, -1, keepdims=True)))
    return jax.vmap(deflation, 1, 1)(coef * inverse_sd, own * inverse_sd, cross * inverse_sd[::-1])


def _sweep(
    views: Views,
    coef: Array,
    thresholds: Array,
    tol: Array | float,
    budget: Array,
    deflation: Deflation,
) -> tuple[Array, Array, Array]:
    """Alternate on two narrow views of one width: coefficients, scores, and half-steps taken."""
    columns = jnp.stack([design.standardized() for design in views.designs])
    rows = transposed(columns)
    own_factors = [rows * views.weights, columns]
    cross_factors = [rows[::-1] * views.weights, columns]
    if views.width < len(views.weights):
        cross = matmul(own_factors[0][1], columns[0])
        own_factors, cross_factors = [matmul(*own_factors)], [jnp.stack([cross, cross.T])]
    lanes = 2, -1, views.width

    def times(factors: list[Array], coef: Array) -> Array:
        return reduce(matmul, factors, coef.reshape(lanes)).reshape(coef.shape)

    def half_step(state: _HalfStep) -> _HalfStep:
        coef, side = state.coef, state.number % 2
        own = times(own_factors, coef)
        gradient = own - _pull(coef, own, times(cross_factors, coef[::-1]), deflation)
        residual = _residual(coef, gradient, thresholds)
        old, slope, bounds = (a.reshape(lanes)[side] for a in (coef, gradient, thresholds))
        # Solving a lasso far better than its target is known would be wasted.
        slack = jnp.repeat(jnp.maximum(residual, tol) / 8, coef.shape[2])
        max_steps = STEPS_PER_CHECK * (1 + state.number // FIRST_ROUND_HALF_STEPS)
        goal = Goal(slack * jnp.abs(old).sum(1), jnp.ones_like(slack), slack, max_steps)
        hessian = partial(reduce, matmul, [factor[side] for factor in own_factors])
        penalty = Penalty(bounds, jnp.zeros_like(bounds))
        new = descend(hessian, old[:, None], slope[:, None], penalty, goal)[0]
        new = new.reshape(coef.shape[1:])

        # Plain alternation is a power iteration, which crawls when two correlations are close.
        is_falling = residual <= SETBACK * state.least * LEAK
        overshoot = jnp.where(is_falling, state.overshoot + (1 - state.overshoot) ** 2 / DELAY, 0)
        least = jnp.where(is_falling, jnp.minimum(residual, state.least * LEAK), jnp.inf)
        ahead = new + (new - coef[side]) * overshoot[:, None, None]
        coef = coef.at[side].set(jnp.where(ahead * new > 0, ahead, new))
        is_open = (jnp.any(residual > tol) | (side == 0)) & (state.number + 1 < budget)
        return _HalfStep(coef, overshoot, least, state.number + 1, is_open)

    zero = jnp.zeros(coef.shape[1], coef.dtype)
    state = _HalfStep(coef, zero, zero + jnp.inf, jnp.int32(0), jnp.array(True))
    state = while_loop(lambda state: state.is_open, half_step, state)
    scores = matmul(state.coef.reshape(lanes), rows).reshape(*coef.shape[:-1], -1)
    return state.coef, scores, state.number


class _HalfStep(NamedTuple):
    coef: Array
    overshoot: Array
    least: Array
    number: Array
    is_open: Array


def _residual(coef: Array, gradient: Array, thresholds: Array) -> Array:
    distance = jnp.abs(gradient + thresholds * jnp.sign(coef)) - jnp.where(coef == 0, thresholds, 0)
    rounding = 4 * epsilon(coef) * jnp.abs(coef).sum(-1)
    return (distance.max(-1) - rounding).max((0, 2))


def _largest_over_lanes(array: Array) -> Array:
    # XLA's own reduction over a short middle axis is several times slower on a CPU.
    return reduce(jnp.maximum, jnp.unstack(array.reshape(2, -1, array.shape[-1]), axis=1))
