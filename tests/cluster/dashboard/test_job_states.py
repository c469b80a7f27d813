"""Each state of a job, under the real Job controller."""

from playwright.async_api import expect

from reconciler.kube.kinds import JOBS
from reconciler.sandbox.objects import labels_of, name_of
from reconciler.simulation.store import merged
from tests.cluster.dashboard.helpers import link, region, shows
from tests.support.commands import reconciler
from tests.support.leases import free_lease
from tests.support.manifests import job, pod
from tests.support.operators import GANG
from tests.support.queues import configs, queue, queues_yaml

INDEXED = {"completionMode": "Indexed"}
# By name: its state, and the true conditions of its Job.
EXPECTED = {
    "runs": ("Running", set()),
    "waits": ("Waiting", set()),
    "preempted": ("Waiting", set()),
    "held": ("Held", set()),
    "born-suspended": ("Suspended", {"Suspended"}),
    "paused": ("Suspended", {"Suspended"}),
    "done": ("Completed", {"Complete"}),
    "by-policy": ("Completed", {"Complete"}),
    "crashed": ("Failed", {"Failed"}),
    "by-index": ("Failed", {"Failed"}),
    "hung": ("TimedOut", {"Failed"}),
    "late": ("TimedOut", {"Failed"}),
}


def batch(name, size=1, spec=None, **fields):
    fields = {"app": None, "cpu": "10m", **fields}
    return merged(job(name, size, **fields), {"spec": spec or {}})


def members(cluster, name):
    own = (each for each in cluster.running() if labels_of(each).get("job-name") == name)
    return sorted(own, key=name_of)


def conditions(cluster):
    def true(status):
        found = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
        return found & {"Suspended", "Complete", "Failed"}

    return {name_of(each): true(each["status"]) for each in cluster.all(JOBS)}


async def bring_about_each_state(cluster):
    await cluster.create(
        batch("runs"),
        batch("waits", cpu=99),
        batch("preempted", 2, gpus=1, annotations=GANG),
        batch("held", annotations={"gang-reconciler/hold": "true"}),
        batch("born-suspended", spec={"suspend": True}),
        paused := batch("paused"),
        batch("done", run_seconds=0.1),
        batch("by-policy", 2, INDEXED | {"successPolicy": {"rules": [{"succeededCount": 1}]}}),
        batch("crashed"),
        batch("by-index", 2, INDEXED | {"backoffLimitPerIndex": 0}, backoff_limit=9),
        batch("hung", annotations={"gang-reconciler/time-limit": "2s"}, backoff_limit=6),
        batch("late", spec={"activeDeadlineSeconds": 2}),
        deleted := batch("deleted"),
    )
    sizes = {"preempted": 2, "by-policy": 2, "by-index": 2, "paused": 1, "crashed": 1, "deleted": 1}
    await cluster.until(lambda: all(len(members(cluster, n)) == size for n, size in sizes.items()))
    await cluster.patch(paused, {"spec": {"suspend": True}})
    await cluster.finish(members(cluster, "by-policy")[0], members(cluster, "by-index")[1])
    for name in ("crashed", "by-index"):
        await cluster.finish(members(cluster, name)[0], phase="Failed")
    await cluster.kubectl("delete", "job", name_of(deleted), "--wait=false")
    await cluster.create(pod("urgent", cpu="10m", gpus=2, queue="owner"))
    await cluster.until_running("urgent")
    await cluster.until(lambda: conditions(cluster) == {n: e[1] for n, e in EXPECTED.items()})


async def test_each_state_reads_the_same_in_the_browser_the_command_and_the_job(page, cluster):
    tree = queue("default"), queue("owner", guaranteed={"nvidia.com/gpu": 2})
    promptly = {"properties": {"preemption.delay": "100ms"}}
    await cluster.create(configs(cluster, queues_yaml(*tree, root=promptly)))
    await cluster.add_nodes(1, gpus=2)
    leader = await cluster.start_scheduler(preemption_retry_seconds=0.5)
    await bring_about_each_state(cluster)
    states = {name: state for name, (state, _) in EXPECTED.items()} | {"urgent": "Running"}

    async def compare(scheduler, expected):
        await page.goto(f"{scheduler.url}/#/jobs")
        await expect(page.locator("a.name")).to_have_count(len(expected))
        for name, state in expected.items():
            badge = page.get_by_role("row").filter(has=link(page, name)).locator(".badge")
            await expect(badge).to_have_text(state.replace("TimedOut", "Timed out"))
        listed = await reconciler("jobs", "-A", "--state", "all", "--url", scheduler.url)
        assert {row["NAME"]: row["STATE"] for row in listed.rows} == expected
        assert conditions(cluster) == {name: own for name, (_, own) in EXPECTED.items()}

        await link(page, "hung").click()
        await shows(page.locator("main"), "It has reached its time limit of 2s")
        await page.go_back()
        await link(page, "preempted").click()
        await shows(page.locator("main"), "Requeued", "It made way for urgent")
        await shows(region(page, "History"), "Started", "Preempted")

    await compare(leader, states | {"deleted": "Cancelled"})
    leader.kill()
    await free_lease(cluster)
    await compare(await cluster.start_scheduler(), states)
