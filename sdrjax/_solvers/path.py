"""Warm starts along a falling sequence of penalties, taken a block of lanes at a time."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from sdrjax._core.linalg import divide
from sdrjax._core.records import record
from sdrjax._solvers.limits import Limits
from sdrjax._solvers.target import Solution, Target, null_solution

ROUGH_MAX_STEPS = 3000


@record
class PathPoint:
    """The solutions at one block of penalties, (lanes,)."""

    penalties: Array
    solution: Solution

    def n_selected(self) -> Array:
        """The number of variables in use, (lanes,)."""
        return jnp.any(self.solution.coef != 0, 1).sum(1)

    def start_for(self, penalties: Array) -> Solution:
        """Extend the line through two of the solutions: a lasso path is piecewise linear."""
        middle = len(penalties) // 2
        last = self.penalties[-1]
        reach = jnp.clip(divide(penalties - last, last - self.penalties[middle]), 0, 2)

        def extend(lanes: Array) -> Array:
            return lanes[-1] + reach[:, None, None] * (lanes[-1] - lanes[middle])

        old = self.solution
        coef, fitted, gradient = map(extend, (old.coef, old.fitted, old.gradient))
        return dataclasses.replace(old, coef=coef, fitted=fitted, gradient=gradient)


def path_start(target: Target, n_lanes: int) -> PathPoint:
    """The point before the first block, with no variables."""
    return PathPoint(jnp.zeros(n_lanes, target.y.dtype), null_solution(target, n_lanes))


def effort(precise: Array, relative_penalties: Array, limits: Limits) -> Limits:
    """`Limits.only_for` lanes at these fractions of the largest penalty.

    The objective falls with them, and so must a gap that is measured against the null objective.
    """
    return limits.only_for(precise, Limits(1e-2 * relative_penalties, ROUGH_MAX_STEPS))
