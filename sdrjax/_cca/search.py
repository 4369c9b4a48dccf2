"""Tuning a setting for each view on held-out correlation.

A grid over two settings spends most of its time where one view is far too dense. So the search
walks: from its last choice it tries loosening both settings, X's alone and Y's alone.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._cca.alternation import Pairs
from sdrjax._cca.folds import Fold
from sdrjax._cca.views import Views, get_max_score
from sdrjax._core.data import Data
from sdrjax._core.linalg import divide, orthonormalize
from sdrjax._core.records import take
from sdrjax._core.schedule import map_elements
from sdrjax._core.tuning import (
    INCOMPLETE,
    FoldScores,
    HeldOut,
    Tuning,
    cross_validate,
    within_training_range,
)
from sdrjax._solvers.limits import Limits

# Each lane's steps on the grid, for X and for Y.
BOTH_VIEWS = ((1, 1), (2, 0), (0, 2))
GRID_RATIO = 10 ** (-1 / 8)
ROUGH = Limits(2e-3, 60)
MAX_MOVES = 24
# Real data can have a long plateau before a better pair comes within reach.
PATIENCE = 8
# A rise is clear at this many standard errors.
CLEAR_RISE = 2
# Each step off the diagonal must gain this many standard errors.
VEER = 0.5
# Charged for each step, so that rounding error never chooses among equal fits.
TIE_BREAK = 2e-4
MIN_VARIANCE = 0.5


class Choice(NamedTuple):
    """What the walk chose.

    ``variant`` and ``lane`` index the fit in ``pairs``, the whole data's best block. ``folds``
    has the scores of X.
    """

    tuning: Tuning
    pairs: Pairs
    variant: Array
    lane: Array
    dimension: Array
    held_out_correlations: Array
    folds: FoldScores


def walk(
    fit: Callable[[Views, Any, Array, Array], Pairs],
    data: Data,
    folds: Fold,
    first: Array,
    moves: Array | None,
    *,
    pair_cost: float | None = None,
    first_variant: int = 0,
    interpolates: bool = True,
    raw_data: Data | None = None,
) -> Choice:
    """Cross-validate settings until the held-out deviance has clearly risen.

    Parameters
    ----------
    fit : from a fold's views and start, settings (lanes, 2) and which lanes must be precise, to
        `Pairs` with a leading axis of variants, among which the walk chooses too.
    folds : stacked, with the whole data last.
    first : (lanes, 2), the first settings.
    moves : (lanes, 2), the factors that lead on from the best lane; None tries only ``first``.
    pair_cost : the deviance that each pair must save. None keeps them all.
    first_variant : those before it are steps on the way, and cannot be chosen.
    interpolates : whether a fit with as many variables as rows is worthless, as a lasso's is.
    raw_data : ``data`` before its cells were clipped. New rows are not clipped, so the reported
        correlations are no higher than the held-out ones on these values.
    """
    weights, n_rows = folds.views.weights, data.n_rows
    # The standard error of log(1 - r²) is 2 r / sqrt(n).
    error = 2 / data.n_independent**0.5

    def advance(fold: Fold, settings: Array, precise: Array) -> tuple[Pairs, Array]:
        pairs, views = fold.fit(data, fit, settings, precise), fold.views
        # Only what is new in a pair counts; otherwise repeating the first would win.
        scores = orthonormalize(pairs.scores, views.weights, 1e-2)
        limit = get_max_score(n_rows)
        u, v = jnp.clip(within_training_range(scores, views.weights), -limit, limit).swapaxes(0, 1)
        return pairs, jnp.stack([u * v, u**2, v**2])

    def deviances(held_out: HeldOut) -> Array:
        """(variants, lanes, d): the sum of log(1 - r²) over the first d pairs, with their costs."""
        r = _correlations(held_out.mean)
        total = jnp.cumsum(jnp.log(1 + 1e-6 - jnp.clip(r, 0, 1) ** 2), -1)
        counts = np.arange(1, r.shape[-1] + 1)
        total = total.at[:first_variant].set(jnp.inf)
        if pair_cost is None:
            return jnp.where(counts == counts[-1], total, jnp.inf)
        return total + (counts * pair_cost).astype(total.dtype) / data.n_independent

    def criterion(held_out: HeldOut) -> tuple[Array, Array]:
        loss = deviances(held_out).min((0, 2))
        return loss, jnp.full_like(loss, CLEAR_RISE * error)

    def sizes(pairs: Pairs) -> Array:
        return jnp.sum(pairs.coef[0] != 0, -1, dtype=first.dtype)

    def n_selected(pairs: Pairs) -> Array:
        if pair_cost is None:
            return sizes(pairs).max((0, 2)) * interpolates
        # Pairs that will be dropped as noise fill up first, and cost the most, so they all count.
        return jnp.any(pairs.coef[0] != 0, 2).sum(-1).max(0)

    def handicap(pairs: Pairs, settings: Array, held_out: HeldOut) -> Array:
        # Only kept pairs count: the others may never settle, so rounding decides their sizes.
        table = deviances(held_out).min(0)
        is_kept = jnp.arange(table.shape[1]) <= table.argmin(1)[:, None]
        # Held-out deviances of nested fits differ by chance, by about the root of their size.
        chance = jnp.sqrt(jnp.sum(sizes(pairs) * is_kept, (0, 2))) / n_rows
        # Every pair that was asked for must be found, so the walk goes on until it has them.
        missing = INCOMPLETE * jnp.sum(sizes(pairs).min(0) == 0, -1) * (pair_cost is None)
        if moves is None:
            return chance + missing
        ratios = jnp.where(first[0] > 0, divide(settings, first[0] / moves[0]), 1)
        x_steps, y_steps = jnp.abs(jnp.log(ratios) / math.log(GRID_RATIO)).T
        veer = VEER * error * jnp.abs(x_steps - y_steps) / 2 * (len(moves) > 1)
        return chance + missing + veer + TIE_BREAK * (1.5 * x_steps + y_steps)

    advance = jax.jit(advance)
    shapes = jax.eval_shape(advance, take(folds, -1), first, jnp.zeros(len(first), bool))[0]
    tuning, fits, held_out = cross_validate(
        lambda fold, _, *block: advance(fold, *block),
        criterion,
        n_selected,
        folds,
        jax.tree.map(lambda leaf: jnp.zeros((len(weights), *leaf.shape), leaf.dtype), shapes),
        weights,
        jnp.broadcast_to(first, (1 if moves is None else MAX_MOVES, *first.shape)),
        max_crowding=0.75,
        handicap=handicap,
        steer=None if moves is None else lambda settings, loss: settings[loss.argmin()] * moves,
        patience=lambda crowding: jnp.maximum(PATIENCE * (1 - 2 * crowding), 2),
        keep=lambda pairs: pairs,
    )
    lane = tuning.best % len(first)
    table = deviances(held_out)[:, lane]
    variant, last = jnp.divmod(table.argmin(), table.shape[1])
    dimension = jnp.where((pair_cost is None) | (table.min() < 0), last + 1, 0)
    correlations = _correlations(held_out.mean)[variant, lane]
    chosen = jax.vmap(lambda pairs: pairs.of_candidate(variant, lane))(take(fits, slice(-1)))
    if raw_data is not None:
        correlations = jnp.minimum(correlations, _correlate_raw(raw_data, folds.views, chosen.coef))
    fold_scores = FoldScores(weights[:-1], chosen.scores[:, 0])
    return Choice(tuning, take(fits, -1), variant, lane, dimension, correlations, fold_scores)


def _correlate_raw(data: Data, folds: Views, coef: Array) -> Array:
    """The held-out correlations (pairs,) on ``data`` of the folds' ``coef``."""

    def sum_products(fold: tuple[Views, Array]) -> Array:
        views = fold[0].attach(data)
        scores = jnp.where(is_included, views.scores(fold[1]), 0)
        u, v = orthonormalize(scores - views.mean(scores)[..., None], views.weights, 1e-2)
        return jnp.sum(jnp.stack([u * v, u**2, v**2]), -1, where=is_included & (views.weights == 0))

    is_included = folds.weights[-1] > 0
    sums = map_elements(sum_products, (take(folds, slice(-1)), coef)).sum(0)
    return _correlations(sums / is_included.sum(dtype=sums.dtype))


def _correlations(moments: Array) -> Array:
    """Pooled over the folds, each of whose scores have mean 0 and variance 1 in training."""
    product, *squares = moments
    # The score of a rare 0/1 column is nearly constant, and two constants are not correlated.
    return product / jnp.sqrt(jnp.maximum(jnp.stack(squares), MIN_VARIANCE).prod(0))
