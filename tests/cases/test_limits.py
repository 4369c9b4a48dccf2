"""A p x p or n x n method refuses a size past its limit, before it allocates."""

import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

# Each call, with X(n, p) and y(n) for data, and the limit that its error must name.
LIMITS = {
    "sdr(X(5002, 5001), y(5002))": "5,000",
    "choose_dimension(X(5002, 5001), y(5002))": "5,000",
    "shrinkage_sir(X(1002, 1001), y(1002))": "1,000",
    "cise(X(502, 501), y(502))": "500",
    "c3(X(2100, 2001), y(2100))": "2,000",
    "convex_sdr(X(9, 10**6), y(9), max_variables=10**6)": "500",
    "rifle(X(9, 10**6), y(9), max_variables=10**6)": "500",
    "adaptive_sir(X(9, 10**6), y(9), start='convex', max_variables=10**6)": "500",
    "trace_pursuit(X(9, 10**6), y(9), max_variables=10**6)": "500",
    "sequential_sdr(X(600, 600), y(600), block_size=501)": "500",
    "cca(X(5001, 5001), y(5001), ridge=1)": "5,000",
    "moments(X(9, 10**6), y(9))": "134,217,728",
    "stream_moments([(X(9, 10**6), y(9))])": "134,217,728",
    "screen(X(10**6, 2), X(10**6, 2))": "50,000",
    "sequential_sdr(X(10**6, 2), X(10**6, 2))": "50,000",
    "sdr(X(10**6, 2), X(10**6, 2), kernel='mddm')": "50,000",
    "treelets(X(9, 10**6))": "30,000",
    "best_basis(X(9, 10**6), n_components=2)": "30,000",
    "treelet_regression(X(9, 10**6), y(9))": "30,000",
    "treelet_bootstrap(X(9, 10**6))": "10,000",
    "treelet_covariance(X(9, 10**6))": "15,000",
    "threshold_covariance(X(9, 10**6))": "15,000",
    "treelets_from_covariance(np.broadcast_to(1.0, (10**5, 10**5)))": "30,000",
    "sparse_pca(X(9, 10**6), n_components=1, method='fantope')": "500",
}
SCRIPT = """
import resource, sys
import jax, numpy as np
from sdrjax import *

X = lambda n, p: np.broadcast_to(np.arange(n, dtype=np.float32)[:, None], (n, p))
y = np.arange
jax.jit(lambda a: -a)(1).block_until_ready()
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**29,) * 2)
for call in sys.argv[1:]:
    try:
        print(type(eval(call)))
    except (ValueError, MemoryError) as error:
        print(repr(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_each_limit_is_documented_and_refused_within_half_a_gigabyte():
    command = [sys.executable, "-c", SCRIPT, *LIMITS]
    answers = subprocess.check_output(command, text=True, cwd=ROOT).splitlines()
    manual = (ROOT / "docs" / "input.md").read_text(encoding="utf-8")
    for (call, limit), answer in zip(LIMITS.items(), answers, strict=True):
        assert re.match(rf"ValueError\(.* {limit}\b", answer), (call, answer)
        assert re.search(rf"\|.*`{call.split('(')[0]}`.*\|.*\b{limit}\b", manual), call
