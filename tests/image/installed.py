"""The chart on the real node, and workloads that can run there."""

import json

import aiohttp

from reconciler.kube import kinds
from reconciler.sandbox.objects import labels_of, name_of, uid_of
from reconciler.web.address import address_in
from tests.image.host import REPOSITORY, SLEEPER
from tests.image.node import POD_LOGS
from tests.support import manifests
from tests.support.chart import NAME, helm, until_webhooks_answer
from tests.support.chart_values import CHART

NAMESPACE = "scheduling"
PATIENCE = 120
SMALL = {"cpu": "10m", "gpus": 1}


class Installed:
    def __init__(self, cluster):
        self._cluster = cluster

    async def helm(self, *arguments, values=None):
        return await helm(self._cluster.plane, *arguments, "-n", NAMESPACE, values=values)

    async def deploy(self, chart=CHART, tag="current", **settings):
        values = {
            "image": {"repository": REPOSITORY, "tag": tag, "pullPolicy": "Never"},
            # On two cores, a rolling upgrade's extra replicas would preempt the test's pods.
            "resources": {"requests": {"cpu": "100m"}},
            "settings": {"placeholderImage": SLEEPER, **settings},
        }
        await self.helm("upgrade", "--install", "--create-namespace", NAME, chart, values=values)
        await self.until_rolled_out()

    async def until_rolled_out(self):
        """Until two ready replicas of the newest template are all there is."""
        cluster = self._cluster
        await cluster.plane.kubectl(
            "-n", NAMESPACE, "rollout", "status", f"deployment/{NAME}", f"--timeout={PATIENCE}s"
        )
        await cluster.until(lambda: len(self.replicas()) == 2 and self.leader(), timeout=PATIENCE)

    async def until_serving(self):
        await until_webhooks_answer(self._cluster)

    async def uninstall(self):
        if NAME in await self.helm("list", "--short"):
            await self.helm("uninstall", NAME)
        await self._cluster.until(lambda: not self.replicas(), timeout=PATIENCE)

    def replicas(self):
        return [
            pod
            for pod in self._cluster.pods()
            if labels_of(pod).get("app.kubernetes.io/component") == "scheduler"
        ]

    def leader(self):
        """The replica that the Lease names, if there is one."""
        for lease in self._cluster.all(kinds.LEASES):
            if name_of(lease) == "yunikorn" and (holder := lease["spec"].get("holderIdentity")):
                host = address_in(holder).host
                return next((pod for pod in self.replicas() if name_of(pod) == host), None)
        return None

    async def get(self, replica, path):
        url = f"http://{replica['status']['podIP']}:9080{path}"
        as_admin = {"Authorization": f"Bearer {self._cluster.plane.admin_token}"}
        async with aiohttp.request("GET", url, headers=as_admin, raise_for_status=True) as reply:
            return await reply.json()

    def faults(self):
        crashed = [
            f"{name_of(pod)} was restarted"
            for kind, _, pod in self._cluster.history
            if kind == "Pod" and pod["metadata"]["namespace"] == NAMESPACE
            if any(each["restartCount"] for each in pod["status"].get("containerStatuses", ()))
        ]
        complaints = [
            f"{file}: {line}"
            for file in POD_LOGS.glob(f"{NAMESPACE}_*/*/*.log")
            for line in file.read_text().splitlines()
            if "Traceback" in line
        ]
        return [*dict.fromkeys(crashed), *complaints]


def runnable(manifest):
    """With the one image that the node has."""
    return json.loads(json.dumps(manifest).replace(manifests.IMAGE, SLEEPER))


def driver(name, members):
    groups = manifests.gang(manifests.task_group("all", members, **SMALL))
    return runnable(manifests.pod(name, app=name, annotations=groups, **SMALL))


def executors(app, count, prefix="executor"):
    member = manifests.gang(member_of="all")
    return map(
        runnable, manifests.pods(f"{app}-{prefix}", count, app=app, annotations=member, **SMALL)
    )


def running_placeholders(cluster):
    return {uid_of(pod) for pod in cluster.placeholders() if pod["status"]["phase"] == "Running"}


def placeholders_ever(cluster):
    return {
        uid_of(obj)
        for kind, _, obj in cluster.history
        if kind == "Pod" and manifests.PLACEHOLDER in labels_of(obj)
    }
