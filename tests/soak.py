"""Random workloads and faults on a real API server, for a given time: `python -m tests.soak`.

Two replicas last the whole run, so that a leak shows in their memory. Leadership moves between
them by pausing the leader, and not by killing it.

Three things go on at once, each on nodes of its own: gangs' lives (lives.py), batches of plain pods
and gangs, and teams that keep a GPU cluster full (teams.py).

The replicas grow until their bounded histories are full, of which the jobs' takes hours here. So
growth alone shows no leak: `tests/pure/test_garbage.py` checks what ended work leaves behind.
"""

import itertools
import json
import random
import re
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import anyio
import typer

from reconciler.kube import kinds
from reconciler.kube.errors import Refused
from reconciler.logs import configure_logs
from reconciler.sandbox.control_plane import control_plane
from reconciler.sandbox.device_driver import DEVICES
from reconciler.sandbox.objects import labels_of, name_of
from tests.support import lives, manifests
from tests.support.cluster import empty_cluster
from tests.support.fabric import RACK
from tests.support.operator_crds import COSCHEDULING_GROUP
from tests.support.proxy import SPOILERS, fault_proxy
from tests.support.queues import configs
from tests.support.teams import TEAMS, Feature, Teams

LEASE_SECONDS = 5
STARVATION_SECONDS = 600
POOL = {"nodeSelector": {"pool": "batch"}, "tolerations": [{"key": "batch", "operator": "Exists"}]}


