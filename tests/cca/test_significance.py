import jax
import numpy as np
import pytest
from scipy.stats import kstest

import sdrjax
from sdrjax.simulate import mai_zhang


def p_values(X, Y, key=None):
    return np.asarray(sdrjax.cca_test(X, Y, n_pairs=2, n_resamples=99, key=key).p_values)


@pytest.mark.exhaustive
def test_p_values_are_uniform_after_tuning_on_independent_views():
    draws = np.random.default_rng(0).standard_t(3, size=(100, 2, 60, 12))
    found = np.array([p_values(X, Y) for X, Y in draws])
    assert kstest(found[:, 0], "uniform").pvalue > 0.01
    assert np.all(found[:, 1] >= found[:, 0])


@pytest.mark.exhaustive
def test_one_true_pair_is_found_and_no_second():
    samples = [mai_zhang(jax.random.key(seed), model="M6", n=90, p=25) for seed in range(100)]
    found = np.array([p_values(np.float64(s.X), np.float64(s.Y)) for s in samples])
    np.testing.assert_allclose(found[:, 0], 1 / (99 + 1))
    # Eleven or more of 100 would happen about once in 100 runs of an exact test.
    assert np.sum(found[:, 1] <= 0.05) <= 10


@pytest.mark.exhaustive
def test_two_true_pairs_are_found_whatever_the_split():
    sample = mai_zhang(jax.random.key(0), model="M2", n=90, p=25)
    for seed in range(3):
        assert p_values(sample.X, sample.Y, jax.random.key(seed)).max() <= 0.02


def test_ties_with_the_observed_correlation_count_against_it():
    # Of the three test rows one differs, so a third of all shuffles fit as well as the data.
    x = np.tile([0.0, 0, 1], 3)
    assert 0.25 < sdrjax.cca_test(x, x, penalty=0.1).p_values[0] < 0.42
