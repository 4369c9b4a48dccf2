"""Gross values, which must not decide a tuned fit: isolated rows are excluded, and cells clipped.

A cell's size is its distance from the column's centre, over the geometric mean of the column's
nonzero distances. That is 0.53 standard deviations for Gaussian data. It needs no sort, and the
ones of a 0/1 column have size 1 however rare they are.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.data import Data
from sdrjax._core.linalg import divide, largest_entries, matmul
from sdrjax._core.names import Labels, Names, variable_name
from sdrjax._core.replicates import get_response_functions
from sdrjax._core.summary import count
from sdrjax._core.tables import Table

# A row is isolated if it has a cell above this size, and this many times that of any other row.
MIN_ISOLATED_SIZE, ISOLATION_RATIO = 16, 3
# More rows than this may be a subpopulation.
MAX_EXCLUDED_ROWS = 3
# This many evenly spaced rows give a column's scale to within about a tenth.
SCALE_ROWS = 128
LISTED_CELLS = 4


class TableOutliers(NamedTuple):
    """What was discounted in one table.

    Attributes
    ----------
    excluded_rows, excluded_columns : (k,), the largest cell of each excluded row; the row is -1
        in unused entries.
    clipped_counts, clipped_rows : (p,), each column's number of clipped cells and the row of the
        first; None if clipping was not asked for.
    """

    excluded_rows: Array
    excluded_columns: Array
    clipped_counts: Array | None = None
    clipped_rows: Array | None = None


type Outliers = tuple[TableOutliers | None, TableOutliers | None]


def discount_outliers(
    data: Data, *, max_size: float | None = None, includes_y: bool = False
) -> tuple[Data, Outliers]:
    """Exclude isolated rows, and clip any other cell above ``max_size``, in X and perhaps in y.

    Several large cells of a column of X are left as they are if their rows have unusual responses.
    """
    is_included = data.weights > 0
    is_view = data.y_name == "Y"
    responses = None if is_view else get_response_functions(data)

    def discount(table: Table, max_size: float | None) -> tuple[Table, TableOutliers]:
        sizes = measure_cells(table, is_included)
        rows, is_isolated = find_isolated(sizes.max(1), is_included, MAX_EXCLUDED_ROWS)
        if data.n_classes is not None:
            # A rare class may be far from the others, and needs its rows.
            indicators = data.indicators() * is_included
            is_isolated &= matmul(indicators.sum(1), indicators[:, rows]) > 2 * is_isolated.sum()
        found = TableOutliers(jnp.where(is_isolated, rows, -1), sizes[rows].argmax(1))
        if max_size is None:
            return table, found
        is_kept = _exclude_rows(is_included, found)
        values, is_clipped = _clip_cells(table.values, sizes > max_size, is_kept, responses)
        found = found._replace(
            clipped_counts=is_clipped.sum(0, dtype=jnp.int32), clipped_rows=is_clipped.argmax(0)
        )
        return dataclasses.replace(table, values=values), found

    (X, in_X), y, in_y = discount(data.X, max_size), data.y, None
    if includes_y and data.n_classes is None:
        y, in_y = discount(data.y, max_size if is_view else None)
    is_kept = _exclude_rows(_exclude_rows(is_included, in_X), in_y)
    return dataclasses.replace(data, X=X, y=y, is_included=is_kept), (in_X, in_y)


def _exclude_rows(is_included: Array, found: TableOutliers | None) -> Array:
    if found is None:
        return is_included
    return is_included & (jnp.arange(len(is_included))[:, None] != found.excluded_rows).all(1)


def measure_cells(table: Table, is_included: Array) -> Array:
    """The size of each cell, (n, p); 0 in the rows that are not included, which must come last."""
    values, resolution = lax.stop_gradient((table.values, table.resolution))

    def sample_rows(count: int) -> Array:
        return values[jnp.arange(count) * is_included.sum() // count]

    # The remedian of Rousseeuw and Bassett: medians of three, from 27 rows.
    centre = sample_rows(27)
    while len(centre) > 1:
        first, second, third = jnp.split(centre, 3)
        centre = jnp.clip(third, jnp.minimum(first, second), jnp.maximum(first, second))
    sample = jnp.abs(sample_rows(min(SCALE_ROWS, len(values))) - centre)
    is_counted = sample > resolution
    counts = is_counted.sum(0, dtype=values.dtype)
    logs = divide(jnp.log(jnp.where(is_counted, sample, 1)).sum(0), counts)
    inverse_scale = jnp.where(counts > 0, jnp.exp(-logs), 0)
    return jnp.where(is_included[:, None], jnp.abs(values - centre) * inverse_scale, 0)


def find_isolated(sizes: Array, is_included: Array, max_count: int) -> tuple[Array, Array]:
    """The rows (k,) of the largest ``sizes`` (n,), and which lie above a gap in them.

    At most ``max_count`` rows, and a tenth of the included ones, can.
    """
    rows = largest_entries(sizes, min(max_count + 1, len(sizes)))
    is_gap = sizes[rows[:-1]] > jnp.maximum(ISOLATION_RATIO * sizes[rows[1:]], MIN_ISOLATED_SIZE)
    is_gap &= jnp.arange(len(is_gap)) < is_included.sum() // 10
    return rows[:-1], jnp.cumsum(is_gap[::-1])[::-1] > 0


def _clip_cells(
    values: Array, is_large: Array, is_included: Array, responses: Array | None
) -> tuple[Array, Array]:
    """Large cells moved to the range of their column's other cells, and which those are."""
    is_ordinary, is_large = (mask & is_included[:, None] for mask in (~is_large, is_large))
    lowest = jnp.where(is_ordinary, values, jnp.inf).min(0)
    highest = jnp.where(is_ordinary, values, -jnp.inf).max(0)
    counts = is_large.sum(0, dtype=values.dtype)
    is_clipped = counts <= is_included.sum(dtype=values.dtype) / 10
    if responses is not None:
        signs = jnp.where(is_large, jnp.sign(lax.stop_gradient(values - lowest)), 0)
        z_scores = divide(jnp.abs(matmul(responses.T, signs)).max(0), jnp.sqrt(counts))
        is_clipped &= (counts < 3) | (z_scores < 2.5)
    lowest, highest = (
        jnp.where(is_clipped, lowest, -jnp.inf),
        jnp.where(is_clipped, highest, jnp.inf),
    )
    clipped = jnp.where(values < lowest, lowest, jnp.where(values > highest, highest, values))
    return clipped, is_large & is_clipped


