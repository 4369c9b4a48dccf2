"""What every estimator promises under JAX's transformations. A new one joins with one line."""

import functools
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sdrjax
from sdrjax import (
    Status,
    best_basis,
    c3,
    cca,
    cca_test,
    hierarchical_selection,
    lasso,
    lasso_path,
    pmd,
    single_index,
    sparse_cca,
    sparse_ica,
    sparse_pca,
    sparse_pca_from_covariance,
    sparse_sdr,
    spline_sdr,
    threshold_covariance,
    treelet_bootstrap,
    treelet_covariance,
    treelet_regression,
    treelets,
    treelets_from_covariance,
)
from tests.helpers import exhaustive, in_tiers, linear_data, two_views


def log_cosh(fitted, y):
    return jnp.logaddexp(fitted - y, y - fitted)


def pair(y):
    return jnp.stack([y, jnp.sin(y)], 1)


def view(y):
    return Y + y[:, None] * np.float32([1, 0, 0, 0, 0.3])


def classes(y):
    return jnp.digitize(y, jnp.array([-1.0, 1.0])) + 0 * y


def mixed(X, y, t=0):
    return X + t * X**2 + y[:, None] * np.float32([0, 0.5, 0, 0.4, *[0] * 8])


def gram(X, y, t):
    return jnp.matmul(X.T, X, precision="highest") / 60 + (t + jnp.mean(y**2) / 9) * np.float32(
        np.eye(12)
    )


