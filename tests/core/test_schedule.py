"""The batched schedule, forced on this device, gives the results of the sequential one."""

import dataclasses
from functools import partial

import chex
import jax
import numpy as np
import pytest

import sdrjax
from sdrjax import Status
from sdrjax._core import batching, memory
from sdrjax._core.factors import cholesky, solve_lower
from sdrjax._core.records import take
from sdrjax._core.schedule import is_batched
from sdrjax._solvers.working_set import set_sizes
from tests.helpers import in_tiers, relative_gap

N_ROWS, N_COLUMNS = 48, 120
INVALID_INDEX, DENSE_INDEX = 2, 3
# A duality gap of 1e-8 bounds the coefficients' error by about its square root.
SOLVER_TOL = 1e-4
ESTIMATE_FIELDS = [
    "coef",
    "coefs",
    "directions",
    "x_directions",
    "angles",
    "vectors",
    "p_values",
    "frequencies",
]


@pytest.fixture(autouse=True)
def _split_batches_as_an_accelerator_does(monkeypatch):
    """The folds advance together, and 8 replicates in chunks of 4."""
    monkeypatch.setattr(batching, "MIN_CHUNK_SIZE", 6)
    monkeypatch.setattr(memory, "CPU_BYTES", 2**30)


def make_replicates():
    """Replicates that take different branches and numbers of iterations."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8, N_ROWS, N_COLUMNS))
    y = X[..., 0] - X[..., 1] + rng.normal(size=(8, N_ROWS)) * rng.uniform(0.1, 1, (8, 1))
    y[1] = rng.normal(size=N_ROWS)
    X[INVALID_INDEX, 3, 4] = np.nan
    X[DENSE_INDEX] += 2 * rng.normal(size=(N_ROWS, 1))
    y[DENSE_INDEX] = X[DENSE_INDEX].mean(1) + 0.05 * y[1]
    y[4] = X[4, :, 5] * X[4, :, 9]
    return X, y


def split_views(estimator, X, y, **options):
    return estimator(X[:, :100], X[:, 100:] + y[:, None] * (np.arange(20) < 2), **options)


ESTIMATORS = {
    "lasso": sdrjax.lasso,
    "lasso_path": partial(sdrjax.lasso_path, penalties=np.geomspace(1, 0.1, 20)),
    # Rounding error decides when the logistic solver stalls, and so its number of steps.
    "lasso_logistic": lambda X, y: dataclasses.replace(sdrjax.lasso(X, y > 0), n_steps=None),
    "lasso_tall": lambda X, y: sdrjax.lasso(X[:, :10], y),
    "sparse_sdr": sdrjax.sparse_sdr,
    "sparse_cca": partial(split_views, sdrjax.sparse_cca, n_folds=3),
    "pmd": partial(split_views, sdrjax.pmd),
    # With a tuned penalty, rounding error decides `relaxed` for a pair of single variables.
    "cca_test": partial(split_views, sdrjax.cca_test, penalty=0.2, n_resamples=99),
    "treelets": lambda X, _: sdrjax.treelets(X),
    "treelet_bootstrap": lambda X, _: sdrjax.treelet_bootstrap(X[:, :12], n_resamples=9),
    "sdr": lambda X, y: sdrjax.sdr(X[:, [*range(8), 0]], y),
    "stability_selection": partial(
        sdrjax.stability_selection, partial(sdrjax.lasso, penalty=0.3), n_resamples=10
    ),
    "lasso_sir": sdrjax.lasso_sir,
}
FAST_ESTIMATORS = ["lasso", "lasso_path", "sparse_sdr", "sparse_cca", "treelets", "sdr"]


def fit_replicates(estimator, schedule):
    with sdrjax.use_schedule(schedule), jax.enable_x64(True):
        return jax.device_get(jax.jit(jax.vmap(estimator))(*make_replicates()))


@pytest.mark.parametrize("estimator", in_tiers(ESTIMATORS, FAST_ESTIMATORS))
def test_batched_schedule_matches_sequential(estimator):
    expected, actual = (
        fit_replicates(ESTIMATORS[estimator], name) for name in ("sequential", "batched")
    )
    np.testing.assert_array_equal(actual.status, expected.status)
    assert np.flatnonzero(actual.status == Status.INVALID_INPUT).tolist() == [INVALID_INDEX]
    # On the dense replicate, a change in the last digit of X moves the sequential schedule's own
    # estimates by 2e-5, and its cross-validation curve by 1e-2. The others match in every field.
    others = np.delete(np.arange(8), [INVALID_INDEX, DENSE_INDEX])
    chex.assert_trees_all_close(take(actual, others), take(expected, others), atol=1e-6)
    estimate = next(name for name in ESTIMATE_FIELDS if hasattr(actual, name))
    np.testing.assert_allclose(
        *(getattr(fit, estimate)[DENSE_INDEX] for fit in (actual, expected)), atol=SOLVER_TOL
    )


def test_batched_lasso_is_certified_when_one_support_exceeds_every_working_set():
    X, y = make_replicates()
    penalties, ridges = np.full(8, 0.3), np.zeros(8)
    penalties[DENSE_INDEX], ridges[DENSE_INDEX] = 1e-3, 5

    def fit(X, y, penalty, ridge):
        return sdrjax.lasso(X, y, penalty=penalty, ridge=ridge)

    with sdrjax.use_schedule("batched"):
        fits = jax.vmap(fit)(X, y, penalties, ridges)
    assert fits.support[DENSE_INDEX].sum() > set_sizes(N_ROWS, N_COLUMNS, 1)[-2]
    assert relative_gap(X[0], y[0], fits.coef[0], 0.3) < 2e-5
    Z, scale = X[DENSE_INDEX] - X[DENSE_INDEX].mean(0), X[DENSE_INDEX].std(0)
    coef = np.asarray(fits.coef[DENSE_INDEX], float)
    gradient = Z.T @ (Z @ coef - y[DENSE_INDEX]) / (N_ROWS * scale) + 5 * coef * scale
    np.testing.assert_allclose(gradient, -1e-3 * np.sign(coef), atol=2e-4)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_unrolled_factorization_matches_numpy(order):
    rng = np.random.default_rng(order)
    rows, right_side = rng.normal(size=(9, order)), rng.normal(size=(order, 3))
    expected = np.linalg.cholesky(rows.T @ rows)
    with sdrjax.use_schedule("batched"):
        factor = cholesky(np.float32(rows.T @ rows))
        solutions = [solve_lower(factor, np.float32(right_side), transpose=t) for t in (0, 1)]
    np.testing.assert_allclose(factor, expected, atol=1e-5)
    np.testing.assert_allclose(
        solutions, np.linalg.solve([expected, expected.T], right_side), atol=1e-5
    )


def test_use_schedule_retraces_jitted_functions_and_restores_the_default():
    get_flag, default = jax.jit(is_batched), is_batched()
    for name in "batched", "sequential":
        with sdrjax.use_schedule(name):
            assert get_flag() == (name == "batched")
    assert get_flag() == default


def test_default_schedule_follows_the_default_device(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert is_batched()
    with jax.default_device(jax.devices("cpu")[0]):
        assert not is_batched()


def test_use_schedule_rejects_an_unknown_name():
    with pytest.raises(ValueError, match="'sequential', 'batched'"):
        sdrjax.use_schedule("parallel")
