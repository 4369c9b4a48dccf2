"""Dependence between rows that the data itself shows: duplicates and technical replicates."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.data import Data
from sdrjax._core.groups import find_first_rows, sum_by_group
from sdrjax._core.linalg import divide, matmul, transposed
from sdrjax._core.moments import standardize
from sdrjax._core.records import take_columns
from sdrjax._core.tables import Table

# A larger set of similar rows is a class, and not replicates of one sample.
MAX_REPLICATES = 10
# Distances between rows use at least and at most this many columns of a table.
MIN_COLUMNS, MAX_COLUMNS = 16, 256
# A replicate's squared distance is within this factor of the nearest row's, and no other row's is.
DISTANCE_RATIO = 3
BLOCK_ROWS = 512
MAX_COMPARED_ROWS = 8192


def group_rows(data: Data) -> Data:
    """``data`` with its ``groups``, detected unless they were given, and its ``design_effect``."""
    if data.design_effect is not None:
        return data
    constant = lax.stop_gradient(data)
    columns = _sample_columns(constant.X, data.weights)
    has_views = data.y_name == "Y"
    responses = get_response_functions(data)
    groups = data.groups
    if groups is None:
        groups = _find_duplicates(constant)
        width = data.widths[0] + has_views * data.widths[1]
        if width >= MIN_COLUMNS and len(groups) <= min(max(4 * width, 512), MAX_COMPARED_ROWS):
            compared = jnp.hstack([columns, responses]) if has_views else columns
            groups = _find_replicates(compared, data.weights > 0)[groups]
    effect = _estimate_design_effect(columns, responses, groups, data.weights > 0)
    return dataclasses.replace(data, groups=groups, design_effect=effect)


def get_response_functions(data: Data) -> Array:
    """(n, k), standardised: the class indicators, the ranks of y, or else columns of Y."""
    data, weights = lax.stop_gradient(data), data.weights
    if data.n_classes is None and not len(data.ranks):
        return _sample_columns(data.y, weights)
    values = (data.ranks if data.n_classes is None else data.indicators()).T.astype(weights.dtype)
    centred = (values - matmul(weights, values)) * (weights[:, None] > 0)
    return divide(centred, jnp.sqrt(matmul(weights, centred**2)))


def _sample_columns(table: Table, weights: Array) -> Array:
    """Evenly spaced columns, standardised, and 0 in the rows without weight."""
    width = table.values.shape[1]
    if width > MAX_COLUMNS:
        table = take_columns(table, jnp.arange(MAX_COLUMNS) * width // MAX_COLUMNS)
    return jnp.where(weights[:, None] > 0, standardize(table, weights).standardized(), 0)


def _get_max_replicates(row_count: Array | int) -> Array:
    return jnp.minimum(jnp.clip(row_count // 8, 2, MAX_REPLICATES), row_count // 2)


def _hash_rows(values: Array) -> Array:
    bits = lax.bitcast_convert_type(values.astype(jnp.float32), jnp.uint32)
    bits ^= jnp.arange(values.shape[1], dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
    for multiplier in 0x85EBCA6B, 0xC2B2AE35:
        bits = (bits ^ (bits >> 15)) * jnp.uint32(multiplier)
    return jnp.sum(bits ^ (bits >> 15), 1, dtype=jnp.uint32)


def _find_duplicates(data: Data) -> Array:
    """Sets of rows with one X and one y.

    Discrete columns repeat by chance. Such a set is large or has several y, and is left ungrouped.
    """
    groups, y_hashes = find_first_rows(_hash_rows(data.X.values)), _hash_rows(data.y.values)
    flags = jnp.stack([data.weights > 0, y_hashes != y_hashes[groups]], 1)
    sizes, mismatches = sum_by_group(flags.astype(groups.dtype), groups)[groups].T
    row_count = jnp.int32(data.n_rows)
    is_small = sizes <= jnp.maximum(_get_max_replicates(row_count), row_count // 20)
    indices = jnp.arange(len(groups), dtype=groups.dtype)
    return jnp.where(is_small & (mismatches == 0), groups, indices)


def _find_replicates(columns: Array, is_included: Array) -> Array:
    """Small sets of rows that are much nearer to each other than to any other row.

    That must hold in the even and in the odd columns, which one shared indicator cannot cause.
    """
    row_count, indices = len(columns), jnp.arange(len(columns), dtype=jnp.int32)
    limit = _get_max_replicates(is_included.sum())

    def find_neighbors(half: Array, rows: Array) -> Array:
        lengths = jnp.sum(half**2, 1)
        distances = lengths[rows, None] + lengths - 2 * matmul(half[rows], transposed(half))
        distances = jnp.where(is_included, distances, jnp.inf)
        nearest = jnp.where(rows[:, None] == indices, jnp.inf, distances).min(1, keepdims=True)
        # The floor is above the rounding error of the distance between duplicates.
        is_near = distances <= DISTANCE_RATIO * jnp.maximum(nearest, 1e-4 * lengths[rows, None])
        return is_near & (is_near.sum(1, keepdims=True) <= limit)

    def label_block(rows: Array) -> tuple[Array, Array]:
        is_near = find_neighbors(columns[:, ::2], rows) & find_neighbors(columns[:, 1::2], rows)
        return jnp.where(is_near, indices, rows[:, None]).min(1), is_near.sum(1, dtype=jnp.int32)

    block_count = math.ceil(row_count / BLOCK_ROWS)
    blocks = jnp.resize(indices, (block_count, math.ceil(row_count / block_count)))
    groups, sizes = jax.tree.map(
        lambda leaf: leaf.ravel()[:row_count], lax.map(label_block, blocks)
    )
    # Chance neighbors form chains. Replicates all name the same first row.
    is_closed = sum_by_group(is_included.astype(jnp.int32), groups)[groups] == sizes
    return jnp.where(is_closed & is_included, groups, indices)


def _estimate_design_effect(
    columns: Array, responses: Array, groups: Array, is_included: Array
) -> Array:
    """Moulton's factor 1 + (m - 1) rho_x rho_y on the variance of a null correlation.

    m is the mean size of a row's group, and each rho is a mean intraclass correlation.
    """

    def estimate_inflation(values: Array) -> Array:
        total = divide(jnp.sum(sum_by_group(values, groups) ** 2), jnp.sum(values**2))
        return jnp.maximum(total - 1, 0)

    sizes = sum_by_group(is_included.astype(columns.dtype), groups)
    extra_rows = jnp.sum(sizes * (sizes - 1)) / sizes.sum()
    return 1 + divide(estimate_inflation(columns) * estimate_inflation(responses), extra_rows)
