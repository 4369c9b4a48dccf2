"""How an array is spread over devices, and what passes between processes."""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sdrjax._core.records import is_concrete


class Split(NamedTuple):
    """A mesh, and those of its axes that divide one axis of an array."""

    mesh: Mesh
    axes: str | tuple[str, ...]


def split_of(array: Any, axis: int) -> Split | None:
    """None if the axis is whole, or if the array is traced and so does not say."""
    sharding = array.sharding if isinstance(array, jax.Array) and is_concrete(array) else None
    if not isinstance(sharding, NamedSharding):
        return None
    axes = (*sharding.spec, None, None)[axis]
    return None if axes is None else Split(sharding.mesh, axes)  # type: ignore[arg-type]


def auto_sharded(name: str, array: Array) -> Array:
    """The same shards on Auto axes, where the compiler plans what passes between devices."""
    if not jax.typeof(array).sharding.mesh.explicit_axes:
        return array
    if not is_concrete(array) or jax.sharding.get_abstract_mesh().explicit_axes:
        raise ValueError(
            f"{name} is sharded on Explicit axes, which sdrjax cannot use under jit or set_mesh. "
            "Make the mesh with jax.sharding.Mesh, whose axes are Auto."
        )
    sharding: Any = array.sharding
    mesh = Mesh(sharding.mesh.devices, sharding.mesh.axis_names)
    return jax.device_put(array, NamedSharding(mesh, sharding.spec))


def on_shards[T](
    function: Callable[..., T], mesh: Mesh, in_specs: Any, out_specs: Any
) -> Callable[..., T]:
    """`jax.shard_map`, without the check of varying values, which our loops do not declare."""
    return jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )


def readable_everywhere(arrays: list[Any]) -> NamedSharding | None:
    """If any array spans processes, the sharding of a result that each of them can read."""
    for array in arrays:
        if isinstance(array, Array) and is_concrete(array) and not array.is_fully_addressable:
            return NamedSharding(array.sharding.mesh, PartitionSpec())  # type: ignore[attr-defined]
    return None


def unplaced[T](tree: T) -> T:
    """Arrays that every device holds whole, as plain ones that can meet any others."""
    return jax.device_put(jax.device_get(tree))


def from_every_process[T](value: T) -> list[T]:
    """What each process passes, in order. Sent as bytes, text and float64 arrive as they were."""
    sent = np.frombuffer(pickle.dumps(value), np.uint8)
    sizes = process_allgather(np.int32(len(sent)))
    received = process_allgather(np.pad(sent, (0, sizes.max() - len(sent))))
    return [pickle.loads(row[:size].tobytes()) for row, size in zip(received, sizes, strict=True)]
