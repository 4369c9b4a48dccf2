from itertools import combinations

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp

import sdrjax
from sdrjax._subspace import distances
from sdrjax._subspace.scorers import SCORERS
from tests.helpers import REFERENCE, standardized, with_column
from tests.subspace import textbook
from tests.subspace.textbook import equal_slices, two_index

X, y = two_index(n=60)
X = with_column(X, 3, X[:, 3].round())
Y = np.column_stack([y, np.sin(X[:, 1])])
CLASSES = np.array(list("abc"))[np.digitize(y, [-1, 2])]


def centred(matrix):
    return matrix - matrix.mean(0) - matrix.mean(1)[:, None] + matrix.mean()


def by_distances(x, G):
    A, G = centred(np.abs(x - x[:, None])), centred(G)
    return np.mean(A * G) / np.sqrt(np.mean(A * A) * np.mean(G * G))


def kolmogorov(x, labels):
    parts = [x[labels == label] for label in np.unique(labels)]
    return max(ks_2samp(*pair, method="asymp").statistic for pair in combinations(parts, 2))


def diagonal(kernel, x, labels=None):
    return textbook.kernel(kernel, standardized(x)[:, None], y, labels).item()


CASES = {
    "correlation": ("correlation", y, lambda x: abs(np.corrcoef(x, y)[0, 1])),
    "sirs": ("sirs", y, lambda x: diagonal("cume", x)),
    "sir_diagonal": ("sir_diagonal", y, lambda x: diagonal("sir", x, equal_slices(y, 6))),
    "mdc": ("mdc", y, lambda x: by_distances(x, (y - y[:, None]) ** 2)),
    "kolmogorov": (
        "kolmogorov",
        y,
        lambda x: sum(kolmogorov(x, equal_slices(y, h)) for h in (3, 4, 5)),
    ),
    "dcor_vector": ("dcor", Y, lambda x: by_distances(x, cdist(Y, Y))),
    "dcor_classes": (
        "dcor",
        CLASSES,
        lambda x: by_distances(x, 1.0 * (CLASSES[:, None] != CLASSES)),
    ),
    "kolmogorov_classes": ("kolmogorov", CLASSES, lambda x: kolmogorov(x, CLASSES)),
}


@pytest.mark.parametrize("case", CASES)
def test_scores_match_their_definitions(case):
    method, response, score = CASES[case]
    found = sdrjax.screen(with_column(X, 7, 0.1), response, method=method, n_kept=3)
    expected = np.array([*(score(x) for x in X.T[:7]), 0])
    np.testing.assert_allclose(found.scores, expected, atol=1e-5)
    np.testing.assert_allclose(expected[found.ranking], np.sort(expected)[::-1], atol=1e-5)
    assert set(np.flatnonzero(found.support)) == set(found.ranking[:3].tolist())


def test_distance_correlations_match_r(x64):
    found = sdrjax.screen(REFERENCE["inputs"]["X"], REFERENCE["inputs"]["y"])
    np.testing.assert_allclose(found.scores, REFERENCE["dcor_squared"], atol=1e-10)


@pytest.mark.parametrize("of_mean", [False, True])
def test_sorting_gives_what_the_pairs_give(of_mean, monkeypatch):
    monkeypatch.setattr(distances, "MAX_PAIRED_ROWS", 9)
    tied = y.round() - y.round().mean()
    scores = jax.jit(lambda x, y, w: distances.distance_scorer(y, w, of_mean=of_mean)(x))
    found = scores(standardized(X), tied[:, None], np.full(60, 1 / 60))
    G = np.abs(tied - tied[:, None]) ** (1 + of_mean)
    np.testing.assert_allclose(found, [by_distances(x, G) for x in X.T], atol=1e-5)


def test_chunks_change_nothing(x64):
    wide = np.tile(X, 1301)
    found = sdrjax.screen(wide, y)
    np.testing.assert_allclose(found.scores, np.tile(sdrjax.screen(X, y).scores, 1301), rtol=1e-11)
    assert found.support.sum() == int(60 / np.log(60))


@pytest.mark.parametrize("method", SCORERS)
def test_awkward_input(method):
    plain = sdrjax.screen(X, y, method=method)
    order, names = np.argsort(y), ["{0} $x$", *"bcdefgh"]
    frame = pd.DataFrame((X + 1e6) * np.logspace(-6, 6, 8), columns=names).iloc[order]
    found = sdrjax.screen(frame, (y[order] + 1e6) * 1e20, method=method)
    np.testing.assert_allclose(found.scores, plain.scores, atol=1e-5)
    assert "{0} $x$" in str(found)
    with pytest.raises(ValueError, match=r"X has a value .* column 4\."):
        sdrjax.screen(with_column(X, 4, np.nan), y, method=method)
    with pytest.raises(ValueError, match="y is constant"):
        sdrjax.screen(X, 0 * y, method=method)
