"""A covariance matrix that is known by its products, and need not be formed."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from sdrjax._core.factors import dominant_subspace, top_eigenpairs
from sdrjax._core.linalg import matmul, transposed
from sdrjax._core.moments import Design, deviations
from sdrjax._core.records import record

# Past this width a p x p matrix is not worth forming, however many rows there are.
MAX_FORMED = 2000


@record
class Covariance:
    """S, as the ``matrix`` (p, p) itself or else as a ``design``, with its deviations ``sd``."""

    sd: Array
    matrix: Array | None = None
    design: Design | None = None

    def times(self, vectors: Array) -> Array:
        """S times each of ``vectors`` (..., p)."""
        if self.design is None:
            return matmul(vectors, self.formed())
        return self.design.correlate(self.design.combine(vectors))

    def between(self, blocks: Array) -> Callable[[Array, Array], Array]:
        """A function of i and j for the part of S between two of ``blocks`` (blocks, size)."""
        if self.design is None:
            return lambda i, j: self.formed()[blocks[i]][:, blocks[j]]
        columns = transposed(self.design.weighted())
        left = columns[blocks]
        right = transposed(left)
        return lambda i, j: matmul(left[i], right[j])

    def formed(self) -> Array:
        """S, (p, p)."""
        if self.design is not None:
            return self.design.gram()
        assert self.matrix is not None
        return self.matrix

    def scaled(self, factors: Array) -> Covariance:
        """The covariance of the variables times ``factors`` (p,), which are at least 0."""
        if self.design is None:
            return Covariance(self.sd * factors, self.formed() * factors * factors[:, None])
        design = dataclasses.replace(self.design, inverse_scale=self.design.inverse_scale * factors)
        return Covariance(self.sd * factors, None, design)

    def principal(self, count: int, n_sweeps: int) -> tuple[Array, Array]:
        """Estimates of the largest eigenvalues (count,), and their vectors (count, p)."""
        basis = dominant_subspace(self.times, self.sd, count, n_sweeps)
        values, rotation = top_eigenpairs(matmul(self.times(basis), basis.T), count)
        return jnp.maximum(values, 0), matmul(rotation.T, basis)


def covariance_of(design: Design, is_standardized: bool, unit: Array) -> Covariance:
    """The covariance of the weighted rows: standardised, or else over ``unit``²."""
    sd = deviations(design, is_standardized) / unit
    n, p = design.values.shape
    design = design.rescaled(is_standardized, unit)
    return (
        Covariance(sd, design.gram()) if p <= min(n, MAX_FORMED) else Covariance(sd, None, design)
    )
