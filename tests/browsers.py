"""Chromium for the browser tests. A test module asks for it with `pytest_plugins = ["browsers"]`.

`page` runs a test on a desktop and on a phone. It fails the test on a request that leaves this
machine, on an uncaught exception, and on a console error. `page.expect_errors(pattern, ...)`
allows the errors that a test provokes, and `page.is_phone` says which device it is.

PYTEST_DONT_REWRITE, as test modules import it before they register it as a plugin.
"""

import functools
import re
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

DEVICES = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 375, "height": 700}, "is_mobile": True, "has_touch": True},
}
LOOPBACK = ("127.0.0.1", "localhost")


# Cached, as a thread can run only one Playwright, however many modules hold these fixtures.
@functools.cache
def _chromium(config):
    playwright = sync_playwright().start()
    config.add_cleanup(playwright.stop)
    names = ("chromium", "chromium-browser", "google-chrome")
    resolving = ", ".join(["MAP * ~NOTFOUND", *(f"EXCLUDE {host}" for host in LOOPBACK)])
    browser = playwright.chromium.launch(
        executable_path=next(filter(None, map(shutil.which, names)), None),
        args=["--no-proxy-server", f"--host-resolver-rules={resolving}"],
    )
    config.add_cleanup(browser.close)
    return browser


def is_local(url):
    parts = urlsplit(url)
    return parts.scheme in ("file", "data", "blob", "about") or parts.hostname in LOOPBACK


def fits_the_screen(page):
    """Whether the page needs no sideways scrolling."""
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@pytest.fixture(scope="session")
def browser(pytestconfig):
    return _chromium(pytestconfig)


@pytest.fixture(params=DEVICES)
def page(request, pytestconfig):
    requested, errors, expected = [], [], []
    with _chromium(pytestconfig).new_context(**DEVICES[request.param]) as context:
        context.on("request", lambda sent: requested.append(sent.url))
        context.on("weberror", lambda thrown: errors.append(str(thrown.error)))
        context.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page = context.new_page()
        page.is_phone = request.param == "phone"
        page.expect_errors = lambda *patterns: expected.extend(patterns)
        yield page
    outside = [url for url in requested if not is_local(url)]
    unexpected = [text for text in errors if not any(re.search(e, text) for e in expected)]
    assert not outside, f"The page asked for {outside}"
    assert not unexpected, f"The page had the errors {unexpected}"
