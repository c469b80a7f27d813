"""Backfill and a promised start, with a real kubelet's deadlines and across a killed leader."""

import time

import aiohttp

from reconciler.model.meta import parse_time
from tests.support.manifests import gang_job, pod

LIMIT = "gang-reconciler/time-limit"


def limited(name, limit):
    return pod(name, annotations={LIMIT: limit}, terminationGracePeriodSeconds=0)


async def test_a_promise_holds_while_short_work_backfills_and_the_leader_dies(cluster):
    await cluster.add_nodes(2, cpu=4)
    settings = {"lease_seconds": 3, "reservation_delay_seconds": 0}
    first = await cluster.start_scheduler(**settings)
    await first.until_leader()
    await cluster.start_scheduler(**settings)
    await cluster.create(limited("blocker", "25s"))
    await cluster.until_running("blocker")
    await cluster.create(gang_job("large", members=2, cpu=4))

    async def promise():
        name = cluster.pods("large")[0]["metadata"]["name"] if cluster.pods("large") else "none"
        url = f"{first.url}/ws/v1/reconciler/explain/{cluster.namespace}/{name}"
        async with aiohttp.request("GET", url) as reply:
            return reply.ok and (await reply.json())["startsBy"]

    starts_by = parse_time(await cluster.until(promise))
    await cluster.until(lambda: "gang-reconciler/reservation" in str(cluster.pods("large")))
    first.kill()
    await cluster.create(limited("long", "1h"), limited("short", "2s"))

    await cluster.until(lambda: cluster.pod("short")["status"].get("reason") == "DeadlineExceeded")
    assert not cluster.bound("large")
    await cluster.until(lambda: len(cluster.bound("large")) == 2, timeout=60)
    assert time.time() <= starts_by
    assert cluster.pod("blocker")["status"]["reason"] == "DeadlineExceeded"
    assert not cluster.node_of("long")
