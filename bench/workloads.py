"""The clusters and pods that the contenders are given."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from reconciler.kube.api import Json
from reconciler.sandbox.nodes import HOSTNAME
from tests.support.manifests import ZONE, config_map, gang, node, pod, task_group
from tests.support.queues import queue, queues_yaml

TRACE_NODES, TRACE_PODS = "openb_node_list_all_node.csv", "openb_pod_list_default.csv"
GANG_MEMBERS = 10

_ZONES = 10
APP_PODS = 50
_GANGS_PER_QUEUE = 5
_NODE_CPUS = 64


class Name(StrEnum):
    PLAIN = "plain"
    SPREAD = "spread"
    TOLERATIONS = "tolerations"
    GANGS = "gangs"
    TRACE = "trace"
    ARRIVALS = "arrivals"
    BLOCKED = "blocked"


@dataclass(frozen=True)
class Sizes:
    nodes: int = 5000
    pods: int = 5000
    arrivals: int = 500
    blockers: int = 10_000
    trace: Path | None = None


@dataclass(frozen=True)
class Workload:
    nodes: list[Json]
    backlog: list[Json]  # exists before the scheduler starts
    arrivals: list[Json] = field(default_factory=list)
    config: list[Json] = field(default_factory=list)
    all_fit: bool = True


def build(name: Name, sizes: Sizes) -> Workload:
    if name is Name.TRACE:
        assert sizes.trace is not None
        return _trace(sizes.trace)
    cluster = nodes(sizes.nodes)
    if name is Name.GANGS:
        return gangs(cluster, max(sizes.pods // GANG_MEMBERS, 1), GANG_MEMBERS)
    if name in _BACKLOGS:
        return Workload(cluster, [_BACKLOGS[name](index) for index in range(sizes.pods)])
    blockers = range(sizes.blockers if name is Name.BLOCKED else 0)
    backlog = [pod(f"blocker-{i}", cpu=2 * _NODE_CPUS, app=f"b{i // APP_PODS}") for i in blockers]
    return Workload(cluster, backlog, [plain(index) for index in range(sizes.arrivals)])


def nodes(count: int) -> list[Json]:
    return [
        node(f"node-{index}", cpu=_NODE_CPUS, memory="256Gi", zone=f"zone-{index % _ZONES}")
        for index in range(count)
    ]


def plain(index: int, **fields: object) -> Json:
    return pod(f"pod-{index}", **{"memory": "1Gi", "app": _app(index), **fields})


def running(count: int, node_count: int) -> list[Json]:
    return [plain(index, node=f"node-{index % node_count}") for index in range(count)]


def queues(count: int) -> Json:
    leaves = (queue(f"q{index}", max=1_000_000) for index in range(count))
    return config_map("yunikorn-configs", {"queues.yaml": queues_yaml(*leaves)})


def gangs(cluster: list[Json], count: int, members: int) -> Workload:
    queue_count = max(count // _GANGS_PER_QUEUE, 1)
    declaration = gang(task_group("workers", members, memory="1Gi"))
    backlog = [
        plain(
            index,
            app=f"gang-{index // members}",
            queue=f"root.q{index // members % queue_count}",
            annotations=declaration,
        )
        for index in range(count * members)
    ]
    return Workload(cluster, backlog, config=[queues(queue_count)])


def _app(index: int) -> str:
    return f"app-{index // APP_PODS}"


def _spread(index: int) -> Json:
    labels = {"app": _app(index)}
    peers = {"labelSelector": {"matchLabels": labels}}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [peers | {"topologyKey": HOSTNAME}]}
    even = peers | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return plain(
        index, labels=labels, affinity={"podAntiAffinity": apart}, topologySpreadConstraints=[even]
    )


def _tolerating(index: int) -> Json:
    return plain(index, tolerations=[{"key": f"own-{index}", "operator": "Exists"}])


_BACKLOGS: dict[Name, Callable[[int], Json]] = {
    Name.PLAIN: plain,
    Name.SPREAD: _spread,
    Name.TOLERATIONS: _tolerating,
}


def _trace(folder: Path) -> Workload:
    """Alibaba's cluster-trace-gpu-v2023. A share of a GPU counts as a whole one."""

    def rows(name: str) -> csv.DictReader:
        return csv.DictReader((folder / name).read_text(encoding="utf-8-sig").splitlines())

    def size(row: dict[str, str], gpus: str) -> Json:
        cpu, memory = f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi"
        return {"cpu": cpu, "memory": memory, "gpus": int(row[gpus])}

    return Workload(
        [node(row["sn"], **size(row, "gpu")) for row in rows(TRACE_NODES)],
        [pod(row["name"], **size(row, "num_gpu")) for row in rows(TRACE_PODS)],
        all_fit=False,
    )
