"""Chen, Zou and Cook's coordinate-independent sparse estimation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.inputs import read_data, read_tunable
from sdrjax._core.linalg import (
    divide,
    largest_eigenvalue_bound,
    matmul,
    norm,
    normalize,
    root,
    shrink_columns,
)
from sdrjax._core.moments import Design
from sdrjax._core.records import record
from sdrjax._core.tuning import penalty_grid
from sdrjax._solvers.fixed_point import (
    DEFAULT_MAX_STEPS,
    default_tol,
    implicit_fixed_point,
    iterate,
)
from sdrjax._solvers.limits import Limits
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._subspace.kernel_choice import check_classical, read_kernel
from sdrjax._subspace.pencil import MAX_WIDTH, OnPencil, Reduced
from sdrjax._subspace.spans import uncorrelated
from sdrjax._subspace.tuned import estimate

GRID_RATIO = 10**-0.15
ROUGH = Limits(1e-4, 1000)


def cise(
    X: Any,
    y: Any,
    *,
    kernel: str = "sir",
    n_directions: int | None = None,
    penalty: Any = None,
    n_slices: int | None = None,
    max_directions: int | None = None,
    standardize: bool = True,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
) -> SubspaceFit:
    """Chen, Zou and Cook's sparse estimator, whose penalty does not depend on the basis.

    With M a kernel's matrix, S the covariance of the standardised columns, and A the solution of
    `sdr`, it descends from A on::

        -tr(B'MB) + penalty * sum_j |B_j| / sqrt(|A_j|),   subject to B'SB = I

    Parameters
    ----------
    X : (n, p), with n > p and p at most 500.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    kernel, n_slices : as for `sdr`, by name.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    penalty : at least 0. None chooses it by cross-validation. However large, it leaves d variables.
    max_directions, standardize, n_folds, groups, key, n_classes : as for `sparse_sdr`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d).

    Notes
    -----
    The minimum is a local one. Differentiable in X, a numeric y and ``penalty``.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 10))
    >>> fit = sdrjax.cise(X, np.exp(X[:, 2] - X[:, 5]), n_directions=1, penalty=0.02)
    >>> print(np.flatnonzero(fit.support))
    [2 5]
    """
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    check_classical("cise", data, MAX_WIDTH)
    choice = read_kernel(data, kernel, n_slices)
    size, penalty = (
        choice.size(data, n_directions, max_directions),
        read_tunable("penalty", penalty, data),
    )
    fit, verdict = estimate(
        data, CISE(penalty, choice, size, bool(standardize), data.widths[0]), n_folds, key
    )
    return verdict.deliver(fit, names)


class _Problem(NamedTuple):
    gram: Array
    matrix: Array
    thresholds: Array
    strength: Array
    curvature: Array


def _problem(fold: Reduced, penalty: Array) -> _Problem:
    pencil, lengths = fold.pencil, norm(fold.dense, 0)
    # A variable that the dense fit leaves out exactly can never enter.
    thresholds = jnp.where(lengths > 0, penalty / 2 * root(divide(fold.scale, lengths)), 1e18)
    return _Problem(
        pencil.gram,
        pencil.matrix,
        thresholds,
        pencil.strengths[0],
        largest_eigenvalue_bound(pencil.gram),
    )


def _step(problem: _Problem, coef: Array) -> Array:
    """Proximal gradient on the Lagrangian, and then back to the constraint."""
    gram, matrix, thresholds, strength, curvature = problem
    pulled, held = matmul(coef, matrix), normalize(coef, 0) * thresholds
    multipliers = matmul(coef, (pulled - held).T)
    length = lax.stop_gradient(divide(1.0, curvature * (strength + 2 * jnp.sum(held * coef))))
    moved = coef + length * (pulled - matmul(multipliers, matmul(coef, gram)))
    return uncorrelated(shrink_columns(moved, length * thresholds), gram)


@record
class CISE(OnPencil):
    """Every penalty starts from the dense solution."""

    grid_shape = (4, 6)
    variable_cost = 2.0
    min_crowding = 0.0

    def grid(self, design: Design, fold: Reduced) -> Array:
        # At this penalty the largest row costs as much as the strongest direction gains.
        top = divide(fold.pencil.strengths[0], root(norm(fold.dense, 0) * fold.scale).max())
        return penalty_grid(top / 2, GRID_RATIO, self.grid_shape)

    def solve(self, fold: Reduced, carry: None, block: Array, precise: Array) -> tuple:
        problems = jax.vmap(_problem, (None, 0), _Problem(None, None, 0, None, None))(fold, block)  # type: ignore[arg-type]
        step = jax.vmap(
            lambda thresholds, coef: _step(problems._replace(thresholds=thresholds), coef)
        )
        limits = Limits(default_tol(block), DEFAULT_MAX_STEPS).only_for(precise, ROUGH)
        starts = jnp.broadcast_to(fold.dense, (len(block), *fold.dense.shape))
        return *iterate(
            lambda at: step(problems.thresholds, at), starts, limits, accelerate=True
        ), None

    def formula(
        self, fold: Reduced, setting: Array, coef: Array, carry: None, lane: Array
    ) -> Array:
        return implicit_fixed_point(_step, accelerate=True)(_problem(fold, setting), coef)
