"""Time sdrjax beside its peers, and print one table. Run it with `make bench`."""

import argparse
import functools
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    function: str
    n: int
    p: int
    peers: tuple[str, ...] = ()
    target: float | None = None
    gap: float | None = None
    x64: bool = False
    options: tuple[tuple[str, int], ...] = ()
    batch: int = 0


PATH_PEERS = ("adelie", "glmnet")
WIDE = [(200, 1000), (500, 5000), (1000, 20000)]
TWO = (("n_directions", 2),)
ROWS = [
    *(Row("lasso_path", *size, PATH_PEERS, 3, 3e-5) for size in WIDE),
    *(Row("lasso_path", *size, PATH_PEERS, 2, 3e-5, x64=True) for size in WIDE),
    *(Row("lasso_path", *size, PATH_PEERS, 2, 2e-3) for size in WIDE),
    Row("lasso_path", 10000, 500, ("scikit-learn",), 1.5, 3e-5),
    Row("lasso", 500, 5000, ("cv.glmnet",), 5),
    Row("single_index", 500, 5000, ("cv.glmnet",)),
    Row("sparse_sdr", 200, 1000, ("cv.glmnet",), 1),
    Row("sparse_sdr", 500, 5000, ("cv.glmnet",), 2),
    Row("sparse_sdr", 1000, 50000),
    Row("lasso_sir", 500, 5000, ("cv.glmnet",), 4, options=(("n_directions", 1),)),
    Row("seas", 200, 1000, ("cv.glmnet",), 0.2),
    Row("sdr", 100000, 100, ("sliced",), 5, options=TWO),
    Row("sdr", 10000, 500, ("sliced",), 5, options=TWO),
    Row("sdr", 400, 10, ("sliced",), 8, options=TWO, batch=1000),
    Row("screen", 200, 5000, ("dcor",), 5),
    Row("screen", 2000, 1000, ("dcor",), 2),
    Row("screen", 20000, 100, ("dcor",)),
    Row("screen", 500, 200000),
]


@functools.cache
def measure(python, **job):
    worker = Path(__file__).with_name("worker.py")
    return json.loads(subprocess.check_output([python, worker, json.dumps(job)]).splitlines()[-1])


def cells(row, peer_python, seed):
    problem = {"n": row.n, "p": row.p, "seed": seed, "gap": row.gap, "batch": row.batch}
    ours = measure(
        sys.executable,
        who="sdrjax",
        function=row.function,
        x64=row.x64,
        options=row.options,
        **problem,
    )
    peers = {who: measure(peer_python, who=who, **problem)["seconds"] for who in row.peers}
    notes = [f"gap {row.gap:.0e}"] if row.gap else [f"{k}={v}" for k, v in row.options]
    notes += ["float64"] * row.x64 + [f"vmap of {row.batch}"] * bool(row.batch)
    return [
        ", ".join([f"`{row.function}`", *notes]),
        f"{row.n} x {row.p}",
        f"{ours['seconds']:.3g}",
        ", ".join(f"{who} {seconds:.3g}" for who, seconds in peers.items()),
        f"{min(peers.values()) / ours['seconds']:.3g}x" if peers else "",
        f"{row.target}x" if row.target else "",
        f"{ours['gap']:.1e}" if row.gap else "",
        f"{ours['first']:.1f}",
        f"{ours['bytes'] / 1e9:.1f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has the peers")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--only", nargs="+", help="functions, to run only their rows")
    options = parser.parse_args()
    titles = (
        "work, n x p, sdrjax (s), peers (s), speed-up, target, our gap, first call (s), peak GB"
    )
    print("|", titles.replace(",", " |"), "|\n" + "| --- " * 9 + "|")
    for row in ROWS:
        if not options.only or row.function in options.only:
            print("|", " | ".join(cells(row, options.peer_python, options.seed)), "|", flush=True)
