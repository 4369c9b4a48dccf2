import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from sdrjax._core.groups import draw_bootstrap_rows, permute_groups, read_groups
from sdrjax._core.inputs import read_data
from sdrjax._core.replicates import group_rows
from sdrjax._core.tuning import fold_weights

LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(12), [1, 2, 3, 6] * 3))
GROUPS = read_groups(LABELS, len(LABELS))


@jax.jit
def detect(data):
    grouped = group_rows(data)
    return grouped.groups, grouped.design_effect


def detect_groups(X, y, groups=None):
    found, effect = detect(read_data(X, y, None, ranked=True, groups=groups)[0].padded())
    return np.asarray(found)[: len(X)], effect


def test_labels_of_any_type_give_the_first_row_of_their_group():
    expected = [list(LABELS).index(label) for label in LABELS]
    for labels in LABELS.astype(str), pd.Series(LABELS, dtype="category"), LABELS[:, None] + 10**12:
        assert read_groups(labels, len(LABELS)).tolist() == expected
    assert jax.jit(read_groups, static_argnums=1)(LABELS, len(LABELS)).tolist() == expected


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["a", None, "b"], "missing label, first in row 1"), ([7, 7, 7], "one distinct label")],
)
def test_invalid_labels_raise(labels, message):
    with pytest.raises(ValueError, match=message):
        read_groups(labels, 3)


@pytest.mark.parametrize("key", [None, jax.random.key(0)])
def test_a_group_is_held_out_whole_and_once(key):
    y = np.random.default_rng(1).normal(size=len(LABELS))
    held_out = (
        np.asarray(fold_weights(read_data(y, y, None, ranked=True, groups=LABELS)[0], 3, key)) == 0
    )
    np.testing.assert_array_equal(held_out, held_out[:, GROUPS])
    assert (held_out.sum(0) == 1).all()
    assert held_out.sum(1).tolist() == [12, 12, 12, 0]


def test_a_bootstrap_sample_holds_whole_groups_with_equal_probability():
    keys = jax.random.split(jax.random.key(0), 2000)
    samples = np.asarray(
        jax.vmap(lambda key: draw_bootstrap_rows(key, GROUPS, jnp.arange(36)))(keys)
    )
    counts = np.array([np.bincount(rows, minlength=36) for rows in samples])
    for row_counts, rows in zip(counts, samples, strict=True):
        assert set(GROUPS[row_counts != row_counts[GROUPS]]) <= {GROUPS[rows[-1]]}
    np.testing.assert_allclose(counts[:, np.unique(GROUPS)].mean(0), 1.05, atol=0.1)


def test_a_permutation_maps_groups_onto_groups():
    rows = np.asarray(permute_groups(jax.random.key(0), jnp.asarray(GROUPS)))
    assert sorted(rows) == list(range(36))
    np.testing.assert_array_equal(LABELS[rows] == LABELS[rows, None], LABELS[:, None] == LABELS)
    assert (LABELS[rows] != LABELS).any()


@pytest.mark.parametrize(("copies", "jitter"), [(2, 0), (2, 0.3), (5, 0.3), (10, 0.1)])
def test_duplicates_and_technical_replicates_are_detected(copies, jitter):
    rng, expected = np.random.default_rng(0), np.arange(200) % (200 // copies)
    X = rng.normal(size=(200, 300))[expected] + jitter * rng.normal(size=(200, 300))
    groups, effect = detect_groups(X, rng.normal(size=200)[expected])
    np.testing.assert_array_equal(groups, expected)
    np.testing.assert_allclose(effect, 1 + (copies - 1) / (1 + jitter**2), rtol=0.02)


def test_classes_and_indicator_columns_are_not_replicates():
    rng, rows = np.random.default_rng(0), np.arange(200)
    noise, y = rng.normal(size=(200, 300)), rng.normal(size=200)
    classes = rng.normal(size=(8, 300))[rows % 8] + 0.01 * noise
    indicators = np.eye(300)[rows % 40]
    for X in noise, np.exp(noise), classes, indicators, 1.0 * (noise > 2.33):
        groups, effect = detect_groups(X, y)
        np.testing.assert_array_equal(groups, rows)
        assert effect == 1


def test_the_design_effect_is_near_one_for_groups_of_independent_rows():
    rng = np.random.default_rng(0)
    assert (
        detect_groups(rng.normal(size=(200, 300)), rng.normal(size=200), np.arange(200) % 10)[1]
        < 1.05
    )
