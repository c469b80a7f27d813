"""Keeping one allocation for each slot that a gang owes, from the capacity that it already has.

Nothing here takes capacity out of turn, except what the gang was granted. An allocation may grow on
its node into capacity that no reservation wants. Slots that are left without one are planned by the
scheduler.
"""

from collections import OrderedDict
from collections.abc import Mapping
from functools import cached_property
from itertools import islice

from reconciler.controllers.placeholders.domains import by_rank
from reconciler.controllers.placeholders.grant import SlotSet
from reconciler.controllers.placeholders.roster import Slots
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model import events
from reconciler.model.pod import Occupant, Pod
from reconciler.model.resources import Resources, describe, excess, total
from reconciler.model.scale_up import REMOVAL_TAINTS
from reconciler.model.shape import Template
from reconciler.scheduler.placement.domains.ranks import index_of
from reconciler.scheduler.placement.fit import fits_on
from reconciler.scheduler.placement.node_rules import allowed
from reconciler.scheduler.quota import shortages
from reconciler.state.allocations import Allocation
from reconciler.state.backlog import Need
from reconciler.state.cache import Cache
from reconciler.state.queues import QuotaUsage
from reconciler.state.trial import Trial

_ALLOCATIONS_TRIED = 32  # for one member, before it is planned afresh
_Kept = Mapping[QuotaUsage, Resources]


def allocate_gang(sync: GangSync, inherited: bool) -> list[Need]:
    """Match the gang's allocations to its slots, and return the slots that have none."""
    by_group: dict[str | None, list[Allocation]] = {each.group.name: [] for each in sync.slots}
    for allocation in list(sync.gang.allocations):
        if allocation.sent is None and _is_being_removed(
            sync.state.cache, allocation.node, allocation.occupant
        ):
            sync.state.allocations.release(allocation, "moved")
        elif allocation.group in by_group and not _is_stuck(sync, allocation):
            by_group[allocation.group].append(allocation)
        else:
            sync.state.allocations.release(allocation)
    needs = []
    for each in sync.slots:
        _mention_size(sync, each)
        needs += _Allocating(sync, each).run(by_group[each.group.name], inherited)
    return needs


def _is_being_removed(cache: Cache, name: str, occupant: Occupant) -> bool:
    """Return whether an autoscaler drains the node. A placeholder there would stall that."""
    node = cache.nodes.get(name)
    if node is None or not any(each.key in REMOVAL_TAINTS for each in node.taints):
        return False
    return not allowed(cache.nodes, occupant.shape)[cache.nodes.columns[name]]


def _is_stuck(sync: GangSync, allocation: Allocation) -> bool:
    """Return whether a placeholder that has to go first is stuck, as on a finalizer."""
    state, gang = sync.state, sync.gang
    for uid in (allocation.placeholder, *allocation.awaiting):
        if uid in gang.placeholders.terminating:
            since = gang.placeholders.terminating[uid]
        elif uid and uid in state.cache.ledger.entries and state.cache.pods[uid].deleting:
            since = allocation.granted
        else:
            continue
        if not sync.is_before(since + state.cache.tuning.placeholder_stuck_seconds):
            return True
    return False


