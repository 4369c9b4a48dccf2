"""Time one contender on one problem, in a process of its own, and print a line of JSON.

Each library is imported only when asked for, since they live in different environments.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from problems import make_problem, worst_gap

REPEATS = 7


def timed(call, repeats=REPEATS):
    """The first call's seconds, the median of the later ones, and the result."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return seconds[0], float(np.median(seconds[-repeats:])), result


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def sdrjax_job(job, X, y, penalties):
    import jax

    import sdrjax

    jax.config.update("jax_enable_x64", job["x64"])
    jax.devices()
    options = {"penalties": penalties, "tol": job["gap"]} if job["gap"] else dict(job["options"])
    function = partial(getattr(sdrjax, job["function"]), **options)
    function = jax.vmap(function) if job["batch"] else function
    first, seconds, fit = timed(lambda: jax.block_until_ready(function(X, y)))
    gap = worst_gap(X, y, penalties, np.asarray(fit.coefs, float)) if job["gap"] else None
    return {"seconds": seconds, "first": first, "gap": gap}


def adelie_path(X, y, penalties, tol, repeats):
    import adelie

    matrix = np.asfortranarray(X)
    options = {"lmda_path": penalties, "early_exit": False, "progress_bar": False, "tol": tol}

    def call(n_threads):
        return adelie.grpnet(matrix, adelie.glm.gaussian(y), n_threads=n_threads, **options)

    _, alone, state = timed(lambda: call(1), repeats)
    together = timed(lambda: call(2), repeats)[1] if repeats else alone
    return min(alone, together), state.betas.toarray()


def sklearn_path(X, y, penalties, tol, repeats):
    from sklearn.linear_model import lasso_path

    matrix = np.asfortranarray(X)
    _, seconds, path = timed(lambda: lasso_path(matrix, y, alphas=penalties, tol=tol), repeats)
    return seconds, path[1].T


def glmnet_path(X, y, penalties, tol, repeats):
    """With ``tol`` None, cv.glmnet at its defaults."""
    with tempfile.TemporaryDirectory() as folder:
        source, answer = Path(folder, "problem"), Path(folder, "answer")
        np.concatenate([y, penalties, X.T.ravel()]).tofile(source)
        arguments = [source, answer, *X.shape, tol or "cv", repeats]
        script = Path(__file__).with_name("glmnet.R")
        subprocess.run(["Rscript", script, *map(str, arguments)], check=True)
        numbers = np.fromfile(answer)
    return float(numbers[0]), numbers[1:].reshape(-1, X.shape[1])


# Each peer's own tolerances, from loose to tight. It is timed at the first that reaches the gap.
PEERS = {
    "adelie": (adelie_path, 10.0 ** -np.arange(6, 16, 0.5)),
    "glmnet": (glmnet_path, 10.0 ** -np.arange(6, 16, 0.5)),
    "scikit-learn": (sklearn_path, 10.0 ** -np.arange(3, 9, 0.25)),
}


def sliced_seconds(X, y):
    np.int = int  # sliced still uses this name.
    from sliced import SlicedInverseRegression

    def call(layout):
        return [SlicedInverseRegression(n_directions=2).fit(*pair) for pair in layout]

    pairs = list(zip(X, y, strict=True)) if X.ndim == 3 else [(X, y)]
    layouts = pairs, [(np.asfortranarray(rows), response) for rows, response in pairs]
    return min(timed(partial(call, layout))[1] for layout in layouts)


def dcor_seconds(X, y):
    import dcor

    rows = np.ascontiguousarray(X.T), np.tile(y, (X.shape[1], 1))
    call = partial(dcor.rowwise, dcor.distance_correlation_sqr, *rows)
    modes = dcor.CompileMode.COMPILE_CPU, dcor.CompileMode.COMPILE_PARALLEL
    return min(timed(partial(call, compile_mode=mode), 3)[1] for mode in modes)


def peer_job(job, X, y, penalties):
    if job["who"] == "cv.glmnet":
        return {"seconds": glmnet_path(X, y, penalties, None, REPEATS)[0]}
    if job["who"] in ("sliced", "dcor"):
        return {"seconds": (sliced_seconds if job["who"] == "sliced" else dcor_seconds)(X, y)}
    path, tolerances = PEERS[job["who"]]
    for tol in tolerances:
        gap = worst_gap(X, y, penalties, path(X, y, penalties, tol, repeats=0)[1])
        if gap <= job["gap"]:
            return {"seconds": path(X, y, penalties, tol, repeats=REPEATS)[0], "gap": gap}
    raise RuntimeError(f"{job['who']} never reached a gap of {job['gap']}.")


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    run = sdrjax_job if job["who"] == "sdrjax" else peer_job
    X, y, penalties = make_problem(job["n"] * (job["batch"] or 1), job["p"], job["seed"])
    if job["batch"]:
        X, y = X.reshape(job["batch"], job["n"], -1), y.reshape(job["batch"], -1)
    outcome = run(job, X, y, penalties)
    print(json.dumps({**outcome, "bytes": peak_bytes()}))
