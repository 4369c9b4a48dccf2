"""The mean of y given a few scores: a straight line, or a bounded spline if it predicts better."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sdrjax._core.factors import cholesky, solve_factored, top_eigenpairs
from sdrjax._core.linalg import divide, einsum, matmul, transposed
from sdrjax._core.outliers import ISOLATION_RATIO, MAX_EXCLUDED_ROWS, find_isolated, measure_cells
from sdrjax._core.records import record
from sdrjax._core.tables import Offset, Table, centred_table

ROWS_PER_KNOT = 32
KNOTS = 32, 256
# Candidate widths of a multiquadric.
WIDTHS = 2, 0.25, 0.01
# The held-out deviance that each width must save over the first.
WIDTH_COSTS = 0, 2, 4
# Candidate ridges, as fractions of the features' total variance.
SMOOTHINGS = np.geomspace(100, 1e-6, 17)
# The scores were fitted to these rows, so the link is shrunk by a held-out multiple of this.
SHRINKAGE_STEP = 0.02
# The held-out deviance that a curve must save over the line, and over a smoother curve.
CURVE_MARGIN, SMOOTHING_MARGIN = 6, 1
# A curve sees the scores on a log scale beyond this many standard deviations.
LINEAR_RANGE = 4
# An end of a curve is straight within this fraction of the line, and curved beyond twice it.
STRAIGHT_TOLERANCE = 0.2


class Curve(NamedTuple):
    """level + u slopes + sum_k sqrt(width^2 + |u - knot_k|^2) bends_k: Hardy's multiquadrics."""

    level: Array
    slopes: Array
    bends: Array


class Basis(NamedTuple):
    """The knots (k, d), which of them are used, their width, and the scores' limits (2, d)."""

    knots: Array
    is_used: Array
    width: Array
    limits: Array

    def evaluate(self, scores: Array) -> tuple[Array, Array]:
        """The bounded scores (..., d), and their multiquadrics (..., k)."""
        bounded = _compress(_clip(scores, self.limits))
        squares = sum(
            (bounded[..., None, k] - self.knots[:, k]) ** 2 for k in range(scores.shape[-1])
        )
        return bounded, jnp.sqrt(self.width**2 + squares) * self.is_used


@record
class Spline:
    """``factor`` times a ``line`` (1 + d, q) or a ``curve``, for the centred and scaled y."""

    line: Array
    curve: Curve
    basis: Basis
    is_curved: Array
    factor: Array
    y_limits: Array
    offset: Offset
    mean: Array
    y_scale: Array

    def predict(self, scores: Array) -> Any:
        """(..., d) to (..., q)."""
        (level, slopes, bends), (bounded, features) = self.curve, self.basis.evaluate(scores)
        curved = _clip(level + matmul(bounded, slopes) + matmul(features, bends), self.y_limits)
        curved = _extrapolate(curved, scores, self.basis, self.line)
        values = self.factor * jnp.where(
            self.is_curved, curved, _evaluate_linear(scores, self.line)
        )
        return self.offset.restore(self.mean + values * self.y_scale, self.y_scale)


