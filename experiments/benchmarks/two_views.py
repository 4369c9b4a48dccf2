"""Time `sparse_cca` beside cca-zoo, and print one table. Run it with `make bench-cca`.

Each contender runs in a process of its own, on data that is drawn once and saved.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from worker import peak_bytes, timed

PENALTY = 0.08
# Model, n, p, and whether the penalty is tuned.
ROWS = [
    *((model, 500, 600, False) for model in ("M1", "M2", "M3", "M4")),
    ("M1", 1000, 5000, False),
    ("M3", 1000, 5000, False),
    ("M2", 500, 600, True),
    ("M2", 500, 50000, False),
    ("M2", 500, 50000, True),
]
MAX_PEER_WIDTH = 5000


def draw(job):
    import jax

    import sdrjax

    key = jax.random.key(job["seed"])
    sample = sdrjax.simulate.mai_zhang(key, model=job["model"], n=job["n"], p=job["p"])
    np.save(job["file"], np.float64([sample.X, sample.Y]))
    return {"truth": np.asarray(sample.x_directions).tolist()}


def ours(job):
    import jax

    import sdrjax

    jax.devices()
    X, Y = np.load(job["file"])
    penalty = None if job["tuned"] else PENALTY
    first, seconds, fit = timed(
        lambda: jax.block_until_ready(sdrjax.sparse_cca(X, Y, n_pairs=2, penalty=penalty)),
        repeats=21 if job["p"] <= MAX_PEER_WIDTH else 1,
    )
    grid = np.asarray(fit.tuning.penalties[fit.tuning.evaluated]).tolist() if fit.tuning else None
    weights = np.asarray(fit.x_directions).tolist()
    return {"first": first, "seconds": seconds, "grid": grid, "weights": weights}


def cca_zoo(job):
    from cca_zoo.model_selection import GridSearchCV
    from cca_zoo.sparse import IPLSCCA

    views = [np.asfortranarray(view / view.std(0)) for view in np.load(job["file"])]
    model = IPLSCCA(2, alpha=PENALTY, random_state=0)
    if job["tuned"]:
        search = GridSearchCV(model, {"alpha": job["grid"]}, cv=5, n_jobs=-1)
        _, seconds, model = timed(lambda: search.fit(views).best_estimator_, repeats=0)
    else:
        _, seconds, model = timed(lambda: model.fit(views), repeats=5 if job["p"] < 1000 else 0)
    return {"seconds": seconds, "weights": model.weights_[0].tolist()}


def run(function, peer_python, **job):
    python = peer_python if function is cca_zoo else sys.executable
    command = [python, __file__, "--job", json.dumps({"who": function.__name__, **job})]
    # cca-zoo warns of every lasso that comes out empty.
    quiet = {**os.environ, "PYTHONWARNINGS": "ignore"} if function is cca_zoo else None
    return json.loads(subprocess.check_output(command, env=quiet).splitlines()[-1])


def error(weights, truth):
    """|P(weights) - P(truth)|_F."""
    found, true = (np.linalg.qr(matrix)[0] for matrix in (weights, truth))
    return f"{np.sqrt(max(4 - 2 * np.sum((found.T @ true) ** 2), 0)):.2f}"


def cells(job):
    truth, fit = run(draw, **job)["truth"], run(ours, **job)
    peer = run(cca_zoo, grid=fit["grid"], **job) if job["p"] <= MAX_PEER_WIDTH else None
    return [
        f"{job['model']}, " + (f"{len(fit['grid'])} candidates" if job["tuned"] else "fixed"),
        f"{job['n']} x {job['p']}",
        f"{fit['seconds']:.3g}",
        f"{peer['seconds']:.3g}" if peer else "",
        f"{peer['seconds'] / fit['seconds']:.0f}x" if peer else "",
        " / ".join(error(result["weights"], truth) for result in (fit, peer) if result),
        f"{fit['first']:.1f}",
        f"{fit['bytes'] / 1e9:.1f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has cca-zoo")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--rows", type=int, help="run only so many of the first rows")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps({**globals()[options.job["who"]](options.job), "bytes": peak_bytes()}))
        sys.exit()
    titles = "work, n x p, sdrjax (s), cca-zoo (s), speed-up, errors, first call (s), peak GB"
    print("|", titles.replace(",", " |"), "|\n" + "| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        shared = {"seed": options.seed, "file": str(Path(folder, "views.npy"))}
        shared["peer_python"] = options.peer_python
        for model, n, p, tuned in ROWS[: options.rows]:
            job = {"model": model, "n": n, "p": p, "tuned": tuned, **shared}
            print("|", " | ".join(cells(job)), "|", flush=True)
