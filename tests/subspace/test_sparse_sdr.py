import jax
import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import sdrjax
from sdrjax.metrics import subspace_error
from sdrjax.simulate import seas
from tests.helpers import exhaustive, linear_data, r_squared

WIDE, NEW = np.random.default_rng(0).normal(size=(2, 200, 1000))
NOISE = np.random.default_rng(1).normal(size=200)
X, y = linear_data()


@pytest.mark.parametrize(
    ("model", "best_published"),
    [
        ("M1", 0.361),
        exhaustive("M2", 0.338),
        exhaustive("M3a", 0.283),
        exhaustive("M3b", 0.300),
        exhaustive("M4", 0.317),
    ],
)
def test_it_beats_seas_on_the_published_models(model, best_published):
    samples = [seas(key, model=model) for key in jax.random.split(jax.random.key(7), 20)]
    errors = [subspace_error(sdrjax.sparse_sdr(s.X, s.y).directions, s.directions) for s in samples]
    assert np.mean(errors) < best_published


@pytest.mark.parametrize(
    "model",
    [
        lambda u, v, noise: u + np.exp(0.4 * v) * noise,
        lambda u, v, noise: u / (0.5 + (v + 1.5) ** 2) + 0.5 * noise,
        lambda u, v, noise: u * np.exp(0.15 * v) + 0.2 * noise,
    ],
)
@pytest.mark.exhaustive
def test_many_rows_reveal_a_second_direction_far_weaker_than_the_first(model):
    columns = np.random.default_rng(6).normal(size=(51, 5000))
    fit = sdrjax.sparse_sdr(columns[:50].T, model(columns[0], columns[1], columns[50]))
    assert subspace_error(fit.directions, np.eye(50)[:, :2]) < 0.2


def test_noise_has_no_direction_and_predicts_the_mean():
    noises = np.random.default_rng(2).normal(size=(40, 200))
    fits = [sdrjax.sparse_sdr(WIDE, noise) for noise in noises]
    empty = [(fit, noise) for fit, noise in zip(fits, noises, strict=True) if fit.dimension == 0]
    assert len(empty) >= 38
    fit, noise = empty[0]
    np.testing.assert_allclose(fit.predict(NEW), noise.mean(), atol=1e-4)
    np.testing.assert_allclose(fit.trim().predict(NEW), noise.mean(), atol=1e-4)
    assert not fit.support.any()
    assert "No direction" in str(fit)


def test_scores_are_white_padded_and_signed():
    sample = seas(jax.random.key(0), model="M3a")
    fit = sdrjax.sparse_sdr(sample.X, sample.y)
    scores = np.asarray(fit.transform(sample.X))
    np.testing.assert_allclose(scores.mean(0), 0, atol=1e-5)
    np.testing.assert_allclose(scores.T @ scores / 200, np.diag([1, 1, 0, 0]), atol=1e-4)
    np.testing.assert_array_equal(fit.support, np.any(fit.directions != 0, 1))
    trimmed = fit.trim()
    weights = np.asarray(trimmed.directions * sample.X.std(0)[:, None])
    np.testing.assert_array_equal(weights.max(0), np.abs(weights).max(0))
    np.testing.assert_allclose(trimmed.predict(NEW), fit.predict(NEW), atol=1e-5)
    assert fit.held_out_r2[0] > fit.held_out_r2[1] > 0
    assert "cap" not in str(fit)


@pytest.mark.exhaustive
def test_the_summary_says_when_the_dimension_is_at_its_cap():
    assert "Raise max_directions" in str(sdrjax.sparse_sdr(X, y, max_directions=1))


@pytest.mark.exhaustive
def test_a_given_dimension_is_exact_even_on_noise():
    fit = sdrjax.sparse_sdr(X, NOISE[:60], n_directions=3)
    assert fit.dimension == 3
    np.testing.assert_allclose(np.cov(fit.transform(X).T, bias=True), np.eye(3), atol=1e-3)
    with pytest.raises(ValueError, match="at most 1, as y has too few distinct values"):
        sdrjax.sparse_sdr(X, 1.0 * (y > 0), n_directions=3)
    with pytest.raises(ValueError, match="from 1 to 1"):
        sdrjax.sparse_sdr(X, y > 0, n_directions=2)


@pytest.mark.exhaustive
def test_the_tuned_choices_reproduce_the_fit():
    tuned = sdrjax.sparse_sdr(X, y, n_directions=1, refine=False)
    fixed = sdrjax.sparse_sdr(X, y, n_directions=1, penalty=tuned.penalty, ridge=tuned.ridge)
    np.testing.assert_allclose(fixed.directions, tuned.trim().directions, atol=1e-4)
    assert fixed.tuning is None


