import json
import re
import shutil

import anyio

from reconciler.kube import kinds
from reconciler.kube.errors import ApiError
from reconciler.sandbox.objects import labels_of, name_of
from tests.support.chart import (
    NAME,
    USER_INFO,
    command,
    helm,
    objects_in,
    render,
    user_of,
    workload,
)
from tests.support.chart_values import CHART
from tests.support.manifests import (
    PLACEHOLDER,
    claim,
    config_map,
    gang,
    gang_job,
    manifest,
    pod,
    storage_class,
    task_group,
)
from tests.upgrade.released import fixture

RESTRICTED = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
QUEUES = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues: [{name: default}, {name: small, resources: {max: {vcore: %d}}}]
"""


def own_pods(cluster, component):
    return [
        p for p in cluster.pods() if labels_of(p).get("app.kubernetes.io/component") == component
    ]


def driver(name):
    return pod(name, app=name, annotations=gang(task_group("all", 3)))


async def test_the_daemon_works_under_the_charts_account_through_an_upgrade(cluster, release):
    await cluster.add_nodes(2)
    await release.deploy(config={"queues": QUEUES % 1})
    replica = await release.start_replica()

    await cluster.create(storage_class("fast"), claim("data", "fast"))
    await cluster.create(gang_job("training", members=2), driver("spark"))
    await cluster.create(pod("stateful", claims=["data"]), pod("big", cpu=2, queue="root.small"))
    await cluster.until_running("spark", "stateful")
    await cluster.create(pod("executor", app="spark", annotations=gang(member_of="all")))
    await cluster.until_running("executor")
    await cluster.until(lambda: len(cluster.running("training")) == 2)
    await cluster.until(lambda: "root.small" in cluster.why_pending("big"))

    certificate = release.objects["Secret", f"{NAME}-tls"]["data"]
    await release.deploy("upgrade", config={"queues": QUEUES % 2})
    assert release.objects["Secret", f"{NAME}-tls"]["data"] == certificate
    await cluster.until_running("big")
    assert user_of(await cluster.create(pod("after-the-upgrade"))) == "admin"

    await cluster.until(lambda: cluster.events("big", reason="Scheduled"))
    assert await replica.terminate() == 0
    assert "Forbidden" not in replica.log()


async def test_the_port_that_the_notes_advise_for_private_gke_is_where_the_webhooks_are_sent(plane):
    async def notes(*options):
        printed = await helm(plane, "install", NAME, CHART, "--dry-run", *options)
        return printed.partition("NOTES:")[2]

    [advice] = re.findall(r"GKE.*--set (\S+\d)", await notes(), re.DOTALL)
    assert f"--set {advice}" in (CHART.parent / "docs/operators/install.md").read_text()
    assert "GKE" not in await notes("--set", advice)

    rendered = await render(plane, "--set", advice, networkPolicy={"enabled": True})
    [container] = rendered["Deployment", NAME]["spec"]["template"]["spec"]["containers"]
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    [served] = rendered["Service", f"{NAME}-webhook"]["spec"]["ports"]
    _, admitted = rendered["NetworkPolicy", NAME]["spec"]["ingress"]
    assert ports[served["targetPort"]] == ports[admitted["ports"][0]["port"]] == 10250
    assert {"name": "RECONCILER_WEBHOOK_PORT", "value": "10250"} in container["env"]


async def test_an_upgrade_can_reuse_the_values_of_the_last_release(plane, tmp_path):
    """With --reuse-values, Helm takes the old chart's defaults in place of the new one's."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    (chart / "values.yaml").write_text(json.dumps(fixture("interface")["chartValues"]))
    extras = ("serviceMonitor", "prometheusRule", "grafanaDashboard", "networkPolicy")
    values = {extra: {"enabled": True} for extra in extras}
    rendered = objects_in(await helm(plane, "template", NAME, chart, values=values))
    assert ("Deployment", NAME) in rendered


