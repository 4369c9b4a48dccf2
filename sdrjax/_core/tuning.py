"""Folds, and the one cross-validation loop.

A fold is a vector of row weights. The whole data set rides along as one more fold, so the
search and the final fit share one compiled solver.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.groups import sum_by_group
from sdrjax._core.linalg import divide, matmul, root
from sdrjax._core.moments import Design, standardize
from sdrjax._core.records import choose, record, take
from sdrjax._core.replicates import group_rows
from sdrjax._core.schedule import map_with_total, while_loop

# Added to the loss of a fit that lacks a direction it was asked for, so that a search goes on.
INCOMPLETE = 100


@record
class Tuning:
    """A cross-validation curve. Each field but ``best`` has one entry for each penalty.

    Attributes
    ----------
    penalties : in the order tried, the sparsest fit first. With two views, (x, y) pairs; for a
        method without a penalty, its thresholds or levels.
    loss : the held-out criterion; lower is better. It is 100 or more too high for a fit with fewer
        directions or pairs than were asked for.
    error : its standard error.
    evaluated : False after the search stopped; there ``loss`` repeats its last value.
    best : the index of the chosen penalty.
    """

    penalties: Array
    loss: Array
    error: Array
    evaluated: Array
    best: Array


class HeldOut(NamedTuple):
    """The mean of held-out losses over the rows, and its standard error."""

    mean: Array
    error: Array


class FoldScores(NamedTuple):
    """Each fold's training ``weights`` (folds, n), and its fit's ``scores`` (folds, d, n)."""

    weights: Array
    scores: Array


def row_order(data: Data) -> Array:
    """What to deal rows by, (n,): the ranks of y, or else how far out a row of Y or X lies.

    No unit, sign or order of the columns changes the latter.
    """
    if len(data.ranks):
        return data.ranks[0]
    design = standardize(data.y if data.widths[1] else data.X, data.weights)
    return matmul(design.standardized() ** 2 - 1, jnp.sign(design.inverse_scale))


def read_key(key: Array | None) -> Array:
    """The user's random key, or the fixed one."""
    if key is None:
        return jax.random.key(0)
    is_array = isinstance(key, Array | np.ndarray)
    if not is_array or (key.ndim == 0 and not jnp.issubdtype(key.dtype, jax.dtypes.prng_key)):
        raise ValueError("key must be a JAX random key, such as jax.random.key(0), not a number.")
    return key


