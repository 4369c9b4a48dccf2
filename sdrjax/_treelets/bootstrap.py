"""How much a tree and its strongest vectors vary between resamples."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from optax.assignment import hungarian_algorithm

from sdrjax._core.checks import admit, check_probability
from sdrjax._core.columns import Columns, stack_tables
from sdrjax._core.data import Data
from sdrjax._core.groups import draw_bootstrap_rows
from sdrjax._core.inputs import read_option, read_rows
from sdrjax._core.linalg import matmul
from sdrjax._core.moments import common_unit, deviations, standardize
from sdrjax._core.names import Names
from sdrjax._core.options import check_components, check_count
from sdrjax._core.programs import compiled
from sdrjax._core.progress import map_in_steps
from sdrjax._core.records import record, static
from sdrjax._core.replicates import group_rows
from sdrjax._core.schedule import discrete, map_differentiably
from sdrjax._core.status import Verdict, judge, void_if_invalid
from sdrjax._core.summary import Summarized, check_readable, count, list_columns, list_numbers
from sdrjax._core.tables import Table
from sdrjax._core.tuning import read_key, row_order
from sdrjax._core.weights import named_weights
from sdrjax._treelets.best_basis import choose_level, strongest_vectors
from sdrjax._treelets.options import read_level, read_recipe, recipe_checks
from sdrjax._treelets.tree import Recipe

MAX_VARIABLES = 10_000
DEFAULT_COMPONENTS = 3
N_FOLDS = 5
# Resamples whose rows and covariances have fewer entries in all are taken in one step.
QUICK_ENTRIES = 2**25


@record
class TreeletBootstrap(Summarized):
    """The K strongest vectors at one level, and how they and the clusters vary.

    Attributes
    ----------
    level : as given, or as `best_basis` chose it.
    vectors : (p, K), from all the rows.
    lower, upper : (p, K), the range of each entry, over all the rows and the kept resamples.
    co_clustering : (p, p), the share of all resamples in which two columns share a cluster.
    radius : the confidence set holds every matrix that is this close to S in each entry.
    status : a `Status`.
    names : the column names as ``variables``, or None.
    """

    level: Array
    vectors: Array
    lower: Array
    upper: Array
    co_clustering: Array
    radius: Array
    status: Array
    names: Names = static(default=Names())

    def table(self) -> Columns:
        """For each vector, the variables that it ever uses, by name, with their weights and bands.

        Pass it to ``pandas.DataFrame`` or ``polars.DataFrame``.
        """
        check_readable(self, "A table")
        bands = np.stack([self.vectors, self.lower, self.upper], -1).swapaxes(0, 1)
        titles = ["weight", "lower", "upper"]
        tables = [named_weights(band, titles, self.names.variables).table() for band in bands]
        return stack_tables("vector", list(enumerate(tables, 1)))

    def _describe(self) -> tuple[str, dict[str, str]]:
        lower, upper = np.asarray(self.lower), np.asarray(self.upper)
        steady = np.where(lower * upper > 0, self.vectors, 0)
        return f"{count(lower.shape[1], 'vector')} at level {self.level}", {
            **list_columns("always in", steady, self.names.variables),
            "widest band": list_numbers((upper - lower).max(0), ".2f"),
        }


def treelet_bootstrap(
    X: Any,
    *,
    n_components: int | None = None,
    level: Any = None,
    confidence: Any = 0.95,
    n_resamples: int = 100,
    similarity: str = "absolute",
    covariance_weight: Any = None,
    standardize: bool = False,
    groups: Any = None,
    key: Array | None = None,
    progress: bool | None = None,
) -> TreeletBootstrap:
    """Lee, Nadler and Wasserman's bootstrap of a tree.

    Rows are resampled, and each resample has a covariance S* and a tree of its own::

        radius = the ``confidence`` quantile of max_ij |S* - S|_ij

    The K strongest vectors of each resample within that radius are matched in order and sign to
    those of all the rows, and the bands are their range. The resamples explore only part of the
    confidence set, so the bands have no guarantee of coverage.

    Parameters
    ----------
    X : (n, p), with p up to 10,000.
    n_components : K, from 1 to p. None is 3, or p if that is less.
    level : from 0 to p - 1. None takes that of `best_basis`.
    confidence : above 0 and at most 1.
    n_resamples : each costs about one `treelets`.
    similarity, covariance_weight, standardize : as for `treelets`.
    groups : (n,) labels. Rows with one label, such as a patient's visits, stay together in
        every resample.
    key : for the resamples. None is a fixed key.
    progress : whether to show a bar. None shows one on a terminal or in a notebook.

    Returns
    -------
    TreeletBootstrap, with ``vectors``, ``lower`` and ``upper`` (p, K), and ``co_clustering``.

    Notes
    -----
    The vectors, bands and radius are differentiable in X, with every discrete choice held fixed.

    Examples
    --------
    >>> sample = sdrjax.simulate.treelet_blocks(jax.random.key(0), example=2)
    >>> fit = sdrjax.treelet_bootstrap(sample.X, n_resamples=20)
    >>> print(np.asarray(fit.co_clustering[0]))
    [1. 1. 1. 1. 0. 0. 0. 0. 0. 0.]
    """
    check_count("n_resamples", n_resamples)
    data, names = read_rows(X, groups)
    if n_components is None:
        n_components = min(DEFAULT_COMPONENTS, data.widths[0])
    check_components(n_components, None, data.widths[0])
    options = similarity, covariance_weight, standardize
    recipe = read_recipe("treelet_bootstrap", data, *options, max_variables=MAX_VARIABLES)
    level = None if level is None else read_level(level, recipe.n_levels)
    confidence = read_option("confidence", confidence, data)
    plan, verdict = _plan(data, recipe, level, confidence, key, n_components, n_resamples)
    verdict.report(names)
    (n, p), n_trees = data.X.values.shape, n_resamples + 1
    n_steps = 1 if n_trees * p * (n + p) < QUICK_ENTRIES else n_trees
    trees = map_in_steps(
        lambda plan, numbers: _grow(plan, numbers, n_components),
        plan,
        n_trees,
        n_steps,
        unit="tree",
        progress=progress,
    )
    return dataclasses.replace(_bands(plan, *trees, verdict.status), names=names)


class _Plan(NamedTuple):
    """``weights`` (resamples + 1, n) start with the rows themselves, whose S is over ``unit``²."""

    X: Table
    recipe: Recipe
    level: Array
    confidence: Array
    weights: Array
    covariance: Array
    unit: Array


@compiled("n_components", "n_resamples")
def _plan(
    data: Data,
    recipe: Recipe,
    level: Array | None,
    confidence: Array,
    key: Array | None,
    n_components: int,
    n_resamples: int,
) -> tuple[_Plan, Verdict]:
    checks = [*data.checks(), *recipe_checks(recipe, level)]
    checks.append(check_probability("confidence", confidence))
    data, recipe, confidence = admit(checks, (data, recipe, confidence))
    data = group_rows(data)
    if level is None:
        level = choose_level(data, recipe, None, n_components, N_FOLDS).best
    n, order = len(data.X.values), jnp.argsort(row_order(data))
    whole = standardize(data.X, data.weights)
    unit = common_unit(deviations(whole, recipe.is_standardized))
    covariance = whole.rescaled(recipe.is_standardized, unit).gram()
    assert data.groups is not None
    draw = partial(draw_bootstrap_rows, groups=data.groups, order=order)
    keys = jax.random.split(read_key(key), n_resamples)
    counts = jax.vmap(lambda key: jnp.bincount(draw(key), length=n))(keys)
    weights = jnp.concatenate([whole.weights[None], counts.astype(unit.dtype) / n])
    return _Plan(data.X, recipe, level, confidence, weights, covariance, unit), judge(checks)


@compiled("n_components")
def _grow(plan: _Plan, numbers: Array, n_components: int) -> tuple[Array, Array, Array]:
    """Each resample's strongest vectors, its clusters, and its covariance's distance from S."""

    @jax.checkpoint
    def one_sample(weights: Array) -> tuple[Array, Array, Array]:
        design = standardize(plan.X, weights)
        tree = plan.recipe.from_rows(design)
        covariance = design.rescaled(plan.recipe.is_standardized, plan.unit).gram()
        vectors = strongest_vectors(tree, plan.level, n_components)[0]
        return vectors, tree.roots(plan.level), jnp.abs(covariance - plan.covariance).max()

    return map_differentiably(one_sample, plan.weights[numbers])


@compiled()
def _bands(
    plan: _Plan, vectors: Array, roots: Array, distances: Array, status: Array
) -> TreeletBootstrap:
    n_resamples = len(distances) - 1
    rank = jnp.ceil(plan.confidence * n_resamples - 1e-4).astype(jnp.int32)
    radius = jnp.sort(distances)[jnp.maximum(rank, 1)]
    aligned = map_differentiably(partial(align, reference=vectors[0]), vectors)
    kept = jnp.where((distances <= radius)[:, None, None], aligned, vectors[0])
    together = lax.scan(
        lambda total, labels: (total + (labels == labels[:, None]), None),
        jnp.zeros_like(plan.covariance),
        roots[1:],
    )[0]
    bands = vectors[0], kept.min(0), kept.max(0)
    estimates = plan.level, *bands, together / n_resamples, radius * plan.unit * plan.unit
    return TreeletBootstrap(*void_if_invalid(status, estimates), status)


def align(vectors: Array, reference: Array) -> Array:
    """The columns of ``vectors`` (p, K), in the order and signs that best match ``reference``."""
    overlaps = jnp.nan_to_num(matmul(reference.T, vectors))
    rows, columns = discrete(hungarian_algorithm)(-jnp.abs(overlaps))
    matches = jnp.zeros_like(columns).at[rows].set(columns)
    signs = jnp.where(overlaps[jnp.arange(len(matches)), matches] < 0, -1, 1)
    return vectors[:, matches] * signs