def renumber_rows(outliers: Outliers | None, rows: Array) -> Outliers | None:
    """Outliers that were found among ``rows``, by their indices in the whole data."""

    def renumber(found: TableOutliers | None) -> TableOutliers | None:
        return found and found._replace(
            excluded_rows=jnp.where(found.excluded_rows < 0, -1, rows[found.excluded_rows]),
            clipped_rows=None if found.clipped_rows is None else rows[found.clipped_rows],
        )

    return outliers and (renumber(outliers[0]), renumber(outliers[1]))


def describe_outliers(outliers: Outliers | None, names: Names) -> dict[str, str]:
    """The lines of a summary that name the discounted cells. Rows are counted from 0."""
    excluded, clipped, clipped_count = [], [], 0
    labels: tuple[Labels, Labels] = names.variables, names.responses
    for found, columns, letter in zip(outliers or (None, None), labels, "xy", strict=True):
        if found is None:
            continue
        for row, column in np.transpose([found.excluded_rows, found.excluded_columns]):
            if row >= 0:
                excluded.append(f"row {row} ({variable_name(columns, column, letter)})")
        if found.clipped_counts is not None:
            counts, rows = np.asarray(found.clipped_counts), np.asarray(found.clipped_rows)
            clipped_count += counts.sum()
            clipped += [
                f"{variable_name(columns, column, letter)} in row {rows[column]}"
                for column in np.flatnonzero(counts)[:LISTED_CELLS].tolist()
            ]
    rest = ", ..." * bool(clipped_count > len(clipped))
    return {
        "excluded": ", ".join(excluded) + ", for a gross value" * bool(excluded),
        "clipped": f"{count(clipped_count, 'cell')}: {', '.join(clipped)}{rest}" * bool(clipped),
    }
