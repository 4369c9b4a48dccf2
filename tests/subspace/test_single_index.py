import numpy as np
import pytest
import scipy.stats

import sdrjax
from sdrjax.metrics import subspace_error
from tests.helpers import linear_data, r_squared

X, y = linear_data()
WIDE = np.random.default_rng(0).normal(size=(200, 400))
TRUTH = np.r_[1, -1, 1, np.zeros(397)]


@pytest.mark.parametrize("on_ranks", [False, True])
def test_unpenalised_is_least_squares(on_ranks):
    skewed = np.exp(y)
    fit = sdrjax.single_index(X, skewed, penalty=0, rank_transform=on_ranks)
    response = scipy.stats.rankdata(skewed) if on_ranks else skewed
    expected = np.linalg.lstsq(X - X.mean(0), response)[0]
    assert subspace_error(fit.directions, expected) < 1e-4
    assert np.var(fit.transform(X)) == pytest.approx(1, rel=1e-4)


def test_ranks_survive_a_range_that_float32_cannot_hold_apart():
    plain, warped = (
        sdrjax.single_index(X, response, penalty=0, rank_transform=True)
        for response in (y, np.exp(5 * y))
    )
    np.testing.assert_allclose(warped.directions, plain.directions, atol=1e-5)


def test_the_lasso_finds_the_direction_and_the_link_bends():
    fit = sdrjax.single_index(WIDE, np.tanh(WIDE @ TRUTH))
    new = np.random.default_rng(1).normal(size=(500, 400))
    assert subspace_error(fit.directions, TRUTH) < 0.15
    assert r_squared(np.tanh(new @ TRUTH), fit.predict(new)) > 0.95


@pytest.mark.exhaustive
def test_huber_resists_cauchy_noise():
    response = WIDE @ TRUTH + 0.5 * np.random.default_rng(1).standard_cauchy(200)
    fit = sdrjax.single_index(WIDE, response, loss="huber")
    assert subspace_error(fit.directions, TRUTH) < 0.35


def test_noise_has_no_direction():
    noises = np.random.default_rng(1).normal(size=(40, 200))
    assert np.mean([sdrjax.single_index(WIDE, noise).dimension == 0 for noise in noises]) >= 0.9


def test_refusals_point_to_sparse_sdr():
    with pytest.raises(ValueError, match=r"more rows than variables.*sparse_sdr"):
        sdrjax.single_index(X[:10], y[:10], penalty=0)
    for response in (np.c_[y, y], ["a", "b", "c"] * 20):
        with pytest.raises(ValueError, match="use sparse_sdr"):
            sdrjax.single_index(X, response)
