import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from sdrjax import hierarchical_selection
from sdrjax._solvers.forward import select_forward
from tests.helpers import linear_data, r_squared, standardized

TERMS = {"x0", "x1", "x2", "x0*x1", "x0*x1*x2"}


def interactions(seed, n=300, p=200):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    a, b, c = X.T[:3]
    return X, a + b + c + a * b + a * b * c + 0.5 * rng.normal(size=n)


def squared_error(features, y):
    return np.sum((y - features @ np.linalg.lstsq(features, y)[0]) ** 2)


@pytest.mark.parametrize("seed", range(5))
def test_forward_selection_and_its_ranking_match_brute_force(seed):
    X, y = linear_data(seed)
    X, Y = standardized(X), standardized(np.c_[y, X[:, 7] * X[:, 8]])
    chosen, ranked = [], []
    for _ in range(6):
        chosen.append(min(range(12), key=lambda j: squared_error(X[:, [*chosen, j]], Y)))
    while chosen:
        least = min(chosen, key=lambda j: squared_error(X[:, [i for i in chosen if i != j]], Y))
        chosen.remove(least)
        ranked.insert(0, least)
    arrays = (jnp.float32(array) for array in (X.T, Y.T, np.full(60, 1 / 60)))
    assert select_forward(*arrays, 6).tolist() == ranked


@pytest.mark.exhaustive
@pytest.mark.parametrize("selection", ["forward", "lasso"])
def test_every_term_is_found(selection):
    found = [
        set(hierarchical_selection(*interactions(s), selection=selection).terms) for s in range(40)
    ]
    assert np.mean([terms >= TERMS for terms in found]) >= 0.95
    assert np.median([len(terms) for terms in found]) == 5


def test_coefficients_are_least_squares_on_products_of_centred_columns():
    (X, y), (X_new, y_new) = interactions(0), interactions(1)
    X, X_new = (rows * np.linspace(0.1, 30, 200) + 5 for rows in (X, X_new))
    fit = hierarchical_selection(X, y)
    powers, k = np.asarray(fit.composition), int(fit.n_terms)
    terms, terms_new = (
        np.prod((rows - X.mean(0))[:, None] ** powers[:k], 2) for rows in (X, X_new)
    )
    expected = np.linalg.lstsq(np.c_[np.ones(300), terms], y)[0]
    np.testing.assert_allclose(np.r_[fit.intercept, fit.coef[:k]], expected, rtol=1e-3)
    np.testing.assert_allclose(fit.transform(X_new)[:, :k], terms_new, atol=1e-4)
    np.testing.assert_allclose(
        fit.predict(X_new), fit.intercept + fit.transform(X_new) @ fit.coef, atol=1e-4
    )
    assert r_squared(y_new, fit.predict(X_new)) > 0.93
    assert np.flatnonzero(fit.support).tolist() == [0, 1, 2]


@pytest.mark.exhaustive
def test_noise_gives_no_terms():
    X, rng = interactions(0)[0], np.random.default_rng(1)
    fits = [hierarchical_selection(X, rng.normal(size=300)) for _ in range(30)]
    assert np.mean([fit.n_terms == 0 for fit in fits]) >= 0.85


@pytest.mark.parametrize("selection", ["forward", "lasso"])
def test_without_rounds_an_orthonormal_design_gives_the_largest_effects(selection):
    X = np.linalg.qr(standardized(linear_data()[0]))[0]
    y = np.random.default_rng(0).normal(size=60)
    fit = hierarchical_selection(X, y, selection=selection, max_terms=4, n_rounds=0, penalty=0)
    assert fit.terms == tuple(f"x{j}" for j in np.argsort(-np.abs(X.T @ y))[:4])


@pytest.mark.exhaustive
def test_terms_use_names_and_may_outnumber_the_variables():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose {0}": rng.normal(size=200), "ill": rng.random(200) < 0.4})
    dose, ill = frame.to_numpy(float).T
    fit = hierarchical_selection(frame, 2 * dose + ill + dose * ill + dose**2)
    assert set(fit.terms) == {"dose {0}", "ill", "dose {0}*ill", "dose {0}^2"}
    assert "dose {0}^2" in str(fit)
    with pytest.warns(UserWarning, match="penalty=1e.06 sets every coefficient to zero"):
        assert hierarchical_selection(frame, dose, penalty=1e6).terms == ()


def test_a_rotation_is_the_principal_axis_of_its_pair():
    X = linear_data(n=200)[0] * np.arange(1, 13)
    axis = np.linalg.eigh(np.cov(X[:, 3:5].T))[1][:, -1]
    fit = hierarchical_selection(X, X[:, 3:5] @ axis, combine="rotation")
    assert fit.terms == ("({:.2g} x3 + {:.2g} x4)".format(*np.abs(axis)),)
    np.testing.assert_allclose(fit.coef[0] * fit.composition[0, 3:5], axis, atol=1e-4)


@pytest.mark.exhaustive
def test_a_users_operator_may_be_asymmetric_and_not_finite():
    def ratio(f, g):
        return f / g

    X = np.random.default_rng(0).uniform(1, 3, (200, 6))
    X[0, 5] = 0
    fit = hierarchical_selection(X, 3 * X[:, 4] / X[:, 1], combine=ratio, standardize=False)
    assert fit.terms == ("ratio(x4, x1)",)
    np.testing.assert_allclose(fit.predict(2 * X[:9]), 3 * X[:9, 4] / X[:9, 1], rtol=1e-4)
    X[2, 1] = 0
    with pytest.raises(ValueError, match="A term is not finite in row 2 of X"):
        fit.predict(X[:9])
