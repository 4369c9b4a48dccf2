import jax
import numpy as np
import pytest
import scipy.linalg

import sdrjax
from sdrjax.metrics import subspace_error
from tests.helpers import REFERENCE, H, correlations, spline_columns

X, y = (np.array(REFERENCE["inputs"][name]) for name in "Xy")


@pytest.mark.exhaustive
def test_order_one_without_a_penalty_is_sliced_inverse_regression(x64):
    slices = np.digitize(y, np.quantile(y, np.arange(1, 6) / 6))
    means = np.array([X[slices == h].mean(0) - X.mean(0) for h in slices])
    expected = scipy.linalg.eigh(means.T @ means, np.cov(X.T))[1][:, :-3:-1]
    fit = sdrjax.spline_sdr(X, y, n_directions=2, penalty=0, order=1, n_knots=5)
    np.testing.assert_allclose(np.abs(correlations(fit.transform(X), X @ expected)), 1, atol=1e-9)
    classes = sdrjax.spline_sdr(X, slices, n_directions=2, penalty=0, n_classes=6)
    np.testing.assert_allclose(classes.directions, fit.directions, atol=1e-6)


@pytest.mark.exhaustive
def test_two_slices_of_four_rows():
    table = np.c_[[-2, -1, 1, 2], H[:, 2]]
    fit = sdrjax.spline_sdr(table, [0, 0, 1, 1], n_directions=1, penalty=0, order=1)
    assert subspace_error(fit.directions, [1, 0]) < 1e-4


def test_without_a_penalty_it_is_cca_with_scipys_splines(x64):
    Y = np.array(REFERENCE["inputs"]["Y"])[:, :2]
    expected = sdrjax.cca(X, np.hstack([spline_columns(column) for column in Y.T]), n_pairs=2)
    fit = sdrjax.spline_sdr(X, Y, n_directions=2, penalty=0)
    np.testing.assert_allclose(fit.directions, expected.x_directions, atol=1e-5)


def wide(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(200, 300)), rng.normal(size=(200, 300))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.exhaustive
def test_a_wide_response_is_sparse_too(seed):
    X, Y = wide(seed)
    Y[:, 7] = np.exp(X[:, 3] - X[:, 5] + 0.3 * Y[:, 7])
    Y[:, 90] = (X[:, 20] + X[:, 21] + 0.5 * Y[:, 90]) ** 3
    fit = sdrjax.spline_sdr(X, Y)
    assert fit.dimension == 2
    assert np.flatnonzero(fit.y_support).tolist() == [7, 90]
    assert (
        subspace_error(fit.directions, np.eye(300)[:, [3, 20]] + np.eye(300)[:, [5, 21]] * [-1, 1])
        < 0.1
    )
    assert "y7, y90" in str(fit)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "response", [np.sinh, lambda u: np.maximum(u, 1), lambda u: 1.0 * (u > 0), np.round]
)
def test_ties_of_any_kind_leave_the_direction(response):
    X, noise = wide(0)
    fit = sdrjax.spline_sdr(X, response(X[:, 3] - X[:, 5] + 0.3 * noise[:, 0]))
    assert fit.dimension == 1
    assert subspace_error(fit.directions, np.eye(300)[3] - np.eye(300)[5]) < 0.3


@pytest.mark.exhaustive
def test_noise_gives_no_direction():
    X, noise = wide(1)
    fits = [sdrjax.spline_sdr(X, column) for column in noise.T[:5]]
    assert sum(fit.dimension == 0 for fit in fits) >= 4


def test_two_directions():
    sample = sdrjax.simulate.seas(jax.random.key(0), model="M3a", p=300)
    fit = sdrjax.spline_sdr(sample.X, sample.y)
    assert fit.dimension == 2
    assert subspace_error(fit.directions, sample.directions) < 0.5
    np.testing.assert_allclose(
        np.cov(fit.trim().transform(sample.X).T, bias=True), np.eye(2), atol=1e-4
    )


@pytest.mark.parametrize("function", [sdrjax.spline_sdr, sdrjax.c3])
@pytest.mark.exhaustive
def test_rare_classes_fit_and_get_their_labels(function):
    labels = np.where(X[:, 0] > np.median(X[:, 0]), "high", "low").astype(object)
    labels[:3] = "one", "two", "two"
    assert np.mean(function(X, labels).predict(X) == labels) > 0.9
