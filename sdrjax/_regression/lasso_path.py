"""The lasso along a sequence of penalties."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.checks import admit, check_nonnegative
from sdrjax._core.containers import match_entries
from sdrjax._core.inputs import read_data, read_option
from sdrjax._core.moments import Design
from sdrjax._core.options import check_choice, check_count
from sdrjax._core.programs import compiled
from sdrjax._core.records import take
from sdrjax._core.schedule import discrete
from sdrjax._core.status import Verdict, judge, void_if_invalid
from sdrjax._regression.fits import LassoPath
from sdrjax._regression.problem import Problem, convergence_check, read_problem
from sdrjax._solvers.derivative import with_derivative
from sdrjax._solvers.losses import LossFunction
from sdrjax._solvers.path import PathPoint, path_start
from sdrjax._solvers.solve import DEFAULT_MAX_STEPS, solve
from sdrjax._solvers.target import Solution, Target
from sdrjax._tall.moments import Moments
from sdrjax._tall.stand_in import stand_in

PENALTIES_PER_BLOCK = 10


def lasso_path(
    X: Any,
    y: Any = None,
    *,
    penalties: Any = None,
    n_penalties: int = 100,
    ridge: Any = 0.0,
    penalty_weights: Any = None,
    loss: str | LossFunction | None = None,
    standardize: bool = True,
    n_classes: int | None = None,
    tol: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> LassoPath:
    """The lasso at many penalties, each started from its neighbours.

    At each penalty, minimises the objective of `lasso`::

        mean_i loss(a + z_i b, y_i) + penalty * sum_j w_j |b_j| + ridge / 2 * sum_j |b_j|^2

    The default grid is that of Friedman, Hastie and Tibshirani's glmnet: geometric, from the
    least penalty that keeps every variable out down to 1% of it, or to 0.01% when n >= p.

    Parameters
    ----------
    X : (n, p); or, for the squared loss, the `Moments` of X and y, with no ``y`` here.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    penalties : (L,), each at least 0, in any order; the results follow that order.
    n_penalties : the length of the default grid.
    tol : bounds each duality gap over the null objective. None means 1e-5, or 1e-8 in float64.
    ridge, penalty_weights, loss, standardize, n_classes, max_steps : as for `lasso`.

    Returns
    -------
    LassoPath, with ``penalties`` (L,), ``coefs`` (L, p) or (L, p, q), and ``intercepts``.

    Notes
    -----
    Differentiable as `lasso` is. The default grid moves with X and y.

    Examples
    --------
    >>> X = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    >>> path = sdrjax.lasso_path(X, 3 * X[:, 0] + X[:, 1], penalties=[2, 0.5])
    >>> print(path.coefs.round(3))
    [[1.  0.  0. ]
     [2.5 0.5 0. ]]
    """
    check_count("n_penalties", n_penalties)
    if isinstance(X, Moments):
        loss = "squared" if loss is None else loss
        check_choice("loss", loss, ["squared"], " for Moments")
        data, names = stand_in(X, y), X.names
    else:
        data, names = read_data(X, y, n_classes, ranked=False)
    penalty_weights = match_entries("penalty_weights", penalty_weights, names.variables)
    problem = read_problem(data, loss, ridge, penalty_weights, standardize, tol, max_steps)
    if penalties is not None:
        penalties = read_option("penalties", penalties, data, (None,))
        check_count("The number of penalties", len(penalties))
    path, verdict = _lasso_path(problem, penalties, n_penalties)
    return verdict.deliver(path, names)


@compiled("n_penalties")
def _lasso_path(
    problem: Problem, penalties: Array | None, n_penalties: int
) -> tuple[LassoPath, Verdict]:
    checks = problem.checks()
    if penalties is not None:
        checks.append(check_nonnegative("penalties", penalties))
    problem, penalties = admit(checks, (problem, penalties))
    design, target = problem.on_rows()
    if penalties is None:
        short, long = np.geomspace(1, [1e-2, 1e-4], n_penalties, dtype=design.mean.dtype).T
        fractions = jnp.where(problem.data.n_rows < len(design.mean), short, long)
        levels = problem.largest_level(design, target) * fractions
        penalties = levels * problem.unit
        solution = _walk(problem, design, target, levels)
    else:
        levels = penalties / problem.unit
        order = jnp.argsort(-levels)
        solution = take(_walk(problem, design, target, levels[order]), jnp.argsort(order))
    estimate = with_derivative(design, target, problem.penalty(design, levels), solution)
    verdict = judge([*checks, convergence_check(solution)])
    coefs, intercepts, model = problem.in_user_units(design, estimate, verdict.status)
    estimates = penalties, coefs, intercepts, solution.gap, solution.n_steps
    return LassoPath(*void_if_invalid(verdict.status, estimates), verdict.status, model), verdict


@discrete
def _walk(problem: Problem, design: Design, target: Target, levels: Array) -> Solution:
    """Solve at falling ``levels``, one lane for each."""
    target = target.with_gram(design)

    def advance(point: PathPoint, block: Array) -> tuple[PathPoint, Solution]:
        penalty, start = problem.penalty(design, block), point.start_for(block)
        solution = solve(design, target, penalty, start, *problem.limits)
        return PathPoint(block, solution), solution

    n_blocks = math.ceil(len(levels) / PENALTIES_PER_BLOCK)
    n_lanes = math.ceil(len(levels) / n_blocks)
    blocks = jnp.pad(levels, (0, n_blocks * n_lanes - len(levels)), "edge").reshape(n_blocks, -1)
    solutions = lax.scan(advance, path_start(target, n_lanes), blocks)[1]
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[: len(levels)], solutions)
