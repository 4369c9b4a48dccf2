"""One set of weighted rows, made ready for any number of fits."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sdrjax._cca.alternation import Pairs
from sdrjax._cca.views import Views
from sdrjax._core.data import Data
from sdrjax._core.factors import cholesky, jitter
from sdrjax._core.linalg import divide, root
from sdrjax._core.moments import Design
from sdrjax._core.records import record
from sdrjax._solvers.target import MAX_GRAM_VARIABLES


@record
class Fold:
    """Views, and where their fits start.

    Attributes
    ----------
    views : without the values that the data already holds, so that folds stack without copies.
    compact : for tall data, a few rows with the same covariances; otherwise None.
    """

    views: Views
    compact: Views | None
    start: Any

    def fit(self, data: Data, method: Callable[..., Pairs], *options: Any) -> Pairs:
        """``method(views, start, *options)``, which stacks its pairs by variant."""
        views = self.views.attach(data)
        if self.compact is None:
            return method(views, self.start, *options)
        pairs = method(self.compact, self.start, *options)
        return pairs._replace(scores=jax.vmap(views.scores)(pairs.coef))


def make_fold(data: Data, views: Views, find_start: Callable[[Views], Any]) -> Fold:
    """Visit the rows once if that pays, and find the start."""
    n_columns = len(views.x.mean) + len(views.y.mean)
    is_tall = n_columns <= min(len(views.weights) / 4, MAX_GRAM_VARIABLES)
    compact = _compact(views) if is_tall else None
    return Fold(views.detach(data), compact, find_start(compact or views))


def _compact(views: Views) -> Views:
    """The rows of the Cholesky factor of both views' joint covariance."""
    x, y = views.designs
    both = jax.tree.map(lambda *leaves: jnp.concatenate(leaves, -1), x, y)
    gram = dataclasses.replace(both, weights=views.weights).gram()
    sd = root(jnp.diagonal(gram))
    gram = divide(gram, sd * sd[:, None])
    rows = cholesky(gram, jitter(gram)).T
    # Nothing here is centred again, so the weights are free to keep `Views.noise` as it was.
    weight = jnp.sqrt(views.mean(views.weights) / len(rows))
    weights = jnp.full_like(sd, weight)
    sides = (
        Design(rows[:, side] / jnp.sqrt(weight), weights, 0 * sd[side], sd[side])
        for side in (slice(len(x.mean)), slice(len(x.mean), None))
    )
    return Views(next(sides), next(sides), views.penalty_scale)
