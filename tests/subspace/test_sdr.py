from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import sdrjax
from sdrjax._core.responses import slice_labels
from tests.helpers import REFERENCE, H, r_squared, read_shared, with_column
from tests.subspace import textbook
from tests.subspace.textbook import assert_same_span, equal_slices, two_index

INPUTS = {name: np.array(values) for name, values in REFERENCE["inputs"].items()}
X, y = two_index()
Y = np.column_stack([y, X[:, 7] + np.random.default_rng(1).normal(size=200)])


def labels_of(y, sizes):
    labels = np.empty(len(y))
    labels[np.argsort(y)] = np.repeat(np.arange(len(sizes)), sizes)
    return labels


@pytest.mark.parametrize("case", REFERENCE["dr"], ids=lambda c: c["method"] + "-" + c["response"])
def test_matches_r(case, x64):
    response = INPUTS[case["response"]]
    kernel = {"phdres": "phd", "phdy": "phd_y"}.get(case["method"], case["method"])
    if case["slice_sizes"]:
        response = labels_of(response, case["slice_sizes"])
    fit = sdrjax.sdr(INPUTS["X"], response, kernel=kernel, n_slices=6, n_directions=2)
    np.testing.assert_allclose(fit.eigenvalues, case["eigenvalues"], atol=1e-8, rtol=0)
    assert_same_span(fit.directions, np.array(case["directions"]), 1e-8)
    if case["statistics"]:
        found = sdrjax.choose_dimension(
            INPUTS["X"], response, kernel=kernel, n_slices=6, rule="test"
        )
        ours = found.statistics, found.degrees_of_freedom, found.p_values
        theirs = case["statistics"], case["df"], case["p_values"]
        np.testing.assert_allclose(np.array(ours)[:, :3], theirs, atol=1e-8, rtol=0)


def test_the_athletes():
    table = read_shared("ais/ais.csv")
    logs, mass = np.log(table[["SSF", "Wt", "Hg", "Ht", "WCC", "RCC", "Hc", "Ferr"]]), table.LBM
    # R's slices each take 25 rows, and then the rest of a tie.
    through, cuts = np.cumsum(np.unique(mass, return_counts=True)[1]), [0]
    while cuts[-1] < len(mass) - 2:
        cuts.append(through[min(np.searchsorted(through, cuts[-1] + 25), len(through) - 1)])
    fit = sdrjax.sdr(logs, labels_of(mass.to_numpy(), np.diff([*cuts[:-1], len(mass)])))
    np.testing.assert_allclose(fit.eigenvalues[:4], [0.9391, 0.2220, 0.0907, 0.0643], atol=6e-5)
    assert fit.dimension == 2
    assert "Wt, SSF" in str(fit)


@pytest.mark.parametrize(
    ("kernel", "response"),
    [("dr", y), ("cume", y.round()), ("spline", Y), ("mddm", y.round()), ("mddm", Y)],
    ids=lambda value: value if isinstance(value, str) else value.ndim,
)
def test_kernels_match_their_formulas(kernel, response, x64):
    values, directions = textbook.solve(kernel, X, response, equal_slices(y, 5))
    fit = sdrjax.sdr(X, response, kernel=kernel, n_directions=2)
    np.testing.assert_allclose(fit.eigenvalues, values, atol=1e-9)
    assert_same_span(fit.directions, directions[:, :2], 1e-8)
    if kernel == "mddm" and response.ndim == 1:
        on_ranks = sdrjax.sdr(X, rankdata(y) / len(y), kernel=kernel, n_directions=2)
        cume = sdrjax.sdr(X, y, kernel="cume", n_directions=2)
        np.testing.assert_allclose(on_ranks.eigenvalues, 2 * cume.eigenvalues, atol=1e-9)


def test_the_exact_case():
    fit = sdrjax.sdr(np.column_stack([[-2, -1, 1, 2], H[:, 2]]), [0, 0, 1, 1], n_directions=1)
    np.testing.assert_allclose(fit.eigenvalues, [0.9, 0], atol=1e-5)
    np.testing.assert_allclose(fit.directions[:, 0], [2.5**-0.5, 0], atol=1e-5)


