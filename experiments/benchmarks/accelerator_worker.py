"""One cell of the accelerator tables, in a process of its own.

It compiles, prints a line, and waits for a line on its input before it times anything. So many
workers can compile at once, and each then has the device to itself. The result is a line of JSON.
"""

import json
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import sdrjax
from sdrjax.metrics import subspace_error

MAX_REPEATS, MAX_SECONDS = 5, 1.0


def simulate_regression(model):
    def simulate(key, n, p):
        sample = sdrjax.simulate.seas(key, model=model, n=n, p=p)
        return (sample.X, sample.y), sample.directions

    return simulate


def simulate_views(key, n, p):
    sample = sdrjax.simulate.mai_zhang(key, model="M2", n=n, p=p)
    return (sample.X, sample.Y), sample.x_directions


def score_directions(fit, truth):
    return subspace_error(fit.directions, truth)


LINEAR, TWO_INDICES = simulate_regression("M1"), simulate_regression("M3a")
# By name: the simulation, the fit, and the figure that must not depend on the device.
WORKLOADS = {
    "lasso": (LINEAR, sdrjax.lasso, lambda fit, truth: subspace_error(fit.coef, truth)),
    "lasso_path": (
        LINEAR,
        sdrjax.lasso_path,
        lambda fit, truth: subspace_error(fit.coefs[30], truth),
    ),
    "sparse_sdr": (TWO_INDICES, sdrjax.sparse_sdr, score_directions),
    "sparse_cca": (
        simulate_views,
        partial(sdrjax.sparse_cca, n_pairs=2),
        lambda fit, truth: subspace_error(fit.x_directions, truth),
    ),
    "treelets": (
        LINEAR,
        lambda X, _: sdrjax.treelets(X),
        lambda fit, _: jnp.mean(jnp.abs(fit.angles)),
    ),
    "sdr": (TWO_INDICES, sdrjax.sdr, score_directions),
    "convex_sdr": (LINEAR, sdrjax.convex_sdr, score_directions),
    "stability_selection": (LINEAR, partial(sdrjax.stability_selection, sdrjax.lasso), None),
    "cca_test": (simulate_views, sdrjax.cca_test, None),
    "treelet_bootstrap": (LINEAR, lambda X, _: sdrjax.treelet_bootstrap(X), None),
}


def time_call(call):
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def time_repeatedly(call):
    """The least time of a few calls, and the result."""
    seconds = []
    while len(seconds) < MAX_REPEATS and sum(seconds) < MAX_SECONDS:
        elapsed, result = time_call(call)
        seconds.append(elapsed)
    return min(seconds), result


def wait_for_turn():
    print(flush=True)
    sys.stdin.readline()


def measure_plain_call(name, n, p, seed):
    simulate, estimator, _ = WORKLOADS[name]
    arguments, _ = jax.block_until_ready(simulate(jax.random.key(seed), n, p))
    first, _ = time_call(lambda: estimator(*arguments))
    wait_for_turn()
    return {"first": first, "seconds": time_repeatedly(lambda: estimator(*arguments))[0]}


def compile_batch(name, n, p, seed, n_replicates):
    """A function that simulates the replicates, and the vmapped fit of its result."""
    simulate, estimator, score = WORKLOADS[name]

    def fit_replicate(arguments, truth):
        fit = estimator(*arguments)
        gaps = getattr(fit, "gaps", getattr(fit, "gap", jnp.nan))
        # The whole fit is an output, so that the compiler can drop none of it.
        return fit, {"score": score(fit, truth), "gap": jnp.max(gaps), "status": fit.status}

    keys = jax.random.split(jax.random.key(seed), n_replicates)
    simulate_batch = jax.jit(jax.vmap(partial(simulate, n=n, p=p))).lower(keys).compile()
    lowered = jax.jit(jax.vmap(fit_replicate)).lower(*simulate_batch.out_info)
    return partial(simulate_batch, keys), lowered.compile()


def measure_batch(name, n, p, seed, n_replicates):
    start = time.perf_counter()
    simulate_batch, fit_batch = compile_batch(name, n, p, seed, n_replicates)
    first = time.perf_counter() - start
    wait_for_turn()
    samples = jax.block_until_ready(simulate_batch())
    seconds, (_, figures) = time_repeatedly(lambda: fit_batch(*samples))
    figures = {name: np.asarray(values).tolist() for name, values in figures.items()}
    return {"first": first, "seconds": seconds / n_replicates, **figures}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    result = measure_batch(**job) if "n_replicates" in job else measure_plain_call(**job)
    print(json.dumps({"device": jax.devices()[0].device_kind, **result}), flush=True)
