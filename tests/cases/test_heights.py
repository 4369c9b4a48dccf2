"""A search pads its rows, so that near numbers of rows share one compiled program."""

import jax
import numpy as np
import pytest

import sdrjax
from sdrjax._core.data import Data, padded_height
from tests.cases.subjects import SUBJECTS, subjects
from tests.helpers import exhaustive, linear_data


def is_padded(fit):
    apart = "cca_test", "hierarchical_selection"
    has_folds = fit.takes("n_folds") and fit.kind in ("response", "X")
    return has_folds and fit.name not in apart


@pytest.mark.parametrize("subject", subjects(is_padded))
def test_a_few_rows_more_compile_no_search(subject, caplog):
    fit, (X, y) = SUBJECTS[subject], SUBJECTS[subject].draw()
    fit.applied(fit(X, y), X)
    with jax.log_compiles():
        fit.applied(fit(np.r_[X, X[:1] + 1], np.r_[y, y[:1] + 1]), X)
    assert not caplog.records


@pytest.mark.parametrize("subject", subjects(is_padded, always=["lasso"]))
def test_the_padding_changes_nothing(subject, monkeypatch):
    fit, (X, y) = SUBJECTS[subject], SUBJECTS[subject].draw()
    padded = fit(X, y)
    monkeypatch.setattr(Data, "padded", lambda data: data)
    plain = fit(X, y)
    np.testing.assert_allclose(fit.applied(padded, X), fit.applied(plain, X), atol=2e-3)
    best = padded.tuning.best
    np.testing.assert_allclose(padded.tuning.loss[best], plain.tuning.loss[best], atol=2e-3)


@pytest.mark.parametrize("n_rows", [66, exhaustive(27), exhaustive(105)])
def test_sparse_sdr_limits_follow_the_unpadded_row_count(n_rows, monkeypatch):
    """Each count is just below a step in the link's degree or knots, and its padding above it."""
    X, y = linear_data(n=n_rows, p=40)
    y = 2 * X[:, 0] + X[:, 0] ** 2 + 0.1 * y
    with jax.enable_x64(True):
        padded = sdrjax.sparse_sdr(X, y)
        monkeypatch.setattr(Data, "padded", lambda data: data)
        plain = sdrjax.sparse_sdr(X, y)
        assert plain.refined
        np.testing.assert_allclose(padded.held_out_r2, plain.held_out_r2, atol=1e-5)
        np.testing.assert_allclose(padded.predict(X), plain.predict(X), atol=1e-5)


def test_the_padding_is_small():
    for n_rows in [*range(2, 600), 10**4 + 1, 2**20 + 1]:
        assert n_rows <= padded_height(n_rows) <= max(n_rows + 7, 1.125 * n_rows)
