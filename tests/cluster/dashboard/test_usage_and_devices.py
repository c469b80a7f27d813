import pytest

from tests.cluster.dashboard.helpers import region, shows
from tests.support.manifests import pod
from tests.support.queues import queue, queues_yaml, submitted_by

DAY = 86_400
MODEL, BLOCK = "nvidia.com/gpu.product", "cloud.google.com/gce-topology-block"


async def test_usage_is_drawn_by_team_and_day_on_one_scale(world, site, page, visit):
    world.configure(queues_yaml(queue("ml", queue("vision"), queue("speech")), queue("web")))
    world.add_nodes(2, gpus=8, labels={MODEL: "H100"})
    world.advance(DAY - world.now % DAY - 3600)
    for name, gpus in {"ml.vision": 6, "ml.speech": 2, "web": 2}.items():
        world.add(pod(name, gpus=gpus, queue=f"root.{name}", annotations=submitted_by("<b>ana")))
    world.advance(3 * 3600)

    async def heights(name):
        bars = region(page, name).locator(".days span span")
        return await bars.evaluate_all("all => all.map(each => each.offsetHeight)")

    await visit("usage")
    await shows(region(page, "root.ml"), "24 GPU-hours")
    await shows(region(page, "root.web"), "6 GPU-hours")
    _, full = ml = await heights("root.ml")
    assert [*ml, *await heights("root.web")] == pytest.approx(
        [full / 2, full, full / 8, full / 4], abs=1
    )

    await page.get_by_label("Group").select_option("By model")
    await shows(region(page, "H100"), "30 GPU-hours", "100%")
    await page.get_by_label("Group").select_option("By user")
    await page.get_by_role("button", name="CPU").click()
    await shows(region(page, "<b>ana"), "<b>ana", "9 CPU-hours")
