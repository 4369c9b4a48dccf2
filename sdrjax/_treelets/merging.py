"""The search for the merges: one scan, with O(p) work in a typical step.

The similarity of two slots is kept only in the row of the one that changed last, which *owns*
the pair. So a merge writes one contiguous row and no column. Each row remembers its best pair.
When that partner is merged the memory goes stale but stays an upper bound, and the row is
scanned again only if it comes to the top.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import divide, epsilon, principal_axis
from sdrjax._core.records import record, static, take_columns
from sdrjax._core.schedule import map_elements

# A pair's key, below 2 p^2, must fit in an int32.
MAX_VARIABLES = 30_000
RETIRED = -(2**30)
NO_PAIR = 2**31 - 1
HUGE = 1e36


@record
class Similarity:
    """r (1 + covariance_weight sd_a sd_b) for correlation r, or its absolute value."""

    covariance_weight: Array | None
    is_signed: bool = static()

    def __call__(self, correlation: Array, sd_a: Array, sd_b: Array) -> Array:
        value = correlation if self.is_signed else jnp.abs(correlation)
        if self.covariance_weight is not None:
            value *= 1 + self.covariance_weight * sd_a * sd_b
        # Invalid input is searched too, and among NaNs or infinities the search might never end.
        return jnp.where(jnp.abs(value) < HUGE, value, HUGE)


class Merges(NamedTuple):
    """By level: the two slots, (cos, sin), the new standard deviations, and how close it was."""

    pairs: Array
    rotations: Array
    deviations: Array
    similarities: Array
    margins: Array


class _Memory(NamedTuple):
    """Each row's best similarity and partner, and the level at which it last looked."""

    best: Array
    partner: Array
    looked: Array


def tied_with(value: Array) -> Array:
    """The least similarity that only rounding error tells from ``value``."""
    return value - _tolerance(value) * jnp.maximum(jnp.abs(value), 1 / 8)


def _tolerance(array: Array) -> float:
    return max(4 * epsilon(array), 1e-13)


def rotate_pair(sd: Array, correlation: Array) -> tuple[Array, Array, Array]:
    """(cos, sin), the new standard deviations, and the sum's weights when all are standardised."""
    # At these two points the angle jumps, so rounding error must not choose the side.
    tolerance, gap = _tolerance(sd), sd[1] - sd[0]
    correlation -= lax.stop_gradient(jnp.where(jnp.abs(correlation) <= tolerance, correlation, 0))
    sd_b = sd[1] - lax.stop_gradient(jnp.where(jnp.abs(gap) <= tolerance * sd[0], gap, 0))
    rotation, new_sd = principal_axis(sd[0], sd_b, correlation)
    unit = lax.stop_gradient(new_sd[0])
    return rotation, new_sd, rotation * divide(divide(sd, unit), divide(new_sd[0], unit))


def find_merges(correlations: Array, sd: Array, similarity: Similarity, n_levels: int) -> Merges:
    """Merge the most similar pair ``n_levels`` times. Of tied pairs, the lowest goes first."""
    p = len(sd)
    slots = jnp.arange(p, dtype=jnp.int32)

    def best_of(scores: Array) -> tuple[Array, Array]:
        top = scores.max()
        return top, jnp.where(scores >= tied_with(top), slots, p - 1).min()

    def scan_row(matrix: Array, sd: Array, changed: Array, row: Array) -> tuple[Array, Array]:
        owned = (changed < changed[row]) & (changed > RETIRED)
        return best_of(jnp.where(owned, similarity(matrix[row], sd[row], sd), -jnp.inf))

    def merge(state: tuple, level: Array) -> tuple[tuple, Merges]:
        matrix, (last, last_row), sd, changed, memory = state
        # Written a step late, before any read. The other way round, XLA copies the matrix.
        matrix = matrix.at[last].set(last_row)

        def leader(memory: _Memory) -> Array:
            """The row of the lowest pair that ties for the top. A key's last bit finds the row."""
            low, high = jnp.minimum(slots, memory.partner), jnp.maximum(slots, memory.partner)
            keys = 2 * (low * p + high) + (slots == high)
            key = jnp.where(memory.best >= tied_with(memory.best.max()), keys, NO_PAIR).min()
            return jnp.where(key & 1, key >> 1, (key >> 1) // p) % p

        def settle(memory: _Memory, floor: Array | float) -> tuple[_Memory, Array]:
            """Scan rows again until the leader is up to date, or no higher than ``floor``."""

            def is_stale(state: tuple[_Memory, Array]) -> Array:
                memory, row = state
                since = changed[memory.partner[row]]
                is_old = (since > memory.looked[row]) | (since == RETIRED)
                return is_old & (memory.best[row] > floor)

            def rescan(state: tuple[_Memory, Array]) -> tuple[_Memory, Array]:
                memory = _remember(*state, *scan_row(matrix, sd, changed, state[1]), level)
                return memory, leader(memory)

            return lax.while_loop(is_stale, rescan, (memory, leader(memory)))

        memory, owner = settle(memory, -jnp.inf)
        a, b = jnp.minimum(owner, memory.partner[owner]), jnp.maximum(owner, memory.partner[owner])
        pair = jnp.stack([a, b])

        def read(row: Array) -> Array:
            places = jnp.where(changed > changed[row], slots * p + row, row * p + slots)
            return take_columns(matrix.ravel(), places)

        row_a, row_b = read(a), read(b)
        others = (changed > RETIRED) & (slots != a) & (slots != b)
        rivals = jnp.maximum(similarity(row_a, sd[a], sd), similarity(row_b, sd[b], sd))
        rival = jnp.where(others, rivals, -jnp.inf).max()
        memory = memory._replace(best=jnp.where(others, memory.best, -jnp.inf))
        memory, second = settle(memory, rival)
        runner_up = jnp.maximum(rival, memory.best[second])

        rotation, new_sd, shares = rotate_pair(sd[pair], row_a[b])
        row = shares[0] * row_a + shares[1] * row_b
        scores = jnp.where(others, similarity(row, new_sd[0], sd), -jnp.inf)
        memory = _remember(memory, a, *best_of(scores), level)
        changed = jnp.where(slots == a, level + 1, jnp.where(slots == b, RETIRED, changed))
        score = similarity(row_a[b], sd[a], sd[b])
        margin = jnp.where(runner_up >= tied_with(score), 0, score - runner_up)
        merged = Merges(pair, rotation, new_sd, score, margin)
        return (matrix, (a, row), sd.at[a].set(new_sd[0]), changed, memory), merged

    # At first each slot owns its pairs with the higher ones.
    changed = -slots
    best, partner = map_elements(lambda row: scan_row(correlations, sd, changed, row), slots)
    memory = _Memory(best, partner, jnp.zeros_like(slots))
    state = correlations, (slots[0], correlations[0]), sd, changed, memory
    return lax.scan(merge, state, slots[:n_levels])[1]


def _remember(memory: _Memory, row: Array, *entries: Array) -> _Memory:
    return _Memory(
        *(field.at[row].set(entry) for field, entry in zip(memory, entries, strict=True))
    )
