import pytest
from playwright.async_api import expect

from tests.cluster.dashboard.helpers import link, region, row, shows
from tests.support import devices
from tests.support.manifests import job, node, pod
from tests.support.operators import GANG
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

    await expect(region(page, "root.ml").locator(".figures > :not(:empty)")).to_have_text(
        ["8", "16"]
    )
    await expect(page.locator(".dates > :not(:empty)")).to_have_count(14)

    world.delete("web")
    world.configure(queues_yaml(queue("ml", queue("vision"), queue("speech"))))
    world.advance(60)
    await visit("usage")
    await shows(region(page, "root.web"), "6 GPU-hours")
    await expect(page.locator(".lane a")).to_have_text(["root.ml"])

    await page.get_by_label("Group").select_option("By model")
    await shows(region(page, "H100"), "30.1 GPU-hours", "100%")
    await page.get_by_label("Group").select_option("By user")
    await page.get_by_role("button", name="CPU").click()
    await shows(region(page, "<b>ana"), "<b>ana", "9.03 CPU-hours")


async def test_a_tainted_device_is_not_shown_as_free(world, site, page, visit):
    faulty = devices.device("gpu-0", taints=[{"key": "ecc", "effect": "NoSchedule"}])
    world.add(node("a"), devices.device_class(), devices.resource_slice("a", [faulty]))
    world.settle()

    await visit("nodes/a")

    await shows(row(page, "gpu-0"), "tainted", "ecc:NoSchedule")


async def test_usage_devices_racks_and_a_gangs_spread_outlast_a_failover(
    needs_devices, page, cluster
):
    for name in "ab":
        await cluster.create(
            node(name, labels={MODEL: "H100", BLOCK: f"block-{name}"}),
            devices.resource_slice(name, devices.gpus(2)),
        )
    await cluster.create(devices.device_class(), devices.claim_template("one"))
    leader = await cluster.start_scheduler(lease_seconds=3)
    standby = await cluster.start_scheduler(lease_seconds=3)
    claims = devices.from_templates("one")
    await cluster.create(job("train", 2, cpu=5, annotations=GANG, resourceClaims=claims))
    await cluster.until(lambda: len(cluster.running()) == 2)
    main = page.locator("main")

    async def look_around():
        await page.goto(f"{standby.url}/#/nodes?by={MODEL},{BLOCK}")
        await shows(region(page, "H100 · block-a"), "5 of 8")
        await page.get_by_role("link", name="a: 5 of 8").click()
        listed = region(page, "Devices (2)")
        await shows(row(listed, "free"), "memory 80Gi")
        await row(listed, "allocated").get_by_role("link").click()
        await link(main, "train").first.click()
        await shows(region(page, "Gang"), "2 bound", f"{BLOCK}2 domains")

    await look_around()
    leader.kill()
    await look_around()
    await standby.until_leader()
    await page.goto(f"{standby.url}/#/usage")
    await shows(region(page, "In all"), "-hours")
    await expect(page.get_by_role("alert")).to_have_count(0)
