"""Records the fixtures of the last release in released.py: python -m tests.upgrade.record

That commit's own daemon plays scenes.py on the sandbox's API server, and is restarted. Then its
replies and the cluster's objects are kept, unchanged but for `managedFields`.
"""

import json
import os
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import aiohttp
import anyio

from reconciler.kube import kinds
from reconciler.sandbox.control_plane import control_plane
from release.tools import export, run
from tests.support.cluster import empty_cluster
from tests.upgrade import interface, scenes
from tests.upgrade.released import COMMIT, FIXTURES

KINDS = (
    *(kinds.NAMESPACES, kinds.NODES, kinds.CONFIG_MAPS, kinds.LEASES, kinds.RESOURCE_QUOTAS),
    *(kinds.STORAGE_CLASSES, kinds.CLAIMS, kinds.JOBS, kinds.PODS),
)
_PARTITION, _OURS = "/ws/v1/partition/default", "/ws/v1/reconciler"
ROUTES = (
    "/ws/v1/clusters",
    "/ws/v1/config",
    "/ws/v1/partitions",
    "/ws/v1/scheduler/healthcheck",
    "/ws/v1/scheduler/node-utilizations",
    "/ws/v1/history/apps",
    "/ws/v1/history/containers",
    "/ws/v1/events/batch",
    "/ws/v1/fullstatedump",
    "/debug/fullstatedump",
    f"{_PARTITION}/placementrules",
    f"{_PARTITION}/queues",
    f"{_PARTITION}/queue/root?subtree",
    f"{_PARTITION}/queue/root.later/applications",
    f"{_PARTITION}/queue/root.later/applications/active",
    f"{_PARTITION}/queue/root.later/application/spark",
    f"{_PARTITION}/applications/active",
    f"{_PARTITION}/applications/completed",
    f"{_PARTITION}/applications/rejected",
    f"{_PARTITION}/application/spark",
    f"{_PARTITION}/nodes",
    f"{_PARTITION}/node/spark",
    f"{_PARTITION}/usage/users",
    f"{_PARTITION}/usage/user/alice",
    f"{_PARTITION}/usage/groups",
    f"{_PARTITION}/usage/group/staff",
    f"{_OURS}/overview",
    f"{_OURS}/applications",
    f"{_OURS}/applications/default/spark",
    f"{_OURS}/applications/default/large",
    f"{_OURS}/nodes",
    f"{_OURS}/config",
    *(f"{_OURS}/explain/default/{pod}" for pod in ("spark", "large", "preemptor", "stateful")),
)


async def record(directory):
    source = export(COMMIT, directory / "source")
    os.environ["PYTHONPATH"] = str(source)
    described = json.loads(run(sys.executable, interface.__file__))
    async with (
        control_plane(directory / "plane") as plane,
        empty_cluster(plane, directory) as cluster,
    ):
        cluster.namespace = cluster.scheduler_namespace = "default"
        with chdir(source):  # which is where `python -m reconciler` looks first
            await (await scenes.play(cluster)).terminate()
            scheduler = await cluster.start_scheduler()

        async def has_settled():
            waiting = await scheduler.metric("reconciler_pending_pods")
            return waiting == len(cluster.pods(phase="Pending"))

        await cluster.until(has_settled)
        accept = {"Accept": "application/json"}
        async with aiohttp.ClientSession(
            scheduler.url, headers=accept, raise_for_status=True
        ) as http:
            described["routes"] = {
                route: sorted(interface.fields(await (await http.get(route)).json()))
                for route in ROUTES
            }
            described["metrics"] = sorted(
                interface.series(await (await http.get("/metrics")).text())
            )
        stored = {"time": time.time(), "objects": [obj async for obj in _objects(cluster.api)]}

    folder = FIXTURES / COMMIT
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "interface.json").write_text(json.dumps(described, indent=1) + "\n")
    lines = ",\n".join(map(json.dumps, stored["objects"]))
    (folder / "stored.json").write_text(f'{{"time": {stored["time"]}, "objects": [\n{lines}\n]}}\n')


async def _objects(api):
    for kind in KINDS:
        for obj in (await api.get(kind.path()))["items"]:
            meta = obj["metadata"]
            home = meta["name"] if kind is kinds.NAMESPACES else meta.get("namespace")
            if home in (None, "default", scenes.TIGHT) and meta["name"] != "kube-root-ca.crt":
                meta.pop("managedFields", None)
                yield {"apiVersion": kind.api_version, "kind": kind.name, **obj}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        anyio.run(record, Path(scratch))
