import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from sdrjax._core.inputs import read_data
from sdrjax._core.moments import standardize, weighted_median
from sdrjax._core.responses import distribution, rank_columns
from tests.helpers import linear_data, standardized


def test_a_fold_is_scaled_by_its_own_rows_alone():
    X, y = linear_data()
    X[:, 3] = 0.1
    X[5] = 1e4
    training = np.arange(60) != 5
    design = standardize(read_data(X, y, None, ranked=False)[0].X, jnp.asarray(training / 59))
    Z = np.asarray(design.standardized())
    assert not Z[:, 3].any()
    expected = standardized(np.delete(X, 3, 1)[training])
    np.testing.assert_allclose(np.delete(Z, 3, 1)[training], expected, atol=1e-5)


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.lists(st.integers(-3, 3), min_size=9, max_size=9), st.integers(2, 9))
def test_ranks_and_medians_of_the_weighted_rows(values, n_kept):
    y, weights = np.array(values, float), jnp.asarray((np.arange(9) < n_kept) / n_kept)
    for ranks in rank_columns(y[:, None]), rank_columns(jnp.asarray(y[:, None])):
        expected = (scipy.stats.rankdata(y[:n_kept]) - 0.5) / n_kept
        np.testing.assert_allclose(distribution(ranks, weights)[0, :n_kept], expected, atol=1e-6)
    assert weighted_median(jnp.asarray(y), weights)[0] == np.median(y[:n_kept])


def test_moments_taken_in_uneven_chunks():
    X, y = linear_data(n=20_011, p=150)
    design = standardize(read_data(X, y, None, ranked=False)[0].X, jnp.full(20_011, 1 / 20_011))
    np.testing.assert_allclose(design.inverse_scale, 1 / X.std(0), rtol=1e-5)
    np.testing.assert_allclose(design.gram(), np.corrcoef(X.T), atol=1e-5)


def test_chunked_scales_have_the_derivatives_of_plain_ones(x64, monkeypatch):
    monkeypatch.setattr("sdrjax._core.moments.CHUNK_ENTRIES", 100)
    (X, y), change = linear_data(), linear_data(seed=1)[0] + 1

    def ours(t):
        table = read_data(X + t * jnp.asarray(change), y, None, ranked=False)[0].X
        return standardize(table, jnp.full(60, 1 / 60)).inverse_scale.sum()

    def plain(t):
        return jnp.sum(1 / jnp.std(X + t * change, 0))

    for derivative in jax.grad, jax.hessian:
        np.testing.assert_allclose(*(jax.jit(derivative(f))(0.3) for f in (ours, plain)))
