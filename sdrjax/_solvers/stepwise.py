"""Stepwise least squares on a Gram matrix, by Gauss-Jordan exchanges."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sdrjax._core.linalg import divide
from sdrjax._core.schedule import while_loop

# A variable may enter only if the members leave this much of its unit variance.
MIN_NOVELTY = 1e-3


class Selection(NamedTuple):
    """The members (k,), their coefficients (q, k) and inverse Gram matrix; zero elsewhere."""

    is_member: Array
    coef: Array
    inverse: Array


def select_stepwise(
    gram: Array, moments: Array, start: Array, price: Array, fewest: Array, most: Array | int
) -> Selection:
    """Drop and add variables until none is worth less, or more, than its ``price``.

    A variable is worth what it takes off the mean squared error. ``gram`` is (k, k), ``moments``
    (q, k) the covariances with the responses, and ``start`` (k,) marks the first members.
    """
    k = len(gram)

    def exchange(state: tuple) -> tuple:
        table, is_member, is_waiting, _, n_steps = state
        pivots, size = jnp.diagonal(table), is_member.sum()
        worth = divide(jnp.sum(table[:, k:] ** 2, 1), pivots)
        is_novel = ~is_member & (pivots > MIN_NOVELTY)
        is_waiting &= is_novel
        drops = is_member & (worth < price) & (size > fewest)
        adds = is_novel & (size < most) & ((worth > 1.001 * price) | (size < fewest))
        urgency = jnp.where(drops.any(), jnp.where(drops, price - worth, -1), worth * adds - ~adds)
        urgency = jnp.where(is_waiting.any(), is_waiting - 0.5, urgency)
        # Of near equals, such as a column and its copy, the first is taken.
        place = jnp.argmax(urgency >= urgency.max() - 1e-4 * jnp.abs(urgency.max()))
        goes_on = urgency[place] >= 0
        unit = jnp.arange(table.shape[1]) == place
        row = divide(table[place] + unit, pivots[place] * goes_on)
        table -= (table[:, place] - unit[:k])[:, None] * row
        return table, is_member ^ (unit[:k] & goes_on), is_waiting, goes_on, n_steps + 1

    state = jnp.hstack([gram, moments.T]), start & False, start, jnp.array(True), jnp.int32(0)
    table, is_member, *_ = while_loop(lambda s: s[3] & (s[4] < 4 * k + 1), exchange, state)
    table *= is_member[:, None]
    return Selection(is_member, table[:, k:].T, table[:, :k] * is_member)
