"""Putting a pod's devices into its shape, so that they count wherever its requests do.

A claim that pods name, and so may share, is charged once: to the first of them that is bound. Until
one is, each is charged that could start alone, and one member of each gang.

Before it has a node, a request for `All` or `firstAvailable` counts as the most that it could be
given. A device counts under the class that the request names. Admin access counts against nothing.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from msgspec import structs

from reconciler.model.devices.claims import MOST_DEVICES, DeviceAllocation, DeviceDemand
from reconciler.model.devices.inventory import CLASS_RESOURCE
from reconciler.model.devices.needs import CLAIM_TEMPLATES, Extended, Needs
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, accumulate, largest, total
from reconciler.model.shape import Shape, with_devices
from reconciler.model.storage import ClaimKey
from reconciler.state.devices.allocations import AssumedClaims, DeviceAllocations


@dataclass(slots=True)
class _Sharers:
    bound: dict[str, None] = field(default_factory=dict)
    waiting: dict[Hashable, dict[str, None]] = field(default_factory=dict)  # by gang, or by UID

    @property
    def bearers(self) -> set[str]:
        return {
            next(iter(each)) for each in ([self.bound] if self.bound else self.waiting.values())
        }

    def bears(self, pod: Pod) -> bool:
        return next(iter(self.bound or self.waiting.get(_party(pod), {})), None) == pod.uid

    def note(self, pod: Pod, present: bool) -> None:
        party = _party(pod)
        pods = self.bound if party is None else self.waiting.setdefault(party, {})
        if present:
            pods[pod.uid] = None
        else:
            del pods[pod.uid]
        if party is not None and not pods:
            del self.waiting[party]


class Charging:
    def __init__(self, allocations: DeviceAllocations) -> None:
        self.templates: dict[ClaimKey, DeviceDemand] = {}
        self._allocations, self._inventory = allocations, allocations.inventory
        self._sharers: dict[ClaimKey, _Sharers] = {}
        self.most_on_a_node: dict[str, int] = {}  # by class, as shapes have it

    def follow_pod(self, old: Pod | None, new: Pod | None) -> set[str]:
        """Follow a pod, and return the pods that a shared claim's charge has moved from or to."""
        before, after = _shares(old), _shares(new)
        moved: set[str] = set()
        if before == after and not (before and old and new and _party(old) != _party(new)):
            return moved
        for key in {*before, *after}:
            sharers = self._sharers.setdefault(key, _Sharers())
            bearers = sharers.bearers
            if old and key in before:
                sharers.note(old, False)
            if new and key in after:
                sharers.note(new, True)
            moved |= bearers ^ sharers.bearers
            if not (sharers.bound or sharers.waiting):
                del self._sharers[key]
        return moved

    def equip(self, pod: Pod) -> Pod:
        shape = self.shape_for(pod)
        return pod if shape is pod.shape else structs.replace(pod, shape=shape)

    def shape_for(self, pod: Pod) -> Shape:
        bare, asked = pod.shape.bare or pod.shape, pod.devices
        if asked is None or pod.terminal or not (pod.node or pod.work) or pod.is_placeholder:
            return bare
        extended = () if pod.node else self._extended(asked.extended)
        if not (asked.claims or extended or asked.extended_status):
            return bare
        own, named, borne = [], [], []
        charges: list[tuple[Resources, Resources]] = []
        for entry in asked.claims:
            key = ClaimKey(pod.namespace, entry.claim or "")
            claim = self._allocations.claim(key)
            demand = claim.demand if claim else None
            if entry.template is not None:
                demand = demand or self.templates.get(ClaimKey(pod.namespace, entry.template))
                own += [demand] if demand else []
            elif key not in named:
                named.append(key)
                if not (key in self._sharers and self._sharers[key].bears(pod)):
                    continue
                borne.append(key)
            else:
                continue
            if demand and claim and claim.allocation and pod.node:
                charges.append((given := self._given(demand, claim.allocation), given))
            elif demand:
                charges.append(self._bounds(demand))
        return self._shape(bare, Needs(tuple(own), tuple(named), tuple(borne), extended), charges)

    def for_members(self, namespace: str, shape: Shape, like: Shape) -> Shape:
        """Return the shape of members that do not exist yet, with the templates of `like`."""
        if not (self._inventory.classes or like.devices):
            return shape
        keys = (ClaimKey(namespace, name) for name in like.placement.get(CLAIM_TEMPLATES, ()))
        own = (
            like.devices.own if like.devices else tuple(filter(None, map(self.templates.get, keys)))
        )
        asked = [
            Extended("", name, amount, f"container-0-request-{number}")
            for number, (name, amount) in enumerate(sorted(shape.requests.items()))
            if "/" in name
        ]
        if not ((extended := self._extended(asked)) or own):
            return shape
        return self._shape(shape, Needs(own, (), (), extended), list(map(self._bounds, own)))

    def charge_of(self, assumed: AssumedClaims) -> Resources:
        """Return what an allocation is charged, now that its devices are chosen."""
        shape = assumed.occupant.shape
        assert shape.bare is not None
        assert shape.devices is not None
        free = set(shape.devices.named) - set(shape.devices.borne)
        given = (
            self._given(use.demand, use.allocation)
            for use in assumed.uses[: -1 if assumed.extended else None]
            if use.demand and use.allocation and use.key not in free
        )
        return largest([shape.requests, total([self._renamed(shape.bare.requests), *given])])

    def _extended(self, asked: Iterable[Extended]) -> tuple[tuple[str, str, str, int], ...]:
        """Return the extended resources that some node serves with the devices of a class."""
        if not self.most_on_a_node:
            return ()
        found = (
            (each.resource, each.request, of_class.name, each.amount)
            for each in asked
            if (of_class := self._inventory.class_for(each.resource))
            and of_class.name in self.most_on_a_node
        )
        return tuple(sorted(set(found)))

    def _shape(
        self, bare: Shape, needs: Needs, charges: list[tuple[Resources, Resources]]
    ) -> Shape:
        requests = self._renamed(bare.requests)
        least, most = (total([requests, *(each[side] for each in charges)]) for side in (0, 1))
        return with_devices(bare, needs, least, most)

    def _renamed(self, requests: Resources) -> Resources:
        """Return the requests with each device class under its extended resource's name, if any."""
        result: dict[str, int] = {}
        for name, amount in requests.items():
            of_class = self._inventory.class_for(name) if name.startswith(CLASS_RESOURCE) else None
            accumulate(result, {of_class.resource if of_class else name: amount})
        return result

    def _bounds(self, demand: DeviceDemand) -> tuple[Resources, Resources]:
        """Return the least and the most devices that the demand can be given."""
        least: dict[str, int] = {}
        most: dict[str, int] = {}
        for request in demand.requests:
            lows: list[Mapping[str, int]] = []
            for option in request:
                of_class = None if option.admin else self._inventory.classes.get(option.class_name)
                lows.append({of_class.resource: option.count or 1} if of_class else {})
            highs = (
                dict.fromkeys(low, min(self.most_on_a_node.get(option.class_name, 1), MOST_DEVICES))
                for low, option in zip(lows, request, strict=True)
                if option.count is None
            )
            accumulate(most, high := largest([*lows, *highs]))
            accumulate(least, {name: min(low.get(name, 0) for low in lows) for name in high})
        return least, most

    def _given(self, demand: DeviceDemand, allocation: DeviceAllocation) -> Resources:
        classes = {
            each.name: self._inventory.classes.get(each.class_name) for each in demand.options
        }
        return total(
            {of_class.resource: 1}
            for result in allocation.results
            if not result.admin and (of_class := classes.get(result.request))
        )


def _shares(pod: Pod | None) -> list[ClaimKey]:
    if pod is None or pod.devices is None or pod.terminal:
        return []
    if pod.node is None and not (pod.work and pod.pending and not pod.work.gates):
        return []
    named = (each.claim for each in pod.devices.claims if each.template is None)
    return [ClaimKey(pod.namespace, name) for name in named if name]


def _party(pod: Pod) -> Hashable:
    """Return the gang or UID under which a waiting pod shares claims, or None if it is bound."""
    if pod.node is not None:
        return None
    return (pod.work.app_id,) if pod.work and pod.work.group and pod.work.app_id else pod.uid