# Each takes X, a numeric y and a positive number t. The tuned lasso's penalty moves with the
# scale of y while its derivative holds it fixed, so that line takes only y's order.
ESTIMATORS = {
    "lasso": lambda X, y, t: lasso(X, y, penalty=t),
    "lasso_wide": lambda X, y, t: lasso(X[:8], y[:8], penalty=t),
    "lasso_group": lambda X, y, t: lasso(X, pair(y), penalty=t, ridge=t, standardize=False),
    "lasso_huber": lambda X, y, t: lasso(X, y, penalty=t, loss="huber"),
    "lasso_logistic": lambda X, y, t: lasso(X, jax.nn.sigmoid(y), penalty=t / 4, loss="logistic"),
    "lasso_multinomial": lambda X, y, t: lasso(X, classes(y), penalty=t / 4, n_classes=3),
    "lasso_user": lambda X, y, t: lasso(X, y, penalty=t, loss=log_cosh),
    "lasso_tuned": lambda X, y, t: lasso(X, classes(y), ridge=t),
    "lasso_path": lambda X, y, t: lasso_path(X, y, n_penalties=3, penalty_weights=t * WEIGHTS),
    "single_index": lambda X, y, t: single_index(X, y, penalty=t),
    "sparse_sdr": lambda X, y, t: sparse_sdr(X, y, n_directions=2, penalty=t, ridge=t),
    "sparse_sdr_tuned": lambda X, y, t: sparse_sdr(X + t * X**2, y),
    "sparse_sdr_symmetric": lambda X, y, t: sparse_sdr(X + t * X**2, y**2, n_directions=2),
    "sparse_sdr_classes": lambda X, y, t: sparse_sdr(X, classes(y), penalty=t, n_classes=3),
    "spline_sdr": lambda X, y, t: spline_sdr(X + t * X**2, view(y), order=2, n_knots=1),
    "c3": lambda X, y, t: c3(X + t * X**2, view(y), n_directions=2, order=2, n_knots=1),
    "sdr": lambda X, y, t: sdrjax.sdr(X + t * X**2, y),
    "sdr_dr": lambda X, y, t: sdrjax.sdr(X + t * X**2, pair(y), kernel="dr", n_directions=2),
    "sdr_phd": lambda X, y, t: sdrjax.sdr(X + t * X**2, y, kernel="phd", n_directions=2),
    "sdr_mddm": lambda X, y, t: sdrjax.sdr(X + t * X**2, y, kernel="mddm", rule="ladle"),
    "sdr_collinear": lambda X, y, t: sdrjax.sdr(
        (X + t * X**2)[:, np.r_[:11, 0]], pair(y), kernel="mddm", n_directions=2
    ),
    "choose_dimension": lambda X, y, t: sdrjax.choose_dimension(X + t * X**2, y, kernel="spline"),
    "lasso_sir": lambda X, y, t: sdrjax.lasso_sir(X, y, n_directions=2, penalty=t),
    "lasso_sir_tuned": lambda X, y, t: sdrjax.lasso_sir(X + t * X**2, y),
    "adaptive_sir": lambda X, y, t: sdrjax.adaptive_sir(X, y, n_directions=2, penalty=t),
    "adaptive_sir_tuned": lambda X, y, t: sdrjax.adaptive_sir(X + t * X**2, y, start="ridge"),
    "convex_sdr": lambda X, y, t: sdrjax.convex_sdr(X, y, n_directions=2, penalty=t / 2),
    "convex_sdr_screened": lambda X, y, t: sdrjax.convex_sdr(
        X, y, kernel="dr", penalty=t, max_variables=9, standardize=False
    ),
    "seas": lambda X, y, t: sdrjax.seas(X, y, kernel="pfc", n_directions=2, penalty=(t, t / 9)),
    "seas_tuned": lambda X, y, t: sdrjax.seas(X + t * X**2, y, kernel="intra"),
    "rifle": lambda X, y, t: sdrjax.rifle(X + t * X**2, y, n_directions=2, n_kept=4),
    "shrinkage_sir": lambda X, y, t: sdrjax.shrinkage_sir(X, y, n_directions=2, penalty=t / 5),
    "cise": lambda X, y, t: sdrjax.cise(X, y, n_directions=2, penalty=t / 2),
    "trace_pursuit": lambda X, y, t: sdrjax.trace_pursuit(
        X + t * X**2, y, n_directions=1, method="stepwise"
    ),
    "sequential_sdr": lambda X, y, t: sdrjax.sequential_sdr(
        X, y, n_directions=1, penalty=t / 9, block_size=5
    ),
    "screen": lambda X, y, t: sdrjax.screen(X + t * X**2, y),
    "screen_sirs": lambda X, y, t: sdrjax.screen(X + t * X**2, pair(y), method="sirs"),
    "cca": lambda X, y, t: cca(X, view(y), n_pairs=2, ridge=(t, 0)),
    "cca_wide": lambda X, y, t: cca(X[:9], view(y)[:9], n_pairs=2, ridge=t, standardize=False),
    "sparse_cca": lambda X, y, t: sparse_cca(X, view(y), n_pairs=3, penalty=(t, t / 2)),
    "sparse_cca_tuned": lambda X, y, t: sparse_cca(X + t * X**2, view(y), n_pairs=2, relax=True),
    "pmd": lambda X, y, t: pmd(X, view(y), n_pairs=3, bounds=(2 + t, 1.4 + t)),
    "pmd_tuned": lambda X, y, t: pmd(X + t * X**2, view(y), n_pairs=2),
    "cca_test": lambda X, y, t: cca_test(X, view(y), n_pairs=2, penalty=t, n_resamples=19),
    "treelets": lambda X, y, t: treelets(mixed(X, y), covariance_weight=t),
    "treelets_from_covariance": lambda X, y, t: treelets_from_covariance(
        gram(X, y, t), standardize=True
    ),
    "best_basis": lambda X, y, t: best_basis(mixed(X, y, t), n_components=3),
    "treelet_bootstrap": lambda X, y, t: treelet_bootstrap(mixed(X, y, t), level=8, n_resamples=5),
    "treelet_covariance": lambda X, y, t: treelet_covariance(
        mixed(X, y), threshold=t, standardize=True
    ),
    "threshold_covariance": lambda X, y, t: threshold_covariance(mixed(X, y, t)),
    "treelet_regression": lambda X, y, t: treelet_regression(X, y, penalty=t),
    "treelet_regression_level": lambda X, y, t: treelet_regression(
        X + t * X**2, classes(y), dictionary="level"
    ),
    "hierarchical_selection": lambda X, y, t: hierarchical_selection(X + t * X**2, y + y**2),
    "hierarchical_rotation": lambda X, y, t: hierarchical_selection(
        X, pair(y), combine="rotation", penalty=50 * t
    ),
    "hierarchical_user": lambda X, y, t: hierarchical_selection(
        X + t * X**2, y**2 + y, combine=log_cosh, penalty=9
    ),
    "sparse_pca": lambda X, y, t: sparse_pca(mixed(X, y)[:10], n_components=2, penalty=2 * t),
    "sparse_pca_diagonal": lambda X, y, t: sparse_pca(
        mixed(X, y, t), n_components=2, method="diagonal"
    ),
    "sparse_pca_fantope": lambda X, y, t: sparse_pca(
        mixed(X, y), n_components=2, method="fantope", penalty=3 * t
    ),
    "sparse_pca_from_covariance": lambda X, y, t: sparse_pca_from_covariance(
        gram(X, y, t), n_components=2, method="elastic_net", penalty=(t, 2 * t), ridge=t
    ),
    "moments": lambda X, y, t: sdrjax.sdr(
        sdrjax.moments(X, y, weights=1 + t * np.arange(60, dtype=np.float32), n_slices=4),
        n_directions=2,
    ),
    "sparse_ica": lambda X, y, t: sparse_ica(mixed(X, y, t) / 3 + SOURCES, n_components=2),
}

