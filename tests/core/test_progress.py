import io
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sdrjax
from sdrjax._core import progress
from tests.helpers import exhaustive, linear_data, two_views

X, y = linear_data()
CALLS = {
    "200 resample": partial(sdrjax.choose_dimension, X, y, rule="ladle"),
    "100 subsample": partial(sdrjax.stability_selection, partial(sdrjax.screen, n_kept=3), X, y),
    "60 row": partial(sdrjax.stream_moments, [X[:30], X[30:]]),
    "199 resample": partial(sdrjax.sdr, X, y, rule="permutation"),
    "10 tree": partial(sdrjax.treelet_bootstrap, X, level=8, n_resamples=9),
    "999 shuffle": partial(sdrjax.cca_test, *two_views(), penalty=0.1),
}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def squares(scale, count, n_steps, **options):
    def step(scale, numbers):
        return {"square": scale * jnp.square(numbers)}

    options = {"unit": "square", "progress": None, **options}
    return progress.map_in_steps(step, scale, count, n_steps, **options)["square"]


@pytest.mark.parametrize(("count", "n_steps"), [(1, 1), (7, 1), (7, 3), (7, 7), (7, 50), (10, 6)])
def test_steps_change_nothing_plain_or_traced(count, n_steps):
    function, expected = partial(squares, count=count, n_steps=n_steps), np.arange(count) ** 2
    np.testing.assert_array_equal(function(2.0), 2 * expected)
    np.testing.assert_array_equal(jax.jit(jax.jacrev(function))(2.0), expected)


def test_a_bar_shows_only_on_a_terminal_and_for_slow_plain_calls(monkeypatch):
    def shown(stream, call):
        monkeypatch.setattr(sys, "stderr", stream)
        call()
        return stream.getvalue()

    call = partial(squares, count=7, n_steps=3)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1e6)
    assert not shown(Terminal(), partial(call, 1.0))
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    assert "/7" in shown(Terminal(), partial(call, 1.0))
    assert "/7" in shown(io.StringIO(), partial(call, 1.0, progress=True))
    assert not shown(io.StringIO(), partial(call, 1.0))
    assert not shown(Terminal(), partial(call, 1.0, progress=False))
    assert not shown(Terminal(), partial(jax.jit(call), 1.0))


@pytest.mark.parametrize("work", [*list(CALLS)[:3], *map(exhaustive, list(CALLS)[3:])])
def test_every_long_call_counts_all_of_its_work(work, monkeypatch, capsys):
    counted, update = [], progress.tqdm.update
    monkeypatch.setattr(progress.tqdm, "update", lambda bar, n: (counted.append(n), update(bar, n)))
    CALLS[work](progress=True)
    total, unit = work.split()
    assert sum(counted) == int(total)
    assert unit in capsys.readouterr().err


@pytest.mark.exhaustive
def test_a_bootstrap_in_steps_is_the_bootstrap_at_once(monkeypatch):
    at_once = CALLS["10 tree"]()
    monkeypatch.setattr("sdrjax._treelets.bootstrap.QUICK_ENTRIES", 0)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-6), CALLS["10 tree"](), at_once)
