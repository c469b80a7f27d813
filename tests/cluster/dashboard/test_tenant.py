"""The pages, as someone sees them who may list pods in one namespace."""

import pytest
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from reconciler.web.app import web_app
from reconciler.web.metrics import Metrics
from tests.cluster.dashboard.helpers import shows
from tests.support.tenants import SECRET, THEIRS, ask_for_identities, share_a_cluster

HIDDEN = "another namespace's work"
PAGES = {
    "jobs": ("You see the work in default", "wide"),
    "jobs/default/wide": (HIDDEN,),
    "timeline": ("brief", "Other namespaces, running: 2 jobs"),
    "nodes/node-0": ("Other namespaces: ", HIDDEN),
    "queues/root.shared": ("wide",),
    "usage": ("shared",),
}


@pytest.fixture
async def address(site, world, monkeypatch):
    ask_for_identities(site, world, monkeypatch)
    share_a_cluster(world)
    async with TestServer(web_app(site, Metrics(site), reviews=None)) as server:
        yield server.make_url("/")


async def test_a_link_signs_a_tenant_in_and_no_page_names_hidden_work(page, address):
    await page.goto(f"{address}#token=ana")
    await shows(page.locator("#freshness"), "ana")
    assert "token" not in page.url

    body = page.locator("body")
    for path, texts in PAGES.items():
        await page.goto(f"{address}#/{path}")
        await shows(body, *texts)
        text = await body.inner_text()
        assert [each for each in (SECRET, "null", "undefined") if each in text] == [], path

    await page.goto(f"{address}#/pods/{THEIRS}/any")
    await shows(page.get_by_role("alert"), f"ana may not list pods in namespace {THEIRS}")
    await expect(page.get_by_label("Token")).to_have_count(0)
