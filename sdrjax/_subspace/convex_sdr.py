"""Sparse SIR, SAVE and DR by the convex relaxation of the natural estimator."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from sdrjax._core.inputs import read_data, read_tunable
from sdrjax._core.linalg import divide
from sdrjax._core.moments import Design
from sdrjax._core.records import record
from sdrjax._core.tuning import penalty_grid
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._subspace.kernel_choice import read_kernel
from sdrjax._subspace.pencil import OnPencil, Pencil, Reduced, read_width
from sdrjax._subspace.relaxation import (
    first_state,
    relax,
    relaxed_directions,
    with_state_derivative,
)
from sdrjax._subspace.tuned import Fits, Found, estimate

GRID_RATIO = 10**-0.25


def convex_sdr(
    X: Any,
    y: Any,
    *,
    kernel: str = "sir",
    n_directions: int | None = None,
    penalty: Any = None,
    n_slices: int | None = None,
    max_variables: int | None = None,
    max_directions: int | None = None,
    standardize: bool = True,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
) -> SubspaceFit:
    """Tan, Wang, Zhang, Liu and Cook's convex sparse SIR, for any kernel.

    The natural estimator maximises tr(B'MB) over the B with B'SB = I and few nonzero rows. With F
    in place of B B', its convex relaxation is::

        max_F  tr(M F) - penalty * sum_jk |F_jk|

    where S^(1/2) F S^(1/2) has eigenvalues in [0, 1] and a trace of at most d. The directions span
    the leading eigenvectors of F.

    Parameters
    ----------
    X : (n, p); p may far exceed n.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    kernel, n_slices : as for `sdr`, by name. ``"save"`` and ``"dr"`` see symmetric links.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    penalty : at least 0. None chooses it by cross-validation.
    max_variables : the program is solved on this many variables, at most 500; of more, the others
        are screened out. By default all, if p < n and p <= 100, and otherwise n / 4, up to 100,
        and at least the lesser of 20 and n / 2.
    max_directions, standardize, n_folds, groups, key, n_classes : as for `sparse_sdr`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d).

    Notes
    -----
    Differentiable in X, a numeric y and ``penalty``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 10))
    >>> fit = sdrjax.convex_sdr(X, (X[:, 2] - X[:, 5]) ** 2, kernel="save")
    >>> print(fit.dimension, np.flatnonzero(fit.support))
    1 [2 5]
    """
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    choice = read_kernel(data, kernel, n_slices)
    size = choice.size(data, n_directions, max_directions)
    penalty, width = read_tunable("penalty", penalty, data), read_width(data, max_variables, size)
    fit, verdict = estimate(
        data, Convex(penalty, choice, size, bool(standardize), width), n_folds, key
    )
    return verdict.deliver(fit, names)


@record
class Convex(OnPencil):
    """Each penalty starts from the one before it."""

    grid_shape = (12, 1)
    min_crowding = math.inf
    variable_cost = 0.5

    def first_carry(self, fold: Reduced) -> Array:
        return first_state(fold.pencil)

    def grid(self, design: Design, fold: Reduced) -> Array:
        top = divide(jnp.abs(fold.pencil.matrix), fold.scale * fold.scale[:, None]).max()
        return penalty_grid(top * GRID_RATIO**2, GRID_RATIO, self.grid_shape)

    def solve(self, fold: Reduced, carry: Array, block: Array, precise: Array) -> tuple:
        return _solve(fold, carry, block[0], is_precise=False)

    def polish(self, design: Design, setting: Array, found: Found) -> Fits:
        solved = _solve(found.fold, found.fits.carry, setting, is_precise=True)
        return self.as_fits(design, found.fold, *solved)

    def formula(
        self, fold: Reduced, setting: Array, coef: Array, carry: Array, lane: Array
    ) -> Array:
        problem = _problem(fold, setting)
        return relaxed_directions(*problem, with_state_derivative(*problem, carry))


def _problem(fold: Reduced, penalty: Array) -> tuple[Pencil, Array, Array]:
    return fold.pencil, penalty * fold.scale * fold.scale[:, None], fold.dimension


def _solve(
    fold: Reduced, start: Array, penalty: Array, *, is_precise: bool
) -> tuple[Array, Array, Array]:
    problem = _problem(fold, penalty)
    state, shortfall = relax(*problem, start, is_precise=is_precise)
    return relaxed_directions(*problem, state)[None], shortfall[None], state
