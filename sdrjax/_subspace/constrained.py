"""The steps of `c3` for one pair, on covariances alone.

``gram`` (p, p) is that of the standardised columns, and ``cross`` (m, p) their covariance with
orthonormal functions of y. A pair must be uncorrelated, on both sides, with the ``earlier`` ones.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.factors import cholesky, jitter, solve_lower, top_eigenpairs
from sdrjax._core.linalg import divide, matmul, norm, normalize, orthonormalize, root
from sdrjax._core.records import choose
from sdrjax._core.schedule import while_loop
from sdrjax._solvers.penalties import Penalty
from sdrjax._solvers.proximal_gradient import Goal, descend

# The penalty is found by halving its logarithm, from this many decades below the largest.
DECADES = 4
HALVINGS = 9
TOL = 1e-4
# A correlation with an earlier pair may be this many times TOL; the last step removes it.
BREACH_ALLOWANCE = 10
MAX_SWEEPS = 3000
MAX_STEPS = 2000
# The weight of the squared constraints in the augmented Lagrangian.
STIFFNESS = 10.0


class Pair(NamedTuple):
    """Weights on the columns (..., p) and on the functions (..., m), each of unit variance."""

    b: Array
    a: Array


def whiten_cross(gram: Array, cross: Array) -> tuple[Array, Array]:
    """The Cholesky factor of ``gram``, and ``cross`` for the whitened columns."""
    factor = cholesky(gram, jitter(gram))
    return factor, solve_lower(factor, cross.T).T


def best_pair(gram: Array, cross: Array, earlier: Pair, support: Array) -> Pair:
    """The pair of greatest correlation on some variables; zero if the constraints leave none."""
    rows = jnp.concatenate([cross, matmul(earlier.b, gram)]) * support
    factor, rows = whiten_cross(gram * support * support[:, None], rows)
    white = _outside(rows[: len(cross)], rows[len(cross) :])
    white = _outside(white.T, earlier.a).T
    values, vectors = top_eigenpairs(matmul(white, white.T), 1)
    a = jnp.where(values > 1e-8, vectors[:, 0], 0)
    b = solve_lower(factor, matmul(a, white), transpose=True)
    return Pair(_unit(b, gram), a)


def constrained_pair(gram: Array, cross: Array, earlier: Pair, least: Array) -> tuple[Pair, Array]:
    """The pair of least |b|_1 whose correlation is still ``least``, and its last sweep's change."""
    dense = best_pair(gram, cross, earlier, jnp.ones(len(gram), bool))
    cross = _outside(cross.T, earlier.a).T
    rules = orthonormalize(matmul(earlier.b, gram), jnp.ones_like(dense.b), 1e-4)
    hessian = gram + STIFFNESS * matmul(rules.T, rules)

    def response(b: Array) -> Array:
        return normalize(matmul(cross, b))

    def sweep(penalty: Array, state: _Sweep) -> _Sweep:
        pull = matmul(response(state.b), cross) - matmul(state.multipliers, rules)
        gradient = matmul(state.b, hessian) - pull
        terms = Penalty(jnp.full_like(pull, penalty)[None], jnp.zeros_like(pull)[None])
        slack = jnp.clip(state.change, TOL, 1e-2)[None] * _sd(state.b, gram) / 20
        goal = Goal(
            slack * jnp.abs(state.b).sum(), jnp.ones_like(slack), slack, jnp.int32(MAX_STEPS)
        )
        start = state.b[None, None], gradient[None, None]
        b = descend(lambda move: matmul(move, hessian), *start, terms, goal)[0][0, 0]
        breach = matmul(rules, b)
        change = jnp.maximum(_sd(b - state.b, gram), jnp.abs(breach).max() / BREACH_ALLOWANCE)
        change = divide(change, _sd(b, gram))
        return _Sweep(b, state.multipliers + STIFFNESS * breach, change, state.number + 1)

    def halve(_: int, state: tuple[_Sweep, Array, Array]) -> tuple[_Sweep, Array, Array]:
        kept, low, high = state
        penalty = jnp.sqrt(low * high)
        trial = while_loop(
            lambda state: (state.change > TOL) & (state.number < MAX_SWEEPS),
            lambda state: sweep(penalty, state),
            kept._replace(change=jnp.ones_like(penalty), number=jnp.int32(0)),
        )
        is_enough = norm(matmul(cross, _unit(trial.b, gram)), 0) >= jnp.maximum(least, TOL)
        # Near the penalty that empties the pair the sweeps can cycle; a lower one is then tried.
        kept = kept._replace(change=jnp.where(kept.number == 0, trial.change, kept.change))
        return choose(
            is_enough & (trial.change <= TOL), (trial, penalty, high), (kept, low, penalty)
        )

    top = 0.95 * norm(cross, 0).max()
    start = _Sweep(dense.b, jnp.zeros_like(rules[:, 0]), jnp.zeros_like(top), jnp.int32(0))
    kept = lax.fori_loop(0, HALVINGS, halve, (start, top * 10.0**-DECADES, top))[0]
    return Pair(_unit(kept.b, gram), response(kept.b)), kept.change


class _Sweep(NamedTuple):
    b: Array
    multipliers: Array
    change: Array
    number: Array


def filter_variables(gram: Array, cross: Array, earlier: Pair, pair: Pair, n_rows: int) -> Array:
    """(p,) bool: the pair's largest weights, as many as the BIC of their correlation prefers."""
    # Each earlier pair takes one variable to stay uncorrelated with, by default one of its own.
    fewest = 1 + earlier.b.any(1).sum()
    most = jnp.maximum(jnp.sum(pair.b != 0), fewest)
    places = jnp.argsort(jnp.lexsort((-jnp.abs(earlier.b).max(0), -jnp.abs(pair.b))))
    rules, pull = matmul(earlier.b, gram), matmul(pair.a, cross)

    def bic(size: Array) -> Array:
        b = jnp.where(places < size, pair.b, 0)
        restored = _outside(b, rules * (places < size))
        r = matmul(_unit(restored, gram), pull)
        value = n_rows * jnp.log(jnp.maximum(1 - r**2, 1e-6)) + size * math.log(n_rows)
        return jnp.where((size >= fewest) & (size <= most), value, jnp.inf)

    values = lax.map(bic, jnp.arange(1, len(gram) + 1), batch_size=128)
    return (places <= values.argmin()) & pair.b.any()


def _outside(vectors: Array, rows: Array) -> Array:
    """``vectors`` (..., k) less their projection on the span of ``rows`` (d, k)."""
    basis = orthonormalize(rows, jnp.ones_like(rows[0]), 1e-4)
    return vectors - matmul(matmul(vectors, basis.T), basis)


def _sd(b: Array, gram: Array) -> Array:
    return root(matmul(matmul(b, gram), b))


def _unit(b: Array, gram: Array) -> Array:
    return divide(b, _sd(b, gram))
