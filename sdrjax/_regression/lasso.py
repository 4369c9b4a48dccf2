"""The lasso at one penalty, given or cross-validated."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from sdrjax._core.checks import admit, check_given
from sdrjax._core.containers import match_entries
from sdrjax._core.inputs import read_data, read_tunable
from sdrjax._core.options import check_count
from sdrjax._core.programs import compiled
from sdrjax._core.status import Verdict, judge, void_if_invalid
from sdrjax._regression.fits import LassoFit
from sdrjax._regression.problem import Problem, read_problem
from sdrjax._regression.search import fit_lasso, search_penalty
from sdrjax._solvers.losses import LossFunction
from sdrjax._solvers.solve import DEFAULT_MAX_STEPS


def lasso(
    X: Any,
    y: Any,
    *,
    penalty: Any = None,
    ridge: Any = 0.0,
    penalty_weights: Any = None,
    loss: str | LossFunction | None = None,
    standardize: bool = True,
    n_folds: int = 10,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
    tol: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> LassoFit:
    """The lasso (Tibshirani), elastic net (Zou, Hastie) and group lasso (Yuan, Lin).

    With Z the standardised columns of X, and b_j the coefficients of variable j, minimises::

        mean_i loss(a + z_i b, y_i) + penalty * sum_j w_j |b_j| + ridge / 2 * sum_j |b_j|^2

    The squared loss is (y - fitted)^2 / 2, so penalties are on glmnet's scale. For a matrix
    y, ``|b_j|`` is the Euclidean norm across responses, which then share their variables.

    Parameters
    ----------
    X : (n, p) array, nested list or data frame.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    penalty : at least 0. None takes the penalty of least cross-validated loss.
    ridge : at least 0.
    penalty_weights : (p,), the w_j, used as given. 0 leaves a variable unpenalized and infinity
        excludes it. A dict or a labelled Series is matched to the columns by name.
    loss : ``"squared"``, ``"huber"``, ``"logistic"``, ``"multinomial"``, or a smooth convex JAX
        function of one fitted value and one response. Huber's threshold is the median absolute
        deviation of y. None means squared for numbers, logistic for two classes, and multinomial
        for more.
    standardize : if False, the penalties apply to coefficients in X's own units.
    n_folds : at least 2; with fewer rows than folds, each row is a fold.
    groups : (n,) labels. Rows with one label, such as a patient's visits, share a fold. None
        groups the duplicates and technical replicates that it detects.
    key : shuffles the folds. None gives one fixed split.
    n_classes : declares y to be the integer codes 0, ..., n_classes - 1.
    tol : the duality gap to reach, over the null objective; for a user's loss, the KKT residual.
        None means 1e-5 in float32 and 1e-8 in float64.
    max_steps : the proximal-gradient steps allowed for one solve.

    Returns
    -------
    LassoFit, with ``coef`` (p,) or (p, q), ``intercept``, ``penalty`` and ``predict``.

    Notes
    -----
    A tuned fit excludes up to three rows for a gross value in X, and in y; its summary names them.
    Differentiable in X, y, ``penalty``, ``ridge`` and ``penalty_weights``, except where a
    variable enters or leaves. A tuned penalty is held fixed.

    Examples
    --------
    >>> X = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    >>> y = 3 * X[:, 0] + X[:, 1]
    >>> print(sdrjax.lasso(X, y, penalty=2).coef.round(3))
    [1. 0. 0.]
    >>> print(jax.grad(lambda penalty: sdrjax.lasso(X, y, penalty=penalty).coef[0])(2.0).round(3))
    -1.0
    """
    check_count("n_folds", n_folds, minimum=2)
    data, names = read_data(X, y, n_classes, ranked=penalty is None, groups=groups)
    data = data.padded() if penalty is None else data
    penalty_weights = match_entries("penalty_weights", penalty_weights, names.variables)
    problem = read_problem(data, loss, ridge, penalty_weights, standardize, tol, max_steps)
    penalty = read_tunable("penalty", penalty, data)
    fit, verdict = _lasso(problem, penalty, key, n_folds)
    return verdict.deliver(fit, names)


@compiled("n_folds")
def _lasso(
    problem: Problem, penalty: Array | None, key: Array | None, n_folds: int
) -> tuple[LassoFit, Verdict]:
    checks = problem.checks() + check_given(penalty=penalty)
    problem, penalty = admit(checks, (problem, penalty))
    search = outliers = None
    if penalty is None:
        problem, outliers = problem.exclude_outliers()
        search = search_penalty(problem, key, n_folds)
    found = fit_lasso(problem, penalty, search)
    verdict = judge(checks + found.checks)
    coef, intercept, model = problem.in_user_units(found.design, found.estimate, verdict.status)
    support = jnp.any(found.estimate[0] != 0, (0, 1))
    diagnostics = found.penalty, found.tuning, found.solution.gap[0], found.solution.n_steps[0]
    estimates = void_if_invalid(verdict.status, (coef[0], intercept[0], support, *diagnostics))
    return LassoFit(*estimates, verdict.status, model, _outliers=outliers), verdict