@pytest.mark.parametrize("kernel", ["sir", "save"])
def test_any_mixing_of_the_columns_gives_the_same_scores(kernel):
    fit = partial(sdrjax.sdr, y=y, kernel=kernel, n_directions=2)
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(8, 8)))
    # The covariance's condition number of 1e7 is beyond a float32 Cholesky factor.
    mixed, plain = X @ (left * np.logspace(0, -3.5, 8)) @ right, fit(X)
    np.testing.assert_allclose(fit(mixed).eigenvalues, plain.eigenvalues, atol=2e-3)
    assert_same_span(fit(mixed).transform(mixed), plain.transform(X), 1e-2)


@pytest.mark.parametrize("kernel", ["sir", "save"])
def test_dependent_columns_add_nothing(kernel):
    free = X[:, :5]
    padded = np.column_stack([free, X[:, 0], 1 - X[:, 1] - X[:, 2], np.full(200, 0.1)])
    fit = sdrjax.sdr(padded, y, kernel=kernel, n_directions=2)
    values, directions = textbook.solve(
        kernel, free, y, equal_slices(y, 10 if kernel == "sir" else 5)
    )
    np.testing.assert_allclose(fit.eigenvalues, np.pad(values, (0, 3)), atol=1e-4)
    assert_same_span(fit.transform(padded), (free - free.mean(0)) @ directions[:, :2], 1e-3)
    assert np.abs(fit.directions).max() < 3
    assert not fit.support[7]


@pytest.mark.exhaustive
def test_two_classes_give_fishers_discriminant_and_save_can_find_more():
    words = np.where(y > 0, "up", "down")
    fit = sdrjax.sdr(X, words, kernel="mddm")
    assert_same_span(fit.directions, LinearDiscriminantAnalysis().fit(X, words).coef_.T, 1e-4)
    rng = np.random.default_rng(0)
    ring = rng.normal(size=(600, 4))
    fit = sdrjax.sdr(ring, np.hypot(ring[:, 0], ring[:, 3]) > 1.2, kernel="save")
    assert fit.dimension == 2
    assert_same_span(fit.directions, np.eye(4)[:, [0, 3]], 0.2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kernel", ["sir", "phd"])
def test_several_responses_pool_their_directions(kernel):
    rng = np.random.default_rng(0)
    wide, noise = rng.normal(size=(600, 5)), rng.normal(size=(600, 2))
    responses = (wide[:, [1, 3]] ** (1 + (kernel == "phd")) + 0.5 * noise) * [1e-4, 1e4]
    fit = sdrjax.sdr(wide, responses, kernel=kernel, level=0.01)
    assert fit.dimension == 2
    assert_same_span(fit.directions, np.eye(5)[:, [1, 3]], 0.2)
    assert r_squared(responses / [1e-4, 1e4], fit.predict(wide) / np.array([1e-4, 1e4])) > 0.7


def test_a_users_kernel():
    def slopes(Z, y):
        return jnp.outer(Z.T @ y, Z.T @ y) / jnp.sum(y**2) / len(y)

    fit = sdrjax.sdr(X, y, kernel=slopes, n_directions=1)
    assert_same_span(fit.directions, np.linalg.lstsq(X - X.mean(0), y)[0], 1e-4)
    with pytest.raises(ValueError, match="The result of kernel must be a 8 x 8 matrix"):
        sdrjax.sdr(X, y, kernel=lambda Z, y: Z)
    with pytest.raises(ValueError, match="positive semidefinite"):
        sdrjax.sdr(X, y, kernel=lambda Z, y: -slopes(Z, y), n_directions=1)


label = jax.jit(slice_labels, static_argnums=2)


def slices_of(values):
    ranks = np.int32(rankdata(values, "min") - 1)
    return np.asarray(label(ranks[None], np.ones(len(ranks), bool), 5)[0])


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(0, 9) | st.integers(0, 1000) | st.just(3), min_size=43, max_size=43))
def test_slices_are_ordered_and_keep_ties_together(values):
    values, labels = np.array(values), slices_of(values)
    assert np.all(np.sign(labels - labels[:, None]) * np.sign(values - values[:, None]) >= 0)
    assert np.all((labels == labels[:, None]) | (values != values[:, None]))
    assert labels.max() < 5
    assert len(set(labels)) == len(set(values)) or len(set(values)) > 5


