import jax
import numpy as np
import pytest
import scipy.linalg
from scipy.optimize import minimize
from scipy.stats import chi2

import sdrjax
from sdrjax._subspace.constrained import Pair, constrained_pair, filter_variables
from sdrjax.metrics import subspace_error
from tests.helpers import correlations, spline_columns, standardized, with_column


def draw(seed):
    """Li's model with two directions, among correlated columns."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 10))
    X[:, 1:] += 0.3 * X[:, :-1]
    return X, X[:, 0] / (0.5 + (X[:, 4] + 1.5) ** 2) + 0.2 * rng.normal(size=400)


X, y = draw(0)
Z, F = standardized(X), scipy.linalg.orth(standardized(spline_columns(y))) * 20
GRAM, CROSS = Z.T @ Z / 400, F.T @ Z / 400
SQUARES, DIRECTIONS = (a[..., ::-1] for a in scipy.linalg.eigh(CROSS.T @ CROSS, GRAM))
NOTHING = Pair(np.zeros((1, 10)), np.zeros((1, 6)))
constrain = jax.jit(constrained_pair)


@pytest.mark.exhaustive
def test_bartletts_p_values():
    k = np.arange(4)
    statistics = [-(400 - (10 + 6 + 3) / 2) * np.log(1 - SQUARES[j:]).sum() for j in k]
    expected = chi2.sf(statistics, (10 - k) * (6 - k))
    np.testing.assert_allclose(sdrjax.c3(X, y).p_values, expected, atol=1e-3)
    padded = np.c_[X, X[:, 0] + X[:, 1], np.ones(400)]
    np.testing.assert_allclose(sdrjax.c3(padded, y).p_values, expected, atol=1e-3)


def test_the_two_ends_of_the_constraint():
    dense, _ = constrain(GRAM, CROSS, NOTHING, np.sqrt(SQUARES[0]))
    assert subspace_error(dense.b, DIRECTIONS[:, 0]) < 0.02
    assert np.count_nonzero(constrain(GRAM, CROSS, NOTHING, 0.01)[0].b) == 1


def test_the_second_pair_has_the_least_l1_norm_that_a_general_solver_finds():
    first, _ = constrain(GRAM, CROSS, NOTHING, np.sqrt(SQUARES[0]) - 0.02)
    b1, a1, least = np.float64(first.b), np.float64(first.a), np.sqrt(SQUARES[1]) - 0.01
    pair, _ = constrain(GRAM, CROSS, Pair(b1[None], a1[None]), least)
    rest = CROSS - np.outer(a1, a1 @ CROSS)

    def on_parts(function):
        return lambda parts: function(parts[:10] - parts[10:])

    rules = [
        {"type": "eq", "fun": on_parts(lambda b: [b @ GRAM @ b - 1, b @ GRAM @ b1])},
        {"type": "ineq", "fun": on_parts(lambda b: np.linalg.norm(rest @ b) - least)},
    ]
    start = np.maximum(np.r_[DIRECTIONS[:, 1], -DIRECTIONS[:, 1]], 0)
    best = minimize(np.sum, start, bounds=[(0, None)] * 20, constraints=rules)
    assert best.success
    assert float(np.abs(pair.b).sum()) == pytest.approx(best.fun, rel=0.01)
    assert pair.a @ CROSS @ pair.b >= least
    np.testing.assert_allclose([pair.b @ GRAM @ b1, pair.a @ a1], 0, atol=1e-3)


def test_filtering_minimises_the_bic():
    b = DIRECTIONS[:, 0]
    a, order = CROSS @ b / np.sqrt(SQUARES[0]), np.argsort(-np.abs(b))
    r = np.array([correlations(Z[:, order[:j]] @ b[order[:j]], F @ a) for j in range(1, 11)])
    size = 1 + np.argmin(400 * np.log(1 - r**2) + np.arange(1, 11) * np.log(400))
    kept = jax.jit(filter_variables, static_argnums=4)(GRAM, CROSS, NOTHING, Pair(b, a), 400)
    assert set(np.flatnonzero(kept)) == set(order[:size])


def test_a_direction_is_estimated_again_on_its_variables():
    fit = sdrjax.c3(X, y, n_directions=1)
    kept = np.asarray(fit.support)
    expected = sdrjax.cca(with_column(X, ~kept, 0), F)
    np.testing.assert_allclose(fit.directions, expected.x_directions, atol=1e-4)


def test_it_finds_the_dimension_and_the_variables():
    fits = [sdrjax.c3(*draw(seed)) for seed in range(20)]
    assert np.mean([fit.dimension == 2 for fit in fits]) >= 0.9
    assert np.mean([np.flatnonzero(fit.support).tolist() == [0, 4] for fit in fits]) >= 0.8


def test_its_test_holds_its_level_on_noise():
    responses = np.random.default_rng(0).exponential(size=(400, 400))
    rejected = [sdrjax.c3(X, response, level=0.05).dimension > 0 for response in responses]
    assert 0.02 < np.mean(rejected) < 0.08


def test_a_size_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="at most 2,000"):
        sdrjax.c3(np.zeros((3000, 2001), np.int8), np.arange(3000))
