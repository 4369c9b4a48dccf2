import jax
import numpy as np
import pytest
from sklearn.decomposition import SparsePCA

from sdrjax import Status, sparse_pca, sparse_pca_from_covariance
from sdrjax._core.factors import polar
from sdrjax._factors.components import _adjusted_variances
from sdrjax._solvers.fantope import first_iterate, project, solve_fantope
from sdrjax._solvers.limits import Limits
from sdrjax.metrics import subspace_error
from tests.helpers import linear_data, read_shared, standardized, with_column

METHODS = ["power", "diagonal", "elastic_net", "fantope"]
X = linear_data()[0]
S = np.cov(X.T, ddof=0)


def spiked(seed, n, p, sizes=(2, 1.5), width=6):
    rng = np.random.default_rng(seed)
    loadings = rng.permutation(
        np.pad(np.repeat(np.diag(sizes), width, 0), ((0, p - 2 * width), (0, 0)))
    )
    return rng.normal(size=(n, 2)) @ loadings.T + rng.normal(size=(n, p)), loadings


def assert_same_up_to_sign(actual, expected, atol):
    signs = np.sign(np.sum(actual * expected, 0))
    np.testing.assert_allclose(actual * signs, expected, atol=atol)


@pytest.mark.parametrize("method", METHODS)
def test_no_penalty_gives_pca(method):
    values, vectors = np.linalg.eigh(S)
    fit = sparse_pca(X, n_components=2, method=method, penalty=0)
    assert_same_up_to_sign(fit.loadings, vectors[:, :-3:-1], 1e-3)
    np.testing.assert_allclose(fit.explained_variance, values[:-3:-1], rtol=1e-4)
    np.testing.assert_allclose(fit.explained_variance_ratio, values[:-3:-1] / values.sum(), 1e-4)
    np.testing.assert_allclose(fit.transform(X), (X - X.mean(0)) @ fit.loadings, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("penalty", [0, 0.2])
def test_no_method_weights_a_constant_or_tells_duplicates_apart(method, penalty):
    rows = with_column(with_column(X, 11, 0.1), 0, X[:, 9])
    loadings = sparse_pca(rows, n_components=2, method=method, penalty=penalty).loadings
    assert not loadings[11].any()
    np.testing.assert_allclose(loadings[0], loadings[9], atol=1e-3)


def test_a_huge_column_does_not_drown_the_later_components():
    rows = X * np.r_[1e6, np.ones(11)]
    fit = sparse_pca(rows, n_components=2, penalty=0)
    assert_same_up_to_sign(fit.loadings, np.linalg.svd(rows - rows.mean(0))[2][:2].T, 1e-3)


@pytest.mark.parametrize("n", [10, 60])
def test_power_loadings_satisfy_their_formula(n):
    fit = sparse_pca(X[:n], n_components=2, penalty=(0.3, 0.4))
    scores = np.linalg.qr(np.asarray(fit.transform(X[:n]), float))[0]
    r = standardized(X[:n]).T @ standardized(scores) / n
    expected = X[:n].std(0)[:, None] * r * np.maximum(1 - np.array([0.3, 0.4]) ** 2 / r**2, 0)
    assert_same_up_to_sign(fit.loadings, expected / np.linalg.norm(expected, axis=0), 1e-4)
    assert 2 < np.count_nonzero(fit.loadings) < 20


def test_diagonal_is_pca_of_the_large_variances():
    kept = np.diag(S) > 0.95 * np.median(np.diag(S))
    fit = sparse_pca(X, n_components=2, method="diagonal", penalty=0.95)
    np.testing.assert_array_equal(fit.support, kept)
    assert_same_up_to_sign(fit.loadings[kept], np.linalg.eigh(S[kept][:, kept])[1][:, :-3:-1], 1e-3)
    with pytest.raises(ValueError, match="these are all equal"):
        sparse_pca(standardized(X), n_components=2, method="diagonal", penalty=1)


def test_pitprops_loadings_match_elasticnet():
    correlations = read_shared("pitprops/correlation.csv")
    penalty = np.array([0.06, 0.16, 0.1, 0.5, 0.5, 0.5]) / 2
    fit = sparse_pca_from_covariance(
        correlations, n_components=6, method="elastic_net", penalty=penalty
    )
    expected = np.zeros((13, 6))
    expected[[0, 1, 4, 6, 7, 8, 9], 0] = -0.477, -0.476, 0.177, -0.25, -0.344, -0.416, -0.4
    expected[[2, 3, 7, 11], 1] = 0.785, 0.619, -0.021, 0.013
    expected[[4, 5, 6, 12], 2] = -0.641, -0.589, -0.492, 0.016
    expected[10:, 3:] = np.eye(3)
    assert_same_up_to_sign(fit.loadings, expected, 0.01)
    np.testing.assert_array_equal(fit.loadings != 0, expected != 0)
    shares = 100 * fit.explained_variance_ratio
    np.testing.assert_allclose(shares, [28, 14, 13.3, 7.4, 6.8, 6.2], atol=0.06)


def test_pitprops_fantope_matches_its_reference():
    correlations = read_shared("pitprops/correlation.csv")
    fit = sparse_pca_from_covariance(correlations, n_components=1, method="fantope", penalty=0.2)
    expected = [0.455, 0.466, 0, 0, 0, 0.184, 0.396, 0.273, 0.381, 0.408, 0, 0, 0]
    np.testing.assert_allclose(fit.loadings[:, 0], expected, atol=1e-3)
    assert np.count_nonzero(fit.loadings) == 7


@pytest.mark.parametrize("rank", [1, 3])
def test_the_fantopes_duality_gap_closes(rank, x64):
    solve = jax.jit(lambda S: solve_fantope(S, 0.2, rank, first_iterate(S), Limits(1e-10, 10**5)))
    found, shortfall = solve(S)
    sparse = np.asarray(found.sparse(0.2))
    dual = found.rho * (found.matrix - sparse)
    assert shortfall == 0
    assert np.abs(dual).max() <= 0.2 + 1e-12
    np.testing.assert_allclose(project(sparse, rank), sparse, atol=1e-8)
    bound = np.linalg.eigvalsh(S - dual)[-rank:].sum()
    assert np.sum(S * sparse) - 0.2 * np.abs(sparse).sum() == pytest.approx(bound, abs=1e-7)


def test_the_polar_factor_has_a_derivative_at_repeated_singular_values(x64):
    rows, change = np.eye(3, 5), np.random.default_rng(0).normal(size=(3, 5))
    expected = (polar(rows + 1e-6 * change) - polar(rows - 1e-6 * change)) / 2e-6
    np.testing.assert_allclose(jax.jvp(polar, (rows,), (change,))[1], expected, atol=1e-7)


def test_adjusted_variances_of_correlated_scores():
    np.testing.assert_allclose(
        _adjusted_variances(np.float32([[1, 0.8], [0.8, 1]])), [1, 0.36], 1e-4
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", METHODS)
def test_every_method_tunes_itself_to_beat_pca(method):
    rows, truth = spiked(0, 40, 60)
    pca = np.linalg.svd(rows - rows.mean(0))[2][:2].T
    fit = sparse_pca(rows, n_components=2, method=method)
    assert fit.status == Status.OK
    assert subspace_error(fit.loadings, truth) < 0.7 * subspace_error(pca, truth)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(3))
def test_the_default_finds_standardised_blocks_that_pca_cannot_see(seed):
    rows, truth = spiked(seed, 100, 3000, sizes=(1.3, 1.2), width=4)
    rows = standardized(rows)
    assert subspace_error(np.linalg.svd(rows, False)[2][:2].T, truth) > 0.9
    assert subspace_error(sparse_pca(rows, n_components=2).loadings, truth) < 0.2


@pytest.mark.exhaustive
@pytest.mark.parametrize("n_rows", [None, 40])
def test_a_covariance_tunes_itself(n_rows):
    rows, truth = spiked(1, 40, 60)
    fit = sparse_pca_from_covariance(np.cov(rows.T), n_components=2, n_rows=n_rows)
    np.testing.assert_array_equal(fit.support, truth.any(1))


def test_no_less_accurate_than_scikit_learn():
    errors = []
    for seed in range(4):
        rows, truth = spiked(seed, 40, 60)
        peers = (SparsePCA(2, alpha=alpha, random_state=0).fit(rows) for alpha in (2, 3))
        best = min(subspace_error(peer.components_.T, truth) for peer in peers)
        errors.append([subspace_error(sparse_pca(rows, n_components=2).loadings, truth), best])
    ours, theirs = np.mean(errors, 0)
    assert ours <= theirs


def test_failures_are_reported():
    with pytest.warns(UserWarning, match="penalty=2 sets every coefficient to zero"):
        empty = sparse_pca(X, n_components=2, penalty=2)
    assert not empty.loadings.any()
    assert not empty.explained_variance.any()
    with pytest.warns(UserWarning, match="Only 1 of n_components=2"):
        sparse_pca(np.outer(X[:, 0], np.arange(12)), n_components=2, penalty=0.1)
    with pytest.warns(UserWarning, match="did not converge"):
        assert (
            sparse_pca(X, n_components=2, penalty=0.1, max_steps=1).status == Status.NOT_CONVERGED
        )
