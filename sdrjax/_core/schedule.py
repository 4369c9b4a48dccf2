"""The order in which independent fits run, which is chosen here and nowhere else.

The sequential schedule takes replicates and folds one at a time, which suits a CPU. The batched
schedule advances them together, because on an accelerator an iteration costs about the same for
one as for hundreds. Solvers write their control flow with these functions, and so serve both.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from sdrjax._core import batching
from sdrjax._core.options import check_choice
from sdrjax._core.records import choose, take

SCHEDULES = "sequential", "batched"
# Part of the key of every jit cache, so a change of schedule compiles anew.
_override = jax.make_user_context(default_value=None)


def use_schedule(name: str) -> AbstractContextManager[None]:
    """Inside a ``with`` block, override how replicates and folds are scheduled.

    Parameters
    ----------
    name : ``"sequential"`` runs them one at a time, and is the default on a CPU. ``"batched"``
        advances them together, and is the default on a GPU or TPU. Each fit takes the same steps
        in both, so the results differ only through rounding error.

    Examples
    --------
    >>> X = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    >>> def fit_first(penalty):
    ...     return sdrjax.lasso(X, 3 * X[:, 0] + X[:, 1], penalty=penalty).coef[0]
    >>> with sdrjax.use_schedule("batched"):
    ...     print(jax.vmap(fit_first)(np.array([0.5, 2.0])).round(3))
    [2.5 1. ]
    """
    check_choice("name", name, SCHEDULES)
    return _override(name)


def is_batched() -> bool:
    """Whether the code now being traced gets the batched schedule."""
    if _override.value is not None:
        return _override.value == "batched"
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) != "cpu"


def discrete[T](search: Callable[..., T]) -> Callable[..., T]:
    """Mark an iterative search: constant to autodiff, and run by the schedule under vmap.

    All traced values must be passed as arguments, not captured.
    """

    def run(*arguments: Any) -> T:
        if is_batched():
            return batching.call_vectorized(search, *lax.stop_gradient(arguments))
        return sequential_vmap(search)(*lax.stop_gradient(arguments))

    return run


def discrete_call[T](search: Callable[[], T]) -> T:
    """Run a `discrete` search that captures traced values, as a user's function may."""
    closure, captured = batching.convert_closure(search)
    return discrete(lambda captured: closure(captured))(captured)


def while_loop[State](
    condition: Callable[[State], Array], body: Callable[[State], State], initial: State
) -> State:
    """`lax.while_loop`, for use inside a `discrete` search."""
    return (batching if is_batched() else lax).while_loop(condition, body, initial)


def switch(index: Array, branches: Sequence[Any]) -> Any:
    """`lax.switch`, for use inside a `discrete` search. The cheapest branch must be the first."""
    return (batching if is_batched() else lax).switch(index, branches)


def map_elements[T](function: Callable[[Any], T], inputs: Any) -> T:
    """`lax.map`, for use inside a `discrete` search. The batched schedule vectorizes it."""
    if is_batched():
        # As a call of its own, it adds nothing to the memory estimate of an enclosing batch.
        return batching.call_vectorized(partial(batching.map_in_chunks, function), inputs)
    return lax.map(function, inputs)


def map_differentiably[T](function: Callable[[Any], T], inputs: Any) -> T:
    """`map_elements`, for a function whose derivative is needed."""
    return (batching.map_in_chunks if is_batched() else lax.map)(function, inputs)


def map_with_total[T](
    function: Callable[[Array, Any], tuple[Array, T]], zero: Array, inputs: Any
) -> T:
    """The outputs of a `lax.scan` whose carry is a sum that only its last element depends on."""
    if not is_batched() or len(jax.tree.leaves(inputs)[0]) == 1:
        return lax.scan(function, zero, inputs)[1]
    terms, outputs = map_elements(lambda each: function(zero, each), take(inputs, slice(-1)))
    _, last = function(terms.sum(0), take(inputs, -1))
    return jax.tree.map(lambda rest, last: jnp.concatenate([rest, last[None]]), outputs, last)


def map_if_last_succeeds[T](
    function: Callable[[Array], tuple[T, Array]], defaults: T
) -> tuple[T, Array]:
    """Stack the outputs of ``function(index)``, which also returns whether it succeeded.

    Only the flag of the last index counts, and is returned. If it is False, every other index
    keeps its entry of the stacked ``defaults``.
    """
    last = len(jax.tree.leaves(defaults)[0]) - 1
    if is_batched():
        indices = jnp.arange(last + 1, dtype=jnp.int32)
        outputs, flags = map_elements(function, indices)
        return choose(flags[last] | (indices == last), outputs, defaults), flags[last]

    def step(state: tuple[Array, T, Array]) -> tuple[Array, T, Array]:
        index, outputs, _ = state
        output, flag = function(index)
        outputs = jax.tree.map(lambda stack, leaf: stack.at[index].set(leaf), outputs, output)
        return index - 1, outputs, flag | (index < last)

    initial = jnp.int32(last), defaults, jnp.array(True)
    return lax.while_loop(lambda state: state[2] & (state[0] >= 0), step, initial)[1:]
