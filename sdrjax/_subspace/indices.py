"""Directions on a few variables that are fitted through their link, and their derivative."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.factors import top_eigenpairs
from sdrjax._core.linalg import largest_entries, matmul, norm
from sdrjax._core.moments import Design, covariance
from sdrjax._core.schedule import discrete
from sdrjax._solvers.implicit import conjugate_gradients, implicit_root
from sdrjax._subspace.polynomial import Response, fit_link, whitening
from sdrjax._subspace.spans import first_rows

ROWS_PER_MEMBER = 5
MEMBERS = 6, 120
# Each round weighs the members against at least this many other variables.
NEWCOMERS = 8


def get_max_members(n_rows: Array | int) -> Array | np.ndarray:
    """The most variables that the free directions may use; static if ``n_rows`` is."""
    clip: Any = jnp.clip if isinstance(n_rows, Array) else np.clip
    return clip(n_rows // ROWS_PER_MEMBER, *MEMBERS)


class Indices(NamedTuple):
    """``dimension`` directions, of which the first ``n_held`` stay as the linear stage left them.

    Attributes
    ----------
    held : (d, n), the scores of those, uncorrelated with unit variance; zero in the other rows.
    columns, is_member : (k,), some variables, and which of them the free directions use.
    coef : (d, k), zero outside the free rows and the members.
    """

    dimension: Array
    n_held: Array
    held: Array
    columns: Array
    is_member: Array
    coef: Array

    @property
    def is_free(self) -> Array:
        """(d, 1)."""
        rows = jnp.arange(len(self.held))[:, None]
        return (self.n_held <= rows) & (rows < self.dimension)

    def variables(self, design: Design) -> Array:
        """(k, n): what the held scores leave of the columns."""
        rows = design.restrict(self.columns).standardized().T
        return rows - matmul(covariance(rows, self.held, design.weights), self.held)

    def scores(self, variables: Array) -> Array:
        """(d, n)."""
        return self.held + matmul(self.coef, variables)

    def directions(self, design: Design, linear: Array) -> Array:
        """(d, p), with uncorrelated scores of unit variance, from the ``linear`` stage's (d, p)."""
        coef = first_rows(linear, self.n_held).at[:, self.columns].add(self.coef)
        return matmul(whitening(design.combine(coef), design.weights), coef)

    def regather(self, urgency: Array) -> Indices:
        """The same scores, with the most urgent of all (p,) variables beside the members."""
        urgency = urgency.at[self.columns].max(jnp.where(self.is_member, jnp.inf, -jnp.inf))
        columns = largest_entries(urgency, len(self.columns))
        moves = (self.columns[:, None] == columns) & self.is_member[:, None]
        coef = matmul(self.coef, moves.astype(self.coef.dtype))
        return self._replace(columns=columns, is_member=moves.any(0), coef=coef)


def as_indices(
    coef: Array, design: Design, dimension: Array, n_rows: Array, is_held: Array
) -> Indices:
    """The first ``dimension`` directions of (d, p): held, or free on their largest weights."""
    coef, n_held = first_rows(coef, dimension), dimension * is_held
    scores, capacity = design.combine(coef), int(get_max_members(len(design.weights))) + NEWCOMERS
    unmixing = whitening(scores, design.weights)
    coef = matmul(unmixing, coef) * ~is_held
    lengths = norm(coef, 0)
    columns = largest_entries(lengths, min(len(lengths), capacity))
    is_member = (lengths[columns] > 0) & (jnp.arange(len(columns)) < get_max_members(n_rows))
    held = matmul(unmixing, scores) * is_held
    return Indices(dimension, n_held, held, columns, is_member, coef[:, columns] * is_member)


def fitted_directions(indices: Indices, design: Design, response: Response, linear: Array) -> Array:
    """The directions (d, p) of converged ``indices``, the most informative first.

    Their derivative is that of the deviance's minimum, with the members fixed.
    """
    weights, held = design.weights, design.combine(first_rows(linear, indices.n_held))
    indices = indices._replace(held=matmul(whitening(held, weights), held))
    problem = indices, indices.variables(design), response, weights
    coef = indices._replace(coef=_root(problem, indices.coef)).directions(design, linear)
    link = fit_link(design.combine(coef), indices.dimension, response, weights)
    is_idle = jnp.arange(len(coef)) >= indices.dimension
    axes = top_eigenpairs(link.curvature - jnp.diag(is_idle), len(coef))[1]
    return first_rows(matmul(axes.T, coef), indices.dimension)


type _Problem = tuple[Indices, Array, Response, Array]


def _gradient(problem: _Problem, coef: Array) -> Array:
    known, variables, response, weights = problem
    is_open = known.is_free & known.is_member
    scores = known._replace(coef=coef * is_open).scores(variables)
    pull = fit_link(scores, known.dimension, response, weights).pull
    # Mixing the free scores changes nothing, so a spring holds them in their present basis.
    anchor = lax.stop_gradient(scores) * known.is_free
    anchor = matmul(whitening(anchor, weights), anchor)
    drift = matmul(coef * is_open - known.coef, variables)
    pull -= matmul(covariance(drift, anchor, weights), anchor)
    return -covariance(pull, variables, weights) * is_open


@discrete
def _solve_hessian(problem: _Problem, coef: Array, right_side: Array) -> Array:
    is_open = problem[0].is_free & problem[0].is_member
    return conjugate_gradients(partial(_gradient, problem), coef, right_side * is_open)


_root = implicit_root(_gradient, _solve_hessian)
