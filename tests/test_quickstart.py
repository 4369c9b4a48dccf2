import os
import subprocess
import sys

from tests.helpers import ROOT

CHECKS = """
from experiments.quickstart import main

fit, score = main()
chosen = {name for name, used in zip(fit.names.variables, fit.support, strict=True) if used}
assert {"bmi", "s5"} <= chosen
assert len(chosen) < 30
assert score > 0.3
"""


def test_the_demo_finds_the_known_predictors_among_the_noise():
    as_users_run_it = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    command = [sys.executable, "-c", CHECKS]
    assert "bmi" in subprocess.check_output(command, cwd=ROOT, env=as_users_run_it, text=True)
