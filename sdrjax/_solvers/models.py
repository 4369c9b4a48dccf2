"""The quadratic model of the loss that a round descends on, and the step that it takes."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.linalg import divide, epsilon, matmul, norm
from sdrjax._core.moments import Design
from sdrjax._core.records import choose, record
from sdrjax._core.schedule import switch
from sdrjax._solvers.penalties import Penalty
from sdrjax._solvers.proximal_gradient import Goal, descend
from sdrjax._solvers.target import Solution, Target
from sdrjax._solvers.working_set import improve


@record
class Model:
    """The loss to second order: its Hessian in lane l is curvature[l] times design's Z'WZ."""

    design: Design
    curvature: Array
    gradient: Array
    intercept_slope: Array
    loss: Array
    rounding: Array


def least_squares_model(
    design: Design, target: Target, at: Solution, null_variance: Array, is_start: Array
) -> Model:
    """The loss itself. Its gradient is affine, so a start's was extrapolated along with it."""
    size = jnp.sum(at.coef**2, (1, 2))
    if target.gram is None:
        residual = at.fitted - target.y
        gradient = switch(
            jnp.int32(~is_start), [lambda: at.gradient, lambda: design.correlate(residual)]
        )
        loss = matmul(residual**2, design.weights).sum(-1) / 2
    else:
        gradient = target.null_gradient + matmul(at.coef, target.gram)
        change = jnp.sum(at.coef * (gradient + target.null_gradient), (1, 2))
        loss = jnp.maximum(null_variance + change, 0) / 2
    rounding = 4 * epsilon(size) * jnp.sqrt(null_variance + size)
    no_slope = jnp.zeros_like(at.coef[..., :1])
    return Model(design, jnp.ones_like(size), gradient, no_slope, loss, rounding)


def local_model(design: Design, target: Target, at: Solution, null_variance: Array) -> Model:
    """Any other loss, expanded about the fit ``at``."""
    slope = target.loss.slope(at.fitted, target.y)
    by_row = target.loss.curvature(at.fitted, target.y).max(1) + 1e-20
    curvature = matmul(by_row, design.weights)
    # One Gram matrix serves all lanes. The floor keeps it regular where the loss is linear.
    weights = design.weights * ((by_row / curvature[:, None]).mean(0) + 0.01) / 1.01
    # Centring by the new weights decouples the intercept from the coefficients.
    mean = matmul(weights, design.values)
    size = jnp.sum(at.coef**2, (1, 2)) + matmul(at.fitted**2, weights).sum(-1)
    return Model(
        design=dataclasses.replace(design, weights=weights, mean=mean),
        curvature=curvature,
        gradient=dataclasses.replace(design, mean=mean).correlate(slope),
        intercept_slope=matmul(slope, design.weights)[..., None],
        loss=matmul(slope**2, design.weights).sum(-1) / (2 * curvature),
        rounding=4 * epsilon(size) * jnp.sqrt(null_variance + curvature**2 * size),
    )


def exact_step(
    target: Target, penalty: Penalty, old: Solution, model: Model, goal: Goal, finished: Array
) -> tuple[Array, Array, Array]:
    """Descend on a model that is the loss. With a Gram matrix the fitted values can wait."""
    if target.gram is None:
        centred = old.fitted - target.null_fit
        coef, centred, n_steps = improve(
            model.design, old.coef, centred, model.gradient, penalty, goal, finished
        )
        return coef, centred + target.null_fit, n_steps
    gram = target.gram
    run = partial(descend, lambda move: matmul(move, gram), old.coef, model.gradient, penalty, goal)
    coef, n_steps = switch(jnp.int32(~finished), [lambda: (old.coef, jnp.int32(0)), run])
    return coef, old.fitted, n_steps


def newton_step(
    design: Design,
    target: Target,
    penalty: Penalty,
    old: Solution,
    model: Model,
    damping: Array,
    budget: Array,
    finished: Array,
) -> tuple[Array, Array, Array, Array]:
    """Descend on the damped model, and take the step back if the loss bent much more.

    Damping the model, rather than shortening its step, keeps every zero exact.
    """
    gap, scaling = penalty.duality_gap(old.coef, model.gradient, model.rounding)
    floor = model.rounding * norm(old.coef, 1).sum(-1) / 16
    wanted = jnp.maximum(0.03 * (gap + (1 - scaling) ** 2 * model.loss), floor)
    stiffness = damping * model.curvature
    gradient, intercept_slope, penalty, wanted, loss, rounding = jax.tree.map(
        lambda array: (array.T / stiffness).T,
        (model.gradient, model.intercept_slope, penalty, wanted, model.loss, model.rounding),
    )
    goal = Goal(wanted, loss, rounding, budget)
    coef, centred, n_steps = improve(
        model.design, old.coef, old.fitted, gradient, penalty, goal, finished
    )
    fitted = centred + matmul(old.fitted, model.design.weights)[..., None] - intercept_slope

    change = fitted - old.fitted
    slope_change = target.loss.slope(fitted, target.y) - target.loss.slope(old.fitted, target.y)
    # A held-out row may overflow the loss without mattering.
    bend = jnp.where(design.weights > 0, slope_change * change, 0)
    noise = (4 * epsilon(fitted) * old.fitted) ** 2
    expected = stiffness * matmul(change**2 + noise, model.design.weights).sum(-1)
    accepted = divide(matmul(bend, design.weights).sum(-1), expected) <= 1.5
    coef, fitted = choose(accepted & ~finished, (coef, fitted), (old.coef, old.fitted))
    return coef, fitted, n_steps, jnp.where(accepted, jnp.maximum(damping / 1.5, 1), 3 * damping)
