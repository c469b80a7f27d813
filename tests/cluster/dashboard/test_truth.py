"""Work and queues in states that are easily shown as better than they are."""

from playwright.async_api import expect

from tests.cluster.dashboard.helpers import link, queue_row, region, row, shows
from tests.support import job_controllers as c
from tests.support.manifests import GPU, TASK_GROUPS, gang, gang_job, job, pod, task_group
from tests.support.operators import GANG
from tests.support.queues import queue, queues_yaml, submitted_by

BROKEN = {TASK_GROUPS: "[{"}


async def test_a_job_is_shown_with_what_is_wrong_with_it(world, site, page, visit):
    world.add_nodes(1, cpu=16)
    groups = task_group("driver", 1), task_group("executors", 4)
    world.add(job("leaving", 1))
    world.add(pod("driver", app="spark", annotations=gang(*groups)))
    world.add(dropped := gang_job("dropped", 2, cpu=99))
    crashed = c.Job.of(world, "crashed", 2, marks=GANG)
    world.advance(10)
    world.finish("driver")
    world.finish(crashed.pods()[0], phase="Failed")
    world.advance(100)
    world.delete(dropped, *world.pods("dropped"))
    world.delete("leaving-0", stop_seconds=30)
    faulty = gang(member_of="workers") | BROKEN
    world.add(
        gang_job("too-large", 2, cpu=17),
        pod("service", app="service", restartPolicy="Always", annotations=faulty),
        pod("late", app="spark-2", annotations=gang(*groups)),
        pod("typo", app="spark-2", annotations=gang(member_of="wrokers")),
    )
    world.advance(10)
    main = page.locator("main")

    await visit("jobs")
    await shows(row(page, "dropped"), "Cancelled")
    await shows(row(page, "leaving"), "1 terminating")
    listed = await row(page, "too-large").locator(".clamped").inner_text()
    await link(page, "too-large").click()
    await shows(region(page, "Why it waits"), listed)
    await expect(region(page, "Reserved for it")).to_have_count(0)

    await visit("jobs/default/service")
    await shows(main, "Application rejected", TASK_GROUPS)
    await expect(region(page, "Gang")).to_have_count(0)
    await visit("jobs/default/crashed")
    await shows(region(page, "Gang"), "1 failed", "1 deleted")
    await expect(main).not_to_contain_text("starts whole")
    await visit("jobs/default/spark")
    await shows(main, "Completed", "4 not kept")
    await visit("jobs/default/spark-2")
    await shows(main, "'wrokers', but the groups are")


async def test_a_queue_that_starts_nothing_does_not_look_free(world, site, page, visit):
    anas = [{"users": ["ana"], "maxresources": {"vcore": 1}}]
    stopped = (
        queue("pods", max={"pods": 1}),
        queue("apps", maxapplications=1),
        queue("parent", queue("child"), max=1),
        queue("users", limits=anas),
        queue("paused", queue("below"), properties={"state": "held"}),
    )
    world.configure(queues_yaml(*stopped, queue("old")))
    world.add_nodes(1)
    for name in ("pods", "apps", "parent.child", "users", "old"):
        world.add(pod(name, app=name, queue=f"root.{name}", annotations=submitted_by("ana")))
    world.advance(1)
    world.configure(queues_yaml(*stopped))
    world.advance(1)

    await visit("queues")

    for name, text in {
        "pods": "At a limit: Pods 1 of 1",
        "apps": "At a limit: Applications 1 of 1",
        "child": "CPU 1 of 1 for queue root.parent",
        "users": "CPU 1 of 1 for user ana",
        "below": "held",
        "old": "draining",
    }.items():
        await shows(queue_row(page, name), text)


async def test_a_model_is_shown_against_its_own_limit_and_its_own_nodes(world, site, page, visit):
    order = {"application.sort.policy": "responsive"}
    world.configure(queues_yaml(queue("ml", max={f"{GPU}@H100": 3}, properties=order)))
    for model, gpus in {"H100": 8, "A100": 2}.items():
        world.add_nodes(1, gpus=gpus, labels={"nvidia.com/gpu.product": model})
    world.add(pod("train", gpus=3, queue="root.ml"))
    world.advance(1)

    await visit("queues")
    await shows(queue_row(page, "ml"), "H100: 3 of 3 max", "At a limit: H100 GPU 3 of 3", "1 job")
    await expect(queue_row(page, "ml").locator(".meter.warn")).to_have_count(1)
    await link(page, "root").click()
    await shows(row(region(page, "Resources"), "H100 GPU"), "3 of 8")
    await visit("queues/root.ml")
    await shows(region(page, "Policy"), "Orderresponsive")
