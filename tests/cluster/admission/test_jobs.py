"""Operators' workloads under the chart's webhooks, and what `cleanup` owes to jobs."""

import json

import pytest

from reconciler.model import keys
from reconciler.model.meta import format_time, parse_time
from reconciler.model.records import Suspension
from reconciler.model.workloads.batch import TRACKING_FINALIZER
from reconciler.model.workloads.catalog import ADAPTERS
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.objects import annotations_of, name_of, uid_of
from tests.support import chart, operator_crds, operators
from tests.support.manifests import config_map, job


@pytest.fixture
async def with_operators(plane):
    async with operator_crds.installer(plane) as install:
        wanted = ("JobSet", "LeaderWorkerSet", "PyTorchJob", "RayCluster")
        await install(*(e for e in operator_crds.ALL if e["spec"]["names"]["kind"] in wanted))
        yield


def workloads(name):
    return [
        operators.jobset(name, operators.replicated_job("workers", 1)),
        operators.leader_worker_set(name, 2),
        operators.training_job("PyTorchJob", name),
        operators.ray_cluster(name, 1),
    ]


async def test_the_webhooks_are_registered_for_every_operators_kind(plane):
    hooks = (await chart.render(plane))["ValidatingWebhookConfiguration", chart.NAME]["webhooks"]
    (rules,) = (each["rules"] for each in hooks if each["name"].startswith("operators."))
    assert {(rule["apiGroups"][0], each) for rule in rules for each in rule["resources"]} == {
        (each.kind.partition(".")[2], each.plural)
        for each in ADAPTERS.values()
        if not each.is_built_in
    }


async def test_a_workload_is_its_creators_and_an_outage_stops_only_ours(
    with_operators, cluster, ana, bob
):
    replica = await chart.start_with_webhooks(cluster)
    forged = {keys.CREATOR: '{"user": "bob"}'}
    manifests = [*workloads("mine"), job("mine", 1)]
    for each in manifests:
        each["metadata"]["annotations"] = forged
    stored = await ana.apply(*manifests)
    assert {json.loads(annotations_of(each)[keys.CREATOR])["user"] for each in stored} == {"ana"}
    for target in ("raycluster/mine", "job/mine"):
        kept = await bob.kubectl("annotate", target, f"{keys.CREATOR}-", "--output=json")
        assert '"ana"' in annotations_of(json.loads(kept))[keys.CREATOR]
        with pytest.raises(SandboxError, match=f"did you mean {keys.TIME_LIMIT}"):
            await ana.kubectl("annotate", target, "gang-reconciler/timelimit=1h")

    replica.kill()
    await ana.apply(*json.loads(json.dumps(workloads("theirs")).replace("yunikorn", "other")))
    await ana.kubectl("annotate", "raycluster/mine", "note=admitted")
    assert (await ana.refusal(*workloads("ours"))).count("failed calling webhook") == 4


async def test_cleanup_leaves_no_job_half_requeued_and_no_limit_unenforced(with_operators, cluster):
    home = cluster.scheduler_namespace
    await cluster.add_nodes(1)
    suspended = operators.training_job("PyTorchJob", runPolicy={"suspend": True})
    suspended["metadata"]["annotations"] = {keys.SUSPENSION: Suspension(generation=1).text}
    names = ("yunikorn-jobs", "yunikorn-history-3", "yunikorn-history-server")
    await cluster.create(suspended, *(config_map(name, {}, namespace=home) for name in names))
    drained = json.dumps({"status": {"conditions": [{"type": "Suspended", "status": "True"}]}})
    await cluster.kubectl(
        "patch", "pytorchjob/g", "--subresource=status", "--type=merge", "-p", drained
    )
    await cluster.create(job("victim", 1, node="node-0"))
    (victim,) = await cluster.until(lambda: cluster.running("victim"))
    ends_at = format_time(parse_time(victim["status"]["startTime"]) + 3600)
    marks = {keys.UNTRACKED: uid_of(victim), keys.TIME_LIMIT: "1h", keys.ENDS_AT: ends_at}
    await cluster.patch(victim, {"metadata": {"annotations": marks, "finalizers": None}})

    code, said = await chart.command(cluster, "cleanup", "-n", home, "--purge")

    assert code == 0, said
    resumed, victim = await cluster.get(suspended), await cluster.get(victim)
    assert (resumed["spec"]["runPolicy"]["suspend"], annotations_of(resumed)) == (False, {})
    assert victim["metadata"]["finalizers"] == [TRACKING_FINALIZER]
    assert victim["spec"]["activeDeadlineSeconds"] == 3600
    left = json.loads(await cluster.plane.kubectl("-n", home, "get", "configmaps", "-ojson"))
    assert set(map(name_of, left["items"])).intersection(names) == {"yunikorn-history-server"}
