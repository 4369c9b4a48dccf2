"""ADMM on the Fantope, the convex hull of the projectors of rank K.

It maximises <S, H> - penalty |H|_1 over the matrices with eigenvalues in [0, 1] and trace K. The
whole state is one matrix M: its soft-threshold Z is the sparse iterate, and M - Z the scaled dual.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.factors import top_eigenpairs
from sdrjax._core.linalg import divide, matmul, soft_threshold
from sdrjax._core.schedule import while_loop
from sdrjax._solvers.limits import Limits

STEPS_PER_BALANCE = 5
# The step size is left alone after this, as the proof of convergence requires.
BALANCED_STEPS = 300


class Iterate(NamedTuple):
    """M (p, p), and the weight rho that scales it."""

    matrix: Array
    rho: Array

    def sparse(self, penalty: Array) -> Array:
        """Z."""
        return soft_threshold(self.matrix, penalty / self.rho)


def first_iterate(S: Array) -> Iterate:
    """Zero, at the scale of ``S``."""
    return Iterate(jnp.zeros_like(S), jnp.abs(S).max() + 1e-30)


def admm_step(S: Array, penalty: Array, rank: int, at: Iterate) -> Array:
    """The next M."""
    sparse = at.sparse(penalty)
    dual = at.matrix - sparse
    return project(sparse - dual + S / at.rho, rank) + dual


def solve_fantope(
    S: Array, penalty: Array, rank: int, start: Iterate, limits: Limits
) -> tuple[Iterate, Array]:
    """Iterate from ``start``. Also returns the last change, or 0 if that is within tolerance."""

    def advance(state: tuple[Iterate, Array, Array]) -> tuple[Iterate, Array, Array]:
        old, _, n_steps = state
        new = Iterate(admm_step(S, penalty, rank, old), old.rho)
        sparse = new.sparse(penalty)
        change, moved = new.matrix - old.matrix, sparse - old.sparse(penalty)
        primal, dual = jnp.linalg.norm(change - moved), jnp.linalg.norm(moved)
        factor = jnp.where(primal > 3 * dual, 2, jnp.where(dual > 3 * primal, 0.5, 1))
        is_due = (n_steps % STEPS_PER_BALANCE == STEPS_PER_BALANCE - 1) & (n_steps < BALANCED_STEPS)
        factor = jnp.where(is_due, factor, 1).astype(S.dtype)
        new = Iterate(sparse + (new.matrix - sparse) / factor, old.rho * factor)
        largest = jnp.abs(change).max()
        return new, jnp.where(largest > limits.tol, largest, 0), n_steps + 1

    state = start, jnp.ones_like(start.rho), jnp.int32(0)
    return while_loop(lambda s: (s[1] > 0) & (s[2] < limits.max_steps), advance, state)[:2]


def project(matrix: Array, rank: Array | int, *, at_most: bool = False) -> Array:
    """The nearest point of the Fantope: shift the eigenvalues, and clip them to [0, 1].

    With ``at_most``, the trace may fall short of ``rank``.
    """
    return _project(matrix, rank, at_most)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _project(matrix: Array, rank: Array | int, at_most: bool) -> Array:
    values, vectors, _ = _shifted_spectrum(matrix, rank, at_most)
    return matmul(vectors * jnp.clip(values, 0, 1), vectors.T)


@_project.defjvp
def _project_jvp(at_most: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    values, vectors, is_bound = _shifted_spectrum(primals[0], primals[1], at_most)
    clipped, is_free = jnp.clip(values, 0, 1), ((values > 0) & (values < 1)).astype(values.dtype)
    gaps = values - values[:, None]
    slopes = jnp.where(gaps == 0, is_free, divide(clipped - clipped[:, None], gaps))
    change = matmul(vectors.T, matmul((tangents[0] + tangents[0].T) / 2, vectors))
    shift = matmul(jnp.diagonal(change), divide(is_free, is_free.sum()) * is_bound)
    change = slopes * change - jnp.diag(is_free) * shift
    return matmul(vectors * clipped, vectors.T), matmul(vectors, matmul(change, vectors.T))


def _shifted_spectrum(matrix: Array, rank: Array | int, at_most: bool) -> tuple[Array, ...]:
    """The shifted eigenvalues, their vectors, and whether the trace is at its bound."""
    unshifted, vectors = top_eigenpairs(matrix, len(matrix))
    values = unshifted - unshifted[rank - 1]
    # The trace is piecewise linear in the shift, so interpolating between its knots is exact.
    knots = jnp.clip(jnp.concatenate([values, values - 1]), -1, 1)
    excess = jnp.clip(values - knots[:, None], 0, 1).sum(1) - rank
    low, high = jnp.where(excess >= 0, knots, -1).max(), jnp.where(excess <= 0, knots, 1).min()
    above, below = (jnp.clip(values - knot, 0, 1).sum() - rank for knot in (low, high))
    # Where the trace is flat, any shift between the knots will do.
    share = jnp.where(above > below, divide(above, above - below), 0.5)
    is_bound = (jnp.clip(unshifted, 0, 1).sum() >= rank) | (not at_most)
    return jnp.where(is_bound, values - (low + share * (high - low)), unshifted), vectors, is_bound
