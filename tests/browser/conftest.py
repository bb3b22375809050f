"""A real Chromium on the running portal."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import need
from tests.support.web import chromium


@pytest.fixture(scope="package")
def browser():
    need(chromium.find_chromium(), "Install Chromium, or set CHROMIUM, to run the browser tests.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        launched = chromium.launch(playwright)
        yield launched
        launched.close()


@pytest.fixture
def sign_in(browser, demo):
    """Opens a page as one of the demo's users. A script error or a CSP violation fails the test."""
    contexts, errors = [], []

    def note_violation(line):
        # One with no address comes from axe, which is injected and styles its own probes.
        if "Content Security" in line.text and line.location["url"]:
            errors.append(line.text)

    def open_page(who, **options):
        contexts.append(browser.new_context(**{"base_url": demo["url"]} | options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", note_violation)
        page.goto("/")
        page.get_by_label("Username").fill(who)
        page.get_by_label("Password").fill(demo["users"][who]["password"])
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("button", name="Sign out").wait_for()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
