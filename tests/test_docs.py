"""Every example in a docstring, the README and the manual runs as shown."""

import doctest
import importlib
import pkgutil
import re
from functools import partial

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import sdrjax
from tests.helpers import ROOT

README, PAGES = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
in_manual = partial(pytest.param, marks=pytest.mark.manual)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.mark.parametrize(
    "module", [found.name for found in pkgutil.walk_packages(sdrjax.__path__, "sdrjax.")]
)
def test_docstring_examples(module):
    names = {"sdrjax": sdrjax, "jax": jax, "np": np}
    assert not doctest.testmod(
        importlib.import_module(module), globs=names, optionflags=FLAGS
    ).failed


def test_every_public_function_has_an_example():
    for module in (sdrjax, sdrjax.metrics, sdrjax.simulate, sdrjax.plot, sdrjax.sklearn):
        for name in module.__all__:
            member = getattr(module, name)
            is_result = isinstance(member, type) and module is not sdrjax.sklearn
            assert is_result or not callable(member) or ">>>" in member.__doc__


@pytest.mark.parametrize("page", [README, *map(in_manual, PAGES)], ids=lambda page: page.name)
def test_pages(page, tmp_path, request):
    """The figures that a page's examples draw are the images that it shows, in order."""
    text = page.read_text(encoding="utf-8")
    examples = doctest.DocTestParser().get_doctest(text.replace("```", ""), {}, page.name, None, 0)
    assert not doctest.DocTestRunner(optionflags=FLAGS).run(examples).failed
    if "sdrjax.plot." in "".join(example.source for example in examples.examples):
        folder = page.parent / "figures" if request.config.getoption("redraw") else tmp_path
        images = re.findall(r"\]\(figures/(\S+)\)", text)
        for number, image in zip(plt.get_fignums(), images, strict=True):
            plt.figure(number).savefig(folder / image, dpi=100)


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", README.read_text(encoding="utf-8"))
    assert {*listed, "index.md"} == {page.name for page in PAGES}
