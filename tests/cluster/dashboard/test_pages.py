import re

from playwright.async_api import expect

from tests.cluster.dashboard.helpers import (
    QUEUES,
    link,
    queue_config,
    queue_row,
    region,
    row,
    shows,
)
from tests.support.manifests import APP_ID, gang, node, pod, task_group

MARKUP = "<img src=x onerror=alert(1)><b>&amp; #1? 100%"


async def test_an_operator_gets_from_a_full_queue_to_the_reason_in_two_clicks(page, cluster):
    await cluster.add_nodes(2, cpu=8)
    await cluster.create(queue_config(cluster))
    scheduler = await cluster.start_scheduler()
    ml = {"queue": "root.ml.vision"}
    await cluster.create(pod("first", app="first", cpu="4500m", memory="1536Mi", **ml))
    await cluster.until_running("first")
    groups = task_group("driver", 1), task_group("executors", 2, cpu=2)
    await cluster.create(
        pod("second", app="second", cpu=2, **ml),
        pod("driver", app="spark", annotations=gang(*groups), labels={"team": "data"}),
    )
    await page.goto(scheduler.url)

    await shows(
        queue_row(page, "ml"), "4.5 of 6 max", "2 guaranteed", "2.5 borrowed", "1.5 GiB of 16 GiB"
    )
    await shows(row(page, "vision"), "4.5 of 6 parent's max")
    await link(row(page, "vision"), "2 CPU").click()
    await expect(page.locator("a.name")).to_have_text(["second"])
    await link(page, "second").click()
    limit = row(region(page, "Why second waits"), "queue root.ml")
    await expect(limit.get_by_role("cell")).to_have_text(
        ["queue root.ml", "CPU", "6", "4.5", "0", "2", "0.5"]
    )

    await page.go_back()
    await expect(link(page, "second")).to_be_focused()
    await link(page, "Jobs").first.click()
    await page.get_by_label("Kind").select_option("Gangs only")
    await expect(page.locator("a.name")).to_have_text(["spark"])
    await page.reload()
    await expect(page.get_by_label("Kind")).to_have_value("true")
    await link(page, "spark").click()
    await shows(region(page, "Gang"), "1 bound", "2 kept by a placeholder")
    slots = page.get_by_role("group", name="Slots of executors").get_by_role("link")
    await expect(slots).to_have_count(2)
    await page.get_by_label("Tags of driver").click()
    await expect(page.locator("details[open]")).to_contain_text("kubernetes.io/label/teamdata")

    await page.goto(f"{scheduler.url}/#/jobs?offset=2")
    await expect(page.locator("a.name")).to_have_count(1)
    await shows(page.locator(".pager"), "3 of 3")
    await page.get_by_role("button", name="Previous").click()
    await expect(page.locator("a.name")).to_have_count(3)

    await page.goto(f"{scheduler.url}/#/queues/root.ml")
    await shows(row(region(page, "Resources"), "CPU"), "4.5 of 6 max")
    await expect(page.locator("a.name")).to_have_count(2)


async def test_the_heat_map_shows_use_reservations_and_cordons(page, cluster):
    await cluster.create(node("gpu-1", gpus=4), node("cpu-1"), node("cpu-2", unschedulable=True))
    scheduler = await cluster.start_scheduler(reservation_delay_seconds=0.1)
    await cluster.create(pod("theirs", cpu=2, gpus=3, node="gpu-1", schedulerName="other"))
    workers = gang(task_group("workers", 2, gpus=2))
    await cluster.create(
        *(pod(f"big-{index}", app="big", gpus=2, annotations=workers) for index in range(2))
    )
    await page.goto(f"{scheduler.url}/#/nodes")

    await expect(link(page, "cpu-2: 0 of 8 (0%), cordoned")).to_be_visible()
    await page.get_by_role("button", name="GPU").click()
    await expect(link(page, "cpu-1: no GPU")).to_be_visible()
    await link(page, "gpu-1: 3 of 4 (75%), 4 reserved").click()
    await shows(row(page, "/theirs"), "another scheduler's", "2 CPU · 3 GPU")
    await link(region(page, "Reserved here"), f"{cluster.namespace}/big").click()
    await shows(region(page, "Gang"), "2 waiting")
    await link(page, "big-1").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("big-1")
    await shows(region(page, "Why it waits"), "0 of 2", "Fit on 3 nodes")


async def test_markup_in_annotations_and_in_a_refused_config_stays_text(page, cluster):
    await cluster.add_nodes(1)
    config = await cluster.create(queue_config(cluster))
    scheduler = await cluster.start_scheduler()
    # A label cannot hold markup, but an id or a queue may also be given as an annotation.
    await cluster.create(
        pod("odd", annotations={APP_ID: MARKUP}),
        pod("lost", app="lost", annotations={"yunikorn.apache.org/queue": MARKUP}),
    )
    faulty = QUEUES.replace("name: vision", f"name: '{MARKUP}'")
    await cluster.patch(config, {"data": {"queues.yaml": faulty}})
    parsed = page.locator("main img, main b")

    await page.goto(f"{scheduler.url}/#/applications")
    await page.get_by_role("searchbox").fill(MARKUP)
    await expect(page.locator("a.name")).to_have_text([MARKUP])
    await link(page, MARKUP).click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    await expect(page).to_have_title(f"{MARKUP} · gang-reconciler")
    await expect(parsed).to_have_count(0)

    await page.goto(f"{scheduler.url}/#/applications/{cluster.namespace}/lost")
    await shows(page.locator("main"), "Application rejected", "<img src=x")
    await expect(parsed).to_have_count(0)

    await link(page, "See its errors").click()
    await expect(region(page, "Refused").locator("mark")).to_have_text(re.compile("- name: '<img"))
    await shows(region(page, "In force"), "name: vision")
    await expect(parsed).to_have_count(0)
