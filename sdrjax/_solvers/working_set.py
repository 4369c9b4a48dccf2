"""One round of descent on the few variables that are in use or about to be."""

import math
from functools import partial, reduce

import jax.numpy as jnp
from jax import Array

from sdrjax._core.linalg import largest_entries, matmul, norm
from sdrjax._core.moments import Design
from sdrjax._core.records import take_columns
from sdrjax._core.schedule import switch
from sdrjax._solvers.penalties import Penalty
from sdrjax._solvers.proximal_gradient import Goal, descend


def set_sizes(n_rows: int, n_variables: int, n_responses: int) -> list[int]:
    """The working-set sizes to compile, in increasing order; the last is every variable.

    A lasso has at most ``n_rows`` variables and a group lasso seldom half as many again.
    Each size costs compilation time, so only large problems get more than three subsets.
    """
    largest = 1.25 * n_rows + 16 if n_responses == 1 else 1.75 * n_rows + 48
    if n_variables <= 1.25 * largest:
        sizes = [n_variables / 12, n_variables / 3]
    else:
        sizes = [largest / 9, largest / 2.7, largest]
    while sizes[0] > 200:
        sizes.insert(0, sizes[0] / 3)
    return [*sorted({16 * math.ceil(size / 16) for size in sizes if size > 16}), n_variables]


def improve(
    design: Design,
    coef: Array,
    fitted: Array,
    gradient: Array,
    penalty: Penalty,
    goal: Goal,
    finished: Array,
) -> tuple[Array, Array, Array]:
    """Descend on the quadratic with this ``gradient`` at ``coef`` and Hessian Z'WZ.

    All lanes share one working set: their active variables, then those whose gradients are
    largest against their thresholds. Returns the new coefficients, Z times them, and the
    number of steps; when ``finished``, returns ``coef`` and ``fitted`` as they came.
    """
    n_rows, n_variables = design.values.shape
    *subset_sizes, _ = set_sizes(n_rows, n_variables, coef.shape[1])

    def on_columns(
        design: Design, coef: Array, gradient: Array, penalty: Penalty
    ) -> tuple[Array, Array, Array]:
        columns = design.standardized()
        weighted = columns.T * design.weights
        # With more columns than rows a Gram matrix saves little a step, and must be cheap to form.
        gram_pays = len(weighted) < n_rows * (1.5 if n_rows <= 60 * len(coef) else 1)
        factors = [matmul(weighted, columns)] if gram_pays else [weighted, columns]
        new, n_steps = descend(partial(reduce, matmul, factors), coef, gradient, penalty, goal)
        return new, matmul(new, columns.T), n_steps

    def on_all() -> tuple[Array, Array, Array]:
        if n_variables <= 2 * n_rows:
            return on_columns(design, coef, gradient, penalty)
        new, n_steps = descend(
            lambda move: design.correlate(design.combine(move)), coef, gradient, penalty, goal
        )
        return new, design.combine(new), n_steps

    # XLA's own reduction over a short leading axis is several times slower on a CPU.
    active = reduce(jnp.logical_or, jnp.any(coef != 0, 1))
    urgency = reduce(jnp.maximum, norm(gradient, 1) / (penalty.thresholds + goal.rounding[:, None]))

    def on_subset(size: int) -> tuple[Array, Array, Array]:
        chosen = largest_entries(jnp.where(active, jnp.inf, urgency), size)
        subproblem = take_columns((coef, gradient, penalty), chosen)
        new, new_fitted, n_steps = on_columns(design.restrict(chosen), *subproblem)
        scattered = coef.at[..., chosen].set(new, unique_indices=True, mode="promise_in_bounds")
        return scattered, new_fitted, n_steps

    index = size_index(subset_sizes, active.sum(), jnp.sum(~active & (urgency > 1)))
    branches = [partial(on_subset, size) for size in subset_sizes]
    return switch(
        jnp.where(finished, 0, 1 + index),
        [lambda: (coef, fitted, jnp.int32(0)), *branches, on_all],
    )


def size_index(subset_sizes: list[int], n_active: Array, n_violating: Array) -> Array:
    """The first size with room to grow. Most violators never enter, so not all need a place."""
    wanted = n_active + jnp.minimum(n_violating, n_active // 4 + 16)
    needed = n_active + jnp.minimum(n_violating, 8)
    # Past the largest subset a step costs many times more, so that one is filled to the brim.
    return sum(
        ((needed if size == subset_sizes[-1] else wanted) > size for size in subset_sizes),
        jnp.int32(0),
    )
