"""What someone with every right in one namespace cannot do, with the chart's webhooks on."""

import json
import time

import anyio
import pytest

from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.objects import name_of, uid_of
from tests.support import devices
from tests.support.chart import start_with_webhooks
from tests.support.manifests import (
    APP_ID,
    GPU,
    claim,
    gang,
    gang_job,
    job,
    manifest,
    pod,
    task_group,
)
from tests.support.queues import as_daemon, configs, daemon_set, queue, queues_yaml
from tests.support.victims import evicted

ONE_HOUR = {"time-limit.max": "1h"}


async def start(cluster, *queues):
    await cluster.create(configs(cluster, queues_yaml(*queues)))
    return await start_with_webhooks(cluster)


def patching(target, changes, subresource=None):
    more = [f"--subresource={subresource}"] if subresource else []
    return "patch", target, *more, "--patch", json.dumps(changes)


def resizing(name, cpu):
    container = {"name": "main", "resources": {"requests": {"cpu": str(cpu)}}}
    return patching(f"pod/{name}", {"spec": {"containers": [container]}}, "resize")


async def refusal(tenant, *arguments, stdin=None):
    with pytest.raises(SandboxError, match="denied the request") as failure:
        await tenant.kubectl(*arguments, stdin=stdin)
    return str(failure.value)


async def test_daemon_sets_get_their_room_and_only_trusted_ones_take_it(cluster, ana):
    await cluster.add_nodes(1, cpu=2, gpus=8)
    owed = queue("a", guaranteed={GPU: 8, "vcore": 2})
    await start(cluster, owed, queue("b", properties=ONE_HOUR), queue("default"))
    other = await cluster.add_namespace(f"{cluster.namespace}-other")
    await cluster.create(gang_job("train", 2, gpus=4, queue="root.a", namespace=other))
    await cluster.until(lambda: len(cluster.running("train")) == 2)

    made_up = as_daemon(pod("made-up", gpus=8, queue="root.b"), "node-0")
    made_up["metadata"]["ownerReferences"][0]["apiVersion"] = "example.com/v1"  # no collector's
    await ana.apply(made_up, daemon_set("hers", pod(None, cpu="100m")))
    await cluster.until(lambda: len(cluster.pods()) == 4)
    waited = time.monotonic() + 2  # a trusted one preempts after 1 s
    await cluster.until(lambda: cluster.why_pending("made-up") and time.monotonic() > waited)
    assert not evicted(cluster)

    trusted = daemon_set("agent", pod(None, cpu="100m"))
    trusted["metadata"]["namespace"] = cluster.scheduler_namespace
    await cluster.create(trusted)
    await cluster.until(
        lambda: {"agent", "hers"} <= {name_of(each).split("-")[0] for each in cluster.running()}
    )
    assert len(evicted(cluster)) == 2


async def test_a_static_pod_and_a_nomination_keep_their_room(cluster, ana):
    await cluster.add_nodes(1, cpu=4)
    await start(cluster, queue("default"), queue("small", max=1))
    cluster.excuse("I1")  # the static pod is larger than its queue
    rbac = "rbac.authorization.k8s.io"
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": "edit"}
    nodes = [{"apiGroup": rbac, "kind": "Group", "name": "system:nodes"}]
    await cluster.create(manifest(f"{rbac}/v1", "RoleBinding", "k", roleRef=role, subjects=nodes))
    marks = {"kubernetes.io/config.mirror": "x"}
    mirror = pod("static", cpu=2, node="node-0", annotations=marks, queue="root.small")
    owner = {"apiVersion": "v1", "kind": "Node", "name": "node-0", "controller": True}
    mirror["metadata"]["ownerReferences"] = [owner | {"uid": uid_of(cluster.node("node-0"))}]
    assert "mirror pod" in await ana.refusal(mirror)
    kubelet = "--as=system:node:node-0", "--as-group=system:nodes"
    await cluster.kubectl(*kubelet, "create", "--filename=-", stdin=json.dumps(mirror))
    await cluster.until_running("static")

    await cluster.create(pod("preemptor", cpu=2, schedulerName="default-scheduler"))
    nominated = {"status": {"nominatedNodeName": "node-0"}}
    await cluster.patch("preemptor", nominated, subresource="status")
    await ana.apply(pod("work"))
    await cluster.until(lambda: "0/1 nodes fit" in (cluster.why_pending("work") or ""))
    await cluster.delete("preemptor")
    await cluster.until_running("work")


