"""Headless Chromium, for the tests of pages."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

HOSTILE = '</script><img src=x onerror="document.title=1"><!-- $data & \u2028'
expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    if not (path := os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@contextmanager
def watched(browser, is_own, **options):
    """A page, which must log no error of its own and ask only for addresses that pass `is_own`."""
    problems = []
    with browser.new_context(reduced_motion="reduce", **options) as context:
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: "responded with a status" in message.text or problems.append(message.text))
        page.on("request", lambda request: is_own(request.url) or problems.append(request.url))
        yield page
    assert not problems