X, y = linear_data()
X_NEW, y_other = linear_data(seed=1)
Y = np.float32(two_views()[1])
T = 0.1
SOURCES = np.float32(
    np.random.default_rng(0).normal(size=(60, 2)) ** 2 @ [[1] * 6 + [0] * 6, [0] * 4 + [2] * 8]
)
WEIGHTS = np.arange(12, dtype=np.float32)
FIELDS = [
    *("coef", "coefs", "intercept", "directions", "loadings", "explained_variance_ratio"),
    *("angles", "vectors", "lower", "upper", "co_clustering", "radius"),
    *("covariance", "noise_variance", "eigenvalues", "scores"),
]


def outputs(fit):
    """The estimates and predictions of any result, as one vector."""
    if isinstance(fit, sdrjax.CCATest):
        return jnp.concatenate([fit.p_values, fit.correlations, outputs(fit.fit)])
    if isinstance(fit, sdrjax.CCAFit):
        fields = fit.x_directions, fit.y_directions, fit.correlations
        return jnp.concatenate([a.ravel() for a in (*fields, *fit.transform(X_NEW[:5], Y[:5]))])
    fields = [getattr(fit, name, None) for name in FIELDS]
    if hasattr(fit, "predict"):
        fields.append((fit.predict_proba if fit.names.classes else fit.predict)(X_NEW[:5]))
    elif hasattr(fit, "transform"):
        fields.append(fit.transform(X_NEW[:5]))
    return jnp.concatenate([field.ravel() for field in fields if field is not None])


def weighted_sum(values):
    return jnp.sum(values * jnp.cos(jnp.arange(values.size)))


def scalar(estimator):
    return lambda X, y, t: weighted_sum(outputs(estimator(X, y, t)))


# The others share most of the solvers and derivative rules of these, and take minutes to compile.
ALWAYS = ["lasso", "sparse_sdr", "sdr", "screen", "sparse_cca", "treelets"]


@pytest.fixture(params=in_tiers(ESTIMATORS, ALWAYS))
def estimator(request):
    return ESTIMATORS[request.param]


def test_every_public_function_has_a_line():
    functions = {name for name in sdrjax.__all__ if type(getattr(sdrjax, name)) is type(outputs)}
    # The first has no slope to compare, and the others control loops. Their own files test them.
    apart = {"stability_selection", "study", "summarize", "stream_moments", "use_schedule"}
    assert functions - apart <= set(ESTIMATORS)


