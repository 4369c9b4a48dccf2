"""Estimators that work on the pair of matrices (M, S) of at most a few hundred variables."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.linalg import largest_entries, matmul
from sdrjax._core.moments import Design
from sdrjax._core.options import check_count
from sdrjax._core.records import differentiate_as, record, spread_columns, static
from sdrjax._core.status import Check, Status
from sdrjax._core.whitening import whiten_design
from sdrjax._subspace.kernel_choice import KernelChoice
from sdrjax._subspace.kernels import DR, SIR, Kernel
from sdrjax._subspace.pursuit import DEFAULT_SLICES, forward, start_pursuit
from sdrjax._subspace.size import Size
from sdrjax._subspace.slices import slice_response
from sdrjax._subspace.spans import first_rows, same_span
from sdrjax._subspace.spectrum import spectrum_of
from sdrjax._subspace.tuned import Fits, Found, Method

# By default, more variables than this are screened, and no more than this are kept.
MAX_WHOLE = 100
MAX_WIDTH = 500
ROWS_PER_KEPT_VARIABLE = 4
# A screen that a few directions would fill gets this many, or half the rows.
MIN_KEPT = 20


class Pencil(NamedTuple):
    """The problem M b = strength S b on k standardised ``columns``.

    Attributes
    ----------
    gram, matrix : S and M, (k, k).
    whitening, factor : W and R = S W, so that W'SW is the identity and S = R R'.
    dense, strengths : the solutions (depth, k), with unit variance or zero, and (depth,).
    """

    columns: Array
    gram: Array
    matrix: Array
    whitening: Array
    factor: Array
    dense: Array
    strengths: Array


def make_pencil(
    data: Data,
    design: Design,
    choice: KernelChoice,
    columns: Array,
    depth: int,
    known: Pencil | None = None,
) -> Pencil:
    """The pencil of some columns; or a ``known`` one, with its derivative."""
    kernel = choice.learn(data, design.weights)
    return pencil_of(design.restrict(columns), kernel, depth, known)._replace(columns=columns)


def pencil_of(design: Design, kernel: Kernel, depth: int, known: Pencil | None = None) -> Pencil:
    """The same, for all of a design's columns and a kernel that is learned already."""
    white, gram = whiten_design(design, None if known is None else known.whitening), design.gram()
    factor, matrix = matmul(gram, white.matrix), kernel.matrix(white.values(), design.weights)
    strengths, vectors, _ = spectrum_of(matrix, depth)
    dense, matrix = white.to_columns(vectors), matmul(matmul(factor, matrix), factor.T)
    columns = jnp.arange(len(gram), dtype=jnp.int32)
    pencil = Pencil(columns, gram, matrix, white.matrix, factor, dense, strengths[:depth])
    if known is None:
        return pencil
    agree = jnp.sum(dense * known.dense, 1, keepdims=True) >= 0
    return differentiate_as(pencil._replace(dense=jnp.where(agree, dense, -dense)), known)


def read_width(data: Data, max_variables: int | None, size: Size, least: int = 1) -> int:
    """How many variables to work on, and by default at ``least``."""
    n, p = data.X.values.shape
    if max_variables is not None:
        reason = ", as the work grows with its cube"
        check_count("max_variables", max_variables, max(size.depth, least), MAX_WIDTH, reason)
        return min(max_variables, p)
    if p <= min(n - 1, MAX_WHOLE):
        return p
    usual = min(n // ROWS_PER_KEPT_VARIABLE, MAX_WHOLE)
    return min(p, max(usual, min(n // 2, MIN_KEPT), size.depth, least))


def screened_columns(data: Data, design: Design, choice: KernelChoice, width: int) -> Array:
    """A third by forward trace pursuit, for what matters only jointly; the rest each on its own."""
    if width == len(design.mean):
        return jnp.arange(width, dtype=jnp.int32)
    slices = slice_response(data, design.weights, min(choice.n_slices, DEFAULT_SLICES + 1))
    start = start_pursuit(
        design, slices, DR if choice.kind.is_second_order else SIR, -(-width // 3)
    )
    chosen = forward(start, design, lambda _: jnp.array(False))[0].members
    priority = jnp.nan_to_num(start.increments()).at[chosen].set(jnp.inf, mode="drop")
    return largest_entries(priority, width)


class Reduced(NamedTuple):
    """A fold: its pencil, the dimension sought, and each variable's share of a penalty (k,)."""

    pencil: Pencil
    dimension: Array
    scale: Array

    @property
    def dense(self) -> Array:
        """The dense solution, with zeros past the dimension."""
        return first_rows(self.pencil.dense, self.dimension)


@record
class OnPencil(Method):
    """An estimator on ``width`` variables, which are screened if there are more."""

    width: int = static()

    def first_carry(self, fold: Reduced) -> Any:
        """Where the first block starts."""
        return None

    def solve(
        self, fold: Reduced, carry: Any, block: Array, precise: Array
    ) -> tuple[Array, Array, Any]:
        """Directions (lanes, depth, k), shortfalls and the next carry."""
        raise NotImplementedError

    def formula(self, fold: Reduced, setting: Array, coef: Array, carry: Any, lane: Array) -> Array:
        """The span of ``coef`` (depth, k), as a differentiable function of the fold and setting."""
        raise NotImplementedError

    def prepare(self, data: Data, design: Design) -> Pencil:
        columns = screened_columns(data, design, self.kernel, self.width)
        return make_pencil(data, design, self.kernel, columns, self.depth)

    def begin(self, design: Design, prepared: Pencil, dimension: Array) -> tuple[Reduced, Any]:
        fold = Reduced(
            prepared, dimension, design.penalty_scale(self.is_standardized)[prepared.columns]
        )
        return fold, self.first_carry(fold)

    def advance(
        self, data: Data, design: Design, fold: Reduced, carry: Any, block: Array, precise: Array
    ) -> Fits:
        return self.as_fits(design, fold, *self.solve(fold, carry, block, precise))

    def as_fits(
        self, design: Design, fold: Reduced, coef: Array, shortfall: Array, carry: Any
    ) -> Fits:
        """The result of `solve`, on all variables."""
        scores = design.restrict(fold.pencil.columns).combine(coef)
        return Fits(
            spread_columns(coef, fold.pencil.columns, len(design.mean)), scores, shortfall, carry
        )

    def finish(self, data: Data, design: Design, setting: Array, found: Found) -> Array:
        known, dimension, _ = found.fold
        pencil = make_pencil(data, design, self.kernel, known.columns, self.depth, known)
        fold = Reduced(pencil, dimension, design.penalty_scale(self.is_standardized)[known.columns])
        coef = found.coef[:, known.columns]
        formula = self.formula(fold, setting, coef, found.fits.carry, found.lane)
        return spread_columns(same_span(formula, coef), known.columns, len(design.mean))

    def warnings(self, data: Data, found: Found) -> list[Check]:
        if self.width == data.widths[0]:
            return []
        is_full = (jnp.any(found.coef != 0, 0).sum() >= self.width) & (found.dimension > 0)
        message = (
            f"The fit uses all {self.width} variables that were screened in. Raise max_variables."
        )
        return [Check(is_full, message, Status.OK)]
