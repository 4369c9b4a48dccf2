"""Two designs on the same rows, handled as one.

Arrays have a leading axis of two, X's side and then Y's. Coefficients are (2, ..., width), the
narrower view padded with zeros, so one expression serves both sides.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.data import Data
from sdrjax._core.linalg import divide, largest_entries, matmul, root
from sdrjax._core.moments import Design, standardize
from sdrjax._core.outliers import Outliers, discount_outliers
from sdrjax._core.records import record, spread_columns, take_columns
from sdrjax._core.replicates import group_rows

# Cells are clipped above this size; see `outliers`.
MAX_CELL_SIZE = 14


@record
class Views:
    """The two designs, and each variable's share of a penalty, (2, width)."""

    x: Design
    y: Design
    penalty_scale: Array

    @property
    def designs(self) -> tuple[Design, Design]:
        """X's and Y's."""
        return self.x, self.y

    @property
    def weights(self) -> Array:
        """The rows' weights, (n,)."""
        return self.x.weights

    @property
    def width(self) -> int:
        """The larger number of columns."""
        return self.penalty_scale.shape[-1]

    def scores(self, coef: Array) -> Array:
        """(2, ..., width) to (2, ..., n)."""
        sides = zip(self.designs, self.split(coef), strict=True)
        return jnp.stack([design.combine(side) for design, side in sides])

    def correlate(self, rows: Array) -> Array:
        """Each view's covariances with its own side of ``rows``: (2, ..., n) to (2, ..., width)."""
        return join(self.x.correlate(rows[0]), self.y.correlate(rows[1]))

    def split(self, coef: Array) -> tuple[Array, Array]:
        """The two sides without their padding."""
        return coef[0, ..., : len(self.x.mean)], coef[1, ..., : len(self.y.mean)]

    def restrict(self, columns: Array) -> Views:
        """The views of ``columns`` (2, k), where one in the padding is a constant."""
        scale = take_sides(self.penalty_scale, columns)
        return Views(self.x.subset(columns[0]), self.y.subset(columns[1]), scale)

    def mean(self, rows: Array) -> Array:
        """The weighted mean over the last axis."""
        return matmul(rows, self.weights)

    def correlations(self, scores: Array) -> Array:
        """Between the sides of ``scores`` (2, ..., n); 0 for a score that is zero."""
        return divide(self.mean(scores[0] * scores[1]), root(self.mean(scores**2)).prod(0))

    def noise(self) -> Array:
        """(2,), about the largest correlation of an independent score with any column."""
        counts = jnp.stack([jnp.sum(design.inverse_scale > 0) for design in self.designs])
        logs = jnp.log(counts.astype(self.weights.dtype) + math.e)
        return jnp.sqrt(2 * logs * self.mean(self.weights))

    def unscaled(self) -> Views:
        """The same columns, centred but in their own units."""
        return Views(self.x.rescaled(False), self.y.rescaled(False), self.penalty_scale)

    def shrink(self, factors: Array | None) -> Views:
        """Each column times its factor, (2, width), so that it is less likely to be chosen."""
        if factors is None:
            return self
        x, y = (
            dataclasses.replace(design, inverse_scale=design.inverse_scale * factor)
            for design, factor in zip(self.designs, self.split(factors), strict=True)
        )
        return Views(x, y, self.penalty_scale)

    def detach(self, data: Data) -> Views:
        """Without the values that are ``data``'s own, so that folds stack without copies."""
        y = self.y.with_values(None) if self.y.values is data.y.values else self.y
        return Views(self.x.with_values(None), y, self.penalty_scale)

    def attach(self, data: Data) -> Views:
        """Undo `detach`."""
        y = self.y.with_values(data.y.values) if self.y.values is None else self.y
        return Views(self.x.with_values(data.X.values), y, self.penalty_scale)


def learn_views(data: Data, weights: Array, is_standardized: bool) -> Views:
    """Centre and scale both tables on the weighted rows."""
    x, y = standardize(data.X, weights), standardize(data.y, weights)
    return Views(x, y, join(x.penalty_scale(is_standardized), y.penalty_scale(is_standardized)))


def discount_views(data: Data) -> tuple[Data, Outliers]:
    """Both tables without their gross values, and with their groups."""
    data, outliers = discount_outliers(data, max_size=MAX_CELL_SIZE, includes_y=True)
    return group_rows(data), outliers


def get_max_score(row_count: Array | int) -> Array:
    """The largest standardised value at which a row adds no more to a correlation than noise."""
    return jnp.maximum(1.1 * row_count**0.25, 3)


def compute_leverage_factors(data: Data) -> Array:
    """(2, width): factors of at most 1 that bring each standardised column near `get_max_score`.

    They are powers of 2^(-1/4), so a small change in the data leaves them as they are.
    """
    views = learn_views(lax.stop_gradient(data), data.weights, is_standardized=True)
    is_included = views.weights[:, None] > 0
    largest = join(
        *(jnp.where(is_included, abs(each.standardized()), 0).max(0) for each in views.designs)
    )
    steps = jnp.floor(4 * jnp.log2(jnp.maximum(largest / get_max_score(data.n_rows), 1)))
    return 2 ** (-steps / 4)


def join(x: Array, y: Array) -> Array:
    """(..., p) and (..., q) to (2, ..., width)."""
    width = max(x.shape[-1], y.shape[-1])
    return jnp.stack(
        [jnp.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, width - a.shape[-1])]) for a in (x, y)]
    )


def largest_on_each_side(array: Array, count: int) -> Array:
    """The columns (2, count) of the largest entries of (2, width)."""
    # Batched, top_k becomes a whole sort on a CPU.
    return jnp.stack([largest_entries(side, count) for side in array])


def take_sides[T](arrays: T, columns: Array) -> T:
    """Each side's ``columns`` (2, k) of arrays (2, ..., width)."""
    return jax.vmap(take_columns)(arrays, columns)


def spread_sides(array: Array, columns: Array, width: int) -> Array:
    """Undo `take_sides`, with zeros in the other columns."""
    return jax.vmap(spread_columns, (0, 0, None))(array, columns, width)
