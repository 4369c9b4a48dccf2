import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.cluster import hierarchy

from sdrjax import treelets, treelets_from_covariance
from tests.helpers import REFERENCE, linear_data

X = linear_data()[0]


def brute_force(S, signed=False, weight=0.0):
    """Pairs, angles, margins and the top basis, from every similarity at every level."""
    p = len(S)
    W, active, merges = np.eye(p), list(range(p)), []
    while len(active) > 1:
        C, scores = W.T @ S @ W, {}
        C[np.abs(C) < 1e-13] = 0
        for a, b in itertools.combinations(active, 2):
            r = C[a, b] / np.sqrt(C[a, a] * C[b, b]) if C[a, b] else 0
            scores[a, b] = r + weight * C[a, b] if signed else abs(r) + weight * abs(C[a, b])
        top = max(scores.values())
        a, b = min(pair for pair, score in scores.items() if score > top - 1e-12)
        margin = scores.pop((a, b)) - max(scores.values(), default=-np.inf)
        angle = np.arctan2(2 * C[a, b], np.round(C[a, a] - C[b, b], 12) + 0.0) / 2
        W[:, [a, b]] @= np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        active.remove(b)
        merges.append(((a, b), angle, margin))
    return *map(np.array, zip(*merges, strict=True)), W


def assert_orthonormal(basis, atol):
    np.testing.assert_allclose(basis.T @ basis, np.eye(len(basis)), atol=atol)


def test_bases_match_r():
    reference = REFERENCE["treelet"]
    tree = treelets(REFERENCE["inputs"]["W"], similarity="signed")
    for level, expected in zip(reference["levels"], reference["bases"], strict=True):
        overlaps = np.abs(np.asarray(tree.basis(level)).T @ np.array(expected))
        np.testing.assert_allclose(overlaps, np.round(overlaps), atol=1e-5)
        assert np.all(np.round(overlaps).sum(0) == 1)


# Few small integers give ties, duplicates, exact zeros, negative correlations and constants.
@pytest.mark.exhaustive
@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    arrays(int, (4, 8), elements=st.integers(-2, 2), fill=st.nothing()),
    st.booleans(),
    st.sampled_from([0.0, 0.3]),
)
def test_merges_match_brute_force_on_degenerate_data(rows, signed, weight):
    S = np.cov(rows.T, bias=True)
    pairs, _, margins, _ = brute_force(S, signed, weight)
    options = {"similarity": "signed" if signed else "absolute", "covariance_weight": weight}
    with jax.enable_x64(True):
        for tree in treelets(rows, **options), treelets_from_covariance(S, **options):
            np.testing.assert_array_equal(tree.pairs, pairs)
            np.testing.assert_allclose(tree.margins, margins, atol=1e-9)
            assert_orthonormal(tree.basis(), 1e-12)
    assert_orthonormal(treelets(rows, **options).basis(), 1e-5)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("signed", [False, True])
def test_the_whole_tree_matches_brute_force(seed, signed, x64):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(25, 40)) + rng.normal(size=(25, seed)) @ rng.normal(size=(seed, 40))
    pairs, angles, margins, basis = brute_force(np.cov(rows.T, bias=True), signed)
    tree = treelets(rows, similarity="signed" if signed else "absolute")
    np.testing.assert_array_equal(tree.pairs, pairs)
    np.testing.assert_allclose(tree.angles, angles, atol=1e-9)
    np.testing.assert_allclose(tree.margins, margins, atol=1e-9)
    np.testing.assert_allclose(tree.basis(), basis, atol=1e-9)


@pytest.mark.parametrize(
    "S",
    [
        np.eye(12),
        np.zeros((12, 12)),
        0.3 + 0.7 * np.eye(12),
        (-0.6) ** np.abs(np.arange(12) - np.arange(12)[:, None]),
        np.kron(np.ones((4, 4)), np.diag([2.9, 2.9, 0.7])) + np.eye(12),
    ],
)
def test_float32_breaks_ties_by_the_rule(S):
    tree = treelets_from_covariance(S)
    np.testing.assert_array_equal(tree.pairs, brute_force(S)[0])
    assert tree.margins[0] == 0
    assert_orthonormal(tree.basis(), 1e-6)


