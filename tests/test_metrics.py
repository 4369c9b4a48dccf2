import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdrjax.metrics import amari_error, subspace_error, support_error


@settings(deadline=None, derandomize=True, max_examples=25)
@given(st.integers(0, 2**31), st.integers(0, 3))
def test_subspace_error_is_the_distance_between_projectors(seed, rank):
    rng = np.random.default_rng(seed)
    estimate, truth = rng.normal(size=(8, rank)), rng.normal(size=(8, 2))
    difference = estimate @ np.linalg.pinv(estimate) - truth @ np.linalg.pinv(truth)
    padded = np.c_[estimate * 1e-25, np.zeros((8, 3 - rank)), estimate.sum(1)]
    assert subspace_error(padded, truth) == pytest.approx(np.linalg.norm(difference) / 2, abs=1e-5)
    assert subspace_error(truth @ [[1, 2], [-3, 1]], truth) < 1e-5


def test_support_error_counts_rows():
    assert support_error(
        [[1, 0], [0, 0], [0, 2], [0, 1], [0, 0]], [1, 1, 0, 0, 0]
    ) == pytest.approx((0.5, 2 / 3))
    assert support_error([0, 0], [0, 0]) == (1, 0)


def test_amari_error_ignores_order_sign_and_scale():
    truth = np.random.default_rng(0).normal(size=(6, 3))
    assert amari_error(truth[:, [2, 0, 1]] * [-2, 1e3, 0.1], truth) < 1e-5
    assert amari_error([[1, 1], [1, -1]], np.eye(2)) == pytest.approx(1)
    assert amari_error([[2, 1], [-1, 2]], np.eye(2)) == pytest.approx(0.5)
    assert amari_error(np.zeros((2, 2)), np.eye(2)) == 1


@pytest.mark.parametrize("metric", [subspace_error, support_error, amari_error])
def test_under_vmap_with_nan_and_with_wrong_shapes(metric):
    estimates, truths = np.random.default_rng(0).normal(size=(2, 3, 6, 2))
    estimates[0], truths[:, 0] = np.nan, 0
    batched = np.asarray(jax.jit(jax.vmap(metric))(estimates, truths)).T
    np.testing.assert_allclose(batched[1], metric(estimates[1], truths[1]), atol=1e-5)
    assert np.isnan(batched[0]).all()
    with pytest.raises(ValueError, match="the 6 rows of truth"):
        metric(estimates[1, :5], truths[1])
