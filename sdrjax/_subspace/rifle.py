"""Rifle: the truncated Rayleigh flow."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.inputs import read_data, read_option
from sdrjax._core.linalg import divide, largest_eigenvalue_bound, largest_entries, matmul, norm
from sdrjax._core.moments import Design
from sdrjax._core.options import check_count
from sdrjax._core.records import choose, record
from sdrjax._core.status import Check
from sdrjax._solvers.fixed_point import iterate
from sdrjax._solvers.limits import Limits
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._subspace.kernel_choice import read_kernel
from sdrjax._subspace.pencil import MAX_WIDTH, OnPencil, Reduced, read_width
from sdrjax._subspace.relaxation import first_state, relax, relaxed_directions
from sdrjax._subspace.spans import uncorrelated
from sdrjax._subspace.subset import dense_on_subset
from sdrjax._subspace.tuned import Found, estimate

# The convex start's penalty, as a share of the penalty that would empty it.
START_PENALTY = 0.1
# The flow from the dense start overfits more, so it must gain this share of the trace to be taken.
CLEAR_GAIN = 0.03
# The flow only has to settle its variables, as the exact fit on them follows.
LIMITS = Limits(1e-3, 1000)
# Every number of variables up to 12, and then a tenth more each time.
SIZES = np.unique(np.r_[1:12, np.round(12 * 1.1 ** np.arange(41))]).reshape(-1, 4)


def rifle(
    X: Any,
    y: Any,
    *,
    kernel: str = "sir",
    n_directions: int | None = None,
    n_kept: int | None = None,
    n_slices: int | None = None,
    max_variables: int | None = None,
    max_directions: int | None = None,
    standardize: bool = True,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
) -> SubspaceFit:
    """Tan, Wang, Liu and Zhang's truncated Rayleigh flow, for the natural estimator.

    It seeks the b with at most ``n_kept`` nonzero weights that maximises r = b'Mb / b'Sb.
    From the solutions of `convex_sdr` and of `sdr`, it repeats::

        b <- b + step (M / r - S) b,   then keep the n_kept largest weights

    and ends with `sdr` on the variables of the better one. Several directions share theirs.

    Parameters
    ----------
    X : (n, p); p may far exceed n.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    kernel, n_slices, max_variables : as for `convex_sdr`.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    n_kept : at most 500. None chooses it by cross-validation.
    max_directions, standardize, n_folds, groups, key, n_classes : as for `sparse_sdr`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d) and ``n_kept``.

    Notes
    -----
    The flow finds a local maximum. Differentiable in X and a numeric y, with the variables held
    fixed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 10))
    >>> fit = sdrjax.rifle(X, np.exp(X[:, 2] - X[:, 5]), n_directions=1, n_kept=2)
    >>> print(np.flatnonzero(fit.support))
    [2 5]
    """
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    choice = read_kernel(data, kernel, n_slices)
    size, setting = choice.size(data, n_directions, max_directions), None
    if n_kept is not None:
        check_count("n_kept", n_kept, n_directions or 1, min(data.widths[0], MAX_WIDTH))
        setting = read_option("n_kept", n_kept, data)
    width = read_width(data, max_variables, size, n_kept or 1)
    fit, verdict = estimate(
        data, Rifle(setting, choice, size, bool(standardize), width), n_folds, key
    )
    return verdict.deliver(fit, names)


@record
class Rifle(OnPencil):
    """The setting is the number of variables, and the carry the two starts."""

    setting_name = "n_kept"
    grid_shape = SIZES.shape
    variable_cost = 2.0
    min_crowding = 0.0

    def first_carry(self, fold: Reduced) -> Array:
        pencil, dimension, _ = fold
        problem = pencil, START_PENALTY * jnp.abs(pencil.matrix).max(), dimension
        state, _ = relax(*problem, first_state(pencil), is_precise=False)
        return jnp.stack([relaxed_directions(*problem, state), fold.dense])

    def grid(self, design: Design, fold: Reduced) -> Array:
        sizes = SIZES[: np.searchsorted(SIZES[:, -1], self.width) + 1]
        return jnp.clip(jnp.asarray(sizes, design.mean.dtype), fold.dimension, self.width)

    def solve(self, fold: Reduced, carry: Array, block: Array, precise: Array) -> tuple:
        gram, matrix = fold.pencil.gram, fold.pencil.matrix
        length = divide(1.0, largest_eigenvalue_bound(gram))

        def step(coef: Array, n_kept: Array) -> Array:
            pulled = matmul(coef, matrix)
            quotients = jnp.sum(pulled * coef, 1, keepdims=True)
            coef += length * (divide(pulled, quotients) - matmul(coef, gram))
            order = largest_entries(norm(coef, 0) * fold.scale, self.width)
            is_kept = jnp.zeros(self.width, bool).at[order].set(jnp.arange(self.width) < n_kept)
            return uncorrelated(coef * is_kept, gram)

        starts, sizes = jnp.repeat(carry, len(block), 0), jnp.tile(block, 2)
        coef, _ = iterate(lambda at: jax.vmap(step)(at, sizes), starts, LIMITS, accelerate=False)
        traces = jnp.sum(matmul(coef, matrix) * coef, (1, 2)).reshape(2, -1)
        return (
            choose(traces[0] >= (1 - CLEAR_GAIN) * traces[1], *jnp.split(coef, 2)),
            0 * block,
            carry,
        )

    def finish(self, data: Data, design: Design, setting: Array, found: Found) -> Array:
        columns = found.fold.pencil.columns
        columns = jnp.where(jnp.any(found.coef[:, columns] != 0, 0), columns, len(design.mean))
        return dense_on_subset(data, design, self.kernel, columns, self.depth)

    def warnings(self, data: Data, found: Found) -> list[Check]:
        return super().warnings(data, found) if self.setting is None else []