def test_flipping_signs_leaves_the_merges_alone():
    flipped = treelets(X * np.resize([1, -1, -1], 12))
    np.testing.assert_array_equal(flipped.pairs, treelets(X).pairs)


def test_two_variables_give_pca_whatever_their_scales():
    for scales in ([1, 3], [1e-6, 1e6], [1e6, -1e-6]):
        rows = X[:, :2] * scales
        scores = np.asarray(treelets(rows).transform(rows), float)
        assert abs(np.corrcoef(scores.T)[0, 1]) < 1e-5
        assert scores[:, 0].var() == pytest.approx(np.linalg.eigvalsh(np.cov(rows.T, ddof=0))[1])


@pytest.mark.parametrize("standardize", [False, True])
def test_every_level_transforms_and_inverts(standardize):
    tree = treelets(X + 1e6, standardize=standardize)
    centred = (X - X.mean(0)) / (X.std(0) if standardize else 1)
    for level in range(12):
        scores = tree.transform(X + 1e6, level)
        np.testing.assert_allclose(scores, centred @ tree.basis(level), atol=1e-4)
        np.testing.assert_allclose(tree.variances(level), scores.var(0), rtol=1e-4)
        np.testing.assert_allclose(tree.inverse_transform(scores, level) - 1e6, X, atol=1e-4)
    np.testing.assert_allclose(tree.inverse_transform(scores[3]) - 1e6, X[3], atol=1e-4)


def test_levels_may_be_traced():
    tree = treelets(X)
    scores = jax.jit(jax.vmap(lambda level: tree.transform(X, level)))(np.array([0, 5, 12, -1]))
    np.testing.assert_allclose(scores[1], tree.transform(X, 5), atol=1e-5)
    assert np.isfinite(scores[0]).all()
    assert np.isnan(scores[2:]).all()
    for level in (12, -1, 1.5):
        with pytest.raises(ValueError, match="level must be an integer from 0 to 11"):
            tree.basis(level)


def test_clusters_are_the_supports_of_the_sums_and_scipys_cuts():
    tree = treelets(X)
    assert hierarchy.is_valid_linkage(tree.linkage(), throw=True)
    assert tree.linkage()[-1, 3] == 12
    cuts = hierarchy.cut_tree(tree.linkage())
    for level in range(12):
        labels = np.asarray(tree.clusters(level))
        np.testing.assert_array_equal(labels, cuts[:, level])
        sums = np.setdiff1d(np.arange(12), tree.pairs[:level, 1])
        np.testing.assert_array_equal(labels, np.abs(tree.basis(level)[:, sums]).argmax(1))


@pytest.mark.parametrize("n_levels", [0, 4])
def test_a_partial_tree_is_the_start_of_the_full_one(n_levels):
    tree = treelets(X, n_levels=n_levels)
    np.testing.assert_allclose(tree.basis(), treelets(X).basis(n_levels), atol=1e-6)
    with pytest.raises(ValueError, match="full tree"):
        tree.linkage()


def test_a_covariance_frame_gives_the_tree_of_its_rows():
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    for standardize in (False, True):
        tree = treelets_from_covariance(frame.cov(ddof=0), standardize=standardize)
        expected = treelets(frame, standardize=standardize)
        np.testing.assert_allclose(
            tree.transform(frame - frame.mean()), expected.transform(frame), atol=1e-4
        )
        assert tree.names == expected.names


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
def test_the_search_ends_on_any_invalid_matrix(bad):
    rng = np.random.default_rng(0)
    for share in np.linspace(0.05, 1, 20):
        S = np.where(np.triu(rng.random((12, 12)) < share, 1), bad, np.cov(X.T))
        with pytest.raises(ValueError, match="NaN, infinite"):
            treelets_from_covariance(np.triu(S) + np.triu(S, 1).T)
