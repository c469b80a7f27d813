"""The objects of dynamic resource allocation, and which pods and nodes their changes concern."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from reconciler.model import keys
from reconciler.model.devices.claims import (
    DeviceAllocation,
    ResourceClaim,
    parse_claim,
    parse_template,
)
from reconciler.model.devices.inventory import (
    DeviceClass,
    TaintRule,
    parse_class,
    parse_slice,
    parse_taint_rule,
    split_id,
)
from reconciler.model.json import Json, read
from reconciler.model.node import Taint
from reconciler.model.pod import Occupant, Pod
from reconciler.model.storage import ClaimKey
from reconciler.state.devices.allocations import (
    AssumedClaims,
    DeviceAllocations,
    DeviceClaimUse,
    claim_keys,
)
from reconciler.state.devices.charging import Charging
from reconciler.state.devices.inventory import DeviceInventory
from reconciler.state.devices.survey import Survey
from reconciler.state.devices.usage import pool_of
from reconciler.state.nodes import NodeTable
from reconciler.state.storage_catalog import Index

NOT_LISTED = "the scheduler is still listing them"
NOT_SERVED = "the cluster does not serve resource.k8s.io/v1, which came with Kubernetes 1.34"
_NOT_ATTACHED = Taint(f"{keys.PREFIX}not-attached", "", "NoSchedule")


@dataclass(slots=True)
class Concerned:
    """What has to be looked at again after a change."""

    reshaped: Iterable[str] = ()  # pods whose shapes may be others now
    woken: set[str] = field(default_factory=set)  # pending pods of ours
    restocked: Iterable[str] = ()  # nodes
    replanned: set[str] = field(default_factory=set)  # nodes whose allocations may lack devices
    claim: ClaimKey | None = None
    freed: Iterable[str | None] = ()  # nodes where devices were freed or taken; None is anywhere
    namespace: str | None = None  # its templates


@dataclass(slots=True)
class ClaimAttempts:
    """What this process remembers of its tries to get one claim its devices."""

    failures: int = 0
    failing_since: float | None = None
    retry_at: float = 0
    error: str = ""
    rest_until: float = 0  # its pods get no allocation before then


class Devices:
    """The devices' part of the cache. Each change returns what it concerns."""

    def __init__(self, nodes: NodeTable, clock: Callable[[], float]) -> None:
        self.unlisted: str | None = NOT_LISTED  # why none can be allocated
        self.inventory = DeviceInventory(nodes)
        self.allocations = self.real = DeviceAllocations(self.inventory, clock)
        self.charging = Charging(self.real)
        self.tries: dict[ClaimKey, ClaimAttempts] = {}
        self.avoided: set[str] = set()  # devices that have failed to attach
        self._vacant = DeviceAllocations(self.inventory, clock, self.real)
        self.on_unfinished: Callable[[Survey], None] = lambda survey: None
        for each in (self.real, self._vacant):
            each.surveys.on_unfinished = lambda survey: self.on_unfinished(survey)
        self.inventory.on_restock = self._note_node
        self._asking: dict[str, None] = {}  # pods whose shapes have devices, or could come to
        self._waiting: set[str] = set()  # those of them that are ours and pending
        self._listening: set[str] = set()
        self._naming: Index[ClaimKey, str] = Index()  # by claim
        self._awaiting: Index[ClaimKey, str] = Index()  # a claim from a template, by that

    @property
    def are_awaited(self) -> bool:
        """Return whether some pod waits for the API, or for our permission to list it."""
        return self.unlisted is not None and bool(self._listening)

    def add(self, occupant: Occupant, column: int) -> None:
        self.allocations.add(occupant, column)

    def remove(self, occupant: Occupant, column: int) -> None:
        self.allocations.remove(occupant, column)

    @contextmanager
    def foreseen(self) -> Iterator[None]:
        """Count every device as free meanwhile, to plan in capacity that is yet to come free.

        That capacity says how many devices will be free, but not which.
        """
        earlier, self.allocations = self.allocations, self._vacant
        try:
            yield
        finally:
            self.allocations = earlier

    def follow_pod(self, old: Pod | None, new: Pod | None) -> set[str]:
        """Index a pod's claims, and return the other pods whose shapes change with it."""
        for pod, sign in ((old, False), (new, True)):
            if pod is not None and pod.devices is not None:
                self._index(pod, sign)
        if old is not None and not (new and new.pending):
            self._listening.discard(old.uid)
            for key in self.real.made_for.get(old.uid, ()):
                self.tries.pop(key, None)
        pod = new or old
        assert pod is not None
        return self.charging.follow_pod(old, new) - {pod.uid}

    def listen(self, pod: Pod) -> None:
        """Wake the pod at the next change in supply. A burst of changes thus wakes it once."""
        if pod.uid in self._waiting:
            self._listening.add(pod.uid)

    def waiting_for(self, key: ClaimKey) -> set[str]:
        claim = self.real.claim(key)
        return self._waiting & {*self._naming.get(key, ()), claim.owner if claim else None}

    def node_of(self, allocation: DeviceAllocation) -> str | None:
        """Return the one node that can use these devices, if there is only one."""
        pools = (pool_of(self.inventory, each.device) for each in allocation.results)
        nodes = {place.node for pool in pools if pool for place in pool.shelves}
        return nodes.pop() if len(nodes) == 1 else None

    def set_listed(self, unlisted: str | None) -> Concerned:
        changed, self.unlisted = self.unlisted != unlisted, unlisted
        return Concerned(woken=set(self._waiting if changed else ()), freed=[None] * changed)

    def follow_node(self, name: str) -> Concerned:
        """Update the devices of a node that has come, changed or gone."""
        if not self.inventory.classes and not self.inventory.pools:
            return Concerned()
        before = self.inventory.stock(name).shelves
        self.inventory.restock(name)
        if self.inventory.stock(name).shelves == before:
            return Concerned()
        concerned = self._restocked([name])
        concerned.restocked = ()
        return concerned

    def put(self, kind: str, obj: Json) -> Concerned:
        return self._set(kind, obj["metadata"].get("namespace"), obj["metadata"]["name"], obj)

    def drop(self, kind: str, namespace: str | None, name: str) -> Concerned:
        return self._set(kind, namespace, name, None)

    def avoid(self, device: str, is_avoided: bool) -> Concerned:
        """Taint a device that has failed to attach, or remove that taint."""
        (self.avoided.add if is_avoided else self.avoided.discard)(device)
        rule = TaintRule(*split_id(device), "", (), _NOT_ATTACHED) if is_avoided else None
        return self._restocked(self.inventory.set_rule(device, rule))

    def keep_spent(self, use: DeviceClaimUse) -> Concerned:
        """Plan again around the planned devices that ended pods' claims still have."""
        assert use.plan is not None
        self.real.keep_spent(use.plan)
        return self._repaired(self._unsound(self.real.assumed), Concerned(freed=[None]))

    def _set(self, kind: str, namespace: str | None, name: str, obj: Json | None) -> Concerned:
        inventory, key = self.inventory, ClaimKey(namespace or "", name)
        match kind:
            case "ResourceClaim":
                return self._set_claim(key, read(parse_claim, obj) if obj else None)
            case "ResourceSlice":
                return self._restocked(
                    inventory.set_slice(name, read(parse_slice, obj) if obj else None)
                )
            case "DeviceTaintRule":
                rule = read(parse_taint_rule, obj) if obj else None
                return self._restocked(inventory.set_rule(name, rule))
            case "DeviceClass":
                return self._set_class(name, read(parse_class, obj) if obj else None)
        demand = read(parse_template, obj) if obj else None
        self.charging.templates.pop(key, None)
        if demand is not None:
            self.charging.templates[key] = demand
        awaiting = set(self._awaiting.get(key, ()))
        return Concerned(sorted(awaiting), awaiting & self._waiting, namespace=namespace)

    def _set_class(self, name: str, new: DeviceClass | None) -> Concerned:
        if (old := self.inventory.classes.get(name)) == new:
            return Concerned()
        concerned = self._restocked(self.inventory.set_class(name, new))
        for each in (self.real, self._vacant):
            each.surveys.forget(name)
        demands = filter(None, {use.demand for use in self.real.uses.values()})
        is_used = any(option.class_name == name for each in demands for option in each.options)
        is_renamed = is_used and (old and old.resource) != (new and new.resource)
        concerned.reshaped = list(self._asking) if is_renamed else sorted(self._waiting)
        concerned.woken = set(self._waiting)
        return concerned

    def _set_claim(self, key: ClaimKey, new: ResourceClaim | None) -> Concerned:
        real, woken = self.real, self.waiting_for(key)
        old, use = real.claim(key), real.uses.get(key)
        before = use.counted if use else None
        changed = real.set_claim(key, new)
        concerned = Concerned(woken=woken | self.waiting_for(key), claim=key)
        if not (old and new) or (old.allocation is None) != (new.allocation is None):
            concerned.reshaped = sorted(self._naming.get(key, ()))
        if new is None:
            self.tries.pop(key, None)
        if not changed:
            return concerned
        taken = new.allocation if new else None
        concerned.freed = {self.node_of(each) for each in (before, taken) if each}
        if taken and real.usage.overbooked(taken):
            return self._repaired(self._unsound(real.assumed), concerned)
        if use and use.holders:
            entries = (assumed for node in real.assumed for assumed in real.assumed_on(node))
            return self._repaired(
                [assumed for assumed in entries if use in assumed.uses], concerned
            )
        return concerned

    def _restocked(self, nodes: list[str]) -> Concerned:
        if not nodes:
            return Concerned()
        concerned = Concerned(restocked=nodes)
        concerned.woken, self._listening = self._listening, set()
        if (most := self.inventory.most_on_a_node()) != self.charging.most_on_a_node:
            self.charging.most_on_a_node = most
            concerned.reshaped = sorted(self._waiting)
        entries = [assumed for node in nodes for assumed in self.real.assumed_on(node)]
        return self._repaired(entries, concerned)

    def _unsound(self, nodes: Iterable[str]) -> list[AssumedClaims]:
        entries = (assumed for node in nodes for assumed in self.real.assumed_on(node))
        return [assumed for assumed in entries if not self.real.is_sound(assumed)]

    def _repaired(self, entries: list[AssumedClaims], concerned: Concerned) -> Concerned:
        self.real.replan(entries)
        concerned.replanned.update(assumed.node for assumed in entries)
        concerned.freed = [*concerned.freed, *sorted(concerned.replanned)]
        occupants = (assumed.occupant for assumed in entries)
        concerned.woken |= self._waiting & {e.uid for e in occupants if isinstance(e, Pod)}
        return concerned

    def _note_node(self, column: int) -> None:
        for each in (self.real, self._vacant):
            each.surveys.note_node(column)

    def _index(self, pod: Pod, present: bool) -> None:
        assert pod.devices is not None
        index = Index.link if present else Index.unlink
        for key in claim_keys(pod):
            index(self._naming, key, pod.uid)
        for each in pod.devices.claims:
            if each.template and not each.claim:
                index(self._awaiting, ClaimKey(pod.namespace, each.template), pod.uid)
        if not present:
            self._asking.pop(pod.uid, None)
            self._waiting.discard(pod.uid)
        elif not pod.terminal:
            self._asking[pod.uid] = None
            if pod.work and pod.pending:
                self._waiting.add(pod.uid)
