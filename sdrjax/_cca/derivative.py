"""The derivative of pairs, each of which minimises an objective given the pairs before it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._cca.views import Views, largest_on_each_side, spread_sides, take_sides
from sdrjax._core.records import differentiate_as, take
from sdrjax._core.schedule import discrete, switch
from sdrjax._solvers.implicit import conjugate_gradients, implicit_root

SMALL_SUPPORT = 96


class Earlier(NamedTuple):
    """Coefficients (2, pairs, width), scores (2, pairs, n) and ``gains``, minus their objectives.

    All are zero for the current pair and those after it.
    """

    coef: Array
    scores: Array
    gains: Array


# A function of the views, the earlier pairs, one pair's settings (2, width) and its coefficients
# (2, width). At the solution its Hessian on the support must be positive definite.
type Objective = Callable[[Views, Earlier, Array, Array], Array]
type _Problem = tuple[Views, Earlier, Array]


def no_pairs(views: Views, n_pairs: int) -> Earlier:
    """What comes before the first pair."""
    shapes = (2, n_pairs, views.width), (2, n_pairs, len(views.weights)), (n_pairs,)
    return Earlier(*(jnp.zeros(shape, views.weights.dtype) for shape in shapes))


def add_pair(earlier: Earlier, index: Array, coef: Array, scores: Array, gain: Array) -> Earlier:
    """``earlier`` with one more pair."""
    return Earlier(
        earlier.coef.at[:, index].set(coef),
        earlier.scores.at[:, index].set(scores),
        earlier.gains.at[index].set(gain),
    )


def with_derivative(
    objective: Objective, views: Views, settings: Array, coef: Array, scores: Array
) -> tuple[Array, Array]:
    """``coef`` (2, pairs, width) and its scores, as functions of the views and the ``settings``.

    These are shaped like ``coef``. The supports are held fixed.
    """

    def gradient(problem: _Problem, pair: Array) -> Array:
        return jax.grad(lambda pair: objective(*problem, jnp.where(pair != 0, pair, 0)))(pair)

    @discrete
    def solve_hessian(problem: _Problem, pair: Array, right_side: Array) -> Array:
        views, earlier, settings = problem
        right_side = jnp.where(pair != 0, right_side, 0)

        def on_all() -> Array:
            return conjugate_gradients(partial(gradient, problem), pair, right_side)

        def on_support() -> Array:
            chosen = largest_on_each_side(pair != 0, SMALL_SUPPORT)
            some = partial(take_sides, columns=chosen)
            part = views.restrict(chosen), earlier._replace(coef=some(earlier.coef)), some(settings)
            answer = conjugate_gradients(partial(gradient, part), some(pair), some(right_side))
            return spread_sides(answer, chosen, views.width)

        if views.width <= 2 * SMALL_SUPPORT:
            return on_all()
        return switch(jnp.int32(jnp.sum(pair != 0, 1).max() > SMALL_SUPPORT), [on_support, on_all])

    minimiser = implicit_root(gradient, solve_hessian)

    def next_pair(earlier: Earlier, index: Array) -> tuple[Earlier, None]:
        own_settings, pair = take((settings, coef), (slice(None), index))
        pair = minimiser((views, earlier, own_settings), pair)
        gain = -objective(views, earlier, own_settings, pair)
        return add_pair(earlier, index, pair, views.scores(pair), gain), None

    n_pairs = coef.shape[1]
    formula = lax.scan(next_pair, no_pairs(views, n_pairs), jnp.arange(n_pairs))[0]
    return differentiate_as((formula.coef, formula.scores), (coef, scores))
