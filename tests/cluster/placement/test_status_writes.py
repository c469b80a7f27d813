"""Conditions are written once for each reason, at a capped rate, and hold nothing else up."""

import time

from tests.support.manifests import pod, pods, taint
from tests.support.proxy import fault_proxy

STATUS = r"/pods/huge-\d+/status$"


async def test_useless_nodes_cause_no_more_status_writes(cluster):
    await cluster.add_nodes(2)
    await cluster.create(*pods("huge", 80, cpu=100, app="huge"))
    async with fault_proxy(cluster.plane) as proxy:
        await cluster.start_scheduler(port=proxy.port)
        await cluster.until(lambda: all(map(cluster.why_pending, cluster.pods("huge"))))
        written = len(proxy.seen("PATCH", STATUS))
        for index in range(3):
            await cluster.add_nodes(1, taints=[taint("other-team")] * (index % 2))
            await cluster.create(pod(f"probe-{index}", cpu=99))
            await cluster.until(lambda name=f"probe-{index}": cluster.why_pending(name))
        assert len(proxy.seen("PATCH", STATUS)) == written


async def test_conditions_and_events_keep_to_their_cap(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler(status_writes_per_second=20)
    began = time.monotonic()

    await cluster.create(*pods("huge", 20, cpu=100))

    await cluster.until(lambda: len(cluster.events(reason="FailedScheduling")) == 20)
    burst = 0.15  # seconds' worth may go at once
    assert 20 * (time.monotonic() - began + burst) >= 40


async def test_binds_and_renewals_do_not_queue_behind_status_writes(cluster):
    await cluster.add_nodes(1)
    async with fault_proxy(cluster.plane) as proxy:
        await cluster.start_scheduler(port=proxy.port, lease_seconds=6)
        held = proxy.on("PATCH", STATUS, times=None).hold()
        proxy.on("POST", "/events$", times=None).hold()
        await cluster.create(*pods("huge", 40, cpu=100))
        await held.reached()
        renewals = len(proxy.seen("PUT", "/leases/"))
        await cluster.create(pod("small"))
        await cluster.until_running("small")
        await cluster.until(lambda: len(proxy.seen("PUT", "/leases/")) > renewals)
        assert not any(map(cluster.why_pending, cluster.pods("huge")))
