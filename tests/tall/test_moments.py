import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import sdrjax
from sdrjax import moments, stream_moments
from sdrjax._tall import blocks, stream
from tests.helpers import linear_data, with_column

X, y = linear_data(n=600, p=6)
LABELS = np.array(["low", "mid", "high"])[np.digitize(y, [-1, 1])]


@pytest.fixture
def small_blocks(monkeypatch):
    """So that 600 rows make several blocks, and outlast the rows that are read ahead."""
    monkeypatch.setattr(blocks, "BLOCK_ENTRIES", 7 * 128)
    monkeypatch.setattr(stream, "LOOKAHEAD", 6 * 200)


def in_chunks(*arrays, cuts=(1, 1, 130, 400)):
    return zip(*(np.split(array, cuts) for array in arrays), strict=True)


def assert_has_moments_of(found, X, weights=None):
    sd = X.std(0)
    covariance = np.cov(X.T, aweights=weights, bias=True)
    np.testing.assert_allclose((found.covariance - covariance) / np.outer(sd, sd), 0, atol=3e-6)
    np.testing.assert_allclose((found.mean - np.average(X, 0, weights)) / sd, 0, atol=1e-4)
    assert found.n_rows == pytest.approx(len(X) if weights is None else weights.sum())


def assert_same_sums(found, expected):
    for name in ("shares", "firsts", "seconds"):
        np.testing.assert_allclose(*(getattr(m.sums, name) for m in (found, expected)), atol=3e-6)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (-1e4, 1e-6), (0, 1e15)])
def test_no_offset_or_scale_costs_digits(offset, scale):
    moved = offset + scale * X
    assert_has_moments_of(moments(moved, y), moved)
    assert_has_moments_of(stream_moments(in_chunks(moved, y)), moved)


@pytest.mark.usefixtures("small_blocks")
def test_a_trend_from_block_to_block():
    trending = X + 1e9 + 50 * np.arange(600)[:, None] * np.arange(6)
    assert_has_moments_of(moments(trending, y), trending)


def test_slices_hold_the_sums_of_their_own_rows():
    found, Z = moments(X, y), np.c_[X, y]
    Z, labels = (Z - Z.mean(0)) / Z.std(0), np.digitize(y, found.edges)
    assert found.edges == tuple(np.sort(y)[60::60])
    for label in range(10):
        rows = Z[labels == label]
        np.testing.assert_allclose(found.sums.firsts[label], rows.sum(0) / 600, atol=1e-6)
        np.testing.assert_allclose(found.sums.seconds[label], rows.T @ rows / 600, atol=1e-6)


@pytest.mark.usefixtures("small_blocks")
def test_merging_in_any_order_and_streaming_give_the_whole():
    whole = moments(X, y)
    a, b, c = (moments(*part, y_sample=y) for part in in_chunks(X, y, cuts=(128, 256)))
    for found in (a.merge(b, c), c.merge(a).merge(b), stream_moments(in_chunks(X, y), y_sample=y)):
        assert_has_moments_of(found, X)
        assert_same_sums(found, whole)


def test_weights_count_rows_and_a_row_of_weight_zero_may_hold_anything():
    counts = np.random.default_rng(0).integers(3, size=600)
    found = moments(np.where(counts[:, None], X, np.nan), y, weights=counts, y_sample=y)
    assert_has_moments_of(found, X, counts)
    assert_same_sums(found, moments(X.repeat(counts, 0), y.repeat(counts), y_sample=y))


