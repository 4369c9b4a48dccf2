"""Several devices, and several processes, give the answers of one."""

import functools
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.devices import worker
from tests.helpers import ROOT

alone = functools.cache(worker.answers)


def run_workers(folder, *arguments, flags=""):
    """One process for each list of arguments, all at once; and what each saved."""
    flags = f"{os.environ['XLA_FLAGS']} {flags}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags}
    paths = [folder / f"{index}.npz" for index in range(len(arguments))]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", worker.__name__, path, *map(str, options)],
            cwd=ROOT,
            env=environment,
        )
        for path, options in zip(paths, arguments, strict=True)
    ]
    try:
        assert not any(process.wait(timeout=400) for process in processes)
    finally:
        for process in processes:
            process.kill()
    return map(np.load, paths)


def assert_as_alone(found):
    for name, expected in alone(is_sharded=False).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=2e-5, err_msg=name)


def test_four_devices_never_gather_x(tmp_path):
    (found,) = run_workers(tmp_path, [4], flags=f"--xla_dump_to={tmp_path}")
    assert_as_alone(found)
    programs = "".join(path.read_text() for path in tmp_path.glob("*after_optimizations.txt"))
    for whole, shard in [("[70,8004]", "[70,2001]"), ("[3004,6]", "[751,6]")]:
        assert shard in programs
        assert whole not in programs
    assert "[8004,70]" not in programs


def test_two_processes(tmp_path):
    # JAX's collectives listen wherever the host's name points, and cannot be told otherwise.
    if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        pytest.skip("this host's name does not resolve to 127.0.0.1")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for found in run_workers(tmp_path, [1, port, 0], [1, port, 1]):
        assert_as_alone(found)
