"""Default fits on untidy data. `experiments/untidy.py` repeats these over many replicates."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import sdrjax
from tests.cases.subjects import SUBJECTS, subjects
from tests.helpers import exhaustive, r_squared

TRAIN, TEST = slice(200), slice(200, None)
SEEDS = range(5)


def simulate_linear(seed, transform=lambda X: X, noise=0.5):
    rng = np.random.default_rng(seed)
    X = transform(rng.normal(size=(2200, 300)))
    return X, X[:, :3] @ [1, -1, 1] + noise * rng.normal(size=len(X))


def simulate_views(seed, loading):
    rng = np.random.default_rng(seed)
    views = rng.normal(size=(2, 2200, 150))
    views[..., :3] += loading * rng.normal(size=(2200, 1))
    return views


def fit_and_score(X, y, function=sdrjax.sparse_sdr):
    fit = function(X[TRAIN], y[TRAIN])
    return fit, r_squared(y[TEST], np.asarray(fit.predict(X[TEST])))


def fit_and_correlate(X, Y, function=sdrjax.sparse_cca):
    fit = function(X[TRAIN], Y[TRAIN])
    u, v = fit.transform(X[TEST], Y[TEST])
    return fit, np.corrcoef(u[:, 0], v[:, 0])[0, 1]


@pytest.mark.parametrize("name", ["sparse_cca", exhaustive("pmd")])
def test_one_gross_row_makes_no_pair_in_independent_views(name):
    for seed in SEEDS:
        X, Y = simulate_views(seed, loading=0)
        X[7, 20] = Y[7, 30] = -999
        fit, _ = fit_and_correlate(X, Y, getattr(sdrjax, name))
        assert fit.held_out_correlations[0] < 0.3
        assert "row 7 (x20), row 7 (y30)" in str(fit)


def scale_row(views):
    views[:, 3] *= 10
    return views


def binarize_null_columns(views):
    views[..., 3:] = views[..., 3:] > 2.33
    return views


@pytest.mark.parametrize(
    ("corrupt", "least"), [(scale_row, 0.65), (binarize_null_columns, 0.65), (np.exp, 0.3)]
)
def test_sparse_cca_finds_the_pair_and_reports_its_test_correlation(corrupt, least):
    results = [fit_and_correlate(*corrupt(simulate_views(seed, loading=1))) for seed in SEEDS]
    assert min(test for _, test in results) > least
    assert abs(np.mean([fit.held_out_correlations[0] - test for fit, test in results])) < 0.1


@pytest.mark.parametrize("in_y", [False, True])
@pytest.mark.parametrize(
    "name", ["sparse_sdr", "lasso", *map(exhaustive, ["single_index", "spline_sdr", "lasso_sir"])]
)
def test_one_gross_value_leaves_the_fit_of_clean_data(name, in_y):
    for seed in SEEDS:
        X, y = simulate_linear(seed)
        _, expected = fit_and_score(X, y, getattr(sdrjax, name))
        (y if in_y else X[:, 1])[11] = -999
        fit, r2 = fit_and_score(X, y, getattr(sdrjax, name))
        assert r2 > expected - 0.02
        assert "row 11" in str(fit) or "gross row: 11" in str(fit)


def test_many_gross_cells_are_clipped_and_named():
    X, y = simulate_linear(0)
    X[20:30, 0] = -999
    fit = sdrjax.sparse_sdr(pd.DataFrame(X[TRAIN]).add_prefix("g"), y[TRAIN])
    assert r_squared(y[TEST], np.asarray(fit.predict(X[TEST]))) > 0.85
    assert "10 cells: g0 in row 20" in str(fit)


def test_clean_data_has_no_discounted_cell():
    summary = str(fit_and_score(*simulate_linear(0))[0])
    assert not {"excluded", "clipped", "gross"} & set(summary.split())


def test_lasso_at_a_given_penalty_keeps_a_gross_row():
    X, y = (array[TRAIN] for array in simulate_linear(0))
    y[11] = -999
    np.testing.assert_allclose(sdrjax.lasso(X, y, penalty=5).predict(X).mean(), y.mean(), rtol=1e-3)


def test_a_curved_link_is_bounded_and_reports_its_test_r2():
    gaps = []
    for seed in SEEDS:
        X, y = simulate_linear(seed)
        fit, r2 = fit_and_score(np.exp(X), y)
        gaps.append(fit.held_out_score - r2)
        assert r2 > 0.6
    assert abs(np.mean(gaps)) < 0.1
    fit = sdrjax.sparse_sdr(X[TRAIN], np.tanh(2 * y[TRAIN]))
    assert np.abs(fit.predict(100 * X[TEST])).max() <= 1 + 1e-5


def test_a_straight_link_extrapolates_and_says_that_it_decreases():
    X, y = simulate_linear(0)
    y = y - 3 * X[:, 0]
    fit = sdrjax.sparse_sdr(X[TRAIN], y[TRAIN])
    assert r_squared(50 * X[TEST, :3] @ [-2, -1, 1], np.asarray(fit.predict(50 * X[TEST]))) > 0.98
    assert "straight, decreasing in direction 1" in str(fit)
    assert "decreasing" not in str(sdrjax.sparse_sdr(X[TRAIN], -y[TRAIN]))


@pytest.mark.parametrize("transform", [np.exp, lambda X: 4.0 * (X > 1.64)], ids=["log", "binary"])
def test_a_linear_model_in_non_gaussian_columns_has_dimension_one(transform):
    fits = [fit_and_score(*simulate_linear(seed, transform, noise=1))[0] for seed in SEEDS]
    assert [int(fit.dimension) for fit in fits] == [1] * len(SEEDS)


@pytest.mark.parametrize(("jitter", "is_labelled"), [(0, False), (0.3, False), (1, True)])
def test_repeated_rows_of_noise_have_dimension_zero(jitter, is_labelled):
    groups, dimensions = np.arange(200) % 100, []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(100, 300))[groups] + jitter * rng.normal(size=(200, 300))
        y = rng.normal(size=100)[groups]
        dimensions.append(sdrjax.sparse_sdr(X, y, groups=groups if is_labelled else None).dimension)
    # At the nominal rate of 5%, four or more have probability 0.016.
    assert np.count_nonzero(dimensions) <= 3


def test_probabilities_with_weak_variables_are_calibrated():
    losses = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2200, 300))
        y = 0.7 * X[:, :10].sum(1) + rng.logistic(size=len(X)) > 0
        fit = sdrjax.sparse_sdr(X[TRAIN], y[TRAIN])
        losses.append([log_loss(y[TEST], fit.predict_proba(X[TEST])), fit.held_out_log_loss])
    test, reported = np.transpose(losses)
    assert np.mean(test) < 0.63
    assert np.max(test) < np.log(2) + 0.01
    assert abs(np.mean(reported - test)) < 0.1
    assert f"accuracy {fit.held_out_score:.2f}, log loss {reported[-1]:.2f}" in str(fit)


def test_the_link_gains_capacity_on_tall_data():
    X = np.random.default_rng(0).normal(size=(30_000, 20))
    noise = 0.2 * np.random.default_rng(1).normal(size=len(X))
    for signal in X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3], np.sign(X[:, 0] + X[:, 1]):
        y, test = signal + noise, slice(20_000, None)
        predicted = np.asarray(sdrjax.sparse_sdr(X[:20_000], y[:20_000]).predict(X[test]))
        assert r_squared(y[test], predicted) > r_squared(y[test], signal[test]) - 0.03


def test_cca_test_has_uniform_p_values_with_groups_of_unequal_size():
    groups = np.repeat(np.arange(48), [1, 2, 3, 4] * 12)

    def compute_p_value(seed):
        rng = np.random.default_rng(seed)
        X, Y = rng.normal(size=(2, 48, 12))[:, groups] + 0.6 * rng.normal(size=(2, 120, 12))
        return sdrjax.cca_test(X, Y, penalty=0.1, groups=groups).p_values[0]

    p_values = np.array([compute_p_value(seed) for seed in range(1000)])
    # Both limits are three standard errors.
    assert np.mean(p_values <= 0.05) < 0.071
    assert abs(p_values.mean() - 0.5) < 0.028


def test_stability_selection_passes_each_group_to_one_half():
    groups = np.repeat(np.arange(12), [3, 4, 8] * 4)
    X = np.eye(12)[groups]

    def mark_present_groups(X, y, groups):
        # A column of X is one group's indicator, up to a shift.
        is_present = X.max(0) > X.min(0)
        is_consistent = ((groups == groups[:, None]) == (X[:, None] == X).all(-1)).all()
        return type("Fit", (), {"support": is_present & is_consistent})

    y = np.random.default_rng(0).normal(size=len(X))
    result = sdrjax.stability_selection(mark_present_groups, X, y, groups=groups, n_resamples=20)
    # Truncating the larger half can drop a group from both.
    assert 0.4 <= result.frequencies.min() <= result.frequencies.max() <= 0.5


@pytest.mark.parametrize(
    "subject",
    subjects(lambda subject: subject.takes("groups"), ["sparse_sdr", "sdr", "sparse_pca"]),
)
def test_one_row_for_each_group_gives_the_fit_without_groups(subject):
    subject = SUBJECTS[subject]
    X, other = subject.draw()
    expected = subject.answer(subject(X, other), X)
    labels = [f"patient {row}" for row in range(len(X))]
    np.testing.assert_allclose(
        subject.answer(subject(X, other, groups=labels), X), expected, atol=1e-4
    )
    with pytest.raises(ValueError, match="groups must have one label for each"):
        subject(X, other, groups=labels[1:])


def test_sklearn_passes_groups_and_jit_accepts_them():
    rng, groups = np.random.default_rng(0), np.arange(60) % 15
    X, y = (
        rng.normal(size=(15, 12))[groups] + rng.normal(size=(60, 12)),
        rng.normal(size=15)[groups],
    )
    expected = sdrjax.lasso(X, y, groups=groups)
    model = sdrjax.sklearn.Lasso().fit(X, y, groups=groups.astype(str))
    traced = jax.jit(lambda groups: sdrjax.lasso(X, y, groups=groups))(100 - groups)
    for fit in model.result_, traced:
        np.testing.assert_allclose(fit.tuning.loss, expected.tuning.loss, rtol=1e-4)
    assert sdrjax.lasso(X, y).tuning.loss.min() < expected.tuning.loss.min()
