"""The first two moments of some rows, by slice, and the one rule that merges them.

Everything is kept about the rows' own mean and in their own standard deviations. So no sum loses
digits to an offset, and none overflows.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import divide, einsum, epsilon, largest_entries, matmul, root, transposed
from sdrjax._core.moments import Design, deviations, standardize
from sdrjax._core.records import record, take
from sdrjax._core.tables import Offset, Table

SAMPLED_ROWS = 2048
STRIPS_PER_SLICE = 8
# 2^32 over the golden ratio. Its multiples spread evenly over any run of rows.
GOLDEN = 2654435769


@record
class Sums:
    """Of k columns z, standardised, in H slices.

    Attributes
    ----------
    n_rows : the total weight.
    centre, sd, resolution : (k,); a constant column has ``sd`` 0.
    shares : (H,), of the weight.
    firsts, seconds : (H, k) and (H, k, k), what each slice adds to the means of z and z z'.
    sample, priorities : (m, k) and (m,), the rows of highest priority; 0 marks an empty place.
    """

    n_rows: Array
    centre: Offset
    sd: Array
    resolution: Array
    shares: Array
    firsts: Array
    seconds: Array
    sample: Array
    priorities: Array

    def covariance(self, n_columns: int) -> Array:
        """Of the first columns, in their own units."""
        sd = self.sd[:n_columns]
        return self.seconds[:, :n_columns, :n_columns].sum(0) * sd * sd[:, None]

    def table(self, standardized: Array, columns: slice) -> Table:
        """Some columns of rows (m, k), in their own units."""
        spread = 3 * lax.stop_gradient(self.sd)
        whole = Table(standardized * self.sd, self.centre, spread, self.resolution)
        return jax.tree.map(lambda leaf: leaf[..., columns], whole)


def sum_rows(table: Table, counts: Array, labels: Array, first_row: Array, n_slices: int) -> Sums:
    """Of rows with weights ``counts`` and slices ``labels``, numbered from ``first_row``."""
    weights = divide(counts, counts.sum())
    design = standardize(table, weights)
    numbers = first_row + jnp.arange(1, len(counts) + 1, dtype=jnp.uint32)
    draws = ((numbers * jnp.uint32(GOLDEN)).astype(counts.dtype) + 1) / 2.0**32
    priorities = jnp.pad(lax.stop_gradient(counts) / draws, (0, max(SAMPLED_ROWS - len(counts), 0)))
    rows = largest_entries(priorities, SAMPLED_ROWS)
    return Sums(
        counts.sum(),
        table.offset.moved(design.mean),
        deviations(design, is_standardized=False),
        table.resolution,
        *_by_slice(design, labels, n_slices),
        design.with_values(table.values[jnp.minimum(rows, len(counts) - 1)]).standardized(),
        priorities[rows],
    )


def _by_slice(design: Design, labels: Array, n_slices: int) -> tuple[Array, Array, Array]:
    """Rows are dealt to strips of one slice each, so all slices cost about one Gram matrix."""
    if n_slices == 1:
        total = design.weights.sum()[None]
        return total, jnp.zeros_like(design.mean)[None], design.gram()[None]
    n, k = design.values.shape
    height = math.ceil(n / (STRIPS_PER_SLICE * n_slices))
    order, sizes = jnp.argsort(labels), jnp.bincount(labels, length=n_slices)
    n_strips = (sizes + height - 1) // height
    ends, strip_ends = jnp.cumsum(sizes), jnp.cumsum(n_strips)

    @jax.checkpoint
    def strip_sums(strip: Array, label: Array) -> tuple[Array, Array, Array]:
        earlier = strip - (strip_ends - n_strips)[label]
        places = (ends - sizes)[label] + earlier * height + jnp.arange(height)
        rows = order[jnp.minimum(places, n - 1)]
        weights = jnp.where(places < ends[label], design.weights[rows], 0)
        z = design.with_values(design.values[rows]).standardized()
        return weights.sum(), matmul(weights, z), matmul(transposed(z * weights[:, None]), z)

    def add_strip(totals: tuple[Array, ...], strip: Array) -> tuple[tuple[Array, ...], None]:
        label = jnp.sum(strip_ends[:-1] <= strip)
        terms = zip(totals, strip_sums(strip, label), strict=True)
        return tuple(total.at[label].add(term) for total, term in terms), None

    zeros = tuple(jnp.zeros((n_slices, *[k] * rank), design.values.dtype) for rank in range(3))
    return lax.scan(add_strip, zeros, jnp.arange(n // height + n_slices))[0]  # type: ignore[return-value]


def merge(parts: Sums) -> Sums:
    """Of the rows of all the parts, which are stacked: Chan, Golub and LeVeque's update."""
    n_rows = parts.n_rows.sum()
    weights = divide(parts.n_rows, n_rows)
    origin = lax.stop_gradient(take(parts.centre, jnp.argmax(weights)))
    shifts = (parts.centre.high - origin.high) + (parts.centre.low - origin.low)
    shifts = jnp.where(weights[:, None] > 0, shifts, 0)
    mean = matmul(weights, shifts)
    shifts -= mean
    unit = lax.stop_gradient(jnp.maximum(parts.sd, jnp.abs(shifts)).max(0))
    sd = root(matmul(weights, divide(parts.sd, unit) ** 2 + divide(shifts, unit) ** 2)) * unit
    resolution = parts.resolution.max(0)
    # The parts of a constant column differ by the rounding of their centres.
    dust = resolution + 4 * epsilon(sd) * (jnp.abs(origin.low) + epsilon(sd) * jnp.abs(origin.high))
    sd = jnp.where(sd <= dust, 0, sd)
    # A part's z is now scales * z + shifts.
    scales, shifts = (divide(divide(a, unit), divide(sd, unit)) for a in (parts.sd, shifts))
    shares = parts.shares * weights[:, None]
    firsts = parts.firsts * (scales * weights[:, None])[:, None]
    moved = shares[..., None] * shifts[:, None]
    cross = einsum("bhi,bj->hij", firsts + moved / 2, shifts)
    outer = weights[:, None, None] * scales[:, None] * scales[..., None]
    sample = lax.collapse(parts.sample * scales[:, None] + shifts[:, None], 0, 2)
    rows = largest_entries(parts.priorities.ravel(), parts.priorities.shape[1])
    return Sums(
        n_rows,
        origin.moved(mean),
        sd,
        resolution,
        shares.sum(0),
        jnp.sum(firsts + moved, 0),
        jnp.sum(parts.seconds * outer[:, None], 0) + cross + cross.mT,
        sample[rows],
        parts.priorities.ravel()[rows],
    )


@jax.jit
def merge_all(*parts: Sums) -> Sums:
    """`merge`, of parts that are not stacked, with samples of any size."""
    n_sampled = min(sum(len(part.sample) for part in parts), SAMPLED_ROWS)
    return merge(
        jax.tree.map(
            lambda *leaves: jnp.stack(leaves), *(with_sample(part, n_sampled) for part in parts)
        )
    )


def with_sample(sums: Sums, n_sampled: int) -> Sums:
    """With the sample cut or padded to a size."""
    room = 0, max(n_sampled - len(sums.sample), 0)
    sample, priorities = jnp.pad(sums.sample, (room, (0, 0))), jnp.pad(sums.priorities, room)
    return dataclasses.replace(sums, sample=sample[:n_sampled], priorities=priorities[:n_sampled])


def join_slices(sums: Sums, labels: Array, n_slices: int) -> Sums:
    """With the slices that share one of ``labels`` (H,) made one."""
    by_slice = sums.shares, sums.firsts, sums.seconds
    shares, firsts, seconds = (jax.ops.segment_sum(a, labels, n_slices) for a in by_slice)
    return dataclasses.replace(sums, shares=shares, firsts=firsts, seconds=seconds)
