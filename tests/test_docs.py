"""The manual is true: its examples run, its links lead somewhere, and it leaves nothing out."""

import re

import pytest

from raven_kernel import Raven
from support.examples import PAGES, ROOT, Reader, blocks, installs_something

QUICK = [page for page in PAGES if blocks(page) and not installs_something(page)]


@pytest.mark.parametrize("page", QUICK, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, endpoint, monkeypatch):
    """Pages that install something are run by tests/real."""
    Reader(tmp_path, endpoint, monkeypatch).read(page)


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\((docs/[\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    assert {ROOT / each for each in listed} == set(PAGES[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_every_setting_is_documented():
    settings = Raven().settings
    keys = [*type(settings).model_fields, *type(settings.limits).model_fields]
    page = (ROOT / "docs/settings.md").read_text()
    assert [key for key in keys if not re.search(rf"`\[*{key}\b", page)] == []


def test_a_tool_a_hook_a_setting_and_a_test_take_twenty_lines():
    page = blocks(ROOT / "docs/tutorial.md")
    source = "".join(block.text for block in page if block.title.endswith("signer.py"))
    assert all(part in source for part in ("@tool", "after_send", "Settings", "def test_"))
    assert len(source.splitlines()) <= 20
