"""Running a function of a key many times, on every device."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sdrjax._core.memory import get_even_chunk_size, get_max_batch_size
from sdrjax._core.options import check_count
from sdrjax._core.programs import compiled
from sdrjax._core.progress import progress_bar
from sdrjax._core.records import is_concrete, take
from sdrjax._core.schedule import is_batched
from sdrjax._core.sharding import on_shards
from sdrjax._core.tuning import read_key
from sdrjax._core.user_functions import compute_fingerprint
from sdrjax._study.grid import Grid, Setting, read_grid

# Under the sequential schedule, up to this many devices get the same chunks and the same digits.
MIN_CHUNKS = 16
SPREAD, SHARED = PartitionSpec("replicates"), PartitionSpec()


def study(
    function: Callable[..., Any],
    key: Array,
    *,
    n_replicates: int,
    grid: Mapping[str, Any] | None = None,
    chunk_size: int | None = None,
    progress: bool | None = None,
) -> Any:
    """Run a simulation many times: vmapped in chunks, on all devices and processes.

    With ``keys = jax.random.split(key, n_replicates)``, the result is that of::

        jax.vmap(function)(keys)

    Parameters
    ----------
    function : from a key to arrays, a dict of them, a fit, or any pytree. It must work under jit.
    key : a JAX random key. A longer study with the same key starts with the same replicates.
    n_replicates : at least 1.
    grid : lists of values for keyword arguments of ``function``. Every combination is run on the
        same keys. Floats and arrays are traced; any other value, such as a size, compiles anew.
    chunk_size : the replicates in one vmap on one device. None takes as many as fit in memory.
        It changes a result only by rounding error.
    progress : whether to show a bar. None shows one on a terminal or in a notebook.

    Returns
    -------
    What ``function`` returns, with a leading axis of ``n_replicates``; with ``grid``, a `Grid` of
    such results. `summarize` makes a table of either. Every process gets all of the results.

    Examples
    --------
    >>> def mean_of(key, n):
    ...     return jax.random.normal(key, (n,)).mean()
    >>> means = sdrjax.study(mean_of, jax.random.key(0), n_replicates=4000, grid={"n": [4, 100]})
    >>> means.at(n=4).shape, round(float(means.at(n=100).std()), 2)
    ((4000,), 0.1)
    """
    if not callable(function):
        raise ValueError(f"function must be a function of a key, not {type(function).__name__}.")
    if not isinstance(key, jax.Array | np.ndarray):
        raise ValueError(f"key must be a JAX random key, such as jax.random.key(0), not {key!r}.")
    check_count("n_replicates", n_replicates)
    if chunk_size is not None:
        check_count("chunk_size", chunk_size)
    settings = ({},) if grid is None else read_grid(grid)
    keys = jax.random.split(read_key(key), n_replicates)
    if "rbg" in str(jax.random.key_impl(keys)):
        raise ValueError(
            "key must not be an rbg key, whose draws under vmap depend on chunk_size. Use "
            "jax.random.key(seed, impl='threefry2x32')."
        )
    if not jax.sharding.get_abstract_mesh().empty:
        raise ValueError("study makes its own mesh of all devices. Call it outside jax.set_mesh.")
    with progress_bar(len(settings) * n_replicates, "replicate", progress) as bar:
        results = tuple(_run(function, keys, s, chunk_size, bar.update) for s in settings)
    return results[0] if grid is None else Grid(settings, results)


@dataclasses.dataclass(frozen=True)
class Replicate:
    """A function with its static settings. Two that trace alike are equal, and compile once."""

    function: Callable[..., Any]
    fixed: Setting = dataclasses.field(compare=False)
    fingerprint: object = dataclasses.field(default_factory=object)

    def run(self, key: Array, traced: Setting) -> Any:
        """One replicate's results."""
        return self.function(key, **self.fixed, **traced)


def _run(
    function: Callable[..., Any],
    keys: Array,
    setting: Setting,
    chunk_size: int | None,
    advance: Callable[[int], Any],
) -> Any:
    traced = {name: value for name, value in setting.items() if _is_traced(value)}
    fixed = {name: value for name, value in setting.items() if name not in traced}
    replicate, mesh = Replicate(function, fixed), Mesh(np.array(jax.devices()), ("replicates",))
    # Traced as it will run, so that the estimators inside are traced only once.
    on_mesh = on_shards(partial(replicate.run), mesh, SHARED, SHARED)
    program, shapes = jax.make_jaxpr(on_mesh, return_shape=True)(keys[0], traced)
    fingerprint = compute_fingerprint(program.jaxpr, program.consts), jax.tree.structure(shapes)
    replicate = Replicate(function, fixed, fingerprint)
    n, n_devices = len(keys), mesh.size
    if chunk_size is None:
        chunk_size = _choose_chunk_size(n, n_devices, get_max_batch_size(program.jaxpr))
    width = n_devices * min(chunk_size, math.ceil(n / n_devices))
    # The last round repeats its final replicate, so that every round has one shape.
    rounds = np.minimum(np.arange(math.ceil(n / width) * width), n - 1).reshape(-1, width)
    if not all(map(is_concrete, jax.tree.leaves((keys, traced, program.consts)))):
        results = lax.map(partial(_spread, replicate, mesh, traced), keys[rounds])
        return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:n], results)

    def finished() -> Iterator[Any]:
        """Each round's results, fetched once the next round is under way."""
        running, bits = None, np.asarray(jax.random.key_data(keys))
        kind = jax.random.key_impl(keys) if keys.ndim == 1 else None
        for chunk in rounds:
            running, last = _round(replicate, mesh, kind, traced, bits[chunk]), running
            if last is not None:
                yield jax.device_get(last)
        yield jax.device_get(running)

    parts = []
    for start, part in zip(range(0, n, width), finished(), strict=True):
        parts.append(take(part, slice(n - start)))
        advance(min(width, n - start))
    return jax.tree.map(_concatenate, *parts)


def _concatenate(*parts: Any) -> Array:
    """On the host, where nothing is compiled for each number of parts."""
    if not jnp.issubdtype(parts[0].dtype, jax.dtypes.prng_key):
        return jnp.asarray(np.concatenate(parts))
    bits: Any = np.concatenate([jax.random.key_data(part) for part in parts])
    return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(parts[0]))


def _choose_chunk_size(n_replicates: int, n_devices: int, max_batch_size: int) -> int:
    if is_batched():
        return get_even_chunk_size(math.ceil(n_replicates / n_devices), max_batch_size)
    return min(max_batch_size, math.ceil(n_replicates / max(n_devices, MIN_CHUNKS)))


def _is_traced(value: Any) -> bool:
    leaves = jax.tree.leaves(value)
    is_numbers = all(isinstance(leaf, float | np.ndarray | jax.Array) for leaf in leaves)
    return bool(leaves) and is_numbers


def _spread(replicate: Replicate, mesh: Mesh, traced: Setting, keys: Array) -> Any:
    lanes = jax.vmap(replicate.run, (0, None))
    return on_shards(lanes, mesh, (SPREAD, SHARED), SPREAD)(keys, traced)


@compiled("replicate", "mesh", "kind")
def _round(replicate: Replicate, mesh: Mesh, kind: Any, traced: Setting, bits: Any) -> Any:
    keys = bits if kind is None else jax.random.wrap_key_data(bits, impl=kind)
    results = _spread(replicate, mesh, traced, keys)
    return lax.with_sharding_constraint(results, NamedSharding(mesh, SHARED))
