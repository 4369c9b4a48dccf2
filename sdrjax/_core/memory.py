"""How many batch elements fit on a device at once, estimated without compiling anything."""

import math
from collections.abc import Iterable
from typing import Any

import jax
from jax.extend.core import Jaxpr, Var, jaxprs_in_params

# A CPU has memory to spare, but is quickest while a chunk stays near its cache.
CPU_BYTES = 2**25
# Batches nest up to six deep (study, search, folds, rounds, branch, solver), and each may use this
# fraction of an accelerator's memory.
MEMORY_DIVISOR = 8


def get_max_batch_size(element: Jaxpr, copied_inputs: Iterable[Var] = ()) -> int:
    """How many copies of the traced ``element`` may be vmapped on one device."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    n_bytes = estimate_peak_bytes(element) + sum(map(_count_bytes, copied_inputs))
    return max((limit // MEMORY_DIVISOR if limit else CPU_BYTES) // max(n_bytes, 1), 1)


def get_even_chunk_size(batch_size: int, max_chunk_size: int) -> int:
    """The smallest size that splits a batch into as few chunks as ``max_chunk_size`` does."""
    return math.ceil(batch_size / math.ceil(batch_size / max_chunk_size))


def estimate_peak_bytes(jaxpr: Jaxpr) -> int:
    """The most that a program's own arrays hold at once, if the compiler fuses nothing."""
    live = {var for var in jaxpr.outvars if isinstance(var, Var)}
    given, peak = {*jaxpr.invars, *jaxpr.constvars}, 0
    held = sum(map(_count_bytes, live - given))
    for equation in reversed(jaxpr.eqns):
        read = {var for var in equation.invars if isinstance(var, Var)} - given - live
        held += sum(map(_count_bytes, read))
        # The schedule's batching rules bound the memory of their own temporaries.
        is_scheduled = equation.primitive.name == "custom_vmap_call"
        nested = () if is_scheduled else jaxprs_in_params(equation.params)
        inner = max(map(estimate_peak_bytes, nested), default=0)
        peak = max(peak, held + inner)
        held -= sum(map(_count_bytes, live.intersection(equation.outvars)))
        live |= read
    return peak


def _count_bytes(var: Any) -> int:
    return math.prod(var.aval.shape) * var.aval.dtype.itemsize
