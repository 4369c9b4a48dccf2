"""Groups of dependent rows, and the resamples and permutations that keep them together.

A row's group is stored as the index of the group's first row, so labels are valid indices.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.containers import as_frame, fill_masked, is_missing
from sdrjax._core.options import check_shape
from sdrjax._core.records import is_concrete
from sdrjax._core.status import Check


def read_groups(groups: Any, row_count: int) -> Any:
    """The index (n,) of the first row that has each row's label, or None without ``groups``."""
    if groups is None:
        return None
    frame = as_frame(groups)
    if frame is not None:
        groups = frame.rows()
    labels: Any = np.asarray(fill_masked(groups), object) if is_concrete(groups) else groups
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    check_shape("groups", labels, (row_count,), f"have one label for each of the {row_count} rows")
    if not is_concrete(labels):
        return find_first_rows(lax.stop_gradient(labels))
    first_rows: dict[Any, int] = {}
    for row, label in enumerate(labels):
        if is_missing(label):
            raise ValueError(f"groups has a missing label, first in row {row}. Label every row.")
        first_rows.setdefault(label, row)
    indices: Any = np.array([first_rows[label] for label in labels], np.int32)
    if (check := check_group_count(indices)).failed:
        raise ValueError(check.message)
    return indices


def check_group_count(groups: Array) -> Check:
    """Fail if there is only one group, as then no row can be held out."""
    return Check((groups == 0).all(), "groups has one distinct label, and needs at least 2.")


def find_first_rows(labels: Array) -> Array:
    """For each of ``labels`` (n,), the least index at which it occurs."""
    indices = jnp.arange(len(labels), dtype=jnp.int32)
    ordered, order = lax.sort_key_val(labels, indices)
    starts = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1), indices, 0))
    return indices.at[order].set(order[starts], unique_indices=True)


def sum_by_group(values: Array, groups: Array) -> Array:
    """Each group's sum of ``values`` (n, ...), at the index of its first row; 0 elsewhere."""
    return jax.ops.segment_sum(values, groups, len(groups))


def draw_bootstrap_rows(key: Array, groups: Array, order: Array) -> Array:
    """Rows (n,) of groups drawn with replacement. The last group is truncated to give n rows.

    ``order`` (n,) lists the rows in the order that the random indices refer to.
    """
    row_count, sizes = len(groups), sum_by_group(jnp.ones_like(groups), groups)
    first_rows = order[jnp.argsort(sizes[order] == 0)]
    drawn = first_rows[jax.random.randint(key, (row_count,), 0, jnp.sum(sizes > 0), jnp.int32)]
    # Adding a group's shift to a position in the resample gives a position among the sorted rows.
    shifts = jnp.cumsum(sizes)[drawn] - jnp.cumsum(sizes[drawn])
    positions = jnp.repeat(shifts, sizes[drawn], total_repeat_length=row_count)
    return jnp.argsort(groups)[positions + jnp.arange(row_count, dtype=positions.dtype)]


def permute_groups(key: Array, groups: Array) -> Array:
    """A permutation (n,) of the rows that exchanges whole groups of equal size."""
    sizes = sum_by_group(jnp.ones_like(groups), groups)[groups]
    priorities = jax.random.permutation(key, len(groups))[groups]
    return groups.at[jnp.lexsort((groups, sizes))].set(jnp.lexsort((priorities, sizes)))
