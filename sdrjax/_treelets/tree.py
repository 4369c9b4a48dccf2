"""A sequence of Jacobi rotations: growing it, its derivative, and applying it.

A *node* is a variable that stands in a slot at some level. Nodes 0 to p - 1 are the columns, and
merge l adds its sum as node p + 2 l and its difference as node p + 2 l + 1.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import matmul
from sdrjax._core.moments import Design, deviations
from sdrjax._core.records import differentiate_as, record, static
from sdrjax._core.schedule import discrete
from sdrjax._treelets.merging import Merges, Similarity, find_merges, rotate_pair


@record
class Tree:
    """The merges, and the standard deviations ``sd`` (p,) that they started from."""

    merges: Merges
    sd: Array

    @property
    def n_levels(self) -> int:
        """The number of merges."""
        return len(self.merges.pairs)

    def rotate(self, rows: Array, level: Array) -> Array:
        """W' ``rows`` (p, m), for the basis W of a level."""
        return self._apply(rows, level, inverse=False)[0]

    def unrotate(self, rows: Array, level: Array) -> Array:
        """W ``rows`` (p, m)."""
        return self._apply(rows, level, inverse=True)[0]

    def expand(self, rows: Array) -> Array:
        """Every node's values (p + 2 L, m), from those of the columns (p, m)."""
        made = self._apply(rows, self.n_levels, inverse=False)[1]
        return jnp.concatenate([rows, made.reshape(-1, rows.shape[1])])

    def vectors(self, slots: Array, level: Array) -> Array:
        """Some columns of a level's basis, (p, len(slots))."""
        units = jnp.arange(len(self.sd))[:, None] == slots
        return self.unrotate(units.astype(self.sd.dtype), level)

    def nodes(self, level: Array) -> Array:
        """The node in each slot, (p,)."""
        p, slots = len(self.sd), self.merges.pairs.ravel()
        made = jnp.arange(len(slots))
        return jnp.arange(p).at[slots].max(jnp.where(made < 2 * level, p + made, 0))

    def node_deviations(self) -> Array:
        """Every node's standard deviation, (p + 2 L,)."""
        return jnp.concatenate([self.sd, self.merges.deviations.ravel()])

    def deviations_at(self, level: Array) -> Array:
        """The standard deviation in each slot, (p,)."""
        return self.node_deviations()[self.nodes(level)]

    def roots(self, level: Array) -> Array:
        """For each column, the lowest one in its cluster, (p,)."""
        p, (sums, differences) = len(self.sd), self.merges.pairs.T
        parents = jnp.where(jnp.arange(self.n_levels) < level, sums, differences)
        parents = jnp.arange(p, dtype=parents.dtype).at[differences].set(parents)
        return lax.fori_loop(0, p.bit_length(), lambda _, above: above[above], parents)

    def _apply(self, rows: Array, level: Array | int, *, inverse: bool) -> tuple[Array, Array]:
        is_used = jnp.arange(self.n_levels)[:, None] < level
        cos, sin = jnp.where(is_used, self.merges.rotations, jnp.array([1, 0], rows.dtype)).T
        sin = -sin if inverse else sin

        def turn(old: Array, rotation: tuple[Array, Array]) -> tuple[Array, Array]:
            new = rotation[0] * old + rotation[1] * jnp.stack([old[1], -old[0]])
            return new, new

        return _sweep(turn, rows, self.merges.pairs, (cos, sin), reverse=inverse)


@record
class Recipe:
    """How to grow a tree."""

    similarity: Similarity
    n_levels: int = static()
    is_standardized: bool = static()

    def from_rows(self, design: Design) -> Tree:
        """The tree of the weighted rows, differentiable for its order of merges."""
        sd = deviations(design, self.is_standardized)
        search = discrete(lambda design, *rest: self._find(design.gram(), *rest))
        columns = design.weighted().T
        return _with_derivative(search(design, sd, self.similarity), sd, columns[:, None])

    def from_correlations(self, correlations: Array, sd: Array) -> Tree:
        """The tree of variables with these correlations and deviations, likewise."""
        merges = discrete(self._find)(correlations, sd, self.similarity)
        identity = jnp.eye(len(sd), dtype=sd.dtype)
        return _with_derivative(merges, sd, jnp.stack([correlations, identity], 1))

    def _find(self, correlations: Array, sd: Array, similarity: Similarity) -> Merges:
        return find_merges(correlations, sd, similarity, self.n_levels)


def _with_derivative(merges: Merges, sd: Array, factors: Array) -> Tree:
    """Replay known merges, which autodiff can follow and a plain call never runs.

    The correlation of slots a and b is ``factors[a, 0] @ factors[b, -1]``.
    """

    def replay(old: tuple[Array, Array], _: None) -> tuple[tuple, tuple[Array, Array]]:
        (a, b), old_sd = old
        rotation, new_sd, shares = rotate_pair(old_sd, matmul(a[0], b[-1]))
        return (jnp.stack([shares[0] * a + shares[1] * b, b]), new_sd), (rotation, new_sd)

    formula = _sweep(replay, (factors, sd), merges.pairs, None)[1]
    rotations, new_sd = differentiate_as(formula, (merges.rotations, merges.deviations))
    return Tree(merges._replace(rotations=rotations, deviations=new_sd), sd)


def _sweep[T](
    change: Callable[[T, Any], tuple[T, Any]],
    slots: T,
    pairs: Array,
    inputs: Any,
    reverse: bool = False,
) -> tuple[T, Any]:
    """Scan ``change`` over pairs of rows of the arrays ``slots``, in place.

    XLA copies a whole array in every step that reads it and then writes it. So each write is an
    addition, made at the start of the next step: then reverse mode also writes before it reads.
    """

    def flush(slots: T, pair: Array, old: T, new: T) -> T:
        def replace(array: Array, old: Array, new: Array) -> Array:
            cleared = array.at[pair].add(-old, mode="promise_in_bounds")
            return cleared.at[pair].add(new, mode="promise_in_bounds")

        return jax.tree.map(replace, slots, old, new)

    def step(state: tuple, entry: tuple[Array, Any]) -> tuple[tuple, Any]:
        slots, pair = flush(*state), entry[0]
        old = jax.tree.map(lambda array: array.at[pair].get(mode="promise_in_bounds"), slots)
        new, output = change(old, entry[1])
        return (slots, pair, old, new), output

    nothing = jax.tree.map(lambda array: jnp.zeros((2, *array.shape[1:]), array.dtype), slots)
    start = slots, jnp.zeros(2, pairs.dtype), nothing, nothing
    state, outputs = lax.scan(step, start, (pairs, inputs), reverse=reverse)
    return flush(*state), outputs
