"""The sparse estimators against independent solvers. One shape and one set of options each."""

from itertools import combinations

import jax
import numpy as np
import pytest
from scipy.linalg import eigh, sqrtm
from scipy.optimize import brentq
from sklearn.linear_model import Lasso, MultiTaskLasso

import sdrjax
from sdrjax.metrics import subspace_error
from tests.helpers import exhaustive, standardized
from tests.subspace import textbook
from tests.subspace.textbook import assert_same_span, equal_slices, projected, two_index

X, y = two_index()
Z, SD, LABELS = standardized(X), X.std(0)[:, None], equal_slices(y, 5)
M, S = textbook.pencil("sir", X, y, LABELS)
STRENGTHS, DENSE = (part[..., :-3:-1] for part in eigh(M, S))
EXACT = {"fit_intercept": False, "tol": 1e-12, "max_iter": 100_000}


def fit(name, n_slices=5, **options):
    with jax.enable_x64(True):
        found = getattr(sdrjax, name)(X, y, n_directions=2, n_slices=n_slices, **options)
    assert found.status == sdrjax.Status.OK
    return found


def assert_solves(found, expected, atol=1e-4):
    with jax.enable_x64(True):
        assert_same_span(found.directions * SD, expected, atol)
    np.testing.assert_array_equal(found.support, np.abs(expected).max(1) > 1e-6)


def shrink_rows(matrix, threshold):
    return matrix * np.maximum(
        1 - threshold / (np.linalg.norm(matrix, axis=1)[:, None] + 1e-300), 0
    )


@pytest.mark.parametrize(
    "name",
    [
        "seas",
        "shrinkage_sir",
        *map(exhaustive, ["adaptive_sir", "convex_sdr", "cise", "sequential_sdr"]),
    ],
)
def test_no_penalty_gives_sir(name):
    assert_solves(fit(name, penalty=0), DENSE, 1e-6)


def test_lasso_sir_is_a_lasso_of_each_pseudo_response():
    means = projected(Z, LABELS)
    vectors = eigh(M)[1][:, :-3:-1]
    assert_solves(fit("lasso_sir", penalty=0), np.linalg.solve(S, vectors))
    expected = Lasso(0.1, **EXACT).fit(Z, standardized(means @ vectors)).coef_.T
    assert 3 <= np.any(expected, 1).sum() < 8
    assert_solves(fit("lasso_sir", penalty=0.1), expected)


def test_lasso_sir_with_every_direction_and_no_penalty_is_sir():
    expected = textbook.solve("sir", Z, y, equal_slices(y, 2))[1][:, :1]
    with jax.enable_x64(True):
        found = sdrjax.lasso_sir(X, equal_slices(y, 2), n_directions=1, penalty=0)
    assert_solves(found, expected)


def linearised_admm(M, penalty, rank=2, n_steps=6000):
    """Tan, Wang, Zhang, Liu and Cook's own algorithm."""
    R, step = sqrtm(S), 1 / np.linalg.norm(S, 2) ** 2
    F, G, U = np.zeros((3, *M.shape))
    for _ in range(n_steps):
        F += step * (M - R @ (R @ F @ R - G + U) @ R)
        F = np.sign(F) * np.maximum(np.abs(F) - step * penalty, 0)
        values, vectors = eigh(U + R @ F @ R)

        def excess(shift, values=values):
            return np.clip(values - shift, 0, 1).sum() - rank

        shift = brentq(excess, 0, values[-1]) if excess(0) > 0 else 0
        G = vectors * np.clip(values - shift, 0, 1) @ vectors.T
        U += R @ F @ R - G
    return eigh(F)[1][:, -rank:]


@pytest.mark.parametrize(("kernel", "penalty"), [("sir", 0.04), ("dr", 0.2)])
def test_convex_sdr_solves_its_program(kernel, penalty):
    matrix = textbook.pencil(kernel, X, y, LABELS)[0]
    assert_solves(fit("convex_sdr", kernel=kernel, penalty=0), eigh(matrix, S)[1][:, -2:], 1e-6)
    found = fit("convex_sdr", kernel=kernel, penalty=penalty)
    assert found.support.sum() < 8
    assert_solves(found, linearised_admm(matrix, penalty))


def test_adaptive_sir_refines_the_convex_start():
    start = linearised_admm(M, 0.2 * np.sqrt(np.log(8) / 200))
    start = start @ np.linalg.inv(sqrtm(start.T @ S @ start))
    expected = MultiTaskLasso(0.1, **EXACT).fit(Z, projected(Z @ start, LABELS)).coef_.T
    assert 3 <= np.any(expected, 1).sum() < 8
    assert_solves(fit("adaptive_sir", penalty=0.1), expected)


def test_seas_reaches_the_minimum():
    U = np.stack([Z[label == LABELS].mean(0) for label in range(5)], 1) / 5**0.5
    step, state = 1 / np.linalg.norm(S, 2), np.zeros_like(U)
    for _ in range(5000):
        B = shrink_rows(state, step * 0.06)
        left, values, right = np.linalg.svd(2 * B - state - step * (S @ B - U), False)
        state += left * np.maximum(values - step * 0.2, 0) @ right - B
    left, values, _ = np.linalg.svd(B)
    assert np.sum(values > 1e-8) == 2
    assert 3 <= np.any(B, 1).sum() < 8
    assert_solves(fit("seas", penalty=(0.06, 0.2)), left[:, :2])

    B = MultiTaskLasso(0.2, **EXACT).fit(Z, standardized(np.eye(5)[LABELS]) * 0.8**0.5).coef_.T
    assert_solves(fit("seas", penalty=(0.2, 0)), B @ eigh(B.T @ U + U.T @ B)[1][:, -2:])
    with pytest.warns(UserWarning, match="sets every coefficient to zero"):
        assert not fit("seas", penalty=(np.linalg.norm(U, axis=1).max() * 1.001, 0)).support.any()


