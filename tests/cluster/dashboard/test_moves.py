from playwright.async_api import expect

from tests.cluster.dashboard.helpers import link, region, row, shows
from tests.pure.moves.helpers import scattered, starts
from tests.support.manifests import pod
from tests.support.queues import queue, queues_yaml


async def test_a_job_in_the_way_is_named_and_its_move_is_in_its_story(world, page, visit):
    scattered(world, marks={})
    world.add(pod("large", gpus=8))
    world.advance(60)

    await visit("pods/default/large")
    await shows(page.locator("main"), "It would start if 1 job(s) were moved", "Jobs in the way")
    await shows(row(page, "not consented"), "default/small", "1 GPU", "node-0", "node-1")

    world.configure(queues_yaml(queue("default", properties={"moves": "enabled"})))
    starts(world)
    world.advance(120)

    await visit("history")
    await link(page, "small").click()
    steps = region(page, "Story").get_by_role("listitem")
    await expect(steps).to_contain_text(["node-0", "Moved for pod default/large", "node-1"])
