"""Headless Chromium for tests. It is the system's own, so Playwright downloads nothing."""

import os
import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-pings",
    "--no-proxy-server",
    # The switches above still leave Chromium a few calls home. None can be made without an address.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]


@contextmanager
def browser_page(**options):
    """A blank page that reaches only files and loopback. `options` are those of Playwright's `new_page`."""
    executable = _chromium()
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=executable, args=_LOOPBACK_ONLY)) as browser,
    ):
        yield browser.new_page(**{"viewport": {"width": 1400, "height": 900}} | options)


def scrolling_sideways(page):
    """The beginning of the text of each element that is wider inside than it is shown, the page included."""
    return page.evaluate(
        """[document.documentElement, ...document.querySelectorAll("div, pre, section")]
            .filter(element => element.scrollWidth > element.clientWidth)
            .map(element => element.innerText.slice(0, 80))"""
    )


def _chromium():
    if chosen := os.environ.get("CHROMIUM"):
        return shutil.which(chosen) or pytest.fail(f"CHROMIUM is {chosen}, which is not a program.")
    if found := next(filter(None, map(shutil.which, _NAMES)), None):
        return found
    reason = "There is no Chromium or Chrome on PATH. Install one, or set CHROMIUM to its path."
    # A skip in CI would pass unseen for good.
    return pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)