async def test_a_pod_counts_for_its_creator_and_its_queue_across_a_failover(cluster, ana, bob):
    await cluster.add_nodes(3, gpus=8)
    each_user = [{"users": ["*"], "maxresources": {GPU: 8}}]
    first = await start(cluster, queue("gpu", limits=each_user), queue("cpu", max={GPU: 0}))
    await ana.apply(pod("anchor", app="home", queue="root.cpu"), pod("hers", app="x", queue="gpu"))
    await cluster.until_running("anchor", "hers")
    await bob.apply(*(pod(f"his-{i}", app=app, queue="gpu", gpus=8) for i, app in enumerate("yx")))
    await cluster.until_running("his-0")
    await bob.kubectl("label", "--overwrite", "pod/his-0", f"{APP_ID}=home")

    await first.terminate()
    await cluster.start_scheduler()
    await cluster.until(lambda: "user bob" in (cluster.why_pending("his-1") or ""))
    await cluster.delete("his-0")
    await cluster.until_running("his-1")
    assert '"bob"' in cluster.pod("his-1")["metadata"]["annotations"]["gang-reconciler/user"]


def has_an_hour(pod):
    return '"limit":3600' in pod["metadata"]["annotations"].get("gang-reconciler/run-time", "")


async def test_node_name_goes_through_the_queue_and_a_binding_is_refused(cluster, ana):
    await cluster.add_nodes(3, gpus=8)
    await start(cluster, queue("a", max={GPU: 8}, properties=ONE_HOUR))
    named = {"gpus": 8, "queue": "root.a"}
    await ana.apply(pod("first", node="node-2", **named))
    await cluster.until(lambda: has_an_hour(cluster.pod("first")))
    assert cluster.node_of("first") == "node-2"

    assert "queue root.a" in await ana.refusal(pod("second", node="node-0", **named))
    await ana.apply(job("later", 1, node="node-1", **named))
    [waiting] = await cluster.until(lambda: cluster.pods("later"))
    await cluster.until(lambda: "queue root.a" in (cluster.why_pending(waiting) or ""))

    name = name_of(waiting)
    binding = manifest("v1", "Binding", name, target={"kind": "Node", "name": "node-1"})
    for path in (f"pods/{name}/binding", "bindings"):
        raw = f"--raw=/api/v1/namespaces/{cluster.namespace}/{path}"
        said = await refusal(ana, "create", raw, "--filename=-", stdin=json.dumps(binding))
        assert "the scheduler yunikorn binds this pod" in said
    assert len(cluster.bound()) == 1

    cluster.excuse("I1")  # an administrator's Binding is only named
    await cluster.kubectl("create", raw, "--filename=-", stdin=json.dumps(binding))
    [event] = await cluster.until(lambda: cluster.events(waiting, reason="LimitPassed"))
    assert "queue root.a" in event["note"]
    await cluster.until(lambda: has_an_hour(cluster.pod(name)))


