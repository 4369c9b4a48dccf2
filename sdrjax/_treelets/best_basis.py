"""The level whose few strongest vectors hold the most held-out energy."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.checks import admit
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_rows
from sdrjax._core.linalg import divide, largest_entries, leading_signs
from sdrjax._core.moments import common_unit, standardize
from sdrjax._core.names import Names
from sdrjax._core.new_rows import project
from sdrjax._core.options import check_components, check_count
from sdrjax._core.programs import compiled
from sdrjax._core.records import record, static
from sdrjax._core.schedule import discrete, map_elements
from sdrjax._core.status import Verdict, judge, void_if_invalid
from sdrjax._core.summary import Weighted, count, list_columns, list_numbers
from sdrjax._core.tuning import Tuning, compare, fold_weights, held_out_rows
from sdrjax._core.weights import Weights, named_weights
from sdrjax._treelets.fit import Treelets, present
from sdrjax._treelets.options import read_recipe, recipe_checks
from sdrjax._treelets.tree import Recipe, Tree

# The curve ends in a long plateau, so the first level this close to its top is taken.
PLATEAU = 0.005


@record
class BestBasis(Weighted):
    """The K vectors of largest variance at one level of a tree.

    Attributes
    ----------
    level : the chosen level.
    vectors : (p, K), orthonormal, the strongest first, each with its largest entry positive.
    explained_variance : (K,), of their training scores.
    tuning : a `Tuning` over the levels, whose loss is 1 minus `energies`.
    tree : the `Treelets` of all the rows.
    status : a `Status`.
    names : the column names as ``variables``, or None.
    """

    level: Array
    vectors: Array
    explained_variance: Array
    tuning: Tuning
    tree: Treelets
    status: Array
    names: Names = static(default=Names())

    @property
    def energies(self) -> Array:
        """(L + 1,): at each level, the share of held-out energy in its K strongest vectors."""
        return 1 - self.tuning.loss

    def transform(self, X: Any) -> Array:
        """The scores (m, K) of new rows."""
        directions = self.vectors * self.tree._scale[..., None]
        return project(X, self.names, self.tree._centre, directions)

    def _weights(self) -> Weights:
        return named_weights(self.vectors, "vector", self.names.variables)

    def _describe(self) -> tuple[str, dict[str, str]]:
        energy = np.asarray(self.energies)[self.level]
        return f"{count(self.vectors.shape[1], 'vector')} at level {self.level}", {
            **list_columns("vector", self.vectors, self.names.variables),
            "variances": list_numbers(self.explained_variance),
            "held out": f"{energy:.1%} of the energy",
        }


def best_basis(
    X: Any,
    *,
    n_components: int,
    similarity: str = "absolute",
    n_levels: int | None = None,
    covariance_weight: Any = None,
    standardize: bool = False,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
) -> BestBasis:
    """Lee, Nadler and Wasserman's best K-basis: a level of the tree, and its K strongest vectors.

    Each fold grows a tree, and scores the K vectors w of largest training variance at each level
    on its held-out rows x, centred by the training mean::

        energy(level) = sum_w sum_i (w' x_i)^2 / sum_i |x_i|^2

    The first level within 0.5% of the best mean energy is taken, in the tree of all the rows.

    Parameters
    ----------
    X : (n, p), with p up to 30,000.
    n_components : K, from 1 to p. Energy grows with K, so it cannot choose K.
    similarity, n_levels, covariance_weight, standardize : as for `treelets`.
    n_folds : at least 2.
    groups : (n,) labels. Rows with one label, such as a patient's visits, share a fold. None
        groups the duplicates and technical replicates that it detects.
    key : shuffles the folds. None gives one fixed split.

    Returns
    -------
    BestBasis, with ``level``, ``vectors`` (p, K), ``energies``, ``tree`` and ``transform``.

    Notes
    -----
    Differentiable in X, with the merges, the level and the choice of vectors held fixed.

    Examples
    --------
    >>> sample = sdrjax.simulate.treelet_blocks(jax.random.key(0), example=2)
    >>> fit = sdrjax.best_basis(sample.X, n_components=3)
    >>> int(fit.level), sorted((fit.vectors != 0).sum(0).tolist())
    (7, [2, 4, 4])
    """
    check_count("n_folds", n_folds, minimum=2)
    data, names = read_rows(X, groups)
    check_components(n_components, None, data.widths[0])
    recipe = read_recipe("best_basis", data, similarity, covariance_weight, standardize, n_levels)
    fit, verdict = _best_basis(data, recipe, key, n_components, n_folds)
    verdict.report(names)
    return dataclasses.replace(fit, tree=dataclasses.replace(fit.tree, names=names), names=names)


@compiled("n_components", "n_folds")
def _best_basis(
    data: Data, recipe: Recipe, key: Array | None, n_components: int, n_folds: int
) -> tuple[BestBasis, Verdict]:
    checks = data.checks() + recipe_checks(recipe)
    data, recipe = admit(checks, (data, recipe))
    tuning, verdict = choose_level(data, recipe, key, n_components, n_folds), judge(checks)
    design = standardize(data.X, data.weights)
    tree = recipe.from_rows(design)
    vectors, sd = strongest_vectors(tree, tuning.best, n_components)
    estimates = void_if_invalid(verdict.status, (tuning.best, vectors, sd**2, tuning))
    result = present(tree, recipe, data, design, verdict.status)
    return BestBasis(*estimates, result, verdict.status), verdict


def strongest_vectors(tree: Tree, level: Array, n_components: int) -> tuple[Array, Array]:
    """The vectors (p, K) of largest variance at a level, and their standard deviations."""
    sd = tree.deviations_at(level)
    slots = largest_entries(sd, n_components)
    vectors = tree.vectors(slots, level)
    return vectors * leading_signs(vectors.T).T, sd[slots]


def choose_level(
    data: Data, recipe: Recipe, key: Array | None, n_components: int, n_folds: int
) -> Tuning:
    """The share of held-out energy that each level misses."""

    def one_fold(data: Data, recipe: Recipe, weights: Array) -> tuple[Array, Array]:
        design = standardize(data.X, weights)
        tree = recipe.from_rows(design)
        rows = held_out_rows(design.rescaled(recipe.is_standardized, common_unit(tree.sd))).T
        energies = jnp.sum(tree.expand(rows) ** 2, 1)
        return _captured(tree, energies, n_components), energies[: len(rows)].sum()

    @discrete
    def search(data: Data, recipe: Recipe, key: Array | None) -> Tuning:
        weights = fold_weights(data, n_folds, key)[:-1]
        captured, totals = map_elements(lambda weights: one_fold(data, recipe, weights), weights)
        shares = divide(captured, totals[:, None])
        levels = jnp.arange(recipe.n_levels + 1, dtype=jnp.int32)
        return compare(levels, 1 - shares, PLATEAU * shares.mean(0).max())

    return search(data, recipe, key)


def _captured(tree: Tree, energies: Array, n_components: int) -> Array:
    """At each level, the sum of ``energies`` over its nodes of largest variance."""
    p, by_node = len(tree.sd), jnp.stack([tree.node_deviations(), energies])

    def total(slots: Array) -> Array:
        return slots[1, largest_entries(slots[0], n_components)].sum()

    def merge(slots: Array, entry: tuple[Array, Array]) -> tuple[Array, Array]:
        slots = slots.at[:, entry[0]].set(entry[1])
        return slots, total(slots)

    made = by_node[:, p:].reshape(2, -1, 2).swapaxes(0, 1)
    later = lax.scan(merge, by_node[:, :p], (tree.merges.pairs, made))[1]
    return jnp.append(total(by_node[:, :p]), later)
