"""Data in the containers that users hold gives the result of a plain array, or a clear error."""

import datetime
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import NotFittedError

import sdrjax
from sdrjax._core.containers import as_numbers
from tests.helpers import linear_data

X, y = linear_data(p=6)
NAMES = list("abcdef")
FRAME = pd.DataFrame(X, columns=NAMES)
LABELS = np.where(y > 0, "high", "low")
DAYS = 19_000 + 3 * np.arange(60)
DATES = DAYS.astype("datetime64[D]")


def fit_lasso(X, y, **options):
    return sdrjax.lasso(X, y, penalty=0.1, **options)


TEMPORAL_COLUMNS = {
    "date": DATES,
    "datetime_ms": DATES.astype("datetime64[ms]"),
    "datetime_ns": DATES.astype("datetime64[ns]"),
    "duration_us": (DATES - np.datetime64(0, "D")).astype("timedelta64[us]"),
}


@pytest.mark.parametrize("make_frame", [pl.DataFrame, pa.table, pa.record_batch, pd.DataFrame])
@pytest.mark.parametrize("kind", TEMPORAL_COLUMNS)
def test_temporal_column_beside_floats_is_read_as_seconds(make_frame, kind):
    values, names = as_numbers("X", make_frame({"a": X[:, 0], "when": TEMPORAL_COLUMNS[kind]}))
    assert names == ("a", "when")
    np.testing.assert_array_equal(values, np.c_[X[:, 0], DAYS * 86400.0])


