"""The convex relaxation of sparse dimension reduction, by ADMM.

It maximises <M, F> - |thresholds * F|_1 over the F for which R'FR has eigenvalues in [0, 1] and a
trace of at most d, where S = R R'. The state is two matrices: the soft-threshold of the first is
the sparse iterate, the projection of the second is R'FR, and what each leaves is a scaled dual.
"""

import math
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.factors import top_eigenpairs
from sdrjax._core.linalg import epsilon, matmul, soft_threshold
from sdrjax._solvers.anderson import extrapolate
from sdrjax._solvers.fantope import project
from sdrjax._solvers.fixed_point import implicit_fixed_point
from sdrjax._solvers.limits import Limits
from sdrjax._subspace.pencil import Pencil
from sdrjax._subspace.spans import first_rows, uncorrelated

# The weights of the two constraints: the first follows the penalty, within limits.
WEIGHT_PER_PENALTY = 10.0
SPARSE_WEIGHTS = 0.05, 2.0
FANTOPE_WEIGHT = 0.7
OVER_RELAXATION = 1.6
ROUGH = Limits(3e-3, 200)
CONVERGED = Limits(3e-5, 30_000)
# The digits past that come slowly, so each gets only this many steps.
STEPS_PER_DIGIT = 3000


class _Problem(NamedTuple):
    """In units of the kernel's largest eigenvalue."""

    gram: Array
    factor: Array
    matrix: Array
    thresholds: Array
    weight: Array
    rank: Array
    variances: Array
    axes: Array


def _problem(pencil: Pencil, penalties: Array, rank: Array) -> _Problem:
    axes = top_eigenpairs(lax.stop_gradient(pencil.gram), len(pencil.gram))
    unit = lax.stop_gradient(pencil.strengths[0]) + 1e-6
    weight = jnp.clip(
        WEIGHT_PER_PENALTY * lax.stop_gradient(penalties.mean()) / unit, *SPARSE_WEIGHTS
    )
    matrices = pencil.gram, pencil.factor, pencil.matrix / unit
    return _Problem(*matrices, penalties / (unit * weight), weight, rank, *axes)


def _step(problem: _Problem, state: Array) -> Array:
    gram, factor, matrix, thresholds, weight, rank, variances, axes = problem
    sparse, bounded = soft_threshold(state[0], thresholds), project(state[1], rank, at_most=True)
    pull = matrix + weight * (2 * sparse - state[0])
    pull += FANTOPE_WEIGHT * _sandwich(factor, 2 * bounded - state[1])
    stiffness = weight + FANTOPE_WEIGHT * variances * variances[:, None]
    between = lax.custom_linear_solve(
        lambda F: weight * F + FANTOPE_WEIGHT * _sandwich(gram, F),
        pull,
        lambda _, side: _sandwich(axes, _sandwich(axes.T, side) / stiffness),
        symmetric=True,
    )
    between = (between + between.T) / 2
    moves = jnp.stack([between - sparse, _sandwich(factor.T, between) - bounded])
    return state + OVER_RELAXATION * moves


def _sandwich(outer: Array, inner: Array) -> Array:
    return matmul(matmul(outer, inner), outer.T)


def first_state(pencil: Pencil) -> Array:
    """(2, k, k): nothing chosen."""
    return jnp.zeros((2, *pencil.gram.shape), pencil.gram.dtype)


def relax(
    pencil: Pencil, penalties: Array, rank: Array, state: Array, *, is_precise: Array | bool
) -> tuple[Array, Array]:
    """The next state, and its shortfall. ``penalties`` is one number, or (k, k)."""
    tol = max(24 * epsilon(state), 1e-11)
    polished = Limits(tol, round(STEPS_PER_DIGIT * math.log10(CONVERGED.tol / tol)))
    limits = [each.only_for(jnp.asarray(is_precise), ROUGH) for each in (CONVERGED, polished)]
    state, shortfall = extrapolate(partial(_step, _problem(pencil, penalties, rank)), state, limits)
    return state, jnp.where(shortfall > CONVERGED.tol, shortfall, 0)


def with_state_derivative(pencil: Pencil, penalties: Array, rank: Array, state: Array) -> Array:
    """A converged ``state``, as a function of the problem."""
    root = implicit_fixed_point(_step, is_oscillatory=True)
    return root(_problem(pencil, penalties, rank), state)


def relaxed_directions(pencil: Pencil, penalties: Array, rank: Array, state: Array) -> Array:
    """The leading eigenvectors of F, as the kernel's own axes (depth, k) within their span."""
    sparse = soft_threshold(state[0], _problem(pencil, penalties, rank).thresholds)
    # A small weight shows in its row of F long before its square does on the diagonal.
    is_used = jnp.any(sparse != 0, 1) & (jnp.diagonal(pencil.gram) > 0)
    values, vectors = top_eigenpairs(sparse * is_used * is_used[:, None], len(pencil.dense))
    rank = jnp.minimum(rank, jnp.sum(values > 1e-4 * values[0] + 1e-5))
    span = uncorrelated(first_rows(vectors.T * is_used, rank), pencil.gram)
    strengths = _sandwich(span, pencil.matrix) - jnp.diag(jnp.arange(len(span)) >= rank)
    return first_rows(matmul(top_eigenpairs(strengths, len(span))[1].T, span), rank)
