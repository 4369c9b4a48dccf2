"""Fits on sharded data, saved by one process with four devices or by each of two processes.

JAX fixes its devices when it starts, so test_devices.py runs this in processes of its own.
"""

import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import sdrjax
from tests.helpers import linear_data

# The rows do not divide among two devices or four.
TALL, TALL_Y = (np.float32(array) for array in linear_data(n=3001, p=6))
WIDE, WIDE_Y = (np.float32(array) for array in linear_data(n=70, p=8004))


def shard(array, *axes):
    """Over all devices, on the Explicit axes that `make_mesh` gives."""
    sharding = NamedSharding(jax.make_mesh((jax.device_count(),), ("all",)), PartitionSpec(*axes))
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def shard_rows(array):
    padding = [(0, -len(array) % jax.device_count())] + [(0, 0)] * (array.ndim - 1)
    return shard(np.pad(array, padding), "all")


def replicate(key, n):
    sample = sdrjax.simulate.seas(key, model="M1", n=n, p=20)
    return sdrjax.sdr(sample.X, sample.y, n_directions=1).directions


def answers(is_sharded):
    tall, wide, weights, chunks = (TALL + 100, TALL_Y), WIDE, None, [(TALL + 100, TALL_Y)]
    if is_sharded:
        parts = (np.array_split(array, jax.process_count())[jax.process_index()] for array in tall)
        weights, chunks = shard_rows(np.ones(3001)), [tuple(parts)]
        tall, wide = map(shard_rows, tall), shard(WIDE, None, "all")
    summed = sdrjax.moments(*tall, weights=weights)
    streamed = sdrjax.stream_moments(chunks, across_processes=is_sharded)
    lasso = sdrjax.lasso(wide, WIDE_Y, penalty=0.3)
    return {
        "study": sdrjax.study(replicate, jax.random.key(0), n_replicates=21, grid={"n": [60]}).at(),
        "mean": summed.mean,
        "edges": [summed.edges, streamed.edges],
        "sharded sdr": sdrjax.sdr(summed, n_directions=1).directions,
        "streamed sdr": sdrjax.sdr(streamed, n_directions=1).directions,
        "screen": sdrjax.screen(wide, WIDE_Y).scores,
        "lasso": lasso.coef,
        "predictions": lasso.predict(wide),
        "summary": [len(str(lasso))],
    }


if __name__ == "__main__":
    path, n_devices, *cluster = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", int(n_devices))
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            coordinator_address=address,
            coordinator_bind_address=address,
            num_processes=2,
            process_id=int(cluster[1]),
            cluster_detection_method="deactivate",
        )
    np.savez(path, **answers(is_sharded=True))
