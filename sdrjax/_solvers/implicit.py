"""The derivative of a minimiser, in forward and reverse mode.

A minimiser is a root of its objective's gradient, so its tangent solves one linear system in
the Hessian. Nothing of the iterations that found it is kept.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.scipy.sparse.linalg import cg

from sdrjax._core.linalg import epsilon


def implicit_root[Problem](
    gradient: Callable[[Problem, Array], Array],
    solve_hessian: Callable[[Problem, Array, Array], Array],
    solve_transposed: Callable[[Problem, Array, Array], Array] | None = None,
) -> Callable[[Problem, Array], Array]:
    """A function of ``(problem, point)`` that returns the point, as a function of the problem.

    The point must be a root of ``gradient(problem, point)``, and under vmap be batched whenever
    the problem is. ``solve_hessian(problem, point, right_side)`` needs no derivative. If the
    Jacobian of ``gradient`` is not symmetric, ``solve_transposed`` solves in its transpose.
    """

    @jax.custom_jvp
    def root(problem: Problem, point: Array) -> Array:
        return point

    @partial(root.defjvp, symbolic_zeros=True)
    def root_jvp(
        primals: tuple[Problem, Array], tangents: tuple[Problem, Array]
    ) -> tuple[Array, Array]:
        problem, point = primals[0], root(*primals)
        leaves, structure = jax.tree.flatten(problem)
        # A gradient in the penalty alone should not multiply by an (n, p) tangent of zeros.
        changes = {
            index: change
            for index, change in enumerate(jax.tree.leaves(tangents[0]))
            if not isinstance(change, SymbolicZero)
        }

        def gradient_at(moved: dict[int, Array]) -> Array:
            merged = [moved.get(index, leaf) for index, leaf in enumerate(leaves)]
            return gradient(jax.tree.unflatten(structure, merged), point)

        drift = jax.jvp(gradient_at, ({index: leaves[index] for index in changes},), (changes,))[1]
        tangent = lax.custom_linear_solve(
            lambda vector: jax.jvp(partial(gradient, problem), (point,), (vector,))[1],
            -drift,
            lambda _, right_side: solve_hessian(problem, point, right_side),
            lambda _, right_side: (solve_transposed or solve_hessian)(problem, point, right_side),
            symmetric=solve_transposed is None,
        )
        return point, tangent

    return root


def conjugate_gradients(gradient: Callable[[Array], Array], at: Array, right_side: Array) -> Array:
    """Solve a system in the Jacobian of ``gradient``, without forming it; NaN if that fails."""
    # Cotangents arrive in the user's units, whose squares can overflow.
    unit = jnp.abs(right_side).max() + 1e-37
    hessian = jax.linearize(gradient, at)[1]
    answer, _ = cg(hessian, right_side / unit, tol=10 * epsilon(at), maxiter=20 * at.size + 100)
    residual = jnp.abs(hessian(answer) - right_side / unit).max()
    return jnp.where(residual > epsilon(at) ** 0.25, jnp.nan, answer * unit)
