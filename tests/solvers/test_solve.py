"""The solver, judged through `lasso` by certificates and solvers that share nothing with it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import ElasticNet, MultiTaskLasso, PoissonRegressor

import sdrjax
from sdrjax import Status
from sdrjax._solvers.penalties import Penalty
from tests.helpers import H, exhaustive, linear_data, read_shared, relative_gap, standardized

X, y = linear_data(n=60, p=401)


def poisson(fitted, y):
    return jnp.exp(fitted) - y * fitted


def kkt_violation(X, slope, coef, penalty):
    gradient = standardized(X).T @ slope / len(X)
    excess = np.where(
        coef != 0, np.abs(gradient + penalty * np.sign(coef)), abs(gradient) - penalty
    )
    return max(excess.max(), abs(slope.mean()))


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.integers(0, 2**31), st.floats(0, 0.999), st.floats(-3, -0.05), st.integers(1, 401))
def test_the_gap_holds_for_any_collinearity_penalty_and_density(seed, correlation, depth, n_true):
    rng = np.random.default_rng(seed)
    X = correlation**0.5 * rng.normal(size=(60, 1))
    X = X + (1 - correlation) ** 0.5 * rng.normal(size=(60, 401))
    y = X[:, :n_true] @ rng.normal(size=n_true) + rng.normal(size=60)
    penalty = 10**depth * np.abs(standardized(X).T @ y).max() / 60
    fit = sdrjax.lasso(X, y, penalty=penalty, tol=1e-4)
    assert relative_gap(X, y, fit.coef, penalty) < 1.2e-4


@pytest.mark.parametrize(("penalty", "ridge"), [(0.3, 0), (0.01, 0), (0.1, 0.5), (1e-3, 1), (0, 1)])
def test_elastic_net_matches_scikit_learn_however_dense(x64, penalty, ridge):
    fit = sdrjax.lasso(X, y, penalty=penalty, ridge=ridge, tol=1e-12)
    Z, total = standardized(X), penalty + ridge
    if penalty:
        peer = ElasticNet(total, l1_ratio=penalty / total, tol=1e-13, max_iter=10**6)
        expected = peer.fit(Z, y).coef_
    else:
        expected = np.linalg.solve(Z.T @ Z / 60 + ridge * np.eye(401), Z.T @ y / 60)
    np.testing.assert_allclose(fit.coef * X.std(0), expected, atol=1e-7)
    np.testing.assert_array_equal(fit.support, expected != 0)


def test_group_lasso_in_raw_units_matches_scikit_learn(x64):
    Y, scaled = np.c_[y, X[:, 7] - y, np.sin(y)], X * np.linspace(0.3, 3, 401) + 5
    fit = sdrjax.lasso(scaled, Y, penalty=0.1, standardize=False, tol=1e-12)
    peer = MultiTaskLasso(0.1, tol=1e-13, max_iter=10**6).fit(scaled, Y)
    np.testing.assert_allclose(fit.coef, peer.coef_.T, atol=1e-7)
    np.testing.assert_allclose(fit.intercept, peer.intercept_, atol=1e-6)
    np.testing.assert_allclose(fit.predict(scaled), peer.predict(scaled), atol=1e-6)


@pytest.mark.parametrize("penalty", [0.1, 0.01, 0.001])
@pytest.mark.parametrize("loss", ["huber", "logistic", poisson])
def test_other_losses_meet_their_optimality_conditions(loss, penalty):
    response = {"huber": np.where(np.arange(60) % 10 == 3, 20, y), "logistic": 1.0 * (y > 1)}.get(
        loss, np.random.default_rng(0).poisson(np.exp(y / 3))
    )
    fit = sdrjax.lasso(X, response, penalty=penalty, loss=loss)
    coef = np.asarray(fit.coef, float)
    fitted = X @ coef + float(fit.intercept)
    if loss == "huber":
        threshold = np.median(np.abs(response - np.median(response)))
        slope = np.clip(fitted - response, -threshold, threshold)
    else:
        slope = (expit if loss == "logistic" else np.exp)(fitted) - response
    assert kkt_violation(X, slope, coef, penalty) < 1e-4
    assert 0 < fit.support.sum() < 70


def test_an_unpenalised_user_loss_matches_scikit_learn(x64):
    counts = np.random.default_rng(0).poisson(1000 * np.exp(y / 3))
    fit = sdrjax.lasso(X[:, :6], counts, penalty=0, loss=poisson, tol=1e-10)
    peer = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X[:, :6], counts)
    np.testing.assert_allclose(fit.coef, peer.coef_, atol=1e-7)


@pytest.mark.parametrize("penalty", [0.1, 1e-2, 1e-3, exhaustive(1e-4)])
def test_collinear_spectra(penalty):
    table = read_shared("gasoline/gasoline.csv").to_numpy()
    spectra, octane = table[:, 1:], table[:, 0]
    narrow = sdrjax.lasso(spectra, octane, penalty=penalty)
    with jax.enable_x64(True):
        wide = sdrjax.lasso(spectra, octane, penalty=penalty, tol=1e-11)
        assert relative_gap(spectra, octane, wide.coef, penalty) < 1e-10
        expected = np.asarray(wide.predict(spectra))
    np.testing.assert_allclose(narrow.predict(spectra), expected, atol=3e-3 * octane.std())


@pytest.mark.parametrize("options", [{"max_steps": 10}, {"tol": 1e-14}])
def test_stopping_short_is_reported(options):
    with pytest.warns(UserWarning, match="did not converge"):
        fit = sdrjax.lasso(X, y, penalty=0.003, **options)
    assert fit.status == Status.NOT_CONVERGED
    assert np.isfinite(fit.coef).all()


def test_huber_is_unmoved_by_how_far_an_outlier_lies():
    near, far = (
        sdrjax.lasso(
            X[:, :12], np.where(np.arange(60) % 10 == 3, size, y), penalty=0.1, loss="huber"
        )
        for size in (1e2, 1e9)
    )
    np.testing.assert_allclose(far.coef, near.coef, atol=1e-4)


def test_a_stall_far_from_the_optimum_is_not_called_converged():
    # With p > n this fit must pass through the outliers, where float32 cannot resolve the rest.
    with pytest.warns(UserWarning, match="did not converge"):
        sdrjax.lasso(X, np.where(np.arange(60) % 10 == 3, 1e4, y), penalty=0.1, loss="huber")


@pytest.mark.exhaustive
def test_the_penalty_derivative_beside_zero_columns():
    def coef(penalty):
        return sdrjax.lasso(np.c_[H, np.zeros((4, 10))], H @ [3, 1, 0], penalty=penalty).coef

    np.testing.assert_allclose(coef(2.0), np.eye(13)[0], atol=1e-5)
    for jacobian in (jax.jacfwd, jax.jacrev):
        np.testing.assert_allclose(jacobian(coef)(2.0), -np.eye(13)[0], atol=1e-5)


@pytest.mark.parametrize("penalty", [0.5, 0.02])
def test_the_derivative_on_wide_data_has_its_closed_form(x64, penalty):
    def coef(penalty):
        return sdrjax.lasso(standardized(X), y, penalty=penalty, tol=1e-12).coef

    value, tangent = map(np.asarray, jax.jvp(coef, (penalty,), (1.0,)))
    active = standardized(X)[:, value != 0]
    expected = -np.linalg.solve(active.T @ active / 60, np.sign(value[value != 0]))
    np.testing.assert_allclose(tangent[value != 0], expected, rtol=1e-6)
    assert not tangent[value == 0].any()


def test_the_group_threshold_is_flat_at_zero():
    penalty, zero = Penalty(jnp.ones((1, 2)), jnp.zeros((1, 2))), jnp.zeros((1, 3, 2))
    for jacobian in (jax.jacfwd, jax.jacrev):
        assert not jacobian(lambda move: penalty.proximal_move(zero, move, 1.0))(zero).any()
