import os
import shutil

import pytest
from aiohttp.test_utils import TestServer
from playwright.async_api import async_playwright, expect

from reconciler.settings import Settings
from reconciler.state.journal import Journal
from reconciler.web.app import web_app
from reconciler.web.metrics import Metrics
from reconciler.web.site import Site
from tests.support.world import World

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


@pytest.fixture
def world():
    """For what a page makes of its data, which takes no control plane."""
    return World()


@pytest.fixture
def site(world):
    replica = world.engine.replica
    replica.ready, replica.lease_holder = True, lambda: replica.identity
    journal, config_maps = Journal(replica, lambda: world.now), world.engine.config.config_maps
    return Site(replica, journal, Settings(), config_maps, lambda: world.now)


@pytest.fixture
async def visit(site, page):
    """Open a page of the world's dashboard, with what is true now."""
    async with TestServer(web_app(site, Metrics(site), reviews=None)) as server:

        async def visit(path):
            await page.goto("about:blank")
            await page.goto(f"{server.make_url('/')}#/{path}")
            await expect(page.locator("main > :not(.loading)").first).to_be_visible()

        yield visit
