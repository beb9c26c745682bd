"""Chromium, for the tests of the tab and the page."""

import os
import shutil
from contextlib import contextmanager

import pytest

from tests.live.scene import PATIENCE

QUIET = "gpu quic background-networking component-update sync"
PATIENCE_MS = PATIENCE * 1000


@contextmanager
def chromium():
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("NOT TESTED IN A BROWSER: no chromium on PATH")
    api.expect.set_options(timeout=PATIENCE_MS)
    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in QUIET.split())]
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser
        browser.close()


def out_of_sight(part):
    """The texts of the table cells that are cut, or that one would have to scroll sideways to."""
    return part.locator("th, td").evaluate_all(
        """cells => cells.filter(cell => cell.scrollWidth > cell.clientWidth + 1
            || cell.getBoundingClientRect().right > innerWidth).map(cell => cell.innerText)"""
    )


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)
