"""The main estimator: sparse directions by penalised least squares, refined through the link."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.checks import admit, check_given
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_data, read_tunable
from sdrjax._core.linalg import matmul
from sdrjax._core.moments import Design
from sdrjax._core.options import check_count
from sdrjax._core.outliers import discount_outliers
from sdrjax._core.programs import compiled
from sdrjax._core.records import choose, differentiate_as, take
from sdrjax._core.replicates import group_rows
from sdrjax._core.schedule import discrete
from sdrjax._core.status import Verdict, empty_fit_check, judge, missing_check
from sdrjax._core.tuning import FoldScores
from sdrjax._regression.problem import convergence_check
from sdrjax._solvers.derivative import with_derivative
from sdrjax._subspace.fit import MAX_REFINED_DIRECTIONS, SubspaceFit, subspace_fit, whiten_folds
from sdrjax._subspace.indices import fitted_directions
from sdrjax._subspace.moves import as_response
from sdrjax._subspace.refinement import Refined, refinable_depth, second_stage
from sdrjax._subspace.scoring import Scoring, learn_scoring
from sdrjax._subspace.search import Choice, Plan, search
from sdrjax._subspace.size import Size, read_size
from sdrjax._subspace.spans import same_eigenvectors, with_rows

# Cells are clipped above this size; see `outliers`.
MAX_CELL_SIZE = 30


def sparse_sdr(
    X: Any,
    y: Any,
    *,
    n_directions: int | None = None,
    penalty: Any = None,
    ridge: Any = None,
    refine: bool | None = None,
    max_directions: int | None = None,
    standardize: bool = True,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
) -> SubspaceFit:
    """Find the few variables, and the few directions among them, that explain y.

    Estimates a row-sparse B such that y depends on x only through B'x, in two stages. With Z the
    standardised columns, and T the functions of y that a pilot fit predicts best, the linear stage
    selects variables by::

        min_B  |T - Z B|_F^2 / (2 n) + penalty * sum_j (|B_j| + g |B_j|^2 / 2)

    and refits a basis F of y on them with a ``ridge``, which also sets g. The second stage fits F
    by a polynomial f of the scores, choosing variables stepwise for::

        min_{B, f}  log det cov(F - f(Z B))

    and tries further directions from the squares and products of variables. So it sees links that
    are symmetric, such as y = x1 x2. Each of its moves is kept only if held-out rows favour it.

    The pieces are the inverse regression of Li, the optimal scoring of Hastie, Tibshirani and Buja,
    the group-lasso refinement of Tan, Shi and Yu, and the projection pursuit of Friedman and
    Stuetzle; this combination is our own.

    Parameters
    ----------
    X : (n, p) array, nested list or data frame; p may far exceed n.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    penalty, ridge : at least 0. None chooses them by cross-validation.
    refine : whether to run the second stage. None runs it unless ``penalty`` is given.
    max_directions : the most that may be chosen; the second stage finds at most 4. By default 4,
        or one less than the number of classes if that is more or if ``refine`` is off.
    standardize : if False, the penalty applies to coefficients in X's own units.
    n_folds : at least 2; with fewer rows than folds, each row is a fold.
    groups : (n,) labels. Rows with one label, such as a patient's visits, share a fold. None
        groups the duplicates and technical replicates that it detects.
    key : shuffles the folds. None gives one fixed split.
    n_classes : declares y to be the integer codes 0, ..., n_classes - 1.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d), ``dimension``, ``support``, ``transform`` and
    ``predict``.

    Notes
    -----
    A cross-validated fit discounts gross values of X and y, and its summary names them.
    Differentiable in X, a numeric y, ``penalty`` and ``ridge``; the support, the ranks of y and all
    tuned choices are held fixed.

    Examples
    --------
    >>> sample = sdrjax.simulate.seas(jax.random.key(0), model="M3a", n=200, p=1000)
    >>> fit = sdrjax.sparse_sdr(sample.X, sample.y)
    >>> int(fit.dimension), bool(fit.support[sample.support].all())
    (2, True)
    >>> fit.trim().transform(sample.X).shape
    (200, 2)
    >>> product = sdrjax.sparse_sdr(sample.X, sample.X[:, 30] * sample.X[:, 70])
    >>> print(product.dimension, np.flatnonzero(product.support))
    2 [30 70]
    """
    check_count("n_folds", n_folds, minimum=2)
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    refine = penalty is None if refine is None else refine
    if refine and max_directions is None and data.n_classes is not None:
        # Through a link, classes can have more directions than the linear stage allows.
        max_directions = max(data.n_classes - 1, MAX_REFINED_DIRECTIONS)
    size = read_size(data, n_directions, max_directions)
    refined_depth = refinable_depth(data, size) if refine else 0
    if size.is_exact and penalty is not None and ridge is not None and not refined_depth:
        n_folds = 0
    plan = Plan(size.depth, size.is_exact, bool(standardize), n_folds, refined_depth)
    could_grow = size.width == refined_depth < min(data.widths[0], MAX_REFINED_DIRECTIONS)
    is_capped = size.is_capped or (could_grow and not size.is_exact)
    size = size._replace(depth=max(size.depth, refined_depth))
    penalty = read_tunable("penalty", penalty, data)
    ridge = read_tunable("ridge", ridge, data)
    data = data.padded() if n_folds else data
    fit, verdict = _sparse_sdr(data, penalty, ridge, key, plan, size)
    verdict.report(names)
    return dataclasses.replace(fit, names=names, _is_capped=is_capped)


@compiled("plan", "size")
def _sparse_sdr(
    data: Data,
    penalty: Array | None,
    ridge: Array | None,
    key: Array | None,
    plan: Plan,
    size: Size,
) -> tuple[SubspaceFit, Verdict]:
    checks = [*data.checks(), *size.checks(data), *check_given(penalty=penalty, ridge=ridge)]
    raw_data, penalty, ridge = admit(checks, (data, penalty, ridge))
    data, outliers, folds = raw_data, None, None
    if plan.n_folds:
        data, outliers = discount_outliers(data, max_size=MAX_CELL_SIZE)
        data = group_rows(data)
    choice, refined, designs, fold_coef = discrete(partial(_both_stages, plan=plan))(
        data, penalty, ridge, key
    )
    level = choice.tuning.penalties[choice.tuning.best] if penalty is None else penalty
    ridge = choice.ridge if ridge is None else ridge
    scoring = learn_scoring(data, data.weights, plan.depth, plan.standardize)
    scoring = differentiate_as(scoring.with_values(None), choice.scoring)
    scoring = scoring.with_values(data.X.values)
    coef, dimension = _directions(scoring, choice, level, ridge), choice.dimension
    r2, is_refined = choice.held_out_r2, jnp.array(False)
    if refined is not None:
        indices, linear = refined.indices, with_rows(coef, plan.refined_depth)
        dimension, is_refined = indices.dimension, indices.dimension > indices.n_held
        fitted = fitted_directions(indices, scoring.design, as_response(scoring), linear)
        resize = partial(with_rows, count=size.depth)
        coef, r2, fold_coef = choose(
            is_refined,
            (
                resize(fitted),
                resize(refined.held_out_r2),
                jax.vmap(resize)(refined.fold_directions),
            ),
            (resize(coef), resize(r2), jax.vmap(resize)(fold_coef)),
        )

    checks.append(convergence_check(choice.selection))
    if penalty is not None:
        checks.append(empty_fit_check(penalty, jnp.append(choice.selection.coef, is_refined)))
    if plan.is_exact:
        checks.append(missing_check("n_directions", coef, allow_none=True))
    verdict = judge(checks)
    choices: dict[str, Any] = {"penalty": level, "ridge": ridge, "refined": is_refined}
    choices["_outliers"] = outliers
    if plan.n_folds:
        choices |= {"held_out_r2": size.keep(r2, dimension), "tuning": choice.tuning}
        scores, raw_scores = (_score_folds(rows, designs, fold_coef) for rows in (data, raw_data))
        folds = whiten_folds(FoldScores(designs.weights, scores), raw_scores)
    coef = size.keep(coef, dimension)
    return subspace_fit(raw_data, scoring.design, coef, verdict.status, folds, **choices), verdict


def _score_folds(data: Data, designs: Design, coef: Array) -> Array:
    """The uncentred scores (folds, d, n) of each fold's directions (folds, d, p)."""
    columns = (coef * designs.inverse_scale[:, None]).reshape(-1, coef.shape[-1]).T
    return matmul(jax.lax.stop_gradient(data.X.values), columns).T.reshape(*coef.shape[:2], -1)


def _both_stages(
    data: Data, penalty: Array | None, ridge: Array | None, key: Array | None, plan: Plan
) -> tuple[Choice, Refined | None, Design, Array]:
    """What each stage found; and the folds' designs and linear directions."""
    choice, folds = search(data, penalty, ridge, key, plan)
    refined = None
    if plan.refined_depth:
        refined = second_stage(
            data.X.values, folds, choice.dimension, plan.refined_depth, plan.is_exact
        )
    return choice, refined, *take((folds.scoring.design, folds.directions), slice(-1))


def _directions(scoring: Scoring, choice: Choice, level: Array, ridge: Array) -> Array:
    """The linear stage's directions (depth, p), with the derivative of its four steps."""
    functions = same_eigenvectors(scoring.optimal_scores(), choice.functions)
    target, terms = scoring.target(functions), scoring.selection_penalty(level[None], ridge)
    selected, _ = with_derivative(scoring.design, target, terms, choice.selection)
    refit = scoring.directions(selected, terms, ridge[None])
    return same_eigenvectors(refit.expand((0, 0), selected.shape[-1]), choice.directions)
