import re
from functools import partial

import jax
import numpy as np
import pytest
from sklearn.linear_model import Lasso

import sdrjax
from sdrjax import Status
from sdrjax.metrics import subspace_error
from sdrjax.simulate import mai_zhang
from tests.helpers import (
    REFERENCE,
    correlations,
    exhaustive,
    read_shared,
    standardized,
    two_views,
    with_column,
)


def one_pair_at_a_time(X, Y, B, A, x_penalty, y_penalty):
    """One sweep of the published algorithm from (B, A), with its n x n deflation matrix."""
    n, B, A = len(X), B.copy(), A.copy()

    def half_step(design, target, penalty):
        lasso = Lasso(penalty, fit_intercept=False, tol=1e-14, max_iter=10**6)
        coef = lasso.fit(design, target).coef_
        return coef / np.std(design @ coef)

    for k in range(B.shape[1]):
        U, V = Y @ A[:, :k], X @ B[:, :k]
        omega = np.eye(n) - U @ (U.T @ V / n) @ V.T / n
        A[:, k] = half_step(Y, omega @ X @ B[:, k], y_penalty)
        B[:, k] = half_step(X, omega.T @ Y @ A[:, k], x_penalty)
    return B, A


def link(rng, X, Y, x_columns, y_columns, correlation):
    """Give independent standard normal views one more canonical pair, in place."""
    b, a = (rng.choice([-1, 1], len(c)) / np.sqrt(len(c)) for c in (x_columns, y_columns))
    u, v = X[:, x_columns] @ b, Y[:, y_columns] @ a
    Y[:, y_columns] += np.outer(correlation * u + (np.sqrt(1 - correlation**2) - 1) * v, a)


def test_without_a_penalty_it_is_cancor(x64):
    X, Y = (np.array(REFERENCE["inputs"][name]) for name in "XY")
    fit, classical = sdrjax.sparse_cca(X, Y, n_pairs=4, penalty=0), sdrjax.cca(X, Y, n_pairs=4)
    np.testing.assert_allclose(fit.correlations, REFERENCE["cancor"]["correlations"], atol=1e-9)
    np.testing.assert_allclose(fit.transform(X, Y), classical.transform(X, Y), atol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(4))
def test_without_a_penalty_it_separates_close_correlations(seed):
    X, Y = np.random.default_rng(seed).normal(size=(2, 300, 100))
    fit, classical = sdrjax.sparse_cca(X, Y, n_pairs=3, penalty=0), sdrjax.cca(X, Y, n_pairs=3)
    np.testing.assert_allclose(fit.correlations, classical.correlations, atol=1e-4)


@pytest.mark.parametrize("penalty", [(0.15, 0.1), (0.01, 0.03)])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("standardize", [True, exhaustive(False)])
def test_it_is_a_fixed_point_of_one_pair_at_a_time(x64, seed, penalty, standardize):
    X, Y = (view - view.mean(0) for view in two_views(seed, n=90, p=400, q=130))
    fit = sdrjax.sparse_cca(X, Y, n_pairs=3, penalty=penalty, standardize=standardize)
    x_sd, y_sd = (view.std(0) ** standardize for view in (X, Y))
    B, A = np.array(fit.x_directions) * x_sd[:, None], np.array(fit.y_directions) * y_sd[:, None]
    swept = one_pair_at_a_time(X / x_sd, Y / y_sd, B, A, *penalty)
    np.testing.assert_allclose(np.vstack(swept), np.vstack([B, A]), atol=1e-5)
    np.testing.assert_allclose(fit.correlations, correlations(*fit.transform(X, Y)))


@pytest.mark.exhaustive
def test_with_one_column_in_y_it_is_the_lasso_and_then_the_relaxed_lasso():
    X, Y = two_views()
    Z, y = standardized(X), standardized(Y[:, 0])
    plain = Lasso(0.1, tol=1e-10).fit(Z, y).coef_
    shares = np.where(plain != 0, 0.1, 1)
    relaxed = Lasso(0.1, tol=1e-10).fit(Z / shares, y).coef_ / shares
    for relax, coef in ((None, plain), (True, relaxed)):
        scores = sdrjax.sparse_cca(X, Y[:, 0], penalty=0.1, relax=relax).transform(X)[0]
        np.testing.assert_allclose(scores[:, 0], standardized(Z @ coef), atol=1e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("model", "published"),
    [("M1", 0.123), ("M2", 0.126), ("M3", 0.235), ("M4", 0.165)],
)
def test_tuned_it_beats_the_published_errors(model, published):
    errors = []
    for key in jax.random.split(jax.random.key(0), 7):
        sample = mai_zhang(key, model=model)
        fit = sdrjax.sparse_cca(sample.X, sample.Y, n_pairs=2)
        errors.append(2 * subspace_error(fit.y_directions, sample.y_directions))
        np.testing.assert_allclose(np.sort(fit.held_out_correlations), [0.8, 0.9], atol=0.08)
    assert np.median(errors) < published
    assert max(errors) < 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(3))
