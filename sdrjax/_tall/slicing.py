"""Slices of y that are fixed before the rows are read."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.options import check_count
from sdrjax._core.programs import compiled
from sdrjax._core.records import is_concrete, is_float
from sdrjax._core.responses import rank_columns, slice_labels

DEFAULT_SLICES = 10
MAX_SLICES = 1000
MAX_ENTRIES = 2**27
# The edges come from all of y up to this many rows, and beyond that from a sample.
MAX_RANKED = 2**20


class Slicing(NamedTuple):
    """``edges`` (H - 1,) are the least y of every slice but the first; None for classes."""

    n_slices: int
    edges: Any

    def labels(self, y: Any) -> Any:
        """Each row's slice (n,), for y (n, q)."""
        if self.edges is None:
            # A reader may refill its buffer while the device still reads these labels.
            return y[:, 0].copy()
        if self.n_slices == 1:
            return np.zeros(len(y), np.int32)
        edges = self.edges.astype(y.dtype) if is_float(y) else self.edges
        return (edges <= y).sum(1, dtype=np.int32)

    def known_edges(self) -> tuple[float, ...] | None:
        """The edges, if they can be read."""
        is_known = self.edges is not None and is_concrete(self.edges)
        return tuple(np.asarray(self.edges).tolist()) if is_known else None


def choose_slicing(
    widths: tuple[int, int], y: Any, weights: Any, n_slices: int | None, n_classes: int | None
) -> Slicing:
    """From a sample ``y`` (m, q), less its rows of weight zero."""
    k, is_one = sum(widths), widths[1] == 1
    if n_slices is None:
        n_slices = DEFAULT_SLICES if is_one and DEFAULT_SLICES * k**2 <= MAX_ENTRIES else 1
    reason = "" if is_one else ", unless y is one column"
    check_count("n_slices", n_slices, 1, MAX_SLICES if is_one else 1, reason)
    n_slices = n_classes or n_slices
    if n_slices * k**2 > MAX_ENTRIES:
        raise ValueError(
            f"Moments hold a matrix for each slice, and up to {MAX_ENTRIES:,} numbers, but "
            f"{n_slices} x {k:,} x {k:,} is more. Keep fewer columns or slices, or fit the rows."
        )
    if n_classes or n_slices == 1:
        return Slicing(n_slices, None if n_classes else np.zeros(0))
    xp: Any = jnp if isinstance(y, jax.Array) else np
    has_weights = weights is not None and (xp is jnp or is_concrete(weights))
    is_used: Any = xp.asarray(weights) > 0 if has_weights else np.ones(len(y), bool)
    if len(y) > MAX_RANKED:
        drawn = np.sort(np.random.default_rng(0).integers(len(y), size=MAX_RANKED))
        y, is_used = y[drawn], is_used[drawn]
    if xp is jnp:
        y = jax.lax.stop_gradient(y)
        rows: Any = _first_rows(rank_columns(y), is_used, n_slices)
    else:
        # The edges of a NumPy y keep their digits, even inside a user's jit.
        with jax.core.eval_context():
            rows = np.asarray(_first_rows(rank_columns(y), is_used, n_slices))
    return Slicing(n_slices, xp.where(rows < 0, np.inf, y[rows, 0]))


@compiled("n_slices")
def _first_rows(ranks: Array, is_used: Array, n_slices: int) -> Array:
    """A row with the least y in each slice but the first, or -1 if the last slices are empty."""
    labels = jnp.where(is_used, slice_labels(ranks, is_used, n_slices)[0], 0)

    def first_row(label: Array) -> Array:
        row = jnp.where(labels >= label, ranks[0], len(labels)).argmin()
        return jnp.where(labels[row] >= label, row, -1)

    return jax.lax.map(first_row, jnp.arange(1, n_slices))
