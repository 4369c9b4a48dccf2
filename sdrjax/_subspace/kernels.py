"""The matrices whose leading eigenvectors span the central subspace. One class is one kernel.

An instance holds what was learned from y on some weighted rows. Its `matrix` takes centred
variables (n, p) that are uncorrelated with unit variance, or zero.
"""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.data import Data
from sdrjax._core.factors import top_eigenpairs
from sdrjax._core.linalg import divide, epsilon, matmul, norm, normalize, root, transposed
from sdrjax._core.moments import covariance, deviations, standardize
from sdrjax._core.options import check_shape
from sdrjax._core.records import record, static, take
from sdrjax._core.whitening import White
from sdrjax._subspace.slices import Slices, orderings, slice_response
from sdrjax._subspace.spectrum import (
    NullLaw,
    Spectrum,
    above_rounding,
    dimensions_left,
    spectrum_of,
    square_outside,
    sums_before,
    tail_statistics,
)
from sdrjax._subspace.splines import SplineBasis

type KernelFunction = Callable[[Array, Array], Array]


class Kernel:
    """What all kernels share."""

    # Whether it sees a link that is symmetric, and so can have any rank whatever y is.
    is_second_order: ClassVar[bool] = False
    has_test: ClassVar[bool] = False
    default_slices: ClassVar[int] = 10
    default_rule: ClassVar[str] = "ladle"

    @classmethod
    def learn(cls, data: Data, weights: Array, n_slices: int, n_projections: int) -> Kernel:
        """Summarise y on the weighted rows."""
        raise NotImplementedError

    def matrix(self, values: Array, weights: Array) -> Array:
        """(p, p), positive semidefinite, with eigenvalues of order 1 for a strong direction."""
        raise NotImplementedError

    def unit(self) -> Array | float:
        """What turns `matrix` into the kernel of the literature."""
        return 1.0

    def spectrum(self, white: White, count: int) -> Spectrum:
        """With ``count`` vectors."""
        return spectrum_of(self.matrix(white.values(), white.design.weights), count, self.unit())

    def null_law(self, white: White, spectrum: Spectrum, n_rows: Array | int) -> NullLaw:
        """For as many dimensions as there are vectors. It assumes Gaussian X."""
        raise NotImplementedError


@record
class SIR(Kernel):
    """G G', where G is the covariance of x with ``functions`` (m, n) of y: slice indicators."""

    functions: Array
    has_test = True
    default_rule = "test"

    @classmethod
    def learn(cls, data: Data, weights: Array, n_slices: int, n_projections: int) -> SIR:
        return cls(slice_response(data, weights, n_slices, n_projections).functions())

    def matrix(self, values: Array, weights: Array) -> Array:
        means = matmul(self.functions * weights, values)
        return matmul(means.T, means)

    def spectrum(self, white: White, count: int) -> Spectrum:
        means = white.correlate(self.functions)
        m, p = means.shape
        if p <= m:
            return spectrum_of(matmul(means.T, means), count)
        values, mixes = top_eigenpairs(matmul(means, means.T), m)
        vectors = jnp.pad(normalize(matmul(mixes.T, means)), ((0, max(count - m, 0)), (0, 0)))
        values = jnp.pad(values, (0, p - m))
        return above_rounding(values, vectors, values, count)

    def null_law(self, white: White, spectrum: Spectrum, n_rows: Array | int) -> NullLaw:
        # The weights are the variances of the functions that the first k directions leave.
        gram = covariance(self.functions, self.functions, white.design.weights)
        mixes = normalize(matmul(spectrum.vectors, white.correlate(self.functions).T))
        total = jnp.trace(gram) - sums_before(jnp.sum(matmul(mixes, gram) * mixes, 1))
        left = jnp.where(total > 1e-3, dimensions_left(white, spectrum), 0)
        statistics = tail_statistics(spectrum, n_rows)
        return NullLaw(statistics, left * total, left * square_outside(mixes, gram))


@record
class Spline(SIR):
    """SIR on quadratic B-splines, with a knot between each two slices."""

    default_slices = 5
    default_rule = "augmentation"

    @classmethod
    def learn(cls, data: Data, weights: Array, n_slices: int, n_projections: int) -> Spline:
        return cls(SplineBasis(3, n_slices - 1).joint_functions(data, weights))


