"""One move of the second stage of `sparse_sdr`, made on all rows and again in every fold."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sdrjax._core.linalg import divide
from sdrjax._core.moments import Design
from sdrjax._core.records import choose, take
from sdrjax._core.schedule import map_if_last_succeeds, switch, while_loop
from sdrjax._core.tuning import within_training_range
from sdrjax._subspace.index_fit import Fitted, blank_fit, fit_indices
from sdrjax._subspace.indices import as_indices
from sdrjax._subspace.polynomial import Response
from sdrjax._subspace.proposal import N_SEEDS, propose, with_seed
from sdrjax._subspace.scoring import Scoring
from sdrjax._subspace.search import Folds

# In the order tried. To HOLD is to fit only a link to the linear stage's directions, to FREE is to
# refit the directions too, and to GROW is to add one. FEWER leaves out the last linear directions.
HOLD, HOLD_FEWER, FREE_FEWER, FREE, GROW, STOP = range(6)
# Seeds often lead to one fit, so a later one must cost this much less than an earlier one.
SEED_MARGIN = 1e-3


class Candidate(NamedTuple):
    """Each fold's fit, with the whole data's last; and each row's held-out residuals (m, n)."""

    fits: Fitted
    errors: Array

    @property
    def dimension(self) -> Array:
        """That of every fit."""
        return self.fits.indices.dimension[-1]


def as_response(scoring: Scoring) -> Response:
    """A rough function's residuals have heavy tails, so it is kept from outweighing the others."""
    floors = 1e-3 + 0.3 * (1 / scoring.trust - 1)
    return Response(scoring.basis, floors, scoring.n_rows, scoring.n_rows / scoring.n_independent)


def make_move(
    values: Array, folds: Folds, old: Candidate, move: Array, dimension: Array, bar: Array
) -> tuple[Candidate, Array]:
    """A move from ``dimension`` directions, and whether it is sound.

    It is if it converges on all rows at a cost below ``bar``. Only then do the folds follow.
    """
    weights = folds.scoring.design.weights

    def fit_fold(index: Array) -> tuple[Fitted, Array]:
        scoring, linear, start = take((folds.scoring, folds.directions, old.fits), index)
        design, response = scoring.design.with_values(values), as_response(scoring)
        own_bar = jnp.where(index == len(weights) - 1, bar, -jnp.inf)
        fit = _moved(start, linear, design, response, move, dimension, own_bar)
        has_rank = fit.indices.is_member.sum() >= fit.indices.is_free.sum()
        return fit, (fit.cost < bar) & fit.converged & has_rank

    fits, is_sound = map_if_last_succeeds(fit_fold, old.fits)
    is_held_out = (weights == 0) & (weights[-1] > 0)
    basis, fitted = (
        jnp.where(is_held_out[:, None], rows, 0).sum(0)
        for rows in (folds.scoring.basis, within_training_range(fits.link.fitted, weights[:, None]))
    )
    # `predict` shrinks an overfitted link, so candidates are compared after that.
    factor = jnp.clip(divide(jnp.sum(basis * fitted), jnp.sum(fitted**2)), 0, 1)
    return Candidate(fits, basis - factor * fitted), is_sound


def _moved(
    old: Fitted,
    linear: Array,
    design: Design,
    response: Response,
    move: Array,
    dimension: Array,
    bar: Array,
) -> Fitted:
    """The move on one set of rows. All moves share one call of the fit, which is compiled once."""
    grows, coef = (
        move == GROW,
        jnp.where(move == FREE, old.indices.directions(design, linear), linear),
    )
    restart = as_indices(coef, design, dimension, response.n_rows, is_held=move <= HOLD_FEWER)
    no_seeds = jnp.zeros((N_SEEDS, 2), jnp.int32), jnp.ones(N_SEEDS, coef.dtype)
    seeds = switch(jnp.int32(grows), [lambda: no_seeds, lambda: propose(old, design)])

    def from_seed(state: tuple[Array, Fitted]) -> tuple[Array, Fitted]:
        index, best = state
        start = choose(grows, with_seed(old.indices, design, *take(seeds, index)), restart)
        fit = fit_indices(start, design, response, jnp.minimum(bar, best.cost), grows)
        return index + 1, choose((index == 0) | (fit.cost < best.cost - SEED_MARGIN), fit, best)

    n_starts, initial = jnp.where(grows, N_SEEDS, 1), (jnp.int32(0), blank_fit(restart, response))
    return while_loop(lambda state: state[0] < n_starts, from_seed, initial)[1]
