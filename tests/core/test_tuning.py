import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sdrjax._core.inputs import read_data
from sdrjax._core.tuning import cross_validate, fold_weights


def ranked(y):
    return read_data(y, y, None, ranked=True)[0]


@pytest.mark.parametrize("key", [None, jax.random.key(1)])
def test_folds_partition_the_rows_and_span_the_response(key):
    ranks = np.random.default_rng(0).permutation(23)
    weights = np.asarray(fold_weights(ranked(ranks), 5, key))
    held_out = weights[:, np.argsort(ranks)] == 0
    np.testing.assert_allclose(weights.sum(1), 1, rtol=1e-6)
    assert (held_out.sum(0) == 1).all()
    assert not held_out[-1].any()
    assert (held_out[:5, :20].reshape(5, 4, 5).sum(2) == 1).all()


def test_padding_is_in_no_fold_and_leaves_the_folds_alone():
    data = ranked(np.random.default_rng(0).permutation(23))
    expected = np.pad(fold_weights(data, 5, None), ((0, 0), (0, 1)))
    np.testing.assert_array_equal(fold_weights(data.padded(), 5, None), expected)


def test_keys_give_different_folds():
    first, second = (fold_weights(ranked(range(30)), 5, jax.random.key(i)) for i in (0, 1))
    assert np.any(first != second)


@pytest.mark.parametrize(("target", "n_evaluated"), [(20, 4), (12, 12), (1, 20)])
def test_the_search_keeps_the_best_block_and_stops_after_it(target, n_evaluated):
    weights = fold_weights(ranked(range(6)), 3, None)
    penalties = jnp.arange(20.0, 0, -1).reshape(5, 4)

    def advance(training, _, block, precise):
        # Only held-out rows may count, so the others are given a loss that would mislead.
        losses = jnp.where(training > 0, block[:, None] * 99, (block[:, None] - target) ** 2)
        return jnp.where(precise, block, 0), losses

    tuning, state, _ = cross_validate(
        advance,
        lambda held_out: held_out,
        jnp.zeros_like,
        weights,
        jnp.zeros((4, 4)),
        weights,
        penalties,
    )
    assert tuning.penalties[tuning.best] == target
    assert target in state
    assert tuning.evaluated.sum() == n_evaluated
    expected = (tuning.penalties - target) ** 2
    np.testing.assert_allclose(tuning.loss[:n_evaluated], expected[:n_evaluated], rtol=1e-5)
