"""The nodes of a simulated cluster, and their capacity."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import yaml
from pydantic import TypeAdapter, ValidationError

from reconciler.model.json import Json
from reconciler.model.node import Node, Taint, Toleration, parse_node, parse_node_rules
from reconciler.model.resources import Resources, describe, scaled, total
from reconciler.sandbox.cloud import NodeGroup
from reconciler.sandbox.nodes import GPU, ready_node
from reconciler.simulation.jobs import GPU_TOLERATION, BadInput, Group, Job
from reconciler.simulation.manifests import read_objects

MAX_NODES = 200_000
"""Nodes in a simulation."""
PROCESSOR = {"cpu": "1"}
GPU_SERVER = {"cpu": "64", "memory": "512Gi", GPU: "8"}
_MAX_GROUPS_BYTES = 1 << 20
_GROUPS = TypeAdapter(dict[str, list[NodeGroup]])
_TOLERATED = Toleration(value="", **GPU_TOLERATION)
_STAMP = {"uid": "", "creationTimestamp": "2000-01-01T00:00:00Z"}


def equal_nodes(count: int, allocatable: Mapping[str, str]) -> list[Json]:
    if not 1 <= count <= MAX_NODES:
        raise BadInput(f"a cluster has from 1 to {MAX_NODES:,} nodes, not {count:,}")
    digits = len(str(count - 1))
    return [ready_node(f"node-{number:0{digits}}", allocatable) for number in range(count)]


def read_nodes(path: Path) -> list[Json]:
    """Return the nodes in what `kubectl get nodes -o yaml` or `-o json` prints."""
    nodes: dict[str, Json] = {}
    for obj in read_objects(path):
        name = obj["metadata"]["name"]
        if obj["kind"] != "Node":
            raise BadInput(f"{path}: {name} is a {obj['kind']}, not a Node")
        if name in nodes:
            raise BadInput(f"{path}: there are two nodes named {name}")
        try:
            nodes[name] = _essentials(obj)
            _parse(nodes[name])
        except KeyError as error:
            raise BadInput(f"{path}: node {name} lacks {error}") from error
        except (ValueError, TypeError, AttributeError) as error:
            raise BadInput(f"{path}: node {name}: {error}") from error
    if len(nodes) > MAX_NODES:
        raise BadInput(f"{path}: it has {len(nodes):,} nodes, and the most is {MAX_NODES:,}")
    return list(nodes.values())


def read_node_groups(path: Path) -> list[NodeGroup]:
    """Return the node groups that a YAML file lists under `nodeGroups`."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_GROUPS_BYTES + 1)
        if len(content) > _MAX_GROUPS_BYTES:
            raise BadInput(f"{path}: it is over the limit of {_MAX_GROUPS_BYTES >> 20} MiB")
        match yaml.safe_load(content):
            case {"nodeGroups": [_, *_]} as document if len(document) == 1:
                groups = _GROUPS.validate_python(document)["nodeGroups"]
            case _:
                raise BadInput(f"{path}: it needs a list under `nodeGroups`, and nothing else")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise BadInput(f"{path}: {' '.join(str(error).split())}") from error
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise BadInput("\n".join(f"{path}: {each}" for each in faults)) from error
    if twice := [name for name, n in Counter(each.name for each in groups).items() if n > 1]:
        raise BadInput(f"{path}: there are two node groups named {twice[0]}")
    if (size := sum(each.max * max(len(each.zones), 1) for each in groups)) > MAX_NODES:
        raise BadInput(f"{path}: they can grow to {size:,} nodes, and the most is {MAX_NODES:,}")
    return groups


def _essentials(obj: Json) -> Json:
    labels = {key: str(value) for key, value in (obj["metadata"].get("labels") or {}).items()}
    node = ready_node(obj["metadata"]["name"], obj["status"]["allocatable"], labels)
    return node | {"spec": obj.get("spec") or {}}


def _parse(obj: Json) -> Node:
    return parse_node(obj | {"metadata": obj["metadata"] | _STAMP}, 0)


class UsableCapacity:
    """The capacity of the nodes whose taints let in GPU jobs, or some of the given jobs."""

    def __init__(self, nodes: Iterable[Json], jobs: Iterable[Job] = ()) -> None:
        tolerated = {_TOLERATED}.union(*(_tolerations(g) for job in jobs for g in job.groups))
        self._sizes = Counter[tuple[tuple[tuple[str, int], ...], frozenset[Taint]]]()
        self.names: set[str] = set()
        for node in map(_parse, nodes):
            barriers = frozenset(each for each in node.taints if each.effect != "PreferNoSchedule")
            if _passes(barriers, tolerated):
                self._sizes[tuple(sorted(node.allocatable.items())), barriers] += 1
                self.names.add(node.name)
        self.nodes = self._sizes.total()
        self.total = total(scaled(dict(size), n) for (size, _), n in self._sizes.items())

    def too_small_for(self, job: Job) -> str | None:
        for group in job.all_groups:
            free = sum(
                count * _times(dict(size), group.requests)
                for (size, barriers), count in self._sizes.items()
                if not barriers or _passes(barriers, _tolerations(group))
            )
            if free < group.members:
                return (
                    f"it is larger than the cluster, which has room for {free} of its "
                    f"{group.members} member(s) of {describe(group.requests)}"
                )
        return None


def _tolerations(group: Group) -> Collection[Toleration]:
    return parse_node_rules(group.placement).tolerations


def _passes(taints: Iterable[Taint], tolerations: Collection[Toleration]) -> bool:
    return all(any(each.tolerates(taint) for each in tolerations) for taint in taints)


def _times(allocatable: Resources, requests: Resources) -> int:
    return min(allocatable.get(name, 0) // n for name, n in {**requests, "pods": 1}.items())
