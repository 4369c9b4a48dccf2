"""Weighted moments, and a matrix that is standardised without being copied.

Row weights sum to one. A cross-validation fold is a set of weights that are zero on its
held-out rows, so every fold shares one array and one compiled program.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import divide, epsilon, matmul, root, transposed
from sdrjax._core.records import differentiate_as, record, take_columns
from sdrjax._core.tables import Table

CHUNK_ENTRIES = 2**20


def uniform_weights(rows: Array) -> Array:
    """Equal weights (n,) for the rows of an array."""
    return jnp.full(len(rows), 1 / len(rows), rows.dtype)


def covariance(left: Array, right: Array, weights: Array) -> Array:
    """The covariance (..., a, b) of centred variables (..., a, n) and (..., b, n)."""
    return matmul(left * weights, right.mT)


@record
class Design:
    """The matrix Z = (values - mean) * inverse_scale, with weighted rows.

    Attributes
    ----------
    values : (n, p)
    weights : (n,)
    mean, inverse_scale : (p,)
        A column that is constant on the weighted rows has inverse scale 0.
    """

    values: Array
    weights: Array
    mean: Array
    inverse_scale: Array

    @property
    def n_varying(self) -> Array:
        """How many columns are not constant, but at least 1, as a float."""
        return jnp.maximum(lax.stop_gradient(jnp.sign(self.inverse_scale)).sum(), 1)

    def penalty_scale(self, is_standardized: bool) -> Array:
        """(p,): each column's share of a penalty, which is 1 unless that is in X's units."""
        return jnp.ones_like(self.mean) if is_standardized else self.inverse_scale

    def combine(self, coef: Array) -> Array:
        """Z times coefficients: (..., p) to (..., n)."""
        scaled = coef * self.inverse_scale
        columns = scaled.reshape(-1, len(self.mean)).T
        products = matmul(self.values, columns).T.reshape(*coef.shape[:-1], len(self.values))
        return products - matmul(scaled, self.mean)[..., None]

    def correlate(self, rows: Array) -> Array:
        """The weighted mean product of each column of Z with ``rows``: (..., n) to (..., p)."""
        weighted = rows * self.weights
        products = matmul(weighted, self.values) - weighted.sum(-1, keepdims=True) * self.mean
        return products * self.inverse_scale

    def restrict(self, columns: Array) -> Design:
        """The design of some of the columns."""
        values, mean, inverse_scale = take_columns(
            (self.values, self.mean, self.inverse_scale), columns
        )
        return Design(values, self.weights, mean, inverse_scale)

    def subset(self, columns: Array) -> Design:
        """`restrict`, where an index past the last column gives a column of zeros."""
        is_real = columns < len(self.mean)
        design = self.restrict(jnp.where(is_real, columns, 0))
        return dataclasses.replace(design, inverse_scale=design.inverse_scale * is_real)

    def with_values(self, values: Any) -> Design:
        """The same moments on ``values``; None lets many folds be stacked without copies of X."""
        return dataclasses.replace(self, values=values)

    def rescaled(self, is_standardized: bool, unit: Array | float = 1.0) -> Design:
        """Unless ``is_standardized``, the columns over one ``unit``. A constant one stays 0."""
        if is_standardized:
            return self
        return dataclasses.replace(self, inverse_scale=jnp.sign(self.inverse_scale) / unit)

    def standardized(self) -> Array:
        """Z itself, (n, p)."""
        return (self.values - self.mean) * self.inverse_scale

    def weighted(self) -> Array:
        """Z with each row times the root of its weight, (n, p): a factor of `gram`."""
        return self.standardized() * jnp.sqrt(self.weights)[:, None]

    def gram(self) -> Array:
        """Z'WZ, (p, p); for tall data, from three strips that cover its upper triangle."""
        if len(self.values) < len(self.mean):
            # Joining the strips would cost more time and memory than they save.
            columns = self.weighted()
            return matmul(transposed(columns), columns)
        width = max(16 * math.ceil(len(self.mean) / 48), 64)
        starts = range(0, len(self.mean), width)

        def strips(rows: Array, weights: Array) -> list[Array]:
            columns = self.with_values(rows).standardized()
            weighted = columns * weights[:, None]
            return [matmul(transposed(weighted[:, i : i + width]), columns[:, i:]) for i in starts]

        sums = zip(starts, _sum_over_rows(strips, self.values, self.weights), strict=True)
        upper = jnp.concatenate([jnp.pad(strip, ((0, 0), (i, 0))) for i, strip in sums])
        return jnp.triu(upper) + jnp.triu(upper, 1).T


