"""Chromium, launched without background network requests."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Page, sync_playwright

CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
READY_SELECTOR = "main[aria-busy=false]"


@contextmanager
def open_browser_page(width: int = 1280, height: int = 720) -> Iterator[Page]:
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS.split())
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(120_000)
        yield page


def press_keys(page: Page, *keys: str) -> None:
    for key in keys:
        page.wait_for_selector(READY_SELECTOR)
        page.keyboard.press(key)
    page.wait_for_selector(READY_SELECTOR)
