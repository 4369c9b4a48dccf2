import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Lasso, LogisticRegression

import sdrjax
from sdrjax._core.inputs import read_data
from sdrjax._core.tuning import fold_weights
from tests.helpers import REFERENCE, H, linear_data, standardized

X, y = linear_data()


@pytest.mark.parametrize("case", REFERENCE["glmnet"], ids=lambda case: case["family"])
@pytest.mark.parametrize(
    ("x64", "options", "atol"), [(True, {"tol": 1e-12}, 1e-6), (False, {}, 1e-3)]
)
def test_matches_glmnet(case, x64, options, atol):
    with jax.enable_x64(x64):
        fit = sdrjax.lasso(
            REFERENCE["inputs"]["X"],
            REFERENCE["inputs"][case["response"]],
            penalty=case["penalty"],
            penalty_weights=case["weights"],
            loss="logistic" if case["family"] == "binomial" else "squared",
            **options,
        )
    np.testing.assert_allclose(fit.coef, case["coef"], atol=atol, rtol=0)
    np.testing.assert_allclose(fit.intercept, case["intercept"], atol=atol, rtol=0)
    np.testing.assert_array_equal(np.asarray(fit.coef) == 0, np.array(case["coef"]) == 0)


@pytest.mark.parametrize(
    ("weights", "expected"), [((0, 1, 1), (3, 0, 0)), ((np.inf, 0.25, 1), (0, 0.5, 0))]
)
def test_weights_free_and_bar_variables(weights, expected):
    fit = sdrjax.lasso(H, H @ [3, 1, 0], penalty=2, penalty_weights=weights)
    np.testing.assert_allclose(fit.coef, expected, atol=1e-5)


def test_the_curve_is_that_of_a_brute_force_cross_validation():
    fit = sdrjax.lasso(X, y)
    folds = np.asarray(fold_weights(read_data(X, y, None, ranked=True)[0], 10, None))[:-1] > 0

    def held_out_loss(penalty):
        total = 0
        for train in folds:
            Z = (X - X[train].mean(0)) / X[train].std(0)
            peer = Lasso(penalty, tol=1e-10).fit(Z[train], y[train])
            total += np.sum((y[~train] - peer.predict(Z[~train])) ** 2)
        return total / (2 * len(y))

    for index in (0, 15, 30, int(fit.tuning.best)):
        expected = held_out_loss(float(fit.tuning.penalties[index]))
        assert fit.tuning.loss[index] == pytest.approx(expected, rel=0.01)
    assert fit.penalty == fit.tuning.penalties[np.argmin(fit.tuning.loss)]
    np.testing.assert_allclose(fit.coef, sdrjax.lasso(X, y, penalty=fit.penalty).coef, atol=1e-4)


def test_a_tuned_penalty_is_held_fixed_in_the_derivative():
    def gradient(penalty):
        return jax.grad(lambda y: sdrjax.lasso(X, y, penalty=penalty).coef[0])(y)

    np.testing.assert_allclose(gradient(None), gradient(sdrjax.lasso(X, y).penalty), atol=1e-5)


@pytest.mark.exhaustive
def test_the_search_waits_for_variables_that_help_only_as_a_pair():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        wide = rng.normal(size=(300, 1000))
        wide[:, 1] = 0.95 * wide[:, 0] + (1 - 0.95**2) ** 0.5 * wide[:, 1]
        response = (wide[:, 0] - wide[:, 1]) / 0.1**0.5 + 0.3 * rng.normal(size=300)
        coef = sdrjax.lasso(wide, response).coef
        assert coef[0] > 1 > -1 > coef[1]


def test_noise_predicts_near_the_mean():
    noises = np.random.default_rng(0).normal(size=(20, 60))
    assert np.median([np.std(sdrjax.lasso(X, noise).predict(X)) for noise in noises]) < 0.1


@pytest.mark.exhaustive
def test_rare_columns_in_many_float32_rows():
    tall, response = linear_data(n=10_000, p=8)
    tall[:, 6:] = 0
    tall[[3, 4000, 9000], 6] = tall[77, 7] = 1
    response = response + 4 * tall[:, 6]
    narrow = sdrjax.lasso(tall.astype(np.float32), response.astype(np.float32))
    with jax.enable_x64(True):
        wide = sdrjax.lasso(tall, response)
    np.testing.assert_allclose(narrow.coef, wide.coef, atol=5e-3)
    assert narrow.coef[6] > 3


def test_logistic_probabilities_solve_the_score_equation():
    fit = sdrjax.lasso(X, np.where(y > 1, "yes", "no"), loss="logistic")
    probabilities = np.asarray(fit.predict_proba(X))
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    score = standardized(X).T @ ((y > 1) - probabilities[:, 1]) / 60
    assert np.abs(score).max() == pytest.approx(float(fit.penalty), rel=0.01)
    assert probabilities[:, 1].mean() == pytest.approx(np.mean(y > 1), abs=1e-4)


def test_many_classes_share_their_variables():
    labels = np.array(["a", "b", "c"])[X[:, [0, 4, 8]].argmax(1)]
    fit = sdrjax.lasso(X, labels, penalty=0.1)
    assert fit.coef.shape == (12, 3)
    assert np.mean(fit.predict(X) == labels) > 0.8


def test_lasso_on_labels_does_not_mask_a_middle_class():
    rng = np.random.default_rng(0)
    codes = np.arange(660) % 3
    X, labels = rng.normal(size=(660, 12)), np.array(["low", "middle", "high"])[codes]
    X[:, :2] += 4 * codes[:, None]
    predicted = sdrjax.lasso(X[:60], labels[:60]).predict(X[60:])
    assert np.mean(predicted[codes[60:] == 1] == "middle") > 0.9


def test_multinomial_ridge_matches_scikit_learn():
    codes = np.digitize(y, [-1, 1])
    fit = sdrjax.lasso(X, codes, n_classes=3, penalty=0, ridge=0.05)
    peer = LogisticRegression(alpha=0.05 * len(y), tol=1e-10).fit(standardized(X), codes)
    np.testing.assert_allclose(fit.predict_proba(X), peer.predict_proba(standardized(X)), atol=2e-3)


def test_multinomial_lasso_meets_its_optimality_conditions():
    codes = np.digitize(y, [-1, 1])
    fit = sdrjax.lasso(X, codes, n_classes=3, penalty=0.05)
    residuals = np.eye(3)[codes] - softmax(X @ fit.coef + fit.intercept, 1)
    moments, coef = standardized(X).T @ residuals / len(y), np.asarray(fit.coef)[fit.support]
    assert 0 < fit.support.sum() < X.shape[1]
    np.testing.assert_allclose(residuals.mean(0), 0, atol=1e-4)
    expected = 0.05 * coef / np.linalg.norm(coef, axis=1, keepdims=True)
    np.testing.assert_allclose(moments[fit.support], expected, atol=2e-4)
    assert np.linalg.norm(moments[~fit.support], axis=1).max() <= 0.05
    with pytest.raises(ValueError, match="three or more classes"):
        sdrjax.lasso(X, y > 0, loss="multinomial")
