import contextlib
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=20_000)


@pytest.fixture(scope="session")
def browser():
    """The system's Chromium, or $CHROMIUM. Playwright downloads none of its own."""
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "chromium is not installed"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def is_fault(line):
    """The browser also logs each refused request, which some tests ask for."""
    return line.type == "error" and "status of 4" not in line.text


@pytest.fixture
def visit(browser):
    """Opens a server's page. A script error or a breach of the page's policy fails the test."""
    faults = []
    with contextlib.closing(browser.new_page(viewport={"width": 1400, "height": 900})) as page:
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: is_fault(line) and faults.append(line.text))

        def open_page(server, model=""):
            page.goto(f"{server.url}/#model={model}")
            return page

        yield open_page
    assert not faults
