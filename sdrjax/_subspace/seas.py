"""SEAS: subspace estimation with automatic dimension and variable selection."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.data import Data
from sdrjax._core.factors import dominant_subspace, top_eigenpairs
from sdrjax._core.inputs import read_data, read_per_view
from sdrjax._core.linalg import epsilon, matmul, norm, root, shrink_columns
from sdrjax._core.moments import Design, common_unit, deviations
from sdrjax._core.options import check_choice
from sdrjax._core.records import record, static, take
from sdrjax._core.schedule import discrete
from sdrjax._core.tuning import on_lattice, penalty_grid
from sdrjax._solvers.fixed_point import implicit_fixed_point
from sdrjax._solvers.limits import Limits
from sdrjax._solvers.splitting import Split, solve_split, solve_split_in_sets, split_step
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._subspace.kernel_choice import read_kernel
from sdrjax._subspace.seas_kernels import SEAS_KERNELS
from sdrjax._subspace.size import read_size
from sdrjax._subspace.spans import first_rows, same_span
from sdrjax._subspace.tuned import Fits, Found, Method, estimate

DEFAULT_SLICES = 5
MAX_FUNCTIONS = 200
GRID_RATIO = 10**-0.1
# The nuclear penalties to try, as shares of one that would empty the fit.
LOW_RANK_SHARES = (0.03, 0.1, 0.25, 0.55)
ROUGH = Limits(3e-3, 300)
TOL = 3e-5
MAX_STEPS = 20_000
# A singular value of B below this share of the largest counts as zero.
RANK_FLOOR = 2e-3


def seas(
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
    """Zeng, Mai and Zhang's convex estimator of the variables and the dimension together.

    With S the covariance of the standardised columns, and U (p, m) their covariance with some
    functions of y, the directions are the column space of::

        min_B  tr(B'SB) / 2 - tr(U'B) + penalty[0] * sum_j |B_j| + penalty[1] * |B|_*

    where the last norm is the sum of the singular values. It is solved to convergence.

    Parameters
    ----------
    X : (n, p); p may far exceed n.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    kernel : the functions. ``"sir"``: the slices' indicators. ``"intra"``: y within each slice.
        ``"pfc"``: y, its square and its cube. Classes always use their indicators.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    penalty : a pair, or one number for both; at least 0. None chooses them by cross-validation.
    n_slices : as for `sdr`, but 5 by default.
    max_directions, standardize, n_folds, groups, key, n_classes : as for `sparse_sdr`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d), and the pair as ``penalty``.

    Notes
    -----
    It misses a direction in which y is symmetric. Differentiable in X, a numeric y and
    ``penalty``.

    Examples
    --------
    >>> sample = sdrjax.simulate.seas(jax.random.key(0), model="M3a", n=200, p=1000)
    >>> fit = sdrjax.seas(sample.X, sample.y)
    >>> print(fit.dimension, fit.support[sample.support].all())
    2 True
    """
    check_choice("kernel", kernel, SEAS_KERNELS)
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    kernel = kernel if data.n_classes is None else "sir"
    slices = read_kernel(data, "sir", n_slices, default_slices=DEFAULT_SLICES, n_projections=0)
    rank = data.widths[1] * {"sir": slices.n_slices - 1, "intra": slices.n_slices, "pfc": 3}[kernel]
    if rank > MAX_FUNCTIONS:
        raise ValueError(
            f"seas takes up to {MAX_FUNCTIONS} functions of y, not {rank}. Lower n_slices, or use "
            "spline_sdr for many responses."
        )
    size = read_size(data, n_directions, max_directions, rank)
    penalty = None if penalty is None else read_per_view("penalty", penalty, data, "a pair")
    fit, verdict = estimate(
        data, SEAS(penalty, slices, size, bool(standardize), kernel), n_folds, key
    )
    return verdict.deliver(fit, names)


class _Problem(NamedTuple):
    """U (m, p), for columns of standard deviation ``sd`` (p,), in a common ``unit``."""

    moments: Array
    sd: Array
    unit: Array

    def hessian(self, design: Design, coef: Array) -> Array:
        return design.correlate(design.combine(coef * self.sd)) * self.sd


@record
class SEAS(Method):
    """A block is one group penalty, with a lane for each nuclear penalty."""

    functions: str = static()

    is_nested = True
    has_rivals = True
    grid_shape = (24, len(LOW_RANK_SHARES))

    def prepare(self, data: Data, design: Design) -> _Problem:
        functions = SEAS_KERNELS[self.functions](data, design.weights, self.kernel.n_slices)
        sd = deviations(design, self.is_standardized)
        unit = common_unit(sd)
        return _Problem(design.correlate(functions) * sd / unit, sd / unit, unit)

    def begin(self, design: Design, prepared: _Problem, dimension: Array) -> tuple[_Problem, Split]:
        zeros = jnp.zeros((self.n_lanes, *prepared.moments.shape), prepared.moments.dtype)
        return prepared, Split(zeros, zeros, zeros, zeros[:, :1, :1] + 0.5)

    def grid(self, design: Design, fold: _Problem) -> Array:
        top = 0.9 * GRID_RATIO * norm(fold.moments, 0).max()
        sparsity = penalty_grid(top, GRID_RATIO, (self.grid_shape[0], 1))

        def emptying(penalty: Array) -> Array:
            kept = shrink_columns(fold.moments, penalty)
            return root(top_eigenpairs(matmul(kept, kept.T), 1)[0])

        low_rank = on_lattice(lax.map(emptying, sparsity), GRID_RATIO) * np.array(
            LOW_RANK_SHARES, np.float32
        )
        return fold.unit * jnp.stack(jnp.broadcast_arrays(sparsity, low_rank), -1)

    def advance(
        self, data: Data, design: Design, fold: _Problem, carry: Split, block: Array, precise: Array
    ) -> Fits:
        def hessian_on(columns: Array | None) -> Callable[[Array], Array]:
            if columns is None:
                return partial(fold.hessian, design)
            return partial(fold._replace(sd=fold.sd[columns]).hessian, design.restrict(columns))

        problem, size = (fold.moments, block / fold.unit, carry, ROUGH), len(design.weights) + 64
        if len(fold.sd) < 3 * size:
            return self._as_fits(design, fold, *solve_split(hessian_on(None), *problem))
        return self._as_fits(design, fold, *solve_split_in_sets(hessian_on, *problem, size))

    def polish(self, design: Design, setting: Array, found: Found) -> Fits:
        start = take(found.fits.carry, found.lane[None])
        limits = Limits(min(TOL, 1e5 * epsilon(setting)), MAX_STEPS)
        fold, hessian = found.fold, partial(found.fold.hessian, design)
        solved = solve_split(hessian, fold.moments, setting[None] / fold.unit, start, limits)
        return self._as_fits(design, fold, *solved)

    def _as_fits(self, design: Design, fold: _Problem, carry: Split, shortfall: Array) -> Fits:
        coef = jax.vmap(self._directions, (None, 0))(fold, carry.coef)
        return Fits(coef, design.combine(coef), shortfall, carry)

    def _directions(self, fold: _Problem, coef: Array) -> Array:
        """The combinations of B's rows that explain most of their functions of y."""
        squares, axes = top_eigenpairs(matmul(coef, coef.T), len(coef))
        rank = jnp.sum(squares > RANK_FLOOR**2 * squares[0])
        axes = first_rows(axes.T, rank)
        coef = matmul(axes, coef)
        explained = matmul(coef, matmul(axes, fold.moments).T)
        explained = (explained + explained.T) / 2
        explained -= jnp.diag(jnp.arange(len(coef)) >= rank) * jnp.abs(explained).sum()
        return first_rows(matmul(top_eigenpairs(explained, self.depth)[1].T, coef), rank) * fold.sd

    def finish(self, data: Data, design: Design, setting: Array, found: Found) -> Array:
        fold, (coef, _, dual, _) = self.prepare(data, design), take(found.fits.carry, found.lane)
        length = 1 / discrete(_curvature)(design, fold, jnp.any(coef != 0, 0))
        problem = design, fold, setting / fold.unit, length
        state = implicit_fixed_point(_step, accelerate=False)(problem, coef + length * dual)
        coef = self._directions(fold, shrink_columns(state, length * problem[2][0]))
        return same_span(*(first_rows(rows, found.dimension) for rows in (coef, found.coef)))


def _step(problem: tuple[Design, _Problem, Array, Array], state: Array) -> Array:
    """The plain iteration, on B plus the step length times the subgradient."""
    design, fold, penalty, length = problem
    coef = shrink_columns(state, length * penalty[0])
    gradient = fold.hessian(design, coef) - fold.moments
    coef, dual = split_step(coef, gradient, (state - coef) / length, length, penalty)
    return coef + length * dual


def _curvature(design: Design, fold: _Problem, support: Array) -> Array:
    """About the largest eigenvalue of S on the support."""

    def product(rows: Array) -> Array:
        return fold.hessian(design, rows * support) * support

    return norm(product(dominant_subspace(product, fold.sd, 1, 10)[0]), 0) + 1e-3
