"""What is estimated with a tree, each against a plain NumPy or scikit-learn version."""

import jax
import numpy as np
import pytest
from sklearn.linear_model import Lasso

import sdrjax
from sdrjax import best_basis, treelet_bootstrap, treelet_covariance, treelet_regression, treelets
from sdrjax._core.inputs import read_rows
from sdrjax._core.tuning import fold_weights
from sdrjax._treelets.bootstrap import align
from tests.helpers import linear_data

X, y = linear_data()
BLOCKS = sdrjax.simulate.treelet_blocks(jax.random.key(0), example=2)


@pytest.mark.exhaustive
def test_held_out_energies_match_a_loop_over_folds_and_levels():
    expected = np.zeros(12)
    for weights in fold_weights(read_rows(X)[0], 5, None)[:-1]:
        training, held = X[weights > 0], X[weights == 0]
        tree, held = treelets(training), held - training.mean(0)
        for level in range(12):
            basis = np.asarray(tree.basis(level))
            strongest = basis[:, np.argsort(-(training @ basis).var(0))[:3]]
            expected[level] += np.sum((held @ strongest) ** 2) / np.sum(held**2) / 5
    fit = best_basis(X, n_components=3)
    np.testing.assert_allclose(fit.energies, expected, atol=1e-5)
    assert fit.level == np.argmax(expected >= 0.995 * expected.max())
    np.testing.assert_allclose(fit.transform(X).var(0), fit.explained_variance, rtol=1e-4)
    assert fit.explained_variance.sum() <= np.linalg.eigvalsh(np.cov(X.T, ddof=0))[-3:].sum()


def test_the_blocks_of_the_second_example_are_found():
    tree = sdrjax.treelets_from_covariance(BLOCKS.covariance)
    np.testing.assert_allclose(tree.variances(7)[np.array([0, 4, 8])], [1161, 1201, 566.575], 1e-5)
    fit = best_basis(BLOCKS.X, n_components=3)
    assert sdrjax.metrics.subspace_error(fit.vectors, BLOCKS.loadings) < 0.01


def test_swapped_and_flipped_vectors_are_aligned():
    e1, e2 = np.eye(3, dtype=np.float32)[:2]
    np.testing.assert_array_equal(align(np.c_[-e2, e1], np.c_[e1, e2]), np.c_[e1, e2])


def test_the_bootstrap_is_sure_of_blocks_and_unsure_within_them():
    sure = treelet_bootstrap(BLOCKS.X, level=7)
    np.testing.assert_array_equal(sure.co_clustering, BLOCKS.loadings @ BLOCKS.loadings.T)
    assert np.all((sure.lower <= sure.vectors) & (sure.vectors <= sure.upper))
    assert 0 < (sure.upper - sure.lower).max() < 0.02
    unsure = treelet_bootstrap(BLOCKS.X, level=2)
    assert np.any((unsure.co_clustering > 0.2) & (unsure.co_clustering < 0.8))
    assert (unsure.upper - unsure.lower).max() > 0.4


@pytest.mark.exhaustive
def test_the_bootstraps_radius_covers_the_true_covariance():
    covered = []
    for key in jax.random.split(jax.random.key(1), 100):
        sample = sdrjax.simulate.treelet_blocks(key, example=2)
        radius = treelet_bootstrap(sample.X, level=7, confidence=0.7, key=key).radius
        covered.append(np.abs(np.cov(sample.X.T, ddof=0) - sample.covariance).max() <= radius)
    assert abs(np.mean(covered) - 0.7) < 3 * np.sqrt(0.7 * 0.3 / 100)


@pytest.mark.parametrize(("threshold", "level"), [(0, 11), (0.2, 11), (0.2, 5), (0.2, 0), (99, 11)])
def test_smoothing_matches_its_formula(threshold, level):
    basis = np.asarray(treelets(X).basis(level), float)
    inner = basis.T @ np.cov(X.T, ddof=0) @ basis
    inner *= (np.abs(inner) > threshold) | np.eye(12, dtype=bool)
    fit = treelet_covariance(X, threshold=threshold, level=level)
    np.testing.assert_allclose(fit.covariance, basis @ inner @ basis.T, atol=1e-5)
    np.testing.assert_array_equal(fit.covariance, fit.covariance.T)


def dictionary(tree, levels):
    """The distinct vectors of these levels, scaled as documented."""
    sizes = dict.fromkeys(range(12))
    vectors = {}
    for level in range(12):
        basis, variances = np.asarray(tree.basis(level), float), np.asarray(tree.variances(level))
        for slot in range(12) if level == 0 else tree.pairs[level - 1].tolist():
            sizes[slot] = variances[slot] ** 0.5
        if level:
            (a, b), angle = tree.pairs[level - 1].tolist(), float(tree.angles[level - 1])
            before = np.asarray(tree.variances(level - 1))
            sizes[b] = np.sqrt(np.sin(angle) ** 2 * before[a] + np.cos(angle) ** 2 * before[b])
        if level in levels:
            vectors |= {tuple(basis[:, j].round(5)): basis[:, j] / sizes[j] for j in range(12)}
    return np.stack(list(vectors.values()), 1)


@pytest.mark.parametrize(
    ("options", "levels", "size"),
    [({}, range(12), 34), ({"dictionary": "level", "level": 7}, [7], 12)],
)
def test_regression_is_scikit_learns_lasso_on_the_dictionary(options, levels, size):
    vectors = dictionary(treelets(X), levels)
    assert vectors.shape == (12, size)
    peer = Lasso(0.05, tol=1e-12, max_iter=10**6).fit(X @ vectors, y)
    fit = treelet_regression(X, y, penalty=0.05, **options)
    np.testing.assert_allclose(fit.coef, vectors @ peer.coef_, atol=2e-3)
    np.testing.assert_allclose(fit.predict(X), X @ fit.coef + fit.intercept, atol=1e-4)
    assert fit.n_terms == np.count_nonzero(peer.coef_)
    least_squares = np.linalg.lstsq(X - X.mean(0), y)[0]
    np.testing.assert_allclose(
        treelet_regression(X, y, penalty=0, **options).coef, least_squares, atol=2e-3
    )


@pytest.mark.parametrize("kind", ["union", "level"])
@pytest.mark.exhaustive
def test_regression_on_a_factor_beats_the_lasso_and_on_noise_keeps_the_mean(kind):
    errors, spreads = [], []
    rng = np.random.default_rng(0)
    for key in jax.random.split(jax.random.key(0), 5):
        sample = sdrjax.simulate.errors_in_variables(key, n=60, p=100, loading=0.7, slope=3)
        fits = (
            treelet_regression(*(data := (sample.X, sample.y)), dictionary=kind),
            sdrjax.lasso(*data),
        )
        errors.append([sample.risk_of(fit.coef, fit.intercept) - sample.risk for fit in fits])
        noise = np.float32(rng.normal(size=60))
        spreads.append(treelet_regression(sample.X, noise, dictionary=kind).predict(sample.X).std())
    assert all(ours < lasso for ours, lasso in errors)
    assert np.median(spreads) < 0.2
