import jax
import numpy as np
import pytest

from sdrjax import threshold_covariance
from sdrjax._core.inputs import read_rows
from sdrjax._core.tuning import row_order
from tests.helpers import linear_data

X = linear_data()[0]


def thresholded(S, threshold, sizes=1):
    return S * ((np.abs(S / sizes) > threshold) | np.eye(len(S), dtype=bool))


@pytest.mark.parametrize("threshold", [0, 0.2, 99])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_given_threshold_matches_the_formula(threshold, standardize):
    sizes = np.outer(X.std(0), X.std(0)) if standardize else 1
    expected = thresholded(np.cov(X.T, ddof=0), threshold, sizes)
    fit = threshold_covariance(X, threshold=threshold, standardize=standardize)
    np.testing.assert_allclose(fit.covariance, expected, atol=1e-5)
    assert fit.density == pytest.approx((np.count_nonzero(expected) - 12) / 132)


def test_the_curve_matches_a_loop_over_splits_and_thresholds():
    tuning, order = threshold_covariance(X).tuning, np.argsort(row_order(read_rows(X)[0]))
    expected = 0
    for key in jax.random.split(jax.random.key(0), 10):
        held, training = np.split(X[order[jax.random.permutation(key, 60)]], [15])
        held, S = held - training.mean(0), np.cov(training.T, ddof=0)
        tested = held.T @ held / 15
        errors = [np.sum((thresholded(S, t) - tested) ** 2) for t in np.asarray(tuning.penalties)]
        expected += np.array(errors) / np.sum(tested**2) / 10
    np.testing.assert_allclose(tuning.loss, expected, atol=1e-5)


def test_the_error_on_a_banded_matrix_is_small_and_falls_with_n():
    truth = 1.16 * np.eye(100) + 0.4 * (np.eye(100, k=1) + np.eye(100, k=-1))
    truth[0, 0], errors = 1, []
    for n in (80, 800):
        rows = linear_data(n=n, p=100)[0]
        estimates = threshold_covariance(rows).covariance, np.cov(rows.T)
        errors.append([np.linalg.norm(S - truth, 2) for S in estimates])
    (few, few_plain), (many, many_plain) = errors
    assert many < few / 2
    assert few < few_plain / 2
    assert many < many_plain / 2


@pytest.mark.parametrize("scale", [1e-25, 1e22])
def test_a_variance_that_float32_cannot_hold_is_refused(scale):
    with pytest.raises(ValueError, match="variance of column 0 is beyond the range of float32"):
        threshold_covariance(X * scale)
