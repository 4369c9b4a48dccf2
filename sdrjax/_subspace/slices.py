"""Slices of the response: rows with near values of y, or of one class."""

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.linalg import divide, matmul, root
from sdrjax._core.records import record
from sdrjax._core.responses import count_below, rank_columns, slice_labels


@record
class Slices:
    """One slicing of the weighted rows, or several side by side.

    Attributes
    ----------
    averages : (H, n), the weights that average over each slice; zero for an empty one.
    shares : (H,), each slice's share of the rows, over the number of slicings. They sum to 1.
    members : (H, n), 1 where a row is in a slice, those of weight zero too.
    """

    averages: Array
    shares: Array
    members: Array

    def functions(self) -> Array:
        """Centred indicators F (H, n), scaled so that cov(x, F) cov(F, x) is the matrix of SIR."""
        n_slicings = self.members[:, 0].sum()
        scale = divide(1.0, root(self.shares))[:, None]
        return (self.members / n_slicings - self.shares[:, None]) * scale


def make_slices(labels: Array, weights: Array, n_slices: int) -> Slices:
    """From the ``labels`` (r, n) of r slicings."""
    members = labels[:, None] == jnp.arange(n_slices)[:, None]
    members = members.reshape(-1, len(weights)).astype(weights.dtype)
    masses = matmul(members, weights)
    return Slices(members * weights * divide(1.0, masses)[:, None], masses / len(labels), members)


def slice_response(data: Data, weights: Array, n_slices: int, n_projections: int = 0) -> Slices:
    """The classes; or ``n_slices`` slices of each of the `orderings`."""
    if data.n_classes is not None:
        return make_slices(jnp.round(data.raw_y.T), weights, data.n_classes)
    ranks = orderings(data, weights, n_projections)
    return make_slices(slice_labels(ranks, weights > 0, n_slices), weights, n_slices)


def orderings(data: Data, weights: Array, n_projections: int) -> Array:
    """Ranks (r, n) of each response; and, if there are several, of fixed random sums of them.

    The sums are of ranks, so that neither units nor outliers matter.
    """
    if len(data.ranks) == 1 or n_projections == 0:
        return data.ranks
    shape = n_projections, len(data.ranks)
    mixes = jax.random.normal(jax.random.key(0), shape, jnp.float32)
    # Whole numbers add exactly, so rows with the same y stay tied in either precision.
    doubled = count_below(data.ranks, (weights > 0).astype(jnp.float32), ties=0.5) * 2
    sums = matmul(jnp.round(64 * mixes), doubled)
    return jnp.concatenate([data.ranks, rank_columns(sums.T)])
