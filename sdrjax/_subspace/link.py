"""From a few scores to a prediction, with every choice made on out-of-fold scores."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import divide
from sdrjax._core.records import is_concrete, record
from sdrjax._core.tables import Table
from sdrjax._core.tuning import FoldScores
from sdrjax._subspace.class_link import Discriminant, fit_discriminant
from sdrjax._subspace.mean_link import Spline, fit_spline, select_rows

N_FOLDS = 5
# The choices need no more rows than this. The link itself is fitted to all.
MAX_TUNING_ROWS = 20_000


class FittedLink(NamedTuple):
    """A link, the rows (n,) that it was fitted to, and its cross-validated scores.

    ``score`` is R² or the accuracy, and ``log_loss`` is None for a numeric y.
    """

    link: Spline | Discriminant
    is_used: Array
    score: Array
    log_loss: Array | None


@record
class Training:
    """What a link is fitted to: the scores (n, d), and y (n, q) or else indicators (classes, n).

    Only the rows that are ``is_included`` (n,) count. Scores are nearly white, or zero. The link
    can cost more than the directions, so it is fitted at the first prediction or summary.
    """

    scores: Array
    y: Table | None
    indicators: Array | None
    is_included: Array
    folds: FoldScores | None

    def fit_link(self) -> FittedLink:
        """The link that suits the response."""
        return self._cached if all(map(is_concrete, jax.tree.leaves(self))) else _fit_link(self)

    @functools.cached_property
    def _cached(self) -> FittedLink:
        # Inside a user's jit, this would otherwise be traced, and fitted at every call.
        with jax.core.eval_context():
            return _fit_link(self)


@jax.jit
def _fit_link(training: Training) -> FittedLink:
    scores, is_used = training.scores, training.is_included
    if training.y is not None:
        is_used = select_rows(lax.stop_gradient(scores), training.y, is_used)
    folds = lax.stop_gradient(training.folds or _split_rows(training, is_used))
    rows = slice(None, None, -(-len(scores) // MAX_TUNING_ROWS))
    is_training = (folds.weights > 0) & is_used
    # A row that the search excluded is held out by every fold, and must count once.
    held_out = (~is_training & is_used).astype(scores.dtype)
    tuning = (
        folds.scores.mT[:, rows],
        is_training[:, rows],
        divide(held_out, held_out.sum(0))[:, rows],
    )
    if training.y is not None:
        spline, r2 = fit_spline(scores, training.y, is_used, tuning, rows)
        return FittedLink(spline, is_used, r2, None)
    assert training.indicators is not None
    link, accuracy, log_loss = fit_discriminant(scores, training.indicators * is_used, tuning, rows)
    return FittedLink(link, is_used, accuracy, log_loss)


def _split_rows(training: Training, is_used: Array) -> FoldScores:
    """Folds that share the final scores, for a fit that made no folds of its own."""
    scores, y, indicators = lax.stop_gradient((training.scores, training.y, training.indicators))
    keys = y.values[:, 0] if y else jnp.argmax(jnp.asarray(indicators), 0)
    order = jnp.lexsort((scores[:, 0], keys, ~is_used))
    folds = order.at[order].set(jnp.arange(len(order), dtype=order.dtype) % N_FOLDS)
    is_training = folds != jnp.arange(N_FOLDS)[:, None]
    return FoldScores(is_training, jnp.broadcast_to(scores.T, (N_FOLDS, *scores.T.shape)))