def test_unpenalised_on_classes_is_linear_discriminant_analysis():
    tall = np.random.default_rng(3).normal(size=(2000, 6))
    codes = (tall[:, :3] + np.random.default_rng(4).gumbel(size=(2000, 3)) + [0, 0, 1]).argmax(1)
    fit = sdrjax.sparse_sdr(tall, codes, n_classes=3, n_directions=2, penalty=0, ridge=0)
    peer = LinearDiscriminantAnalysis(solver="eigen").fit(tall, codes)
    for k in range(2):
        assert subspace_error(fit.directions[:, k], peer.scalings_[:, k]) < 2e-3
    np.testing.assert_allclose(fit.predict_proba(tall), peer.predict_proba(tall), atol=2e-3)


@pytest.mark.parametrize("levels", [1, 3])
def test_a_tied_response(levels):
    index = WIDE[:, 0] - WIDE[:, 1] + 0.3 * NOISE
    fit = sdrjax.sparse_sdr(WIDE, 1.0 * np.digitize(index, [0, 1, 2][:levels]))
    assert subspace_error(fit.directions, np.eye(1000)[0] - np.eye(1000)[1]) < 0.25


def test_gross_outliers_in_y_do_not_hide_the_direction():
    response = np.where(np.arange(200) % 50 == 7, 1e7, WIDE[:, :3].sum(1) + 0.3 * NOISE)
    assert subspace_error(sdrjax.sparse_sdr(WIDE, response).directions, np.arange(1000) < 3) < 0.25


@pytest.mark.exhaustive
def test_classes_of_one_and_two_rows():
    labels = np.where(y > 0, "high", "low").astype(object)
    labels[0], labels[1:3] = "alone", "pair"
    fit = sdrjax.sparse_sdr(X, labels)
    X_new, y_new = linear_data(seed=1)
    assert fit.directions.shape == (12, 4)
    assert np.mean(fit.predict(X_new) == np.where(y_new > 0, "high", "low")) > 0.8
    np.testing.assert_allclose(fit.predict_proba(X_new).sum(1), 1, atol=1e-5)


@pytest.mark.exhaustive
def test_several_responses_give_their_joint_subspace():
    def responses(X):
        u, v = X[:, 0] + X[:, 1], X[:, 2] - X[:, 3]
        return np.c_[u, 1000 * np.tanh(v), u + v, np.full(len(X), 7.0)]

    noise = np.random.default_rng(5).normal(size=(200, 4)) * [0.3, 100, 0.3, 0]
    fit = sdrjax.sparse_sdr(WIDE, responses(WIDE) + noise)
    truth = np.pad([[1, 0], [1, 0], [0, 1], [0, -1]], ((0, 996), (0, 0)))
    assert subspace_error(fit.directions, truth) < 0.15
    predicted = np.asarray(fit.predict(NEW))
    assert min(r_squared(responses(NEW)[:, k], predicted[:, k]) for k in range(3)) > 0.9
    np.testing.assert_allclose(predicted[:, 3], 7)


def test_the_link_bends_and_stays_bounded():
    y = (WIDE[:, 0] + WIDE[:, 1]) ** 3 + NOISE
    fit = sdrjax.sparse_sdr(WIDE, y)
    assert r_squared((NEW[:, 0] + NEW[:, 1]) ** 3, fit.predict(NEW)) > 0.9
    ray = np.asarray(fit.predict(np.outer([2, 10, 100, 1000], np.arange(1000) < 2)))
    np.testing.assert_allclose(ray, y.max(), rtol=0.1)


@pytest.mark.exhaustive
def test_raw_units_favour_wide_columns():
    twins = np.c_[100 * (X[:, 0] + 0.2 * X[:, 11]), X[:, 1:11], X[:, 0]]
    fit = sdrjax.sparse_sdr(twins, X[:, 0] + 0.1 * NOISE[:60], penalty=5, standardize=False)
    assert np.flatnonzero(fit.support).tolist() == [0]


def test_no_array_is_p_by_p():
    n, p = 50, 3001
    shapes = (jax.ShapeDtypeStruct(shape, np.float32) for shape in ((n, p), (n,)))
    gradient = jax.grad(lambda X, y: sdrjax.sparse_sdr(X, y).directions.sum())
    text = jax.jit(gradient).lower(*shapes).as_text()
    assert f"{n}x{p}x" in text
    assert f"{p}x{p}x" not in text


@pytest.mark.exhaustive
def test_with_outliers_in_y_it_beats_a_method_that_sees_only_slices():
    ours, sliced = [], []
    for key in jax.random.split(jax.random.key(3), 8):
        sample = seas(key, model="M1")
        wild = sample.y + np.where(np.arange(200) % 20 == 0, 100 * NOISE, 0).astype(np.float32)
        for errors, estimator in ((ours, sdrjax.sparse_sdr), (sliced, sdrjax.seas)):
            errors.append(subspace_error(estimator(sample.X, wild).directions, sample.directions))
    assert np.mean(ours) < np.mean(sliced)
