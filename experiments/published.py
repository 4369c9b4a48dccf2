"""Every dimension reduction on the five SEAS models, in one table: `make accuracy-sdr`."""

import argparse
import time
import warnings
from functools import partial

import jax
import numpy as np
from quick import cases
from replicates import share_of, studies
from tables import header, row

import sdrjax
from sdrjax.metrics import subspace_error, support_error
from sdrjax.simulate import seas

MODELS = "M1", "M2", "M3a", "M3b", "M4"
# Each estimator with its options, and the share of the draws that its speed affords.
WIDE = [
    ("sparse_sdr", {}, 1),
    *(("seas", {"kernel": kernel}, 1) for kernel in ("sir", "intra", "pfc")),
    *((name, {}, 1) for name in ("lasso_sir", "adaptive_sir", "single_index", "trace_pursuit")),
    ("spline_sdr", {}, 1),
    ("rifle", {}, 0.3),
    *((name, {}, 0.2) for name in ("convex_sdr", "sequential_sdr")),
    ("sequential_sdr", {"penalty": 0}, 0.2),
    *(("seas", {"kernel": kernel, "standardize": False}, 1) for kernel in ("intra", "pfc")),
]
TALL = [(name, {}, 1) for name in ("sparse_sdr", "sdr", "shrinkage_sir", "cise", "c3")]
CHEAPEST = {1000: 7, 20: 1, 3000: -1}
TABLES = {1000: WIDE, 20: TALL, 3000: [(*entry[:2], 0.3) for entry in WIDE[1:5]]}


def scores(key, estimator, model, p):
    sample = seas(key, model=model, p=p)
    fit = estimator(sample.X, sample.y)
    is_right = fit.dimension == sample.directions.shape[1]
    error = subspace_error(fit.directions, sample.directions)
    return error, *support_error(fit.support, sample.support), is_right


def median_seconds(estimator, p):
    """Of plain calls, on one draw of each model. The median leaves out the call that compiles."""
    seconds = []
    for model in MODELS:
        sample = jax.block_until_ready(seas(jax.random.key(0), model=model, p=p))
        start = time.perf_counter()
        jax.block_until_ready(estimator(sample.X, sample.y))
        seconds.append(time.perf_counter() - start)
    return np.median(seconds)


def cells(estimator, p, study):
    grid = study(partial(scores, estimator=estimator, p=p), grid={"model": MODELS})
    found = np.array(grid.results, float)
    for error, kept, others, right in found.mean(2):
        yield f"{error:.3f} / {100 * kept:.0f} / {100 * others:.1f} / {100 * right:.0f}"
    n_draws = found.shape[2]
    yield f"{found[:, 0].std(1, ddof=1).max() / n_draws**0.5:.3f}"
    yield from (n_draws, f"{median_seconds(estimator, p):.2g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--p", type=int, nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    study = studies(options.seed, options.draws)
    warnings.filterwarnings("ignore", "The fit uses all")
    for p in options.p:
        header(f"p = {p}", *MODELS, "largest SE", "draws", "seconds")
        for name, settings, share in cases(TABLES[p], CHEAPEST[p]):
            estimator = partial(getattr(sdrjax, name), **settings)
            label = ", ".join([f"`{name}`", *(f"{key}={value}" for key, value in settings.items())])
            row(label, *cells(estimator, p, share_of(study, share)))
