from playwright.async_api import expect

from tests.cluster.dashboard.helpers import link, region, row, shows
from tests.pure.jobs.helpers import intrude, shared_cluster, started
from tests.support import job_controllers as c
from tests.support.manifests import pod
from tests.support.queues import submitted_by


async def test_a_deleted_job_is_found_and_its_story_told(world, site, page, visit):
    shared_cluster(world, nodes=2)
    marks = c.GANG | submitted_by("<b>ana")
    work = started(world, c.Job.of(world, "train", 2, marks=marks, run_seconds=300), 2)
    world.advance(99)
    intrude(world, "urgent", run_seconds=120)
    world.until(lambda: work.outcome)
    work.delete()
    world.add(pod("wide", cpu=5))
    world.advance(30)

    await visit("history")
    await shows(row(page, "train"), "Completed", "<b>ana", "2 CPU", "2 min", "6 min 40 s")
    await shows(row(page, "wide"), "Waiting", "5 CPU", "Unschedulable")
    await page.get_by_label("State").select_option("Completed")
    await expect(row(page, "wide")).to_have_count(0)

    await link(page, "train").click()
    steps = region(page, "Story").get_by_role("listitem")
    await expect(steps).to_contain_text(
        ["<b>ana", "1 min 40 s with 2 pods", "Requeued", "Unschedulable", "node-1", "Completed"]
    )
    await link(page, "default/urgent-0").click()
    await shows(page.locator("main"), "1 job", "root.owner")