@record
class SAVE(Kernel):
    """sum_h f_h (I - V_h)^2, with V_h the covariance in slice h."""

    slices: Slices
    is_second_order = True
    has_test = True
    default_slices = 5

    @classmethod
    def learn(cls, data: Data, weights: Array, n_slices: int, n_projections: int) -> SAVE:
        return cls(slice_response(data, weights, n_slices, n_projections))

    def mean_over_slices(
        self, term: Callable[[Array], Array], values: Array, weights: Array, *, centred: bool = True
    ) -> Array:
        """sum_h f_h term(I - V_h); unless ``centred``, V_h is the second moment."""
        # A variable that stands for a linear dependence is zero, and has no place in I.
        identity = jnp.diag(jnp.round(matmul(weights, values**2)))

        def one_slice(average: Array, share: Array) -> Array:
            rows = values - matmul(average, values) if centred else values
            return share * term(identity - matmul(transposed(rows * average[:, None]), rows))

        return _sum_of(one_slice, self.slices.averages, self.slices.shares)

    def matrix(self, values: Array, weights: Array) -> Array:
        return self.mean_over_slices(_squared, values, weights)

    def null_law(self, white: White, spectrum: Spectrum, n_rows: Array | int) -> NullLaw:
        weights, functions = white.design.weights, self.slices.functions()
        outside = partial(square_outside, spectrum.vectors)
        statistics = n_rows / 2 * self.mean_over_slices(outside, white.values(), weights)
        gram, left = covariance(functions, functions, weights), dimensions_left(white, spectrum)
        entries = left * (left + 1) / 2
        return NullLaw(statistics, entries * jnp.trace(gram), entries * jnp.sum(gram**2))


@record
class DR(SAVE):
    """2 sum_h f_h (I - W_h)^2 + 2 K^2 + 2 tr(K) K, with W_h a slice's second moment and K SIR's."""

    has_test = False

    def matrix(self, values: Array, weights: Array) -> Array:
        first = SIR(self.slices.functions()).matrix(values, weights)
        second = self.mean_over_slices(_squared, values, weights, centred=False)
        return 2 * (second + _squared(first) + jnp.trace(first) * first)


@record
class HessianOfY(Kernel):
    """The square of H = mean(r x x'), where r is y with unit variance; summed over responses."""

    responses: Array
    sd: Array
    is_second_order = True

    @classmethod
    def learn(cls, data: Data, weights: Array, n_slices: int, n_projections: int) -> HessianOfY:
        if data.n_classes is None:
            design = standardize(data.y, weights)
            return cls(design.standardized().T, deviations(design, is_standardized=False))
        indicators = data.indicators()[int(data.n_classes == 2) :]
        indicators -= matmul(indicators, weights)[:, None]
        sd = root(matmul(indicators**2, weights))
        return cls(divide(indicators, sd[:, None]), sd)

    def residuals(self, values: Array, weights: Array) -> Array:
        """r (q, n), before it is scaled."""
        return self.responses

    def hessians(self, values: Array, weights: Array) -> tuple[Array, Array]:
        """H (q, p, p), and the standard deviations (q,) of the residuals."""
        residuals = self.residuals(values, weights)
        sd = root(matmul(residuals**2, weights))
        # The residual of an exactly linear y is rounding error.
        loads = divide(residuals, jnp.where(sd > 300 * epsilon(sd), sd, 0)[:, None]) * weights
        return lax.map(lambda load: matmul(transposed(values * load[:, None]), values), loads), sd

    def matrix(self, values: Array, weights: Array) -> Array:
        return _squared(self.hessians(values, weights)[0]).mean(0)

    def spectrum(self, white: White, count: int) -> Spectrum:
        if len(self.responses) > 1:
            return super().spectrum(white, count)
        (hessian,), sd = self.hessians(white.values(), white.design.weights)
        values, vectors = top_eigenpairs(hessian, len(hessian))
        order = jnp.argsort(-jnp.abs(values))
        values = values[order]
        return above_rounding(values**2, vectors.T[order], values * sd * self.sd, count)


@record
class Hessian(HessianOfY):
    """The same, where r is the residual of y on x."""

    has_test = True

    def residuals(self, values: Array, weights: Array) -> Array:
        return self.responses - matmul(matmul(self.responses * weights, values), values.T)

    def null_law(self, white: White, spectrum: Spectrum, n_rows: Array | int) -> NullLaw:
        values, weights = white.values(), white.design.weights
        residuals = normalize(self.residuals(values, weights))
        gram, left = matmul(residuals, residuals.T), dimensions_left(white, spectrum)
        hessians = self.hessians(values, weights)[0]
        squares = jax.vmap(square_outside, (None, 0))(spectrum.vectors, hessians).sum(0)
        entries = left * (left + 1) / 2
        statistics = (n_rows - 1) / 2 * squares
        return NullLaw(statistics, entries * jnp.trace(gram), entries * jnp.sum(gram**2))


