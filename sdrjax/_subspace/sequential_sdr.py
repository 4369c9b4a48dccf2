"""Yin and Hilafu's sequential reduction, one block of variables at a time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.data import Data
from sdrjax._core.inputs import read_data, read_tunable
from sdrjax._core.linalg import divide, leading_signs, matmul, root
from sdrjax._core.moments import Design
from sdrjax._core.options import check_count
from sdrjax._core.pairs import check_pairs
from sdrjax._core.records import record, static
from sdrjax._core.responses import distribution, rank_columns, slice_labels
from sdrjax._core.schedule import discrete
from sdrjax._core.whitening import White
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._subspace.garrote import garrote_formula, solve_garrote
from sdrjax._subspace.kernel_choice import N_PROJECTIONS, read_kernel
from sdrjax._subspace.kernels import SIR, Kernel
from sdrjax._subspace.pencil import MAX_WIDTH, pencil_of
from sdrjax._subspace.scorers import SCORERS, score_columns
from sdrjax._subspace.slices import make_slices
from sdrjax._subspace.spans import first_rows, independent, same_eigenvectors
from sdrjax._subspace.spectrum import p_values_of
from sdrjax._subspace.tuned import Fits, Found, Method, estimate

DEFAULT_BLOCK_SIZE = 20
BLOCK_SLICES = 5
BLOCK_LEVEL = 0.05
# The penalties to try, in multiples of log(p) / n.
PENALTIES = np.array([[2], [1], [0.5], [0.25], [0.1], [0.03]])


def sequential_sdr(
    X: Any,
    y: Any,
    *,
    n_directions: int | None = None,
    penalty: Any = None,
    block_size: int | None = None,
    n_slices: int | None = None,
    max_directions: int | None = None,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
) -> SubspaceFit:
    """Yin and Hilafu's reduction of p > n variables by SIR on one small block at a time.

    If x = (x1, x2), a reduction of x1 that loses nothing about (y, x2) loses nothing about y. So,
    from the least distance correlation with y upwards::

        block  <-  its SIR scores for the response (y, all other current variables)

    until one block is left, which is reduced by SIR on y. The directions are the product of the
    blocks' maps. With a ``penalty``, each map is shrunk as by `shrinkage_sir`.

    Parameters
    ----------
    X : (n, p); p may far exceed n. Its units do not matter.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    penalty : 0 gives the dense method. None chooses it by cross-validation.
    block_size : more than the directions, less than n, and at most 500. By default 20.
    n_slices : of y in the last step, as for `sdr`.
    max_directions, n_folds, groups, key, n_classes : as for `sparse_sdr`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d).

    Notes
    -----
    It misses a direction in which y is symmetric. Differentiable in X and ``penalty``.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 200))
    >>> fit = sdrjax.sequential_sdr(X, np.exp(X[:, 2] - X[:, 5]), n_directions=1, penalty=0.05)
    >>> print(np.flatnonzero(fit.support))
    [2 5]
    """
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    kernel, (n, p) = read_kernel(data, "sir", n_slices), data.X.values.shape
    check_pairs("sequential_sdr", data.y.values.shape, "Use sdr or sparse_sdr.")
    size = kernel.size(data, n_directions, max_directions)
    if block_size is None:
        block_size = max(min(DEFAULT_BLOCK_SIZE, n // 3), 2 * size.depth)
    else:
        most, reason = min(n - 1, MAX_WIDTH), " (above the directions, below n)"
        check_count("block_size", block_size, size.depth + 1, most, reason)
    method = Sequential(
        read_tunable("penalty", penalty, data), kernel, size, True, min(block_size, p)
    )
    fit, verdict = estimate(data, method, n_folds, key)
    return verdict.deliver(fit, names)


@record
class Sequential(Method):
    """The fold is the order of the variables.

    They wait in a queue. A step takes a block from its front, and puts its scores at the end.
    """

    block_size: int = static()

    is_nested = True
    min_crowding = 0.0
    variable_cost = 1.0
    grid_shape = PENALTIES.shape

    def prepare(self, data: Data, design: Design) -> Array:
        if self.block_size == len(design.mean):
            return jnp.arange(self.block_size)
        return jnp.argsort(score_columns(design, SCORERS["dcor"](data, design.weights, 0)))

    def grid(self, design: Design, fold: Array) -> Array:
        unit = jnp.log1p(design.n_varying) * design.weights.max()
        return unit * PENALTIES.astype(unit.dtype)

    def advance(
        self, data: Data, design: Design, fold: Array, carry: None, block: Array, precise: Array
    ) -> Fits:
        coef = self._reduce(data, design, fold, block[0])[None]
        return Fits(coef, design.combine(coef), 0 * block, None)

    def finish(self, data: Data, design: Design, setting: Array, found: Found) -> Array:
        return same_eigenvectors(self._reduce(data, design, found.fold, setting), found.coef)

    def _reduce(self, data: Data, design: Design, order: Array, penalty: Array) -> Array:
        """The directions (depth, p)."""
        p, size, depth, weights = (
            len(design.mean),
            self.block_size,
            self.depth,
            design.weights,
        )
        n_steps = -(-(p - size) // (size - depth)) if p > size else 0
        # Leading zeros make the last block come out exactly full.
        lead = n_steps * (size - depth) + size - p
        queue = jnp.pad(design.restrict(order).standardized().T, ((lead, n_steps * depth), (0, 0)))
        maps = jnp.zeros((0, depth, size), queue.dtype)
        if n_steps:
            queue, maps = self._sweep(data, weights, queue, n_steps, penalty)
        last, _ = self._block_map(
            queue[-size:], weights, self.kernel.learn(data, weights), penalty, None
        )

        def unfold(coef: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            index, block_map = step
            of_scores = lax.dynamic_slice_in_dim(coef, lead + p + index * depth, depth, 1)
            return lax.dynamic_update_slice_in_dim(
                coef, matmul(of_scores, block_map), index * size, 1
            ), None

        coef = jnp.pad(last, ((0, 0), (len(queue) - size, 0)))
        coef = lax.scan(unfold, coef, (jnp.arange(n_steps), maps), reverse=True)[0]
        return jnp.zeros((depth, p), coef.dtype).at[:, order].set(coef[:, lead : lead + p])

    def _sweep(
        self, data: Data, weights: Array, queue: Array, n_steps: int, penalty: Array
    ) -> tuple[Array, Array]:
        """The filled queue, and each step's map (steps, depth, block size)."""
        size, end = self.block_size, len(queue) - n_steps * self.depth
        y = data.indicators() if data.n_classes else distribution(data.ranks, weights)
        mixes = jax.random.normal(
            jax.random.key(0), (len(queue) + len(y), N_PROJECTIONS), jnp.float32
        )
        mixes, y_mixes = jnp.split(mixes.astype(queue.dtype), [len(queue)])
        # Among thousands of coordinates y would be lost, so it gets a share of its own.
        angles = np.linspace(0, np.pi / 2, N_PROJECTIONS + 2, dtype=queue.dtype)[1:-1, None]
        of_y = np.cos(angles) * _unit_variance(matmul(y_mixes.T, y), weights)

        def step(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
            queue, others = state
            block, mix = (
                lax.dynamic_slice_in_dim(rows, index * size, size) for rows in (queue, mixes)
            )
            others -= matmul(mix.T, block)
            ranks = rank_columns((of_y + np.sin(angles) * _unit_variance(others, weights)).T)
            slices = make_slices(
                slice_labels(ranks, weights > 0, BLOCK_SLICES), weights, BLOCK_SLICES
            )
            block_map, scores = self._block_map(
                block, weights, SIR(slices.functions()), penalty, data.n_rows
            )
            place = end + index * self.depth
            others += matmul(lax.dynamic_slice_in_dim(mixes, place, self.depth).T, scores)
            return (lax.dynamic_update_slice_in_dim(queue, scores, place, 0), others), block_map

        (queue, _), maps = lax.scan(step, (queue, matmul(mixes.T, queue)), jnp.arange(n_steps))
        return queue, maps

    def _block_map(
        self,
        block: Array,
        weights: Array,
        kernel: Kernel,
        penalty: Array,
        n_rows: Array | int | None,
    ) -> tuple[Array, Array]:
        """A block's map (depth, size) and scores. Given ``n_rows``, tests may drop directions."""
        design = Design(
            block.T, weights, 0 * block[:, 0], jnp.any(block != 0, 1).astype(block.dtype)
        )
        pencil = pencil_of(design, kernel, self.depth)
        dense = pencil.dense
        if n_rows is not None:
            white = lax.stop_gradient(White(design, pencil.whitening))
            law = kernel.null_law(white, kernel.spectrum(white, self.depth), n_rows)
            p_values = p_values_of(law)[1]
            dense = first_rows(dense, jnp.cumprod(p_values <= BLOCK_LEVEL).sum())
        signs = jnp.sign(discrete(solve_garrote)(pencil, dense, penalty[None])[0][0])
        coef, scores = independent(dense * garrote_formula(pencil, dense, penalty, signs), design)
        signs = leading_signs(coef)
        return signs * coef, signs * scores


def _unit_variance(rows: Array, weights: Array) -> Array:
    rows -= matmul(rows, weights)[:, None]
    return divide(rows, root(matmul(rows**2, weights))[:, None])
