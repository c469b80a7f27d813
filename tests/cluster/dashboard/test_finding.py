"""Large and awkward clusters, on virtual time."""

import re

from playwright.async_api import expect

from tests.cluster.dashboard.helpers import link, queue_row, region, shows
from tests.support.manifests import GPU, config_map, gang_job, job, node, pod, taint
from tests.support.queues import queue, queues_yaml

RACK, MODEL = "cloud.google.com/gce-topology-subblock", "nvidia.com/gpu.product"
POOL = "gke-prod-ml-a100-pool-5f3c9d1e-"


async def test_among_200_queues_the_troubled_come_first(world, page, visit):
    teams = [queue(f"team-{index}", max={GPU: 1}) for index in range(200)]
    world.configure(queues_yaml(queue("org", *teams)), **{"reconciler.pauseBinding": "false"})
    odd = {"ephemeral-storage": "1Gi", "hugepages-2Mi": "2Mi"}
    world.add_nodes(1, gpus=8, resources=odd)
    world.add(job("full", 2, gpus=1, queue="root.org.team-150"))
    world.add(pod("odd", resources=odd, queue="root.org.team-7"))
    world.advance(5)
    names = page.locator(".branch > a")

    await visit("queues")
    await expect(names.nth(2)).to_have_text("team-150")
    await shows(queue_row(page, "team-150"), "1 of 1 max", "At a limit: GPU 1 of 1")
    await link(page, "team-90").scroll_into_view_if_needed()
    await expect(page.get_by_role("columnheader", name="GPU")).to_be_in_viewport()

    await page.get_by_role("button", name="Next").click()
    await expect(names.nth(2)).to_have_text("team-97")
    await expect(names.nth(1)).to_have_text("org")
    await expect(names.first).to_be_in_viewport()

    await page.get_by_role("button", name="Queues under root", exact=True).click()
    await expect(names).to_have_text(["root"])
    await page.get_by_role("button", name="Queues under root", exact=True).click()

    await page.get_by_label("Show").select_option("At a limit")
    await expect(names).to_have_text(["root", "org", "team-150"])
    await page.get_by_label("Show").select_option("All queues")
    await page.get_by_role("searchbox").press_sequentially("m-199")
    await expect(names).to_have_text(["root", "org", "team-199"])
    await page.get_by_role("button", name="Queues under root.org").click()
    await expect(names).to_have_text(["root", "org"])
    await page.go_back()
    await page.go_back()
    await expect(names).to_have_text(["root", "org", "team-150"])


async def test_work_is_found_by_its_name_its_size_and_its_fate(world, page, visit):
    world.add_nodes(1, cpu=80)
    world.add(job("large", 1, cpu=50, app=None))
    world.advance(5)
    world.add(*(job(f"sweep-{index}", 1, app=None) for index in range(24)))
    world.add(gang_job("training", 3, cpu=3))
    world.advance(5)
    world.finish("sweep-13-0", phase="Failed")
    failed = {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}
    world.patch(job("sweep-13", 1), failed)
    world.advance(5)
    main, names = page.locator("main"), page.locator("a.name")

    await visit("queues/root.default")
    await expect(names.first).to_have_text("large")

    await visit("jobs?state=Asleep")
    await shows(main, "state must be one of")
    await page.get_by_label("State").select_option("Failed")
    await link(page, "sweep-13").click()
    await shows(main, "Pod sweep-13-0 failed", "Pods (1)")
    await link(page, "sweep-13-0").click()
    await shows(region(page, "Tags"), "podNamesweep-13-0")

    await visit("applications/default/training")
    await expect(page.locator(".title .badge")).to_have_text("Waiting")
    await shows(region(page, "Why it waits"), "2 of 3 slots", "one member on its own")

    await visit("jobs/default/none")
    await expect(link(page, "Go to the jobs")).to_be_visible()


async def test_the_heat_map_shows_usable_room_by_rack_and_model(world, page, visit):
    taints = {
        0: [taint("node.kubernetes.io/not-ready")],
        1: [taint("team", "ml")],
        2: [taint(GPU, "present")],
    }
    for index in range(4):
        labels = {RACK: f"rack-{index // 2}", MODEL: "H100" if index else "A100"}
        world.add(node(f"{POOL}{index}", gpus=8, labels=labels, taints=taints.get(index, [])))
    world.add(node("plain"), pod("small", gpus=1, node=f"{POOL}3"), pod("big", gpus=8))
    world.advance(5)
    cells = page.locator(".cell strong")

    await visit(f"nodes?resource={GPU}")
    assert await cells.evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")
    await page.get_by_label("Group").select_option("By rack")
    await shows(region(page, "rack-0"), "8 free to use, 8 of that on tainted", "not ready")
    await shows(region(page, "rack-1"), "1 of 16", "8 free to use")
    await shows(region(page, "Without the label"), "plain")
    await page.get_by_label("Group").select_option("By model")
    await shows(region(page, "H100"), "3 nodes")
    await page.get_by_label("Group").select_option("By model and rack")
    await expect(page.locator(".domains h3")).to_have_text(
        ["A100 · rack-0", "H100 · rack-0", "H100 · rack-1", "Without the label"]
    )
    await shows(region(page, "H100 · rack-1"), "2 nodes", "8 free to use")

    await page.get_by_role("link", name=f"{POOL}0").click()
    await shows(page.locator("main"), "not ready", "node.kubernetes.io/not-ready:NoSchedule")
    await link(page.locator(".trail"), "Nodes").click()
    await page.get_by_label("Show").select_option("With room")
    await expect(cells).to_have_text([f"{POOL}1", f"{POOL}2"])


async def test_a_fault_far_down_a_refused_config_is_one_click_away(world, page, visit):
    text = queues_yaml(*(queue(f"team-{index}") for index in range(800)))
    world.configure(text, **{"reconciler.pauseBinding": "true"})
    world.settle()
    faulty = text.replace("name: team-710", 'name: "team-710')
    world.patch(config_map("yunikorn-configs", {}), {"data": {"queues.yaml": faulty}})
    world.settle()

    await visit("config")
    await shows(page.get_by_role("status"), "Scheduling is paused")
    await page.get_by_role("button", name=re.compile("Go to line")).click()

    await expect(page.locator("mark")).to_have_text(re.compile('name: "team-710'))
    await expect(page.locator("mark")).to_be_in_viewport()


async def test_no_page_scrolls_sideways_on_a_phone(world, page, visit):
    world.add(node(f"{POOL}0", gpus=8))
    world.add(gang_job("runs", 2, gpus=3), gang_job("waits", 2, gpus=2))
    world.advance(5)
    await page.set_viewport_size({"width": 320, "height": 600})
    too_wide = """[...document.querySelectorAll("html, .scroller")]
        .some(each => each.scrollWidth > each.clientWidth)"""

    for path in (
        *("queues", "queues/root.default", "jobs", "jobs/default/waits"),
        *("pods/default/waits-0", "nodes", f"nodes/{POOL}0", "config", "timeline", "usage"),
    ):
        await visit(path)
        await expect(page.get_by_role("heading", level=1)).to_be_visible()
        assert not await page.evaluate(too_wide), path
