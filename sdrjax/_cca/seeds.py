"""Rough sparse pairs from the largest entries of the p x q cross-correlation.

That matrix is only ever held a few rows at a time. Each seed is removed from it before the next
is sought, so that a pair with many variables cannot crowd out one with few. Seeds are
coefficients (2, count, width) and their scores (2, count, n).
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._cca.rank_reduction import add_innovation, annihilate, innovations
from sdrjax._cca.views import Views, join, largest_on_each_side, spread_sides, take_sides
from sdrjax._core.factors import top_eigenpairs
from sdrjax._core.linalg import largest_entries, matmul, normalize, transposed
from sdrjax._core.schedule import map_elements, while_loop

SEED_VARIABLES = 32
SCANNED_ROWS = 512


def find_seeds(views: Views, count: int) -> tuple[Array, Array]:
    """Seeds from among all variables."""
    x, y = views.designs

    def next_seed(
        state: tuple[Array, Array], index: Array
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        strengths, rows, block, _ = _strongest_rows(views, *state)
        columns = largest_entries(_strength(block.T), min(SEED_VARIABLES, len(y.mean)))
        block = block[:, columns]
        block = jnp.sign(block) * jnp.maximum(jnp.abs(block) - jnp.abs(block).max() / 2, 0)
        left, right = _leading_pairs(block, 1)
        sides = (x, rows, left[0]), (y, columns, right[0])
        coef = join(*(jnp.zeros_like(design.mean).at[at].set(w) for design, at, w in sides))
        scores = jnp.stack([design.restrict(at).combine(w) for design, at, w in sides])
        return (strengths, add_innovation(state[1], index, scores, views.weights)), (coef, scores)

    p = len(x.mean)
    n_chunks = math.ceil(p / SCANNED_ROWS)
    chunks = jnp.minimum(jnp.arange(n_chunks * math.ceil(p / n_chunks)), p - 1)
    strengths = map_elements(
        lambda rows: _strength(_cross(views, rows)), chunks.reshape(n_chunks, -1)
    )
    state = strengths.ravel()[:p], jnp.zeros((2, count, len(views.weights)), strengths.dtype)
    coef, scores = lax.scan(next_seed, state, jnp.arange(count))[1]
    return coef.swapaxes(0, 1), scores.swapaxes(0, 1)


def seeds_among(views: Views, coef: Array, scores: Array, count: int) -> tuple[Array, Array]:
    """Seeds for further pairs on the variables of these, where far weaker entries stand out."""
    lengths = jnp.abs(coef).sum(1)
    chosen = largest_on_each_side(lengths, min(SEED_VARIABLES, views.width))
    part, is_used = views.restrict(chosen), take_sides(lengths, chosen) > 0
    block = _cross(part, jnp.arange(part.width), innovations(scores, views.weights))
    seeds = jnp.stack(_leading_pairs(block * is_used[0][:, None] * is_used[1], count))
    return spread_sides(seeds, chosen, views.width), part.scores(seeds)


class _Scan(NamedTuple):
    strengths: Array
    rows: Array
    block: Array
    n_left: Array


def _strongest_rows(views: Views, strengths: Array, found: Array) -> _Scan:
    """The rows that are strongest once the ``found`` pairs are removed, given older strengths.

    Removing a pair mostly lowers a strength, so only the rows on top need a fresh look.
    """
    size = min(SEED_VARIABLES, len(strengths))

    def rescan(old: _Scan) -> _Scan:
        rows = largest_entries(old.strengths, size)
        block = _cross(views, rows, found)
        fresh, rival = _strength(block), old.strengths.at[rows].set(0).max()
        is_open = jnp.sum(1.01 * fresh < rival) > size * 3 // 4
        strengths = old.strengths.at[rows].set(fresh)
        return _Scan(strengths, rows, block, jnp.where(is_open, old.n_left - 1, 0))

    block = jnp.zeros((size, len(views.y.mean)), strengths.dtype)
    scan = _Scan(strengths, jnp.zeros(size, jnp.int32), block, jnp.int32(len(strengths)))
    return while_loop(lambda scan: scan.n_left > 0, rescan, scan)


def _cross(views: Views, rows: Array, found: Array | None = None) -> Array:
    """Some rows of the cross-correlation, less the ``found`` pairs."""
    columns = transposed(views.x.restrict(rows).standardized())
    return views.y.correlate(
        columns if found is None else annihilate(columns, found, views.weights)
    )


def _strength(block: Array) -> Array:
    """Each row's 8-norm: near its largest entry, but several large entries count for more."""
    return matmul(block**8, jnp.ones(block.shape[1], block.dtype)) ** (1 / 8)


def _leading_pairs(block: Array, count: int) -> tuple[Array, Array]:
    """Unit singular vectors (count, k) of small correlations; zero where only rounding is left."""
    values, vectors = top_eigenpairs(matmul(block.T, block), count)
    right = jnp.where(values > 1e-5 * values[0] + 1e-9, vectors, 0).T
    left = normalize(matmul(right, block.T))
    return jnp.where(jnp.abs(left) > 1e-3, left, 0), jnp.where(jnp.abs(right) > 1e-3, right, 0)
