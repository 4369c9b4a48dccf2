"""The differentiable lasso on all rows, and the search for its penalty."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sdrjax._core.linalg import divide
from sdrjax._core.moments import Design
from sdrjax._core.records import take
from sdrjax._core.schedule import discrete, map_elements
from sdrjax._core.status import Check, empty_fit_check
from sdrjax._core.tables import Table
from sdrjax._core.tuning import (
    FoldScores,
    Tuning,
    cross_validate,
    fold_weights,
    penalty_grid,
    within_training_range,
)
from sdrjax._regression.problem import Problem, convergence_check
from sdrjax._solvers.derivative import Estimate, with_derivative
from sdrjax._solvers.path import PathPoint, effort, path_start
from sdrjax._solvers.solve import solve
from sdrjax._solvers.target import Solution, Target

# The tuning grid has thirty penalties to a decade, in blocks of ten, over four decades.
GRID_RATIO = 10 ** (-1 / 30)
GRID_SHAPE = (12, 10)
# Held-out fitted values are clipped this fraction of the training range beyond it.
MAX_EXTRAPOLATION = 0.5


class Search(NamedTuple):
    """The curve in the solver's units, and the whole data's solution at its best penalty.

    ``gain`` is that fit's held-out R², or its like for another loss. ``folds`` has the folds'
    fitted values at that penalty.
    """

    tuning: Tuning
    solution: Solution
    gain: Array
    folds: FoldScores


class Found(NamedTuple):
    """One lane in the solver's units, with its penalty and curve in the user's."""

    design: Design
    estimate: Estimate
    solution: Solution
    penalty: Array
    tuning: Tuning | None
    checks: list[Check]


def fit_lasso(problem: Problem, penalty: Array | None, search: Search | None) -> Found:
    """The lasso at a given penalty, or else at the one that ``search`` found."""
    design, target = problem.on_rows()
    unit, tuning = problem.unit, None
    if penalty is None:
        assert search is not None
        tuning = dataclasses.replace(
            search.tuning,
            penalties=search.tuning.penalties * unit,
            loss=search.tuning.loss * unit * unit,
            error=search.tuning.error * unit * unit,
        )
        penalty = tuning.penalties[tuning.best]
    terms = problem.penalty(design, penalty[None] / unit)
    solution = problem.solve_alone(design, target, terms) if search is None else search.solution
    checks = [empty_fit_check(penalty, solution.coef)] if tuning is None else []
    estimate = with_derivative(design, target, terms, solution)
    return Found(
        design, estimate, solution, penalty, tuning, [*checks, convergence_check(solution)]
    )


def search_penalty(problem: Problem, key: Array | None, n_folds: int) -> Search:
    """Cross-validate the lasso on the problem's own columns."""

    @discrete
    def search(problem: Problem, key: Array | None) -> Search:
        data = problem.data
        return tune(problem, fold_weights(data, n_folds, key))

    return search(problem, key)


def tune(
    problem: Problem, weights: Array, tables: Table | None = None, penalty: Array | None = None
) -> Search:
    """Walk the folds ``weights`` down a grid of penalties, or score just one ``penalty``.

    ``tables``, stacked like ``weights``, gives each fold columns of its own in place of X.
    """
    shared = problem.data.X.values
    n_lanes = GRID_SHAPE[1] if penalty is None else 1

    def prepare(weights: Array, table: Table | None) -> tuple[tuple[Design, Target], PathPoint]:
        design, target = (problem if table is None else problem.on(table)).on_rows(weights)
        fold = design.with_values(None) if table is None else design, target.with_gram(design)
        return fold, path_start(target, n_lanes)

    def attach(design: Design, target: Target) -> tuple[Design, Target]:
        return design.with_values(shared) if tables is None else design, target

    def advance(
        fold: tuple[Design, Target], point: PathPoint, levels: Array, precise: Array
    ) -> tuple[PathPoint, Array]:
        design, target = attach(*fold)
        limits = effort(precise, divide(levels, top), problem.limits)
        terms = problem.penalty(design, levels)
        solution = solve(design, target, terms, point.start_for(levels), *limits)
        fitted = within_training_range(solution.fitted, design.weights, MAX_EXTRAPOLATION)
        fits = jnp.concatenate([fitted, jnp.broadcast_to(target.null_fit, target.y.shape)])
        return PathPoint(levels, solution), target.loss.value(fits, target.y).sum(1)

    folds, starts = map_elements(lambda fold: prepare(*fold), (weights, tables))
    design, target = attach(*take(folds, -1))
    top, dispersion = problem.largest_level(design, target), target.dispersion(design.weights)
    if penalty is None:
        grid = penalty_grid(top, GRID_RATIO, GRID_SHAPE)
    else:
        grid = (penalty / problem.unit).reshape(1, 1)
    tuning, (solution, fitted), held_out = cross_validate(
        advance,
        lambda held_out: take(held_out, slice(-1)),  # The last lane is the constant fit.
        PathPoint.n_selected,
        folds,
        starts,
        weights,
        grid,
        # Outliers inflate the standard error of a robust loss, but not its differences.
        clear_rise=dispersion * (2 / problem.data.n_rows) ** 0.5,
        keep=lambda points: (take(points.solution, -1), points.solution.fitted[:-1]),
    )
    best = tuning.best % n_lanes
    gain = divide(held_out.mean[-1] - tuning.loss[tuning.best], dispersion)
    return Search(
        tuning, take(solution, best[None]), gain, FoldScores(weights[:-1], fitted[:, best])
    )