@pytest.mark.parametrize(
    "convert", [lambda s: s.dt.date, lambda s: s.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")]
)
def test_date_objects_and_time_zones_are_read_as_seconds(convert):
    column = convert(pd.Series(DATES).where(DAYS[4] != DAYS))
    values, _ = as_numbers("X", pd.DataFrame({"a": X[:, 0], "when": column}))
    np.testing.assert_array_equal(values[:, 1], np.where(DAYS[4] != DAYS, DAYS * 86400.0, np.nan))


def test_integer_categorical_column_is_not_read_as_numbers():
    frame = FRAME.assign(postcode=pd.Categorical(np.arange(60) % 3 * 1000))
    with pytest.raises(ValueError, match="'postcode' of X holds Categorical"):
        fit_lasso(frame, y)


@pytest.mark.parametrize("container", [pd.Series, dict])
def test_penalty_weights_are_matched_by_name(container):
    weights = np.array([np.inf, 1, 0, 2, 1, 5])
    named = container(dict(zip(NAMES[::-1], weights[::-1], strict=True)))
    expected = fit_lasso(X, y, penalty_weights=weights).coef
    np.testing.assert_array_equal(fit_lasso(FRAME, y, penalty_weights=named).coef, expected)
    path = sdrjax.lasso_path(FRAME, y, penalties=[0.1], penalty_weights=named)
    np.testing.assert_allclose(path.coefs[0], expected, atol=1e-4)
    with pytest.raises(ValueError, match="penalty_weights lacks column 'b'"):
        fit_lasso(FRAME, y, penalty_weights=container({"a": 1.0}))


def test_series_with_the_default_index_is_read_by_position():
    fit = fit_lasso(FRAME, y, penalty_weights=pd.Series(np.arange(6.0)))
    np.testing.assert_array_equal(fit.coef, fit_lasso(X, y, penalty_weights=np.arange(6.0)).coef)
    np.testing.assert_array_equal(fit.predict(pd.Series(X[0])), fit.predict(X[0]))


def test_new_row_is_matched_by_integer_labels():
    frame = pd.DataFrame(X, columns=[5, 4, 3, 2, 1, 0])
    fit = fit_lasso(frame, y)
    np.testing.assert_array_equal(fit.predict(frame.iloc[0].sort_index()), fit.predict(X[0]))


def test_new_row_may_hold_a_date_and_extra_text():
    frame = FRAME.assign(f=DATES)
    fit = fit_lasso(frame, y + DAYS / 50)
    row = frame.assign(note="text").iloc[7][::-1]
    assert isinstance(row["f"], datetime.datetime)
    np.testing.assert_allclose(fit.predict(row), fit.predict(frame)[7], rtol=1e-6)


def test_record_batch_is_matched_by_name():
    fit, batch = fit_lasso(FRAME, y), pa.record_batch(FRAME[NAMES[::-1]])
    np.testing.assert_array_equal(fit.predict(batch), fit.predict(X))


@pytest.mark.parametrize(
    "function",
    [
        sdrjax.sparse_sdr,
        sdrjax.sparse_cca,
        sdrjax.moments,
        lambda X, y: sdrjax.moments(X, weights=y.abs()),
        lambda X, y: sdrjax.stream_moments([(X, y)]),
        lambda X, y: sdrjax.sklearn.SDR().fit(X, (y > 0).astype(int)),
        lambda X, y: sdrjax.sklearn.SparseSDRClassifier().fit(X, y > 0),
    ],
)
def test_reordered_index_raises(function):
    with pytest.raises(ValueError, match="same labels in different orders"):
        function(FRAME, pd.Series(y).sort_values())


def test_unrelated_indices_are_matched_by_position():
    fit = fit_lasso(FRAME.set_index(DAYS), pd.Series(y))
    np.testing.assert_array_equal(fit.coef, fit_lasso(X, y).coef)


@pytest.mark.parametrize("function", [fit_lasso, sdrjax.sklearn.SparseSDRClassifier().fit])
@pytest.mark.parametrize(
    "labels",
    [
        np.ma.array(LABELS, mask=np.arange(60) == 4),
        np.ma.array(y > 0, mask=np.arange(60) == 4),
        [*LABELS[:4].tolist(), pd.NA, *LABELS[5:].tolist()],
    ],
    ids=["masked_text", "masked_booleans", "pandas_na"],
)
def test_missing_class_label_raises(function, labels):
    with pytest.raises(ValueError, match="missing class label, first in row 4"):
        function(X, labels)


def test_sklearn_estimator_reads_a_masked_cell_as_missing():
    with pytest.raises(ValueError, match="1 cell of 1 column, first in column 2"):
        sdrjax.sklearn.Lasso().fit(np.ma.masked_equal(X, X[3, 2]), y)


def test_sklearn_estimator_collects_a_lazy_frame():
    estimator = sdrjax.sklearn.Lasso(penalty=0.1).fit(pl.DataFrame(X, schema=NAMES).lazy(), y)
    assert estimator.feature_names_in_.tolist() == NAMES
    np.testing.assert_array_equal(estimator.coef_, fit_lasso(X, y).coef)


def test_get_feature_names_out_requires_a_fit():
    with pytest.raises(NotFittedError):
        sdrjax.sklearn.SDR(n_directions=2).get_feature_names_out()


def test_structured_array_and_integer_key_raise():
    with pytest.raises(ValueError, match="X is a structured array"):
        fit_lasso(FRAME.to_records(index=False), y)
    with pytest.raises(ValueError, match="key must be a JAX random key"):
        sdrjax.sdr(X, y, key=0)


def test_invalid_concrete_data_raises_before_anything_compiles(caplog):
    X_with_nan = X.copy()
    X_with_nan[[1, 2, 9], [4, 4, 1]] = np.nan, np.inf, np.nan
    with jax.log_compiles():
        with pytest.raises(ValueError, match="3 cells of 2 columns, first in column 'b'"):
            sdrjax.sparse_sdr(pd.DataFrame(X_with_nan, columns=NAMES), y)
        with pytest.raises(ValueError, match="y is constant"):
            sdrjax.sparse_sdr(X, 0 * y)
        with pytest.raises(ValueError, match="integers from 0 to 2"):
            sdrjax.sparse_sdr(X, np.arange(60) % 4, n_classes=3)
    assert not caplog.records


@pytest.mark.parametrize("on_device", [False, True])
def test_float64_fit_unpickled_without_x64_keeps_its_offsets(on_device):
    shifted = X + np.array([1.7e9, 0, 0, 0, 0, 0])
    with jax.enable_x64(True):
        fit = fit_lasso(jnp.asarray(shifted) if on_device else shifted, y)
        expected, stored = np.asarray(fit.predict(shifted)), pickle.dumps(fit)
    np.testing.assert_allclose(pickle.loads(stored).predict(shifted), expected, atol=1e-4)


@pytest.mark.parametrize(("classes", "expected"), [((7, 10**10), (0, 1)), ((7, 99), (7, 99))])
def test_traced_prediction_gives_indices_for_labels_that_overflow(classes, expected):
    fit = fit_lasso(X, pd.Series(np.take(classes, 1 * (y > 0)), dtype="category"))
    is_second = fit.predict(X) == classes[1]
    assert 0 < is_second.sum() < 60
    np.testing.assert_array_equal(jax.jit(fit.predict)(X), np.take(expected, 1 * is_second))


def test_import_in_a_notebook_without_ipywidgets_does_not_warn():
    script = (
        "import sys, types\n"
        "shell = types.SimpleNamespace(config={'IPKernelApp': {}})\n"
        "sys.modules['IPython'] = types.SimpleNamespace(get_ipython=lambda: shell)\n"
        "sys.modules['ipywidgets'] = None\n"
        "import sdrjax"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"Warning" not in result.stderr
