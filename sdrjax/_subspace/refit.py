"""Undo most of a group lasso's shrinkage, and rank the directions of the result."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.factors import cholesky, solve_factored, top_eigenpairs
from sdrjax._core.linalg import divide, epsilon, largest_entries, matmul, root
from sdrjax._core.moments import Design
from sdrjax._core.records import differentiate_as, record, static, take_columns
from sdrjax._core.schedule import discrete, map_elements, switch
from sdrjax._solvers.implicit import implicit_root


class Refit(NamedTuple):
    """Coefficients (..., m, k) on the variables ``columns`` (k,), and their fit (..., m, n)."""

    columns: Array
    coef: Array
    fitted: Array


def relaxed_fit(
    design: Design,
    basis: Array,
    lengths: Array,
    shrinkage: Array,
    ridges: Array,
    sizes: list[int],
    max_count: Array | int,
) -> Refit:
    """Ridge regressions of ``basis`` (m, n) on the variables of nonzero ``lengths`` (lanes, p).

    Variable j has the ridge ``ridges[r] + shrinkage[lane, r, j] / lengths[lane, j]``. So a
    variable fades in as a lasso takes it up, and the refit is continuous in the data and penalty.
    The work is done in the first of ``sizes`` that holds every lane's variables. At most
    the ``max_count`` longest are kept. The leading axes of the result are (lanes, ridges).
    """
    columns = largest_entries(lengths.max(0), sizes[-1])
    lengths, shrinkage = take_columns((lengths, shrinkage), columns)
    lengths *= jnp.arange(len(columns)) < max_count
    # Duplicated columns make the Gram matrix singular, up to its rounding error.
    floor = (4 * jnp.sum(lengths > 0, 1, dtype=lengths.dtype) + 16) * epsilon(lengths)
    stiffness = (ridges + floor[:, None])[..., None] * lengths[:, None] + shrinkage
    freedoms = root(divide(lengths[:, None], stiffness))

    system = _System(design, columns, basis, freedoms[:, :, None], tuple(sizes))
    unknowns, fitted = _solve(system, None)
    chosen = design.restrict(columns)
    coef = _root((system, chosen), unknowns) * system.freedoms
    return Refit(columns, coef, differentiate_as(chosen.combine(coef), fitted))


@record
class _System:
    """(F Z'WZ F + I) u = F Z'W basis, with the diagonal F (lanes, ridges, 1, k). F u is the fit."""

    design: Design
    columns: Array
    basis: Array
    freedoms: Array
    sizes: tuple[int, ...] = static()


def _gradient(problem: tuple[_System, Design], unknowns: Array) -> Array:
    system, chosen = problem
    residuals = chosen.combine(system.freedoms * unknowns) - system.basis
    return system.freedoms * chosen.correlate(residuals) + unknowns


@discrete
def _solve(system: _System, right_sides: Array | None) -> tuple[Array, Array]:
    """u and Z F u, for these right sides or else the system's own."""
    design, basis, freedoms, sizes = system.design, system.basis, system.freedoms, system.sizes

    def on_first(size: int) -> tuple[Array, Array]:
        values = design.restrict(system.columns[:size]).standardized()
        weighted, free = values.T * design.weights, freedoms[..., :size]
        gram = matmul(weighted, values)
        whole = right_sides
        if whole is None:
            own = free * matmul(weighted, basis.T).T
            whole = jnp.pad(own, [(0, 0)] * 3 + [(0, sizes[-1] - size)])
        sides = whole[..., :size]

        def regress(lane: tuple[Array, Array]) -> Array:
            return solve_factored(cholesky(lane[0].T * gram * lane[0], 1.0), lane[1].T).T

        found = map_elements(regress, (lax.collapse(free, 0, 2), lax.collapse(sides, 0, 2)))
        found = found.reshape(sides.shape)
        # Past the variables in use, the matrix is the identity.
        return jnp.concatenate([found, whole[..., size:]], -1), matmul(free * found, values.T)

    n_active = jnp.any(freedoms > 0, (0, 1, 2)).sum()
    index = sum((n_active > size for size in sizes[:-1]), jnp.int32(0))
    return switch(index, [partial(on_first, size) for size in sizes])


_root = implicit_root(_gradient, lambda problem, _, sides: _solve(problem[0], sides)[0])


def best_scores(basis: Array, fitted: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """The combinations of ``basis`` (m, n) that ``fitted`` (m, n) explains best.

    Returns the variance explained (count,), and the combinations (count, m). Both are zero past
    the rank of the fit.
    """
    explained = matmul(fitted * weights, basis.T)
    values, vectors = top_eigenpairs((explained + explained.T) / 2, count)
    real = values > 1e-5 * values[0]
    return jnp.where(real, values, 0), jnp.where(real[:, None], vectors.T, 0)