def fold_weights(data: Data, n_folds: int, key: Array | None) -> Array:
    """Training weights (folds + 1, n); the last row holds nothing out.

    Groups are assigned to the folds in turn, by size and then by mean `row_order`. So every fold
    spans the response, and the order of the rows does not matter. A key shuffles each round.
    """
    if n_folds == 0:
        return data.weights[None]
    groups, is_included = group_rows(data).groups, data.weights > 0
    assert groups is not None
    counts = is_included.astype(data.X.values.dtype)
    sizes = sum_by_group(counts, groups)
    ranks = divide(sum_by_group(jnp.where(is_included, row_order(data), 0) * counts, groups), sizes)
    n_folds, turns = min(n_folds, len(ranks)), jnp.arange(len(ranks), dtype=jnp.int32)
    if key is None:
        order = jnp.lexsort((ranks, -sizes))
    else:
        ties, rounds = jax.random.bits(read_key(key), (2, len(ranks)), jnp.uint32)
        order = jnp.lexsort((ties, ranks, -sizes))[jnp.lexsort((rounds, turns // n_folds))]
    fold = jnp.zeros_like(turns).at[order].set(turns % n_folds, unique_indices=True)
    training = jnp.where(fold[groups] != jnp.arange(n_folds + 1)[:, None], counts, 0)
    return training / training.sum(1, keepdims=True)


def held_out_rows(design: Design) -> Array:
    """(n, p): a fold's held-out rows, as its training rows standardise them; 0 in the others."""
    return design.standardized() * (design.weights[:, None] == 0)


def penalty_grid(top: Array, ratio: float, shape: tuple[int, int]) -> Array:
    """Blocks of falling penalties, from the least power of ``ratio`` that is at least ``top``.

    On this lattice a small change in the data leaves the tuned penalty exactly where it was.
    """
    return on_lattice(top, ratio, jnp.arange(shape[0] * shape[1])).reshape(shape)


def on_lattice(values: Array, ratio: float, steps_down: Array | int = 0) -> Array:
    """The least power of ``ratio`` that is at least each value, or so many steps below it."""
    first = jnp.floor(jnp.log(jnp.maximum(values, 1e-20)) / jnp.log(ratio))
    return (ratio ** (first + steps_down)).astype(values.dtype)


def within_training_range(scores: Array, weights: Array, margin: float = 0) -> Array:
    """Scores (..., n) clipped to their training range, plus a ``margin`` times it on each side."""
    lowest = jnp.where(weights > 0, scores, jnp.inf).min(-1, keepdims=True)
    highest = jnp.where(weights > 0, scores, -jnp.inf).max(-1, keepdims=True)
    extra = margin * (highest - lowest) if margin else 0
    return jnp.clip(scores, lowest - extra, highest + extra)


def compare(candidates: Array, losses: Array, slack: Array | float = 0.0) -> Tuning:
    """The curve of a grid that every fold tried in full, with ``losses`` (folds, candidates).

    The first candidate within ``slack`` of the least mean loss is chosen.
    """
    loss = losses.mean(0)
    loss = jnp.where(jnp.isnan(loss), jnp.inf, loss)
    error = root(losses.var(0) / max(len(losses) - 1, 1))
    best = jnp.argmax(loss <= loss.min() + slack)
    return Tuning(candidates, loss, error, jnp.ones(len(loss), bool), best)


def cross_validate[Fold, State](
    advance: Callable[[Fold, State, Array, Array], tuple[State, Array]],
    criterion: Callable[[HeldOut], tuple[Array, Array]],
    n_selected: Callable[[State], Array],
    folds: Fold,
    starts: State,
    weights: Array,
    penalties: Array,
    *,
    clear_rise: Array | float = jnp.inf,
    min_crowding: float = 0.0,
    max_crowding: Array | float = jnp.inf,
    handicap: Callable[[State, Array, HeldOut], Array | float] = lambda *_: 0,
    steer: Callable[[Array, Array], Array] | None = None,
    are_rivals: bool = False,
    patience: Callable[[Array], Array | int] = lambda _: 3,
    keep: Callable[[State], Any] = lambda states: take(states, -1),
) -> tuple[Tuning, Any, HeldOut]:
    """Walk all folds down blocks of penalties, until the held-out loss has clearly risen.

    Parameters
    ----------
    advance : ``(fold, state, block, precise)`` to the next state and every row's losses
        (..., n). ``precise`` (lanes,) marks the fits that may become the answer; the others
        need only be good enough to compare.
    criterion : from the held-out losses, one number to minimise for each penalty of the block,
        and its standard error.
    n_selected : how many variables a state uses at each penalty.
    folds, starts : what each fold keeps fixed and where it starts, stacked like ``weights``.
    weights : (folds + 1, n), from `fold_weights`.
    penalties : (blocks, lanes, ...), decreasing.
    clear_rise : caps the standard error that a rise is measured against.
    min_crowding, max_crowding : whatever the loss does, the search goes on while it has fewer
        variables for each row than the first, and ends once it has more than the second.
    handicap : from the whole data's state, the block and the held-out losses, what to add to each
        criterion; at least 0.
    steer : gives the next block of penalties from the last one and its criteria.
    are_rivals : whether the lanes are rival moves and not a sequence, as they are under ``steer``.
    patience : from the variables for each row, how many blocks past its best the search may go.
    keep : what to return of the stacked states; by default that of the whole data.

    Returns
    -------
    The curve; and, at the block with the best penalty, the kept states and the losses.
    """
    n_blocks, n_lanes, *per_lane = penalties.shape
    is_real = weights[-1] > 0
    n_rows = is_real.sum(dtype=weights.dtype)
    is_whole = jnp.arange(len(weights)) == len(weights) - 1

    def next_block(search: _Search) -> _Search:
        block = search.penalties[search.block]

        def one_fold(sums: Array, lane: tuple[Fold, State, Array, Array]) -> tuple[Array, Any]:
            # The whole data comes last and holds nothing out, so by then the sums are complete.
            fold, state, training, is_last = lane
            mean, square = sums / n_rows
            held_out = HeldOut(mean, root((square - mean**2) / n_rows))
            loss, error = criterion(held_out)
            precise = is_last & ~(loss > search.curve[0].min())
            state, losses = advance(fold, state, block, precise)
            losses = jnp.where((training == 0) & is_real, losses, 0)
            sums += matmul(jnp.stack([losses, losses**2]), jnp.ones_like(training))
            return sums, (state, held_out, loss, error)

        lanes = folds, search.states, weights, is_whole
        results = map_with_total(one_fold, jnp.stack([nothing, nothing]), lanes)
        whole, held_out, loss, error = take(results, -1)
        loss = jnp.where(jnp.isnan(loss), jnp.inf, loss + handicap(whole, block, held_out))
        curve = search.curve.at[:, search.block].set(jnp.stack([loss, error]))
        best = jnp.argmin(curve[0])
        least, margin = curve.reshape(2, -1)[:, best]
        since_best = search.block - best // n_lanes
        kept = choose(since_best == 0, (keep(results[0]), held_out), search.kept)
        # Early on the loss can rise and then fall, when variables help only in pairs. So the
        # rise must be a whole standard error at first, and less as the model fills up.
        crowding = n_selected(whole)[-1] / n_rows
        margin = jnp.minimum(margin, clear_rise) * jnp.maximum(1 - crowding, 0.1)
        risen = (
            loss if steer or are_rivals else loss[-(n_lanes // 4 + 1) :]
        ).min() > least + margin
        done = (risen | (since_best >= patience(crowding))) & (crowding >= min_crowding)
        done |= (crowding > max_crowding) | (search.block + 1 == n_blocks)
        grid = search.penalties
        if steer:
            grid = grid.at[search.block + 1].set(steer(block, loss), mode="drop")
        return _Search(search.block + 1, done, grid, results[0], curve, kept)

    # Jitted, it is traced once for its shapes and its work.
    advance = jax.jit(advance)
    example = *take((folds, starts), -1), penalties[0], jnp.zeros(n_lanes, bool)
    losses = jax.eval_shape(advance, *example)[1]
    nothing = jnp.zeros(losses.shape[:-1], losses.dtype)
    search = _Search(
        block=jnp.int32(0),
        done=jnp.array(False),
        penalties=penalties,
        states=starts,
        curve=jnp.full((2, n_blocks, n_lanes), jnp.inf, penalties.dtype),
        kept=(keep(starts), HeldOut(nothing, nothing)),
    )
    search = while_loop(lambda search: ~search.done, next_block, search)
    index, count = jnp.arange(n_blocks * n_lanes), search.block * n_lanes
    loss, error = search.curve.reshape(2, -1)[:, jnp.minimum(index, count - 1)]
    tried = search.penalties.reshape(-1, *per_lane)
    return Tuning(tried, loss, error, index < count, jnp.argmin(loss)), *search.kept


class _Search(NamedTuple):
    block: Array
    done: Array
    penalties: Array
    states: Any
    curve: Array
    kept: tuple[Any, HeldOut]
