"""From an array of numbers to a floating-point matrix that has lost no digits.

Each column's offset is taken off before the values are narrowed to float32, and is kept as the
sum of two floats. So timestamps, or a million plus noise, fit as well as centred data.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.names import Labels, column_label
from sdrjax._core.records import is_concrete, is_float, record
from sdrjax._core.status import Check, Status
from sdrjax._core.summary import count

SAMPLED_ROWS = 8


@record
class Offset:
    """``high + low`` for each column, with twice the digits that either part can hold."""

    high: Array
    low: Array

    def moved(self, shift: Array) -> Offset:
        """The offset plus a shift of the size of the columns' spread."""
        return Offset(self.high, self.low + shift)

    def restore(self, values: Array, spread: Array) -> Any:
        """``values`` plus the offset: a float64 NumPy array if float32 would blur ``spread``."""
        readable = all(map(is_concrete, (values, spread, self.high, self.low)))
        if readable and values.dtype == np.float32:
            high, low = np.asarray(self.high, np.float64), np.asarray(self.low, np.float64)
            if np.any(np.abs(high) > 1000 * np.asarray(spread, np.float64)):
                return np.asarray(values) + (high + low)
        return values + self.low + self.high


@record
class Table:
    """Numeric columns less their offsets.

    Attributes
    ----------
    values : (n, p)
    offset : (p,)
    spread : (p,), the range of a few rows: a column's order of magnitude, or 0.
    resolution : (p,), the variation that rounding of the source alone could explain.
    """

    values: Array
    offset: Offset
    spread: Array
    resolution: Array

    def checks(self, name: str, mean: Array) -> list[Check]:
        """Faults of the table that is argument ``X``, ``y`` or ``Y``, seen in its column means."""
        narrow = self.resolution > 1e-10 * jnp.abs(self.offset.high)
        return [
            Check(
                ~jnp.isfinite(mean),
                f"{name} has a value that is NaN, infinite or too large for {mean.dtype}, first "
                f"in column {{{name}}}. Drop or impute the missing values, or rescale the column.",
            ),
            Check(
                narrow & (self.spread > 0) & (self.spread < 64 * self.resolution),
                f"Column {{{name}}} of {name} varies only in its last float32 digits. Pass it "
                "as a float64 NumPy array outside jit, or subtract its offset before narrowing.",
                Status.LOW_PRECISION,
            ),
        ]


def make_table(
    name: str, array: Any, dtype: np.dtype, names: Labels = None, near: Array | None = None
) -> Table:
    """Take the offsets off an (n, p) array from `as_numbers`, and convert it to ``dtype``.

    On the host, offsets that are known already may be given as ``near`` (p,).
    """
    if isinstance(array, jax.Array):
        return _device_table(array, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        anchor, spread, resolution = _survey(array, np, np.float64)
        vanishing = (spread > 0) & (spread < np.finfo(dtype).tiny / np.finfo(dtype).eps)
        if vanishing.any():
            column = column_label(names, int(vanishing.argmax()))
            raise ValueError(f"Column {column} of {name} is too small for {dtype}. Rescale it.")
        if near is not None and is_concrete(near):
            anchor = np.nan_to_num(np.asarray(near, np.float64), posinf=0, neginf=0)
        high = _round_to_float32(anchor, np).astype(dtype)
        low = (anchor - high).astype(dtype)
        values = _aligned_empty(array.shape, dtype)
        np.subtract(array, high.astype(np.float64) + low, out=values, casting="same_kind")
        return Table(values, Offset(high, low), spread.astype(dtype), resolution.astype(dtype))


def check_finite(name: str, values: Any, names: Labels) -> None:
    """Raise if concrete ``values`` (n, p) are not all finite, before any estimator compiles."""
    xp: Any = jnp if isinstance(values, Array) else np
    with np.errstate(over="ignore", invalid="ignore"):
        is_finite = xp.isfinite(values.sum())
    if not is_concrete(is_finite) or is_finite:
        return
    counts = np.asarray((~xp.isfinite(values)).sum(0))
    if counts.any():
        first = column_label(names, int(counts.astype(bool).argmax()))
        raise ValueError(
            f"{name} has a value that is NaN, infinite or too large for {values.dtype} in "
            f"{count(counts.sum(), 'cell')} of {count(np.count_nonzero(counts), 'column')}, first "
            f"in column {first}. Drop or impute the missing values, or rescale the column."
        )


def centred_table(values: Array, spread: Array, resolution: Array) -> Table:
    """A table of columns (n, p) that were computed, and need no offset."""
    zeros = jnp.zeros_like(spread)
    return Table(values, Offset(zeros, zeros), *jax.lax.stop_gradient((spread, resolution)))


@jax.jit(static_argnums=1)
def _device_table(array: Array, dtype: np.dtype) -> Table:
    wide = jnp.promote_types(dtype, array.dtype)
    anchor, spread, resolution = _survey(jax.lax.stop_gradient(array), jnp, wide)
    high = _round_to_float32(anchor, jnp).astype(dtype)
    table = Table(array.astype(wide) - anchor, Offset(high, anchor - high), spread, resolution)
    return jax.tree.map(lambda leaf: leaf.astype(dtype), table)


def _round_to_float32(anchor: Any, xp: Any) -> Any:
    """So that a float64 offset keeps its digits if the fit is unpickled without x64."""
    narrow = anchor.astype(np.float32)
    return xp.where(xp.isfinite(narrow), narrow, anchor)


def _survey(array: Any, xp: Any, dtype: Any) -> tuple[Any, Any, Any]:
    """From a few rows: a point of each column's range near zero, the range, and rounding."""
    sample = array[:: -(-len(array) // SAMPLED_ROWS)].astype(dtype)
    smallest, largest = sample.min(0), sample.max(0)
    # Both ends come from different halves, so one gross value, such as -999, moves neither far.
    first, second = sample[::2], sample[min(len(sample) - 1, 1) :: 2]
    ends = xp.maximum(first.min(0), second.min(0)), xp.minimum(first.max(0), second.max(0))
    anchor = xp.nan_to_num(xp.clip(0, xp.minimum(*ends), xp.maximum(*ends)), posinf=0, neginf=0)
    source = array.dtype if is_float(array) else dtype
    return anchor, largest - smallest, 2 * float(jnp.finfo(source).eps) * xp.abs(anchor)


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """XLA adopts a CPU buffer without a copy only if it starts on a 64-byte boundary."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