@pytest.mark.usefixtures("small_blocks")
def test_a_memory_map_and_a_reader_that_reuses_its_buffer(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    assert_has_moments_of(moments(np.load(tmp_path / "rows.npy", mmap_mode="r"), y), X)

    def reader(buffer):
        for rows in np.split(np.c_[X, y], 12):
            buffer[:] = rows
            yield buffer[:, :6], buffer[:, 6]

    assert_has_moments_of(stream_moments(reader(np.empty((50, 7)))), X)


@pytest.mark.usefixtures("small_blocks")
def test_stream_moments_copies_a_reused_label_buffer(monkeypatch):
    codes, buffer, sum_block = np.int32(y > 0.5), np.empty(200, np.int32), blocks._sum_block

    def check_and_sum(X, y, weights, labels, *others):
        # The device reads its arguments asynchronously, after the reader may have moved on.
        assert not np.shares_memory(labels, buffer)
        return sum_block(X, y, weights, labels, *others)

    def read_chunks():
        for rows, buffer[:] in zip(np.split(X, 3), np.split(codes, 3), strict=True):
            yield rows, buffer

    monkeypatch.setattr(blocks, "_sum_block", check_and_sum)
    shares = stream_moments(read_chunks(), n_classes=2).sums.shares
    np.testing.assert_allclose(shares, np.bincount(codes) / len(codes), atol=1e-6)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_names_whatever_the_order_of_their_columns(library):
    frame = library.DataFrame(dict(zip("abcdef", X.T, strict=True)))
    found = stream_moments([(frame[:100], y[:100]), (frame[100:][list("fedcba")], y[100:])])
    assert_has_moments_of(found, X)
    assert found.names.variables == sdrjax.sdr(found).names.variables == tuple("abcdef")
    assert str(found).startswith("Moments: 600 rows of 6 variables and 1 response")


@pytest.mark.usefixtures("small_blocks")
def test_a_stream_in_order_of_y_needs_a_sample_of_it():
    order = np.argsort(y)
    with pytest.raises(ValueError, match="y_sample from the whole stream"):
        sdrjax.sdr(stream_moments(in_chunks(X[order], y[order], cuts=(200,))))
    with pytest.raises(ValueError, match=r"class 'high'.*y_sample"):
        stream_moments(in_chunks(X[order], LABELS[order], cuts=(300,)))
    found = stream_moments(in_chunks(X[order], LABELS[order]), y_sample=["mid", "low", "high"])
    assert found.names.classes == ("high", "low", "mid")
    assert_same_sums(found, moments(X, LABELS))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: moments(with_column(X, 4, np.r_[y[:599], np.nan]), y), "X has .* column 4"),
        (lambda: moments(X, np.r_[y[:599], np.inf]), "y has a value that is NaN"),
        (lambda: moments(X, y[:9]), "one row for each"),
        (lambda: moments(X[:0]), "needs a row"),
        (lambda: moments(X, y, weights=y), "weights"),
        (lambda: moments(X, y, weights=0 * y), "weights must not all be 0"),
        (lambda: moments(X, y, weights=[1, 2]), "weights must be a vector of 600"),
        (lambda: moments(X, y, n_classes=3), "integers from 0 to 2"),
        (lambda: moments(X, X, n_slices=4), "unless y is one column"),
        (lambda: moments(X, y, y_sample=[1, np.nan]), "y_sample"),
        (lambda: moments(np.zeros((2, 20_000))), "Keep fewer columns"),
        (lambda: moments(X, y).merge(moments(X, -y)), "same y_sample"),
        (lambda: moments(X, y).merge(X), "takes Moments"),
        (lambda: stream_moments(X), "For one, use moments"),
        (lambda: stream_moments(iter([])), "read only once"),
        (lambda: stream_moments([X, X[:, :3]]), "Chunk 1 must have"),
        (lambda: stream_moments([(X, y, y)]), "3 parts"),
        (lambda: sdrjax.sparse_sdr(moments(X, y), y), "needs the rows of X"),
        (lambda: sdrjax.sdr(moments(X, y), y), "and not here"),
        (lambda: sdrjax.sdr(moments(X, y), kernel="phd"), "for Moments"),
        (lambda: sdrjax.sdr(moments(X, y), rule="permutation"), "for Moments"),
        (lambda: sdrjax.sdr(moments(X, y), n_slices=11), "the number in the Moments"),
        (lambda: sdrjax.sdr(moments(X, y * 0)), "constant"),
        (lambda: sdrjax.sdr(moments(X[:5], y[:5])), "more rows than"),
        (lambda: sdrjax.lasso_path(moments(X, y), loss="huber"), "for Moments"),
        (lambda: sdrjax.sdr(X), "y"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_weights_derivative_is_the_rows_influence(x64):
    def variance(weights):
        return moments(X, weights=weights).covariance[0, 0]

    squares = (X[:, 0] - X[:, 0].mean()) ** 2
    np.testing.assert_allclose(jax.grad(variance)(np.ones(600)), (squares - squares.mean()) / 600)


def test_shared_weights_get_the_gradient_of_the_valid_lanes():
    rows = np.random.default_rng(0).normal(size=(2, 9, 1)).astype(np.float32)
    rows[1, 4] = np.nan

    def variance(weights):
        return jax.vmap(lambda X: sdrjax.moments(X, weights=weights).covariance)(rows)[0, 0, 0]

    expected = ((rows[0, :, 0] - rows[0].mean()) ** 2 - rows[0].var()) / 9
    np.testing.assert_allclose(jax.grad(variance)(np.ones(9, np.float32)), expected, atol=1e-5)
