from reconciler.sandbox.process import LOOPBACK, free_port
from tests.support.chart import command, workload
from tests.support.manifests import config_map, gang, manifest, pod, priority_class, task_group
from tests.support.queues import budget, configs, daemon_set, queue, queues_yaml, submitted_by

UNNAMED = {"schedulerName": "default-scheduler"}


def yunikorn(namespace):
    """What an installation of it looks like. Its webhook has no rules, so nothing calls it."""
    scheduler = workload("Deployment", "yunikorn-scheduler", **UNNAMED)
    scheduler["metadata"] |= {"namespace": namespace, "labels": {"app": "yunikorn"}}
    hook = {
        "name": "admission-webhook.yunikorn.mutate-pods",
        "clientConfig": {"url": f"https://{LOOPBACK}:{free_port()}/mutate"},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    name, kind = "yunikorn-admission-controller-mutations", "MutatingWebhookConfiguration"
    return scheduler, manifest("admissionregistration.k8s.io/v1", kind, name, webhooks=[hook])


async def test_it_lists_what_would_change_with_an_account_that_can_only_read(cluster):
    home, team = cluster.scheduler_namespace, cluster.namespace
    await cluster.kubectl("create", "clusterrole", "reader", "--verb=list", "--resource=*.*")
    account = f"--serviceaccount={team}:default"
    await cluster.kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", account)
    token = (await cluster.kubectl("create", "token", "default")).strip()

    await cluster.create(workload("Job", "fine", annotations=gang(task_group("all", 2))))
    assert await command(cluster, "preflight", "-n", home, token=token) == (
        0,
        "0 blocker(s), 0 change(s)\n",
    )

    other = await cluster.add_namespace(
        f"{team}-2", annotations={"yunikorn.apache.org/namespace.quota": "8 cores"}
    )
    mark = {"internal.yunikorn.apache.org/placeholder": "true"}
    await cluster.create(
        *yunikorn(home),
        config_map("yunikorn-configs", {"kubernetes.qps": "1000"}, namespace=home),
        workload("Job", "bad", annotations=gang(task_group("all", -2))),
        workload("CronJob", "lower", annotations=gang(task_group("all", 2), style="hard")),
        workload("CronJob", "large", cpu=2, annotations=gang(task_group("all", 2))),
        workload("StatefulSet", "routed", **UNNAMED),
        pod("anonymous", annotations=gang(task_group("all", 2))),
        pod("namesake", app="fine", namespace=other),
        pod("tg-fine", app="fine", annotations=mark),
    )
    await cluster.until(lambda: len(cluster.pods("bad")) == 2)
    code, said = await command(cluster, "preflight", "-n", home, token=token)
    lines = said.splitlines()
    expected = [
        f"blocker: Deployment {home}/yunikorn-scheduler: YuniKorn's scheduler is active",
        "blocker: MutatingWebhookConfiguration yunikorn-admission-controller-mutations: ",
        f"blocker: Job {team}/bad: its new pods are rejected: ",
        "change: config: these YuniKorn keys have no effect here: kubernetes.qps",
        f"change: Namespace {other}: yunikorn.apache.org/namespace.quota is ignored",
        f"change: CronJob {team}/lower: its gangSchedulingStyle is read as Hard",
        f"change: CronJob {team}/large: it asks for more cpu than task group 'all'",
        f"change: StatefulSet {team}/routed: YuniKorn's webhook takes its pods",
        f"change: Pod {team}/anonymous: it has no application id",
        "change: application 'fine': it becomes one application in each",
        f"change: Namespace {team}: 1 placeholder(s) of YuniKorn",
    ]
    assert code == 1
    assert [each for each in expected if sum(x.startswith(each) for x in lines) != 1] == [], said

    migrating = {"RECONCILER_ROUTE_ALL_NAMESPACES": "true", "RECONCILER_INVALID_GANGS": "warn"}
    _, said = await command(cluster, "preflight", token=token, **migrating)
    assert f"change: Job {team}/bad: its pods get a warning" in said
    assert f"blocker: ConfigMap {home}/yunikorn-configs: a scheduler in namespace" in said
    assert "/routed" not in said


async def test_a_cluster_that_it_may_not_read_is_not_reported_as_clean(cluster):
    token = (await cluster.kubectl("create", "token", "default")).strip()
    code, said = await command(cluster, "preflight", token=token)
    assert (code, "403 Forbidden" in said, "Traceback" in said) == (2, True, False), said


async def test_it_names_the_workloads_that_lose_a_privilege_or_a_protection(cluster):
    home, team = cluster.scheduler_namespace, cluster.namespace
    lent = queue("default", properties={"time-limit.max": "1h"})
    safe = queue("safe", properties={"preemption.policy": "disabled"})
    trusted = daemon_set("trusted", pod(None))
    trusted["metadata"]["namespace"] = home
    reader = workload("CronJob", "reader", **UNNAMED)
    [container] = reader["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    container["args"] = ["gang-reconciler.scheduling:9080"]
    protections = {"priorityClassName": "high", "terminationGracePeriodSeconds": 3600}
    await cluster.create(
        configs(cluster, queues_yaml(queue("owed", guaranteed=1), lent, safe)),
        priority_class("high", 10),
        budget("kept", {"kept": "yes"}, minAvailable=1),
        daemon_set("ours", pod(None)),
        daemon_set("theirs", pod(None, **UNNAMED)),
        trusted,
        reader,
        workload("CronJob", "pinned", node="node-0"),
        pod("borrower", labels={"kept": "yes"}, **protections),
        pod("protected", queue="safe", labels={"kept": "yes"}, **protections),
        *(pod(user, app="shared", annotations=submitted_by(user)) for user in ("ana", "bob")),
    )
    code, said = await command(cluster, "preflight", "-n", home)
    expected = [
        f"CronJob {team}/pinned: its nodeName becomes node affinity",
        f"CronJob {team}/reader: it seems to read the scheduler's REST API",
        f"DaemonSet {team}/ours: its pods are ordinary work",
        f"DaemonSet {team}/theirs: room is kept for its waiting pods for 5m at most",
        f"Pod {team}/borrower: a preemption gives it 10m to stop",
        f"Pod {team}/borrower: it is deleted 10m after time-limit.max",
        f"Pod {team}/borrower: its disruption budget delays a reclaim by 30m at most",
        f"Pod {team}/borrower: its priority does not keep what root.default has borrowed",
        f"application {team}/shared: it becomes one application for each of its users: ana, bob",
    ]
    *lines, _ = said.splitlines()
    assert code == 0
    assert len(lines) == len(expected), said
    for line, start in zip(lines, expected, strict=True):
        assert line.startswith(f"change: {start}")
