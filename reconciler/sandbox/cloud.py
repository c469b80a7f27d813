"""A stand-in for a cluster autoscaler and its cloud. It does no I/O, and is handed the time.

Like the real ones it sees only pods that say Unschedulable, fits them into free capacity and into
the nodes that are booting, buys for the rest, and keeps every node that one of them would fit.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from reconciler.model.json import Json
from reconciler.model.node import Taint, parse_node_rules
from reconciler.model.requests import effective_requests
from reconciler.model.resources import parse_resources
from reconciler.model.scale_up import CLUSTER_AUTOSCALER, KARPENTER, PROTECTION
from reconciler.model.selectors import matches, parse_label_selector
from reconciler.sandbox.nodes import HOSTNAME, ready_node
from reconciler.sandbox.objects import annotations_of, labels_of, name_of, uid_of

ZONE = "topology.kubernetes.io/zone"
SCAN_SECONDS = 10.0
BOOKING_SECONDS = 600.0
_NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
_NO_GROUP = "no node group that fits can grow"
_REASONS = {  # of the events for a purchase and for a refusal
    CLUSTER_AUTOSCALER: ("TriggeredScaleUp", "NotTriggerScaleUp"),
    KARPENTER: ("Nominated", "FailedScheduling"),
}

Seconds = Annotated[float, Field(ge=0, le=86_400)]


def _check_amounts(amounts: dict[str, str]) -> dict[str, str]:
    parse_resources(amounts)
    return amounts


class NodeGroup(BaseModel):
    """Equal nodes, of which there are none at first."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
    )

    name: str = Field(pattern=r"^[a-z0-9][-a-z0-9]{0,39}$")
    allocatable: Annotated[dict[str, str], AfterValidator(_check_amounts)]
    max: int = Field(ge=0, le=100_000)  # in each zone
    zones: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    boot_seconds: Seconds = 300
    idle_seconds: Seconds = 600  # for which an unneeded node stays
    price: float = Field(0, ge=0, le=1e9)  # of a node for an hour
    fails: Literal["no capacity", "never ready"] | None = None

    def node(self, name: str, zone: str | None) -> Json:
        return ready_node(name, self.allocatable, self.labels | ({ZONE: zone} if zone else {}))


@dataclass(slots=True, eq=False)
class Machine:
    """A node that has been bought, and its bill."""

    group: NodeGroup
    zone: str | None
    name: str
    ordered: float
    has_booted: bool = False
    removed: float | None = None
    unneeded_since: float | None = None


class AddNode(NamedTuple):
    node: Json


class RemoveNode(NamedTuple):
    name: str
    evicted: Sequence[Json] = ()


class Say(NamedTuple):
    """An event about a pod."""

    pod: Json
    source: str
    reason: str
    message: str


class Answer(NamedTuple):
    request: Json
    provisioned: bool
    message: str


Action = AddNode | RemoveNode | Say | Answer


class _Pod:
    def __init__(self, obj: Json) -> None:
        spec = obj["spec"]
        self.obj, self.labels = obj, labels_of(obj)
        self.requests, self.rules = effective_requests(spec, {}), parse_node_rules(spec)
        apart = (spec.get("affinity") or {}).get("podAntiAffinity") or {}
        self.shuns = tuple(
            parse_label_selector(each.get("labelSelector"))
            for each in apart.get("requiredDuringSchedulingIgnoredDuringExecution", ())
            if each["topologyKey"] == HOSTNAME
        )
        self.kind: Hashable = frozenset(self.requests.items()), self.rules, self.shuns


@dataclass(slots=True, eq=False)
class _Bin:
    name: str
    labels: dict[str, str]
    taints: list[Taint]
    free: dict[str, int]
    is_ready: bool
    pods: list[_Pod] = field(default_factory=list)
    source: tuple[Json, Sequence[Json]] | None = None  # its node and pods, until it gets others

    def takes(self, pod: _Pod) -> bool:
        rules = pod.rules
        return (
            all(self.free.get(name, 0) >= amount for name, amount in pod.requests.items())
            and matches(rules.selector, self.labels)
            and any(matches(term, self.labels) for term in rules.required or [()])
            and all(any(each.tolerates(t) for each in rules.tolerations) for t in self.taints)
            and not any(matches(each, other.labels) for each in pod.shuns for other in self.pods)
        )

    def add(self, pod: _Pod, sign: int = 1) -> None:
        self.source = None
        (self.pods.append if sign > 0 else self.pods.remove)(pod)
        for name, amount in pod.requests.items():
            self.free[name] = self.free.get(name, 0) - sign * amount


