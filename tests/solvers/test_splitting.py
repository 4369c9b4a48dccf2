from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sdrjax._solvers.limits import Limits
from sdrjax._solvers.splitting import Split, solve_split, solve_split_in_sets
from tests.helpers import linear_data, standardized

X, y = linear_data(p=200)
Z = np.float32(standardized(X))
MOMENTS = np.float32(standardized(np.c_[y, np.tanh(y), y**2]).T @ Z / 60)


@partial(jax.jit, static_argnums=1)
def solved(penalties, size):
    def hessian_on(columns):
        part = Z if columns is None else jnp.asarray(Z)[:, columns]
        return lambda coef: coef @ part.T @ part / 60

    zeros = jnp.zeros((2, *MOMENTS.shape))
    start = Split(zeros, zeros, zeros, zeros[:, :1, :1] + 0.5)
    problem = jnp.asarray(MOMENTS), penalties, start, Limits(1e-5, 20_000)
    if size is None:
        return solve_split(hessian_on(None), *problem)
    return solve_split_in_sets(hessian_on, *problem, size)


# The first fits in a set, and the last needs every variable from the start.
@pytest.mark.parametrize("sparsity", [0.45, 0.35, 0.1])
def test_working_sets_reach_the_solution_on_all_variables(sparsity):
    penalties = np.float32([[sparsity, 0.02], [sparsity, 0.2]])
    (found, shortfall), (expected, _) = solved(penalties, 32), solved(penalties, None)
    assert not shortfall.any()
    assert np.any(expected.coef)
    np.testing.assert_allclose(found.coef, expected.coef, atol=2e-4)