def select_rows(scores: Array, y: Table, is_included: Array) -> Array:
    """The included rows, less those isolated in y or in the scores but ordinary in the other."""
    ones, row_count = jnp.ones_like(scores[0]), is_included.sum(dtype=scores.dtype)
    table = centred_table(jnp.hstack([y.values, scores]), ones, jnp.append(y.resolution, 0 * ones))
    parts = jnp.split(measure_cells(table, is_included), [y.values.shape[1]], 1)
    sizes = jnp.stack([part.max(1) for part in parts])

    def keep_rows(own: Array, other: Array, max_count: Array) -> Array:
        rows, is_isolated = find_isolated(own, is_included, max(len(own) // 10, 1))
        # Fisher's combination of the rows' tail probabilities: by chance, each adds 1 ± 1.
        tails = (len(other) - jnp.searchsorted(jnp.sort(other), other[rows])) / row_count
        count = is_isolated.sum(dtype=scores.dtype)
        is_explained = -jnp.sum(jnp.log(tails) * is_isolated) > count + 3 * (jnp.sqrt(count) + 1)
        is_explained |= ISOLATION_RATIO * other[rows] > own[rows]
        return is_included.at[rows].min(~is_isolated | is_explained | (count > max_count))

    # Many gross scores will recur in new rows, and a curve can learn what they mean.
    max_counts = jnp.array([len(scores), MAX_EXCLUDED_ROWS], scores.dtype)
    return jax.vmap(keep_rows)(sizes, sizes[::-1], max_counts).all(0)


def fit_spline(
    scores: Array, table: Table, is_used: Array, folds: tuple[Array, Array, Array], rows: slice
) -> tuple[Spline, Array]:
    """The link of least held-out error, and its held-out R², averaged over the responses.

    ``folds`` has each fold's scores, training mask and held-out weights on some ``rows``.
    """
    weights = is_used / is_used.sum(dtype=scores.dtype)
    mean = matmul(weights, table.values)
    centred = jnp.where(is_used[:, None], table.values - mean, 0)
    scale = lax.stop_gradient(jnp.abs(centred).max(0))
    y = divide(centred, scale)
    choice, r2 = _cross_validate(lax.stop_gradient(y[rows]), folds)

    basis = _make_basis(scores, is_used, choice.width)
    bounded, features = basis.evaluate(scores)
    system = _make_system(bounded, features, y, weights)
    bends = solve_factored(cholesky(system.gram, choice.smoothing * system.size), system.moments)
    fits = _regress(scores, y, weights), system.complete(bends), basis
    limits = _get_limits(y, is_used)
    return Spline(*fits, choice.is_curved, choice.factor, limits, table.offset, mean, scale), r2


def _extrapolate(curved: Array, scores: Array, basis: Basis, line: Array) -> Array:
    """Beyond the scores' limits, follow the ``line`` where the curve arrives near it."""
    inside = _evaluate_linear(_clip(scores, basis.limits), line)
    deviation = divide(jnp.abs(curved - inside), jnp.abs(inside))
    weight = jnp.clip(2 - deviation / STRAIGHT_TOLERANCE, 0, 1) * (inside != 0)
    return curved + weight * (_evaluate_linear(scores, line) - inside)


def _clip(values: Array, limits: Array) -> Array:
    return jnp.where(
        values < limits[0], limits[0], jnp.where(values > limits[1], limits[1], values)
    )


def _compress(scores: Array) -> Array:
    ratios = jnp.maximum(jnp.abs(scores) / LINEAR_RANGE, 1)
    return scores / ratios * (1 + jnp.log(ratios))


def _get_limits(values: Array, is_used: Array) -> Array:
    lowest = jnp.where(is_used[:, None], values, jnp.inf).min(0)
    highest = jnp.where(is_used[:, None], values, -jnp.inf).max(0)
    return jnp.stack([lowest, highest])


def _make_basis(scores: Array, is_used: Array, width: Array) -> Basis:
    """Knots at rows that are evenly spaced in the first score."""
    row_count, capacity = (
        is_used.sum(),
        min(len(scores), np.clip(len(scores) // ROWS_PER_KNOT, *KNOTS)),
    )
    count = jnp.minimum(row_count, jnp.clip(row_count // ROWS_PER_KNOT, *KNOTS))
    order = jnp.argsort(lax.stop_gradient(jnp.where(is_used, scores[:, 0], jnp.inf)))
    indices = jnp.arange(capacity)
    positions = jnp.minimum(indices / jnp.maximum(count - 1, 1), 1) * (row_count - 1)
    knots = _compress(scores[order[jnp.int32(positions + 0.5)]])
    return Basis(knots, indices < count, width, _get_limits(scores, is_used))


class _System(NamedTuple):
    """The ridge regression of y on the features, once both are cleared of the scores.

    ``on_y`` and ``on_features`` are the regressions on a constant and the scores, (1 + d, ...).
    """

    on_y: Array
    on_features: Array
    gram: Array
    moments: Array
    size: Array

    def complete(self, bends: Array) -> Curve:
        linear = self.on_y - matmul(self.on_features, bends)
        return Curve(linear[0], linear[1:], bends)


def _regress(scores: Array, values: Array, weights: Array) -> Array:
    """The intercept and slopes (1 + d, k) of ``values`` (n, k)."""
    centre, mean = matmul(weights, scores), matmul(weights, values)
    centred = (scores - centre) * (weights[:, None] > 0)
    weighted = transposed(centred * weights[:, None])
    gram = matmul(weighted, centred)
    slopes = solve_factored(
        cholesky(gram, (gram == 0).all(0) + 1e-9), matmul(weighted, values - mean)
    )
    return jnp.vstack([mean - matmul(centre, slopes), slopes])


def _evaluate_linear(scores: Array, coef: Array) -> Array:
    return coef[0] + matmul(scores, coef[1:])


def _make_system(scores: Array, features: Array, y: Array, weights: Array) -> _System:
    values, count = jnp.hstack([features, y]), features.shape[1]
    coef = _regress(scores, values, weights)
    residuals = values - _evaluate_linear(scores, coef)
    products = matmul(transposed(residuals[:, :count] * weights[:, None]), residuals)
    (on_features, on_y), (gram, moments) = (
        jnp.split(both, [count], 1) for both in (coef, products)
    )
    return _System(on_y, on_features, gram, moments, jnp.trace(gram) + 1e-3)


class _Choice(NamedTuple):
    is_curved: Array
    width: Array
    smoothing: Array
    factor: Array


def _cross_validate(y: Array, folds: tuple[Array, Array, Array]) -> tuple[_Choice, Array]:
    widths, smoothings = jnp.asarray(WIDTHS, y.dtype), jnp.asarray(SMOOTHINGS, y.dtype)

    def evaluate_fold(fold: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        scores, is_training, held_out = fold
        weights = is_training / is_training.sum(dtype=y.dtype)
        basis, limits = _make_basis(scores, is_training, widths[0]), _get_limits(y, is_training)
        line = _regress(scores, y, weights)

        def sum_errors(fitted: Array) -> Array:
            """(3, ..., q): the terms of the held-out error as a quadratic in the shrinkage."""
            errors = y - fitted
            return einsum(
                "t...nq,n->t...q",
                jnp.stack([errors**2, errors * fitted, fitted**2]),
                held_out,
            )

        def evaluate_width(width: Array) -> Array:
            bounded, features = basis._replace(width=width).evaluate(scores)
            system = _make_system(bounded, features, y, weights)
            values, vectors = top_eigenpairs(system.gram, len(system.gram))
            inverse = 1 / (jnp.maximum(values, 0) + smoothings[:, None] * system.size)
            bends = matmul(vectors, inverse[..., None] * matmul(vectors.T, system.moments))
            features -= _evaluate_linear(bounded, system.on_features)
            fitted = _evaluate_linear(bounded, system.on_y) + einsum("nk,skq->snq", features, bends)
            return sum_errors(_extrapolate(_clip(fitted, limits), scores, basis, line))

        return sum_errors(_evaluate_linear(scores, line)), lax.map(evaluate_width, widths)

    straight, curved = jax.tree.map(lambda sums: sums.sum(0), lax.map(evaluate_fold, folds))
    # The candidates: the line, and then the curves from the smoothest.
    sums = jnp.hstack([straight[:, None], curved.transpose(1, 2, 0, 3).reshape(3, -1, y.shape[1])])
    held_out = folds[2].sum(0)
    row_count, totals = held_out.sum(), matmul(held_out, y**2)
    squares, products, fitted = divide(sums, totals).sum(-1) / jnp.maximum(jnp.sum(totals > 0), 1)
    steps = jnp.round(jnp.clip(divide(-products, fitted), 0, 1) / SHRINKAGE_STEP)
    shrinkage = steps * SHRINKAGE_STEP
    errors = squares + 2 * shrinkage * products + shrinkage**2 * fitted
    deviances = row_count * jnp.log(jnp.nan_to_num(errors, nan=jnp.inf) + 1e-9)
    deviances = deviances.at[1:].add(np.tile(np.array(WIDTH_COSTS, y.dtype), len(smoothings)))
    least = deviances[1:].min()
    curve = jnp.argmax(deviances[1:] <= least + SMOOTHING_MARGIN)
    is_curved = deviances[0] > least + CURVE_MARGIN
    best, (smoothing, width) = jnp.where(is_curved, 1 + curve, 0), jnp.divmod(curve, len(widths))
    return _Choice(
        is_curved, widths[width], smoothings[smoothing], 1 - shrinkage[best]
    ), 1 - errors[best]
