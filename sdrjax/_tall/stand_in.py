"""A few weighted rows that have exactly the moments of many, so that one code fits both.

With m a slice's mean and R a root of its covariance in k columns, its rows are m + sqrt(k) R and
m - sqrt(k) R.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.data import Data, Source
from sdrjax._core.factors import jitter, spectral_map
from sdrjax._core.inputs import without_response
from sdrjax._core.linalg import divide, matmul, root
from sdrjax._core.options import check_count
from sdrjax._core.programs import compiled
from sdrjax._core.responses import slice_labels
from sdrjax._core.tables import Table, centred_table
from sdrjax._tall.moments import Moments
from sdrjax._tall.sums import Sums, join_slices


def count_slices(moments: Moments, n_slices: int | None, default: int) -> int:
    """How many slices to make of those that were kept."""
    n_kept = moments.shares.shape[-1]
    if moments.names.classes:
        return n_kept
    if n_kept == 1:
        raise ValueError(
            "These Moments have no slices. Make them with one column of y, and n_slices above 1."
        )
    if moments.has_drifted:
        raise ValueError(
            "The slices of these Moments came from the first rows, but y is quite different in the "
            "later ones. Pass stream_moments a y_sample from the whole stream."
        )
    if n_slices is not None:
        check_count("n_slices", n_slices, 2, n_kept, ", the number in the Moments")
    return n_slices or min(default, n_kept)


def stand_in(moments: Moments, y: Any, *, y_name: str = "y", n_slices: int = 1) -> Data:
    """Data for a method that uses only moments; ``y`` is what the user passed beside them."""
    if y is not None or moments.widths[1] == 0:
        raise ValueError(f"With Moments, give {y_name} to moments(X, {y_name}), and not here.")
    n_classes = len(moments.names.classes or ()) or None
    if n_classes and y_name == "Y":
        raise ValueError("Y must hold numbers, but these Moments were made with classes.")
    return _stand_in(moments.sums, moments.widths[0], n_classes or n_slices, n_classes, y_name)


def as_covariance(moments: Moments) -> Data:
    """Data as from `read_covariance`, but with the mean for an offset."""
    p = moments.widths[0]
    table = moments.sums.table(moments.sums.sample[:0], slice(p))
    return without_response(dataclasses.replace(table, values=moments.covariance))


def redraw(data: Data, values: Array, key: Array) -> Array:
    """Stand-in rows (n, p), whose slices' moments move as Gaussian samples' would."""
    assert data.source is not None
    k = sum(data.widths)
    above, below = values.reshape(-1, 2, k, values.shape[1]).swapaxes(0, 1)
    means, arms = (above + below) / 2, (above - below) / 2
    n_rows = jnp.maximum(data.source.weights[:: 2 * k] * 2 * k * data.source.n_rows, 1)
    noise = jax.random.normal(key, (len(arms), k + 1, k), jnp.float32).astype(values.dtype)
    moves = matmul(noise, arms) / jnp.sqrt(n_rows)[:, None, None]
    return _rows(means[:, 0] + moves[:, 0] / math.sqrt(k), arms + moves[:, 1:] / math.sqrt(2))


@compiled("p", "n_slices", "n_classes", "y_name")
def _stand_in(sums: Sums, p: int, n_slices: int, n_classes: int | None, y_name: str) -> Data:
    slices = jnp.arange(len(sums.shares), dtype=jnp.int32)
    if n_slices == 1:
        sums = join_slices(sums, 0 * slices, 1)
    elif n_slices < len(slices):
        counts = jnp.ceil(sums.shares * 2**24).astype(jnp.int32)
        sums = join_slices(sums, slice_labels(slices[None], counts, n_slices)[0], n_slices)
    rows, n_each = _standardized_rows(sums), 2 * len(sums.sd)
    labels = jnp.where(sums.shares > 0, slices[:n_slices], sums.shares.argmax()).astype(jnp.int32)

    def as_data(rows: Array, ranks: Array, codes: Array | None = None) -> Data:
        y: Table = sums.table(rows, slice(p, None))
        if n_classes:
            codes = jnp.round(y.values + y.offset.low + y.offset.high) if codes is None else codes
            zero = jnp.zeros_like(y.spread)
            y = centred_table(codes.astype(rows.dtype), zero + 1, zero)
        return Data(sums.table(rows, slice(p)), y, ranks, n_classes, y_name)

    # Rows of weight zero left places empty, which the others now fill.
    places = jnp.arange(len(sums.sample)) % jnp.maximum(jnp.sum(sums.priorities > 0), 1)
    sample = as_data(sums.sample[places], jnp.zeros((0, len(places)), jnp.int32))
    source = Source(jnp.repeat(sums.shares / n_each, n_each), sums.n_rows, sample)
    labels = jnp.repeat(labels, n_each)
    return dataclasses.replace(as_data(rows, labels[None], labels[:, None]), source=source)


def _standardized_rows(sums: Sums) -> Array:
    total, k = sums.seconds.sum(0), len(sums.sd)
    # Otherwise an eigenvector's rounding error would make a constant column vary.
    is_varying = sums.sd != 0
    scale = _matrix_root(total) * is_varying
    if len(sums.shares) == 1:
        return _rows(0 * sums.firsts, math.sqrt(k) * scale[None])
    # On white variables, rounding error drops the same directions from every slice.
    whitening = _matrix_root(total, is_inverse=True)
    means = matmul(divide(sums.firsts, sums.shares[:, None]), whitening)
    seconds = matmul(whitening, matmul(divide(sums.seconds, sums.shares[:, None, None]), whitening))
    roots = lax.map(_matrix_root, seconds - means[:, None] * means[..., None])
    return matmul(_rows(means, math.sqrt(k) * roots), scale)


def _rows(means: Array, arms: Array) -> Array:
    return lax.collapse(means[:, None] + jnp.concatenate([arms, -arms], 1), 0, 2)


def _matrix_root(matrix: Array, is_inverse: bool = False) -> Array:
    floor = jitter(matrix) / 2

    def function(values: Array) -> Array:
        roots = root(jnp.where(values <= floor, 0, values))
        return divide(1.0, roots) if is_inverse else roots

    return spectral_map(function, matrix)
