import numpy as np
import pytest
import scipy.linalg

import sdrjax
from tests.helpers import REFERENCE, correlations, two_views, with_column


def test_matches_cancor_with_uncorrelated_scores(x64):
    X, Y = (np.array(REFERENCE["inputs"][name]) for name in "XY")
    fit = sdrjax.cca(X, Y, n_pairs=4)
    expected = np.diag(REFERENCE["cancor"]["correlations"])
    scores = np.hstack(fit.transform(X, Y))
    joint = np.block([[np.eye(4), expected], [expected, np.eye(4)]])
    np.testing.assert_allclose(fit.correlations, np.diag(expected), atol=1e-12)
    np.testing.assert_allclose(scores.T @ scores / len(X), joint, atol=1e-10)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("n", "p", "q"), [(60, 12, 5), (20, 50, 8), (20, 30, 45)])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_ridge_solves_the_generalised_eigenproblem(n, p, q, standardize):
    X, Y = two_views(n=n, p=p, q=q)
    X *= np.linspace(0.5, 3, p)
    both = np.hstack([X, Y])
    S, sides = np.cov(both.T, bias=True), np.repeat([0, 1], [p, q])
    within = np.where(sides == sides[:, None], S, 0)
    ridges = np.where(sides, 2.0, 0.5) * (both.var(0) if standardize else 1)
    vectors = scipy.linalg.eigh(S - within, within + np.diag(ridges))[1][:, :-4:-1]
    fit = sdrjax.cca(X, Y, n_pairs=3, ridge=(0.5, 2), standardize=standardize)
    for ours, theirs in ((fit.x_directions, vectors[:p]), (fit.y_directions, vectors[p:])):
        np.testing.assert_allclose(np.abs(correlations(ours, theirs)), 1, atol=1e-4)
    expected = correlations(X @ vectors[:p], Y @ vectors[p:])
    np.testing.assert_allclose(fit.correlations, expected, atol=1e-4)


@pytest.mark.parametrize("order", [1, -1])
def test_pairs_past_the_rank_are_zero(order):
    X, Y = two_views()
    Y = with_column(Y, 4, 100 - Y[:, :4].sum(1))
    with pytest.warns(UserWarning, match="Only 4 of n_pairs=5"):
        fit = sdrjax.cca(*(X, Y)[::order], n_pairs=5)
    expected = np.cos(scipy.linalg.subspace_angles(X - X.mean(0), (Y - Y.mean(0))[:, :4]))[::-1]
    np.testing.assert_allclose(fit.correlations, [*expected, 0], atol=1e-4)


@pytest.mark.exhaustive
def test_float32_survives_many_dependent_columns():
    rng = np.random.default_rng(0)
    X = np.eye(40)[rng.integers(40, size=50_000)]
    Y = np.c_[X @ rng.normal(size=40), X[:, 3]] + rng.normal(size=(50_000, 2))
    expected = np.cos(scipy.linalg.subspace_angles(X[:, 1:] - X[:, 1:].mean(0), Y - Y.mean(0)))
    for fit in (sdrjax.cca(X, Y, n_pairs=2), sdrjax.sparse_cca(X, Y, n_pairs=2, penalty=0)):
        np.testing.assert_allclose(fit.correlations, expected[::-1], atol=1e-4)


def test_a_size_past_the_limit_is_refused():
    with pytest.raises(ValueError, match=r"at most 5,000 .* Use sparse_cca"):
        sdrjax.cca(np.zeros((5001, 5001), np.int8), np.arange(5001), ridge=1)
