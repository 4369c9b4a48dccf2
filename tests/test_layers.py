"""A package imports only from the layers above its own, which the manual lists."""

import ast
import re

from tests.helpers import ROOT


def layers():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = text.split("## Layers")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


def imported(path):
    """The first two parts of every dotted name that a file imports."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}".split(".")[:2] for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (f"{alias.name}.__init__".split(".")[:2] for alias in node.names)


def test_imports_follow_the_layers():
    rows, faults, n_crossings = layers(), [], 0
    for path in (ROOT / "sdrjax").rglob("*.py"):
        own = path.relative_to(ROOT / "sdrjax").parts[0].removesuffix(".py")
        assert own in rows, f"docs/architecture.md has no layer for {own}"
        for top, other in imported(path):
            assert top != "scipy", f"{path} imports SciPy"
            if top == "sdrjax" and other != own:
                n_crossings += 1
                faults += [(path, other)] * (rows[other] >= rows[own])
    assert n_crossings
    assert faults == []
