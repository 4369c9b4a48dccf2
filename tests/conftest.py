import contextlib
import gc
import os
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

import sdrjax

# Nearly all of the suite's time is compilation, which these flags cut by a third. XLA reads them at
# the first computation. The demo's test runs without them, as users do.
FLAGS = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", FLAGS)
# The workers inherit this. With a worker on every core, LAPACK's spare threads only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Tracing makes millions of small objects, and records a traceback for each operation.
gc.set_threshold(200_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)

# Many tests compile the same programs, in different processes and under different wrappers.
jax.config.update("jax_compilation_cache_dir", str(Path(__file__).parents[1] / ".cache" / "jax"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


plt.switch_backend("agg")


def pytest_addoption(parser):
    parser.addoption("--redraw", action="store_true", help="save the manual's figures in docs/")
    parser.addoption("--schedule", help="override the device's schedule, as use_schedule does")


@pytest.fixture(autouse=True)
def _apply_schedule_option(pytestconfig):
    name = pytestconfig.getoption("schedule")
    with sdrjax.use_schedule(name) if name else contextlib.nullcontext():
        yield


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def _stay_below_the_memory_map_limit():
    """XLA maps memory for every CPU kernel, and Linux aborts a process at 65,530 maps."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run the tests that share compiled programs, by subject or by file and estimator, together."""
    for item in items:
        options = item.callspec.params if hasattr(item, "callspec") else {}
        estimator = options.get("estimator", options.get("fit", options.get("page", "")))
        group = options.get("subject", f"{item.path.stem}-{estimator}").removesuffix("_Y")
        item.add_marker(pytest.mark.xdist_group(group))
