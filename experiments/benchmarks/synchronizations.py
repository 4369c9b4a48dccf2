"""Count how often a GPU would wait for the host under each schedule. It needs no GPU.

The host reads back the predicate of each data-dependent loop iteration, and the index of each
branch. A small fit takes time in proportion to the number of those synchronizations.
"""

import itertools
from functools import partial
from unittest import mock

import jax
from accelerator_worker import WORKLOADS
from harness import main
from jax import lax

import sdrjax
from sdrjax._core import memory

# An eighth of an H100's memory limit, so that a batch is split as it would be there.
DEVICE_BYTES = 7 * 2**30


def count_synchronizations(function, arguments):
    counter, while_loop, switch = itertools.count(), lax.while_loop, lax.switch
    record = partial(jax.debug.callback, lambda: next(counter) and None)

    def count_while_loop(condition, body, initial):
        record()
        return while_loop(condition, lambda state: record() or body(state), initial)

    def count_switch(*arguments):
        record()
        return switch(*arguments)

    jax.clear_caches()
    with mock.patch.multiple(lax, while_loop=count_while_loop, switch=count_switch):
        jax.block_until_ready(jax.jit(function)(*arguments))
    jax.effects_barrier()
    return next(counter)


def synchronizations(name, n, p, n_replicates, seed):
    memory.CPU_BYTES = DEVICE_BYTES
    simulate, estimator, _ = WORKLOADS[name]
    keys = jax.random.split(jax.random.key(seed), n_replicates)
    samples, _ = jax.vmap(partial(simulate, n=n, p=p))(keys)
    first, counts = [array[0] for array in samples], []
    for function, arguments, n_fits in (
        (estimator, first, 1),
        (jax.vmap(estimator), samples, len(keys)),
    ):
        for schedule in "sequential", "batched":
            with sdrjax.use_schedule(schedule):
                counts.append(round(count_synchronizations(function, arguments) / n_fits))
    return f"`{name}`", f"{n} x {p}", n_replicates, *counts


if __name__ == "__main__":
    titles = (
        "synchronizations per fit, n x p, replicates, one fit: sequential, one fit: batched, "
        "`vmap`: sequential, `vmap`: batched"
    )
    jobs = [
        ("sdr", 400, 20, 64),
        ("lasso", 200, 1000, 64),
        ("lasso_path", 200, 1000, 64),
        ("sparse_sdr", 200, 1000, 64),
        ("sparse_cca", 500, 600, 64),
        ("treelets", 200, 1000, 64),
    ]
    main({synchronizations: (titles, jobs)}, __doc__)
