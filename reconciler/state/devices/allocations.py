"""Who has which devices: claims that are allocated, and the plans of allocations and trials.

Invariants:
- `usage` counts each claim's allocation, else its plan. `recorded` counts only what the API server
  has or may yet get, and a plan is written only when that has capacity for it.
- A claim whose pods have all ended no longer counts in `usage`, so its devices come free with the
  rest of their capacity. The same lets a trial take a running pod's devices away.
- Within one instant, what is taken off a node and put back gets the same devices, if they are still
  free. So the allocations of a plan have what the plan gave them, in whatever order they are
  granted.
"""

from collections.abc import Callable, Container, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import structs

from reconciler.model.devices.claims import (
    AllocatedDevice,
    DeviceAllocation,
    DeviceDemand,
    ResourceClaim,
)
from reconciler.model.devices.inventory import Device
from reconciler.model.devices.needs import extended_demand
from reconciler.model.devices.search import allocation_of
from reconciler.model.devices.selectors import Effort
from reconciler.model.meta import digest
from reconciler.model.pod import Occupant, Pod
from reconciler.model.resources import accumulate
from reconciler.model.storage import ClaimKey
from reconciler.state.devices.inventory import DeviceInventory, is_at
from reconciler.state.devices.survey import Extended, Miss, Surveys, WantedDevices, unserved
from reconciler.state.devices.usage import DeviceUsage, pool_of
from reconciler.state.storage_catalog import Index


class SentStatus(NamedTuple):
    """A write to a claim's status that has landed or still may, until it has another version."""

    version: int
    allocation: DeviceAllocation | None


@dataclass(slots=True, eq=False)
class DeviceClaimUse:
    """The state of one claim, which may not exist yet or be for a member that does not."""

    key: ClaimKey | None
    demand: DeviceDemand | None = None
    claim: ResourceClaim | None = None
    plan: DeviceAllocation | None = None
    sent: SentStatus | None = None
    holders: int = 0  # allocations and trials
    ended: frozenset[str] = frozenset()  # those of its consumers that have left their nodes
    counted: DeviceAllocation | None = None
    recorded: DeviceAllocation | None = None

    @property
    def allocation(self) -> DeviceAllocation | None:
        return (self.claim and self.claim.allocation) or self.plan

    @property
    def is_spent(self) -> bool:
        """Return whether all its pods have ended, so that Kubernetes will free its devices."""
        claim = self.claim
        if self.holders or not (self.ended and claim and claim.protected and claim.consumers):
            return False
        return all(each[0] in self.ended for each in claim.consumers)

    @property
    def is_open(self) -> bool:
        """Return whether its devices can still be chosen."""
        return self.sent is None and not (self.claim and self.claim.allocation)


@dataclass(slots=True, eq=False)
class AssumedClaims:
    """The claims of one allocation, or of one pod in a trial."""

    occupant: Occupant
    node: str
    uses: list[DeviceClaimUse]
    extended: Extended  # for which the last of `uses` stands


def claim_keys(pod: Pod) -> tuple[ClaimKey, ...]:
    return pod.devices.keys if pod.devices else ()


def extended_key(pod: Pod, extended: Extended) -> ClaimKey:
    """Return the key of the claim for a pod's extended resources.

    The name follows from the content, so a create that is repeated is a conflict.
    """
    stem = pod.name[:200].rstrip("-.")
    return ClaimKey(pod.namespace, f"{stem}-extended-resources-{digest(pod.uid, repr(extended))}")


