"""Moving from YuniKorn, beside it, and back. Its stand-ins behave as YuniKorn 1.9 does."""

import json

from aiohttp import web
from aiohttp.test_utils import TestServer

from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import PODS
from reconciler.sandbox.objects import annotations_of
from reconciler.sandbox.process import free_port
from tests.support.chart import NAME, command, helm, objects_in, on_loopback, render, workload
from tests.support.chart_values import CHART
from tests.support.manifests import TASK_GROUPS, gang, manifest, node, pod, task_group
from tests.support.queues import configs, queue, queues_yaml, submitted_by

MIGRATION, CANARY = (CHART / f"values-{name}.yaml" for name in ("migration", "canary"))
PARAMETERS = "yunikorn.apache.org/schedulingPolicyParameters"
PLACEHOLDER = {"internal.yunikorn.apache.org/placeholder": "true"}


def its_deployment(cluster, name, replicas=0):
    made = workload("Deployment", f"yunikorn-{name}", schedulerName="default-scheduler")
    made["metadata"] |= {"namespace": cluster.scheduler_namespace, "labels": {"app": "yunikorn"}}
    made["spec"]["replicas"] = replicas
    return made


def missing(starts, said):
    return [each for each in starts if sum(x.startswith(each) for x in said.splitlines()) != 1]


async def test_preflight_compares_each_applications_queue_and_user(cluster):
    home, team = cluster.scheduler_namespace, cluster.namespace
    ana = {"annotations": submitted_by("ana")}
    ml = queue("ml", submitacl="ana,bob")
    await cluster.create(
        its_deployment(cluster, "scheduler", 1),
        its_deployment(cluster, "admission-controller", 1),
        configs(cluster, queues_yaml(ml, root={"submitacl": ""})),
        pod("same", app="same", queue="root.ml", **ana),
        pod("drained", app="drained", queue="root.retired", **ana),
        pod("executor", app="orphan", queue="root.ml", annotations=submitted_by("bob")),
        pod("labelled", app="labelled", queue="ml", labels={"yunikorn.apache.org/username": "ana"}),
    )
    before = {"same": "root.ml", "drained": "root.retired", "orphan": "root.ml"}

    async def active(request):
        rows = [{"applicationID": i, "queueName": q, "user": "ana"} for i, q in before.items()]
        return web.json_response(rows)

    rest = web.Application()
    rest.router.add_get("/ws/v1/partition/default/applications/active", active)
    async with TestServer(rest) as server:
        url = ("--yunikorn-url", str(server.make_url("/")))
        code, said = await command(cluster, "preflight", "-n", home, "-f", MIGRATION, *url)

    assert code == 1
    assert [line.split() for line in said.splitlines()[1:5]] == [
        [f"{team}/drained", "root.retired", "root.@recovery@", "ana", "ana"],
        [f"{team}/labelled", "?", "root.@recovery@", "?", "nobody"],
        [f"{team}/orphan", "root.ml", "root.ml", "ana", "bob"],
        [f"{team}/same", "root.ml", "root.ml", "ana", "ana"],
    ], said
    expected = [
        f"blocker: application {team}/drained: no queue will take it, so 1 waiting pod(s) will not",
        f"blocker: Pod {team}/labelled: its user 'ana' is named by the label",
        f"change: application {team}/orphan: its user changes from ana to bob",
        f"change: Deployment {home}/yunikorn-admission-controller: ",
    ]
    assert missing(expected, said) == [], said

    code, said = await command(cluster, "preflight", "-n", home, *url)
    assert (code, "Cannot read YuniKorn at" in said) == (2, True), said


async def test_preflight_says_nothing_of_yunikorn_where_volcano_is_replaced(cluster):
    grouped = {"scheduling.k8s.io/group-name": "group"}
    await cluster.create(pod("member", schedulerName="volcano", annotations=grouped))
    _, said = await command(cluster, "preflight", RECONCILER_OTHER_SCHEDULER_NAMES="volcano")
    assert said == "0 blocker(s), 0 change(s)\n"