def differentiate(estimator, point, cotangent=1):
    """The fit, its outputs, their linearisation, and the gradients of their weighted sum."""

    def evaluate(*point):
        fit = estimator(*point)
        return outputs(fit), fit

    values, linear, fit = jax.linearize(evaluate, *point, has_aux=True)
    weights = cotangent * jnp.cos(jnp.arange(values.size))
    return fit, values, linear, jax.linear_transpose(linear, *point)(weights)


@functools.cache
def in_lanes(estimator):
    """One program gives the values and both modes for four lanes, so it is compiled once."""

    def lane(point, change, cotangent):
        fit, values, linear, gradients = differentiate(estimator, point, cotangent)
        return fit, values, weighted_sum(linear(*change)), gradients

    return jax.jit(jax.vmap(lane))


@functools.cache
def in_float64(estimator):
    """The outputs and gradients; and for each argument, three versions of one slope."""
    point, rng, slopes = (X, y, np.float64(T)), np.random.default_rng(2), []
    with jax.enable_x64(True):
        for argument in range(3):
            change = [rng.normal(size=a.shape) * (i == argument) for i, a in enumerate(point)]
            steps = np.array([0, 1e-6, -1e-6, 0])
            points = [a + np.multiply.outer(steps, b) for a, b in zip(point, change, strict=True)]
            changes = [np.stack([b] * 4) for b in change]
            _, values, forward, gradients = in_lanes(estimator)(points, changes, np.ones(4))
            values, gradients = np.asarray(values), [np.asarray(lanes)[0] for lanes in gradients]
            reverse = np.sum(gradients[argument] * change[argument])
            differences = float(weighted_sum(values[1] - values[2])) / 2e-6
            slopes.append((np.asarray(forward)[0], reverse, differences))
    return values[0], gradients, slopes


def test_derivatives_match_finite_differences(estimator):
    _, gradients, slopes = in_float64(estimator)
    assert np.any(gradients[0])
    for forward, reverse, differences in slopes:
        assert forward == pytest.approx(reverse, rel=1e-8, abs=1e-10)
        assert reverse == pytest.approx(differences, rel=2e-3, abs=1e-4)


