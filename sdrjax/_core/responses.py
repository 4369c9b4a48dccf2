"""The response: numbers or classes, its ranks, and where to slice it."""

from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from jax import Array, lax

from sdrjax._core.containers import as_frame, as_numbers, fill_masked, is_missing
from sdrjax._core.names import Labels
from sdrjax._core.options import check_count
from sdrjax._core.pairs import sum_over_partners
from sdrjax._core.records import record, static

# Up to here, comparing every pair of rows is quicker than XLA's sort.
MAX_COUNTED_ROWS = 4096


@record
class Codes:
    """Class labels that were read already, so that they can pass through vmap."""

    codes: Array
    classes: tuple[Any, ...] = static()


def as_response(y: Any, n_classes: int | None) -> tuple[Any, Labels, Labels]:
    """The numbers or class codes of ``y``, its column names, and its class labels."""
    if isinstance(y, Codes):
        return y.codes, None, _counted(y.classes, n_classes)
    labels = as_labels(y)
    if labels is not None:
        classes = sort_classes(labels, n_classes)
        return labels if labels.dtype == bool else encode(labels, classes), None, classes
    array, names = as_numbers("y", y)
    if n_classes is None:
        return array, names, None
    check_count("n_classes", n_classes, minimum=2)
    if array.size != len(array):
        raise ValueError(f"With n_classes, y must be one column of codes, not {array.shape}.")
    return array, names, tuple(range(n_classes))


def sort_classes(labels: Any, n_classes: int | None) -> tuple[Any, ...]:
    """The distinct values of an array from `as_labels`."""
    if labels.dtype == bool:
        return _counted((False, True), n_classes)
    classes = tuple(sorted(set(labels), key=lambda label: (isinstance(label, str), label)))
    if len(classes) == 1:
        raise ValueError(f"y is constant: every row is {classes[0]!r}. It needs two classes.")
    if len(classes) > max(len(labels) / 2, 10):
        raise ValueError(
            f"y has {len(classes)} classes in {len(labels)} rows, more than one for every two "
            "rows. If it holds numbers as text, convert it to numbers."
        )
    return _counted(classes, n_classes)


def _counted(classes: tuple[Any, ...], n_classes: int | None) -> tuple[Any, ...]:
    if n_classes not in (None, len(classes)):
        raise ValueError(f"n_classes is {n_classes}, but y has {len(classes)} classes.")
    return classes


def encode(labels: Any, classes: tuple[Any, ...]) -> np.ndarray:
    """Each label's place among the classes. One that has none raises `KeyError`."""
    code_of = {label: code for code, label in enumerate(classes)}
    return np.array([code_of[label] for label in labels])


def as_labels(y: Any) -> Any:
    """An array of booleans or objects, if ``y`` is one column of classes; otherwise None."""
    labels: Any
    frame, y = as_frame(y), fill_masked(y)
    if frame is not None:
        if frame.shape[1] != 1:
            return None
        series = next(frame.iter_columns())
        if series.dtype.is_numeric() or series.dtype.is_temporal():
            return None
        labels = np.array(series.to_list(), object)
        labels[series.is_null().to_numpy()] = None
        categorical = series.dtype in (nw.Categorical, nw.Enum)
    else:
        categorical = str(getattr(y, "dtype", "")) == "category"
        labels = y if isinstance(y, jax.Array) else np.asarray(y)
        if labels.ndim == 0 or labels.size != len(labels):
            return None
        if labels.dtype == bool:
            return labels
        if labels.dtype.kind not in "OUST" and not categorical:
            return None
        labels = np.asarray(y, object).ravel()
    if not (categorical or any(isinstance(label, str | bytes | bool) for label in labels)):
        return None
    for row, label in enumerate(labels):
        if is_missing(label):
            raise ValueError(f"y has a missing class label, first in row {row}. Drop such rows.")
    return labels


def rank_columns(array: Any) -> Array:
    """For each entry of an (n, q) array, how many in its column are smaller, as (q, n)."""
    if isinstance(array, jax.Array):
        return _device_ranks(array)
    ranks: Any = np.empty(array.shape[::-1], np.int32)
    for row, column in zip(ranks, array.T, strict=True):
        order = np.argsort(column)
        # Searching in order stays in cache.
        row[order] = np.searchsorted(column[order], column[order])
    return ranks


@jax.jit
def _device_ranks(array: Array) -> Array:
    columns = jax.lax.stop_gradient(array.T)
    if len(array) <= MAX_COUNTED_ROWS:
        ones = jnp.ones(len(array), jnp.int32)
        return sum_over_partners(lambda one, row: one * (row[:, None] < columns), ones, columns.T)
    return jax.vmap(jnp.searchsorted)(jnp.sort(columns), columns).astype(jnp.int32)


def count_below(ranks: Array, weights: Array, ties: float = 0) -> Array:
    """The weight of the rows below each entry, plus a share of that of its ties: (q, n)."""
    mass = jax.vmap(lambda column: jnp.zeros_like(weights).at[column].add(weights))(ranks)
    return jnp.take_along_axis(jnp.cumsum(mass, -1) - (1 - ties) * mass, ranks, -1)


def distribution(ranks: Array, weights: Array) -> Array:
    """The mid-ranks (q, n) on the weighted rows, in [0, 1]."""
    return count_below(ranks, weights, ties=0.5)


def slice_labels(ranks: Array, is_used: Array, n_slices: int) -> Array:
    """Labels (r, n) from 0 up, which cut the used rows as evenly as ties in ``ranks`` allow.

    A value that fills a slice counts as just one slice's worth of rows, so that the other rows
    are spread over the other slices, though no thinner than half the usual size. With no more
    values than slices, each has its own. ``is_used`` (n,) may also count each row several times.
    """

    def label(ranks: Array) -> Array:
        counts = jnp.zeros_like(ranks).at[ranks].add(is_used.astype(ranks.dtype))

        def share_out(_: int, full: Array) -> Array:
            light, n_left = jnp.sum(counts * (counts < full)), n_slices - jnp.sum(counts >= full)
            return (lax.div(light - 1, jnp.maximum(n_left, 1)) + 1).astype(full.dtype)

        n_rows, is_few = counts.sum(dtype=ranks.dtype), jnp.sum(counts > 0) <= n_slices
        thinnest = jnp.maximum(lax.div(n_rows, jnp.int32(2 * n_slices)), 1)
        full = jnp.maximum(lax.fori_loop(0, 3, share_out, n_rows), thinnest)
        sizes = jnp.minimum(counts, jnp.where(is_few, 1, full))
        through, places = jnp.cumsum(sizes), jnp.arange(1, n_slices, dtype=ranks.dtype)
        n_used = jnp.where(is_few, n_slices, jnp.clip(lax.div(through[-1], thinnest), 2, n_slices))
        # A value goes to the slice that holds its middle. Whole numbers keep the cuts exact.
        total = 2 * through[-1]
        cuts = lax.div(total, n_used) * places + lax.div(lax.rem(total, n_used) * places, n_used)
        middles = (2 * through - sizes)[ranks]
        return sum((middles > cut for cut in cuts), jnp.int32(0))

    return jax.vmap(label)(ranks)