def test_a_broad_pair_does_not_crowd_out_a_sparse_one(seed):
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(2, 500, 600))
    link(rng, X, Y, [0, 1, 2], [3, 4, 5], 0.7)
    factor = rng.normal(size=(500, 1))
    X[:, 300:] += factor
    Y[:, 300:] += factor
    fit = sdrjax.sparse_cca(X, Y, n_pairs=2, penalty=0.1)
    assert set(np.argsort(-np.abs(fit.x_directions[:, 1]))[:3].tolist()) == {0, 1, 2}


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(3))
def test_the_strongest_pair_comes_first_though_another_has_the_largest_entry(seed):
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(2, 500, 600))
    link(rng, X, Y, [0], [0], 0.6)
    link(rng, X, Y, [10, 20, 30, 40], [5, 6, 7, 8], 0.9)
    assert sdrjax.sparse_cca(X, Y, penalty=0.1).correlations[0] > 0.85


@pytest.mark.exhaustive
def test_each_view_gets_its_own_penalty():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(2, 500, 600))
    link(rng, X, Y, np.arange(30), [7], 0.9)
    link(rng, X, Y, np.arange(30, 60), [9], 0.9)
    fit = sdrjax.sparse_cca(X, Y, n_pairs=2)
    assert np.flatnonzero(fit.y_support).tolist() == [7, 9]
    assert fit.x_support[:60].mean() > 0.9
    assert fit.penalty[0] < fit.penalty[1]
    again = sdrjax.sparse_cca(X, Y, n_pairs=2, penalty=fit.penalty, relax=bool(fit.relaxed))
    np.testing.assert_allclose(again.x_directions, fit.x_directions, atol=1e-3)


@pytest.mark.exhaustive
def test_held_out_correlations_see_through_noise():
    draws = np.random.default_rng(0).normal(size=(30, 2, 60, 12))
    fits = [sdrjax.sparse_cca(X, Y, n_pairs=2) for X, Y in draws]
    assert np.mean([fit.correlations for fit in fits]) > 0.25
    assert np.mean([fit.held_out_correlations for fit in fits]) < 0.15


def test_an_outlying_row_does_not_decide_the_tuning():
    X, Y = two_views(q=12)
    plain = sdrjax.sparse_cca(X, Y, n_pairs=2)
    X[5, 9] = 1e4
    fit = sdrjax.sparse_cca(X, Y, n_pairs=2)
    np.testing.assert_allclose(fit.held_out_correlations, plain.held_out_correlations, atol=0.1)


def test_stopping_short_is_reported():
    with pytest.warns(UserWarning, match="did not converge"):
        fit = sdrjax.sparse_cca(*two_views(q=12), n_pairs=2, penalty=1e-3, max_steps=1)
    assert fit.status == Status.NOT_CONVERGED


@pytest.mark.exhaustive
def test_collinear_spectra_converge():
    spectra = read_shared("gasoline/gasoline.csv").to_numpy()
    assert sdrjax.spline_sdr(spectra[:, 1:], spectra[:, 0]).status == Status.OK


@pytest.mark.parametrize("function", [sdrjax.sparse_cca, sdrjax.pmd, sdrjax.cca_test])
@pytest.mark.parametrize(("n", "p", "q"), [(101, 3001, 2003), (5003, 31, 17)])
@pytest.mark.exhaustive
def test_no_square_matrix_outgrows_the_data(function, n, p, q):
    def total(X, Y):
        return function(X, Y, n_pairs=2).correlations.sum()

    views = (jax.ShapeDtypeStruct((n, width), np.float32) for width in (p, q))
    text = jax.jit(jax.grad(total, (0, 1))).lower(*views).as_text()
    shapes = [list(map(int, s.split("x"))) for s in re.findall(r"<(\d+(?:x\d+)+)x[a-z]", text)]
    assert [n, p] in shapes
    assert max(sorted(shape)[-2] for shape in shapes) < 1000


@pytest.mark.parametrize("penalty", [0.15, 0.004])
@pytest.mark.exhaustive
def test_derivatives_on_wide_views_match_finite_differences(x64, penalty):
    X, Y = two_views(n=150, p=400, q=4)
    change = np.random.default_rng(0).normal(size=X.shape)

    def total(step):
        fit = partial(sdrjax.sparse_cca, n_pairs=2, penalty=penalty + step, tol=1e-12)
        return fit(X + step * change, Y).x_directions.sum()

    expected = float(total(1e-7) - total(-1e-7)) / 2e-7
    assert float(jax.grad(total)(0.0)) == pytest.approx(expected, rel=2e-3)


@pytest.mark.exhaustive
def test_breast_cancer_test_correlation():
    X, Y, X_test, Y_test = (
        read_shared(f"breast_tcga/{part}_{view}.csv")
        for part in ("train", "test")
        for view in ("mrna", "mirna")
    )
    assert correlations(*sdrjax.sparse_cca(X, Y).transform(X_test, Y_test))[0] >= 0.91


def test_without_a_penalty_copies_of_a_column_change_no_score():
    X, Y = two_views(q=12)
    copied, blank = (with_column(X, 11, column) for column in (X[:, 0], 0))
    fits = [sdrjax.sparse_cca(view, Y, n_pairs=2, penalty=0) for view in (copied, blank)]
    assert np.abs(fits[0].x_directions).max() < 3
    np.testing.assert_allclose(fits[0].correlations, fits[1].correlations, atol=1e-3)