def test_slices_are_as_equal_as_ties_allow():
    assert sorted(np.bincount(slices_of(np.arange(43)))) == [8, 8, 9, 9, 9]
    assert np.bincount(slices_of(np.minimum(np.arange(43), 20))).tolist() == [5, 5, 5, 5, 23]
    assert np.bincount(slices_of(np.maximum(np.arange(43), 22))).tolist() == [23, 5, 5, 5, 5]
    assert np.bincount(slices_of(np.maximum(np.arange(43), 34))).tolist() == [35, 4, 4]


@pytest.mark.parametrize(
    "function", [sdrjax.sdr, sdrjax.choose_dimension, sdrjax.shrinkage_sir, sdrjax.cise]
)
def test_wide_or_huge_data_is_refused_at_once(function):
    with pytest.raises(
        ValueError, match=r"more rows than variables, but X is 8 x 8. Use sparse_sdr"
    ):
        function(X[:8], y[:8])
    huge = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((9000, 6000), (9000,))]
    with pytest.raises(ValueError, match=r"takes up to .* not 6,000. Use sparse_sdr"):
        jax.eval_shape(function, *huge)


@pytest.mark.parametrize(
    ("kernel", "rule"),
    [("sir", "test"), ("save", "test"), ("phd", "test"), ("cume", "permutation")],
)
@pytest.mark.exhaustive
def test_tests_hold_their_level(kernel, rule):
    rng = np.random.default_rng(0)
    Xs, noise = (
        np.float32(rng.normal(size=(1000, 500, 4))),
        np.float32(rng.normal(size=(1000, 500))),
    )
    options = {"kernel": kernel, "rule": rule, "max_directions": 2, "n_resamples": 19}
    p_values = jax.jit(jax.vmap(lambda X, y: sdrjax.choose_dimension(X, y, **options).p_values))
    signal = Xs[..., 0] ** (2 if kernel in ("save", "phd") else 1)
    for dimension in (0, 1):
        rejected = p_values(Xs, dimension * signal + noise / 2) <= 0.05
        assert rejected[:, :dimension].all()
        assert 0.03 <= rejected[:, dimension].mean() <= 0.07


@pytest.mark.exhaustive
@pytest.mark.parametrize("rule", ["test", "permutation", "bic", "ladle", "augmentation"])
def test_every_rule_finds_two_directions_or_none(rule):
    def choose(seed, has_signal):
        table, response = two_index(seed, n=400)
        response = (
            response if has_signal else np.random.default_rng([seed, 1]).permutation(response)
        )
        return sdrjax.choose_dimension(table, response, rule=rule, max_directions=3)

    for dimension in (0, 2):
        assert (
            np.mean([choose(seed, dimension).dimension == dimension for seed in range(10)]) >= 0.8
        )
    found = choose(0, True)
    if rule == "permutation":
        assert found.p_values[0] == pytest.approx(1 / 200)
    if rule == "bic":
        values, k = np.float64(found.eigenvalues), np.arange(4)
        misfit = np.array([np.sum(values[j:] - np.log1p(values[j:])) for j in k])
        expected = 200 * misfit + 10 * np.log(400) / 400 * k * (17 - k) / 2
        np.testing.assert_allclose(found.criterion, expected, rtol=1e-3)
    if rule == "test":
        table, response = two_index(0, n=400)
        spoilt = with_column(table, 7, table[:, 0])
        found = sdrjax.choose_dimension(spoilt, response, rule=rule, max_directions=3)
        np.testing.assert_allclose(found.degrees_of_freedom, [7 * 9, 6 * 8, 5 * 7], rtol=1e-4)


def test_a_link_first_used_under_jit_is_fitted_outside_it_and_kept():
    fit = sdrjax.sdr(X, y, kernel="sir", n_directions=2)
    predict = jax.jit(lambda rows: fit.predict(rows))
    assert "custom_call" not in predict.lower(X).as_text()
    np.testing.assert_allclose(predict(X), fit.predict(X), atol=1e-3)
    assert r_squared(y, fit.predict(X)) > 0.8
