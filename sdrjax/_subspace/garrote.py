"""Shrinking each variable's row of a dense solution by one factor."""

import jax.numpy as jnp
from jax import Array

from sdrjax._core.factors import cholesky, jitter, solve_factored
from sdrjax._core.linalg import divide, largest_eigenvalue_bound, matmul, root, soft_threshold
from sdrjax._solvers.fixed_point import DEFAULT_MAX_STEPS, default_tol, iterate
from sdrjax._solvers.limits import Limits
from sdrjax._subspace.pencil import Pencil


def garrote_problem(pencil: Pencil, dense: Array) -> tuple[Array, Array]:
    """Q and s of the lasso (c - s)'Q(c - s) / 2 + penalty |c / s|_1, in c = s times the factors.

    ``dense`` is the pencil's solution, with any rows zeroed. Q has a unit diagonal.
    """
    gram = pencil.gram * matmul(dense.T * pencil.strengths, dense)
    sizes = root(jnp.diagonal(gram))
    inverse = divide(1.0, sizes)
    return gram * inverse * inverse[:, None], sizes


def solve_garrote(pencil: Pencil, dense: Array, penalties: Array) -> tuple[Array, Array]:
    """The factors (lanes, k) at ``penalties`` (lanes,), and their shortfalls."""
    gram, sizes = garrote_problem(pencil, dense)
    thresholds = divide(penalties[:, None], sizes)
    length = divide(1.0, largest_eigenvalue_bound(gram))

    def step(coef: Array) -> Array:
        # At the dense solution the gradient is zero.
        return soft_threshold(coef - length * matmul(coef - sizes, gram), length * thresholds)

    start = jnp.broadcast_to(sizes, thresholds.shape)
    coef, shortfall = iterate(
        step, start, Limits(default_tol(gram), DEFAULT_MAX_STEPS), accelerate=True
    )
    return divide(coef, sizes), shortfall


def garrote_formula(pencil: Pencil, dense: Array, penalty: Array, signs: Array) -> Array:
    """The factors (k,) that have these ``signs``, in closed form."""
    gram, sizes = garrote_problem(pencil, dense)
    is_kept = jnp.abs(signs)
    # Solving for the change from 1 leaves it exactly 0 without a penalty, however singular Q is.
    pull = is_kept * (matmul(gram, sizes * (1 - is_kept)) - divide(penalty * signs, sizes))
    factor = cholesky(gram * is_kept * is_kept[:, None], jitter(gram) + 1 - is_kept)
    return is_kept * (1 + divide(solve_factored(factor, pull), sizes))
