import jax
import numpy as np
import pytest
from scipy.interpolate import BSpline

from sdrjax._core.responses import rank_columns
from sdrjax._subspace.splines import b_splines, quantile_knots

splines = jax.jit(b_splines, static_argnums=2)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("interior", [[0.1, 0.4, 0.7], [0.4, 0.4, 0.7], [0.4, 0.4, 0.4]])
def test_the_basis_is_scipys(order, interior):
    y = np.r_[0, 1, interior, np.random.default_rng(0).uniform(size=40)]
    expected = BSpline.design_matrix(y, np.r_[[0] * order, interior, [1] * order], order - 1)
    ours = splines(y, np.r_[0, interior, 1], order)
    np.testing.assert_allclose(ours.T, expected.toarray(), atol=1e-6)


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("interior", [[0, 0, 0], [0, 1, 1], [1, 1, 1]])
def test_knots_tied_with_the_ends_still_tell_the_ends_apart(order, interior):
    basis = np.asarray(splines(np.array([0.0, 1, 0.5, -9, 9]), np.r_[0.0, interior, 1], order))
    np.testing.assert_allclose(basis.sum(0), 1)
    assert basis[:, 0] @ basis[:, 1] == 0
    np.testing.assert_array_equal(basis[:, 3:], basis[:, :2])


@pytest.mark.parametrize("seed", range(5))
def test_knots_are_numpys_quantiles_of_the_rows_in_use(seed):
    rng = np.random.default_rng(seed)
    y, is_used = np.c_[rng.normal(size=37), rng.poisson(2, 37)], rng.uniform(size=37) < 0.8
    knots = jax.jit(quantile_knots, static_argnums=3)(y.T, rank_columns(y), is_used, 4)
    np.testing.assert_allclose(knots.T, np.quantile(y[is_used], np.linspace(0, 1, 6), 0), atol=1e-6)