class Soak:
    def __init__(self, cluster, proxy, seed, features):
        self.cluster, self.proxy, self.seed = cluster, proxy, seed
        self.teams, self.counts = Teams(seed, features), Counter()
        self.nodes = {name_of(each): each for each in self.teams.nodes()}
        self.memory = []  # after each round: the pods so far, and each replica's MiB

    async def run(self, seconds):
        cluster, chance = self.cluster, random.Random(self.seed)
        await lives.prepare(cluster)
        await cluster.add_nodes(8, labels={"pool": "batch"}, taints=[manifests.taint("batch")])
        objects = list(self.teams.device_objects(attaching=True))
        # The stand-in driver publishes a node's devices, and does so again when it is replaced.
        for each in [each for each in objects if each["kind"] == "ResourceSlice"]:
            objects.remove(each)
            meta = self.nodes[each["spec"]["nodeName"]]["metadata"]
            meta["annotations"] = {DEVICES: json.dumps(each["spec"]["devices"])}
        await cluster.create(COSCHEDULING_GROUP, *self.nodes.values(), *objects)
        await self._configure()
        settings = {"lease_seconds": LEASE_SECONDS, "topology_levels": RACK, **lives.SETTINGS}
        for _ in range(2):
            await cluster.start_scheduler(port=self.proxy.port, **settings)
        end = anyio.current_time() + seconds
        async with anyio.create_task_group() as faults:
            faults.start_soon(self._cause_faults)
            async with anyio.create_task_group() as work:
                work.start_soon(self._keep_teams_busy, end)
                for number in itertools.takewhile(
                    lambda _: anyio.current_time() < end, itertools.count()
                ):
                    await self._round(number, chance)
            faults.cancel_scope.cancel()
        await cluster.until(lambda: not cluster.devices_of(), timeout=lives.PATIENCE)

    async def _keep_teams_busy(self, end):
        cluster, teams = self.cluster, self.teams
        while (now := anyio.current_time()) < end or teams.jobs:
            if now < end:
                await cluster.create(*teams.submit(now))
            await anyio.sleep(0.5)
            done = teams.collect(cluster, now, STARVATION_SECONDS, jobs_replace_pods=True)
            await self._delete(*done)
            self.counts["beats"] += 1
            self.counts["beats with a backlog"] += any(
                "example.com/job" in labels_of(each) and cluster.why_pending(each)
                for each in cluster.pods(phase="Pending")
            )

    async def _delete(self, *objects, **options):
        for each in objects:
            with suppress(Refused):  # it was evicted, or its owner took it along
                await self.cluster.delete(each, **options)

    async def _configure(self, held=None):
        config = configs(self.cluster, lives.queues(self.teams.queue(held)))
        await self.cluster.patch(config, {"data": config["data"]})

    async def _round(self, number, chance):
        life = lives.Life(self.cluster, f"life-{number}")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(
                getattr(life, chance.choice(lives.stories(Feature.DEVICES in self.teams.features)))
            )
            for index in range(4):
                size, cpu = chance.randint(2, 12), chance.randint(1, 4)
                tasks.start_soon(self._batch, f"batch-{number}-{index}", size, cpu, index % 2)
        await life.check()
        await self.cluster.delete(manifests.manifest("v1", "Namespace", life.namespace))
        self.counts["rounds"] += 1
        self.memory.append((self.counts["batch pods"], *map(_mebibytes, self.cluster.schedulers)))

    async def _batch(self, name, size, cpu, is_gang):
        cluster = self.cluster
        marks = (
            manifests.gang(manifests.task_group("all", size, cpu=cpu, **POOL)) if is_gang else {}
        )
        pods = manifests.pods(
            name, size, app=name, cpu=cpu, run_seconds=0.5, annotations=marks, **POOL
        )
        await cluster.create(*pods)
        await cluster.until(lambda: len(cluster.pods(name, phase="Succeeded")) == size, timeout=300)
        await cluster.delete(*pods)
        self.counts["batch pods"] += size

    async def _cause_faults(self):
        chance, proxy = random.Random(f"faults {self.seed}"), self.proxy
        faults = [*SPOILERS, "cut watches", "410", "lagging watch", "pause", "node replaced"]
        faults += ["queue held"] * (Feature.HOLDS in self.teams.features)
        watched = [kinds.PODS, kinds.NODES, kinds.CLAIMS]
        watched += [kinds.RESOURCE_CLAIMS, kinds.RESOURCE_SLICES] * (
            Feature.DEVICES in self.teams.features
        )
        while True:
            await anyio.sleep(chance.uniform(0, 3))
            fault, kind = chance.choice(faults), chance.choice(watched)
            self.counts[fault] += 1
            if fault in SPOILERS:
                await SPOILERS[fault](proxy.on_write(1, times=chance.randint(1, 8))).reached(
                    timeout=300
                )
            elif fault == "cut watches":
                proxy.cut_watches()
            elif fault == "410":
                proxy.expire_watches(kind)
            elif fault == "lagging watch":
                with proxy.lag_watches(kind, 1):
                    await anyio.sleep(3)
            elif fault == "node replaced":
                await self._replace(chance.choice(list(self.nodes.values())))
            elif fault == "queue held":
                await self._configure(held=chance.choice(TEAMS))
                await anyio.sleep(8)  # longer than the checker excuses
                await self._configure()
            else:
                await self._pause_leader()
            proxy.requests.clear()

    async def _replace(self, node):
        cluster = self.cluster
        await cluster.delete(node)
        lost = (each for each in cluster.all(kinds.PODS) if cluster.node_of(each) == name_of(node))
        await self._delete(*list(lost), grace_seconds=0)
        await cluster.create(node)

    async def _pause_leader(self):
        leader = await self.cluster.leader()
        leader.pause()
        try:
            await self.cluster.leader()
        finally:
            leader.resume()

    def report(self):
        for counts in (self.counts, self.teams.counts):
            print(", ".join(f"{name}: {count}" for name, count in sorted(counts.items())))
        # The first half warms up caches and the allocator.
        (pods_before, *before), (pods, *after) = self.memory[len(self.memory) // 2], self.memory[-1]
        for replica, then, now in zip(self.cluster.schedulers, before, after, strict=True):
            growth = f"{now - then:+.1f} MiB over the last {pods - pods_before} batch pods"
            print(f"{replica.name}: {now:.1f} MiB resident, {growth}")


def _mebibytes(replica):
    status = Path(f"/proc/{replica.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+) kB", status)[1]) / 1024


async def _soak(seconds, seed, features, directory):
    async with (
        control_plane(directory / "plane") as plane,
        fault_proxy(plane) as proxy,
        empty_cluster(plane, directory) as cluster,
    ):
        soak = Soak(
            cluster, proxy, seed, features if plane.has_devices else features - {Feature.DEVICES}
        )
        await soak.run(seconds)
    soak.report()
    return soak.teams.starved + cluster.faults() + cluster.violations()


def main(
    minutes: float = typer.Option(10, min=0.1),
    seed: int = 0,
    without: Annotated[list[Feature] | None, typer.Option(help="Features to leave out.")] = None,
):
    """Run random workloads and faults, check the invariants, and report memory growth."""
    configure_logs("error")
    directory = Path(tempfile.mkdtemp(prefix="gang-reconciler-soak-"))
    print(f"Seed {seed}, for {minutes:g} min. The logs are in {directory}", flush=True)
    faults = anyio.run(_soak, minutes * 60, seed, set(Feature) - set(without or ()), directory)
    print("\n".join(faults) or "No invariant was broken.")
    raise typer.Exit(bool(faults))


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
