# Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms.
"""The manual's links, and the names of its pages elsewhere, lead somewhere."""

import re

import pytest
from helpers import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SOURCE_FOLDERS = [
    ".github",
    "buildlib",
    "docs/man",
    "examples",
    "python",
    "src",
    "test",
]


def anchors_of(page):
    """GitHub keeps a heading's letters, digits and hyphens."""
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.is_file() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_relative_link_resolves(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())

    assert [link for link in links if not resolves(page, link)] == []


def test_each_page_that_a_source_names_exists():
    named = {
        name
        for folder in SOURCE_FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
        for name in re.findall(r"docs/[\w/-]+\.md", path.read_text(errors="replace"))
    }

    assert "docs/serving.md" in named
    assert {name for name in named if not (ROOT / name).is_file()} == set()


def test_the_readme_leads_to_each_page():
    readme = (ROOT / "README.md").read_text()
    names = {str(page.relative_to(ROOT)) for page in PAGES} - {"README.md"}

    assert {name for name in names if f"({name})" not in readme} == set()
