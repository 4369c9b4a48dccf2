"""A fit from moments is the fit from the rows."""

import numpy as np
import pytest

import sdrjax
from sdrjax import moments
from sdrjax.metrics import subspace_error
from tests.helpers import linear_data, r_squared, two_views

X, LINEAR = linear_data(n=600, p=6)
y = LINEAR + X[:, 3] ** 2
ONE_HOT = np.eye(3)[np.arange(600) % 3]
AWKWARD = {
    "clean": X,
    "offsets and units": 1e9 + X * 10.0 ** np.arange(-2, 4),
    "a constant": np.c_[X[:, :5], np.full(600, 0.1)],
    "a copy": np.c_[X[:, :5], 3 * X[:, 0]],
    "indicators": np.c_[X[:, [0, 2, 3]], ONE_HOT],
}
RESPONSES = {"numbers": y, "ties": np.maximum(y, 1), "classes": np.where(y > 1, "a", "b")}
awkward = pytest.mark.parametrize("X", AWKWARD.values(), ids=AWKWARD)


def assert_same_sdr(found, expected, X):
    assert found.dimension == expected.dimension
    np.testing.assert_allclose(found.eigenvalues, expected.eigenvalues, atol=1e-4)
    np.testing.assert_allclose(found.transform(X), expected.transform(X), atol=3e-3)


@awkward
@pytest.mark.parametrize("kernel", ["sir", "save", "dr"])
def test_sdr(X, kernel):
    options = {"kernel": kernel, "n_slices": 5, "n_directions": 2}
    found, expected = sdrjax.sdr(moments(X, y), **options), sdrjax.sdr(X, y, **options)
    assert_same_sdr(found, expected, X)
    np.testing.assert_allclose(found.predict(X), expected.predict(X), atol=0.05)


@pytest.mark.exhaustive
@pytest.mark.parametrize("y", RESPONSES.values(), ids=RESPONSES)
def test_the_dimension_tests(y):
    found, expected = sdrjax.sdr(moments(X, y)), sdrjax.sdr(X, y)
    assert_same_sdr(found, expected, X)
    np.testing.assert_allclose(found.p_values, expected.p_values, atol=1e-3)


def test_the_ladle_finds_both_directions_and_nothing_in_noise():
    assert sdrjax.choose_dimension(moments(X, y), kernel="dr").dimension == 2
    assert sdrjax.choose_dimension(moments(X, y[::-1]), kernel="dr").dimension == 0


def test_the_link_is_learned_from_a_sample_of_all_the_rows():
    X, u = linear_data(n=30_000, p=6, noise=0)
    order = np.argsort(u)
    X, y = X[order], 1e6 + np.tanh(u[order] / 2)
    fit = sdrjax.sdr(moments(X, y), n_directions=1)
    assert subspace_error(fit.directions, np.array([2, 0, -1.5, 0, 0, 1])) < 0.01
    assert r_squared(y, fit.predict(X)) > 0.995


@awkward
def test_lasso_path(X):
    found, expected = sdrjax.lasso_path(moments(X, y)), sdrjax.lasso_path(X, y)
    np.testing.assert_allclose(found.penalties, expected.penalties, rtol=1e-4)
    np.testing.assert_allclose(found.predict(X), expected.predict(X), atol=0.03)


@awkward
def test_cca(X):
    Y = two_views(n=600, p=8)[1] + X[:, :1] / X[:, 0].std()
    found, expected = sdrjax.cca(moments(X, Y), n_pairs=2), sdrjax.cca(X, Y, n_pairs=2)
    np.testing.assert_allclose(found.correlations, expected.correlations, atol=1e-4)
    np.testing.assert_allclose(found.transform(X, Y), expected.transform(X, Y), atol=3e-3)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize(
    "method", [sdrjax.treelets, lambda X: sdrjax.sparse_pca(X, n_components=2, penalty=0.1)]
)
def test_treelets_and_sparse_pca(method, offset):
    found, expected = method(moments(X + offset, y)), method(X + offset)
    np.testing.assert_allclose(*(fit.transform(X + offset) for fit in (found, expected)), atol=2e-3)
