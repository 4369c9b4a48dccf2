"""Time simulation studies and plain calls on the device that JAX finds: `make device`.

Each cell is a process. As many compile at once as there are cores, and they are then timed one at
a time. The same replicates are fitted on the CPU, to check that the device gives its results.
"""

import argparse
import json
import os
import subprocess
import sys
from itertools import batched
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))
from quick import IS_QUICK, draws
from tables import header, row

WORKER = Path(__file__).with_name("accelerator_worker.py")
# The workload, n, p and the number of replicates.
STUDIES = [
    ("lasso", 200, 1000, 1024),
    ("lasso_path", 200, 1000, 256),
    ("sparse_sdr", 200, 1000, 1024),
    ("sparse_cca", 500, 600, 1024),
    ("treelets", 200, 1000, 1024),
    ("sdr", 400, 20, 1024),
    ("convex_sdr", 200, 1000, 256),
]
PLAIN_CALLS = [
    *(study[:3] for study in STUDIES),
    ("sparse_sdr", 2000, 50_000),
    ("stability_selection", 200, 1000),
    ("cca_test", 500, 600),
    ("treelet_bootstrap", 200, 500),
]
# The baseline and the CPU fit one replicate at a time, so they get this fraction of them.
BASELINE_DIVISOR, CPU_DIVISOR = 64, 4


def list_jobs(options):
    """By key, each job's arguments and the environment variables that select its package."""
    variables = {"device": {}, "cpu": {"JAX_PLATFORMS": "cpu"}}
    if options.baseline:
        variables["baseline"] = {"PYTHONPATH": str(options.baseline)}
    jobs = {}
    for variant, environment in variables.items():
        for name, n, p, count in options.studies:
            count //= {"device": 1, "baseline": BASELINE_DIVISOR, "cpu": CPU_DIVISOR}[variant]
            job = {"name": name, "n": n, "p": p, "n_replicates": draws(count)}
            jobs[f"vmap {name} {n} {p} {variant}"] = job, environment
        for name, n, p in options.plain_calls if variant != "cpu" else []:
            jobs[f"plain {name} {n} {p} {variant}"] = {"name": name, "n": n, "p": p}, environment
    return jobs


def start_worker(job, environment, seed):
    # Without preallocation, a waiting worker holds almost none of the device's memory.
    environment = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false", **environment}
    command = [sys.executable, WORKER, json.dumps({**job, "seed": seed})]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def run_jobs(jobs, seed):
    """Yield each job's key and result."""
    for keys in batched(jobs, os.cpu_count(), strict=False):
        workers = {key: start_worker(*jobs[key], seed) for key in keys}
        for worker in workers.values():
            worker.stdout.readline()
        for key, worker in workers.items():
            output, _ = worker.communicate("\n")
            if worker.returncode:
                raise subprocess.CalledProcessError(worker.returncode, worker.args)
            yield key, json.loads(output)


def format_times(results, key):
    """Milliseconds for one fit, the baseline's, their ratio, and both first calls in seconds."""
    ours, baseline = results[f"{key} device"], results.get(f"{key} baseline")
    milliseconds = [
        np.format_float_positional(1e3 * result["seconds"], 3, fractional=False, trim="-")
        for result in filter(None, [ours, baseline])
    ]
    if baseline is None:
        return *milliseconds, "-", "-", f"{ours['first']:.0f}", "-"
    ratio = baseline["seconds"] / ours["seconds"]
    return *milliseconds, f"{ratio:.1f}", f"{ours['first']:.0f}", f"{baseline['first']:.0f}"


def format_agreement(device, cpu):
    """On the CPU's replicates: both mean scores, their standard error, and both largest gaps."""
    count = len(cpu["score"])
    scores, gaps = (np.array([device[name][:count], cpu[name]]) for name in ("score", "gap"))
    return (
        count,
        *(f"{mean:.4f}" for mean in scores.mean(1)),
        f"{scores[1].std(ddof=1) / count**0.5:.4f}",
        f"{np.mean(np.abs(scores[0] - scores[1]) < 1e-3):.0%}",
        "-" if np.isnan(gaps).all() else ", ".join(f"{gap:.1e}" for gap in gaps.max(1)),
        f"{np.count_nonzero(device['status'][:count])}, {np.count_nonzero(cpu['status'])}",
    )


def print_tables(results, options):
    print("Device:", *{results[key]["device"] for key in results if key.endswith(" device")})
    times = "ms per fit", "baseline", "speed-up"
    header("under `vmap`", "n x p", "replicates", *times, "compilation (s)", "baseline")
    for name, n, p, count in options.studies:
        row(f"`{name}`", f"{n} x {p}", draws(count), *format_times(results, f"vmap {name} {n} {p}"))
    header("a plain call", "n x p", *times, "first call (s)", "baseline")
    for name, n, p in options.plain_calls:
        row(f"`{name}`", f"{n} x {p}", *format_times(results, f"plain {name} {n} {p}"))
    scores = "device's score", "CPU's score", "standard error", "within 0.001"
    header("device and CPU", "replicates", *scores, "largest gaps", "not `OK`")
    for name, n, p, _ in options.studies:
        pair = (results[f"vmap {name} {n} {p} {variant}"] for variant in ("device", "cpu"))
        row(f"`{name}`", *format_agreement(*pair))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--baseline", type=Path, help="a directory with another copy of sdrjax")
    parser.add_argument("--results", type=Path, help="a file that lets an interrupted run resume")
    parser.add_argument("--only", nargs="+", help="the names of the workloads to run")
    options = parser.parse_args()
    only = ["sdr"] if IS_QUICK else options.only
    options.studies, options.plain_calls = (
        [case for case in table if not only or case[0] in only] for table in (STUDIES, PLAIN_CALLS)
    )
    can_resume = options.results and options.results.exists()
    results = json.loads(options.results.read_text()) if can_resume else {}
    jobs = {key: job for key, job in list_jobs(options).items() if key not in results}
    for key, result in run_jobs(jobs, options.seed):
        results[key] = result
        if options.results:
            options.results.write_text(json.dumps(results))
    print_tables(results, options)


if __name__ == "__main__":
    main()
