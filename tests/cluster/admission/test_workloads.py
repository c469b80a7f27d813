import json

import pytest

from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.objects import annotations_of, labels_of
from tests.support.chart import USER_INFO, start_with_webhooks, user_of, workload
from tests.support.manifests import (
    APP_ID,
    PLACEHOLDER,
    TASK_GROUPS,
    config_map,
    gang,
    pod,
    task_group,
)

ENABLE = "yunikorn.apache.org/namespace.enableYuniKorn"
YUNIKORN_PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"
RECORDED_QUEUE = "gang-reconciler/queue"
KINDS = ("Job", "CronJob", "Deployment", "StatefulSet")
BAD_GANG = gang(task_group("workers", -1))
UNNAMED = {"schedulerName": "default-scheduler"}
AS_BOB = {USER_INFO: '{"user": "bob"}'}


async def test_a_bad_gang_is_refused_but_one_from_before_can_still_be_edited(cluster, ana):
    await ana.apply(workload("CronJob", "old", annotations=BAD_GANG | AS_BOB))
    await start_with_webhooks(cluster)

    bad = [workload(kind, "bad", annotations=BAD_GANG) for kind in KINDS]
    refusal = await ana.refusal(pod("bad", annotations=BAD_GANG), *bad)
    assert refusal.count(f"denied the request: {TASK_GROUPS}: [0].minMember") == 5

    edited = await ana.apply(workload("CronJob", "old", annotations=BAD_GANG | AS_BOB, queue="q"))
    assert user_of(edited["spec"]["jobTemplate"]["spec"]["template"]) == "bob"
    worse = gang(task_group("workers", -2)) | AS_BOB
    assert "minMember" in await ana.refusal(workload("CronJob", "old", annotations=worse))


async def test_a_namespace_that_opts_in_has_its_pods_routed_as_their_submitters(cluster, ana, bob):
    await cluster.add_nodes(1)
    await start_with_webhooks(cluster)
    before, named = await ana.apply(pod("before", **UNNAMED), pod("named"))
    assert (before["spec"]["schedulerName"], user_of(before)) == ("default-scheduler", None)
    assert user_of(named) == "ana"

    await cluster.kubectl("annotate", "namespace", cluster.namespace, f"{ENABLE}=true")
    generated = pod(None, **UNNAMED)
    generated["metadata"]["generateName"] = "generated-"

    async def is_routed():
        stored = await cluster.api.create(path, generated, dry_run=True)
        return stored["spec"]["schedulerName"] == "yunikorn" and stored

    path = f"/api/v1/namespaces/{cluster.namespace}/pods"
    shared_id = f"yunikorn-{cluster.namespace}-autogen"
    assert labels_of(await cluster.until(is_routed))[APP_ID] == shared_id

    _, _, labelled = await ana.apply(
        workload("Deployment", "web", **UNNAMED),
        workload("CronJob", "nightly", **UNNAMED),
        pod("labelled", app="x", labels={"app.kubernetes.io/name": "gang-reconciler"}, **UNNAMED),
    )
    assert labelled["spec"]["schedulerName"] == "yunikorn"  # a scheduler's label is anyone's to set
    await bob.kubectl("create", "job", "by-hand", "--from=cronjob/nightly")
    await bob.kubectl("scale", "deployment/web", "--replicas=3")
    await cluster.until(
        lambda: (len(cluster.running(shared_id)), len(cluster.running("nightly"))) == (3, 2)
    )
    assert {user_of(each) for each in cluster.pods(shared_id)} == {"ana"}
    assert {user_of(each) for each in cluster.pods("nightly")} == {"bob"}
    assert len((await cluster.kubectl("get", "replicasets", "--output=name")).split()) == 1

    # As in one `kubectl apply`: the pod follows its namespace at once.
    await cluster.add_namespace(fresh := f"{cluster.namespace}-new", annotations={ENABLE: "true"})
    first = await cluster.create(pod("first", namespace=fresh, **UNNAMED))
    assert first["spec"]["schedulerName"] == "yunikorn"


