"""The manual holds together, and its reference is that of this code."""

import re

import pytest
from manual.chart import CHART, rates_chart
from manual.pages import DOCS, PAGES, README, ROOT, anchor, blocks_of, code_spans_of, prose_of
from manual.reference import reference_pages

from pybatchd.common.classad.functions.registry import FORMS

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# test_examples.py says how each is checked.
LANGUAGES = {
    "submit",
    "dag",
    "config",
    "classad",
    "sh",
    "bat",
    "console",
    "python",
    "yaml",
    "text",
    "mermaid",
}


def links_of(page):
    return re.findall(r"\]\(([^)\s]+)\)", prose_of(page))


def leads_somewhere(page, link):
    name, _, fragment = link.partition("#")
    target = page.parent / name if name else page
    if not (fragment and target.exists()):
        return target.exists()
    return fragment in map(anchor, re.findall(r"^#+ (.+)$", prose_of(target), re.MULTILINE))


@pytest.mark.parametrize(("name", "text"), reference_pages().items(), ids=list(reference_pages()))
def test_the_reference_is_current(name, text):
    written = (DOCS / "reference" / name).read_text(encoding="utf-8")
    assert written == text, "Run `python packaging/dev.py reference`."


def test_the_chart_shows_the_figures_of_its_table():
    assert CHART.read_text(encoding="utf-8") == rates_chart(), "Run `python packaging/dev.py reference`."


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    local = [link for link in links_of(page) if "://" not in link]
    assert [link for link in local if not leads_somewhere(page, link)] == []


@each_page
def test_every_path_into_the_checkout_exists(page):
    folders = "client|common|config|daemons|docs|packaging|tests"
    paths = [span for span in code_spans_of(page) if re.fullmatch(rf"({folders})/[\w/.-]*", span)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


@each_page
def test_every_example_names_its_language(page):
    assert [str(block) for block in blocks_of(page) if block.language not in LANGUAGES] == []
    assert not re.search(r"\n\n {4}\S", prose_of(page)), "Fence this block, so that it is checked."


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_of(README)}
    assert set(PAGES) - linked == {README}


def test_every_page_that_the_code_names_exists():
    folders = ("client", "common", "daemons", "packaging", "tests")
    texts = (path.read_text(encoding="utf-8") for folder in folders for path in (ROOT / folder).rglob("*.py"))
    names = {name for text in texts for name in re.findall(r"docs/[\w/-]+\.md", text)}
    assert [name for name in names if not (ROOT / name).exists()] == []


def test_every_classad_function_is_listed():
    assert set(FORMS) - {span.lower() for span in code_spans_of(DOCS / "classads.md")} == set()