class _Allocating:
    def __init__(self, sync: GangSync, slots: Slots) -> None:
        self.sync, self.slots = sync, slots
        self.state, self.cache, self.gang = sync.state, sync.state.cache, sync.gang
        self.taken: list[Allocation] = []
        self.vacant: OrderedDict[Allocation, None] = OrderedDict()
        self._unused: SlotSet | None = None

    @property
    def full(self) -> bool:
        return len(self.taken) + len(self.vacant) >= self.slots.owed

    def run(self, allocations: list[Allocation], inherited: bool) -> list[Need]:
        slots = self.slots
        self._sort(allocations)
        self._adopt_placeholders()
        self._reshape()
        unplaced = [pod for pod in slots.members if pod.uid not in self.state.allocations.of_pod]
        if inherited:
            unplaced = [pod for pod in unplaced if not self._return_to_nominated_node(pod)]
            self._restore_holds()
        if ranked := by_rank(self.sync, self.vacant) if unplaced else {}:
            own = ((pod, ranked.get(index_of(self.cache, pod))) for pod in unplaced)
            unplaced = [
                pod
                for pod, allocation in own
                if not (allocation and allocation in self.vacant and self._take(allocation, pod))
            ]
        unplaced = [
            pod
            for pod in unplaced
            if not any(self._take(s, pod) for s in islice(self.vacant, _ALLOCATIONS_TRIED))
        ]
        while len(self.vacant) > slots.vacancies:
            self.state.allocations.release(self.vacant.popitem(last=False)[0])
        self._attach_unbound_placeholders()
        name, missing = slots.group.name, slots.vacancies - len(self.vacant)
        return [Need(pod, name) for pod in unplaced] + [Need(slots.template, name)] * missing

    def _sort(self, allocations: list[Allocation]) -> None:
        members = {pod.uid: pod for pod in self.slots.members}
        for allocation in allocations:
            was, member = allocation.occupant, members.get(allocation.member or "")
            if member is not None and member.shape is was.shape and member.labels == was.labels:
                self.taken.append(allocation)
            elif allocation.member is None:
                self.vacant[allocation] = None
            elif allocation.sent is not None:
                self.state.allocations.release(allocation)
            else:
                self.state.allocations.occupy(
                    allocation, Template(was.namespace, was.labels, was.shape)
                )
                self.vacant[allocation] = None

    def _adopt_placeholders(self) -> None:
        for pod in self.slots.placeholders:
            if self.full:
                return
            is_bound = pod.node and self._is_spare(pod) and self.cache.nodes.get(pod.node)
            if pod.node and is_bound and _is_being_removed(self.cache, pod.node, pod):
                continue
            if pod.node and is_bound and (self.sync.taking_over or self._was_granted(pod)):
                allocation = self._grant(pod.node, Template(pod.namespace, pod.labels, pod.shape))
                self.state.allocations.attach(allocation, pod)
                self.vacant[allocation] = None
                self.state.tally["placeholders adopted"] += 1

    def _reshape(self) -> None:
        template = self.slots.template
        for allocation in [
            allocation for allocation in self.vacant if allocation.occupant is not template
        ]:
            old, new = allocation.occupant.shape, template.shape
            same_rules = old.placement == new.placement and old.host_ports == new.host_ports
            if same_rules and old.devices == new.devices and not excess(new.requests, old.requests):
                self.state.allocations.occupy(allocation, template)
            elif not self._refit(allocation, template):
                self.state.allocations.release(allocation)
                del self.vacant[allocation]

    def _return_to_nominated_node(self, pod: Pod) -> bool:
        """Resume a swap that was under way on the pod's nominated node. Returns whether it did."""
        if (node := pod.nominated) is None or not self.sync.is_of_attempt(pod):
            return False
        for allocation in self.state.allocations.on_node(node):
            if self.full and allocation in self.vacant and self._take(allocation, pod):
                return True
        if self.full or not (self._has_capacity(node, pod) and self._was_granted(pod)):
            return False
        self.taken.append(self._grant(node, pod))
        return True

    def _restore_holds(self) -> None:
        template = self.slots.template
        for node, count in (self.gang.attempt.holds or {}).get(self.slots.group.name, {}).items():
            for _ in range(
                count - sum(s in self.vacant for s in self.state.allocations.on_node(node))
            ):
                if self.full or not (
                    self._has_capacity(node, template) and self._was_granted(template)
                ):
                    break
                self.vacant[self._grant(node, template)] = None

    def _take(self, allocation: Allocation, pod: Pod) -> bool:
        if fits := self._refit(allocation, pod):
            del self.vacant[allocation]
            self.taken.append(allocation)
        return fits

    def _attach_unbound_placeholders(self) -> None:
        if self.slots.template.shape.devices:  # a kubelet would refuse one, which has no claim
            return
        spare = (pod for pod in self.slots.placeholders if not pod.node and self._is_spare(pod))
        bare = [allocation for allocation in self.vacant if allocation.placeholder is None]
        for allocation, pod in zip(bare, spare, strict=False):
            self.state.allocations.attach(allocation, pod)
            self.state.reports.clear(pod.uid)

    def _is_spare(self, placeholder: Pod) -> bool:
        uid = placeholder.uid
        return (
            uid not in self.state.allocations.of_pod and uid not in self.gang.placeholders.leaving
        )

    def _refit(self, allocation: Allocation, occupant: Occupant) -> bool:
        ledger = self.cache.ledger
        growth = excess(occupant.shape.requests, ledger.entries[allocation].requests)
        # Its charge stays, even over a limit.
        if growth and not self._may_grow(allocation.node, growth):
            return False
        with Trial(ledger, without=[allocation]):
            if not fits_on(self.cache, occupant, allocation.node):
                return False
        self.state.allocations.occupy(allocation, occupant)
        return True

    def _may_grow(self, node: str, growth: Resources) -> bool:
        """Return whether an allocation may grow by this much within reservations and quota.

        A leader that is taking over does not know yet what is reserved, so allows none.
        """
        if self.sync.taking_over or self._would_take_reserved(node, growth):
            return False
        return self._has_quota(node, growth, self.state.commitments.in_quota)

    def _would_take_reserved(self, node: str, growth: Resources) -> bool:
        """Return whether the growth would leave less free on the node than is reserved there."""
        if not (reserved := self._reserved.get(node)):
            return False
        nodes = self.cache.nodes
        free = nodes.amounts(nodes.free, nodes.column(node))
        return not growth.keys().isdisjoint(excess(total([*reserved, growth]), free))

    @cached_property
    def _reserved(self) -> dict[str, list[Resources]]:
        """Return the reserved amounts, by node."""
        found: dict[str, list[Resources]] = {}
        for each in self.state.reservations:
            for node, amounts in each.capacities.items():
                found.setdefault(node, []).append(amounts)
        return found

    def _was_granted(self, occupant: Occupant) -> bool:
        """Take an unused slot of the grant that covers the occupant.

        Returns whether there is one.
        """
        if self._unused is None:
            in_use = (
                *self.slots.running,
                *(allocation.occupant for allocation in (*self.taken, *self.vacant)),
            )
            self._unused = self.gang.grant.without(self.slots.group.name, (e.shape for e in in_use))
        return bool(self._unused.take([occupant.shape]))

    def _has_capacity(self, node: str, occupant: Occupant) -> bool:
        return self._has_quota(node, occupant.shape.requests) and fits_on(
            self.cache, occupant, node
        )

    def _has_quota(self, node: str, amounts: Resources, kept: _Kept | None = None) -> bool:
        ledger = self.cache.ledger
        return not shortages(self.gang.app, ledger.on_model(amounts, ledger.models.get(node)), kept)

    def _grant(self, node: str, occupant: Occupant) -> Allocation:
        allocation = Allocation(self.gang.app, node, occupant, self.sync.now, self.slots.group.name)
        self.state.allocations.grant(allocation)
        return allocation


def _mention_size(sync: GangSync, slots: Slots) -> None:
    sample, name, declared = slots.sample, slots.group.name, slots.group.shape.requests
    if not (sample and slots.owed) or sample.shape.devices or sample.shape.requests == declared:
        return
    if sync.gang.events.is_new_in(sync.gang.attempt.number, (name, slots.size)):
        note = (
            f"Group {name} declares {_size(declared)}, but this member asks for "
            f"{_size(sample.shape.requests)}; the group's slots take that size"
        )
        larger = bool(excess(sample.shape.requests, declared))
        sync.say(sample, events.GROUP_RESIZED, note, warning=larger)


def _size(requests: Resources) -> str:
    return describe({name: amount for name, amount in requests.items() if name != "pods"})
