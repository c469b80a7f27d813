import re
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from playwright.async_api import expect

from reconciler.sandbox.process import LOOPBACK, free_port
from reconciler.web.server import listening
from tests.cluster.dashboard.helpers import link, region, row, shows, tab_to
from tests.support.manifests import gang_job, pod, pods

PROXY_PATH = "/api/v1/namespaces/batch/services/scheduler:9080/proxy/"


@asynccontextmanager
async def under_a_path(url):
    """Like the API server's proxy, which refuses to reach the sandbox's loopback addresses."""

    async def forward(request):
        headers = {key: value for key, value in request.headers.items() if key != "Authorization"}
        target = f"{url}/{request.raw_path.removeprefix(PROXY_PATH)}"
        async with aiohttp.request("GET", target, headers=headers) as reply:
            body = await reply.read()
            return web.Response(status=reply.status, body=body, content_type=reply.content_type)

    app, port = web.Application(), free_port()
    app.router.add_get(PROXY_PATH + "{rest:.*}", forward)
    async with listening(app, LOOPBACK, port):
        yield f"http://{LOOPBACK}:{port}{PROXY_PATH}"


async def test_the_page_says_when_it_is_empty_lost_or_stale_and_recovers(page, cluster):
    scheduler = await cluster.start_scheduler(lease_seconds=3)
    main = page.locator("main")
    for path, text in {
        "": "The cluster has no nodes",
        "jobs": "No jobs yet",
        "jobs?search=x": "No job matches",
        "jobs/some/100%": "Not found",
        "nowhere": "no such page",
        "nodes": "No nodes",
    }.items():
        await page.goto(f"{scheduler.url}/#/{path}")
        await shows(main, text)

    scheduler.kill()
    await shows(page.get_by_role("status"), "cannot be reached", "how things stood")
    await shows(main, "No nodes")
    await link(page, "Jobs").click()
    await shows(page.get_by_role("alert"), "could not be loaded")

    await cluster.start_scheduler(lease_seconds=3, http_port=scheduler.settings["http_port"])
    await shows(main, "No jobs yet")
    await shows(page.get_by_role("banner"), "Live")


async def test_the_keyboard_does_everything_and_a_refresh_disturbs_nothing(page, cluster):
    await cluster.add_nodes(12, cpu=32)
    scheduler = await cluster.start_scheduler()
    await cluster.create(*pods("web", 20, app="web"))
    keys = page.keyboard
    await page.goto(scheduler.url)

    await expect(link(page, cluster.namespace)).to_be_visible()
    await tab_to(page, page.get_by_role("button", name="Queues under root"))
    await keys.press("Enter")
    await expect(link(page, cluster.namespace)).to_be_hidden()

    await page.goto(f"{scheduler.url}/#/nodes")
    await tab_to(page, page.get_by_role("link", name="node-0:"))
    for key, name in ("ArrowRight", "node-1:"), ("End", "node-11:"), ("ArrowLeft", "node-10:"):
        await keys.press(key)
        await expect(page.get_by_role("link", name=name)).to_be_focused()
    await keys.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text("node-10")

    await tab_to(page, link(page.get_by_role("navigation"), "Jobs"))
    await keys.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
    await expect(link(page, "web")).to_be_visible()
    await keys.press("/")
    await keys.type("web")
    await expect(page).to_have_url(re.compile(r"#/jobs\?search=web$"))
    await tab_to(page, link(page, "web"))
    await keys.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_contain_text("web")

    last = page.locator("summary").last
    await tab_to(page, last)
    await keys.press("Enter")
    focused = page.locator("details[open] summary:focus")
    name, scrolled = await focused.get_attribute("aria-label"), await page.evaluate("scrollY")
    assert scrolled > 0
    await cluster.finish("web-3")
    await shows(row(page, "web-3"), "succeeded")
    await expect(focused).to_have_attribute("aria-label", name)
    assert await page.evaluate("scrollY") == scrolled

    await page.evaluate("location.hash = '#/config'")
    await shows(page.locator("main"), "In force")
    await page.go_back()
    await expect(last).to_be_visible()
    assert await page.evaluate("scrollY") > 0


async def test_behind_a_proxy_a_token_is_asked_for_and_kept_for_the_tab_only(page, cluster):
    await cluster.create(pod("secret-project", app="secret-project"))
    scheduler = await cluster.start_scheduler(require_token=True, wait=False)
    await scheduler.until_ready()
    powerless = await cluster.kubectl("create", "token", "default")

    async def enter(token):
        await page.get_by_label("Token").fill(token)
        await page.keyboard.press("Enter")

    async with under_a_path(scheduler.url) as url:
        await page.goto(f"{url}#/applications")
        await expect(page.get_by_label("Token")).to_be_focused()
        await enter("x" * 9000)
        await shows(page.get_by_role("alert"), "does not accept this token")
        await enter(powerless)
        await shows(page.get_by_role("alert"), f"{cluster.namespace}:default")
        await enter(f" Bearer {cluster.plane.admin_token} ")
        await expect(link(page, "secret-project")).to_be_visible()
        await page.reload()
        await expect(link(page, "secret-project")).to_be_visible()

        other_tab = await page.context.new_page()
        await other_tab.goto(url)
        await expect(other_tab.get_by_label("Token")).to_be_visible()

        await page.get_by_role("button", name="Forget token").click()
        await expect(page.get_by_label("Token")).to_be_visible()


async def test_a_pods_page_and_a_jobs_fate_outlast_a_failover(page, cluster):
    await cluster.add_nodes(1)
    leader = await cluster.start_scheduler(lease_seconds=3)
    standby = await cluster.start_scheduler(lease_seconds=3)
    await cluster.create(pod("big", cpu=64), manifest := gang_job("paused", 2, cpu=64))
    main = page.locator("main")
    await page.goto(f"{standby.url}/#/applications/{cluster.namespace}/paused")
    await shows(main, "2 waiting")
    await cluster.patch(manifest, {"spec": {"suspend": True}})
    await cluster.until(lambda: len(cluster.pods()) == 1)

    leader.kill()
    await page.goto(f"{standby.url}/#/pods/{cluster.namespace}/big")
    await shows(main, "No node fits", "Tags")
    await expect(page.get_by_role("alert")).to_have_count(0)

    await shows(region(page, "Why it waits"), "Fit on 1 node")
    await link(page, "Jobs").first.click()
    await shows(row(page, "paused"), "Suspended")
