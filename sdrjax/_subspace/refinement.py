"""The second stage of `sparse_sdr`: which moves to try, and which the held-out rows bear out."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.factors import top_eigenpairs, whiten
from sdrjax._core.linalg import divide, matmul, root
from sdrjax._core.records import choose, take
from sdrjax._core.schedule import map_elements, while_loop
from sdrjax._subspace.basis import basis_orders
from sdrjax._subspace.fit import MAX_REFINED_DIRECTIONS
from sdrjax._subspace.index_fit import blank_fit
from sdrjax._subspace.indices import Indices, as_indices
from sdrjax._subspace.moves import (
    FREE,
    FREE_FEWER,
    GROW,
    HOLD,
    HOLD_FEWER,
    STOP,
    Candidate,
    as_response,
    make_move,
)
from sdrjax._subspace.polynomial import count_terms
from sdrjax._subspace.redundancy import get_drop_tolerance
from sdrjax._subspace.scoring import Scoring
from sdrjax._subspace.search import Folds, direction_price
from sdrjax._subspace.size import Size
from sdrjax._subspace.spans import with_rows

ROWS_PER_FUNCTION = 4
MAX_FUNCTIONS = 64
# In standard errors of the held-out gain: what a further direction must win, and what a refit may
# lose. The linear fit is the winner of a search, so its held-out error flatters it.
GROWTH_MARGIN = 2.5
REFIT_MARGIN = 0.5
# A deviance too small to matter, however sure it is.
NEGLIGIBLE = 2.0
# The deviance that a further direction must gain beyond a linear one, for its wider choice of link.
LINK_PRICE = 6.0


class Refined(NamedTuple):
    """The best indices on all rows, and the held-out R² (d,) of the functions they predict best.

    ``fold_directions`` (folds, d, p) are each fold's, on its own standardised columns.
    """

    indices: Indices
    held_out_r2: Array
    fold_directions: Array


def refinable_depth(data: Data, size: Size) -> int:
    """How many directions the stage can look for; 0 if the problem is beyond it."""
    n, p = data.X.values.shape
    has_rows = len(basis_orders(data, size.depth)) <= min(n / ROWS_PER_FUNCTION, MAX_FUNCTIONS)
    if not has_rows or (size.is_exact and size.depth > MAX_REFINED_DIRECTIONS):
        return 0
    return min(size.width, MAX_REFINED_DIRECTIONS, p, n - 1)


def second_stage(
    values: Array, folds: Folds, dimension: Array, depth: int, is_exact: bool
) -> Refined:
    """Improve on the linear stage's ``dimension`` directions, with up to or exactly ``depth``.

    The moves lead from one ``current`` candidate to the next. It may run ahead of the ``best``,
    because two directions can show only together.
    """
    folds = folds._replace(directions=jax.vmap(partial(with_rows, count=depth))(folds.directions))
    whole = take(folds.scoring, -1).with_values(values)
    response, n_rows, is_real = as_response(whole), whole.n_rows, whole.design.weights > 0
    # By dimension, the deviance for each row that a link's terms gain by chance.
    terms = jnp.stack([count_terms(d, n_rows) for d in range(depth + 2)])
    chance = terms * len(response.basis) / n_rows

    def training_deviance(candidate: Candidate) -> Array:
        return whole.n_independent * (
            candidate.fits.link.deviance[-1] + chance[candidate.dimension]
        )

    def beats(new: Candidate, best: Candidate) -> Array:
        gain, error = _held_out_gain(best, new, whole)
        if is_exact:
            return (new.dimension == depth) & _is_no_worse(gain, error)
        extra = new.dimension - best.dimension
        price = extra * (direction_price(whole) + LINK_PRICE)
        is_clear = gain > jnp.maximum(price, GROWTH_MARGIN * error)
        # The folds can gain just by finding what the whole data already had.
        own_gain = training_deviance(best) - training_deviance(new)
        return (extra <= 0) | (
            is_clear & (own_gain > jnp.maximum(price, GROWTH_MARGIN * error / 2))
        )

    def next_move(first: Array, current: Candidate, best: Candidate) -> Array:
        can_shrink = (current.dimension > 1) & (not is_exact)
        is_open = {
            HOLD: False,
            HOLD_FEWER: can_shrink | (folds.n_supported < dimension),
            FREE_FEWER: can_shrink,
            FREE: current.fits.indices.n_held[-1] > 0,
            GROW: current.dimension < jnp.minimum(depth, best.dimension + 2),
            STOP: True,
        }
        moves = jnp.array(list(is_open), jnp.int32)
        return jnp.where(jnp.array(list(is_open.values())) & (moves >= first), moves, STOP).min()

    def one_move(state: tuple[Array, Candidate, Candidate]) -> tuple[Array, Candidate, Candidate]:
        move, current, best = state
        count = current.dimension
        bar = current.fits.cost[-1] + chance[count] - chance[count + 1]
        bar = jnp.where((move == GROW) & (not is_exact), bar, jnp.inf)
        fewer = folds.n_supported if is_exact else count - 1
        shrinks = (move == HOLD_FEWER) | (move == FREE_FEWER)
        count = jnp.where(shrinks, fewer, count)
        new, is_sound = make_move(values, folds, current, move, count, bar)

        gain, error = _held_out_gain(current, new, whole)
        tolerance = get_drop_tolerance(linear.held, new.dimension, whole, GROWTH_MARGIN * error)
        is_better = gain > jnp.where(move == HOLD_FEWER, -tolerance, 0)
        is_made = is_sound & jnp.where(
            move == FREE, _is_no_worse(gain, error), is_better | is_exact
        )
        current = choose((move == HOLD) | is_made, new, current)
        best = choose((move == HOLD) | (is_made & beats(new, best)), new, best)
        first = jnp.where((move == GROW) & is_made, FREE, move + 1)
        first = jnp.where(shrinks & is_made & (not is_exact), HOLD_FEWER, first)
        return next_move(first, current, best), current, best

    linear = as_indices(
        folds.directions[-1], whole.design, dimension, n_rows, is_held=jnp.array(True)
    )
    fits = jax.vmap(lambda _: blank_fit(linear, response))(folds.directions)
    blank, first = (
        Candidate(fits, response.basis * is_real),
        jnp.int32(jnp.where(dimension > depth, STOP, HOLD)),
    )
    best = while_loop(lambda state: state[0] < STOP, one_move, (first, blank, blank))[2]
    directions = map_elements(
        lambda fold: fold[0].directions(fold[1].with_values(values), fold[2]),
        take((best.fits.indices, folds.scoring.design, folds.directions), slice(-1)),
    )
    r2 = _held_out_r2(folds.scoring, best.errors, depth)
    return Refined(take(best.fits.indices, -1), r2, directions)


def _held_out_gain(old: Candidate, new: Candidate, whole: Scoring) -> tuple[Array, Array]:
    """The fall in held-out deviance from ``old`` to ``new``, and its standard error."""
    both = jnp.hstack([old.errors, new.errors])
    pooled = matmul(both, both.T) / (2 * whole.n_rows) + jnp.diag(as_response(whole).floors)
    gains = jnp.subtract(*jnp.sum(whiten(both, pooled) ** 2, 0).reshape(2, -1))
    effect = whole.n_rows / whole.n_independent
    return gains.sum() / effect, root(
        (jnp.sum(gains**2) - gains.sum() ** 2 / whole.n_rows) / effect
    )


def _is_no_worse(gain: Array, error: Array) -> Array:
    return -gain < jnp.maximum(REFIT_MARGIN * error, NEGLIGIBLE)


def _held_out_r2(folds: Scoring, errors: Array, count: int) -> Array:
    is_held_out = (folds.design.weights == 0) & (folds.design.weights[-1] > 0)
    null = jnp.sum(folds.basis * is_held_out[:, None], 0)
    total, left = matmul(null, null.T), matmul(errors, errors.T)
    gains, mixes = top_eigenpairs(total - left, min(count, len(null)))
    shares = divide(jnp.maximum(gains, 0), jnp.sum(mixes * matmul(total, mixes), 0))
    return with_rows(shares, count)
