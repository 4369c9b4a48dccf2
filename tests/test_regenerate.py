import importlib

import pytest

from tests.helpers import ROOT

PAGE = (
    "Before.\n\n| a | b |\n| --- | --- |\n| 1 | 2 |\n| 3 | 4 |\n\n| a |\n| --- |\n| 5 |\n\nAfter.\n"
)
PRINTED = "a remark\n\n| a | b |\n| --- | --- |\n| 7 | 8 |\n"


@pytest.fixture
def place(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    return importlib.import_module("regenerate").place


def test_a_table_replaces_only_its_namesake(place, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    assert place(PRINTED, [page], write=False) == 1
    assert page.read_text() == PAGE
    place(PRINTED, [page], write=True)
    assert page.read_text() == PAGE.replace("| 1 | 2 |\n| 3 | 4 |", "| 7 | 8 |")


@pytest.mark.parametrize(
    ("text", "printed", "message"),
    [("", PRINTED, "has 0 tables"), (2 * PAGE, PRINTED, "has 2 tables"), (PAGE, "", "No table")],
)
def test_a_table_needs_exactly_one_place(place, tmp_path, text, printed, message):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(ValueError, match=message):
        place(printed, [tmp_path / "page.md"], write=True)
