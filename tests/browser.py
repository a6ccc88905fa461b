"""A real browser: the Chromium on the PATH, driven by Playwright."""

import shutil

import pytest

QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


def launch(playwright):
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("no Chromium on the PATH")
    return playwright.chromium.launch(executable_path=path, args=QUIET.split())


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, launch(playwright) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that fails its test on any script error. `page.asked` lists every address that it requested."""
    with browser.new_page(viewport={"width": 1360, "height": 800}) as page:
        errors, page.asked = [], []
        page.set_default_timeout(60_000)
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors
