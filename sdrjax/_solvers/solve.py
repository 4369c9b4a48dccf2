"""The one solver: minimise mean loss(intercept + Z b, y) + penalty(b), with a certificate.

Several problems on one design, such as neighbouring penalties, are solved together as lanes.
Each round makes one pass over all variables to measure the duality gap, and then descends on
a quadratic model of the loss in a working set. For the squared loss the model is the loss.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sdrjax._core.linalg import epsilon, matmul, norm
from sdrjax._core.moments import Design
from sdrjax._core.schedule import while_loop
from sdrjax._solvers.models import Model, exact_step, least_squares_model, local_model, newton_step
from sdrjax._solvers.penalties import Penalty
from sdrjax._solvers.proximal_gradient import Goal
from sdrjax._solvers.target import Solution, Target

DEFAULT_MAX_STEPS = 1_000_000
FIRST_ROUND_STEPS = 2000
MAX_ROUNDS = 500


def default_tol(values: Array) -> float:
    """A gap that the type of ``values`` resolves with room to spare."""
    return 1e-8 if values.dtype == jnp.float64 else 1e-5


def solve(
    design: Design,
    target: Target,
    penalty: Penalty,
    start: Solution,
    tol: Array | float,
    max_steps: Array | int,
) -> Solution:
    """Descend from ``start`` until every lane's gap is at most ``tol``, a number or (lanes,).

    The gap is relative to half the mean squared slope of the loss at the best constant. That
    is the null objective of the squared loss, and less than that of the others. A lane that
    stalls within rounding error of the optimum stops too, and counts as converged unless
    ``tol`` was itself at rounding level or the gap is still large (1e-3 in float32).

    This has no derivative; call it inside `sdrjax._core.schedule.discrete`, and give its
    answer to `sdrjax._solvers.derivative.with_derivative`.
    """
    loss, y, eps = target.loss, target.y, epsilon(target.y)

    def mean(entries: Array) -> Array:
        return matmul(entries, design.weights).sum(-1)

    null_variance = mean(target.null_slope() ** 2) + jnp.finfo(y.dtype).tiny

    def certify(coef: Array, fitted: Array, model: Model) -> tuple[Array, Array]:
        """The relative gap, and the part of it that rounding error could explain."""
        unit = jnp.sqrt(null_variance)
        intercept_error = norm(model.intercept_slope, 1)[:, 0] / unit
        if not loss.has_dual:
            residual = penalty.kkt_residual(coef, model.gradient) / unit
            return jnp.maximum(residual, intercept_error), 4 * model.rounding / unit
        gap, scaling = penalty.duality_gap(coef, model.gradient, model.rounding)
        if loss.quadratic:
            gap += (1 - scaling) ** 2 * model.loss
        else:
            gap += mean(loss.dual_excess(fitted, y, scaling[:, None, None]))
            gap += intercept_error * null_variance
            # A clearly negative gap is rounding error of that size, and certifies nothing.
            gap = jnp.where(gap < -(eps**0.5) * null_variance, -gap, gap)
        floor = 4 * model.rounding * (norm(coef, 1).sum(-1) + unit)
        return 2 * gap / null_variance, 2 * floor / null_variance

    def one_round(state: _Round) -> _Round:
        old, damping, n_rounds, _ = state
        if loss.quadratic:
            model = least_squares_model(design, target, old, null_variance, n_rounds == 0)
        else:
            model = local_model(design, target, old, null_variance)
        gap, floor = certify(old.coef, old.fitted, model)
        stalled = (gap <= floor) & (gap >= old.gap / 2)
        converged = (gap <= tol) | (stalled & (tol >= 8 * eps) & (gap <= 3 * eps**0.5))
        finished = jnp.all((gap <= tol) | stalled | jnp.isnan(gap))
        if loss.quadratic and target.gram is None:
            # The start's gradient was only extrapolated, so it certifies nothing.
            finished &= n_rounds > 0
        finished |= (old.n_steps[0] >= max_steps) | (n_rounds >= MAX_ROUNDS)
        # A round drops the momentum, so an ill-conditioned problem is given ever longer rounds.
        budget = jnp.clip(max_steps - old.n_steps[0], 1, FIRST_ROUND_STEPS + old.n_steps[0] // 2)
        if loss.quadratic:
            wanted = jnp.maximum(0.8 * tol, floor / 64) * null_variance / 2
            goal = Goal(wanted, model.loss, model.rounding, budget)
            coef, fitted, n_steps = exact_step(target, penalty, old, model, goal, finished)
        else:
            coef, fitted, n_steps, damping = newton_step(
                design, target, penalty, old, model, damping, budget, finished
            )
        new = Solution(coef, fitted, model.gradient, gap, converged, old.n_steps + n_steps)
        return _Round(new, damping, n_rounds + 1, finished)

    start = dataclasses.replace(
        start, gap=jnp.full_like(start.gap, jnp.inf), n_steps=jnp.zeros_like(start.n_steps)
    )
    state = _Round(start, jnp.ones_like(start.gap), jnp.int32(0), jnp.array(False))
    solution = while_loop(lambda state: ~state.finished, one_round, state).solution
    if target.gram is None:
        return solution
    return dataclasses.replace(solution, fitted=design.combine(solution.coef) + target.null_fit)


class _Round(NamedTuple):
    solution: Solution
    damping: Array
    number: Array
    finished: Array
