"""The result of `treelets`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.columns import Columns
from sdrjax._core.data import Data
from sdrjax._core.linalg import divide
from sdrjax._core.moments import Design
from sdrjax._core.names import Names, variable_name
from sdrjax._core.new_rows import centre_rows, check_single
from sdrjax._core.records import is_concrete, record, static
from sdrjax._core.status import void_if_invalid
from sdrjax._core.summary import Summarized, check_readable, count
from sdrjax._core.tables import Offset
from sdrjax._treelets.options import is_level, read_level
from sdrjax._treelets.tree import Recipe, Tree

SHOWN_MERGES = 4


@record
class Treelets(Summarized):
    """A tree of L merges, and with it an orthonormal basis at each level from 0 to L.

    Merge l rotates the slots ``pairs[l] = (a, b)``, with a < b. It puts the sum
    ``cos x_a + sin x_b`` in slot a, and the difference ``cos x_b - sin x_a`` in slot b, which is
    never merged again. Every ``level`` defaults to L, and may be traced.

    Attributes
    ----------
    pairs : (L, 2)
    angles : (L,), from -pi / 2 to pi / 2.
    similarities : (L,), of each merged pair.
    margins : (L,), by how much it beat the next best pair: 0 for a tie, and infinite for the last
        merge of a full tree. A small margin marks a merge that another sample would not repeat.
    status : a `Status`.
    names : the column names as ``variables``, or None.
    """

    pairs: Array
    angles: Array
    similarities: Array
    margins: Array
    status: Array
    _tree: Tree
    _centre: Offset
    _scale: Array
    names: Names = static(default=Names())

    def basis(self, level: Any = None) -> Array:
        """(p, p), with the vector of each slot as a column."""
        return self._at(_basis, level)

    def transform(self, X: Any, level: Any = None) -> Array:
        """The coordinates (m, p) of centred rows in a level's basis, at a cost of O(p) a row."""
        return self._at(_rotate, level, centre_rows(X, self.names, self._centre, self._scale))

    def inverse_transform(self, scores: Any, level: Any = None) -> Any:
        """The rows (m, p) that have these coordinates, in X's own units."""
        origin, ones = jax.tree.map(jnp.zeros_like, self._centre), jnp.ones_like(self._scale)
        rows = self._at(_unrotate, level, centre_rows(scores, Names(), origin, ones, "scores"))
        sd = jnp.where(self._tree.sd > 0, self._tree.sd / self._scale, jnp.inf)
        return self._centre.restore(rows * divide(1.0, self._scale), sd)

    def variances(self, level: Any = None) -> Array:
        """(p,), the training variance of each coordinate."""
        return self._at(_variances, level)

    def clusters(self, level: Any = None) -> Array:
        """(p,): each column's cluster, from 0 to p - level - 1 in order of their first columns."""
        return self._at(_clusters, level)

    def linkage(self) -> Any:
        """The (p - 1, 4) linkage matrix for SciPy, with the level of each merge as its height.

        Similarities would not do as heights: they rise as sums shed their noise.
        """
        check_single(self._centre)
        if len(self.pairs) != len(self._scale) - 1:
            raise ValueError("A linkage needs the full tree. Leave n_levels at None.")
        matrix = _linkage(self._tree)
        return np.asarray(matrix, np.float64) if is_concrete(matrix) else matrix

    def _at(self, method: Callable[..., Array], level: Any, *rows: Array) -> Array:
        check_single(self._centre)
        top = len(self.pairs)
        return _at_level(
            method, self._tree, read_level(top if level is None else level, top), *rows
        )

    def table(self) -> Columns:
        """A row for each merge: its two slots, by the names of their columns, and their weights.

        Pass it to ``pandas.DataFrame`` or ``polars.DataFrame``.
        """
        check_readable(self, "A table")
        first, second = (
            [variable_name(self.names.variables, slot) for slot in slots]
            for slots in np.asarray(self.pairs).T
        )
        cos, sin = np.asarray(self._tree.merges.rotations).T.tolist()
        return Columns(
            level=list(range(1, len(first) + 1)),
            first=first,
            second=second,
            first_weight=cos,
            second_weight=sin,
            similarity=self.similarities.tolist(),
            margin=self.margins.tolist(),
        )

    def _describe(self) -> tuple[str, dict[str, str]]:
        pairs, margins = np.asarray(self.pairs), np.asarray(self.margins)
        merges = (
            " with ".join(variable_name(self.names.variables, slot) for slot in pair)
            for pair in pairs[:SHOWN_MERGES]
        )
        lines = {"first": ", ".join(merges)}
        if np.isfinite(margins).any():
            closest = f"the least is {margins.min():.2g}, at level {margins.argmin() + 1}"
            lines["margins"] = f"{closest}; {count(np.sum(margins == 0), 'tie')}"
        return f"{count(len(pairs), 'level')} on {count(len(self._scale), 'variable')}", lines