async def test_uninstalling_removes_its_own_placeholders_and_nothing_else(cluster, release):
    def schedulers_own(kind):
        inside = [each for each in cluster.all(kind) if "yunikorn" in name_of(each)]
        return [each for each in inside if each["metadata"]["namespace"] == release.namespace]

    await cluster.patch(manifest("v1", "Namespace", release.namespace), RESTRICTED)
    marks = {PLACEHOLDER: "true", "gang-reconciler/instance": "yunikorn"}
    await cluster.create(pod("lookalike", labels=marks, schedulerName="other"))
    await cluster.add_nodes(1)
    await release.deploy(
        config={"queues": QUEUES % 1}, networkPolicy={"enabled": True}, settings={"leaseSeconds": 4}
    )
    replica = await release.start_replica()
    await cluster.create(driver("spark"))
    await cluster.until_running("spark")
    stored = {"yunikorn-defaults", "yunikorn-accounts", "yunikorn-history-0"}
    await cluster.until(lambda: stored <= set(map(name_of, schedulers_own(kinds.CONFIG_MAPS))))
    await cluster.until(lambda: len(own_pods(cluster, "scheduler")) == 2)

    code, said = await command(cluster, "cleanup", "-n", release.namespace, "--dry-run")
    assert (code, said.count("would delete Pod")) == (0, 2), said
    code, said = await command(cluster, "cleanup", "-n", release.namespace)
    assert (code, "is still running" in said) == (1, True), said
    assert len(cluster.placeholders(bound=True)) == 2

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(release.helm, "uninstall", NAME)
        [hook] = await cluster.until(lambda: own_pods(cluster, "cleanup"))
        replica.kill()  # its account is gone, so it could not give its Lease up anyway
        token = await release.token(hook["spec"]["serviceAccountName"])
        code, said = await command(cluster, *hook["spec"]["containers"][0]["args"], token=token)
        await cluster.patch(hook, {"status": {"phase": "Succeeded"}}, subresource="status")
    assert (code, said.count("deleted Pod")) == (0, 2), said
    assert NAME not in await cluster.kubectl("get", "clusterroles,clusterrolebindings", "-oname")
    await cluster.until(lambda: list(map(name_of, cluster.placeholders())) == ["lookalike"])
    await cluster.until(
        lambda: not schedulers_own(kinds.LEASES) + schedulers_own(kinds.CONFIG_MAPS)
    )
    assert cluster.phase_of("spark") == "Running"
    await cluster.create(pod("no-webhook-is-left"))


async def test_an_outage_blocks_nothing_unrelated_and_lets_no_identity_in(cluster, release):
    async def is_refused(write):
        try:
            await write
        except ApiError as error:
            return "failed calling webhook" in str(error)
        return False

    as_bob, unnamed = {USER_INFO: '{"user": "bob"}'}, {"schedulerName": "default-scheduler"}
    earlier, web = await cluster.create(pod("earlier"), workload("Deployment", "earlier"))
    await release.deploy()
    path = kinds.PODS.path(cluster.namespace)
    await cluster.until(lambda: is_refused(cluster.api.create(path, pod("probe"), dry_run=True)))

    assert await is_refused(cluster.create(pod("forged", annotations=as_bob)))
    assert await is_refused(cluster.patch(earlier, {"metadata": {"annotations": as_bob}}))
    for kind in ("Job", "CronJob", "Deployment"):
        assert await is_refused(cluster.create(workload(kind, "a", annotations=as_bob, **unnamed)))
        await cluster.create(workload(kind, "unrelated", **unnamed))
    await cluster.create(pod("unrelated", **unnamed), pod("other", schedulerName="other"))
    await cluster.patch(earlier, {"metadata": {"labels": {"note": "fine"}}})
    await cluster.patch(earlier, {"status": {"phase": "Failed"}}, subresource="status")
    await cluster.patch(web, {"spec": {"replicas": 0}})
    await cluster.delete(earlier)

    await cluster.until(lambda: len(own_pods(cluster, "scheduler")) == 2)
    broken = {"queues.yaml": "partitions: 7"}
    await cluster.create(config_map("yunikorn-configs", broken, namespace=release.namespace))
    replica = await cluster.start_scheduler()
    assert await replica.metric("reconciler_config_valid") == 0
