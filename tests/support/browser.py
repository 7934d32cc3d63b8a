"""A real Chromium, for the dashboard's tests."""

import shutil

import pytest

from support.waiting import PATIENCE_S
from support.web import QUIET


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET.split())


@pytest.fixture
def page(browser):
    """No script may fail, break the security policy, or ask another host."""
    faults = []
    own = ("http://127.0.0.1:", "https://127.0.0.1:", "blob:http://127.0.0.1:")
    with browser.new_context(viewport={"width": 1200, "height": 600}) as context:
        context.set_default_timeout(1000 * PATIENCE_S)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
        page.on("request", lambda each: each.url.startswith(own) or faults.append(each.url))
        yield page
    assert faults == []


def see(page, text):
    page.get_by_text(text).first.wait_for()
