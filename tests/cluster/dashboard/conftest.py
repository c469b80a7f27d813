import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 30_000


@pytest.fixture(scope="session")
async def browser():
    names = [os.environ["CHROMIUM"]] if "CHROMIUM" in os.environ else ["chromium", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(
            f"Chromium is not on PATH (tried {names}). Install it, or set CHROMIUM to its path."
        )
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    """A tab. A script error or a breach of the Content-Security-Policy fails the test."""
    faults = []

    def note(message):
        # Chromium also logs each 401 and 404, which the page is meant to deal with.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    async with await browser.new_context(viewport={"width": 1280, "height": 600}) as context:
        context.on("console", note)
        context.on("weberror", lambda fault: faults.append(fault.error.stack))
        yield await context.new_page()
    assert faults == []