async def test_resizes_keep_to_the_limits_also_when_sent_together(cluster, ana):
    await cluster.add_nodes(1, cpu=16)
    await start(cluster, queue("a", max=5))
    names = [f"p-{i}" for i in range(3)]
    await ana.apply(*(pod(name, queue="root.a") for name in names))
    await cluster.until_running(*names)
    for name in names:  # a kubelet that can resize pods reports their containers' sizes
        [status] = cluster.pod(name)["status"]["containerStatuses"]
        sized = {"containerStatuses": [status | {"resources": {"requests": {"cpu": "1"}}}]}
        await cluster.patch(name, {"status": sized}, subresource="status")
    assert "queue root.a" in await refusal(ana, *resizing("p-0", 12))
    await ana.kubectl(*resizing("p-0", 3), "--dry-run=server")

    admitted, refused = [], []

    async def resize(name):
        try:
            await ana.kubectl(*resizing(name, 3))
            admitted.append(name)
        except SandboxError as error:
            refused.append(str(error))

    async with anyio.create_task_group() as tasks:
        for name in names:
            tasks.start_soon(resize, name)
    assert len(admitted) == 1
    assert ["would pass a limit" in each for each in refused] == [True, True]
    await ana.kubectl(*resizing(admitted[0], "500m"))


async def test_what_only_the_cluster_may_say_is_refused(cluster, ana):
    await cluster.add_nodes(1)
    await start(cluster, queue("default"))
    await ana.apply(
        pod("p", app="g", annotations=gang(task_group("all", 2))),
        devices.resource_claim("gpu", devices.request()),
        claim("data", "none"),
    )
    await cluster.until_running("p")
    [placeholder] = await cluster.until(lambda: cluster.placeholders(bound=True))
    infeasible = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    hold = {"gang-reconciler/volume-deadline": json.dumps({"deadline": 2**33, "claim": ""})}
    home = f"namespace/{cluster.namespace}"

    def annotated(key, value):
        return {"metadata": {"annotations": {f"yunikorn.apache.org/namespace.{key}": value}}}

    for cause, *write in (
        ("status.startTime", "pod/p", {"status": {"startTime": "2100-01-01T00:00:00Z"}}, "status"),
        ("status.phase", "pod/p", {"status": {"phase": "Succeeded"}}, "status"),
        ("PodResizePending", "pod/p", {"status": {"conditions": [infeasible]}}, "status"),
        (
            "spec.containers",
            f"pod/{name_of(placeholder)}",
            {"spec": {"containers": [placeholder["spec"]["containers"][0] | {"image": "mine"}]}},
        ),
        ("allocation", "resourceclaim/gpu", {"status": devices.allocated("node-0", "a")}, "status"),
        ("volume-deadline", "pvc/data", {"metadata": {"annotations": hold}}),
        ("namespace.guaranteed", home, annotated("guaranteed", '{"cpu": "99"}')),
        ("namespace.quota", home, annotated("quota", '{"cpu": "99"}'), "status"),
        ("enableYuniKorn", home, annotated("enableYuniKorn", "false")),
    ):
        assert cause in await refusal(ana, *patching(*write))
    assert "volume-deadline" in await ana.refusal(claim("new", "none", annotations=hold))

    gate = {"status": {"conditions": [{"type": "example.com/ready", "status": "True"}]}}
    await ana.kubectl(*patching("pod/p", gate, "status"))
    await ana.kubectl(*patching(home, annotated("enableYuniKorn", "true")))
    await cluster.kubectl(*patching(home, annotated("quota", '{"cpu": "99"}')))


async def test_a_grace_of_a_week_stretches_a_time_limit_by_the_cap_alone(cluster, ana):
    await cluster.add_nodes(1)
    brief = {"time-limit.max": "1s", "preemption.max-grace": "1s"}
    await start(cluster, queue("default", properties=brief))
    slow = {"stop_seconds": 7 * 86400}
    await ana.apply(
        pod("week", terminationGracePeriodSeconds=7 * 86400, **slow),
        pod("ages", terminationGracePeriodSeconds=10**12, **slow),
    )
    await cluster.until(lambda: len(cluster.events(reason="TimeLimit", action="Deleted")) == 2)
    await cluster.until(lambda: not cluster.pods())
