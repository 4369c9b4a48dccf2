"""Users' functions and JAX's transformations give the right result, or a clear error."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sdrjax
from sdrjax._solvers.fixed_point import implicit_fixed_point
from sdrjax._solvers.implicit import conjugate_gradients
from tests.helpers import linear_data

X, y = linear_data(p=6)
KEY = jax.random.key(0)


def fit_scaled_loss(get_scale):
    """Scaling the squared loss by s gives the lasso at the penalty over s."""

    def loss(fitted, y):
        return get_scale() * (fitted - y) ** 2 / 2

    return lambda: sdrjax.lasso(X, y, penalty=0.4, loss=loss).coef


@pytest.mark.parametrize("convert", [float, jnp.float32])
def test_loss_sees_a_changed_closure(convert):
    state = {}
    fit = fit_scaled_loss(lambda: state["scale"])
    for scale in 1, 4:
        state["scale"] = convert(scale)
        np.testing.assert_allclose(fit(), sdrjax.lasso(X, y, penalty=0.4 / scale).coef, atol=2e-3)


def test_loss_may_close_over_a_traced_value():
    def compute_value_and_slope(function):
        return jax.vmap(jax.value_and_grad(lambda scale: function(scale)[0]))(np.float32([1, 4]))

    actual = compute_value_and_slope(lambda scale: fit_scaled_loss(lambda: scale)())
    expected = compute_value_and_slope(lambda scale: sdrjax.lasso(X, y, penalty=0.4 / scale).coef)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_kernel_sees_a_changed_closure():
    scale = np.ones(6)

    def kernel(Z, y):
        return jnp.diag(scale)

    for largest in 2, 5:
        scale[0] = largest
        fit = sdrjax.sdr(X, y, kernel=kernel, n_directions=1)
        assert fit.eigenvalues[0] == pytest.approx(largest, rel=1e-4)


@pytest.mark.exhaustive
def test_combine_sees_a_changed_closure():
    state = {}

    def combine(f, g):
        return jnp.abs(f + state["sign"] * g)

    for state["sign"] in 1.0, -1.0:
        response = np.abs(X[:, 0] + state["sign"] * X[:, 3])
        options = {"combine": combine, "n_rounds": 1, "standardize": False}
        fit = sdrjax.hierarchical_selection(X, response, **options)
        np.testing.assert_allclose(fit.predict(X), response, atol=1e-2)


@pytest.mark.parametrize("convert", [float, np.atleast_1d])
def test_study_sees_a_changed_closure(convert):
    state = {}

    def replicate(key):
        return state["shift"] + 0 * jax.random.normal(key)

    for shift in 1.0, 2.0:
        state["shift"] = convert(shift)
        np.testing.assert_array_equal(sdrjax.study(replicate, KEY, n_replicates=3), shift)


def test_study_does_not_recompile_an_unchanged_function(caplog):
    def replicate(key):
        return jax.random.normal(key) + X[0]

    sdrjax.study(replicate, KEY, n_replicates=3)
    with jax.log_compiles():
        sdrjax.study(replicate, KEY, n_replicates=3)
    assert not [record for record in caplog.records if "Compiling" in record.message]


def test_study_accepts_lists_and_dicts_as_settings():
    def replicate(key, shape, options):
        return jnp.full(shape, options["fill"]).sum()

    grid = {"shape": [[2, 3], [4]], "options": [{"fill": 1}, {"fill": 2}]}
    results = sdrjax.study(replicate, KEY, n_replicates=2, grid=grid)
    assert [int(values[0]) for _, values in results] == [6, 12, 4, 8]


def test_study_returns_keys():
    keys = sdrjax.study(lambda key: key, KEY, n_replicates=5, chunk_size=2)
    assert (keys == jax.random.split(KEY, 5)).all()


def test_study_rejects_an_rbg_key_and_an_enclosing_mesh():
    with pytest.raises(ValueError, match="rbg"):
        sdrjax.study(jax.random.normal, jax.random.key(0, impl="rbg"), n_replicates=2)
    with jax.set_mesh(jax.make_mesh((1,), ("x",))), pytest.raises(ValueError, match="set_mesh"):
        sdrjax.study(jax.random.normal, KEY, n_replicates=2)


@pytest.mark.parametrize(
    "compute_estimate",
    [
        lambda X: sdrjax.sdr(X, y, n_directions=1).directions,
        lambda X: sdrjax.lasso_path(sdrjax.moments(X, y), penalties=[0.1]).coefs,
    ],
    ids=["sdr", "moments"],
)
def test_inexact_second_derivative_raises(compute_estimate):
    gradient = jax.grad(lambda t: compute_estimate(X + t * X**2).sum())
    assert jax.eval_shape(gradient, 0.1).shape == ()
    with pytest.raises(ValueError, match="Second derivatives"):
        jax.eval_shape(jax.grad(gradient), 0.1)


def test_conjugate_gradients_gives_nan_for_an_inconsistent_system():
    def solve(right_side):
        return conjugate_gradients(lambda x: x * jnp.array([2.0, 0]), jnp.ones(2), right_side)

    np.testing.assert_allclose(solve(jnp.array([1.0, 0])), [0.5, 0])
    assert np.isnan(solve(jnp.array([1.0, 1]))).all()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("is_oscillatory", [False, True])
def test_fixed_point_tangent_is_exact_or_nan(is_oscillatory):
    """x = R x + b, for a rotation R that barely contracts, has the tangent (I - R)^-1."""
    matrix = 0.99999 * np.array([[0.6, -0.8], [0.8, 0.6]])
    root = implicit_fixed_point(lambda b, x: matrix @ x + b, is_oscillatory=is_oscillatory)
    actual = jax.jacrev(root)(jnp.zeros(2), jnp.zeros(2))
    expected = np.linalg.inv(np.eye(2) - matrix) if is_oscillatory else np.nan
    np.testing.assert_allclose(actual, expected, atol=1e-4)