class Cloud:
    def __init__(
        self,
        groups: Iterable[NodeGroup],
        *,
        consolidates: bool = False,
        program: str = CLUSTER_AUTOSCALER,
    ) -> None:
        """One that `consolidates` also removes a node whose pods would fit on the others.

        It writes the events that `program` would.
        """
        self.groups, self.consolidates, self.program = list(groups), consolidates, program
        self.machines: list[Machine] = []  # all that there have been
        self.running: dict[str, Machine] = {}
        self.next_deadline = math.inf  # when to scan again if nothing changes
        self._numbers = count()
        self._bins: dict[str, _Bin] = {}  # of the last scan
        self._waiting: dict[str, _Pod] = {}  # likewise, by UID
        self._said: dict[str, tuple[bool, float]] = {}  # by UID: whether it got nodes, and when

    def scan(
        self,
        now: float,
        nodes: Iterable[Json],
        bound: Mapping[str, Sequence[Json]],
        unschedulable: Iterable[Json],
        requests: Iterable[tuple[Json, Json]] = (),
    ) -> list[Action]:
        """Return what to do. `bound` has the pods by node, in sequences that are never changed.

        `requests` are ProvisioningRequests of one pod set, each with its template.
        """
        self.next_deadline = math.inf
        bins = {(name := name_of(node)): self._bin(node, bound.get(name, ())) for node in nodes}
        actions = list(self._boot(now, bins))
        said, self._said, self._bins = self._said, {}, bins
        for request, template in requests:
            actions += self._provision(now, request, template, bins, said.get(uid_of(request)))
        known = self._waiting
        self._waiting = {(uid := uid_of(p)): known.get(uid) or _Pod(p) for p in unschedulable}
        actions += self._buy_for_pods(now, bins, said)
        removals = list(self._shrink(now, bins))
        if removals and self.program == KARPENTER:
            actions += self._report_simulation(bins)
        return actions + removals

    def _bin(self, node: Json, pods: Sequence[Json]) -> _Bin:
        last = self._bins.get(name_of(node))
        if last and last.source and last.source[0] is node and last.source[1] is pods:
            return last
        made, known = _empty_bin(node), {id(each.obj): each for each in last.pods} if last else {}
        for pod in pods:
            made.add(known.get(id(pod)) or _Pod(pod))
        made.source = node, pods
        return made

    def _buy_for_pods(
        self, now: float, bins: dict[str, _Bin], said: Mapping[str, object]
    ) -> Iterator[Say]:
        purchase, refusal = _REASONS[self.program]
        full: dict[Hashable, int] = {}  # how many of the first bins take no more of a kind of pod
        for uid, pod in self._waiting.items():
            before = len(bins)
            if (home := self._place(now, pod, bins, full.get(pod.kind, 0))) is None:
                full[pod.kind], self._said[uid] = before, (False, now)
                if uid not in said:
                    yield Say(pod.obj, self.program, refusal, _NO_GROUP)
                continue
            full[pod.kind] = list(bins).index(home.name)
            if len(bins) > before:
                yield Say(pod.obj, self.program, purchase, f"bought {home.name}")

    def _report_simulation(self, bins: dict[str, _Bin]) -> Iterator[Say]:
        """Whenever Karpenter removes a node, it warns each pod whose own node is still booting."""
        for each in (each for each in bins.values() if not each.is_ready):
            text = f"Failed to schedule pod, would schedule against uninitialized {each.name}"
            waiting = (
                pod.obj for pod in each.pods if pod.obj["metadata"].get("uid") in self._waiting
            )
            yield from (Say(pod, KARPENTER, _REASONS[KARPENTER][1], text) for pod in waiting)

    def _boot(self, now: float, bins: dict[str, _Bin]) -> Iterator[Action]:
        for each in list(self.running.values()):
            group = each.group
            if each.has_booted:
                if each.name not in bins:  # it was lost, as a spot node is
                    self.running.pop(each.name).removed = now
                continue
            node = group.node(each.name, each.zone)
            bins[each.name] = _empty_bin(node, has_joined=False)
            if now < each.ordered + group.boot_seconds:
                self.next_deadline = min(self.next_deadline, each.ordered + group.boot_seconds)
            else:
                each.has_booted = True
                yield AddNode(node | {"spec": {"taints": [_NOT_READY]}} if group.fails else node)

    def _place(self, now: float, pod: _Pod, bins: dict[str, _Bin], skip: int = 0) -> _Bin | None:
        """Fit the pod, or buy it a node: the cheapest, in the zone that has the fewest."""
        home = next((each for each in islice(bins.values(), skip, None) if each.takes(pod)), None)
        if home is None:
            sizes = Counter((each.group.name, each.zone) for each in self.running.values())
            options = [
                (group, zone)
                for group in self.groups
                for zone in group.zones or (None,)
                if group.fails != "no capacity" and sizes[group.name, zone] < group.max
                if _empty_bin(group.node(group.name, zone)).takes(pod)
            ]
            if not options:
                return None
            group, zone = min(options, key=lambda o: (o[0].price, sizes[o[0].name, o[1]]))
            name = f"{group.name}-{next(self._numbers)}"
            self.running[name] = Machine(group, zone, name, now)
            self.machines.append(self.running[name])
            self.next_deadline = min(self.next_deadline, now + group.boot_seconds)
            home = bins[name] = _empty_bin(group.node(name, zone), has_joined=False)
        home.add(pod)
        return home

    def _provision(
        self,
        now: float,
        request: Json,
        template: Json,
        bins: dict[str, _Bin],
        said: tuple[bool, float] | None,
    ) -> Iterator[Action]:
        """Find space for all pods of a ProvisioningRequest, or for none.

        That space is then booked, and never replaced.
        """
        pod, uid = _Pod(template["template"]), uid_of(request)
        wanted = request["spec"]["podSets"][0]["count"]
        if said and said[0]:
            self._said[uid] = said
            if now < said[1] + BOOKING_SECONDS:
                self.next_deadline = min(self.next_deadline, said[1] + BOOKING_SECONDS)
                for _ in range(wanted):
                    if home := next((each for each in bins.values() if each.takes(pod)), None):
                        home.add(pod)
            return
        before = len(self.machines)
        homes = [self._place(now, pod, bins) for _ in range(wanted)]
        self._said[uid] = all(homes), now
        if all(homes):
            yield Answer(request, True, f"bought {len(self.machines) - before} node(s)")
            return
        for home in filter(None, homes):
            home.add(pod, -1)
        while len(self.machines) > before:
            name = self.machines.pop().name
            del self.running[name], bins[name]
        if not said:
            yield Answer(request, False, _NO_GROUP)

    def _shrink(self, now: float, bins: dict[str, _Bin]) -> Iterator[Action]:
        for each in [each for each in self.running.values() if each.has_booted]:
            own = bins[each.name]
            if own.pods and not (self.consolidates and self._move_away(own, bins)):
                each.unneeded_since = None
                continue
            each.unneeded_since = each.unneeded_since or now
            if now < (deadline := each.unneeded_since + each.group.idle_seconds):
                self.next_deadline = min(self.next_deadline, deadline)
            else:
                self.running.pop(each.name).removed = now
                del bins[each.name]
                yield RemoveNode(each.name, [pod.obj for pod in own.pods])

    def _move_away(self, own: _Bin, bins: dict[str, _Bin]) -> bool:
        """Set space aside for a node's pods on other nodes, and return whether all fit."""
        homes: list[_Bin] = []
        for pod in own.pods:
            home = next(
                (each for each in bins.values() if each is not own and each.takes(pod)), None
            )
            is_kept = PROTECTION.items() & annotations_of(pod.obj).items()
            if home is None or is_kept or pod.obj["spec"].get("nodeName") != own.name:
                for moved, each in zip(own.pods, homes, strict=False):
                    each.add(moved, -1)
                return False
            home.add(pod)
            homes.append(home)
        return True


def _empty_bin(node: Json, *, has_joined: bool = True) -> _Bin:
    spec = node.get("spec") or {}
    taints = [Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints") or ()]
    lasting = [each for each in taints if each.key != _NOT_READY["key"]]  # it is counted on
    free = {} if spec.get("unschedulable") else dict(parse_resources(node["status"]["allocatable"]))
    return _Bin(name_of(node), labels_of(node), lasting, free, has_joined and lasting == taints)


def is_unschedulable(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", ())
    return any(
        (c["type"], c.get("reason")) == ("PodScheduled", "Unschedulable") for c in conditions
    )


def event_for(said: Say, name: str, stamp: str) -> Json:
    meta = said.pod["metadata"]
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": meta["namespace"]},
        "involvedObject": {"kind": "Pod", **{k: meta[k] for k in ("namespace", "name", "uid")}},
        "source": {"component": said.source},
        "reason": said.reason,
        "message": said.message,
        "lastTimestamp": stamp,
    }


def status_for(answer: Answer) -> Json:
    provisioned = {"type": "Provisioned", "status": str(answer.provisioned)}
    conditions = [{"type": "Accepted", "status": "True"}, provisioned | {"message": answer.message}]
    return {"status": {"conditions": conditions}}
