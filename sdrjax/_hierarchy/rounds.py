"""The rounds of selecting and combining, on one set of weighted rows."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import (
    divide,
    epsilon,
    largest_entries,
    matmul,
    norm,
    normalize,
    orthonormalize,
    root,
)
from sdrjax._core.moments import Design
from sdrjax._core.records import record, static, take
from sdrjax._core.schedule import while_loop
from sdrjax._core.tuning import penalty_grid
from sdrjax._hierarchy.operators import Product
from sdrjax._hierarchy.program import Program
from sdrjax._solvers.forward import select_forward
from sdrjax._solvers.losses import LOSSES
from sdrjax._solvers.path import PathPoint, path_start
from sdrjax._solvers.penalties import Penalty
from sdrjax._solvers.solve import solve
from sdrjax._solvers.target import make_target

FINGERPRINT_SIZE = 8
# The lasso's path: forty penalties to a decade, in blocks of ten, over three decades.
PATH_RATIO = 10 ** (-1 / 40)
PATH_SHAPE = (12, 10)


@record
class Plan:
    """The static choices of a search."""

    operator: Product
    by_lasso: bool = static()
    n_terms: int = static()
    n_rounds: int = static()
    is_standardized: bool = static()


class Rounds(NamedTuple):
    """The R = n_rounds + 1 selections, each with its most useful terms first.

    Attributes
    ----------
    errors : (R, K + 1), the mean squared error of the first k terms on the weighted rows; infinite
        past the last term that was found.
    held_out : (R, K + 1, n), every row's squared error.
    """

    program: Program
    errors: Array
    held_out: Array


class _Dictionary(NamedTuple):
    """Room for every term that the rounds can make. One not yet made, or made twice, is zero."""

    features: Array
    fingerprints: Array
    recipes: Program


def run_rounds(plan: Plan, inputs: Array, design: Design, y: Array) -> Rounds:
    """Grow and select, from ``inputs`` (n, p), their ``design`` and the response (q, n)."""
    (n, p), k, weights = inputs.shape, plan.n_terms, design.weights
    left, right, variant = (jnp.asarray(part, jnp.int32) for part in plan.operator.pairs(k))
    capacity = plan.n_rounds * len(left)
    y = y - matmul(y, weights)[:, None]
    probes = jax.random.normal(jax.random.key(0), (n, FINGERPRINT_SIZE), jnp.float32)
    probes *= jnp.sqrt(weights)[:, None]

    def select(dictionary: _Dictionary, values: Array) -> tuple[Array, Array, Rounds]:
        features = dictionary.features
        if plan.by_lasso:
            listed, is_real = _lasso_shortlist(features, y, weights, k)
            features = features[listed] * is_real[:, None]
        chosen = select_forward(features, y, weights, k)
        is_found, chosen = chosen >= 0, jnp.maximum(chosen, 0)
        scores = orthonormalize(features[chosen] * is_found[:, None], weights, 0.0)
        chosen = listed[chosen] if plan.by_lasso else chosen
        fitted = jnp.cumsum(matmul(scores, (y * weights).T)[..., None] * scores[:, None], 0)
        squares = jnp.sum((y - jnp.concatenate([0 * y[None], fitted])) ** 2, 1)
        errors = matmul(jnp.where(weights > 0, squares, 0), weights)
        errors = jnp.where(jnp.append(True, is_found), errors, jnp.inf)
        return values[chosen], is_found, Rounds(take(dictionary.recipes, chosen), errors, squares)

    def one_round(state: tuple[_Dictionary, Array], index: Array) -> tuple[tuple, Rounds]:
        dictionary, values = state
        terms, is_found, outcome = select(dictionary, values)
        if capacity == 0:
            return state, outcome
        f, g = terms[left], terms[right]
        made = plan.operator.apply(f, g, plan.operator.learn(f, g, variant, weights))
        is_sound = is_found[left] & is_found[right] & jnp.isfinite(made).all(1)
        made = jnp.where(is_sound[:, None], made, 0)
        features = _standardized(made, weights)
        fingerprints = normalize(matmul(features, probes))
        is_new = _is_new(fingerprints, dictionary.fingerprints)[:, None]
        recipes = Program(jnp.full_like(left, -1), index * k + left, index * k + right, variant)
        new = _Dictionary(features * is_new, fingerprints * is_new, recipes), made
        # After the last selection the start is clamped, and what is written is never read.
        start = p + index * len(left)
        write = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, state, new), outcome

    features, nowhere = design.standardized().T, jnp.zeros(p, jnp.int32)
    recipes = Program(jnp.arange(p, dtype=jnp.int32), nowhere, nowhere, nowhere)
    start = _Dictionary(features, normalize(matmul(features, probes)), recipes), inputs.T
    start = jax.tree.map(lambda a: jnp.pad(a, [(0, capacity)] + [(0, 0)] * (a.ndim - 1)), start)
    return lax.scan(one_round, start, jnp.arange(plan.n_rounds + 1, dtype=jnp.int32))[1]


def _standardized(terms: Array, weights: Array) -> Array:
    """Terms (m, n) at mean 0 and variance 1, or zero if constant up to rounding."""
    terms = divide(terms, jnp.abs(terms * (weights > 0)).max(1, keepdims=True))
    centred = terms - matmul(terms, weights)[:, None]
    sd = root(matmul(centred**2, weights))[:, None]
    return divide(centred, jnp.where(sd > 1000 * epsilon(sd), sd, 0))


def _is_new(fingerprints: Array, known: Array) -> Array:
    """Whether each term is no multiple of a known term, or of an earlier one among these.

    A fingerprint is a few random projections at unit length, so that only multiples are parallel.
    """
    limit = 1 - 32 * epsilon(known)
    among = jnp.tril(jnp.abs(matmul(fingerprints, fingerprints.T)), -1)
    return (jnp.abs(matmul(fingerprints, known.T)).max(1) < limit) & (among.max(1) < limit)


def _lasso_shortlist(
    features: Array, y: Array, weights: Array, n_terms: int
) -> tuple[Array, Array]:
    """The features in use where the path first has ``n_terms``, and which of those are real."""
    ones = jnp.ones_like(features[:, 0])
    design = Design(features.T, weights, 0 * ones, ones)
    target = make_target(design, y[None], LOSSES["squared"])
    grid = penalty_grid(norm(target.null_gradient, 1).max(), PATH_RATIO, PATH_SHAPE)

    def next_block(state: tuple[PathPoint, Array]) -> tuple[PathPoint, Array]:
        point, levels = state[0], grid[state[1]]
        penalty = Penalty(levels[:, None] * ones, jnp.zeros((len(levels), len(ones)), ones.dtype))
        solution = solve(design, target, penalty, point.start_for(levels), 1e-5, 3000)
        return PathPoint(levels, solution), state[1] + 1

    point = while_loop(
        lambda state: (state[0].n_selected().max() < n_terms) & (state[1] < len(grid)),
        next_block,
        (path_start(target, PATH_SHAPE[1]), jnp.int32(0)),
    )[0]
    lane = jnp.argmax((point.n_selected() >= n_terms).at[-1].set(True))
    lengths = norm(point.solution.coef[lane], 0)
    shortlist = jnp.sort(largest_entries(lengths, min(n_terms, len(lengths))))
    return shortlist, lengths[shortlist] > 0
