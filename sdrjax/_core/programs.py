"""jit for whole estimators, with a bound on how many compiled programs stay alive.

On a CPU one program holds up to some 2000 memory maps, and Linux aborts a process at 65,530.
JAX keeps a program as long as its function, so here each set of shapes gets a function of its own.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax

from sdrjax._core.sharding import readable_everywhere

MAX_PROGRAMS = 16


def compiled[**P, T](*static_names: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Like ``jax.jit(static_argnames=static_names)``, for a function called by position."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        names = list(inspect.signature(function).parameters)
        places = tuple(names.index(name) for name in static_names)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            leaves, structure = jax.tree.flatten([a for i, a in enumerate(args) if i not in places])
            types = tuple(map(jax.typeof, leaves))
            signature = structure, types, tuple(args[i] for i in places)
            program = _program(function, places, signature, readable_everywhere(leaves))
            return program(*args, **kwargs)

        return call

    return decorate


@functools.lru_cache(maxsize=MAX_PROGRAMS)
def _program[T](
    function: Callable[..., T], places: tuple[int, ...], signature: Any, sharding: Any
) -> Callable[..., T]:
    copy = functools.wraps(function)(lambda *args: function(*args))
    return jax.jit(copy, static_argnums=places, out_shardings=sharding)
