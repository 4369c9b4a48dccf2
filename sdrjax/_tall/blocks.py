"""Summing rows a block at a time, and each shard of a block on its own device."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from sdrjax._core.checks import check_nonnegative, gate
from sdrjax._core.data import codes_check
from sdrjax._core.inputs import working_type
from sdrjax._core.names import Names
from sdrjax._core.programs import compiled
from sdrjax._core.records import is_concrete
from sdrjax._core.sharding import Split, on_shards, split_of
from sdrjax._core.status import Status, Verdict, judge, void_if_invalid
from sdrjax._core.tables import Table, make_table
from sdrjax._tall.slicing import Slicing
from sdrjax._tall.sums import SAMPLED_ROWS, Sums, merge, merge_all, sum_rows, with_sample

BLOCK_ENTRIES = 2**22


class Block(NamedTuple):
    """Arrays from `as_numbers`: X (m, p), y (m, q), and ``weights`` (m,) or None."""

    X: Any
    y: Any
    weights: Any = None

    def rows(self, start: int, stop: int | None) -> Block:
        """A run of the rows."""
        return jax.tree.map(lambda array: array[start:stop], self)


def block_height(n_columns: int, n_slices: int) -> int:
    """Rows enough to outweigh the cost of merging their sums."""
    return max(BLOCK_ENTRIES // n_columns, n_slices * n_columns)


def in_blocks(chunks: Iterable[Block], height: int) -> Iterator[Block]:
    """The same rows, in blocks of ``height`` and then any that are left."""
    held: list[Block] = []
    n_held = 0
    for chunk in chunks:
        while n_held + len(chunk.X) >= height:
            yield joined([*held, chunk.rows(0, height - n_held)])
            chunk, held, n_held = chunk.rows(height - n_held, None), [], 0
        # A reader may fill the same buffer again.
        held += [jax.tree.map(lambda array: array.copy(), chunk)] if len(chunk.X) else []
        n_held += len(chunk.X)
    if held:
        yield joined(held)


def joined(blocks: list[Block]) -> Block:
    """One block of all the rows."""
    return blocks[0] if len(blocks) == 1 else jax.tree.map(lambda *a: np.concatenate(a), *blocks)


def sum_blocks(blocks: Iterable[Block], slicing: Slicing, names: Names) -> Sums:
    """Sums of equal numbers of blocks are merged, so rounding error grows only as their log."""
    pending: list[tuple[int, Sums]] = []
    n_seen, height, dtype, last = 0, 0, None, None
    for block in blocks:
        height, dtype = height or len(block.X), dtype or working_type(block.X, block.y)
        arrays = _on_device(block, slicing, names, height, dtype)
        # The check is a block late, so that reading one overlaps with summing the other.
        if last is not None:
            last.report(names)
        settings = slicing.n_slices, names.classes is not None, split_of(block.X, 0)
        sums, last = _sum_block(*arrays, np.uint32(n_seen % 2**32), *settings)
        n_seen, n_blocks = n_seen + len(block.X), 1
        while pending and pending[-1][0] == n_blocks:
            n_blocks, sums = 2 * n_blocks, merge_all(pending.pop()[1], sums)
        pending.append((n_blocks, sums))
    assert last is not None
    last.report(names)
    sums = pending.pop()[1]
    while pending:
        sums = merge_all(pending.pop()[1], sums)
    return sums if n_seen >= SAMPLED_ROWS else with_sample(sums, n_seen)


def _on_device(
    block: Block, slicing: Slicing, names: Names, height: int, dtype: np.dtype
) -> tuple[Any, Any, Any, Any]:
    """X, y, weights and labels. Rows of weight zero make up the height, to reuse one program."""
    weights = np.ones(len(block.X), dtype) if block.weights is None else block.weights.astype(dtype)
    n_missing = height - len(weights)

    def padded(array: Any) -> Any:
        xp: Any = jnp if isinstance(array, jax.Array) else np
        return xp.pad(array, [(0, n_missing)] + [(0, 0)] * (array.ndim - 1)) if n_missing else array

    def columns(name: str, array: Any, labels: Any) -> Any:
        if isinstance(array, jax.Array):
            return padded(array)
        if block.weights is not None and is_concrete(weights):
            array = _without_ignored(array, np.asarray(weights), np)
        table = make_table(name, array, dtype, labels)
        return dataclasses.replace(table, values=padded(table.values))

    X, y = columns("X", block.X, names.variables), columns("y", block.y, names.responses)
    return X, y, padded(weights), padded(slicing.labels(block.y))


def _without_ignored(rows: Any, weights: Any, xp: Any) -> Any:
    """A row of weight zero may hold anything, so it becomes a copy of one that counts."""
    heaviest = xp.where(weights.max() > 0, rows[weights.argmax()], 0)
    return xp.where(weights[:, None] > 0, rows, heaviest)


@compiled("n_slices", "has_classes", "split")
def _sum_block(
    X: Table | Array,
    y: Table | Array,
    weights: Array,
    labels: Array,
    first_row: Any,
    n_slices: int,
    has_classes: bool,
    split: Split | None,
) -> tuple[Sums, Verdict]:
    checks = [check_nonnegative("weights", weights)]
    is_code = (labels >= 0) & (labels < n_slices) & (labels % 1 == 0)
    checks += [codes_check(~is_code & (weights > 0), n_slices)] * has_classes
    is_valid = judge(checks).status == Status.OK
    weights, labels = (
        jnp.where(is_valid, weights, 1),
        jnp.where(is_code, labels, 0).astype(jnp.int32),
    )
    if split is None:
        sums = _sum_part(X, y, weights, labels, first_row, n_slices)
    else:
        sums = merge(_sum_shards(split, (X, y, weights, labels), first_row, n_slices))
    p = (X.values if isinstance(X, Table) else X).shape[1]
    for name, columns in ("X", slice(p)), ("y", slice(p, None)):
        table = sums.table(sums.sample[:0], columns)
        checks += table.checks(name, table.offset.low)[:1] if table.spread.size else []
    verdict = judge(checks)
    return void_if_invalid(verdict.status, sums), verdict


def _sum_shards(split: Split, arrays: tuple[Any, ...], first_row: Array, n_slices: int) -> Sums:
    """Each shard's sums, stacked. Only these pass between the devices."""
    rows, whole = PartitionSpec(split.axes), PartitionSpec()

    def one_shard(X: Any, y: Any, weights: Array, labels: Array, first_row: Array) -> Sums:
        first_row += lax.axis_index(split.axes).astype(jnp.uint32) * len(weights)
        return lax.all_gather(_sum_part(X, y, weights, labels, first_row, n_slices), split.axes)

    specs = [Table(rows, whole, whole, whole) if isinstance(a, Table) else rows for a in arrays]  # type: ignore[arg-type]
    return on_shards(one_shard, split.mesh, (*specs, whole), whole)(*arrays, first_row)


def _sum_part(
    X: Table | Array,
    y: Table | Array,
    weights: Array,
    labels: Array,
    first_row: Array,
    n_slices: int,
) -> Sums:
    def as_table(columns: Table | Array) -> Table:
        if isinstance(columns, Table):
            return dataclasses.replace(
                columns, values=_without_ignored(columns.values, weights, jnp)
            )
        return make_table("X", _without_ignored(columns, weights, jnp), weights.dtype)

    table = jax.tree.map(lambda *sides: jnp.concatenate(sides, -1), as_table(X), as_table(y))
    # A NaN here must not reach the gradient of what this lane shares with others.
    is_finite = jnp.isfinite(table.values).all()
    table = dataclasses.replace(table, values=gate(is_finite, table.values))
    weights = jnp.where(is_finite, weights, lax.stop_gradient(weights))
    return sum_rows(table, weights, labels, first_row, n_slices)
