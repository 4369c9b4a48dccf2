"""Running each row of a table in a process of its own."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import jax
from worker import timed

sys.path.append(str(Path(__file__).parents[1]))
from quick import cases
from tables import header, row


def time_ours(call, repeats):
    return timed(lambda: jax.block_until_ready(call()), repeats)


def main(tables, description):
    """``tables`` maps a function that gives a row's cells to its titles and its rows' arguments."""
    names = {work.__name__: work for work in tables}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--only", nargs="+", choices=names, default=list(names))
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        jax.devices()
        row(*names[options.job[0]](*options.job[1:]))
        sys.exit()
    for name in options.only:
        titles, jobs = tables[names[name]]
        header(*titles.split(", "))
        for job in cases(jobs):
            command = [sys.executable, sys.argv[0], "--job", json.dumps([name, *job, options.seed])]
            subprocess.run(command, check=True)
