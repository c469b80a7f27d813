"""Nodes that come, change and go during a replay."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from reconciler.model.json import Json
from reconciler.model.resources import Resources, accumulate, parse_resources
from reconciler.sandbox.objects import labels_of, name_of
from reconciler.simulation.jobs import Job
from reconciler.simulation.nodes import UsableCapacity
from reconciler.simulation.running import Simulator

_DRAIN_SECONDS = 60  # between looks at the nodes that are to go
_NODES = "nodes"  # stands among the resources for their count


class NodeChange(NamedTuple):
    at: float  # on the trace's clock
    name: str
    node: Json | None  # None once it is gone


class CapacityOverTime:
    """What the usable nodes offer over time. A node counts until it is gone."""

    def __init__(
        self, nodes: Sequence[Json], changes: Sequence[NodeChange], jobs: Iterable[Job]
    ) -> None:
        usable = UsableCapacity(at_their_best(nodes, changes), jobs)
        self.steps: list[tuple[float, Resources]] = []  # each holds until the next
        self.peak: dict[str, int] = {}
        offered, present = dict[str, int](), dict[str, Resources]()
        for at, name, node in (*(NodeChange(0, name_of(n), n) for n in nodes), *changes):
            accumulate(offered, present.pop(name, {}), -1)
            if node is not None and name in usable.names:
                present[name] = parse_resources(node["status"]["allocatable"]) | {_NODES: 1}
                accumulate(offered, present[name])
            if self.steps and self.steps[-1][0] == at:
                self.steps.pop()
            self.steps.append((at, dict(offered)))
        for _, amounts in self.steps:
            self.peak |= {name: n for name, n in amounts.items() if n > self.peak.get(name, 0)}
        self.nodes = self.peak.pop(_NODES, 0)

    def offered(self, resource: str, first: float, last: float) -> float:
        """Return the amount times the seconds between these times."""
        ends = [*(at for at, _ in self.steps[1:]), last]
        return sum(
            amounts.get(resource, 0) * max(min(end, last) - max(at, first), 0)
            for (at, amounts), end in zip(self.steps, ends, strict=True)
        )


def at_their_best(nodes: Iterable[Json], changes: Iterable[NodeChange]) -> list[Json]:
    """Return each node that there ever is, with the fewest taints and the most that it offers."""

    def merit(node: Json) -> tuple[int, int, int]:
        amounts = parse_resources(node["status"]["allocatable"])
        devices = sum(amount for name, amount in amounts.items() if "/" in name)
        return -len(node["spec"].get("taints", ())), devices, amounts.get("cpu", 0)

    best = {name_of(node): node for node in nodes}
    for _, name, node in changes:
        if node is not None:
            best[name] = max(best.get(name, node), node, key=merit)
    return list(best.values())


class NodePlayer:
    """Makes the changes. A node that went takes no more work, and stays until its jobs end.

    The trace has the runs that its loss really cut short, so evicting others would count it twice.
    """

    def __init__(self, simulator: Simulator, changes: Iterable[NodeChange], offset: float) -> None:
        self._simulator, self._store = simulator, simulator.store
        self._leaving: dict[str, Json] = {}
        self._is_looking = False
        for each in changes:
            simulator.clock.at(each.at + offset, partial(self._change, each.name, each.node))

    def _change(self, name: str, node: Json | None) -> None:
        old = self._store.objects["Node"].get((None, name))
        self._leaving.pop(name, None)
        if node is None and old is not None:
            self._leaving[name] = self._store.patch(old, {"spec": {"unschedulable": True}})
            self._look_later()
        elif node is not None and old is None:
            self._store.create(node)
        elif node is not None and old is not None:
            labels, amounts = labels_of(old), old["status"]["allocatable"]
            changes = {
                "metadata": {"labels": dict.fromkeys(labels) | labels_of(node)},
                "spec": dict.fromkeys(old["spec"]) | node["spec"],
                "status": {"allocatable": dict.fromkeys(amounts) | node["status"]["allocatable"]},
            }
            self._store.patch(old, changes)

    def _look_later(self) -> None:
        if self._leaving and not self._is_looking:
            self._is_looking = True
            self._simulator.clock.after(_DRAIN_SECONDS, self._remove_empty)

    def _remove_empty(self) -> None:
        self._is_looking, busy = False, self._simulator.engine.cache.ledger.on_node
        for name in [name for name in self._leaving if name not in busy]:
            self._store.delete(self._leaving.pop(name))
        self._look_later()
