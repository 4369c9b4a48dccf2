import jax
import numpy as np
import pytest
from scipy.optimize import brentq

import sdrjax
from sdrjax._cca.bounded import bounded_unit
from tests.helpers import REFERENCE, correlations, read_shared, standardized, two_views


def test_matches_pma():
    X, Y = (np.array(REFERENCE["inputs"][name]) for name in "XY")
    expected = REFERENCE["pmd"]
    fit = sdrjax.pmd(X, Y, n_pairs=2, bounds=expected["bounds"] * np.sqrt([7, 4]))
    ours = np.vstack([fit.x_directions * X.std(0)[:, None], fit.y_directions * Y.std(0)[:, None]])
    theirs = np.vstack([expected["x_weights"], expected["y_weights"]])
    np.testing.assert_allclose(ours * np.sign(np.sum(ours * theirs, 0)), theirs, atol=2e-5)
    np.testing.assert_allclose(fit.correlations, expected["correlations"], atol=2e-5)


@pytest.mark.exhaustive
def test_matches_pma_on_nutrimouse():
    X, Y = read_shared("nutrimouse/gene.csv"), read_shared("nutrimouse/lipid.csv")
    fit = sdrjax.pmd(X, Y, n_pairs=3, bounds=0.3 * np.sqrt([120, 21]))
    np.testing.assert_allclose(fit.correlations, [0.8802, 0.8461, 0.8477], atol=1e-4)


@pytest.mark.parametrize(("bound", "expected"), [(1.2, [0.9742, 0.2258, 0]), (1, [1, 0, 0])])
def test_a_rank_one_covariance(bound, expected):
    y = np.array([1, 1, -1, -1])
    fit = sdrjax.pmd(np.outer(y, [3, 2, 1]), y, bounds=bound, standardize=False)
    np.testing.assert_allclose(fit.x_directions[:, 0], expected, atol=1e-4)
    np.testing.assert_array_equal(fit.x_support, np.array(expected) > 0)


def test_loose_bounds_give_the_singular_vectors():
    X, Y = map(standardized, two_views(p=40, q=30))
    left, _, right = np.linalg.svd(X.T @ Y)
    fit = sdrjax.pmd(X, Y, n_pairs=3, bounds=np.inf)
    np.testing.assert_allclose(np.abs(left[:, :3].T @ fit.x_directions), np.eye(3), atol=1e-3)
    np.testing.assert_allclose(np.abs(right[:3] @ fit.y_directions), np.eye(3), atol=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_the_bounded_vector_is_the_soft_threshold_found_by_search(seed):
    rng = np.random.default_rng(seed)
    vector, bound = rng.standard_t(4, 200), rng.uniform(1.05, 7)

    def thresholded(level):
        soft = np.sign(vector) * np.maximum(np.abs(vector) - level, 0)
        return soft / np.linalg.norm(soft)

    level = brentq(lambda t: np.abs(thresholded(t)).sum() - bound, 0, np.abs(vector).max() - 1e-9)
    ours = jax.jit(bounded_unit)(vector, np.array([bound]))
    np.testing.assert_allclose(ours, thresholded(level), atol=2e-5)


def test_a_duplicated_column_shares_a_tight_bound():
    X, Y = two_views()
    fit = sdrjax.pmd(np.c_[X, X[:, 0]], Y, bounds=1)
    np.testing.assert_allclose(np.abs(fit.x_directions).sum() * X[:, 0].std(), 1, atol=1e-5)
    np.testing.assert_allclose(fit.correlations, correlations(X[:, 0], Y[:, 0]), atol=1e-5)


@pytest.mark.exhaustive
def test_tuning_finds_a_block_of_variables():
    rng = np.random.default_rng(0)
    (X, Y), factor = rng.normal(size=(2, 100, 300)), rng.normal(size=(100, 1))
    X[:, :20] += factor
    Y[:, :5] += 1.5 * factor
    fit = sdrjax.pmd(X, Y)
    assert fit.x_support[:20].mean() >= 0.7
    assert fit.y_support[:5].all()
    assert max(fit.x_support.sum(), fit.y_support.sum()) < 100
    assert fit.held_out_correlations[0] > 0.88
