"""A user's function as part of a compiled program.

jit identifies a function by its identity, so it would not see a change in a value that the function
closes over. Here the function is traced at every call, and is identified by what it computes.
"""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr

from sdrjax._core.batching import Closure, convert_closure
from sdrjax._core.records import is_concrete, record, static


@dataclasses.dataclass(frozen=True)
class StaticFunction:
    """A hashable function. Changing a value that it closes over compiles a new program."""

    function: Callable[..., Any]
    fingerprint: bytes | object

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def make_static_function(function: Callable[..., Any], *examples: Any) -> StaticFunction:
    """Identify ``function`` by its trace at the shapes of ``examples``."""
    # JAX caches traces by function, so it must get a new one.
    closure, captured = convert_closure(lambda *arguments: function(*arguments), *examples)
    return StaticFunction(function, compute_fingerprint(closure.jaxpr, captured))


def compute_fingerprint(jaxpr: Jaxpr, captured: list[Any]) -> bytes | object:
    """A digest of a trace and the arrays that it captured; if any is traced, a unique object."""
    if not all(map(is_concrete, captured)):
        return object()
    digest = hashlib.sha256(str(jaxpr).encode())
    for array in captured:
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())
    return digest.digest()


@dataclasses.dataclass(frozen=True)
class _Program:
    identity: StaticFunction
    closure: Closure = dataclasses.field(compare=False)


@record
class TracedFunction:
    """A function at fixed shapes, as a pytree: the arrays that it closes over may be traced."""

    captured: list[Array]
    program: _Program = static()

    def __call__(self, *arguments: Any) -> Any:
        return self.program.closure(self.captured, *arguments)


def make_traced_function(function: Callable[..., Any], *examples: Any) -> TracedFunction:
    """Trace ``function`` at the shapes of ``examples``, at which alone it can then be called."""
    closure, captured = convert_closure(lambda *arguments: function(*arguments), *examples)
    identity = StaticFunction(function, compute_fingerprint(closure.jaxpr, []))
    return TracedFunction(captured, _Program(identity, closure))