async def test_the_migration_values_follow_yunikorns_installation_and_keep_its_service(cluster):
    home = cluster.scheduler_namespace
    service = manifest("v1", "Service", "yunikorn-service", namespace=home)
    service["spec"] = {"ports": [{"port": 9080}]}

    async def deploy(*flags):
        values = {"replicas": 1, "webhooks": on_loopback(free_port()) | {"failurePolicy": "Ignore"}}
        arguments = ("upgrade", "--install", NAME, CHART, "-n", home, "-f", MIGRATION, *flags)
        said = await helm(cluster.plane, *arguments, values=values)
        return said, objects_in(await helm(cluster.plane, "get", "manifest", NAME, "-n", home))

    def routes(objects):
        [container] = objects["Deployment", NAME]["spec"]["template"]["spec"]["containers"]
        hook, _ = objects["MutatingWebhookConfiguration", f"zzz-{NAME}"]["webhooks"]
        setting = {"name": "RECONCILER_ROUTE_ALL_NAMESPACES", "value": "true"}
        return setting in container["env"], "request.namespace" in str(hook["matchConditions"])

    scheduler, _ = await cluster.create(its_deployment(cluster, "scheduler"), service)
    await cluster.create(configs(cluster, "", name="yunikorn-defaults"))
    said, objects = await deploy()
    assert (routes(objects), "is still YuniKorn's" in said) == ((False, False), True)
    assert ("MutatingWebhookConfiguration", NAME) not in objects

    await cluster.delete(scheduler, service)
    _, objects = await deploy()
    ours, kept = (objects["Service", name]["spec"] for name in (NAME, "yunikorn-service"))
    assert (routes(objects), kept["selector"]) == ((False, False), ours["selector"])

    await cluster.create(its_deployment(cluster, "admission-controller"))
    _, objects = await deploy()
    assert (routes(objects), ("Service", "yunikorn-service") in objects) == ((True, True), True)


async def test_a_canary_that_is_down_refuses_only_what_names_it(cluster):
    team = cluster.namespace
    await cluster.kubectl(
        "create", "rolebinding", "ana", "--clusterrole=cluster-admin", "--user=ana"
    )
    await cluster.create(its_deployment(cluster, "admission-controller", 1))
    await cluster.create(
        node("pool", labels={"scheduler": "canary"}), pod("trial", schedulerName="canary")
    )
    code, said = await command(cluster, "preflight", "-n", "canary", "-f", CANARY)
    expected = [
        "blocker: Node pool: it has no taint",
        f"blocker: Namespace {team}: ",
        "2 blocker(s), 0",
    ]
    assert (code, missing(expected, said)) == (1, []), said

    rendered = await render(cluster.plane, "-f", CANARY, webhooks=on_loopback(free_port()))
    await cluster.create(*(each for (kind, _), each in rendered.items() if "Webhook" in kind))

    async def is_refused():
        try:
            await cluster.api.create(
                PODS.path(team), pod("x", schedulerName="canary"), dry_run=True
            )
        except ApiError as error:
            return "failed calling webhook" in str(error)
        return False

    await cluster.until(is_refused)
    stamped = {"annotations": submitted_by("ana"), "schedulerName": "default-scheduler"}
    await cluster.create(workload("Deployment", "web", **stamped), workload("Job", "job"))
    await cluster.kubectl("--as=ana", "annotate", "namespace", team, "note=admitted")


async def test_the_way_back_is_judged_and_gangs_are_prepared_for_it(cluster):
    home, team = cluster.scheduler_namespace, cluster.namespace
    cluster.excuse("I2")  # these pods are placed by hand
    await cluster.add_nodes(1)
    hard = gang(task_group("driver", 1), task_group("executors", 3), style="Hard", timeout=60)
    held = hard | gang(member_of="executors") | PLACEHOLDER
    fair = queue("fair", properties={"application.sort.policy": "fair"})
    await cluster.create(
        configs(cluster, queues_yaml(queue("default", max=8.5), fair)),
        pod("driver", app="spark", node="node-0", annotations=hard),
        *(pod(f"tg-{n}", app="spark", node="node-0", annotations=held) for n in range(2)),
        pod("whole", app="whole", node="node-0", annotations=gang(task_group("all", 1))),
        pod("waiting", app="waiting", queue="fair", annotations=hard),
        pod("own-form", app="own", annotations={"gang-reconciler/gang": "2"}),
    )
    code, said = await command(cluster, "preflight", "-n", home, "--back")
    expected = [
        "blocker: config: line ",
        f"blocker: application {team}/spark: YuniKorn may fail the running pods",
        f"blocker: application {team}/waiting: YuniKorn will fail its waiting pods",
        f"blocker: Pod {team}/own-form: YuniKorn will start its gang in part",
        "4 blocker(s)",
    ]
    assert (code, missing(expected, said)) == (1, []), said

    code, said = await command(cluster, "cleanup", "-n", home, "--for-yunikorn")
    assert code == 0, said
    driver, waiting, whole = [
        annotations_of(await cluster.get(name)) for name in ("driver", "waiting", "whole")
    ]
    assert json.loads(driver[TASK_GROUPS]) == [
        {"name": "executors", "minMember": 2, "minResource": {"cpu": "1"}}
    ]
    assert ("Hard" in driver[PARAMETERS], TASK_GROUPS in whole) == (False, False)
    style, timeout = waiting[PARAMETERS].split()
    assert (style, waiting[TASK_GROUPS]) == ("gangSchedulingStyle=Hard", hard[TASK_GROUPS])
    assert int(timeout.partition("=")[2]) > 60
