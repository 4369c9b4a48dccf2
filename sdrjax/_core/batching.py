"""Control flow with batching rules for accelerators.

JAX's own rules evaluate every branch of a switch, and every iteration of a loop, on the whole
batch. These gather the elements that have work left into a chunk of fixed size, so an element
gets exactly its own branch and its own iterations, and a finished one costs nothing. Each rule
is written with these same functions, which therefore apply again under an outer vmap.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend.core import Jaxpr, jaxprs_in_params

from sdrjax._core.memory import get_even_chunk_size, get_max_batch_size
from sdrjax._core.records import choose, take

# An iteration works on this fraction of a batch, unless that leaves too few to fill a device.
N_CHUNKS = 4
MIN_CHUNK_SIZE = 64


@dataclasses.dataclass(frozen=True)
class Closure:
    """A traced function, which takes the arrays that it captured as its first argument."""

    jaxpr: Jaxpr
    output_shapes: Any
    evaluate: Callable[..., list[Array]]

    def __call__(self, captured: list[Any], *arguments: Any) -> Any:
        leaves = self.evaluate(captured, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.output_shapes), leaves)


def convert_closure(function: Callable[..., Any], *arguments: Any) -> tuple[Closure, list[Any]]:
    """Trace ``function`` at the shapes of ``arguments``. Also returns the arrays that it captured.

    Unlike `jax.closure_convert`, this extracts integer arrays too, which a batching rule needs.
    """
    program, output_shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    # Jitted, the jaxpr is one equation in each wrapper around it, and is not copied into it.
    evaluate = jax.jit(partial(jax.core.eval_jaxpr, program.jaxpr))
    return Closure(program.jaxpr, output_shapes, evaluate), list(program.consts)


def while_loop[State](
    condition: Callable[[State], Array], body: Callable[[State], State], initial: State
) -> State:
    """`lax.while_loop`, whose batching rule iterates only the unfinished elements."""

    def step(state: State) -> tuple[Array, State]:
        state = body(state)
        return condition(state), state

    closure, captured = convert_closure(step, initial)

    @custom_vmap
    def run(captured: list[Any], carry: tuple[Array, State]) -> State:
        return lax.while_loop(lambda carry: carry[0], lambda c: closure(captured, c[1]), carry)[1]

    @run.def_vmap
    def run_batch(batch_size: int, is_batched: Any, captured: list[Any], carry: Any) -> Any:
        work = _Work(closure, captured, is_batched[0])

        def step_chunk(state: tuple[Any, Array]) -> tuple[Any, Array]:
            carry, n_iterations = state
            # The elements that are furthest behind go first, so a chunk holds similar work.
            chunk = work.select_chunk(carry[0], n_iterations)
            updated = work.evaluate(chunk, carry[1])
            return chunk.update((carry, n_iterations), (updated, chunk.gather(n_iterations) + 1))

        state = _broadcast(carry, is_batched[1], batch_size), jnp.zeros(batch_size, jnp.int32)
        (_, final), _ = while_loop(lambda state: state[0][0].any(), step_chunk, state)
        return _mark_batched(final)

    return run(captured, (condition(initial), initial))


def switch[T](index: Array, branches: Sequence[Callable[[], T]]) -> T:
    """`lax.switch`, whose batching rule gives each branch only the elements that chose it.

    The exception is a first branch without a loop, which gives the whole batch its default.
    """
    converted = [convert_closure(branch) for branch in branches]
    closures, captured = [pair[0] for pair in converted], [pair[1] for pair in converted]

    @custom_vmap
    def run(index: Array, captured: list[list[Any]]) -> T:
        return lax.switch(index, [partial(c, a) for c, a in zip(closures, captured, strict=True)])

    @run.def_vmap
    def run_batch(batch_size: int, is_batched: Any, index: Array, captured: Any) -> Any:
        works = [_Work(*fields) for fields in zip(closures, captured, is_batched[1], strict=True)]
        whole_batch = _Chunk(jnp.ones(batch_size, bool), None, None)
        if not is_batched[0]:
            return _mark_batched(switch(index, [partial(w.evaluate, whole_batch) for w in works]))

        def fill_chunk(work: _Work, state: tuple[Array, T]) -> tuple[Array, T]:
            chunk = work.select_chunk(state[0], jnp.zeros(batch_size, jnp.int32))
            return chunk.update(state, (jnp.zeros_like(chunk.is_active), work.evaluate(chunk)))

        has_default = not _has_loop(closures[0].jaxpr)
        if has_default:
            outputs = works[0].evaluate(whole_batch)
        else:
            shapes = closures[0].output_shapes
            outputs = jax.tree.map(lambda a: jnp.zeros((batch_size, *a.shape), a.dtype), shapes)
        for number in range(has_default, len(works)):
            fill = partial(fill_chunk, works[number])
            _, outputs = while_loop(lambda state: state[0].any(), fill, (index == number, outputs))
        return _mark_batched(outputs)

    return run(jnp.clip(index, 0, len(branches) - 1), captured)


def map_in_chunks[T](function: Callable[[Any], T], inputs: Any) -> T:
    """``jax.vmap(function)(inputs)``, in as few chunks of one size as fit in memory."""
    batch_size = len(jax.tree.leaves(inputs)[0])
    closure, captured = convert_closure(function, take(inputs, 0))
    on_chunk = jax.vmap(partial(closure, captured))
    chunk_size = get_even_chunk_size(batch_size, get_max_batch_size(closure.jaxpr))
    if chunk_size == batch_size:
        return on_chunk(inputs)
    # The last chunk repeats its final element, so that the function is compiled once.
    indices = jnp.minimum(jnp.arange(batch_size + -batch_size % chunk_size), batch_size - 1)
    outputs = lax.map(
        lambda chunk: on_chunk(take(inputs, chunk)),
        indices.reshape(-1, chunk_size),
    )
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:batch_size], outputs)


def call_vectorized[T](function: Callable[..., T], *arguments: Any) -> T:
    """``function(*arguments)``, with `map_in_chunks` as its batching rule.

    If any argument is batched, then so is every output.
    """
    closure, captured = convert_closure(function, *arguments)
    run = custom_vmap(lambda inputs: closure(inputs[: len(captured)], inputs[len(captured) :]))

    @run.def_vmap
    def run_batch(_: int, is_batched: Any, inputs: list[Any]) -> Any:
        def on_element(element: dict[int, Array]) -> T:
            return run.fun([element.get(index, shared) for index, shared in enumerate(inputs)])

        batched = dict(itertools.compress(enumerate(inputs), is_batched[0]))
        return _mark_batched(call_vectorized(partial(map_in_chunks, on_element), batched))

    return run([*captured, *jax.tree.leaves(arguments)])


class _Chunk(NamedTuple):
    """The elements of a batch that one iteration works on.

    Attributes
    ----------
    is_active : (size,), whether each position holds an element with work left.
    sources : (size,), the element to evaluate at each position; None for the batch as it stands.
    targets : (size,), distinct elements to store the results in; None for the batch as it stands.
    """

    is_active: Array
    sources: Array | None
    targets: Array | None

    def gather(self, batch: Any) -> Any:
        if self.sources is None:
            return batch
        options: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        return jax.tree.map(lambda leaf: jnp.asarray(leaf).at[self.sources].get(**options), batch)

    def update[T](self, batch: T, results: T) -> T:
        """``batch``, with the ``results`` of the active elements."""
        if self.targets is None:
            return choose(self.is_active, results, batch)
        # The others are stored out of bounds, which drops them.
        targets = jnp.where(self.is_active, self.targets, self.targets + 2**30)
        options: Any = {"mode": "drop", "unique_indices": True, "wrap_negative_indices": False}
        return jax.tree.map(lambda old, new: old.at[targets].set(new, **options), batch, results)


class _Work(NamedTuple):
    """A loop's body or a branch, the arrays that it captured, and which of them are batched."""

    closure: Closure
    captured: list[Any]
    is_batched: list[bool]

    def select_chunk(self, is_active: Array, priority: Array) -> _Chunk:
        """Active elements, the lowest ``priority`` first. At least one must be active."""
        batch_size, jaxpr = len(is_active), self.closure.jaxpr
        size = max(math.ceil(batch_size / N_CHUNKS), MIN_CHUNK_SIZE)
        gathered = [*itertools.compress(jaxpr.constvars, self.is_batched), *jaxpr.invars]
        size = get_even_chunk_size(batch_size, min(size, get_max_batch_size(jaxpr, gathered)))
        # An inactive element could keep an inner loop running, so an active one replaces it.
        if size < batch_size:
            order = jnp.argsort(jnp.where(is_active, priority, jnp.iinfo(jnp.int32).max))[:size]
            return _Chunk(is_active[order], jnp.where(is_active[order], order, order[0]), order)
        sources = jnp.where(is_active, jnp.arange(batch_size), is_active.argmax())
        return _Chunk(is_active, sources if _has_loop(jaxpr) else None, None)

    def evaluate(self, chunk: _Chunk, *batches: Any) -> Any:
        """The closure's outputs at each position of ``chunk``."""
        pairs = list(zip(self.captured, self.is_batched, strict=True))
        captured = [chunk.gather(array) if flag else array for array, flag in pairs]
        axes = [0 if flag else None for flag in self.is_batched], *[0] * len(batches)
        on_chunk = jax.vmap(self.closure, axes, axis_size=len(chunk.is_active))
        return on_chunk(captured, *chunk.gather(batches))


def _has_loop(jaxpr: Jaxpr) -> bool:
    return any(
        equation.primitive is lax.while_p or any(map(_has_loop, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _broadcast[T](tree: T, flags: Any, batch_size: int) -> T:
    return jax.tree.map(lambda a, flag: a if flag else lax.broadcast(a, (batch_size,)), tree, flags)


def _mark_batched[T](outputs: T) -> tuple[T, Any]:
    return outputs, jax.tree.map(lambda _: True, outputs)
