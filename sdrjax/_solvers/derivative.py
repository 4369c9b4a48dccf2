"""The implicit derivative of a lasso solution, with its support held fixed."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from sdrjax._core.linalg import by_rows, largest_entries, matmul
from sdrjax._core.moments import Design
from sdrjax._core.records import take_columns
from sdrjax._core.schedule import discrete, map_elements, switch
from sdrjax._solvers.implicit import conjugate_gradients, implicit_root
from sdrjax._solvers.losses import Loss
from sdrjax._solvers.penalties import Penalty
from sdrjax._solvers.target import Solution, Target
from sdrjax._solvers.working_set import set_sizes

# Coefficients (lanes, q, p) and intercepts (lanes, q, 1).
type Estimate = tuple[Array, Array]
type Problem = tuple[Design, Array, Loss, Penalty]


def with_derivative(
    design: Design, target: Target, penalty: Penalty, solution: Solution
) -> Estimate:
    """The coefficients and intercepts of ``solution``, as functions of its problem."""
    if target.loss.quadratic:
        intercept = jnp.broadcast_to(target.null_fit, solution.coef[..., :1].shape)
    else:
        intercept = matmul(solution.fitted, design.weights)[..., None]
    point = lax.stop_gradient(_join((solution.coef, intercept)))
    return _split(_root((design, target.y, target.loss, penalty), point))


def _join(estimate: Estimate) -> Array:
    return jnp.concatenate(estimate, -1)


def _split(point: Array) -> Estimate:
    return point[..., :-1], point[..., -1:]


def _support(problem: Problem, coef: Array) -> Array:
    """(lanes, 1, p): variables in use, and unpenalised ones that happen to be zero."""
    design, _, _, penalty = problem
    free = (penalty.thresholds == 0) & (design.inverse_scale > 0)
    return (jnp.any(coef != 0, 1) | free)[:, None]


def _gradient(problem: Problem, point: Array) -> Array:
    (design, y, loss, penalty), (coef, intercept) = problem, _split(point)
    support = _support(problem, coef)
    coef = jnp.where(support, coef, 0)
    slope = loss.slope(by_rows(design.combine, coef) + intercept, y)
    stationarity = penalty.stationarity(coef, by_rows(design.correlate, slope))
    return _join((jnp.where(support, stationarity, 0), matmul(slope, design.weights)[..., None]))


@discrete
def _solve_on_support(problem: Problem, point: Array, right_side: Array) -> Array:
    """Conjugate gradients, a lane at a time, on the smallest set that holds the support."""
    design, y, loss, penalty = problem
    n_rows, n_variables = design.values.shape
    n_lanes, n_responses, _ = point.shape
    sizes = set_sizes(n_rows, n_variables, n_responses)

    def solve_lane(lane: tuple[Array, Penalty, Array, Array]) -> Array:
        y, penalty, point, side = jax.tree.map(lambda leaf: leaf[None], lane)
        support = _support((design, y, loss, penalty), _split(point)[0])[0, 0]
        side = jnp.where(jnp.append(support, True), side, 0)

        def on_subset(size: int) -> Array:
            chosen = largest_entries(support, size)
            subproblem = design.restrict(chosen), y, loss, take_columns(penalty, chosen)
            entries = jnp.append(chosen, jnp.int32(n_variables))
            at, wanted = take_columns((point, side), entries)
            answer = conjugate_gradients(partial(_gradient, subproblem), at, wanted)
            return jnp.zeros_like(point).at[..., entries].set(answer)[0]

        index = jnp.sum(support.sum() > jnp.array(sizes))
        return switch(index, [partial(on_subset, size) for size in sizes])

    lanes = jnp.broadcast_to(y, (n_lanes, *y.shape[1:])), penalty, point, right_side
    return map_elements(solve_lane, lanes)


_root = implicit_root(_gradient, _solve_on_support)
