"""The manual's links lead somewhere, and the README lists each page."""

import re

import pytest

from support.build import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("doc/*.md"))]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links_of(page):
    targets = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page))
    return [((page.parent / name).resolve() if name else page, anchor)
            for name, _, anchor in (target.partition("#") for target in targets)]


def anchors_of(page):
    return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    assert [f"{path.name}#{anchor}" for path, anchor in links_of(page)
            if not path.exists() or (anchor and anchor not in anchors_of(path))] == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links_of(PAGES[0])}