def present(tree: Tree, recipe: Recipe, data: Data, design: Design, status: Array) -> Treelets:
    """The result for a tree that was grown on the rows of ``design``."""
    scale = design.rescaled(recipe.is_standardized).inverse_scale
    return treelets_fit(tree, data.X.offset.moved(design.mean), scale, status)


def treelets_fit(tree: Tree, centre: Offset, scale: Array, status: Array) -> Treelets:
    """The result for a tree of columns that were centred and multiplied by ``scale``."""
    # A column that was constant in training still has a coordinate on new rows.
    tree, scale = void_if_invalid(status, (tree, jnp.where(scale == 0, 1, scale)))
    pairs, rotations, _, similarities, margins = tree.merges
    angles = jnp.arctan2(rotations[:, 1], rotations[:, 0])
    return Treelets(pairs, angles, similarities, margins, status, tree, centre, scale)


@jax.jit(static_argnums=0)
def _at_level(method: Callable[..., Array], tree: Tree, level: Array, *rows: Array) -> Array:
    # The NaN of an invalid fit must stay out of the work, and so out of the rows' gradient.
    is_valid = is_level(level, tree.n_levels) & ~jnp.isnan(tree.sd[0])
    tree = jax.tree.map(lambda leaf: jnp.where(is_valid, leaf, 0), tree)
    answer = method(tree, level, *(jnp.where(is_valid, array, 0) for array in rows))
    return jnp.where(is_valid, answer, -1 if method is _clusters else jnp.nan)


def _basis(tree: Tree, level: Array) -> Array:
    return tree.vectors(jnp.arange(len(tree.sd)), level)


def _rotate(tree: Tree, level: Array, rows: Array) -> Array:
    return tree.rotate(jnp.atleast_2d(rows).T, level).T.reshape(rows.shape)


def _unrotate(tree: Tree, level: Array, rows: Array) -> Array:
    return tree.unrotate(jnp.atleast_2d(rows).T, level).T.reshape(rows.shape)


def _variances(tree: Tree, level: Array) -> Array:
    return tree.deviations_at(level) ** 2


def _clusters(tree: Tree, level: Array) -> Array:
    roots = tree.roots(level)
    return jnp.cumsum(roots == jnp.arange(len(roots)), dtype=jnp.int32)[roots] - 1


@jax.jit
def _linkage(tree: Tree) -> Array:
    p = len(tree.sd)

    def join(clusters: Array, merge: tuple[Array, Array]) -> tuple[Array, Array]:
        pair, level = merge
        labels, sizes = clusters[pair].T
        row = jnp.stack([labels.min(), labels.max(), level + 1, sizes.sum()])
        return clusters.at[pair[0]].set(jnp.stack([p + level, row[3]])), row

    clusters = jnp.stack([jnp.arange(p), jnp.ones(p, int)], 1)
    matrix = lax.scan(join, clusters, (tree.merges.pairs, jnp.arange(p - 1)))[1]
    return jnp.where(jnp.isnan(tree.sd[0]), jnp.nan, matrix.astype(tree.sd.dtype))
