"""The batching rules give each element the result that it has alone, and skip finished elements."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from sdrjax._core import batching, memory


@pytest.fixture(autouse=True)
def _use_small_chunks(monkeypatch):
    monkeypatch.setattr(batching, "MIN_CHUNK_SIZE", 3)


def count_collatz_steps(number, multiplier, control=batching):
    """A loop around a switch around a loop, with a captured value."""

    def remove_twos(value):
        return control.while_loop(lambda v: v % 2 == 0, lambda v: v // 2, value)

    def step(state):
        value, n_steps = state
        branches = [lambda: multiplier * value + 1, lambda: remove_twos(value)]
        return control.switch(1 - value % 2, branches), n_steps + 1

    return control.while_loop(lambda s: (s[0] > 1) & (s[1] < 40), step, (number, jnp.int32(0)))


def count_collatz_steps_in_python(number, multiplier):
    n_steps = 0
    while number > 1 and n_steps < 40:
        number = multiplier * number + 1 if number % 2 else number // (number & -number)
        n_steps += 1
    return number, n_steps


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (5, 14), (13, 2)])
def test_nested_control_flow_matches_python_under_nested_vmap(shape):
    rng = np.random.default_rng(shape)
    numbers, multipliers = rng.integers(1, 200, shape), rng.choice([1, 3], shape[0])
    actual = jax.jit(jax.vmap(jax.vmap(count_collatz_steps, (0, None))))(numbers, multipliers)
    expected = np.vectorize(count_collatz_steps_in_python)(numbers, multipliers[:, None])
    np.testing.assert_array_equal(actual, expected)


def test_while_loop_broadcasts_an_unbatched_initial_state():
    actual = jax.vmap(lambda m: count_collatz_steps(jnp.int32(7), m))(np.array([1, 3, 3, 1]))
    expected = np.vectorize(count_collatz_steps_in_python)(7, [1, 3, 3, 1])
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("index", [-3, 0, 1, 9])
@pytest.mark.parametrize("index_axis", [None, 0])
def test_switch_clamps_its_index_as_lax_does(index, index_axis):
    def evaluate(control):
        def choose_branch(index, x):
            return control.switch(index, [lambda: x + 1, lambda: 2 * x])

        indices = index if index_axis is None else np.full(4, index)
        return jax.vmap(choose_branch, (index_axis, 0))(indices, np.arange(4.0))

    np.testing.assert_array_equal(evaluate(batching), evaluate(lax))


def test_while_loop_spends_one_chunk_on_a_slow_element():
    evaluated = []

    def count_down(value):
        def step(value):
            jax.debug.callback(evaluated.append, value)
            return value - 1

        return batching.while_loop(lambda value: value > 0, step, value)

    jax.block_until_ready(jax.vmap(count_down)(np.r_[[1] * 23, 50]))
    jax.effects_barrier()
    assert len(evaluated) == 24 + 49 * 24 // batching.N_CHUNKS


@pytest.mark.parametrize("batch_size", [3, 10])
def test_switch_evaluates_a_branch_only_on_elements_that_chose_it(batch_size):
    evaluated = set()

    def count_down(value):
        jax.debug.callback(lambda value: evaluated.add(int(value)), value)
        return batching.while_loop(lambda value: value > 0, lambda value: value - 1, value)

    def choose_branch(value):
        return batching.switch(jnp.int32(value == 2), [lambda: value, lambda: count_down(value)])

    values = np.arange(batch_size)
    np.testing.assert_array_equal(jax.vmap(choose_branch)(values), values * (values != 2))
    jax.effects_barrier()
    assert evaluated == {2}


def test_call_vectorized_splits_a_batch_that_exceeds_the_memory_limit(monkeypatch):
    monkeypatch.setattr(memory, "CPU_BYTES", int(3.5 * 4 * 50 * 50))
    rng = np.random.default_rng(0)
    rows, shared = np.float32(rng.normal(size=(7, 50))), np.float32(rng.normal(size=50))

    def sum_outer(row):
        return batching.call_vectorized(lambda a: lax.dot(a[:, None], shared[None]).sum(1), row)

    on_batch = jax.jit(jax.vmap(sum_outer))
    np.testing.assert_allclose(on_batch(rows), rows * shared.sum(), atol=1e-4)
    text = on_batch.lower(rows).as_text()
    assert "<3x50x50xf32>" in text
    assert "<7x50x50xf32>" not in text
