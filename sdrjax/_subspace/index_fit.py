"""Choosing the variables and directions of `Indices`, on one set of weighted rows.

The slope of the deviance in each row's scores is a working residual, as in a generalised linear
model. Stepwise regression of it picks the variables, and Fisher scoring moves the directions.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.factors import cholesky, solve_factored, solve_lower
from sdrjax._core.linalg import divide, epsilon, matmul
from sdrjax._core.moments import Design, covariance
from sdrjax._core.records import choose
from sdrjax._core.schedule import while_loop
from sdrjax._solvers.stepwise import select_stepwise
from sdrjax._subspace.indices import NEWCOMERS, Indices, get_max_members
from sdrjax._subspace.polynomial import Link, Response, fit_link

# A variable's price, beyond twice the log of the odds against it.
SURCHARGE = 6.0
# A direction that starts from one or two variables is weak, so at first others come cheaper.
EARLY_ROUNDS, EARLY_PRICE = 2, 0.6
MAX_ROUNDS = 10
# Between rounds, scoring stops once a step would gain this much deviance, or after so many.
ROUGH_GAIN, ROUGH_STEPS = 0.5, 4
FINE_STEPS = 300


class Fitted(NamedTuple):
    """Indices and their link. ``cost`` is its deviance with the price of the members, for a row."""

    indices: Indices
    link: Link
    cost: Array
    converged: Array


class _Metric(NamedTuple):
    """The columns (k, n), and the curvature in ``coef`` as the product of two matrices.

    These are a Cholesky factor for the scores (d, d), and the members' inverse Gram matrix (k, k).
    """

    variables: Array
    factor: Array
    inverse: Array


class _Round(NamedTuple):
    fitted: Fitted
    metric: _Metric
    number: Array
    is_last: Array
    is_done: Array


def blank_fit(indices: Indices, response: Response) -> Fitted:
    """``indices`` before any link is fitted, at an infinite cost."""
    arguments = indices.held, indices.dimension, response, response.basis[0]
    link = jax.tree.map(jnp.zeros_like, jax.eval_shape(fit_link, *arguments))
    never = link.deviance + jnp.inf
    return Fitted(indices, link._replace(deviance=never), never, jnp.array(False))


def fit_indices(
    start: Indices, design: Design, response: Response, bar: Array, is_seed: Array
) -> Fitted:
    """Score and select in turn. Only a fit whose cost is below ``bar`` is solved in full."""
    weights, n_free = design.weights, start.dimension - start.n_held
    n_early = jnp.where(is_seed & (n_free == 1), EARLY_ROUNDS, 0)

    def one_round(old: _Round) -> _Round:
        indices, link, converged = _score(
            old.fitted.indices, old.metric, response, weights, old.is_last
        )
        price = _price(design, indices) * response.design_effect
        fitted = Fitted(indices, link, link.deviance + price * indices.is_member.sum(), converged)
        price *= jnp.where(old.number < n_early, EARLY_PRICE, 1)
        trial, metric, is_same = _reselect(indices, link, design, price, response.n_rows)
        is_last = (is_same & (old.number >= jnp.maximum(n_early, 1))) | (old.number >= MAX_ROUNDS)
        is_done = old.is_last | (is_last & ~(fitted.cost < bar)) | (n_free == 0)
        fitted = fitted._replace(indices=choose(is_done, indices, trial))
        return _Round(fitted, metric, old.number + 1, is_last, is_done)

    # With no inverse yet, the first round only fits the link.
    identity, nothing = jnp.eye(len(start.coef), dtype=bar.dtype), jnp.zeros_like(start.coef)
    metric = _Metric(start.variables(design), identity, matmul(nothing.T, nothing))
    first = _Round(blank_fit(start, response), metric, jnp.int32(0), *[jnp.array(False)] * 2)
    return while_loop(lambda state: ~state.is_done, one_round, first).fitted


def _price(design: Design, indices: Indices) -> Array:
    """The deviance for each row that a variable must gain. The best useless one seldom does."""
    counts = indices.dimension - indices.n_held, jnp.maximum(indices.is_member.sum(), 1)
    n_free, n_members = (count.astype(design.mean.dtype) for count in counts)
    level = jnp.sqrt(2 * jnp.log(jnp.maximum(design.n_varying / n_members, 1)) + SURCHARGE)
    return (level + jnp.sqrt(n_free) - 1) ** 2 * design.weights.max()


def _free_factor(matrix: Array, is_free: Array) -> Array:
    block = matrix * is_free * is_free.T
    return cholesky(block, jnp.where(is_free[:, 0], 1e-5 * jnp.trace(block) + 1e-8, 1))


def _reselect(
    indices: Indices, link: Link, design: Design, price: Array, n_rows: Array
) -> tuple[Indices, _Metric, Array]:
    """A step of stepwise regression; its metric; and whether it kept the same members."""
    weights, is_free = design.weights, indices.is_free
    # The deviance is no likelihood, so the pull's variance is measured apart from the curvature.
    factor = _free_factor(link.curvature, is_free)
    noise = _free_factor(covariance(link.pull, link.pull, weights), is_free)
    residual = solve_lower(noise, link.pull * is_free)
    indices = indices.regather(jnp.sum(design.correlate(residual) ** 2, 0))
    # Padded rows enlarge the buffer of columns, but must add no candidates.
    max_members = jnp.asarray(get_max_members(n_rows))
    is_candidate = jnp.arange(len(indices.columns)) < max_members + NEWCOMERS
    variables = indices.variables(design) * is_candidate[:, None]
    effects = solve_lower(noise, matmul(matmul(factor, factor.T), indices.coef))
    working = matmul(effects, variables) + residual
    gram, moments = (covariance(rows, variables, weights) for rows in (variables, working))
    found = select_stepwise(gram, moments, indices.is_member, price, is_free.sum(), max_members)
    coef = solve_factored(factor, matmul(noise, found.coef)) * is_free
    return (
        indices._replace(is_member=found.is_member, coef=coef),
        _Metric(variables, factor, found.inverse),
        jnp.all(found.is_member == indices.is_member),
    )


class _Step(NamedTuple):
    coef: Array
    link: Link
    slope: Array
    heading: Array
    length: Array

    def change(self) -> Array:
        return divide(jnp.abs(self.heading).max(), jnp.abs(self.coef).max())


def _score(
    indices: Indices, metric: _Metric, response: Response, weights: Array, is_fine: Array
) -> tuple[Indices, Link, Array]:
    """Fisher scoring, with Barzilai and Borwein's step lengths; and whether it converged."""
    tol, slack = max(100 * epsilon(weights), 1e-11), 1000 * epsilon(weights)

    def advance(state: tuple[_Step, Array]) -> tuple[_Step, Array]:
        old, n_steps = state
        coef = old.coef + old.length * old.heading
        scores = indices._replace(coef=coef).scores(metric.variables)
        link = fit_link(scores, indices.dimension, response, weights)
        slope = covariance(link.pull * indices.is_free, metric.variables, weights)
        heading = matmul(solve_factored(metric.factor, slope), metric.inverse)
        before, after = (jnp.sum(part * old.heading) for part in (old.slope, slope))
        length = old.length * jnp.where(before > after, divide(before, before - after), 2)
        new = _Step(coef, link, slope, heading, jnp.where(n_steps == 0, 1, jnp.minimum(length, 30)))
        is_better = link.deviance <= old.link.deviance + slack
        return choose(is_better, new, old._replace(length=old.length / 3)), n_steps + 1

    def should_continue(state: tuple[_Step, Array]) -> Array:
        step, n_steps = state
        gains = jnp.sum(step.slope * step.heading) > ROUGH_GAIN * weights.max()
        is_short = jnp.where(is_fine, step.change() > tol, gains)
        return (n_steps == 0) | (is_short & (n_steps < jnp.where(is_fine, FINE_STEPS, ROUGH_STEPS)))

    zero = jnp.zeros_like(indices.coef)
    start = _Step(indices.coef, blank_fit(indices, response).link, zero, zero, zero[0, 0])
    end, _ = while_loop(should_continue, advance, (start, jnp.int32(0)))
    return indices._replace(coef=end.coef), end.link, end.change() <= 30 * tol
