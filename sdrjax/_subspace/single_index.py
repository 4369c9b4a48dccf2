"""One direction, by regression under a convex loss."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from sdrjax._core.checks import admit, check_nonnegative
from sdrjax._core.inputs import read_data, read_tunable
from sdrjax._core.options import check_count
from sdrjax._core.programs import compiled
from sdrjax._core.status import Check, Verdict, judge
from sdrjax._regression.problem import Problem, read_problem
from sdrjax._regression.search import fit_lasso, search_penalty
from sdrjax._solvers.losses import LossFunction
from sdrjax._solvers.solve import DEFAULT_MAX_STEPS
from sdrjax._subspace.fit import SubspaceFit, direction_cost, subspace_fit, whiten_folds


def single_index(
    X: Any,
    y: Any,
    *,
    loss: str | LossFunction = "squared",
    penalty: Any = None,
    rank_transform: bool = False,
    standardize: bool = True,
    n_folds: int = 10,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
    tol: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> SubspaceFit:
    """The direction b of a model y = g(b'x, noise), whatever the link g.

    Li and Duan showed that regression under a convex loss finds b up to scale when E[x | b'x]
    is linear, as for Gaussian x. Neykov, Liu and Cai added the lasso. With Z the standardised
    columns, the direction is the b of::

        min_{a, b}  mean_i loss(a + z_i b, y_i) + penalty * |b|_1

    Parameters
    ----------
    X : (n, p)
    y : (n,) numbers, or labels of two classes.
    loss : ``"squared"``, ``"huber"``, ``"logistic"`` or a function, as for `lasso`.
    penalty : at least 0, where 0 needs n > p. None chooses it by cross-validation, and gives
        dimension 0 unless the best penalty clearly beats a constant.
    rank_transform : regress (rank(y) - 1/2) / n in place of y, which no monotone distortion or
        outlier can move. ``predict`` stays in y's own units.
    standardize, n_folds, groups, key, n_classes, tol, max_steps : as for `lasso`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, 1).

    Notes
    -----
    The scale of b can be zero, as for y = x^2 with x centred; then nothing is found.
    Differentiable in X, a numeric y and ``penalty``; ranks and a tuned penalty are held fixed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> y = np.exp(2 * X[:, 0] - X[:, 1])
    >>> fit = sdrjax.single_index(X, y, penalty=0, rank_transform=True)
    >>> print(round(float(fit.directions[0, 0] / fit.directions[1, 0])))
    -2
    """
    check_count("n_folds", n_folds, minimum=2)
    data, names = read_data(
        X, y, n_classes, ranked=penalty is None or rank_transform, groups=groups
    )
    if data.y.values.shape[1] > 1 or (data.n_classes or 2) > 2:
        raise ValueError("y must be one numeric column or two classes. For more, use sparse_sdr.")
    data = data.padded() if penalty is None else data
    problem = read_problem(data, loss, 0.0, None, standardize, tol, max_steps)
    problem = dataclasses.replace(problem, on_ranks=bool(rank_transform))
    penalty = read_tunable("penalty", penalty, data)
    fit, verdict = _single_index(problem, penalty, key, n_folds)
    return verdict.deliver(fit, names)


@compiled("n_folds")
def _single_index(
    problem: Problem, penalty: Array | None, key: Array | None, n_folds: int
) -> tuple[SubspaceFit, Verdict]:
    n, p = problem.data.X.values.shape
    checks = problem.checks()
    if penalty is not None:
        message = (
            f"penalty=0 needs more rows than variables, but X is {n} x {p}. Leave the penalty to "
            "be tuned, which gives a sparse direction, or use sparse_sdr."
        )
        checks += [check_nonnegative("penalty", penalty), Check((penalty == 0) & (n <= p), message)]
    problem, penalty = admit(checks, (problem, penalty))
    data, search, outliers, folds = problem.data, None, None, None
    if penalty is None:
        problem, outliers = problem.exclude_outliers()
        search = search_penalty(problem, key, n_folds)
        folds = whiten_folds(search.folds)
    found = fit_lasso(problem, penalty, search)
    coef, r2 = found.estimate[0][0], None
    if search is not None:
        coef = jnp.where(problem.data.n_independent * search.gain > direction_cost(p), coef, 0)
        r2 = jnp.where(jnp.any(coef != 0), search.gain, 0)[None]
    verdict = judge(checks + found.checks)
    fit = subspace_fit(
        data,
        found.design,
        coef,
        verdict.status,
        folds,
        _outliers=outliers,
        penalty=found.penalty,
        ridge=problem.ridge,
        held_out_r2=r2,
        tuning=found.tuning,
    )
    return fit, verdict
