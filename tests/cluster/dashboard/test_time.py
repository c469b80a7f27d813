import pytest

from tests.cluster.dashboard.helpers import link, region, row, shows
from tests.support.manifests import gang_job, job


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
    await shows(region(page, "Expected"), "long-0")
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
