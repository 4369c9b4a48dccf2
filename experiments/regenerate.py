"""Run the experiments, and put their tables and figures in docs/: `make experiments`.

A printed table replaces the one in the manual that has the same header. With QUICK=1 the scripts
run small, and docs/ is left alone: that checks that they work, and that their tables have a place.
"""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from quick import IS_QUICK

ROOT = Path(__file__).parents[1]
TABLE = re.compile(r"^(\|.*\|)\n\| --- .*\n(?:\|.*\|\n)+", re.MULTILINE)
SIMULATIONS = [
    *("default", "canonical", "published", "bickel_ritov"),
    *("dimension", "theory", "factors", "accuracy", "untidy", "real_tables"),
]
SCRIPTS = {
    **{name: [f"experiments/{name}.py"] for name in SIMULATIONS},
    "pipelines": ["-m", "experiments.pipelines"],
    **{
        name: [f"experiments/benchmarks/{name}.py"]
        for name in ("run", "two_views", "scale", "unsupervised", "interfaces", "synchronizations")
    },
}
READ_DATA = "accuracy", "canonical", "factors", "untidy"
# These run their peers in environments that the Makefile sets up for the full mode.
PEERS = {"run": ".venv-peers", "two_views": ".venv-zoo"}


def output_of(name, options):
    command = [sys.executable, *SCRIPTS[name]]
    if options.data and name in READ_DATA:
        command += ["--data", options.data.resolve()]
    if name in PEERS:
        command += ["--peer-python", ROOT / PEERS[name] / "bin" / "python"]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def place(output, pages, write):
    """Replace each table of ``output`` where ``pages`` have its header, which must be once."""
    tables = list(TABLE.finditer(output))
    if not tables:
        raise ValueError(f"No table was printed:\n{output}")
    for table in tables:
        texts = {page: page.read_text(encoding="utf-8") for page in pages}
        found = [
            (page, old)
            for page in pages
            for old in TABLE.finditer(texts[page])
            if old[1] == table[1]
        ]
        if len(found) != 1:
            raise ValueError(f"The manual has {len(found)} tables with the header {table[1]}")
        [(page, old)] = found
        if write:
            text = texts[page][: old.start()] + table[0] + texts[page][old.end() :]
            page.write_text(text, encoding="utf-8")
    return len(tables)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCRIPTS)
    parser.add_argument("--data", type=Path, help="a folder of the data sets in docs/results.md")
    options = parser.parse_args()
    names = options.only or [name for name in SCRIPTS if not (IS_QUICK and name in PEERS)]
    pages = sorted((ROOT / "docs").glob("*.md"))
    # Timings are worth keeping only if each script has the machine to itself.
    with ThreadPoolExecutor(2 if IS_QUICK else 1) as pool:
        outputs = pool.map(lambda name: output_of(name, options), names)
        for name, output in zip(names, outputs, strict=True):
            print(f"{name}: {place(output, pages, write=not IS_QUICK)} tables", flush=True)
