"""Tan, Shi and Yu's adaptive sparse SIR: a first estimate, a group lasso, and a normalisation."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.inputs import read_data, read_tunable
from sdrjax._core.linalg import matmul
from sdrjax._core.moments import Design
from sdrjax._core.options import check_choice
from sdrjax._core.records import differentiate_as, record, static
from sdrjax._subspace.fit import SubspaceFit
from sdrjax._subspace.kernel_choice import read_kernel
from sdrjax._subspace.pencil import MAX_WHOLE, make_pencil, read_width, screened_columns
from sdrjax._subspace.regressed import Regressed
from sdrjax._subspace.relaxation import (
    first_state,
    relax,
    relaxed_directions,
    with_state_derivative,
)
from sdrjax._subspace.scoring import Scoring
from sdrjax._subspace.spans import first_rows, same_eigenvectors
from sdrjax._subspace.tuned import estimate

# The convex start's penalty, in multiples of sqrt(log(p) / n).
START_PENALTY = 0.2
# The start's own threshold is at most this many times a given penalty, so both vanish together.
START_CAP = 10


def adaptive_sir(
    X: Any,
    y: Any,
    *,
    n_directions: int | None = None,
    penalty: Any = None,
    start: str | None = None,
    n_slices: int | None = None,
    max_variables: int | None = None,
    max_directions: int | None = None,
    standardize: bool = True,
    n_folds: int = 5,
    groups: Any = None,
    key: Array | None = None,
    n_classes: int | None = None,
) -> SubspaceFit:
    """Tan, Shi and Yu's three steps, which reach the optimal rate s log(e p / s) / n.

    Let Z be the standardised columns and P the projector on the slices. From a first estimate
    B_1, with uncorrelated scores, it solves the row-group lasso::

        min_B  |P Z B_1 - Z B|_F^2 / (2 n) + penalty * sum_j |B_j|

    and then makes the scores of B uncorrelated.

    Parameters
    ----------
    X : (n, p); p may far exceed n.
    y : (n,) or (n, q) numbers, or (n,) class labels.
    n_directions : the exact number of directions. None chooses it, and may choose 0.
    penalty : at least 0. None chooses it by cross-validation.
    start : ``"convex"`` is the authors' start, `convex_sdr` at 0.2 sqrt(log(p) / n). ``"ridge"`` is
        a quick ridge fit on the variables that follow the slices most. None is convex up to 100
        variables.
    n_slices : as for `sdr`.
    max_variables : for the convex start, as for `convex_sdr`.
    max_directions, standardize, n_folds, groups, key, n_classes : as for `sparse_sdr`.

    Returns
    -------
    SubspaceFit, with ``directions`` (p, d).

    Notes
    -----
    It misses a direction in which y is symmetric. Differentiable in X and ``penalty``.

    Examples
    --------
    >>> sample = sdrjax.simulate.seas(jax.random.key(0), model="M3a", n=200, p=1000)
    >>> fit = sdrjax.adaptive_sir(sample.X, sample.y)
    >>> print(fit.dimension, fit.support[sample.support].all())
    2 True
    """
    data, names = read_data(X, y, n_classes, ranked=True, groups=groups)
    start = start or ("convex" if data.widths[0] <= MAX_WHOLE else "ridge")
    check_choice("start", start, ("convex", "ridge"))
    kernel = read_kernel(data, "sir", n_slices, n_projections=0)
    size = kernel.size(data, n_directions, max_directions)
    options = read_tunable("penalty", penalty, data), kernel, size, bool(standardize)
    method = (
        FromConvex(*options, read_width(data, max_variables, size))
        if start == "convex"
        else FromRidge(*options)
    )
    fit, verdict = estimate(data, method, n_folds, key)
    return verdict.deliver(fit, names)


@record
class FromRidge(Regressed):
    """The start is the pilot of `sparse_sdr`, on the slices."""

    def start_cap(self) -> Array | float:
        """The most that the start may be penalised."""
        return jnp.inf if self.setting is None else START_CAP * self.setting

    def prepare(self, data: Data, design: Design) -> Any:
        slices = self.kernel.functions(data, design.weights)
        trust, scale = jnp.ones_like(slices[:, 0]), design.penalty_scale(self.is_standardized)
        n_rows = jnp.asarray(data.n_rows, trust.dtype)
        scoring = Scoring(design, slices, trust, scale, n_rows, n_rows, self.depth)
        return scoring.optimal_scores(self.start_cap())

    def functions(self, design: Design, prepared: Any, dimension: Array) -> tuple[Array, Any]:
        return first_rows(prepared, dimension)[None], dimension

    def functions_again(self, data: Data, design: Design, known: Array, origin: Any) -> Array:
        return same_eigenvectors(first_rows(self.prepare(data, design), origin)[None], known)


@record
class FromConvex(FromRidge):
    """The start is the convex relaxation on ``width`` variables."""

    width: int = static()

    def _start_penalty(self, design: Design) -> Array:
        level = START_PENALTY * jnp.sqrt(jnp.log(design.n_varying) * design.weights.max())
        return jnp.minimum(level, self.start_cap())

    def prepare(self, data: Data, design: Design) -> Any:
        columns = screened_columns(data, design, self.kernel, self.width)
        pencil = make_pencil(data, design, self.kernel, columns, self.depth)
        # A start in full can take thousands of steps, and a fold's need only be comparable.
        is_whole = jnp.all((design.weights > 0) == (data.weights > 0))
        return pencil, self.kernel.functions(data, design.weights), is_whole

    def _project(self, design: Design, columns: Array, coef: Array, slices: Array) -> Array:
        return matmul(matmul(coef, design.restrict(columns).correlate(slices).T), slices)[None]

    def functions(self, design: Design, prepared: Any, dimension: Array) -> tuple[Array, Any]:
        (pencil, slices, is_whole), penalty = prepared, self._start_penalty(design)
        state, _ = relax(pencil, penalty, dimension, first_state(pencil), is_precise=is_whole)
        coef = relaxed_directions(pencil, penalty, dimension, state)
        return self._project(design, pencil.columns, coef, slices), (pencil, state, coef, dimension)

    def functions_again(self, data: Data, design: Design, known: Array, origin: Any) -> Array:
        (pencil, state, coef, dimension), penalty = origin, self._start_penalty(design)
        pencil = make_pencil(data, design, self.kernel, pencil.columns, self.depth, pencil)
        state = with_state_derivative(pencil, penalty, dimension, state)
        coef = same_eigenvectors(relaxed_directions(pencil, penalty, dimension, state), coef)
        slices = self.kernel.functions(data, design.weights)
        return differentiate_as(self._project(design, pencil.columns, coef, slices), known)
