"""Requeue and time limits under the real Job, Deployment and StatefulSet controllers."""

import statistics
import time

import pytest

from reconciler.kube.kinds import JOBS
from reconciler.model.meta import parse_time
from reconciler.sandbox.objects import name_of, uid_of
from tests.support.commands import reconciler
from tests.support.leases import free_lease
from tests.support.manifests import job, manifest, pod, pod_template
from tests.support.operators import GANG
from tests.support.queues import configs, queue, queues_yaml

LIMIT = "gang-reconciler/time-limit"


async def start(cluster, nodes):
    tree = queue("default"), queue("owner", guaranteed=nodes)
    promptly = {"properties": {"preemption.delay": "100ms"}}
    await cluster.create(configs(cluster, queues_yaml(*tree, root=promptly)))
    await cluster.add_nodes(nodes, cpu=1)
    return await cluster.start_scheduler(preemption_retry_seconds=0.5)


def live(cluster, app):
    return [each for each in cluster.running(app) if "deletionTimestamp" not in each["metadata"]]


def conditions(cluster, name):
    (found,) = (each for each in cluster.all(JOBS) if name_of(each) == name)
    return {c["type"]: c.get("reason") for c in found["status"].get("conditions", ())}


def ever_bound(cluster, prefix):
    pods = (obj for kind, _, obj in cluster.history if kind == "Pod" and "nodeName" in obj["spec"])
    return {uid_of(each) for each in pods if name_of(each).startswith(prefix)}


async def test_a_gang_with_no_retries_is_preempted_five_times_and_completes(cluster):
    leader = await start(cluster, nodes=3)
    standby = await cluster.start_scheduler(preemption_retry_seconds=0.5)
    train = await cluster.create(job("train", 3, annotations=GANG, stop_seconds=0.5))
    waits, own = [], (uid_of(train), parse_time(train["metadata"]["creationTimestamp"]))

    async def row():
        rows = (await leader.ask(f"/ws/v1/reconciler/jobs?namespace={cluster.namespace}"))["items"]
        (found,) = (each for each in rows if each["name"] == "train")
        assert (found["uid"], found["submitted"]) == own
        return found["state"], found["requeue"]["count"]

    for turn in range(5):
        await cluster.until(lambda: len(cluster.running()) == len(live(cluster, None)) == 3)
        victims = live(cluster, None)
        await cluster.create(pod(f"urgent-{turn}", queue="owner"))
        await cluster.until(lambda: len(live(cluster, None)) < 3)
        if turn == 1:  # it saves a checkpoint, and exits with 0
            await cluster.until(lambda: not live(cluster, None))
            await cluster.patch(
                victims[-1], {"status": {"phase": "Succeeded"}}, subresource="status"
            )
        if turn == 2:
            leader.kill()
            await free_lease(cluster)
            await (leader := standby).until_leader()
        await cluster.until_running(f"urgent-{turn}")
        assert await row() == ("Waiting", turn + 1)
        await cluster.finish(f"urgent-{turn}")
        freed = time.monotonic()
        await cluster.until(lambda: len(live(cluster, None)) == 3, timeout=15)
        waits.append(round(time.monotonic() - freed, 2))

    print(f"seconds from free room until it ran again: {waits}")
    assert statistics.median(waits) < 5  # the Job controller's back-off would be 10 s or more
    await cluster.finish(*live(cluster, None))
    await cluster.until(lambda: "Complete" in conditions(cluster, "train"))
    status = (await cluster.get(train))["status"]
    assert (status["succeeded"], status.get("failed", 0)) == (3, 0)
    assert len(ever_bound(cluster, "train")) == 18

    await cluster.delete(train)
    await cluster.until(lambda: not cluster.pods("train"))
    reported = await reconciler(
        "explain", "job/train", "-n", cluster.namespace, "--url", leader.url
    )
    assert "is Completed" in reported.out.splitlines()[0], reported
    for turn in range(5):
        assert f"Requeued for {cluster.namespace}/urgent-{turn}: " in reported.out, reported.out


async def test_a_hung_job_ends_once_at_its_limit(cluster):
    await start(cluster, nodes=2)
    hung = job("hung", 2, annotations=GANG, backoff_limit=6)
    await cluster.create(hung | {"metadata": hung["metadata"] | {"annotations": {LIMIT: "2s"}}})
    await cluster.until(lambda: "Failed" in conditions(cluster, "hung"))
    assert conditions(cluster, "hung")["Failed"] == "DeadlineExceeded"
    assert len(ever_bound(cluster, "hung")) == 2


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
async def test_the_next_pod_of_a_service_waits_behind_work_that_came_meanwhile(cluster, kind):
    await start(cluster, nodes=1)
    template = pod_template(app="web", restartPolicy="Always")
    selector = {"matchLabels": template["metadata"]["labels"]}
    spec = {"replicas": 1, "selector": selector, "template": template}
    await cluster.create(manifest("apps/v1", kind, "web", annotations={LIMIT: "3s"}, spec=spec))
    await cluster.until(lambda: cluster.running("web"))
    await cluster.create(pod("batch"))

    await cluster.until_running("batch")
    assert len(ever_bound(cluster, "web")) == 1
    await cluster.finish("batch")
    await cluster.until(lambda: len(ever_bound(cluster, "web")) == 2)
