"""Dimension reduction by sparse CCA between X and a B-spline basis of the response."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._cca.ipls import Plan, fit_pairs
from sdrjax._cca.options import DEFAULT_MAX_STEPS, Controls, read_controls, read_relax
from sdrjax._cca.search import BOTH_VIEWS
from sdrjax._cca.views import Views, join
from sdrjax._core.checks import admit
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_data
from sdrjax._core.linalg import orthonormalize
from sdrjax._core.moments import Design, standardize
from sdrjax._core.options import check_count
from sdrjax._core.outliers import discount_outliers
from sdrjax._core.programs import compiled
from sdrjax._core.replicates import group_rows
from sdrjax._core.status import Verdict, judge, missing_check
from sdrjax._subspace.fit import SubspaceFit, direction_cost, subspace_fit, whiten_folds
from sdrjax._subspace.size import Size, read_size
from sdrjax._subspace.splines import SplineBasis, read_basis


def spline_sdr(
    X: Any,
    y: Any,
    *,
    n_directions: int | None = None,
    penalty: Any = None,
    order: int = 3,
    n_knots: int = 4,
    relax: bool | None = None,
    max_directions: int | None = None,
    standardize: bool = True,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
    tol: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> SubspaceFit:
    """Zhang's sparse dimension reduction, for one response, several, or far more than rows.

    With F a B-spline basis of each column of y, the directions are the b of `sparse_cca`::

        max_{b, a}  cov(X b, F a) - penalty_x |b|_1 - penalty_y |a|_1,   var(X b) = var(F a) = 1

    with each pair deflated by those before it. With ``order=1`` and no penalty this is sliced
    inverse regression on ``n_knots + 1`` slices.

    Parameters
    ----------
    X : (n, p); p may far exceed n.
    y : (n,) or (n, q) numbers, where q too may exceed n; or (n,) class labels.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    penalty : a number or an (x, y) pair, at least 0; None tunes it. With one response only a
        pair penalises its basis.
    order, n_knots : one more than the splines' degree, and how many knots stand at evenly spaced
        quantiles of each response. Classes use their indicators instead.
    max_directions, n_classes : as for `sparse_sdr`.
    relax, standardize, n_folds, groups, key, tol, max_steps : as for `sparse_cca`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d), and the responses in use as ``y_support`` (q,).

    Notes
    -----
    It misses a direction in which y is symmetric. Differentiable in X, a numeric y and
    ``penalty``; the supports, the ranks of y and all tuned choices are held fixed.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X, y = rng.normal(size=(200, 300)), rng.normal(size=(200, 300))
    >>> y[:, 7] = np.exp(X[:, 3] - X[:, 5] + 0.3 * y[:, 7])
    >>> fit = sdrjax.spline_sdr(X, y)
    >>> print(fit.dimension, np.flatnonzero(fit.support), np.flatnonzero(fit.y_support))
    1 [3 5] [7]
    """
    check_count("n_folds", n_folds, minimum=2)
    basis = read_basis(order, n_knots)
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    p, q = data.widths
    size = read_size(data, n_directions, max_directions, q * basis.per_response(data))
    controls = read_controls(data, "penalty", penalty, tol, max_steps, key, alone=(1, q > 1))
    plan = Plan(
        size.depth,
        read_relax(relax, penalty),
        0 if size.is_exact and penalty is not None else n_folds,
        BOTH_VIEWS if q > 1 else ((1, 0),),
        None if size.is_exact else direction_cost(p * q),
        basis.per_response(data) if q > 1 else 1,
    )
    data = data.padded() if plan.n_folds else data
    fit, verdict = _spline_sdr(data, controls, basis, plan, size, bool(standardize))
    verdict.report(names)
    return dataclasses.replace(fit, names=names, _is_capped=size.is_capped)


@compiled("plan", "size", "is_standardized")
def _spline_sdr(
    data: Data,
    controls: Controls,
    basis: SplineBasis,
    plan: Plan,
    size: Size,
    is_standardized: bool,
) -> tuple[SubspaceFit, Verdict]:
    p, q = data.widths
    # Ties leave one response fewer functions than it was given, so only several are counted.
    widths = p, q * basis.per_response(data) * (q > 1)
    checks = [
        *data.checks(),
        *size.checks(data),
        *controls.penalty_checks(data.n_rows, widths),
    ]
    raw_data, controls = admit(checks, (data, controls))
    data, outliers = discount_outliers(raw_data) if controls.setting is None else (raw_data, None)
    data = group_rows(data) if plan.n_folds else data
    views, found = fit_pairs(partial(_learn, basis, is_standardized), data, controls, plan)

    # Two pairs can share their X side, which is then only one direction.
    is_new = orthonormalize(jax.lax.stop_gradient(found.scores[0]), views.weights, 1e-2).any(1)
    is_kept = is_new & (jnp.arange(size.depth) < found.dimension)
    order = jnp.argsort(jnp.where(is_kept, -views.correlations(found.scores), jnp.inf))
    coef, y_coef = (size.keep(side[order], is_kept.sum()) for side in views.split(found.coef))
    r2 = found.held_out_correlations
    if r2 is not None:
        r2 = size.keep(jnp.maximum(r2[order], 0) ** 2, is_kept.sum())
    checks += found.checks(controls)
    if size.is_exact:
        checks.append(missing_check("n_directions", coef, allow_none=controls.setting is not None))
    verdict = judge(checks)
    choices = {
        "penalty": found.penalty if q > 1 else found.penalty[0],
        "relaxed": found.relaxed,
        "held_out_r2": r2,
        "tuning": found.tuning,
        "_outliers": outliers,
        "y_support": y_coef.reshape(size.width, q, -1).any((0, 2)),
    }
    folds = found.folds and whiten_folds(found.folds._replace(scores=found.folds.scores[:, order]))
    return subspace_fit(raw_data, views.x, coef, verdict.status, folds, **choices), verdict


def _learn(basis: SplineBasis, is_standardized: bool, data: Data, weights: Array) -> Views:
    x, functions = standardize(data.X, weights), basis.functions(data, weights)
    functions = functions.reshape(-1, len(weights))
    is_present = functions.any(1).astype(weights.dtype)
    y = Design(functions.T, weights, jnp.zeros_like(is_present), is_present)
    scale = x.penalty_scale(is_standardized)
    return Views(x, y, join(scale, is_present))
