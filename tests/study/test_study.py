import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import sdrjax
from sdrjax import Status, study, summarize
from sdrjax._core.memory import CPU_BYTES, get_max_batch_size

KEY = jax.random.key(5)


def draw(key, n=3, scale=1.0):
    values = scale * jax.random.normal(key, (n,))
    return {"values": values, "is_positive": values.sum() > 0}


def assert_same(found, expected):
    jax.tree.map(np.testing.assert_array_equal, found, expected)


@pytest.mark.parametrize("chunk_size", [None, 1, 5, 100])
def test_any_chunk_size_gives_the_vmap(chunk_size):
    expected = jax.vmap(draw)(jax.random.split(KEY, 37))
    assert_same(study(draw, KEY, n_replicates=37, chunk_size=chunk_size), expected)


def test_a_longer_study_starts_with_the_same_replicates():
    short, long = (study(draw, KEY, n_replicates=n)["values"] for n in (5, 37))
    assert_same(short, long[:5])


@pytest.mark.parametrize("key", [jax.random.PRNGKey(1), jax.random.key(1, impl="threefry2x32")])
def test_either_kind_of_key(key):
    assert_same(study(draw, key, n_replicates=5), jax.vmap(draw)(jax.random.split(key, 5)))


def test_a_grid_shares_its_keys_and_compiles_only_for_sizes(caplog):
    study(draw, KEY, n_replicates=5, grid={"n": [2, 4], "scale": [1.0]})
    with jax.log_compiles():
        grid = study(draw, KEY, n_replicates=5, grid={"n": np.array([2, 4]), "scale": [2.0, 4.0]})
    assert "_round" not in caplog.text
    assert [tuple(setting.values()) for setting, _ in grid] == [(2, 2), (2, 4), (4, 2), (4, 4)]
    assert_same(2 * grid.at(n=4, scale=2)["values"], grid.at(n=4, scale=4)["values"])
    with pytest.raises(ValueError, match="matches 2 settings"):
        grid.at(n=4)


def test_it_works_under_jit_and_grad():
    def total(scale):
        return study(lambda key: draw(key, 3, scale)["values"], KEY, n_replicates=37).sum()

    assert jax.jit(jax.grad(total))(2.0) == pytest.approx(float(total(1.0)), rel=1e-5)


def test_fits_are_stacked_and_their_failures_counted():
    def fit(key):
        sample = sdrjax.simulate.seas(key, model="M1", n=60, p=20)
        return sdrjax.sdr(sample.X, jnp.where(sample.y[0] > 0, sample.y, jnp.nan), n_directions=1)

    fits, loop = study(fit, KEY, n_replicates=6), list(map(jax.jit(fit), jax.random.split(KEY, 6)))
    np.testing.assert_allclose(fits.directions, [one.directions for one in loop], atol=1e-3)
    n_failed = sum(one.status != Status.OK for one in loop)
    assert 0 < n_failed < 6
    assert set(summarize(fits)["failed"]) == {int(n_failed)}


def test_chunks_shrink_as_a_replicate_grows():
    def program(n):
        return jax.make_jaxpr(lambda key: jax.jit(draw, static_argnums=1)(key, n)["values"][0])(KEY)

    small, large, huge = (get_max_batch_size(program(n).jaxpr) for n in (1000, 100_000, 10**9))
    assert 4 * 1000 * small < CPU_BYTES
    assert small / large == pytest.approx(100, rel=0.2)
    assert huge == 1


def test_progress_counts_every_replicate(capsys):
    study(draw, KEY, n_replicates=5, grid={"n": [2, 4]})
    assert capsys.readouterr().err == ""
    study(draw, KEY, n_replicates=5, grid={"n": [2, 4]}, progress=True)
    assert "/10 " in capsys.readouterr().err


@pytest.mark.parametrize("library", [pd, pl])
def test_the_summary_is_that_of_pandas(library):
    grid = study(draw, KEY, n_replicates=37, grid={"scale": [1.0, 3.0]})
    table = library.DataFrame(summarize(grid))
    values = pd.DataFrame(grid.at(scale=3)["values"])
    assert list(table["quantity"][4:]) == ["is_positive", "values[0]", "values[1]", "values[2]"]
    assert list(table["scale"]) == [1] * 4 + [3] * 4
    np.testing.assert_allclose(table["mean"][5:], values.mean(), rtol=1e-4)
    np.testing.assert_allclose(table["standard_error"][5:], values.sem(), rtol=1e-4)


def test_a_status_speaks_only_for_its_own_method():
    values = np.array([1.0, 3, 8])
    table = summarize({"a": {"error": values, "status": np.array([0, 0, 1])}, "b": values})
    assert (table["mean"], table["failed"]) == ([2, 4], [1, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: study(KEY, draw, n_replicates=3), "function must be"),
        (lambda: study(draw, 0, n_replicates=3), "key must be"),
        (lambda: study(draw, jax.random.split(KEY), n_replicates=3), "key"),
        (lambda: study(draw, KEY, n_replicates=0), "n_replicates"),
        (lambda: study(draw, KEY, n_replicates=3, chunk_size=0.5), "chunk_size"),
        (lambda: study(draw, KEY, n_replicates=3, grid=[1, 2]), "grid must map"),
        (lambda: study(draw, KEY, n_replicates=3, grid={"n": 3}), "a list of"),
        (lambda: summarize({"a": np.ones(3), "b": np.ones(2)}), "leading axis"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
