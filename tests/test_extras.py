"""matplotlib and scikit-learn are needed only by those who use them."""

import subprocess
import sys

import pytest

from tests.helpers import ROOT

LOADS_NEITHER = """
import sys, sdrjax
assert not {"matplotlib", "sklearn"} & set(sys.modules)
"""
NAMES_WHAT_IS_MISSING = """
for extra, package in ("plot", "matplotlib"), ("sklearn", "scikit-learn"):
    try:
        getattr(sdrjax, extra)
    except ModuleNotFoundError as error:
        assert f"pip install {package}" in str(error) and f".[{extra}]" in str(error)
    else:
        sys.exit(f"sdrjax.{extra} was imported")
"""


def test_the_extras_are_loaded_only_on_use():
    hide = 'sys.modules["matplotlib"] = sys.modules["sklearn"] = None'
    script = LOADS_NEITHER + hide + NAMES_WHAT_IS_MISSING
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.exhaustive
def test_the_wheel_alone_fits_and_names_what_is_missing(tmp_path):
    python = tmp_path / "env" / "bin" / "python"
    fit = 'assert sdrjax.screen([[1, 0], [2, 0], [3, 0]], [1, 2, 4]).table()["variable"] == ["x0"]'
    for command in (
        [sys.executable, "-m", "venv", "env"],
        [python, "-m", "pip", "install", "-q", ROOT],
        [python, "-c", LOADS_NEITHER + fit + NAMES_WHAT_IS_MISSING],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