async def test_users_records_and_placeholder_marks_cannot_be_forged(cluster, ana, bob):
    await cluster.add_nodes(1)
    await start_with_webhooks(cluster)
    refusal = await ana.refusal(
        pod("forged", annotations=AS_BOB),
        *(workload(kind, "forged", annotations=AS_BOB) for kind in (*KINDS, "ReplicaSet")),
        workload("Deployment", "for-later", annotations=AS_BOB, **UNNAMED),
        pod("labelled", labels={PLACEHOLDER: "true"}),
        pod("annotated", annotations={YUNIKORN_PLACEHOLDER: "T"}),
    )
    assert refusal.count("names 'bob', and you are 'ana'") == 7
    assert refusal.count("only the scheduler makes placeholders") == 2

    await ana.apply(pod("honest"), workload("CronJob", "honest"))
    assert "names 'bob'" in await ana.refusal(workload("CronJob", "honest", annotations=AS_BOB))
    await cluster.until_running("honest")
    through_status = json.dumps({"metadata": {"annotations": {RECORDED_QUEUE: "root.other"}}})
    for verb, *arguments in (
        ("annotate", "--overwrite", f"{USER_INFO}={AS_BOB[USER_INFO]}"),
        ("annotate", f"{RECORDED_QUEUE}-"),
        ("label", f"{PLACEHOLDER}=true"),
        ("patch", "--subresource=status", "--patch", through_status),
    ):
        with pytest.raises(SandboxError, match="cannot be added, changed or removed"):
            await ana.kubectl(verb, "pod/honest", *arguments)

    await cluster.finish("honest")
    copy = await cluster.get("honest")
    copy["metadata"] = {"name": "copy", "annotations": annotations_of(copy)}
    del copy["spec"]["nodeName"]
    stored = await bob.apply(copy)
    assert user_of(stored) == "bob"
    assert RECORDED_QUEUE not in annotations_of(stored)
    await cluster.until_running("copy")
    assert user_of(await bob.apply(copy)) == "bob"


async def test_placeholders_pass_with_their_jobs_user_and_leftovers_stay_editable(cluster, ana):
    leftover = pod("leftover", annotations={YUNIKORN_PLACEHOLDER: "true"} | AS_BOB)
    leftover["metadata"]["finalizers"] = ["example.com/keep"]
    await cluster.create(leftover)
    await cluster.add_nodes(1)
    await start_with_webhooks(cluster)
    await ana.kubectl("label", "pod/leftover", "yunikorn.apache.org/queue=root.default")

    await ana.apply(pod("driver", app="spark", annotations=gang(task_group("all", 3))))
    await cluster.until_running("driver")
    users = [
        each["metadata"]["annotations"]["gang-reconciler/user"] for each in cluster.placeholders()
    ]
    assert [json.loads(each)["user"] for each in users] == ["ana", "ana"]


async def test_a_time_limit_is_checked_against_the_queue_and_a_deadline_can_be_set(cluster, ana):
    capped = {"name": "default", "properties": {"time-limit.max": "90m"}}
    root = {"name": "root", "submitacl": "*", "queues": [capped]}
    queues = {"queues.yaml": json.dumps({"partitions": [{"name": "default", "queues": [root]}]})}
    await cluster.create(
        config_map("yunikorn-configs", queues, namespace=cluster.scheduler_namespace)
    )
    await start_with_webhooks(cluster)

    for limit, cause in (("2 days", "such as 4h"), ("4h", "root.default allows at most 1h30m")):
        marks = {"annotations": {"gang-reconciler/time-limit": limit}}
        refusal = await ana.refusal(pod("p", **marks), workload("Job", "j", **marks))
        assert refusal.count(cause) == 2

    marks = {"gang-reconciler/time-limit": "1h", "gang-reconciler/opportunistic": "true"}
    assert marks.items() <= annotations_of(await ana.apply(pod("p", annotations=marks))).items()
    await cluster.patch("p", {"spec": {"activeDeadlineSeconds": 3600}})
