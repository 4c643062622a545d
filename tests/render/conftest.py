import shutil

import pytest
from box import need
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser(shared):
    need("chromium")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), env=shared.env
        )
        yield chromium
        chromium.close()


@pytest.fixture
def visit(shared, browser):
    contexts, trouble = [], []

    def opened(name="index.html", site=shared.path / "site", **settings):
        contexts.append(browser.new_context(offline=True, **settings))
        page = contexts[-1].new_page()
        page.on("request", lambda asked: asked.url.startswith("file:") or trouble.append(asked.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.goto(f"{site.as_uri()}/{name}")
        return page

    yield opened
    for context in contexts:
        context.close()
    assert trouble == []
