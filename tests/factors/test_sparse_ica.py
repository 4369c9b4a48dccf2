import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import FastICA

from sdrjax import Status, sparse_ica
from sdrjax._factors.rotation import non_normality
from sdrjax.metrics import amari_error, subspace_error
from sdrjax.simulate import factor_model
from tests.helpers import read_shared

LOADINGS = np.zeros((60, 3))
LOADINGS[:12, 0] = LOADINGS[4:16, 1] = LOADINGS[12:20, 2] = 1


def draw(seed, sources, noise=1.0, loadings=LOADINGS):
    return factor_model(jax.random.key(seed), loadings, n=1000, noise=noise, sources=sources)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "sources", ["uniform", "laplace", "skewed", ("gaussian", "sign", "exponential")], ids=str
)
def test_half_the_error_of_fastica_whatever_the_shape(sources):
    errors = []
    for seed in range(5):
        X = np.asarray(draw(seed, sources).X, float)
        peer = FastICA(3, random_state=0).fit(X).mixing_
        ours = (sparse_ica(X, n_components=3, threshold=t).loadings for t in (3, 0))
        errors.append([amari_error(found, LOADINGS) for found in (*ours, peer)])
    sparse, by_cumulants, peer = np.median(errors, 0)
    assert sparse < peer / 2
    assert sparse < by_cumulants < peer


def test_unequal_noise_is_estimated_and_the_factors_are_predicted():
    noise = np.linspace(0.3, 2, 60)[np.random.default_rng(0).permutation(60)]
    sample = draw(0, ("exponential", "uniform", "skewed"), noise)
    fit = sparse_ica(sample.X, n_components=3)
    order = np.abs(fit.loadings.T @ (LOADINGS / np.linalg.norm(LOADINGS, axis=0))).argmax(0)
    np.testing.assert_allclose(fit.loadings[:, order], LOADINGS, atol=0.25)
    np.testing.assert_allclose(fit.noise_variance, noise**2, rtol=0.35)
    np.testing.assert_allclose(fit.skewness[order], [2, 0, 2**0.5], atol=0.5)
    best = sample.X @ np.linalg.solve(sample.covariance, LOADINGS)
    assert np.mean((fit.transform(sample.X)[:, order] - best) ** 2) < 0.01


def test_the_columns_units_hardly_matter():
    X, scales = np.asarray(draw(0, "exponential").X), np.logspace(-6, 6, 60)[::-1]
    scaled = sparse_ica(X * np.float32(scales), n_components=3).loadings / scales[:, None]
    assert amari_error(scaled, sparse_ica(X, n_components=3).loadings) < 0.01


@pytest.mark.exhaustive
def test_spectra_with_hardly_any_noise_converge():
    X = read_shared("gasoline/gasoline.csv").iloc[:, 1:]
    with pytest.warns(UserWarning, match="pass for Gaussian"):
        fit = sparse_ica(X, n_components=3)
    assert np.all(fit.noise_variance > 0)
    assert 0.5 < fit.explained_variance_ratio.sum() <= 1


def test_without_noise_the_loadings_are_exact_up_to_scale():
    fit = sparse_ica(draw(0, "uniform", noise=0).X, n_components=3)
    assert amari_error(fit.loadings, LOADINGS) < 1e-3
    assert np.count_nonzero(fit.loadings) == np.count_nonzero(LOADINGS)


def test_loadings_without_zeros_are_not_pulled_towards_any():
    errors = []
    for seed in range(8):
        dense = np.random.default_rng(seed).uniform(0.2, 1.5, (60, 3)) * LOADINGS.any(1)[:, None]
        X = draw(seed, "uniform", 0.5, dense).X
        errors.append(
            [
                amari_error(sparse_ica(X, n_components=3, threshold=t).loadings, dense)
                for t in (3, 0)
            ]
        )
    default, by_cumulants = np.median(errors, 0)
    assert default < 1.25 * by_cumulants


@pytest.mark.parametrize("sources", ["gaussian", ("gaussian", "exponential", "gaussian")], ids=str)
def test_two_gaussian_factors_are_not_identified_but_their_span_is(sources):
    samples = np.stack([draw(seed, sources).X for seed in range(20)])
    with pytest.warns(UserWarning, match="pass for Gaussian|converge"):
        fits = [sparse_ica(X, n_components=3) for X in samples]
    assert sum(fit.status == Status.NOT_IDENTIFIED for fit in fits) >= 17
    assert max(subspace_error(fit.loadings, LOADINGS) for fit in fits) < 0.1


@pytest.mark.filterwarnings("ignore:.*(Gaussian|converge)")
def test_a_factor_that_is_not_there_is_usually_reported():
    def statuses(loadings):
        samples = (draw(seed, "exponential", loadings=loadings).X for seed in range(20))
        return np.array([sparse_ica(X, n_components=3).status for X in samples])

    assert np.all(statuses(LOADINGS) == Status.OK)
    with pytest.warns(UserWarning, match="Fewer than n_components=3 factors"):
        assert np.mean(statuses(LOADINGS * [1, 0, 1]) == Status.NOT_IDENTIFIED) > 0.5


@pytest.mark.parametrize("n", [30, 1000])
def test_the_normality_statistic_is_scipys(n, x64):
    y = np.asarray(
        factor_model(jax.random.key(0), np.eye(3), n=n, sources=("uniform", "skewed", "laplace")).X
    ).T
    found = jax.jit(non_normality)(y - y.mean(1, keepdims=True))
    np.testing.assert_allclose(found, stats.normaltest(y, axis=1).statistic, rtol=1e-9)