def standardize(table: Table, weights: Array) -> Design:
    """Learn each column's mean and scale from the weighted rows of a table."""
    mean = matmul(weights, table.values)
    # Squares are taken in units of the column's size, where they neither overflow nor vanish.
    unit = lax.stop_gradient(jnp.abs(mean) + table.spread)
    unit = jnp.where(unit > 0, unit, 1)

    # A centre that autodiff holds still saves passes over X, and the shift term makes up for it.
    centre = lax.stop_gradient(mean)

    def squares(rows: Array, weights: Array) -> Array:
        centred = (rows - centre) * (1 / unit) * (weights > 0)[:, None]
        return matmul(weights, centred**2)

    scale = root(_sum_over_rows(squares, table.values, weights) - ((mean - centre) / unit) ** 2)
    # The table has no offset, so a scale this far below the mean is the rounding error of
    # centring a constant.
    dust = jnp.maximum(math.sqrt(8 * epsilon(mean)) * jnp.abs(mean), table.resolution)
    inverse_scale = divide(1.0, jnp.where(scale * unit <= dust, 0, scale)) / unit
    return Design(table.values, weights, mean, inverse_scale)


def deviations(design: Design, is_standardized: bool) -> Array:
    """The standard deviations (p,) that a method sees: 1 if it standardises, 0 if constant."""
    inverse_scale = design.inverse_scale
    if is_standardized:
        return (inverse_scale > 0).astype(inverse_scale.dtype)
    # The plain reciprocal's derivative would square the scale, and overflow.
    unit = lax.stop_gradient(divide(1.0, inverse_scale))
    return divide(1.0, inverse_scale * unit) * unit


def common_unit(sizes: Array) -> Array:
    """A power of ten near the largest size. Small changes in the data leave it where it is."""
    largest = lax.stop_gradient(sizes.max())
    return jnp.where(largest > 0, 10 ** jnp.round(jnp.log10(largest)), 1)


def _sum_over_rows[T](term: Callable[[Array, Array], T], values: Array, weights: Array) -> T:
    """Add up ``term(rows, their weights)`` in chunks, whose temporaries stay in cache."""
    n_rows = len(values)
    n_chunks = min(math.ceil(values.size / CHUNK_ENTRIES), n_rows)
    if n_chunks <= 2:
        return term(values, weights)
    size = math.ceil(n_rows / n_chunks)

    def add_chunk(total: T, first: Array) -> tuple[T, None]:
        # The last chunk overlaps the one before it, and gives those rows no weight.
        start = jnp.minimum(first, n_rows - size)
        rows, shares = (lax.dynamic_slice_in_dim(array, start, size) for array in (values, weights))
        shares = jnp.where(start + jnp.arange(size) >= first, shares, 0)
        return jax.tree.map(jnp.add, total, term(rows, shares)), None

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, values, weights))
    total = lax.scan(add_chunk, zero, jnp.arange(0, n_rows, size))[0]
    # The scan's own gradient would add a whole (n, p) array for every chunk.
    return differentiate_as(term(values, weights), lax.stop_gradient(total))


def weighted_median(values: Array, weights: Array) -> Array:
    """The median of each variable in ``values`` (..., n), as (..., 1)."""
    order = jnp.argsort(values)
    below = jnp.cumsum(weights[order], -1)
    # Averaging the two middle rows keeps the median odd in the values, and off the knife edge.
    margin = weights.max() / 4
    middle = jnp.stack([(below < 0.5 - margin).sum(-1), (below < 0.5 + margin).sum(-1)], -1)
    rows = jnp.take_along_axis(order, middle, -1)
    return jnp.take_along_axis(values, rows, -1).mean(-1, keepdims=True)
