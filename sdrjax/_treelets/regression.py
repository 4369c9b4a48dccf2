"""The lasso on treelet coordinates: those of every level at once, or of one."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.checks import admit, check_given
from sdrjax._core.inputs import read_data, read_tunable
from sdrjax._core.linalg import divide, epsilon, root
from sdrjax._core.moments import Design, common_unit, deviations, standardize
from sdrjax._core.options import check_choice, check_count
from sdrjax._core.programs import compiled
from sdrjax._core.records import record, take
from sdrjax._core.schedule import discrete
from sdrjax._core.status import Verdict, judge, void_if_invalid
from sdrjax._core.tables import Table, centred_table
from sdrjax._core.tuning import fold_weights
from sdrjax._regression.fits import LassoFit
from sdrjax._regression.problem import Problem, read_problem
from sdrjax._regression.search import Search, fit_lasso, tune
from sdrjax._solvers.losses import LossFunction
from sdrjax._solvers.solve import DEFAULT_MAX_STEPS
from sdrjax._treelets.fit import Treelets, present
from sdrjax._treelets.options import read_level, read_recipe, recipe_checks
from sdrjax._treelets.tree import Recipe, Tree

N_LEVELS_TRIED = 8


@record
class TreeletRegression(LassoFit):
    """A `LassoFit` whose terms are treelet vectors; ``coef`` is their sum, in X's units.

    Attributes
    ----------
    n_terms : the number of vectors in use. ``support`` marks the columns that they touch.
    level : as given or tuned; None for the union of all levels.
    tree : the `Treelets` of all the rows.
    """

    _: dataclasses.KW_ONLY
    n_terms: Array
    level: Array | None
    tree: Treelets

    def _describe(self) -> tuple[str, dict[str, str]]:
        title, lines = super()._describe()
        source = "from all levels" if self.level is None else f"at level {self.level}"
        return title, {"vectors": f"{self.n_terms} {source}", **lines}


def treelet_regression(
    X: Any,
    y: Any,
    *,
    dictionary: str = "union",
    level: Any = None,
    penalty: Any = None,
    loss: str | LossFunction | None = None,
    similarity: str = "absolute",
    covariance_weight: Any = None,
    standardize: bool = False,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
    tol: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> TreeletRegression:
    """Regression on a few treelet vectors: Lee, Nadler and Wasserman's, or Bickel and Ritov's.

    The tree is grown without y. With f the scores of a dictionary of its vectors::

        minimise  mean_i loss(a + f_i b, y_i) + penalty * |b|_1

    Columns and sums are standardised. A difference is divided by the deviation that it would
    have if its two parts were uncorrelated. Each fold of the cross-validation grows its own tree.

    Parameters
    ----------
    X : (n, p), with p up to 30,000.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    dictionary : ``"union"``, the 3 p - 2 vectors of all levels, as Bickel and Ritov suggest; or
        ``"level"``, the p vectors of one level.
    level : for ``dictionary="level"``, from 0 to p - 1. None tunes it among eight, which leave
        from p clusters to 1 in equal ratios.
    penalty : at least 0. None tunes it.
    similarity, covariance_weight, standardize : for the tree, as in `treelets`.
    loss, n_folds, groups, key, n_classes, tol, max_steps : as for `lasso`.

    Returns
    -------
    TreeletRegression, with ``coef`` (p,) or (p, q) in X's units, ``intercept`` and ``predict``.

    Notes
    -----
    Differentiable in X, y and ``penalty``; the merges, the vectors in use and whatever was tuned
    are held fixed.

    Examples
    --------
    >>> sample = sdrjax.simulate.treelet_blocks(jax.random.key(0), example=2)
    >>> fit = sdrjax.treelet_regression(sample.X, sample.factors[:, 0], penalty=1)
    >>> print(np.asarray(fit.coef).round(1) + 0)
    [0.2 0.2 0.2 0.2 0.  0.  0.  0.  0.  0. ]
    """
    check_choice("dictionary", dictionary, ("union", "level"))
    check_count("n_folds", n_folds, minimum=2)
    if dictionary == "union" and level is not None:
        raise ValueError("The union has every level. With a level, pass dictionary='level'.")
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    recipe = read_recipe("treelet_regression", data, similarity, covariance_weight, standardize)
    data = data.padded() if penalty is None else data
    problem = read_problem(data, loss, 0.0, None, False, tol, max_steps)
    levels: Any = None
    if level is not None:
        levels = read_level(level, recipe.n_levels)[None]
    elif dictionary == "level":
        p = data.widths[0]
        levels = np.unique(p - np.geomspace(1, p, N_LEVELS_TRIED).round().astype(np.int32))
    penalty = read_tunable("penalty", penalty, data)
    fit, verdict = _treelet_regression(problem, recipe, levels, penalty, key, n_folds)
    verdict.report(names)
    return dataclasses.replace(fit, tree=dataclasses.replace(fit.tree, names=names), names=names)


@compiled("n_folds")
def _treelet_regression(
    problem: Problem,
    recipe: Recipe,
    levels: Array | None,
    penalty: Array | None,
    key: Array | None,
    n_folds: int,
) -> tuple[TreeletRegression, Verdict]:
    checks = problem.checks() + recipe_checks(recipe, None if levels is None else levels[0])
    checks += check_given(penalty=penalty)
    problem, recipe, penalty = admit(checks, (problem, recipe, penalty))
    design = standardize(problem.data.X, problem.data.weights)
    tree, searched = recipe.from_rows(design), None
    level = None if levels is None else levels[0]
    if penalty is None or (levels is not None and len(levels) > 1):
        search = discrete(lambda *arguments: _search(n_folds, *arguments))
        level, searched = search(problem, recipe, levels, penalty, key)
    found = fit_lasso(problem.on(_scores(tree, recipe, design, level)), penalty, searched)
    verdict = judge(checks + found.checks)

    # The scores are linear in the standardised columns, so the transpose gathers the weights.
    weights, intercept = found.estimate
    sd = deviations(design, recipe.is_standardized)
    columns = jnp.zeros((len(sd), weights.shape[1]), sd.dtype)
    gather = jax.vjp(lambda rows: _coordinates(tree, rows, level), columns)[1]
    coef = gather((weights[0] * found.design.inverse_scale).T)[0].T * (sd / common_unit(sd))
    support = jnp.any(coef != 0, 0)
    coef, intercept, model = problem.in_user_units(design, (coef[None], intercept), verdict.status)
    diagnostics = found.penalty, found.tuning, found.solution.gap[0], found.solution.n_steps[0]
    estimates = void_if_invalid(verdict.status, (coef[0], intercept[0], support, *diagnostics))
    n_terms, level = void_if_invalid(verdict.status, (jnp.any(weights != 0, 1).sum(), level))
    result = present(tree, recipe, problem.data, design, verdict.status)
    fit = TreeletRegression(
        *estimates, verdict.status, model, n_terms=n_terms, level=level, tree=result
    )
    return fit, verdict


def _coordinates(tree: Tree, rows: Array, level: Array | None) -> Array:
    """The scores (terms, m) of ``rows`` (p, m), each over its `_sizes`."""
    nodes = slice(None) if level is None else tree.nodes(level)
    scores = tree.expand(rows) if level is None else tree.rotate(rows, level)
    return scores * divide(1.0, _sizes(tree))[nodes, None]


def _sizes(tree: Tree) -> Array:
    """Each node's deviation; for a difference, what that would be if nothing cancelled.

    Standardised, the small difference of two near-copies would be as cheap as a real variable.
    """
    unit = common_unit(tree.sd)
    major, minor = (tree.merges.deviations / unit).T
    mixed = 2 * (tree.merges.rotations[:, 0] * tree.merges.rotations[:, 1]) ** 2
    uncancelled = root(mixed * major**2 + (1 - mixed) * minor**2)
    return jnp.append(tree.sd / unit, jnp.stack([major, uncancelled], 1))


def _scores(tree: Tree, recipe: Recipe, design: Design, level: Array | None) -> Table:
    """The dictionary's scores on all rows."""
    rows = design.rescaled(recipe.is_standardized, common_unit(tree.sd)).standardized().T
    scores = _coordinates(tree, rows, level).T
    ones = jnp.ones_like(scores[0])
    # Of two variables that are in proportion, the difference is only rounding error.
    return centred_table(scores, ones, math.sqrt(8 * epsilon(rows)) * ones)


def _search(
    n_folds: int,
    problem: Problem,
    recipe: Recipe,
    levels: Array | None,
    penalty: Array | None,
    key: Array | None,
) -> tuple[Array | None, Search]:
    """The level of least held-out loss, and the lasso's search there."""
    X = problem.data.X
    weights = fold_weights(problem.data, n_folds, key)

    def grow(weights: Array) -> tuple[Tree, Design]:
        design = standardize(X, weights)
        return recipe.from_rows(design), design.with_values(None)

    folds = lax.map(grow, weights)

    def at(level: Array | None) -> Search:
        tables = lax.map(
            lambda fold: _scores(fold[0], recipe, fold[1].with_values(X.values), level), folds
        )
        return tune(problem, weights, tables, penalty)

    if levels is None:
        return None, at(None)
    searches = lax.map(at, levels)
    best = jnp.argmin(searches.tuning.loss.min(1))
    return levels[best], take(searches, best)
