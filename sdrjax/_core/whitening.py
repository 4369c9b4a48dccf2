"""Uncorrelated variables from any design, however collinear."""

import jax.numpy as jnp
from jax import Array

from sdrjax._core.factors import cholesky, jitter, solve_lower, top_eigenpairs, whiten
from sdrjax._core.linalg import divide, epsilon, matmul, root, transposed
from sdrjax._core.moments import Design
from sdrjax._core.records import differentiate_as, limit_to_first_order, record
from sdrjax._core.schedule import discrete, switch

# A combination is dropped if its variance is below this share of the ridge. For standardised
# columns that is a standard deviation of about 1e-4 in float32, and 3e-8 in float64.
RANK_FLOOR = 1e-3
LEAST_RIDGE = 1e-12


@record
class White:
    """The variables Z W, which are uncorrelated with unit variance, or zero.

    Attributes
    ----------
    design : Z.
    matrix : W (p, p), with a column of zeros for each linear dependence in Z.
    """

    design: Design
    matrix: Array

    @property
    def rank(self) -> Array:
        """How many of the variables are not zero."""
        return jnp.any(self.matrix != 0, 0).sum()

    def correlate(self, rows: Array) -> Array:
        """See `Design.correlate`."""
        return matmul(self.design.correlate(rows), self.matrix)

    def values(self) -> Array:
        """Z W itself, (n, p)."""
        return matmul(self.design.standardized(), self.matrix)

    def to_columns(self, vectors: Array) -> Array:
        """Weights (k, p) on the white variables, as weights on Z."""
        return matmul(vectors, self.matrix.T)


def plain_design(values: Array, weights: Array) -> Design:
    """The design of variables (n, p) that are in scale already, centred on the weighted rows."""
    return Design(values, weights, matmul(weights, values), jnp.ones_like(values[0]))


def whiten_design(design: Design, known: Array | None = None) -> White:
    """Whiten columns of about unit variance; or give a ``known`` matrix its derivative.

    The rank is held fixed under differentiation.
    """
    matrix = discrete(_whitening_matrix)(design) if known is None else known
    # To first order this is the inverse root of the white variables' covariance.
    change = -matmul(matrix, _covariance(White(design, matrix))) / 2
    matrix = differentiate_as(change, matrix)
    return White(design, limit_to_first_order(matrix, "the whitening of X"))


def inverse_root(gram: Array) -> tuple[Array, Array]:
    """Scales (p,) and axes (p, p) that whiten variables of nearly unit variance, or drop them."""
    values, vectors = top_eigenpairs(gram, len(gram))
    return divide(1.0, root(jnp.where(values > RANK_FLOOR, values, 0))), vectors


def _covariance(white: White) -> Array:
    values = white.values()
    return matmul(transposed(values * white.design.weights[:, None]), values)


def _whitening_matrix(design: Design) -> Array:
    gram, is_constant = design.gram(), design.inverse_scale == 0
    ridge = jitter(gram) + LEAST_RIDGE
    rough = solve_lower(
        cholesky(gram, ridge + is_constant), jnp.diag(~is_constant).astype(gram.dtype)
    ).T
    # This is what the ridge leaves of the identity in the white variables' covariance.
    defect = ridge * jnp.linalg.norm(matmul(rough.T, rough))

    def refine() -> Array:
        # A second look at the rows resolves what the Gram matrix rounded away.
        scales, axes = inverse_root(_covariance(White(design, rough)))
        axes = matmul(rough, axes)
        # Of all weights that give the same variables, these are the shortest.
        nulls = axes.T * (scales == 0)[:, None] * ridge**0.5
        nulls = whiten(
            nulls, matmul(nulls, nulls.T) + jitter(gram) * jnp.eye(len(gram), dtype=gram.dtype)
        )
        return (axes - matmul(nulls.T, matmul(nulls, axes))) * scales

    needs_refinement = defect > 0.2 * epsilon(gram) ** 0.5 * len(gram) ** 0.5
    return switch(jnp.int32(needs_refinement), [lambda: rough, refine])
