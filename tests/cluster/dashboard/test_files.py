"""What needs only the dashboard's own files."""

import pytest
from aiohttp import web
from playwright.async_api import expect

from reconciler.sandbox.process import LOOPBACK, free_port
from reconciler.web.dashboard.routes import dashboard_routes
from reconciler.web.server import listening


@pytest.fixture
async def url():
    app, port = web.Application(), free_port()
    app.add_routes(dashboard_routes())
    async with listening(app, LOOPBACK, port):
        yield f"http://{LOOPBACK}:{port}/"


async def test_the_page_allows_only_its_own_scripts_and_is_revalidated(page, url):
    headers = (await page.goto(url)).headers
    policy = headers["content-security-policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "style-src 'self'"} <= set(policy)

    assert (await page.request.get(url, headers={"If-None-Match": headers["etag"]})).status == 304
    assert (await page.request.get(url, headers={"If-None-Match": '"older"'})).status == 200


async def test_the_theme_follows_the_system_until_one_is_chosen(page, url):
    root = page.locator("html")
    light, dark = "rgb(245, 246, 248)", "rgb(15, 19, 25)"
    await page.goto(url)
    await expect(root).to_have_css("background-color", light)
    await page.emulate_media(color_scheme="dark")
    await expect(root).to_have_css("background-color", dark)

    await page.get_by_label("Theme").select_option("Light")
    await page.reload()
    await expect(root).to_have_css("background-color", light)


async def test_quantities_read_as_people_write_them(page, url):
    cases = [
        ("quantity", ["cpu", 1], "0.001"),
        ("quantity", ["cpu", 1_280_500], "1,280.5"),
        ("quantity", ["memory", 0], "0"),
        ("quantity", ["memory", 1408 * 2**20], "1.38 GiB"),
        ("quantity", ["memory", 1023 * 2**20], "1,023 MiB"),
        ("quantity", ["hugepages-2Mi", 2**40], "1 TiB"),
        ("amounts", [{"pods": 1, "nvidia.com/gpu": 2, "cpu": 500}], "0.5 CPU · 2 GPU"),
        ("amounts", [{"ephemeral-storage": 2**30}], "1 GiB ephemeral-storage"),
        ("amounts", [{"nvidia.com/gpu": 3, "nvidia.com/gpu@H100": 2}], "1 GPU · 2 H100 GPU"),
        ("hours", ["cpu", 1500 * 3600], "1.5 CPU-hours"),
        ("hours", ["memory", 2**41 * 3600], "2,048 GiB-hours"),
        ("percent", [1, 5000], "<1%"),
        ("percent", [4999, 5000], "99%"),
        ("duration", [0.2], "0 s"),
        ("duration", [3725], "1 h 2 min"),
        ("relative", [190, 100], "in 1 min 30 s"),
    ]
    await page.goto(url)
    texts = await page.evaluate(
        """async cases => {
            const format = await import("./static/lib/format.js");
            return cases.map(([name, values]) => format[name](...values));
        }""",
        [list(case) for case in cases],
    )
    assert [text.replace("\xa0", " ") for text in texts] == [wanted for _, _, wanted in cases]
