"""Ni, Cook and Tsai's shrinkage SIR."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from sdrjax._core.inputs import read_data, read_tunable
from sdrjax._core.linalg import matmul
from sdrjax._core.moments import Design
from sdrjax._core.records import record
from sdrjax._core.tuning import penalty_grid
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._subspace.garrote import garrote_formula, garrote_problem, solve_garrote
from sdrjax._subspace.kernel_choice import check_classical, read_kernel
from sdrjax._subspace.pencil import OnPencil, Reduced
from sdrjax._subspace.tuned import estimate

MAX_VARIABLES = 1000
GRID_RATIO = 10**-0.125


def shrinkage_sir(
    X: Any,
    y: Any,
    *,
    n_directions: int | None = None,
    penalty: Any = None,
    n_slices: int | None = None,
    max_directions: int | None = None,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
) -> SubspaceFit:
    """Ni, Cook and Tsai's shrinkage of each variable's row of the SIR directions.

    Let B be the solution of `sdr`, S the covariance of X, and let slice h have the share f_h and
    the mean u_h. The directions are diag(a) B, for the a that solves the lasso::

        min_a  sum_h f_h |S^(-1/2) (u_h - S diag(a) B B' u_h)|^2 / 2 + penalty * |a|_1

    Parameters
    ----------
    X : (n, p), with n > p and p at most 1000. Its units do not matter.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    penalty : at least 0. None chooses it by cross-validation.
    n_slices : as for `sdr`.
    max_directions, n_folds, groups, key, n_classes : as for `sparse_sdr`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d).

    Notes
    -----
    It misses a direction in which y is symmetric. Differentiable in X and ``penalty``.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 10))
    >>> fit = sdrjax.shrinkage_sir(X, np.exp(X[:, 2] - X[:, 5]), n_directions=1, penalty=0.01)
    >>> print(np.flatnonzero(fit.support))
    [2 5]
    """
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    check_classical("shrinkage_sir", data, MAX_VARIABLES)
    kernel = read_kernel(data, "sir", n_slices)
    size = kernel.size(data, n_directions, max_directions)
    method = Shrinkage(read_tunable("penalty", penalty, data), kernel, size, True, data.widths[0])
    fit, verdict = estimate(data, method, n_folds, key)
    return verdict.deliver(fit, names)


@record
class Shrinkage(OnPencil):
    """The carry is the factors a."""

    grid_shape = (4, 8)
    variable_cost = 2.0
    min_crowding = 0.0

    def first_carry(self, fold: Reduced) -> Array:
        return jnp.zeros((self.n_lanes, self.width), fold.scale.dtype)

    def grid(self, design: Design, fold: Reduced) -> Array:
        gram, sizes = garrote_problem(fold.pencil, fold.dense)
        top = jnp.abs(matmul(gram, sizes) * sizes).max()
        return penalty_grid(0.9 * GRID_RATIO * top, GRID_RATIO, self.grid_shape)

    def solve(self, fold: Reduced, carry: Array, block: Array, precise: Array) -> tuple:
        factors, shortfall = solve_garrote(fold.pencil, fold.dense, block)
        return fold.dense * factors[:, None], shortfall, factors

    def formula(
        self, fold: Reduced, setting: Array, coef: Array, carry: Array, lane: Array
    ) -> Array:
        return fold.dense * garrote_formula(fold.pencil, fold.dense, setting, jnp.sign(carry[lane]))
