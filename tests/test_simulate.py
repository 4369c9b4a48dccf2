import jax
import numpy as np
import pytest

from sdrjax import simulate

KEY = jax.random.key(0)
LAGS = np.abs(np.arange(10)[:, None] - np.arange(10))


def draw(function, **options):
    sample = function(KEY, n=40_000, p=10, **options)
    return (np.asarray(array, float) for array in (sample.X, sample.y, sample.directions))


def assert_standard_normal(noise, X):
    assert abs(noise.mean()) < 0.03
    assert noise.std() == pytest.approx(1, abs=0.02)
    assert np.abs(np.corrcoef(noise, X.T)[0, 1:]).max() < 0.03


@pytest.mark.parametrize(
    ("model", "noise"),
    [
        ("M1", lambda u, y: y - u[0]),
        ("M2", lambda u, y: y - np.sinh(u[0])),
        ("M3a", lambda u, y: 2 * (np.log(y / u[0]) - u[1])),
        ("M3b", lambda u, y: 2 * (np.log(y / u[0]) - u[1])),
    ],
)
def test_forward_models(model, noise):
    X, y, directions = draw(simulate.seas, model=model)
    assert_standard_normal(noise((X @ directions).T, y), X)
    expected = 0.5**LAGS
    if model == "M3b":
        active = np.arange(10) < 6
        expected = (
            0.4 * 0.1**LAGS + 0.2 * expected + 0.4 * 0.9**LAGS + 0.8 * np.outer(active, active)
        )
    np.testing.assert_allclose(np.cov(X.T), expected, atol=0.04)


def test_the_inverse_model():
    X, y, directions = draw(simulate.seas, model="M4")
    residual = X - np.c_[y, np.abs(y)] @ directions.T @ 0.5**LAGS
    np.testing.assert_allclose(residual.T @ residual / len(y), 0.5**LAGS, atol=0.03)
    assert y.var() == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize(
    ("link", "covariance", "noise"),
    [
        ("sine", "identity", lambda u, y: y - u[0] - np.sin(u[0])),
        ("arctan", "equicorrelated", lambda u, y: y - 2 * np.arctan(u[0])),
        ("cubic", "autoregressive", lambda u, y: y - u[0] ** 3),
        ("arcsinh", "inverse_band", lambda u, y: y - np.arcsinh(u[0])),
        ("exp_sign", "identity", lambda u, y: 5 * (y - np.exp(u[0]) * np.sign(u[1]))),
    ],
)
def test_tan_shi_yu(link, covariance, noise):
    X, y, directions = draw(simulate.tan_shi_yu, link=link, covariance=covariance)
    assert_standard_normal(noise((X @ directions).T, y), X)
    band = np.linalg.inv(np.choose(np.minimum(LAGS, 3), [1, 0.5, 0.4, 0]))
    expected = {
        "identity": np.eye(10),
        "equicorrelated": 0.4 + 0.6 * np.eye(10),
        "autoregressive": 0.5**LAGS,
        "inverse_band": band / np.sqrt(np.outer(band.diagonal(), band.diagonal())),
    }
    np.testing.assert_allclose(np.cov(X.T), expected[covariance], atol=0.03)


def test_every_vmapped_draw_has_full_rank():
    keys = jax.random.split(KEY, 200)
    samples = jax.vmap(lambda key: simulate.tan_shi_yu(key, link="exp_sign", n=3, p=4))(keys)
    assert (np.linalg.matrix_rank(samples.directions) == 2).all()


def test_refusals():
    with pytest.raises(ValueError, match="'M1', 'M2'"):
        simulate.seas(KEY, model="M9")
    with pytest.raises(ValueError, match="p must be an integer of at least 10"):
        simulate.seas(KEY, p=5)
    with pytest.raises(ValueError, match="up to 10000"):
        simulate.tan_shi_yu(KEY, covariance="inverse_band", p=10**6)


@pytest.mark.exhaustive
@pytest.mark.parametrize("model", [f"M{number}" for number in range(1, 9)])
def test_mai_zhang_has_its_stated_covariances(model):
    sample = simulate.mai_zhang(KEY, model=model, n=40_000, p=54)
    lags = np.abs(np.arange(54)[:, None] - np.arange(54))
    inverse = np.linalg.inv(np.select([lags == 0, lags == 1, lags == 2], [1, 0.5, 0.4]))
    S = {
        "M4": inverse / np.sqrt(np.outer(np.diag(inverse), np.diag(inverse))),
        "M8": np.where(lags == 0, 1, 0.5),
    }.get(model, {"M2": 0.3, "M3": 0.8, "M6": 0.5, "M7": 0.5}.get(model, 0.0) ** lags)
    A = np.asarray(sample.x_directions, float)
    np.testing.assert_allclose(A.T @ S @ A, np.eye(A.shape[1]), atol=1e-5)
    cross = S @ A @ np.diag([0.9, 0.8][: A.shape[1]]) @ A.T @ S
    expected = np.block([[S, cross], [cross, S]])
    np.testing.assert_allclose(np.cov(sample.X.T, sample.Y.T), expected, atol=0.035)


def test_two_sets_of_loadings_with_one_covariance():
    blocks = simulate.treelet_blocks(jax.random.key(0), example=2)
    merged = blocks.loadings @ np.array([[1, 0], [0, 1], [-0.3, 0.925]]) * np.sqrt([290, 300])
    other = simulate.factor_model(jax.random.key(0), merged)
    np.testing.assert_allclose(other.covariance, blocks.covariance, atol=1e-3)


@pytest.mark.parametrize("example", [1, 2, 3])
def test_block_examples_have_their_stated_covariance(example):
    sample = simulate.treelet_blocks(jax.random.key(0), example=example, n=20_000)
    sd = np.sqrt(np.diag(sample.covariance))
    assert np.abs((np.cov(sample.X.T) - sample.covariance) / np.outer(sd, sd)).max() < 0.05


def test_sources_have_their_stated_moments():
    sources = "gaussian", "uniform", "sign", "laplace", "exponential", "skewed"
    sample = simulate.factor_model(jax.random.key(0), np.eye(6), n=400_000, sources=sources)
    moments = [np.mean(np.asarray(sample.factors, float) ** power, 0) for power in (1, 2, 3, 4)]
    expected = [[0] * 6, [1] * 6, [0, 0, 0, 0, 2, 2**0.5], [3, 1.8, 1, 6, 9, 3]]
    np.testing.assert_allclose(moments, expected, atol=0.04, rtol=0.05)
    np.testing.assert_allclose(np.cov(sample.X.T), 2 * np.eye(6), atol=0.03)


def test_the_best_predictor_of_errors_in_variables_is_least_squares():
    options = {"n": 200_000, "p": 4, "loading": 0.7, "slope": 2, "noise": [0.5, 1, 2, 3]}
    sample = simulate.errors_in_variables(jax.random.key(0), **options)
    X, y = np.asarray(sample.X, float), np.asarray(sample.y, float)
    np.testing.assert_allclose(np.linalg.lstsq(X, y)[0], sample.coef, atol=0.01)
    for coef, intercept in (sample.coef, 0), (np.array([1, 0, -1, 0.5]), 2):
        observed = np.mean((y - X @ coef - intercept) ** 2)
        assert float(sample.risk_of(coef, intercept)) == pytest.approx(float(observed), rel=0.015)