def test_float32_agrees_with_float64(estimator):
    plain, wide = estimator(X, y, T), in_float64(estimator)[0]
    narrow = outputs(plain)
    assert plain.status == Status.OK
    assert np.count_nonzero(narrow) > 5
    assert (narrow.dtype, wide.dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(narrow, wide, atol=1e-3)
    with jax.enable_x64(True):
        single = jax.eval_shape(estimator, X.astype(np.float32), y.astype(np.float32), T)
    assert np.float64 not in {leaf.dtype.type for leaf in jax.tree.leaves(single)}


@pytest.mark.parametrize("dtype", [np.float64, exhaustive(np.float32)])
def test_jit_and_vmap_agree_and_a_nan_lane_is_alone(estimator, dtype):
    spoilt = X.copy()
    spoilt[3, 4] = np.nan
    points = [dtype(a) for a in ([X, spoilt, X_NEW, X], [y, y, y_other, y * np.nan], [T] * 4)]
    with jax.enable_x64(dtype is np.float64):
        found = in_lanes(estimator)(points, [0 * a for a in points], dtype([1, np.nan, 1, np.nan]))
    fits, values, _, gradients = jax.device_get(found)
    assert fits.status.tolist() == [0, Status.INVALID_INPUT, 0, Status.INVALID_INPUT]
    assert "2 OK, 2 INVALID_INPUT" in str(fits)
    assert np.isnan(values[1::2]).all()
    np.testing.assert_allclose(values[0], outputs(estimator(X, y, T)), atol=1e-3)
    np.testing.assert_allclose(values[2], outputs(estimator(X_NEW, y_other, T)), atol=1e-3)
    for narrow, wide in zip(gradients[::2], in_float64(estimator)[1][::2], strict=True):
        np.testing.assert_allclose(narrow[0], wide, atol=2e-3 * max(1, np.abs(wide).max()))
        # Though it was sent a NaN, the invalid lane would add nothing to a shared X or t.
        assert not narrow[3].any()
    assert not gradients[1][1].any()


@pytest.mark.exhaustive
def test_a_nan_in_one_lanes_x_leaves_shared_gradients_alone():
    lanes, total = np.float32([X, np.where(X[3, 4] == X, np.nan, X)]), scalar(ESTIMATORS["lasso"])

    def valid_lane(y, t):
        return jax.vmap(total, (0, None, None))(lanes, y, t)[0]

    beside = jax.grad(valid_lane, (0, 1))(np.float32(y), T)
    alone = jax.grad(total, (1, 2))(lanes[0], np.float32(y), T)
    np.testing.assert_allclose(np.append(*beside), np.append(*alone), atol=1e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "function", [lasso, lasso_path, single_index, sparse_sdr, spline_sdr, sparse_cca, pmd]
)
def test_many_responses_share_one_copy_of_x(function):
    batched = jax.jit(jax.vmap(function, (None, 0)))
    text = batched.lower(np.zeros((60, 999), np.float32), np.zeros((7, 60), np.float32)).as_text()
    assert "<7x60xf32>" in text
    assert "<7x60x999xf32>" not in text


@pytest.mark.exhaustive
@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0)])
def test_gradients_trace_whichever_argument_is_batched(estimator, axes):
    point = [np.float32([a, a] if at == 0 else a) for a, at in zip((X, y, T), axes, strict=True)]
    batched = jax.vmap(scalar(estimator), axes)
    shapes = jax.eval_shape(jax.grad(lambda *point: batched(*point).sum(), (0, 1, 2)), *point)
    assert [shape.shape for shape in shapes] == [array.shape for array in point]


@pytest.mark.parametrize(
    "name",
    [
        "cca_wide",
        "sparse_sdr",
        "sdr",
        *map(exhaustive, ["c3", "sparse_sdr_classes", "sparse_ica", "sparse_pca_fantope"]),
        *map(exhaustive, ["seas", "cise"]),
    ],
)
def test_no_lapack_call_is_batched(name):
    """Two such calls at once hang a machine with two cores."""
    gradients = jax.jit(jax.vmap(jax.grad(scalar(ESTIMATORS[name])), (0, None, None)))
    text = gradients.lower(np.float32([X] * 7), np.float32(y), T).as_text()
    calls = re.findall(r"custom_call @lapack.*", text)
    assert calls
    assert [call for call in calls if re.search(r"<\d+x\d+x\d+x", call)] == []


def test_new_values_do_not_retrace(estimator, caplog):
    # A user's function itself is traced once in every call, as its closure may have changed.
    n_traces = int(estimator in (ESTIMATORS["lasso_user"], ESTIMATORS["hierarchical_user"]))
    estimator(X, y, T)
    with jax.log_compiles():
        estimator(X_NEW, y_other, 1.5 * T)
        assert len(caplog.records) == n_traces
        jax.jit(lambda value: value + 1)(0)
        assert len(caplog.records) > n_traces


def test_lowers_for_accelerators_at_highest_precision(estimator):
    point = [np.float32(value) for value in (X, y, T)]

    def everything(*point):
        _, values, linear, gradients = differentiate(estimator, point)
        return values, linear(*point), gradients

    module = jax.export.export(jax.jit(everything), platforms=["cuda", "tpu"])(*point).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", module)
    assert products
    assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []
    assert "callback" not in module


def test_results_are_frozen_and_pickle(estimator):
    fit = estimator(X, y, T)
    copy = pickle.loads(pickle.dumps(fit))
    np.testing.assert_array_equal(outputs(copy), outputs(fit))
    assert repr(copy) == str(fit)
    assert "without values" in str(jax.tree.map(np.shape, fit))
    with pytest.raises(AttributeError):
        fit.status = 1
