"""Thresholding a covariance matrix in some basis, and choosing the threshold."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.checks import admit, check_given
from sdrjax._core.data import Data
from sdrjax._core.groups import sum_by_group
from sdrjax._core.linalg import divide, matmul, transposed
from sdrjax._core.moments import Design, common_unit, deviations, standardize
from sdrjax._core.names import Names
from sdrjax._core.records import record, static
from sdrjax._core.replicates import group_rows
from sdrjax._core.schedule import discrete
from sdrjax._core.status import Check, Verdict, judge, void_if_invalid
from sdrjax._core.summary import Summarized, count
from sdrjax._core.tuning import Tuning, compare, penalty_grid, read_key, row_order

MAX_VARIABLES = 15_000
# Thirty thresholds to a decade, over eight decades below the total variance.
GRID_RATIO = 10 ** (-1 / 30)
GRID_SIZE = 240


@record
class CovarianceFit(Summarized):
    """A covariance matrix with its small entries, in some basis, set to zero.

    Attributes
    ----------
    covariance : (p, p), symmetric, in X's units. It need not be positive semidefinite.
    threshold : as given, or as tuned.
    density : the share of the off-diagonal entries that were kept.
    tuning : a `Tuning`, whose loss is the held-out squared error over the squared norm of the
        held-out covariance; None when the threshold was given.
    status : a `Status`.
    names : the column names as ``variables``, or None.
    """

    covariance: Array
    threshold: Array
    density: Array
    tuning: Tuning | None
    status: Array
    names: Names = static(default=Names())

    def _describe(self) -> tuple[str, dict[str, str]]:
        how = "" if self.tuning is None else ", by random splits"
        return count(len(self.covariance), "variable"), {
            "threshold": f"{self.threshold:.4g}{how}",
            "kept": f"{self.density:.1%} of the off-diagonal entries",
        }


class Basis(Protocol):
    """An orthonormal change of coordinates, for arrays (p, m)."""

    def forward(self, rows: Array) -> Array: ...
    def back(self, rows: Array) -> Array: ...


def smooth(
    data: Data,
    checks: list[Check],
    learn: Callable[[Any, Design], Basis],
    options: Any,
    threshold: Array | None,
    key: Array | None,
    is_standardized: bool,
    n_resamples: int,
) -> tuple[CovarianceFit, Verdict]:
    """Threshold the covariance in the basis ``learn(options, design)``, and turn it back."""
    checks = checks + check_given(threshold=threshold)
    data, options, threshold = admit(checks, (data, options, threshold))
    design = standardize(data.X, data.weights)
    sd = deviations(design, is_standardized)
    unit = common_unit(sd)

    def coordinates(options: Any, design: Design, unit: Array) -> tuple[Array, Basis]:
        basis = learn(options, design)
        return basis.forward(design.rescaled(is_standardized, unit).standardized().T), basis

    @discrete
    def tune(data: Data, options: Any, unit: Array, top: Array, key: Array | None) -> Tuning:
        return _tune(data, lambda fold: coordinates(options, fold, unit)[0], top, key, n_resamples)

    tuning = None
    if threshold is None:
        tuning = tune(data, options, unit, jnp.sum((sd / unit) ** 2), key)
        tuning = dataclasses.replace(tuning, penalties=tuning.penalties * unit * unit)
        threshold = tuning.penalties[tuning.best]
    rows, basis = coordinates(options, design, unit)
    matrix, density = _keep_large(_second_moments(rows, design.weights), threshold / unit / unit)
    matrix = _symmetric(basis.back(basis.back(matrix).T))
    units = deviations(design, False) if is_standardized else jnp.sign(sd) * unit
    covariance = matrix * (units * units[:, None])

    variances = jnp.diagonal(covariance)
    is_lost = jnp.isinf(variances) | ((variances == 0) & (jnp.diagonal(matrix) * units > 0))
    message = f"The variance of column {{X}} is beyond the range of {matrix.dtype}. Rescale it."
    verdict = judge([*checks, Check(is_lost, message)])
    estimates = void_if_invalid(verdict.status, (covariance, threshold, density, tuning))
    return CovarianceFit(*estimates, verdict.status), verdict


def _tune(
    data: Data,
    coordinates: Callable[[Design], Array],
    top: Array,
    key: Array | None,
    n_resamples: int,
) -> Tuning:
    """Bickel and Levina's rule: hold out n / log n random rows, and compare the two matrices.

    ``coordinates`` gives all rows (p, n), in the basis and units that a design's rows teach.
    """
    n = len(data.X.values)
    n_held = min(round(n / math.log(n)), n // 2)
    grid = jnp.append(penalty_grid(top, GRID_RATIO, (1, GRID_SIZE))[0], 0)
    order, groups = jnp.argsort(row_order(data)), group_rows(data).groups
    assert groups is not None
    sizes = sum_by_group(jnp.ones_like(groups), groups)

    def one_split(key: Array) -> Array:
        # Groups are held out in a random order until there are enough rows, but never the last.
        shuffled = order[jax.random.permutation(key, n)]
        ends = jnp.cumsum(sizes[shuffled])
        is_held = (ends - sizes[shuffled] < n_held) & (ends < n)
        is_held = is_held.at[shuffled].set(is_held)[groups]
        weights, held = (mask / mask.sum(dtype=grid.dtype) for mask in (~is_held, is_held))
        rows = coordinates(standardize(data.X, weights))
        trained, tested = _second_moments(rows, weights), _second_moments(rows, held)
        # An entry changes the error by the same amount at every threshold that keeps it.
        first = jnp.log(jnp.abs(trained) / grid[0]) / math.log(GRID_RATIO) + 1
        first = jnp.where(jnp.eye(len(rows), dtype=bool), 0, jnp.clip(first, 1, GRID_SIZE))
        changes = jax.vmap(lambda change, at: jax.ops.segment_sum(change, at, len(grid)))(
            trained * (trained - 2 * tested), first.astype(jnp.int32)
        )
        return jnp.cumsum(divide(changes.sum(0), jnp.sum(tested**2)))

    tuning = compare(grid, lax.map(one_split, jax.random.split(read_key(key), n_resamples)))
    return dataclasses.replace(tuning, loss=1 + tuning.loss)


def _second_moments(rows: Array, weights: Array) -> Array:
    """The weighted mean products (p, p) of ``rows`` (p, n)."""
    rows = rows * jnp.sqrt(weights)
    return matmul(rows, transposed(rows))


def _keep_large(matrix: Array, threshold: Array) -> tuple[Array, Array]:
    """The diagonal and the entries above ``threshold``, and the share of the latter."""
    p = len(matrix)
    matrix, is_diagonal = _symmetric(matrix), jnp.eye(p, dtype=bool)
    is_large = (jnp.abs(matrix) > threshold) & ~is_diagonal
    density = is_large.sum(dtype=matrix.dtype) / max(p * (p - 1), 1)
    return jnp.where(is_large | is_diagonal, matrix, 0), density


def _symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2
