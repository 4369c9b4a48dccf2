"""Where the alternation starts: seeds, refined by a short pilot fit and ranked."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._cca.alternation import Pairs, alternate
from sdrjax._cca.rank_reduction import eliminate
from sdrjax._cca.seeds import find_seeds, seeds_among
from sdrjax._cca.views import Views
from sdrjax._core.linalg import divide, largest_entries, matmul, norm, root

# The largest entries need not belong to the strongest pair, so a few more are seeded.
SPARE_PAIRS = 2
PILOT_SWEEPS = 4
PILOT_VARIABLES_PER_PAIR = 16
# Penalties, as multiples of the largest correlation to expect of noise.
PILOT_PENALTY = 0.7
LARGEST_PENALTY = 1.6
# Neither may exceed this share of the penalty that would empty a pair.
MAX_SHARE = 0.7


class Start(NamedTuple):
    """Pairs (2, pairs, width), their scores, and the largest penalties (2,) worth trying."""

    coef: Array
    scores: Array
    top: Array


def find_start(views: Views, n_pairs: int, factors: Array | None = None) -> Start:
    """The best ``n_pairs`` of the pilot's, the strongest first.

    ``factors`` (2, width) are those that shrank the columns, and so discount a pair.
    """
    count = min(n_pairs + SPARE_PAIRS, len(views.x.mean), len(views.y.mean))

    def refine(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        coef, scores, pull = _pilot(views, *state[:2], factors)
        if count > n_pairs:
            spares = seeds_among(views, coef[:, :n_pairs], scores[:, :n_pairs], count - n_pairs)
            coef = coef.at[:, n_pairs:].set(spares[0])
            scores = scores.at[:, n_pairs:].set(spares[1])
        return coef, scores, jnp.abs(pull)

    state = *find_seeds(views, count), jnp.zeros_like(views.penalty_scale)
    coef, scores, pull = lax.fori_loop(0, 2, refine, state)
    share = jnp.minimum(MAX_SHARE, divide(LARGEST_PENALTY * views.noise(), pull.max(-1)))
    top = share * divide(pull, views.penalty_scale).max(-1)
    return Start(coef[:, :n_pairs], scores[:, :n_pairs], top)


def _pilot(
    views: Views, coef: Array, scores: Array, factors: Array | None
) -> tuple[Array, Array, Array]:
    """A few sweeps at a penalty set by the noise: the pairs, ranked, and the best one's pull."""
    noise = views.noise()

    def thresholds(pull: Array) -> Array:
        most = MAX_SHARE * jnp.abs(pull).max(-1, keepdims=True)
        levels = jnp.minimum(PILOT_PENALTY * noise[:, None, None, None], most)
        return jnp.broadcast_to(levels, pull.shape)

    seeds = Pairs(coef[:, None], scores[:, None], jnp.zeros(1, coef.dtype))
    size = min(views.width, PILOT_VARIABLES_PER_PAIR * coef.shape[1])
    pilot, pull = alternate(views, seeds, thresholds, 1e-2, PILOT_SWEEPS, [size], eliminate)
    is_alive = jnp.any(pilot.coef[:, 0] != 0, -1, keepdims=True).all(0)
    coef = jnp.where(is_alive, pilot.coef[:, 0], coef)
    scores = jnp.where(is_alive, pilot.scores[:, 0], scores)

    correlations = divide(jnp.sum(coef[0] * pull[0, 0], -1), root(views.mean(scores[0] ** 2)))
    if factors is not None:
        correlations *= divide(norm(coef * factors[:, None], -1), norm(coef, -1)).prod(0)
    # The deviance saved, less what so many variables, picked from noise, could have saved.
    n_effective = divide(jnp.abs(coef).sum(-1), norm(coef, -1)) ** 2
    merit = -jnp.log1p(-jnp.minimum(correlations**2, 0.9999)) - matmul(noise**2, n_effective)
    order = largest_entries(jnp.where(correlations > 0, merit, -jnp.inf), len(merit))
    return coef[:, order], scores[:, order], pull[:, 0, order[0]]
