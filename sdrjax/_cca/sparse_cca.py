"""Sparse canonical correlation analysis by iterative penalised least squares."""

from functools import partial
from typing import Any

from jax import Array

from sdrjax._cca.fit import CCAFit, cca_fit
from sdrjax._cca.ipls import Plan, fit_pairs
from sdrjax._cca.options import (
    DEFAULT_MAX_STEPS,
    Controls,
    check_n_pairs,
    read_controls,
    read_relax,
)
from sdrjax._cca.search import BOTH_VIEWS
from sdrjax._cca.views import discount_views, learn_views
from sdrjax._core.checks import admit
from sdrjax._core.data import Data
from sdrjax._core.inputs import read_views
from sdrjax._core.options import check_count
from sdrjax._core.programs import compiled
from sdrjax._core.status import Check, Verdict, judge, missing_check


def sparse_cca(
    X: Any,
    Y: Any,
    *,
    n_pairs: int = 1,
    penalty: Any = None,
    relax: bool | None = None,
    standardize: bool = True,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    tol: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> CCAFit:
    """Find the few variables in each of two views whose combinations are most correlated.

    This is Mai and Zhang's iterative penalised least squares. On standardised columns, with
    the earlier pairs in B and A, and R = A' Syx B, pair k solves::

        max_{b, a}  a' (Syx - Sy A R B' Sx) b - penalty_x |b|_1 - penalty_y |a|_1
        subject to  b' Sx b = a' Sy a = 1

    It alternates two lassos, each of one view's deflated scores on the other view.

    Parameters
    ----------
    X, Y : (n, p) and (n, q) arrays, nested lists or data frames; p and q may far exceed n.
    n_pairs : at most p, q and n - 1.
    penalty : a number or an (x, y) pair, at least 0. None tunes both on held-out correlation.
    relax : whether to refit with most of the penalty lifted from the variables that it chose.
        None means no for a given penalty, and lets cross-validation decide for a tuned one.
    standardize : if False, the penalties apply to weights in the columns' own units.
    n_folds : at least 2; with fewer rows than folds, each row is a fold.
    groups : (n,) labels. Rows with one label, such as a patient's visits, share a fold. None
        groups the duplicates and technical replicates that it detects.
    key : shuffles the folds. None gives one fixed split.
    tol : the largest violation to leave in any lasso's optimality conditions. None means 1e-5
        in float32 and 1e-8 in float64.
    max_steps : how many sweeps to allow. A sweep solves each lasso once.

    Returns
    -------
    CCAFit, with ``x_directions`` (p, n_pairs), ``y_directions`` (q, n_pairs), ``correlations``,
    ``held_out_correlations`` and ``transform``. Each training score has unit variance.

    Notes
    -----
    A tuned fit discounts gross values of X and Y, and its summary names them.
    Differentiable in X, Y and ``penalty``; the supports and all tuned choices are held fixed.

    Examples
    --------
    >>> sample = sdrjax.simulate.mai_zhang(jax.random.key(0), model="M1", n=500, p=600)
    >>> fit = sdrjax.sparse_cca(sample.X, sample.Y, n_pairs=2)
    >>> print(np.flatnonzero(fit.x_support), np.asarray(fit.held_out_correlations).round(1))
    [ 0  5 10 15 20] [0.9 0.8]
    """
    check_count("n_folds", n_folds, minimum=2)
    data, names = read_views(X, Y, groups)
    check_n_pairs(n_pairs, data)
    controls = read_controls(data, "penalty", penalty, tol, max_steps, key)
    plan = pair_plan(n_pairs, penalty, relax, n_folds)
    data = data.padded() if plan.n_folds else data
    fit, verdict = _sparse_cca(data, controls, plan, bool(standardize))
    return verdict.deliver(fit, names)


def pair_plan(n_pairs: int, penalty: Any, relax: bool | None, n_folds: int) -> Plan:
    """Cross-validate only if the penalty is to be tuned."""
    return Plan(n_pairs, read_relax(relax, penalty), n_folds if penalty is None else 0, BOTH_VIEWS)


@compiled("plan", "is_standardized")
def _sparse_cca(
    data: Data, controls: Controls, plan: Plan, is_standardized: bool
) -> tuple[CCAFit, Verdict]:
    checks = [*data.checks(), *controls.penalty_checks(data.n_rows, data.widths)]
    return fit_sparse_cca(*admit(checks, (data, controls)), plan, is_standardized, checks)


def fit_sparse_cca(
    data: Data, controls: Controls, plan: Plan, is_standardized: bool, checks: list[Check]
) -> tuple[CCAFit, Verdict]:
    """`sparse_cca` on data that has been admitted by these ``checks``."""
    outliers = raw_data = None
    if controls.setting is None:
        raw_data, (data, outliers) = data, discount_views(data)
    learn = partial(learn_views, is_standardized=is_standardized)
    views, found = fit_pairs(learn, data, controls, plan, raw_data)
    missing = missing_check("n_pairs", found.coef[0], allow_none=controls.setting is not None)
    verdict = judge([*checks, *found.checks(controls), missing])
    choices = {
        name: getattr(found, name)
        for name in ("held_out_correlations", "tuning", "penalty", "relaxed")
    }
    choices["_outliers"] = outliers
    return cca_fit(data, views, found.coef, found.scores, verdict.status, **choices), verdict
