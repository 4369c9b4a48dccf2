"""Sums over all pairs of rows, without an n x n array."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.records import take

ROWS_PER_STEP = 16
MAX_ROWS = 50_000


def check_pairs(method: str, shape: tuple[int, ...], remedy: str) -> None:
    """Refuse several responses, ``shape`` (n, q), with more pairs of rows than can be visited."""
    if shape[1] > 1 and shape[0] > MAX_ROWS:
        raise ValueError(
            f"With several responses {method} visits every pair of rows, and takes up to "
            f"{MAX_ROWS:,} rows, not {shape[0]:,}. {remedy}"
        )


def sum_over_partners[T](term: Callable[[Array, Any], T], weights: Array, rows: Any) -> T:
    """The sum over k of ``term(weights[k], rows[k])``, which must be 0 at weight 0.

    A term is an array over all rows. Written out a few at a time, the terms fuse into one
    vectorised kernel, which on a CPU is ten times as fast as XLA's own reduction.
    """

    def in_steps(leaf: Array) -> Array:
        padding = [(0, -len(leaf) % ROWS_PER_STEP)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding).reshape(-1, ROWS_PER_STEP, *leaf.shape[1:])

    def add(left: T, right: T) -> T:
        return jax.tree.map(jnp.add, left, right)

    @jax.checkpoint
    def step_sum(step: tuple[Array, Any]) -> T:
        return reduce(add, [term(*take(step, k)) for k in range(ROWS_PER_STEP)])

    term = jax.jit(term)
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, *take((weights, rows), 0)))
    steps = jax.tree.map(in_steps, (weights, rows))
    return lax.scan(lambda total, step: (add(total, step_sum(step)), None), zero, steps)[0]
