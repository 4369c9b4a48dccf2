from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

import sdrjax
from sdrjax import Status, stability_selection
from sdrjax._subspace import stability
from tests.helpers import linear_data, standardized, with_column

X, y = linear_data()
LASSO = partial(sdrjax.lasso, penalty=0.4)


def rows_seen(X, y):
    """On an identity matrix, a variable is chosen when its row is in the subsample."""
    return SimpleNamespace(support=jnp.ptp(X, 0) > 0)


def recorded_halves(response, **options):
    seen = []

    def spy(X, y):
        jax.debug.callback(seen.append, rows_seen(X, y).support)
        return rows_seen(X, y)

    found = stability_selection(spy, np.eye(len(response)), response, **options)
    jax.effects_barrier()
    return np.array(seen), found


def test_halves_are_complementary_and_span_the_classes():
    halves, found = recorded_halves(np.arange(60) < 8, n_resamples=20)
    np.testing.assert_array_equal(found.frequencies, 0.5)
    assert len(np.unique(halves, axis=0)) == 20
    assert set(halves.sum(1)) == {30}
    assert set(halves[:, :8].sum(1)) == {4}


def test_frequencies_are_those_of_scikit_learn_on_the_same_halves():
    halves = recorded_halves(y)[0]
    chosen = [Lasso(0.4, tol=1e-10).fit(standardized(X[h]), y[h]).coef_ != 0 for h in halves]
    found = stability_selection(LASSO, X, y)
    np.testing.assert_allclose(found.frequencies, np.mean(chosen, 0), atol=1e-6)
    np.testing.assert_array_equal(found.support, np.mean(chosen, 0) >= 0.6)
    assert found.false_positive_bound == pytest.approx(np.sum(chosen) ** 2 / 1e4 / 2.4, rel=1e-4)


def test_noise_stays_within_the_bound():
    rng, screen = np.random.default_rng(0), partial(sdrjax.screen, method="correlation", n_kept=5)
    noises = rng.normal(size=(20, 60, 201))
    found = [stability_selection(screen, noise[:, 1:], noise[:, 0]) for noise in noises]
    assert found[0].false_positive_bound == pytest.approx(25 / 40)
    assert np.mean([result.support.sum() for result in found]) <= 25 / 40


@pytest.mark.exhaustive
def test_chunks_jit_and_vmap_change_nothing(monkeypatch):
    screen = partial(sdrjax.screen, method="correlation", n_kept=3)
    select = partial(stability_selection, screen, n_resamples=7, threshold=4 / 7)
    plain = select(X, y)
    np.testing.assert_array_equal(plain.support, np.round(7 * plain.frequencies) >= 4)
    monkeypatch.setattr(stability, "CHUNK_ENTRIES", 1000)
    np.testing.assert_array_equal(select(X, y).frequencies, plain.frequencies)
    lanes = jax.jit(jax.vmap(select, (0, None)))(np.stack([X, with_column(X, 3, np.nan)]), y)
    np.testing.assert_allclose(lanes.frequencies[0], plain.frequencies)
    assert lanes.status.tolist() == [Status.OK, Status.INVALID_INPUT]
    assert np.isnan(lanes.frequencies[1]).all()
    assert (select(X, y, key=jax.random.key(1)).frequencies != plain.frequencies).any()


def test_the_derivative_is_zero():
    def total(X, t):
        screen = partial(sdrjax.screen, method="correlation", n_kept=3)
        return stability_selection(lambda X, y: screen(X * t, y), X, y).frequencies[0]

    assert not any(np.any(slope) for slope in jax.grad(total, (0, 1))(X, 1.0))


def test_data_as_people_hold_it():
    names = [f"gene {{{j}}}" for j in range(12)]
    frame = pd.DataFrame(X * np.logspace(-6, 6, 12) + 1e6, columns=names)
    found = stability_selection(LASSO, frame[::-1], y[::-1] + 1.7e9)
    np.testing.assert_allclose(found.frequencies, stability_selection(LASSO, X, y).frequencies)
    assert "gene {0}, gene {2}" in str(found)


def test_labels_and_the_level_of_y_reach_the_estimator():
    def three_classes(X, y):
        found = sdrjax.screen(X, y, method="sir_diagonal", n_kept=1)
        assert found.names.classes == ("a", "b", "c")
        return found

    labels = np.array(["b", "a", "c"])[np.digitize(X[:, 4], [-0.5, 0.5])]
    assert np.flatnonzero(stability_selection(three_classes, X, labels).support).tolist() == [4]
    positive = stability_selection(
        lambda X, y: SimpleNamespace(support=jnp.full(12, y.min() > 0)), X, np.exp(y)
    )
    assert positive.support.all()


def test_failed_subsamples_are_left_out_or_reported():
    with pytest.warns(UserWarning, match="refused 50 subsamples"):
        found = stability_selection(LASSO, X, 100.0 * (np.arange(60) == 0))
    assert found.frequencies.max() > 0.5
    stuck = SimpleNamespace(support=np.ones(12), status=Status.NOT_CONVERGED)
    with pytest.warns(UserWarning, match="did not converge on 100"):
        assert stability_selection(lambda X, y: stuck, X, y).status == Status.NOT_CONVERGED


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, X, y), {}, "estimator must be a function"),
        ((lambda X, y: X, X, y), {}, r"support of shape \(12,\)"),
        ((partial(sdrjax.lasso, penalty=-1), X, y), {}, "penalty must be finite"),
        ((LASSO, with_column(X, 4, np.inf), y), {}, "column 4"),
        ((LASSO, X[:3], y[:3]), {}, "at least 4 rows"),
        ((LASSO, X, 0 * y), {}, "y is constant"),
        ((LASSO, X, y), {"threshold": 1.5}, "at most 1, not 1.5"),
        ((LASSO, X, y), {"n_resamples": 1}, "at least 2"),
        ((LASSO, X, y), {"key": np.int32(3)}, "key must be"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        stability_selection(*arguments, **options)
