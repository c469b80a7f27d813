import pytest
from playwright.async_api import expect

from reconciler.state.replica import ConfigVerdict
from tests.cluster.dashboard.helpers import link, region, row, shows
from tests.support.calendars import calendar, window
from tests.support.manifests import gang_job, job
from tests.support.queues import queue, queues_yaml


def limit(text):
    return {"annotations": {"gang-reconciler/time-limit": text}}


async def edges(bar):
    box = await bar.first.bounding_box()
    return box["x"], box["x"] + box["width"]


async def test_the_timeline_shows_backfill_and_leads_to_the_start_times(world, site, page, visit):
    world.add_nodes(3, gpus=8)
    world.add(gang_job("first", 2, gpus=8, **limit("2h")))
    world.advance(60)
    world.add(gang_job("large", 3, gpus=8, timeout=86400, **limit("1h")))
    world.advance(60)
    world.add(job("short", 1, gpus=4, **limit("30m")), job("long", 1, gpus=4, **limit("5h")))
    world.advance(60)

    await visit("timeline")
    await shows(region(page, "Running"), "backfilled ahead of large", "waited for")
    await shows(region(page, "Reserved"), "expected to start in 1 h 57 min", "at the latest")
    await shows(region(page, "Expected"), "long")
    _, short_ends = await edges(page.locator(".track .info"))
    _, first_ends = await edges(page.locator(".track .good"))
    large_starts, _ = await edges(page.locator(".track .held"))
    assert short_ends < large_starts == pytest.approx(first_ends, abs=3)

    await link(region(page, "Reserved"), "large").click()
    why = region(page, "Why it waits")
    await shows(why, "Expected startin 1 h 57 min", "Starts byin 1 h 57 min")
    await shows(row(why, "default/first-0"), "in 1 h 57 min")

    await visit("pods/default/long-0")
    await shows(why, "Expected startin 2 h 5", "No promise: ")

    site.replica.leading = None
    await visit("timeline")
    await shows(page.locator("main"), "No leader answered")


async def test_waiting_work_comes_first_with_every_start_under_an_axis_that_stays(
    world, site, page, visit
):
    for number in range(5):
        zone = {"zone": f"z{number}"}
        world.add_nodes(1, gpus=8, labels=zone)
        world.add(job(f"now-{number}", 1, gpus=8, nodeSelector=zone, **limit(f"{number + 1}h")))
        world.advance(5)
        world.add(job(f"next-{number}", 1, gpus=8, nodeSelector=zone, **limit("1h")))
    world.add(*(job(f"small-{number}", 1) for number in range(12)))
    world.advance(120)
    site.replica.config = ConfigVerdict(vanished=("yunikorn-configs",))  # for a banner

    await visit("timeline")
    await expect(page.locator(".timeline h3")).to_have_text(["Reserved", "Running"])
    await expect(page.locator(".lane:not(.axis)").first.locator(".guide.start")).to_have_count(5)
    await page.locator(".lane").last.scroll_into_view_if_needed()
    banner = await page.get_by_role("status").bounding_box()
    axis = await page.locator(".axis").bounding_box()
    assert 0 < banner["height"] == pytest.approx(axis["y"], abs=1)

    await page.get_by_role("searchbox").fill("small-11")
    await expect(page.locator(".lane .name a")).to_have_text(["small-11"])


async def test_a_window_is_a_band_that_waiting_work_starts_after(world, site, page, visit):
    world.add_nodes(2, gpus=8)
    world.add(job("endless", 1, gpus=1))
    world.advance(5)
    firmware = window("firmware", world.now + 3600, 3600)
    paper = window("paper", world.now + 30 * 86400, 3600, queues=["nlp"], every=7 * 86400)
    world.configure(queues_yaml(queue("default"), queue("nlp")), **calendar(firmware, paper))
    world.add(job("long", 1, gpus=8, **limit("5h")))
    world.advance(60)

    await visit("timeline")

    await shows(
        region(page, "Calendar"),
        "maintenance, opens in 59 min for 1 h · in its way: endless",
        "booked for root.nlp",
    )
    lane = page.locator(".lane").filter(has=link(page, "long"))
    opens, closes = await edges(lane.locator(".band"))
    starts, _ = await edges(lane.locator(".span:is(.held, .warn)"))
    assert opens + 100 < starts == pytest.approx(closes, abs=3)
