"""Windows on the real API server, under the real Job controller."""

import json
import time

import pytest

from reconciler.sandbox.errors import SandboxError
from reconciler.scheduler.promises import MARGIN_SECONDS
from tests.support.calendars import calendar, window
from tests.support.chart import start_with_webhooks
from tests.support.commands import reconciler
from tests.support.leases import free_lease
from tests.support.manifests import job, pod
from tests.support.operators import GANG
from tests.support.queues import configs, queue, queues_yaml

RACK = {"rack": "r7"}
TREE = queues_yaml(queue("default"), queue("nlp"))
OPPORTUNISTIC = {"gang-reconciler/opportunistic": "true"}


async def plan(cluster, ahead, duration, **fields):
    start = time.time() // 1 + ahead
    await cluster.patch(
        configs(cluster, TREE), {"data": calendar(window("w", start, duration, **fields))}
    )
    return start


def nodes_of(cluster, app):
    live = (each for each in cluster.running(app) if "deletionTimestamp" not in each["metadata"])
    return sorted(each["spec"]["nodeName"] for each in live)


async def test_maintenance_holds_across_a_killed_leader(cluster):
    await cluster.create(configs(cluster, TREE))
    [racked] = await cluster.add_nodes(1, cpu=2, labels=RACK)
    [other] = await cluster.add_nodes(1, cpu=2)
    leader = await cluster.start_scheduler()
    await cluster.create(job("train", 2, annotations=GANG, cpu="1500m"))
    await cluster.until(lambda: nodes_of(cluster, "train") == sorted([racked, other]))
    [spare] = await cluster.add_nodes(1, cpu=2)

    start = await plan(cluster, 15, 5, nodes=RACK, evict=True)
    await cluster.until(lambda: len(cluster.events(reason="ConfigApplied")) > 1)
    there = {"cpu": "500m", "nodeSelector": RACK, "terminationGracePeriodSeconds": 0}
    await cluster.create(pod("long", activeDeadlineSeconds=600, **there))
    await cluster.until(lambda: "kept for the maintenance window w" in cluster.why_pending("long"))
    await cluster.create(pod("short", activeDeadlineSeconds=3, run_seconds=1, **there))
    await cluster.until(lambda: cluster.node_of("short") == racked)

    def promised():
        marks = cluster.pod("long")["metadata"].get("annotations", {})
        return json.loads(marks.get("gang-reconciler/reservation", "{}")).get("promised")

    promise = await cluster.until(promised)
    assert promise == start + 5
    leader.kill()
    await free_lease(cluster)
    await cluster.start_scheduler()

    await cluster.until(lambda: nodes_of(cluster, "train") == sorted([other, spare]))
    assert time.time() >= start
    await cluster.until(lambda: cluster.node_of("long"))
    assert start + 5 <= time.time() <= promise + MARGIN_SECONDS
    assert "failed" not in (await cluster.get(job("train", 2)))["status"]


async def test_a_booked_gang_starts_when_its_window_opens_though_the_room_was_lent(cluster):
    await cluster.create(configs(cluster, TREE))
    await cluster.add_nodes(2, gpus=8)
    scheduler = await cluster.start_scheduler()
    start = await plan(cluster, 8, 3600, queues=["root.nlp"])
    await cluster.until(lambda: len(cluster.events(reason="ConfigApplied")) > 1)
    lent = {"annotations": OPPORTUNISTIC, "terminationGracePeriodSeconds": 2, "stop_seconds": 1.5}
    await cluster.create(job("fill", 4, gpus=4, **lent))
    await cluster.until(lambda: len(nodes_of(cluster, "fill")) == 4)

    await cluster.until(lambda: time.time() >= start)
    assert len(nodes_of(cluster, "fill")) == 4
    await cluster.create(job("paper", 2, annotations=GANG, gpus=8, queue="nlp"))
    await cluster.until(lambda: len(nodes_of(cluster, "paper")) == 2)
    print(f"seconds from the opening until it ran: {time.time() - start:.1f}")
    assert time.time() < start + 5
    where = {"kubeconfig": cluster.plane.kubeconfig}
    [row] = (await reconciler("calendar", "--url", scheduler.url, **where)).rows
    assert (row["FOR"], row["OPENS-IN"], row["NODES"]) == ("root.nlp", "open", "2")


async def test_a_bad_calendar_is_refused_with_its_line(cluster, tmp_path):
    async def apply(*windows):
        (file := tmp_path / "calendar.yaml").write_text(calendar(*windows)["calendar.yaml"])
        kubectl, named = cluster.plane.kubectl, ("configmap", "yunikorn-configs")
        made = await kubectl("create", *named, f"--from-file={file}", "--dry-run=client", "-oyaml")
        where = f"--namespace={cluster.scheduler_namespace}"
        await kubectl(where, "patch", *named, "--patch-file", "/dev/stdin", stdin=made)

    await cluster.add_nodes(1, gpus=8)
    await cluster.plane.kubectl("apply", "-f", "-", stdin=json.dumps(configs(cluster, TREE)))
    await start_with_webhooks(cluster)
    booking = {"queues": ["root.nlp"], "resources": {"nvidia.com/gpu": 6}}
    first = window("first", time.time() + 600, 3600, **booking)
    await apply(first)
    assert (await cluster.get(configs(cluster, TREE)))["data"]["queues.yaml"] == TREE
    with pytest.raises(SandboxError, match=r"calendar.yaml line \d+: second: .*beside first.*12"):
        await apply(first, first | {"name": "second"})
    with pytest.raises(SandboxError, match=r"calendar.yaml line \d+: old: it has already ended"):
        await apply(first, window("old", time.time() - 600, 60))
