"""Work and queues in states that are easily shown as better than they are."""

from playwright.async_api import expect

from reconciler.state.journal import Journal
from tests.cluster.dashboard.helpers import link, queue_row, region, row, shows
from tests.support.manifests import GPU, TASK_GROUPS, gang, gang_job, job, pod, task_group
from tests.support.queues import queue, queues_yaml, submitted_by

BROKEN = {TASK_GROUPS: "[{"}


async def test_an_applications_state_is_that_of_its_present_run(world, site, page, visit):
    world.add_nodes(1, cpu=16)
    groups = task_group("driver", 1), task_group("executors", 4)
    world.add(gang_job("a", 2), gang_job("b", 2), gang_job("mixed", 2), job("leaving", 1))
    world.add(pod("driver", app="spark", annotations=gang(*groups)))
    world.add(dropped := gang_job("dropped", 2, cpu=99))
    world.advance(10)
    world.finish("a-0", "a-1", "b-0", "b-1", "driver")
    world.advance(100)
    world.delete(dropped, *world.pods("dropped"))
    world.delete("leaving-0", stop_seconds=30)
    faulty = gang(member_of="workers") | BROKEN
    world.add(
        gang_job("broken-rerun", 2, app="a", annotations=BROKEN),
        gang_job("waiting-rerun", 2, app="b", cpu=16),
        pod("service", app="service", restartPolicy="Always", annotations=faulty),
        pod("late", app="mixed", annotations=faulty),
        pod("typo", app="mixed", annotations=gang(member_of="wrokers")),
    )
    world.advance(10)
    main = page.locator("main")

    await visit("applications")
    await shows(row(page, "dropped"), "Cancelled")
    await shows(row(page, "leaving"), "1 terminating")
    listed = await row(page, "waiting-rerun").locator(".clamped").inner_text()
    await link(page, "waiting-rerun").click()
    await shows(region(page, "Why it waits"), listed)

    world.restart()
    site.replica = world.engine.replica
    site.replica.ready, site.replica.lease_holder = True, lambda: site.replica.identity
    site.journal = Journal(site.replica, lambda: world.now)
    for each in world.cache.pods.values():
        world.cache.on_pod(None, each, world.cache.apps.of_pod[each.uid])
    world.settle()

    await visit("applications?state=Rejected")
    await expect(page.locator("a.name")).to_have_text(["service", "broken-rerun"])
    await link(page, "broken-rerun").click()
    await shows(main, TASK_GROUPS, "an earlier run")
    await expect(region(page, "Gang")).to_have_count(0)
    await visit("applications/default/b")
    await shows(main, "Waiting", "Submitted10 s ago")
    await visit("applications/default/spark")
    await shows(main, "Completed", "time unknown", "4 not kept")
    await visit("applications/default/mixed")
    await shows(main, "late: It was rejected", "'wrokers', but the groups are workers")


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
    world.configure(queues_yaml(queue("ml", max={f"{GPU}@H100": 4})))
    for model, gpus in {"H100": 8, "A100": 2}.items():
        world.add_nodes(1, gpus=gpus, labels={"nvidia.com/gpu.product": model})
    world.add(pod("train", gpus=3, queue="root.ml"))
    world.advance(1)

    await visit("queues")
    await shows(queue_row(page, "ml"), "H100: 3 of 4 max")
    await link(page, "root").click()
    await shows(row(region(page, "Resources"), "H100 GPU"), "3 of 8")
