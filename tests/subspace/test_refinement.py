"""The second stage of `sparse_sdr`. Most shapes are those of test_sparse_sdr.py."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.metrics import log_loss

import sdrjax
from sdrjax._core.inputs import read_data
from sdrjax._solvers.stepwise import select_stepwise
from sdrjax._subspace.moves import as_response
from sdrjax._subspace.polynomial import Response, fit_link
from sdrjax._subspace.scoring import learn_scoring
from sdrjax.metrics import subspace_error
from tests.helpers import exhaustive, linear_data, r_squared

WIDE, NEW = np.random.default_rng(0).normal(size=(2, 200, 1000))
NOISE = np.random.default_rng(1).normal(size=200)
AXES = np.eye(1000)
LINKS = {
    "x1 + x2^2": (lambda u, v: u + v**2, [AXES[5], AXES[700]]),
    "u^2": (lambda u: u**2, [AXES[5] + AXES[700] - AXES[312]]),
    "x1 x2": (lambda u, v: u * v, [AXES[5], AXES[700]]),
    "cos u": (lambda u: 2 * np.cos(u), [AXES[40] - AXES[41]]),
}


@pytest.mark.parametrize(("link", "truth"), LINKS.values(), ids=LINKS)
def test_a_symmetric_link_is_found_and_followed(link, truth):
    truth = np.array(truth)
    y = link(*truth @ WIDE.T) + 0.3 * NOISE
    fit = sdrjax.sparse_sdr(WIDE, y)
    assert fit.refined
    assert "refined through the link" in str(fit)
    assert subspace_error(fit.directions, truth.T) < 0.1
    assert r_squared(link(*truth @ NEW.T), fit.predict(NEW)) > 0.85
    scores = np.asarray(fit.trim().transform(WIDE))
    np.testing.assert_allclose(scores.T @ scores / 200, np.eye(len(truth)), atol=1e-4)
    assert 0.5 < fit.held_out_r2[0] < 1
    backwards = sdrjax.sparse_sdr(WIDE[::-1, ::-1] * 1e3 + 1e6, y[::-1])
    assert subspace_error(backwards.directions[::-1], fit.directions) < 1e-3


@pytest.mark.exhaustive
def test_a_given_dimension_takes_in_a_symmetric_direction():
    X = linear_data()[0]
    fit = sdrjax.sparse_sdr(X, 2 * X[:, 3] + X[:, 8] ** 2 - X[:, 0], n_directions=3)
    assert fit.dimension == 3
    truth = np.eye(12)[[3, 8]] - [np.eye(12)[0] / 2, np.zeros(12)]
    # With one direction too many, a perfect span has the error 0.5.
    assert subspace_error(fit.directions, truth.T) < 0.52


def test_classes_that_only_a_product_tells_apart():
    X, new = WIDE[:, :50], NEW[:, :50]
    fit = sdrjax.sparse_sdr(X, X[:, 4] * X[:, 30] > 0)
    assert subspace_error(fit.directions, np.eye(50)[:, [4, 30]]) < 0.1
    peer = QuadraticDiscriminantAnalysis().fit(X[:, [4, 30]], X[:, 4] * X[:, 30] > 0)
    assert np.mean(fit.predict(new) == peer.predict(new[:, [4, 30]])) > 0.97
    labels = new[:, 4] * new[:, 30] > 0
    peer_loss = log_loss(labels, peer.predict_proba(new[:, [4, 30]]))
    assert log_loss(labels, fit.predict_proba(new)) < peer_loss


@pytest.mark.exhaustive
def test_two_classes_say_that_they_may_have_more_directions():
    X, y = linear_data()
    assert "Raise max_directions" in str(sdrjax.sparse_sdr(X, y > 0, max_directions=1))
    assert "Raise max_directions" not in str(sdrjax.sparse_sdr(X, y > 0))


@pytest.mark.parametrize("options", [{}, exhaustive({"n_directions": 2, "ridge": 0.1})])
def test_explicit_refine_finds_a_product_at_a_given_penalty(options):
    X = linear_data(n=120)[0]
    for penalty in 0.2, 5:
        fit = sdrjax.sparse_sdr(X, X[:, 3] * X[:, 8], penalty=penalty, refine=True, **options)
        assert fit.refined
        assert subspace_error(fit.directions, np.eye(12)[:, [3, 8]]) < 0.05


def test_a_given_penalty_leaves_the_second_stage_out():
    X = linear_data()[0]
    assert sdrjax.sparse_sdr(X, X[:, 3] ** 2).refined
    assert not sdrjax.sparse_sdr(X, X[:, 3] ** 2, penalty=0.1).refined


def test_the_refit_is_the_minimum_that_a_general_optimiser_finds():
    X = linear_data()[0]
    y = (X[:, 2] - X[:, 7] + X[:, 10]) ** 2 + 0.2 * NOISE[:60]
    fit = sdrjax.sparse_sdr(X, y)
    assert np.flatnonzero(fit.support).tolist() == [2, 7, 10]
    with jax.enable_x64(True):
        data = read_data(X, y, None, ranked=True)[0]
        weights = jnp.full(60, 1 / 60)
        response = as_response(learn_scoring(data, weights, 1, is_standardized=True))
        columns = (X - X.mean(0))[:, [2, 7, 10]]
        deviance = jax.jit(lambda b: fit_link((columns @ b)[None], 1, response, weights).deviance)
        best = minimize(deviance, [1, -1, 1], method="Nelder-Mead", tol=1e-9).x
    assert subspace_error(fit.directions[np.array([2, 7, 10])], best) < 1e-3


def test_the_link_depends_only_on_the_span_and_its_pull_is_the_slope(x64):
    rng = np.random.default_rng(2)
    scores, basis = rng.normal(size=(3, 200)) * [[1], [1], [0]], rng.normal(size=(4, 200))
    basis[0] += scores[0] * scores[1]
    scores, basis = (rows - rows.mean(1, keepdims=True) for rows in (scores, basis))

    @jax.jit
    def link(scores):
        return fit_link(scores, 2, Response(basis, np.full(4, 0.01), 200), np.full(200, 1 / 200))

    mixed = np.array([[2, 1, 0], [-3, 0.5, 0], [0, 0, 0]]) @ scores
    np.testing.assert_allclose(link(mixed).fitted, link(scores).fitted, atol=1e-9)
    change = rng.normal(size=(3, 200)) * [[1], [1], [0]]
    change -= change.mean(1, keepdims=True)
    slope = (link(mixed + 1e-6 * change).deviance - link(mixed - 1e-6 * change).deviance) / 2e-6
    assert -2 * np.mean(link(mixed).pull * change, 1).sum() == pytest.approx(float(slope), rel=1e-5)


@pytest.mark.exhaustive
def test_weak_variables_beside_a_symmetric_direction_are_kept_and_differentiated(x64):
    sample = sdrjax.simulate.seas(jax.random.key(1), n=200, p=30)
    X, y = np.array(sample.X, float), np.float64(sample.y + sample.X[:, 20] ** 2)
    X[:, 20] += 0.5 * X[:, 25]
    change = np.random.default_rng(3).normal(size=(200, 31))

    def directions(t):
        fit = sdrjax.sparse_sdr(X + t * change[:, :30], y + t * change[:, 30], ridge=1.0)
        return fit.directions

    values, slopes = jax.jit(jax.vmap(lambda t: jax.jvp(directions, (t,), (1.0,))))(
        np.array([0, 1e-6, -1e-6])
    )
    assert np.count_nonzero(values[0].any(0)) == 2
    assert values[0].any(1)[np.r_[:8, 20, 25]].all()
    np.testing.assert_allclose(slopes[0], (values[1] - values[2]) / 2e-6, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_stepwise_ends_where_no_single_change_pays(seed):
    rng = np.random.default_rng(seed)
    X = linear_data(seed, p=8)[0]
    X = np.c_[X, X[:, 0]] / np.c_[X, X[:, 0]].std(0)
    Y = X[:, :4] @ rng.normal(size=(4, 2)) / 2 + rng.normal(size=(60, 2))
    found = select_stepwise(X.T @ X / 60, Y.T @ X / 60, rng.random(9) < 0.5, 0.1, 0, 9)
    members = np.asarray(found.is_member)

    def cost(mask):
        coef = np.linalg.lstsq(X[:, mask], Y)[0]
        return np.sum((Y - X[:, mask] @ coef) ** 2) / 60 + 0.1 * mask.sum(), coef

    np.testing.assert_allclose(found.coef[:, members].T, cost(members)[1], atol=1e-4)
    assert not (members[0] and members[8])
    assert all(cost(members ^ flip)[0] > cost(members)[0] - 1e-3 for flip in np.eye(9, dtype=bool))


def test_a_response_without_noise_gets_only_its_own_variables():
    X = linear_data()[0]
    assert np.flatnonzero(sdrjax.sparse_sdr(X, X[:, 1] - X[:, 6]).support).tolist() == [1, 6]


def test_a_direction_that_moves_only_the_spread():
    fit = sdrjax.sparse_sdr(WIDE, WIDE[:, 9] ** 2 * NOISE)
    assert subspace_error(fit.directions, AXES[9]) < 0.1
