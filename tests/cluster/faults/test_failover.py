"""Two replicas, and a leader that stops, stalls or is cut off."""

import aiohttp
import anyio
import pytest

from reconciler.kube import kinds
from tests.support import lives
from tests.support.leases import free_lease
from tests.support.lives import Life
from tests.support.manifests import gang_job, pod, pods

SHORT_LEASE = 4


async def until_standby(cluster, replica):
    async def stands_by():
        return await replica.metric("reconciler_leader") == 0

    await cluster.until(stands_by)


async def test_a_leader_that_cannot_renew_stops_binding_before_its_lease_ends(cluster, proxy):
    await cluster.add_nodes(10, cpu=10)
    await cluster.create(*pods("batch", 200, app="batch"))
    # One slow bind at a time, so that it is still at work when its Lease runs out.
    proxy.on("POST", "/binding$", times=None).delay(0.25)
    settings = {"lease_seconds": SHORT_LEASE, "concurrent_writes": 1}
    stalled = proxy.on("PUT|POST", "/leases", skip=1, times=None).answer(500)
    old = await cluster.start_scheduler(port=proxy.port, wait=False, **settings)
    await stalled.reached()
    new = await cluster.start_scheduler()

    await new.until_leader()
    await cluster.until(lambda: len(cluster.running("batch")) == 100, timeout=90)
    await cluster.until(lambda: all(map(cluster.why_pending, cluster.pods(phase="Pending"))))

    assert len(cluster.bound("batch")) == 100
    await until_standby(cluster, old)
    claimed, binds = proxy.seen("POST", "/leases")[0], proxy.seen("POST", "/binding$")
    assert 0 < len(binds) < 100
    assert binds[-1].at < claimed.at + SHORT_LEASE


async def test_a_leader_paused_past_its_lease_wakes_as_a_standby_and_writes_nothing(cluster, proxy):
    await cluster.add_nodes(4, cpu=1)
    old = await cluster.start_scheduler(
        port=proxy.port, lease_seconds=SHORT_LEASE, concurrent_writes=1
    )
    new = await cluster.start_scheduler()
    with proxy.on("POST", "/binding$", skip=1).hold_reply() as second:
        await cluster.create(gang_job("training", members=4))
        await second.reached()
        old.pause()
    await cluster.create(pod("rival"))
    await new.until_leader()
    await cluster.until(lambda: len(cluster.running("training")) == 4)

    after_waking = proxy.on_write(1, times=None)
    old.resume()
    await until_standby(cluster, old)
    await cluster.until(lambda: cluster.why_pending("rival"))
    assert not after_waking.hits

    await new.terminate()
    await cluster.finish(cluster.pods("training")[0])
    await cluster.until_running("rival")


async def test_a_standby_that_is_behind_catches_up_before_it_decides(cluster, proxy):
    await cluster.add_nodes(1, cpu=2)
    old = await cluster.start_scheduler()
    await cluster.create(pod("waiting", cpu=2, nodeSelector={"ready": "yes"}))
    await cluster.until(lambda: cluster.why_pending("waiting"))
    new = await cluster.start_scheduler(port=proxy.port)

    with proxy.silence_watches(kinds.PODS, only_open=True):
        await cluster.create(pod("unseen", cpu=2))
        await cluster.until_running("unseen")
        old.kill()
        # As far as the standby has heard, `waiting` now fits.
        await cluster.patch(cluster.node("node-0"), {"metadata": {"labels": {"ready": "yes"}}})
        await free_lease(cluster)
        await new.until_leader()
        await cluster.until(lambda: "Insufficient cpu" in cluster.why_pending("waiting"))

    assert not proxy.seen("POST", "/binding$")


async def test_a_handover_in_mid_swap_loses_nothing_and_the_standby_answers_throughout(
    cluster, proxy
):
    await lives.prepare(cluster)
    # Only a Lease that is released can pass on before the test gives up.
    old = await cluster.start_scheduler(port=proxy.port, lease_seconds=3600, **lives.SETTINGS)
    new = await cluster.start_scheduler(lease_seconds=3600, **lives.SETTINGS)
    life, answers = Life(cluster, "spark"), set()
    swap = proxy.on("DELETE", "/pods/").delay(0.3)

    async def keep_asking():
        while True:
            for path in ("/readyz", "/metrics", "/ws/v1/partitions", "/ws/v1/reconciler/overview"):
                async with aiohttp.request("GET", new.url + path) as response:
                    answers.add((path, response.status))
            await anyio.sleep(0.01)

    async with anyio.create_task_group() as asking:
        asking.start_soon(keep_asking)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(life.swap)
            await swap.reached()
            await life.add_rival()
            assert await old.terminate() == 0
        asking.cancel_scope.cancel()

    await life.check()
    assert {status for _, status in answers} == {200}, answers


@pytest.mark.parametrize("restart", ["restart_api_server", "restart_etcd"])
async def test_a_gang_that_has_begun_outlasts_a_restart_of_the_control_plane(
    cluster, proxy, restart
):
    await lives.prepare(cluster)
    replica = await cluster.start_scheduler(port=proxy.port, **lives.SETTINGS)
    life = Life(cluster, "spark")

    async with anyio.create_task_group() as tasks:
        with proxy.on("POST", "/binding$", skip=1).hold_reply() as second:
            tasks.start_soon(life.swap)
            await second.reached()
            await life.add_rival()
            second.discard()
        await getattr(cluster.plane, restart)()

    await life.check()
    assert replica.exit_code is None
