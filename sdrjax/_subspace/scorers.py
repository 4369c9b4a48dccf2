"""Measures of how much one variable depends on y, for all the variables in chunks."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.data import Data
from sdrjax._core.linalg import matmul, root
from sdrjax._core.moments import Design, standardize
from sdrjax._core.responses import rank_columns, slice_labels
from sdrjax._subspace.distances import distance_scorer
from sdrjax._subspace.kernels import CUME, response_points
from sdrjax._subspace.slices import make_slices, slice_response

# From standardised variables (n, c) to their scores (c,).
type Scorer = Callable[[Array], Array]
CHUNK_ENTRIES = 2**18
MIN_CHUNK_WIDTH = 32


def score_columns(design: Design, scorer: Scorer) -> Array:
    """The scores (p,), a chunk of columns at a time."""
    n, p = design.values.shape
    # A chunk has columns from every device's part, so a sharded X stays where it is.
    n_parts = math.gcd(p, jax.device_count())
    n_chunks, width = -(-p // max(CHUNK_ENTRIES // n, MIN_CHUNK_WIDTH * n_parts)), p // n_parts
    parts = design.standardized().reshape(n, n_parts, width)
    parts = jnp.pad(parts, ((0, 0), (0, 0), (0, -width % n_chunks)))
    chunks = jnp.moveaxis(parts.reshape(n, n_parts, n_chunks, -1), 2, 0).reshape(n_chunks, n, -1)
    scores = lax.map(jax.checkpoint(scorer), chunks).reshape(n_chunks, n_parts, -1)
    scores = scores.swapaxes(0, 1).reshape(n_parts, -1)[:, :width].ravel()
    return jnp.where((design.inverse_scale > 0) & (scores > 0), scores, 0)


def _explained(functions: Array, weights: Array) -> Scorer:
    return lambda x: jnp.sum(matmul(functions * weights, x) ** 2, 0)


def _sir_diagonal(data: Data, weights: Array, n_slices: int) -> Scorer:
    return _explained(slice_response(data, weights, n_slices).functions(), weights)


def _correlation(data: Data, weights: Array, n_slices: int) -> Scorer:
    if data.n_classes is None:
        y = standardize(data.y, weights).standardized().T
        squares = _explained(y / math.sqrt(len(y)), weights)
    else:
        squares = _sir_diagonal(data, weights, n_slices)
    return lambda x: root(squares(x))


def _sirs(data: Data, weights: Array, n_slices: int) -> Scorer:
    if data.n_classes is not None:
        return _sir_diagonal(data, weights, n_slices)
    kernel = CUME.learn(data, weights, n_slices, 0)
    return lambda x: kernel.diagonal(x, weights)


def _mdc(data: Data, weights: Array, n_slices: int) -> Scorer:
    return distance_scorer(response_points(data, weights)[0], weights, of_mean=True)


def _dcor(data: Data, weights: Array, n_slices: int) -> Scorer:
    # Classes are all equally far apart, which makes the two the same.
    of_mean = data.n_classes is not None
    return distance_scorer(response_points(data, weights)[0], weights, of_mean=of_mean)


def _kolmogorov(data: Data, weights: Array, n_slices: int) -> Scorer:
    most = data.n_classes or max(math.ceil(math.log(len(weights))), 3)
    if data.n_classes is None:
        labels = [slice_labels(data.ranks, weights > 0, size) for size in range(3, most + 1)]
        slices = make_slices(jnp.vstack(labels), weights, most)
    else:
        slices = slice_response(data, weights, most)
    is_present = slices.shares.reshape(-1, most) > 0

    def distances(ranks: Array) -> Array:
        masses = jnp.zeros_like(slices.averages.T).at[ranks].add(slices.averages.T)
        below = jnp.cumsum(masses, 0).reshape(len(ranks), -1, most)
        return (below.max(-1) - jnp.where(is_present, below, 1).min(-1)).max(0).sum()

    return lambda x: lax.map(distances, rank_columns(x), batch_size=8)


SCORERS: dict[str, Callable[[Data, Array, int], Scorer]] = {
    "correlation": _correlation,
    "dcor": _dcor,
    "sirs": _sirs,
    "mdc": _mdc,
    "kolmogorov": _kolmogorov,
    "sir_diagonal": _sir_diagonal,
}
