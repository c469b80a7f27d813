"""One leader, and a bad connection to the API server."""

import anyio
import pytest

from reconciler.kube import kinds
from reconciler.sandbox.objects import uid_of
from tests.support import lives
from tests.support.lives import Life
from tests.support.manifests import gang_job, node, pod
from tests.support.proxy import SPOILERS


@pytest.fixture
async def live(cluster, proxy):
    await lives.prepare(cluster)
    await cluster.start_scheduler(port=proxy.port, **lives.SETTINGS)

    async def tell(story):
        life = Life(cluster, story.replace("_", "-"))
        await getattr(life, story)()
        await life.check()

    return tell


@pytest.fixture
def stories(request, plane, chance):
    every = request.config.getoption("every_crash_point")
    known = lives.stories(plane.has_devices) + lives.JOB_STORIES
    return known if every else [chance.choice(known)]


@pytest.mark.parametrize("fault", SPOILERS)
async def test_a_gang_comes_to_the_same_end_when_writes_are_spoilt(
    proxy, live, stories, chance, fault
):
    for story in stories:
        # A rule does not see the writes that an older one takes, so this spoils about one in two.
        gaps = [chance.randint(0, 2) for _ in range(12)]
        rules = [SPOILERS[fault](proxy.on_write(1 + sum(gaps[: n + 1]))) for n in range(12)]
        await live(story)
        proxy.lift_all()
        assert rules[0].hits


@pytest.mark.parametrize("fault", ["cut", "expired", "silent"])
async def test_a_gang_comes_to_the_same_end_when_watches_break(proxy, live, stories, chance, fault):
    async def break_watches():
        while True:
            await proxy.on_write(chance.randint(1, 3)).reached(timeout=lives.PATIENCE)
            if fault == "expired":
                await proxy.expire_watches(kinds.PODS).reached()
                continue
            with proxy.silence_watches(only_open=True):
                await anyio.sleep(0.5 if fault == "silent" else 0)
                proxy.cut_watches()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(break_watches)
        for story in stories:
            await live(story)
        tasks.cancel_scope.cancel()
    assert len(proxy.seen("WATCH", "/pods$")) > 1


@pytest.mark.parametrize(
    ("kind", "story"), [(kinds.PODS, "swap"), (kinds.CLAIMS, "volumes")], ids=["pods", "claims"]
)
async def test_a_gang_comes_to_the_same_end_when_one_watch_lags(proxy, live, kind, story):
    with proxy.lag_watches(kind, 0.5):
        await live(story)


async def test_a_pod_seen_before_its_node_still_takes_its_room(cluster, proxy):
    await cluster.start_scheduler(port=proxy.port)
    with proxy.silence_watches(kinds.NODES):
        await cluster.create(node("late", cpu=2), pod("resident", node="late"))
        await cluster.create(pod("large", cpu=2), pod("small"))
        await cluster.until(lambda: cluster.why_pending("small"))

    await cluster.until_running("small")
    assert not cluster.node_of("large")


async def test_a_namesake_pod_found_by_a_relist_frees_the_room_of_the_old_one(cluster, proxy):
    await cluster.add_nodes(1, cpu=4)
    await cluster.start_scheduler(port=proxy.port)
    await cluster.create(pod("w-0", cpu=4))
    await cluster.until_running("w-0")

    with proxy.silence_watches(kinds.PODS, only_open=True):
        await cluster.delete("w-0", grace_seconds=0)
        await cluster.create(pod("w-0", cpu=1), pod("other", cpu=3))
        await proxy.expire_watches(kinds.PODS).reached()

    await cluster.until_running("w-0", "other")


async def test_a_late_binding_cannot_touch_a_namesake(cluster, proxy):
    await cluster.add_nodes(1, cpu=4)
    await cluster.start_scheduler(port=proxy.port)
    with proxy.on("POST", "/binding$").hold() as late:
        await cluster.create(pod("w-0", cpu=4))
        binding = await late.reached()
        await cluster.delete("w-0")
        await cluster.create(pod("w-0", cpu=5))

    assert await cluster.until(lambda: binding.status) == 409
    await cluster.until(lambda: "Insufficient cpu" in cluster.why_pending("w-0"))


async def test_a_late_delete_cannot_touch_a_namesake(cluster, proxy):
    await lives.prepare(cluster)
    await cluster.start_scheduler(port=proxy.port, **lives.SETTINGS)
    life = Life(cluster, "spark")
    await life.wait_for_executors()
    with proxy.on("DELETE", "/pods/").hold() as late:
        await cluster.finish(f"{life.namespace}/driver")
        delete = await late.reached()
        name = delete.path.rpartition("/")[2]
        await cluster.delete(f"{life.namespace}/{name}", grace_seconds=0)
        namesake = await cluster.create(pod(name, namespace=life.namespace))

    assert await cluster.until(lambda: delete.status) == 409
    await cluster.until_running(namesake)
    assert uid_of(cluster.pod(namesake)) == uid_of(namesake)


async def test_a_namesake_node_found_by_a_relist_is_judged_by_its_own_size(cluster, proxy):
    old = await cluster.create(node("worker", cpu=2))
    await cluster.start_scheduler(port=proxy.port)
    await cluster.create(gang_job("training", members=2, cpu=2))
    await cluster.until(lambda: any(map(cluster.why_pending, cluster.pods("training"))))

    with proxy.silence_watches(kinds.NODES, only_open=True):
        await cluster.delete(old)
        await cluster.create(node("worker", cpu=4))
        await proxy.expire_watches(kinds.NODES).reached()

    await cluster.until(lambda: len(cluster.running("training")) == 2)
