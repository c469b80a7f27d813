"""The clusters and pods that the contenders are given."""

import csv
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from reconciler.kube.api import Json
from reconciler.sandbox.nodes import HOSTNAME
from tests.support.manifests import GPU, ZONE, config_map, gang, node, pod, taint, task_group
from tests.support.queues import queue, queues_yaml

TRACE_NODES, TRACE_PODS = "openb_node_list_all_node.csv", "openb_pod_list_default.csv"
GANG_MEMBERS = 10

_ZONES = 10
_TEAMS = 20
_MODEL = "nvidia.com/gpu.product"
APP_PODS = 50
_GANGS_PER_QUEUE = 5
_NODE_CPUS = 64


class Name(StrEnum):
    PLAIN = "plain"
    SPREAD = "spread"
    TOLERATIONS = "tolerations"
    GANGS = "gangs"
    TRACE = "trace"
    MODELS = "models"
    ARRIVALS = "arrivals"
    BLOCKED = "blocked"
    FULL = "full"
    FULL_TEN_TIMES = "full-x10"


@dataclass(frozen=True)
class Sizes:
    nodes: int = 5000
    pods: int = 5000
    arrivals: int = 500
    blockers: int = 10_000
    trace: Path | None = None
    seed: int = 0  # of the GPU models that pods require
    full_nodes: int = 100


@dataclass(frozen=True)
class Workload:
    nodes: list[Json]
    backlog: list[Json]  # exists before the scheduler starts
    arrivals: list[Json] = field(default_factory=list)
    config: list[Json] = field(default_factory=list)
    all_fit: bool = True
    running: list[Json] = field(default_factory=list)  # some of these end, one by one


def build(name: Name, sizes: Sizes) -> Workload:
    if name in (Name.TRACE, Name.MODELS):
        assert sizes.trace is not None
        return _trace(sizes.trace, random.Random(sizes.seed) if name is Name.MODELS else None)
    if name in (Name.FULL, Name.FULL_TEN_TIMES):
        count = sizes.full_nodes * (1 if name is Name.FULL else 10)
        return full(count, 5 * count)
    cluster = nodes(sizes.nodes)
    if name is Name.TOLERATIONS:
        return _own_taints(cluster, sizes.pods)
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


def full(node_count: int, gang_count: int, *, borrowed: bool = False) -> Workload:
    """Every GPU is in use by pods of 2: the teams' own, or else a queue's with no guarantee."""
    chance, cluster = (
        random.Random(0),
        [node(f"node-{i}", cpu=64, gpus=8) for i in range(node_count)],
    )
    teams = (queue(f"q{i}", guaranteed={GPU: 8 * node_count // _TEAMS}) for i in range(_TEAMS))
    config = config_map("yunikorn-configs", {"queues.yaml": queues_yaml(*teams, queue("guest"))})
    busy = [
        pod(
            f"on-{i}",
            app=f"on-{i}",
            gpus=2,
            node=f"node-{i // 4}",
            queue="guest" if borrowed else f"q{i % _TEAMS}",
        )
        for i in range(4 * node_count)
    ]
    backlog = []
    for index in range(gang_count):
        members, gpus, app = chance.randint(2, 16), chance.randint(1, 8), f"gang-{index}"
        marks, team = gang(task_group("workers", members, gpus=gpus)), f"q{index % _TEAMS}"
        backlog += [
            pod(f"{app}-{n}", app=app, gpus=gpus, queue=team, annotations=marks)
            for n in range(members)
        ]
    return Workload(cluster, backlog, config=[config], all_fit=False, running=busy)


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


def _own_taints(cluster: list[Json], pods: int) -> Workload:
    """Each node has a taint of its own, and each pod tolerates one of them."""
    tainted = [each | {"spec": {"taints": [taint(f"own-{i}")]}} for i, each in enumerate(cluster)]
    tolerations = ([{"key": f"own-{i % len(cluster)}", "operator": "Exists"}] for i in range(pods))
    return Workload(tainted, [plain(i, tolerations=each) for i, each in enumerate(tolerations)])


_BACKLOGS: dict[Name, Callable[[int], Json]] = {
    Name.PLAIN: plain,
    Name.SPREAD: _spread,
}


def _trace(folder: Path, chance: random.Random | None) -> Workload:
    """Alibaba's cluster-trace-gpu-v2023. A share of a GPU counts as a whole one. With `chance`, a
    third of the GPU pods each require one or two models, a rare one as often as a common one."""

    def rows(name: str) -> csv.DictReader:
        return csv.DictReader((folder / name).read_text(encoding="utf-8-sig").splitlines())

    def size(row: dict[str, str], gpus: str) -> Json:
        cpu, memory = f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi"
        return {"cpu": cpu, "memory": memory, "gpus": int(row[gpus])}

    machines = list(rows(TRACE_NODES))
    models = sorted({row["model"] for row in machines} - {""})

    def rules(row: dict[str, str]) -> Json:
        if chance is None or not int(row["num_gpu"]) or chance.random() > 1 / 3:
            return {}
        wanted = sorted(chance.sample(models, chance.randint(1, 2)))
        among = {"key": _MODEL, "operator": "In", "values": wanted}
        required = {"nodeSelectorTerms": [{"matchExpressions": [among]}]}
        return {
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
            }
        }

    return Workload(
        [
            node(row["sn"], labels={_MODEL: row["model"] or None}, **size(row, "gpu"))
            for row in machines
        ],
        [pod(row["name"], **size(row, "num_gpu"), **rules(row)) for row in rows(TRACE_PODS)],
        all_fit=False,
    )