@pytest.mark.exhaustive
@pytest.mark.parametrize("kernel", ["intra", "pfc"])
def test_the_other_kernels_of_seas(kernel):
    def winsorized(values):
        return np.clip(values, *np.quantile(values, [0.1, 0.9]))

    centred = y - y.mean()
    functions = np.eye(5)[LABELS] * winsorized(centred)[:, None]
    if kernel == "pfc":
        powers = np.column_stack([winsorized(centred**k) for k in (1, 2, 3)])
        functions = np.linalg.qr(standardized(powers))[0] * [1, 1, 1 / 3]
    U = Z.T @ functions
    assert_solves(fit("seas", kernel=kernel, penalty=0), eigh(U @ U.T, S)[1][:, -2:], 1e-6)


def test_shrinkage_sir_is_a_lasso_of_the_slice_means():
    R, means = sqrtm(S), [Z[label == LABELS].mean(0) for label in range(5)]
    design = np.vstack([R * (DENSE @ DENSE.T @ mean) for mean in means]) / 5**0.5
    target = np.concatenate([np.linalg.solve(R, mean) for mean in means]) / 5**0.5
    factors = Lasso(0.003 / len(target), **EXACT).fit(design, target).coef_
    assert 3 <= np.count_nonzero(factors) < 8
    assert_solves(fit("shrinkage_sir", penalty=0.003), factors[:, None] * DENSE)


def test_cise_agrees_with_its_authors_iteration():
    weights, B, kept = 0.03 / np.linalg.norm(DENSE, axis=1) ** 0.5, DENSE, np.arange(8)
    for _ in range(500):
        lengths = np.linalg.norm(B, axis=1)
        kept, lengths = kept[lengths > 1e-7], lengths[lengths > 1e-7]
        block = np.ix_(kept, kept)
        B = eigh(M[block] - np.diag(weights[kept] / lengths) / 2, S[block])[1][:, -2:]
    assert 3 <= len(kept) < 8
    assert_solves(fit("cise", penalty=0.03), np.eye(8)[:, kept] @ B)
    assert fit("cise", penalty=50).support.sum() == 2


def natural_support(size):
    def trace(subset):
        block = np.ix_(subset, subset)
        return eigh(M[block], S[block])[0][-2:].sum()

    return list(max(combinations(range(8), size), key=trace))


def test_rifle_finds_the_natural_estimator():
    assert_solves(fit("rifle", n_kept=8), DENSE, 1e-6)
    for size in (2, 3, 4):
        best = natural_support(size)
        expected = np.eye(8)[:, best] @ textbook.solve("sir", Z[:, best], y, LABELS)[1][:, :2]
        assert_solves(fit("rifle", n_kept=size), expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "penalty"),
    [
        ("convex_sdr", 0.15),
        ("adaptive_sir", 0.2),
        ("shrinkage_sir", 0.03),
        ("cise", 0.1),
        ("seas", (0.3, 0.05)),
    ],
)
def test_three_variables_are_those_of_the_natural_estimator(name, penalty):
    options = {"kernel": "sir"} if name == "convex_sdr" else {}
    assert np.flatnonzero(
        fit(name, penalty=penalty, **options).support
    ).tolist() == natural_support(3)


@pytest.mark.exhaustive
def test_a_long_list_of_variables_does_not_hide_a_direction():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(300, 60))
    response = table.sum(1) / 60**0.5 + rng.normal(size=300)
    assert sdrjax.shrinkage_sir(table, response, penalty=0).dimension == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["sdr", "lasso_sir", "seas", "rifle", "trace_pursuit"])
def test_rare_classes(name):
    labels = np.array(list("abc"), object)[Z[:, :3].argmax(1)]
    labels[0], labels[1:3] = "alone", "pair"
    found = getattr(sdrjax, name)(X, labels)
    assert found.dimension == 2
    assert np.mean(found.predict(X) == labels) > 0.85


def on_models(function, model, n_draws=4):
    for key in jax.random.split(jax.random.key(1), n_draws):
        sample = sdrjax.simulate.seas(key, model=model)
        yield sample, function(sample.X, sample.y)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "most"),
    [
        # The first two are the authors' figures, the second with 0.03 added.
        ("lasso_sir", 0.608),
        ("seas", 0.313),
        ("adaptive_sir", 0.4),
        ("rifle", 0.4),
        ("convex_sdr", 0.6),
        ("sequential_sdr", 0.6),
    ],
)
def test_tuned_on_wide_data(name, most):
    function = getattr(sdrjax, name)
    pairs = list(on_models(function, "M3a"))
    assert (
        np.mean([subspace_error(fit.directions, sample.directions) for sample, fit in pairs]) < most
    )
    assert np.median([fit.dimension for _, fit in pairs]) == 2
    noise = function(pairs[0][0].X, pairs[1][0].y)
    assert noise.dimension == 0
    assert not noise.support.any()
