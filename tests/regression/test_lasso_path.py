import numpy as np
import pytest

import sdrjax
from tests.helpers import linear_data, relative_gap, standardized


@pytest.mark.parametrize(("n", "p", "depth"), [(60, 401, 1e-2), (300, 120, 1e-4), (900, 150, 1e-4)])
def test_every_penalty_meets_the_gap(n, p, depth):
    X, y = linear_data(n=n, p=p)
    path = sdrjax.lasso_path(X, y, tol=3e-5)
    largest = np.abs(standardized(X).T @ y).max() / n
    np.testing.assert_allclose(path.penalties, np.geomspace(largest, depth * largest, 100), 1e-4)
    assert not path.coefs[0].any()
    assert path.coefs[1].any()
    pairs = zip(np.asarray(path.coefs), np.asarray(path.penalties, float), strict=True)
    assert max(relative_gap(X, y, *pair) for pair in pairs) < 3.3e-5
    np.testing.assert_allclose(path.predict(X), X @ path.coefs.T + path.intercepts, atol=1e-4)


def test_given_penalties_keep_their_order():
    X, y = linear_data()
    Y, penalties = np.c_[y, X[:, 1]], [0.1, 1, 0.01, 0.1, *np.linspace(0, 1.5, 9)]
    path = sdrjax.lasso_path(X, Y, penalties=penalties)
    assert path.predict(X).shape == (60, 13, 2)
    for penalty, coef, intercept in zip(penalties, path.coefs, path.intercepts, strict=True):
        alone = sdrjax.lasso(X, Y, penalty=penalty)
        np.testing.assert_allclose(coef, alone.coef, atol=1e-3)
        np.testing.assert_allclose(intercept, alone.intercept, atol=1e-3)


def test_the_grid_starts_where_the_first_penalised_variable_enters():
    X, y = linear_data()
    path = sdrjax.lasso_path(X, y, penalty_weights=np.arange(12.0))
    assert np.flatnonzero(np.abs(path.coefs[0]) > 1e-5).tolist() == [0]
    assert np.flatnonzero(path.coefs[1]).tolist() == [0, 2]