class DeviceAllocations:
    def __init__(
        self,
        inventory: DeviceInventory,
        clock: Callable[[], float],
        real: "DeviceAllocations | None" = None,
    ) -> None:
        """With `real`, this is a view of that one's claims in which none has devices."""
        self.inventory, self._real = inventory, real
        self.usage, self.recorded = DeviceUsage(inventory), DeviceUsage(inventory)
        self.surveys = Surveys(inventory, self.usage)
        self.uses: dict[ClaimKey, DeviceClaimUse] = {}
        self.reserved_for: Index[str, ClaimKey] = Index()  # by the consumer's UID
        self.made_for: Index[str, ClaimKey] = Index()  # for extended resources, by the pod's UID
        # By node, and then by pod UID or template.
        self.assumed: dict[str, dict[Hashable, list[AssumedClaims]]] = {}
        self.node_of: dict[str, str] = {}  # of each pod that has assumed claims
        self._spent: dict[DeviceClaimUse, None] = {}
        self._running: dict[str, int] = {}  # bound pods in the ledger
        self._clock, self._instant = clock, (0.0, 0)
        self._former: dict[Hashable, list[list[DeviceAllocation]]] = {}

    def claim(self, key: ClaimKey) -> ResourceClaim | None:
        use = self.uses.get(key)
        return use.claim if use else None

    def allocated_of(self, devices: Container[str]) -> list[tuple[AllocatedDevice, ResourceClaim]]:
        """Return each allocation of these devices, with its claim. It looks at every claim."""
        return [
            (result, claim)
            for use in self.uses.values()
            if (claim := use.claim) and claim.allocation
            for result in claim.allocation.results
            if result.device in devices
        ]

    def assumed_claims(self, occupant: Occupant, node: str) -> AssumedClaims | None:
        """Return the occupant's claims on the node. For a template, prefer any lacking devices."""
        entries = self.assumed.get(node, {}).get(_holder(occupant), ())
        lacking = (each for each in entries if not all(use.allocation for use in each.uses))
        return next(lacking, entries[-1] if entries else None)

    def assumed_on(self, node: str) -> list[AssumedClaims]:
        return [assumed for entries in self.assumed.get(node, {}).values() for assumed in entries]

    def wanted(self, occupant: Occupant) -> tuple[WantedDevices, list[DeviceClaimUse]]:
        """Return the devices that the occupant still needs, and its claims that have theirs."""
        needs = occupant.shape.devices
        assert needs is not None
        if not isinstance(occupant, Pod):
            return WantedDevices(needs.own, needs.extended), []
        demands, given = [], []
        for key in claim_keys(occupant):
            use = self.uses.get(key) or self._new_use(key)
            if use.allocation:
                given.append(use)
            elif use.demand:
                demands.append(use.demand)
        made = self._made_for(occupant, needs.extended)
        return WantedDevices(tuple(demands), () if made else needs.extended), given + made

    def is_contested(self, use: DeviceClaimUse) -> bool:
        """Return whether the claim's devices have been given to another claim as well."""
        if use.counted is None:
            return use.allocation is not None and self.usage.would_overbook(use.allocation)
        usage = self.recorded if use.recorded else self.usage
        return usage.overbooked(use.counted) is not None

    def is_sound(self, assumed: AssumedClaims) -> bool:
        nodes = self.inventory.nodes
        return all(
            use.allocation
            and is_at(nodes, use.allocation.place, assumed.node)
            and not self.is_contested(use)
            for use in assumed.uses
        )

    def add(self, occupant: Occupant, column: int) -> None:
        """Count a pod or template that is bound, allocated or tried on a node.

        This may precede the `remove` of its earlier version or allocation.
        """
        if isinstance(occupant, Pod) and occupant.node is not None:
            self._count_running(occupant.uid, 1)
            return
        node = self.inventory.nodes.names[column]
        assumed = self._new_assumed_claims(occupant, node)
        self.assumed.setdefault(node, {}).setdefault(_holder(occupant), []).append(assumed)
        if isinstance(occupant, Pod):
            self.node_of[occupant.uid] = node
        for use in assumed.uses:
            use.holders += 1
            self._recount(use)
        self._plan(assumed)

    def remove(self, occupant: Occupant, column: int) -> None:
        if isinstance(occupant, Pod) and occupant.node is not None:
            self._count_running(occupant.uid, -1)
            return
        node, holder = self.inventory.nodes.names[column], _holder(occupant)
        assumed, entries = self.assumed_claims(occupant, node), self.assumed[node]
        assert assumed is not None
        assumed = entries[holder][0] if isinstance(occupant, Pod) else assumed
        entries[holder].remove(assumed)
        if not entries[holder]:
            del entries[holder]
            if isinstance(occupant, Pod) and self.node_of.get(occupant.uid) == node:
                del self.node_of[occupant.uid]
        if not entries:
            del self.assumed[node]
        self.unplan(assumed)
        for use in assumed.uses:
            use.holders -= 1
            self._recount(use)

    def unplan(self, assumed: AssumedClaims) -> None:
        """Free the devices planned only for these claims, for the next with the same needs."""
        own = [use for use in assumed.uses if use.plan and use.is_open and use.holders == 1]
        if own:
            former = self._formers().setdefault((assumed.node, *(use.demand for use in own)), [])
            former.append([use.plan for use in own if use.plan])
        for use in own:
            use.plan = None
            self._recount(use)

    def replan(self, entries: list[AssumedClaims]) -> None:
        """Choose devices afresh for all of these claims that have not been written."""
        for use in (use for assumed in entries for use in assumed.uses if use.is_open):
            use.plan = None
            self._recount(use)
        self._former.clear()
        for assumed in entries:
            self._plan(assumed)

    def set_claim(self, key: ClaimKey, new: ResourceClaim | None) -> bool:
        """Set or remove a claim, and return whether the devices that count have changed."""
        use = self.uses.get(key) or self.uses.setdefault(key, DeviceClaimUse(key))
        old, use.claim, counted = use.claim, new, use.counted
        for claim, index in ((old, Index.unlink), (new, Index.link)):
            for consumer in claim.consumers if claim else ():
                index(self.reserved_for, consumer[0], key)
            if claim and claim.for_extended_resources and claim.owner:
                index(self.made_for, claim.owner, key)
        if use.sent and not (new and new.version == use.sent.version):
            use.sent = None
        if use.ended:
            use.ended = frozenset(filter(new.is_reserved_for, use.ended) if new else ())
        if new is not None and use.demand is not new.demand and not new.for_extended_resources:
            use.demand, use.plan = new.demand, None
        if new is not None and new.allocation:
            use.demand, use.plan = use.demand or new.demand, None
        self._recount(use)
        return (counted and counted.results) != (use.counted and use.counted.results)

    def set_sent(self, use: DeviceClaimUse, sent: SentStatus | None) -> None:
        use.sent = sent
        self._recount(use)

    def keep_spent(self, plan: DeviceAllocation) -> list[DeviceClaimUse]:
        """Count again the claims in a plan's pools that Kubernetes has failed to clear."""
        pools = set(self._pools(plan))
        kept = [u for u in self._spent if u.allocation and pools & set(self._pools(u.allocation))]
        for use in kept:
            use.ended = frozenset()
            self._recount(use)
        return kept

    def _pools(self, allocation: DeviceAllocation) -> Iterator[object]:
        return (pool_of(self.inventory, each.device) for each in allocation.results)

    def _made_for(self, pod: Pod, extended: Extended) -> list[DeviceClaimUse]:
        """Return the claim for the pod's extended resources, if that has devices."""
        made = []
        for use in map(self.uses.__getitem__, self.made_for.get(pod.uid, ())):
            if use.allocation:
                there = unserved(self.inventory, extended, use.allocation.place.node or "")
                made += [use] if use.key == extended_key(pod, there) else []
        return made

    def _new_use(self, key: ClaimKey) -> DeviceClaimUse:
        claim = self._real.claim(key) if self._real else None
        return DeviceClaimUse(key, claim.demand if claim else None)

    def _new_assumed_claims(self, occupant: Occupant, node: str) -> AssumedClaims:
        needs = occupant.shape.devices
        assert needs is not None
        extended = unserved(self.inventory, needs.extended, node)
        if not isinstance(occupant, Pod):
            demands = needs.own + ((extended_demand(extended),) if extended else ())
            return AssumedClaims(
                occupant, node, [DeviceClaimUse(None, each) for each in demands], extended
            )
        keys = [*claim_keys(occupant), *([extended_key(occupant, extended)] if extended else [])]
        uses = [self.uses.get(key) or self.uses.setdefault(key, self._new_use(key)) for key in keys]
        if extended:
            uses[-1].demand = extended_demand(extended)
        return AssumedClaims(occupant, node, uses, extended)

    def _plan(self, assumed: AssumedClaims) -> None:
        uses = [use for use in assumed.uses if use.demand and use.is_open and not use.plan]
        demands = [use.demand for use in uses if use.demand]
        if not uses:
            return
        plans = self._take_former(assumed.node, demands) or self._find(assumed.node, demands)
        for use, plan in zip(uses, plans, strict=False):
            use.plan = plan
            self._recount(use)

    def _find(self, node: str, demands: list[DeviceDemand]) -> list[DeviceAllocation]:
        stock = self.inventory.stock(node)
        stocks = [stock]
        if self._spent:  # devices that Kubernetes has cleared already can be written at once
            by_class = {
                name: tuple(sorted(devices, key=self._is_draining))
                for name, devices in stock.by_class.items()
            }
            stocks.insert(0, structs.replace(stock, by_class=by_class))
        for each in stocks:
            if not isinstance(found := self.surveys.solve(demands, each, Effort()), Miss):
                return [allocation_of(choices, node) for choices in found]
        return []

    def _is_draining(self, device: Device) -> bool:
        return self.recorded.is_used(device) and not self.usage.is_used(device)

    def _take_former(self, node: str, demands: list[DeviceDemand]) -> list[DeviceAllocation]:
        former = self._formers().get((node, *demands))
        while former:
            plans = former.pop()
            for plan in plans:
                self.usage.count(plan, 1)
            is_free = not any(map(self.usage.overbooked, plans))
            for plan in plans:
                self.usage.count(plan, -1)
            if is_free:
                return plans
        return []

    def _formers(self) -> dict[Hashable, list[list[DeviceAllocation]]]:
        if (instant := (self._clock(), self.inventory.epoch)) != self._instant:
            self._instant = instant
            self._former.clear()
        return self._former

    def _count_running(self, uid: str, sign: int) -> None:
        accumulate(self._running, {uid: sign})
        for use in map(self.uses.__getitem__, self.reserved_for.get(uid, ())):
            if (uid in use.ended) == (uid in self._running):
                use.ended ^= {uid}
                self._recount(use)

    def _recount(self, use: DeviceClaimUse) -> None:
        allocated, is_spent = use.claim and use.claim.allocation, use.is_spent
        if not (use.holders or use.sent):
            use.plan = None
        counted = None if is_spent else allocated or use.plan
        recorded = allocated or (use.sent.allocation if use.sent else None)
        if counted is not use.counted:
            same = counted and use.counted and counted.results == use.counted.results
            for each, sign in () if same else ((use.counted, -1), (counted, 1)):
                if each is not None:
                    self.usage.count(each, sign)
                    self.surveys.note_allocation(each)
            use.counted = counted
        if recorded is not use.recorded:
            for each, sign in ((use.recorded, -1), (recorded, 1)):
                if each is not None:
                    self.recorded.count(each, sign)
            use.recorded = recorded
        if is_spent:
            self._spent[use] = None
        elif self._spent:
            self._spent.pop(use, None)
        if use.key is not None and not (use.claim or use.holders):
            self.uses.pop(use.key, None)


def _holder(occupant: Occupant) -> Hashable:
    return occupant.uid if isinstance(occupant, Pod) else occupant
