"""Wedderburn's rank reduction of a cross-covariance M, by pairs (b, a) in turn:

    M - M a (b' M a)^-1 b' M

Each pair lowers the rank by exactly one, however roughly it was estimated. Mai and Zhang's
deflation does so only for settled pairs, and from rough ones leaves a remnant that looks like
a further pair.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import divide, matmul


def annihilate(rows: Array, found: Array, weights: Array) -> Array:
    """Take from scores of X, (..., n), all that they share with Y through the ``found`` pairs.

    ``found`` (2, pairs, n) comes from `innovations`. Reverse it for scores of Y.
    """
    links = matmul(found[0] * found[1], weights)
    return rows - matmul(divide(matmul(rows * weights, found[1].T), links), found[0])


def add_innovation(found: Array, index: Array, pair: Array, weights: Array) -> Array:
    """``found``, with what is new in the scores ``pair`` (2, n) at ``index``."""
    new = jax.vmap(annihilate, (0, 0, None))(pair, jnp.stack([found, found[::-1]]), weights)
    return found.at[:, index].set(new)


def innovations(scores: Array, weights: Array) -> Array:
    """Each pair of ``scores`` (2, pairs, n), less all that it shares through the earlier ones."""

    def add(index: Array, found: Array) -> Array:
        return add_innovation(found, index, scores[:, index], weights)

    return lax.fori_loop(0, scores.shape[1], add, jnp.zeros_like(scores))


def eliminate(coef: Array, own: Array, cross: Array) -> Array:
    """The same reduction as a `sdrjax._cca.alternation.Deflation`."""

    def remove(index: Array, cross: Array) -> Array:
        links = matmul(cross, coef[:, index, :, None])
        is_later = jnp.arange(coef.shape[1])[:, None] > index
        return cross - divide(links * is_later, links[:, index, None]) * cross[:, index, None]

    return lax.fori_loop(0, coef.shape[1] - 1, remove, cross)
