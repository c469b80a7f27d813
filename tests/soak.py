"""Random workloads and faults on a real API server, for a given time: `python -m tests.soak`.

Two replicas last the whole run, so that a leak shows in their memory. Leadership moves between
them by pausing the leader, and not by killing it.
"""

import itertools
import random
import re
import tempfile
from collections import Counter
from pathlib import Path

import anyio
import typer

from reconciler.kube import kinds
from reconciler.logs import configure_logs
from reconciler.sandbox.control_plane import control_plane
from tests.support import lives, manifests
from tests.support.cluster import empty_cluster
from tests.support.proxy import SPOILERS, fault_proxy

LEASE_SECONDS = 5
POOL = {"nodeSelector": {"pool": "batch"}, "tolerations": [{"key": "batch", "operator": "Exists"}]}


class Soak:
    def __init__(self, cluster, proxy, seed):
        self.cluster, self.proxy, self.seed = cluster, proxy, seed
        self.counts = Counter()
        self.memory = []  # after each round: the pods so far, and each replica's MiB

    async def run(self, seconds):
        cluster, chance = self.cluster, random.Random(self.seed)
        await lives.prepare(cluster)
        await cluster.add_nodes(8, labels={"pool": "batch"}, taints=[manifests.taint("batch")])
        for _ in range(2):
            await cluster.start_scheduler(
                port=self.proxy.port, lease_seconds=LEASE_SECONDS, **lives.SETTINGS
            )
        end = anyio.current_time() + seconds
        async with anyio.create_task_group() as faults:
            faults.start_soon(self._cause_faults)
            for number in itertools.takewhile(
                lambda _: anyio.current_time() < end, itertools.count()
            ):
                await self._round(number, chance)
            faults.cancel_scope.cancel()

    async def _round(self, number, chance):
        life = lives.Life(self.cluster, f"life-{number}")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(getattr(life, chance.choice(lives.STORIES)))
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
        while True:
            await anyio.sleep(chance.uniform(0, 3))
            fault = chance.choice([*SPOILERS, "cut watches", "410", "lagging watch", "pause"])
            kind = chance.choice([kinds.PODS, kinds.NODES, kinds.CLAIMS])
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
            else:
                await self._pause_leader()
            proxy.requests.clear()

    async def _pause_leader(self):
        leader = await self.cluster.leader()
        leader.pause()
        try:
            await self.cluster.leader()
        finally:
            leader.resume()

    def report(self):
        print(", ".join(f"{name}: {count}" for name, count in self.counts.items()))
        # The first half warms up caches and the allocator.
        (pods_before, *before), (pods, *after) = self.memory[len(self.memory) // 2], self.memory[-1]
        for replica, then, now in zip(self.cluster.schedulers, before, after, strict=True):
            growth = f"{now - then:+.1f} MiB over the last {pods - pods_before} batch pods"
            print(f"{replica.name}: {now:.1f} MiB resident, {growth}")


def _mebibytes(replica):
    status = Path(f"/proc/{replica.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+) kB", status)[1]) / 1024


async def _soak(seconds, seed, directory):
    async with (
        control_plane(directory / "plane") as plane,
        fault_proxy(plane) as proxy,
        empty_cluster(plane, directory) as cluster,
    ):
        soak = Soak(cluster, proxy, seed)
        await soak.run(seconds)
    soak.report()
    return cluster.faults() + cluster.violations()


def main(minutes: float = typer.Option(10, min=0.1), seed: int = 0):
    """Run random workloads and faults, check the invariants, and report memory growth."""
    configure_logs("error")
    directory = Path(tempfile.mkdtemp(prefix="gang-reconciler-soak-"))
    print(f"Seed {seed}, for {minutes:g} min. The logs are in {directory}", flush=True)
    faults = anyio.run(_soak, minutes * 60, seed, directory)
    print("\n".join(faults) or "No invariant was broken.")
    raise typer.Exit(bool(faults))


if __name__ == "__main__":
    typer.run(main)