@record
class CUME(Kernel):
    """sum_k widths_k c_k c_k', where c_k is the mean of x times 1[rank of y <= k].

    ``ranks`` and ``widths`` are (r, n), one row for each ordering. For CUME a width is the share
    of the rows at that rank, and the sum is at most ``scale``.
    """

    ranks: Array
    widths: Array
    scale: Array
    default_rule = "permutation"

    @classmethod
    def learn(cls, data: Data, weights: Array, n_slices: int, n_projections: int) -> CUME:
        ranks = orderings(data, weights, n_projections)
        shares = jax.vmap(lambda ranks: jnp.zeros_like(weights).at[ranks].add(weights))(ranks)
        scale = jnp.asarray(1 / jnp.pi**2, weights.dtype)
        return cls(ranks, shares / (len(ranks) * scale), scale)

    def _sum(self, term: Callable[[Array, Array], Array], values: Array, weights: Array) -> Array:
        def one_ordering(ranks: Array, widths: Array) -> Array:
            sums = jnp.cumsum(jnp.zeros_like(values).at[ranks].add(values * weights[:, None]), 0)
            return term(sums * widths[:, None], sums)

        return _sum_of(one_ordering, self.ranks, self.widths)

    def matrix(self, values: Array, weights: Array) -> Array:
        return self._sum(lambda left, right: matmul(transposed(left), right), values, weights)

    def diagonal(self, values: Array, weights: Array) -> Array:
        """The diagonal of the kernel, in its own units, for any centred variables."""
        return self.scale * self._sum(lambda left, right: jnp.sum(left * right, 0), values, weights)

    def unit(self) -> Array:
        return self.scale


@record
class MDDM(Kernel):
    """-mean over pairs of x_i x_k' |y_i - y_k|, for y (n, q) in multiples of ``scale``."""

    y: Array
    scale: Array

    @classmethod
    def learn(cls, data: Data, weights: Array, n_slices: int, n_projections: int) -> Kernel:
        y, scale = response_points(data, weights)
        if y.shape[1] > 1:
            return cls(y, scale)
        # With one response it is CUME, with the gaps between the values for widths.
        slots = jnp.zeros_like(data.ranks[0]).at[data.ranks[0]].set(jnp.arange(len(y), dtype="i"))
        filled = lax.cummax(jnp.zeros_like(slots).at[data.ranks[0]].set(data.ranks[0]))
        rising = y[slots[filled], 0]
        return CUME(data.ranks, 2 * jnp.diff(rising, append=rising[-1:])[None], scale)

    def matrix(self, values: Array, weights: Array) -> Array:
        def row_of_distances(point: Array) -> Array:
            return matmul(norm(self.y - point, 1) * weights, values)

        mapped = lax.map(jax.checkpoint(row_of_distances), self.y, batch_size=128)
        return -matmul(values.T * weights, mapped)

    def unit(self) -> Array:
        return self.scale


@record
class UserKernel(Kernel):
    """``function(Z, y)``, on rows of equal weight."""

    y: Array
    function: KernelFunction = static()
    is_second_order = True

    def matrix(self, values: Array, weights: Array) -> Array:
        matrix, p = jnp.asarray(self.function(values, self.y)), values.shape[1]
        check_shape("The result of kernel", matrix, (p, p), f"be a {p} x {p} matrix")
        is_real = jnp.round(matmul(weights, values**2))
        return ((matrix + matrix.T) / 2 * is_real * is_real[:, None]).astype(values.dtype)


KERNELS: dict[str, type[Kernel]] = {
    "sir": SIR,
    "save": SAVE,
    "dr": DR,
    "phd": Hessian,
    "phd_y": HessianOfY,
    "cume": CUME,
    "spline": Spline,
    "mddm": MDDM,
}


def response_points(data: Data, weights: Array) -> tuple[Array, Array]:
    """y or its class indicators as centred points (n, q), and the common unit that they are in."""
    y = data.y.values if data.n_classes is None else data.indicators().T
    y -= matmul(weights, y)
    size = lax.stop_gradient(jnp.abs(y).max())
    y = divide(y, size)
    # In this unit, MDDM has the eigenvalue 1 for a Gaussian y that is linear in x.
    spread = matmul(weights, norm(y, 1)) / 2**0.5
    return divide(y, spread), size * spread


def _sum_of(term: Callable[..., Array], *stacks: Array) -> Array:
    """The sum of ``term`` over the leading axis, with one term's temporaries alive at a time."""
    term = jax.checkpoint(term)
    zero = jnp.zeros_like(jax.eval_shape(term, *take(stacks, 0)))
    return lax.scan(lambda total, one: (total + term(*one), None), zero, stacks)[0]


def _squared(matrix: Array) -> Array:
    return matmul(matrix, matrix)
