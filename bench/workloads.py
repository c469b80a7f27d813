"""The clusters and pods that the contenders are given."""

import csv
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from uuid import NAMESPACE_OID, uuid5

from reconciler.kube.api import Json
from reconciler.sandbox.nodes import HOSTNAME
from tests.support import devices
from tests.support.manifests import GPU, ZONE, config_map, gang, node, pod, taint, task_group
from tests.support.queues import queue, queues_yaml, submitted_by

TRACE_NODES, TRACE_PODS = "openb_node_list_all_node.csv", "openb_pod_list_default.csv"
GANG_MEMBERS = 10

_ZONES = 10
_TEAMS = 20
_MODEL = "nvidia.com/gpu.product"
APP_PODS = 50
_GANGS_PER_QUEUE = 5
_NODE_CPUS = 64
_NODE_GPUS = 8
_SPINE, _RACK = (f"network.topology.nvidia.com/{level}" for level in ("spine", "leaf"))
_USERS_PER_QUEUE, _QUEUES_PER_PARENT = 5, 50


class Name(StrEnum):
    PLAIN = "plain"
    SPREAD = "spread"
    TOLERATIONS = "tolerations"
    GANGS = "gangs"
    RACKS = "racks"
    DEVICES = "devices"
    SHARES = "shares"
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
    if name is Name.RACKS:
        return _racks(sizes.nodes)
    if name is Name.DEVICES:
        return _every_device_taken(max(sizes.nodes // 10, 2))
    cluster = nodes(sizes.nodes)
    if name is Name.SHARES:
        return _shares(cluster, 2 * sizes.pods)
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


def with_time_limits(node_count: int, jobs: int) -> Workload:
    """Full nodes, and jobs of 1 to 64 cores and 1 to 24 hours, in queues that have a max."""
    chance, queue_count = random.Random(0), 20

    def job(name: str, **fields: object) -> Json:
        leaf, limit = f"root.q{chance.randrange(queue_count)}", 60 * chance.randint(60, 1440)
        return pod(name, app=name, queue=leaf, activeDeadlineSeconds=limit, **fields)

    running = [job(f"on-{n}", cpu=32, node=f"node-{n // 2}") for n in range(2 * node_count)]
    backlog = [job(f"job-{n}", cpu=chance.randint(1, 64)) for n in range(jobs)]
    return Workload(nodes(node_count), backlog, running=running, config=[queues(queue_count)])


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


def _racks(node_count: int) -> Workload:
    """Racks of 100 nodes, and gangs of 4 whole nodes that take three fifths of them."""
    cluster = _in_levels(node_count, rack_size=min(100, max(node_count // 2, 4)))
    marks = gang(task_group("workers", 4, gpus=_NODE_GPUS))
    marks["gang-reconciler/required-topology"] = _RACK
    members = range(4 * max(node_count * 3 // 20, 1))
    return Workload(cluster, [_ranked(f"gang-{n // 4}", n % 4, marks) for n in members])


def gang_in_levels(node_count: int, members: int) -> Workload:
    """One gang of whole nodes that requires a zone, prefers a spine and has segments in racks, on
    a cluster where a random third of the nodes are in part taken."""
    cluster = _in_levels(node_count, rack_size=18)
    broken = random.Random(0).sample(range(node_count), node_count // 3)
    marks = gang(task_group("workers", members, gpus=_NODE_GPUS))
    topology_requests = {
        "required-topology": ZONE,
        "preferred-topology": _SPINE,
        "segment-topology": _RACK,
        "segment-size": str(math.gcd(members, 4)),
    }
    marks |= {f"gang-reconciler/{key}": value for key, value in topology_requests.items()}
    return Workload(
        cluster,
        [_ranked("large", rank, marks) for rank in range(members)],
        running=[pod(f"on-{index}", app="small", gpus=1, node=f"node-{index}") for index in broken],
    )


def _in_levels(count: int, rack_size: int) -> list[Json]:
    """Two zones, and five racks to a spine. Names do not follow the racks."""
    places = random.Random(0).sample(range(count), count)
    return [
        node(
            f"node-{index}",
            cpu=_NODE_CPUS,
            gpus=_NODE_GPUS,
            zone=f"zone-{rack // 5 % 2}",
            labels={_SPINE: f"spine-{rack // 5}", _RACK: f"rack-{rack}"},
        )
        for index, rack in enumerate(place // rack_size for place in places)
    ]


def _ranked(app: str, rank: int, marks: dict[str, str]) -> Json:
    labels = {"batch.kubernetes.io/job-completion-index": str(rank)}
    return pod(f"{app}-{rank}", app=app, gpus=_NODE_GPUS, labels=labels, annotations=marks)


def device_objects(node_count: int, claim_count: int) -> Iterator[Json]:
    """Half the nodes have each model. A claim is for one GPU, with one of 40 selectors."""
    models = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB"
    memory = f'device.capacity["{devices.DRIVER}"].memory'
    yield devices.device_class()
    for index in range(node_count):
        listed = [_gpu(index, slot, models[index % 2]) for slot in range(_NODE_GPUS)]
        yield devices.resource_slice(f"node-{index}", listed)
    for index in range(claim_count):
        where = (
            f"{devices.attribute_is('productName', models[index // _NODE_GPUS % 2])} && "
            f'{memory}.compareTo(quantity("{40 + index // APP_PODS % _TEAMS}Gi")) >= 0'
        )
        yield devices.resource_claim(f"gpu-{index}", devices.request(where=where))


def with_claim(index: int) -> Json:
    return plain(index, resourceClaims=devices.from_claims(f"gpu-{index}"))


def _every_device_taken(node_count: int) -> Workload:
    pods = node_count * _NODE_GPUS
    config = list(device_objects(node_count, pods))
    return Workload(nodes(node_count), list(map(with_claim, range(pods))), config=config)


def _gpu(node_index: int, slot: int, model: str) -> Json:
    """With the attributes that NVIDIA's driver publishes, so that no two are the same."""
    attributes = {
        "type": "gpu",
        "uuid": f"GPU-{uuid5(NAMESPACE_OID, f'{node_index}/{slot}')}",
        "productName": model,
        "brand": "Nvidia",
        "architecture": "Hopper" if "H100" in model else "Ampere",
        "resource.kubernetes.io/pcieRoot": f"pci0000:{16 * slot:02x}",
        "cudaComputeCapability": {"version": "9.0.0" if "H100" in model else "8.0.0"},
        "driverVersion": {"version": "580.65.6"},
        "cudaDriverVersion": {"version": "13.0.0"},
    }
    return devices.device(f"gpu-{slot}", attributes=attributes, capacity={"memory": "80Gi"})


def _shares(cluster: list[Json], users: int) -> Workload:
    """A pod of each user, in a tree of queues that remembers past usage at every level."""
    memory = {"fairshare.half-life": "1h"}
    leaves = [
        queue(f"q{index}", properties={**memory, "fairshare.weight": str(1 + index % 3)})
        for index in range(max(users // _USERS_PER_QUEUE, 1))
    ]
    parents = (
        queue(
            f"p{first // _QUEUES_PER_PARENT}",
            *leaves[first:][:_QUEUES_PER_PARENT],
            properties=memory,
        )
        for first in range(0, len(leaves), _QUEUES_PER_PARENT)
    )
    text = queues_yaml(*parents, root={"properties": memory})
    backlog = [
        plain(
            index,
            app=f"app-{index}",
            queue=f"root.p{index % len(leaves) // _QUEUES_PER_PARENT}.q{index % len(leaves)}",
            annotations=submitted_by(f"user-{index}"),
        )
        for index in range(users)
    ]
    return Workload(
        cluster, backlog, config=[config_map("yunikorn-configs", {"queues.yaml": text})]
    )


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
