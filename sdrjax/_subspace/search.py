"""How the linear stage of `sparse_sdr` chooses its penalty, ridge and dimension together."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sdrjax._core.data import Data
from sdrjax._core.linalg import divide
from sdrjax._core.records import take
from sdrjax._core.schedule import map_elements
from sdrjax._core.tuning import (
    INCOMPLETE,
    HeldOut,
    Tuning,
    cross_validate,
    fold_weights,
    penalty_grid,
)
from sdrjax._solvers.limits import Limits
from sdrjax._solvers.path import PathPoint, effort, path_start
from sdrjax._solvers.solve import DEFAULT_MAX_STEPS, default_tol, solve
from sdrjax._solvers.target import Solution, Target
from sdrjax._subspace.fit import direction_cost
from sdrjax._subspace.held_out import (
    deviances,
    row_losses,
    unexplained,
    unexplained_after_shrinkage,
)
from sdrjax._subspace.scoring import Directions, Scoring, learn_scoring, max_variables, ridge_unit

# Ten penalties to a decade, in blocks of four.
GRID_RATIO = 10**-0.1
GRID_SHAPE = (8, 4)
# The candidate ridges: for few strong variables, scattered weak ones, and correlated groups.
# Those of a row give the same selection, so they share a path.
RIDGES = (0.002, 0.06), (1.0, 2.5)
# What each path's loss is spared. A light ridge errs most in the directions where X varies least,
# which costs predictions little and the subspace a lot.
HEAD_STARTS = 0.0, 0.04
# The deviance that choosing a shrinkage factor on the held-out rows must gain.
SHRINKAGE_PRICE = 4.0


class Plan(NamedTuple):
    """Static options. With ``is_exact`` the dimension is ``depth``; otherwise at most that.

    The second stage looks for ``refined_depth`` directions; at 0 it is left out.
    """

    depth: int
    is_exact: bool
    standardize: bool
    n_folds: int
    refined_depth: int


class Choice(NamedTuple):
    """What the search chose, and each step of the method as it came out on all rows."""

    tuning: Tuning
    ridge: Array
    dimension: Array
    held_out_r2: Array
    scoring: Scoring
    functions: Array
    selection: Solution
    directions: Array


class Folds(NamedTuple):
    """Each fold's `Scoring` and directions (depth, p), with the whole data's last.

    ``n_supported`` is how many directions the held-out rows bear out, even if more were asked for.
    """

    scoring: Scoring
    directions: Array
    n_supported: Array


class _State(NamedTuple):
    point: PathPoint
    directions: Directions


def direction_price(scoring: Scoring) -> Array:
    """`direction_cost`, raised where few variables or rows let noise gain more from this search."""
    return jnp.maximum(direction_cost(scoring.design.n_varying), 7) * (
        1 + 8 / scoring.n_independent
    )


def search(
    data: Data, penalty: Array | None, ridge: Array | None, key: Array | None, plan: Plan
) -> tuple[Choice, Folds]:
    """Cross-validate whichever of the penalty, the ridge and the dimension are not given."""
    values, n_rows = data.X.values, data.n_rows
    n_variables, n_lanes = values.shape[1], GRID_SHAPE[1] if penalty is None else 1
    unit = ridge_unit(n_rows)
    candidates = unit * jnp.array(RIDGES, values.dtype) if ridge is None else ridge[None, None]

    def prepare(weights: Array) -> tuple[tuple[Scoring, Target], _State, Array]:
        scoring = learn_scoring(data, weights, plan.depth, plan.standardize)
        target = scoring.target(scoring.optimal_scores())
        point = path_start(target, n_lanes)
        terms = scoring.selection_penalty(point.penalties, candidates[0, 0])
        shapes = jax.eval_shape(scoring.directions, point.solution.coef, terms, candidates[0])
        state = _State(point, jax.tree.map(jnp.zeros_like, shapes))
        return (scoring.with_values(None), target), state, scoring.largest_penalty(target)

    weights = fold_weights(data, plan.n_folds, key)
    folds, starts, tops = map_elements(prepare, weights)
    (scoring, target), top = take(folds, -1), tops[-1]
    counts = np.arange(1, plan.depth + 1, dtype=values.dtype)
    prices = counts * direction_price(scoring) / scoring.n_independent
    costs = jnp.where(plan.is_exact & (counts < plan.depth), jnp.inf, prices)
    # The grid starts just low enough to let a variable in.
    grid = penalty_grid(0.9 * GRID_RATIO * top, GRID_RATIO, GRID_SHAPE)
    grid = grid if penalty is None else penalty[None, None]

    def advance(
        ridges: Array, fold: tuple[Scoring, Target], state: _State, levels: Array, precise: Array
    ) -> tuple[_State, Array]:
        scoring, start = fold[0].with_values(values), state.point.start_for(levels)
        # Noise is larger on fewer rows, and a fold's penalty must keep pace to stand for the whole.
        design, noise = scoring.design, jnp.sqrt(scoring.design.weights.max() * n_rows)
        terms = scoring.selection_penalty(levels * noise, ridges[0])
        limits = effort(
            precise, divide(levels, top), Limits(default_tol(values), DEFAULT_MAX_STEPS)
        )
        solution = solve(design, fold[1], terms, start, *limits)
        directions = scoring.directions(solution.coef, terms, ridges)
        state = _State(PathPoint(levels, solution), directions)
        return state, row_losses(directions.scores, directions.functions, design.weights)

    def get_shares(held_out: HeldOut) -> Array:
        # A weak direction is overfitted, so it predicts only once it is shrunk.
        shrunk = unexplained_after_shrinkage(held_out) * jnp.exp(
            SHRINKAGE_PRICE / scoring.n_independent
        )
        return jnp.minimum(unexplained(held_out), jnp.where(counts == 1, shrunk, jnp.inf))

    def criterion(held_out: HeldOut) -> tuple[Array, Array]:
        loss = deviances(get_shares(held_out), costs).min((1, 2))
        return loss, jnp.full_like(loss, (2 / scoring.n_independent) ** 0.5)

    def handicap(state: _State, levels: Array, _: HeldOut) -> Array:
        # d directions need d variables, so the search must go on until it has them.
        too_few = plan.is_exact & (penalty is None) & (state.point.n_selected() < plan.depth)
        return jnp.where(too_few, INCOMPLETE + divide(levels, top), 0)

    def one_path(ridges: Array) -> tuple[Choice, Array, Array]:
        tuning, states, held_out = cross_validate(
            partial(advance, ridges),
            criterion,
            lambda state: state.point.n_selected(),
            folds,
            starts,
            weights,
            grid,
            # Another block could outgrow the refit, at great cost and for nothing sparse.
            max_crowding=jnp.maximum(0.75 * max_variables(n_rows), plan.depth) / n_rows,
            handicap=handicap,
            keep=lambda states: states,
        )
        lane = tuning.best % n_lanes
        shares = get_shares(held_out)[lane]
        best = deviances(shares, costs).min(1).argmin()
        n_supported = jnp.append(0, deviances(shares[best], prices)).argmin().astype(jnp.int32)
        directions = jax.vmap(lambda fit: fit.expand((lane, best), n_variables))(states.directions)
        choice = Choice(
            tuning,
            ridges[best],
            dimension=jnp.where(plan.is_exact, plan.depth, n_supported),
            held_out_r2=1 - shares[best],
            scoring=None,  # type: ignore[arg-type]
            functions=target.y[0],
            selection=take(take(states.point.solution, -1), lane[None]),
            directions=directions[-1],
        )
        return choice, directions, n_supported

    paths = map_elements(one_path, candidates)
    losses = (
        paths[0].tuning.loss.min(1) - jnp.array(HEAD_STARTS[: len(candidates)], values.dtype) * unit
    )
    choice, directions, n_supported = take(paths, losses.argmin())
    return choice._replace(scoring=scoring), Folds(folds[0], directions, n_supported)
