"""Every example in the manual runs, and its links and names exist."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastsmooth as fs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
PAGES += sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("docs/methods/*.md")])


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


pages = pytest.mark.parametrize("page", PAGES, ids=get_page_name)


def list_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(list_examples, PAGES)], ids=get_page_name)
def test_examples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    namespace = {"__name__": "__main__"}
    for example in list_examples(page):
        exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")
    assert namespace["fs"] is fs


@pages
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_reference_names_every_export():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in fs.__all__ if not re.search(rf"\b{name}\b", text)] == []
