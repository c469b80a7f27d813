"""The search for devices that meet a pod's claims on one node.

It is first fit, with backtracking. Where a device has failed, no device that the claims cannot tell
from it is tried, so nodes with equal devices take linear time. Any other search ends at a limit.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

from reconciler.model.devices.claims import (
    MOST_DEVICES,
    AllocatedDevice,
    DeviceAllocation,
    DeviceChoice,
    DeviceDemand,
    Option,
)
from reconciler.model.devices.inventory import Amounts, Device, DeviceLocation
from reconciler.model.devices.selectors import LIST, Effort, select
from reconciler.model.storage import EVERYWHERE

MOST_STEPS = 2000
MAX_OPTIONS = 256
"""Requests in all the claims of one pod, counting each entry of a `firstAvailable`."""
MAX_FOR_A_POD = 128
"""Devices in all the claims of one pod."""
GAVE_UP = "too many combinations of devices to search"
_START_MICROSECONDS, _STEP_MICROSECONDS = 25, 5
_BLOCKING = ("NoSchedule", "NoExecute")


class UsageView(Protocol):
    def has_capacity(self, device: Device, share: Amounts | None) -> bool:
        """Return whether the device has that share free, its pool's counters aside."""

    def is_used(self, device: Device) -> bool: ...

    def share_left(self, device: Device, capacity: str) -> int: ...

    def counters_left(self, device: Device) -> Mapping[str, int]:
        """Return what is left of the counters in the device's pool."""


class Offer(NamedTuple):
    """The devices that one option could take."""

    option: Option
    wanted: int
    choices: list[DeviceChoice]


Offers = list[list[list[Offer]]]
"""By claim and request: the options that have enough devices, taken alone."""


def offers_for(
    demands: Sequence[DeviceDemand],
    stock: Mapping[str, Sequence[Device]],
    usage: UsageView,
    effort: Effort,
) -> Offers | str:
    """Return the devices that each request could take, or why there are too few.

    `stock` is by class. Raises SelectorError, whatever is in use.
    """
    if sum(len(request) for demand in demands for request in demand.requests) > MAX_OPTIONS:
        return f"past the limit of {MAX_OPTIONS} device requests for one pod"
    offers: Offers = []
    lack, alone, wanted = None, _is_alone(demands), 0
    for demand in demands:
        offers.append([])
        for request in demand.requests:
            found = [
                _offer(each, stock.get(each.class_name, ()), usage, effort, alone)
                for each in request
            ]
            offers[-1].append([each for each in found if isinstance(each, Offer)])
            if not offers[-1][-1]:
                lack = lack or f"{found[-1]} for request {request[-1].name}"
            wanted += max((each.wanted for each in offers[-1][-1]), default=0)
    if wanted > MAX_FOR_A_POD:
        return f"past the limit of {MAX_FOR_A_POD} devices for one pod"
    return lack or offers


def is_plain(demands: Sequence[DeviceDemand], offers: Offers) -> bool:
    """Return whether the offers prove a fit by themselves, with no search."""
    return _is_alone(demands) and not any(c.device.counters for c in offers[0][0][0].choices)


def allocation_of(choices: Sequence[DeviceChoice], node: str) -> DeviceAllocation:
    results = tuple(
        AllocatedDevice(c.option.name, c.device.id, c.option.admin, c.share) for c in choices
    )
    if any(each.device.place.node or each.device.binds_to_node for each in choices):
        return DeviceAllocation(results, DeviceLocation(node), tuple(choices))
    # A slice's node selector has one term, so their requirements can simply be joined.
    terms = (term for each in choices for term in each.device.place.node_affinity)
    joined = tuple(dict.fromkeys(requirement for term in terms for requirement in term))
    return DeviceAllocation(
        results, DeviceLocation(None, (joined,) if joined else EVERYWHERE), tuple(choices)
    )


def _is_alone(demands: Sequence[DeviceDemand]) -> bool:
    return len(demands) == 1 and len(demands[0].requests) == 1 and not demands[0].constraints


def _offer(
    option: Option, devices: Sequence[Device], usage: UsageView, effort: Effort, alone: bool
) -> Offer | str:
    """Return an option's free devices, or why too few are. If `alone`, the first will do."""
    devices = select(option.selectors, devices, effort)
    effort.spent += 0 if alone else len(devices)
    if option.capacity:
        devices = [each for each in devices if _share(option, each) is not None]
    wanted = option.count or len(devices)
    if not 0 < wanted <= len(devices):
        return "too few matching devices"
    if wanted > MOST_DEVICES:
        return f"more than {MOST_DEVICES} devices"
    choices, cause = [], "too few free devices"
    for device in devices:
        share = _share(option, device) if device.shareable else None
        if device.unsupported:
            cause = f"devices with {device.unsupported}, which this scheduler cannot honour,"
        elif device.taints and not _tolerates(option, device):
            cause = "too few free devices with no untolerated taint"
        elif option.admin or usage.has_capacity(device, share):
            choices.append(DeviceChoice(option, device, share))
            alone = alone and not device.counters
            if alone and len(choices) == wanted:
                break
    return Offer(option, wanted, choices) if len(choices) >= wanted else cause


def _share(option: Option, device: Device) -> Amounts | None:
    """Return what the option would take of each capacity, or None if the device is too small."""
    if not option.capacity.keys() <= device.capacity.keys():
        return None
    shares = []
    for name, capacity in device.capacity.items():
        share = capacity.share(option.capacity.get(name))
        if share is None or share > capacity.value:
            return None
        shares.append((name, share))
    return tuple(shares)


def _tolerates(option: Option, device: Device) -> bool:
    return all(
        taint.effect not in _BLOCKING or any(each.tolerates(taint) for each in option.tolerations)
        for taint in device.taints
    )


class DeviceSearch:
    def __init__(
        self,
        demands: Sequence[DeviceDemand],
        offers: Offers,
        usage: UsageView,
        steps: int = MOST_STEPS,
    ) -> None:
        self._step_weight = 1 + max(len(each.constraints) for each in demands) // 4
        self.steps_left = self._steps = steps // self._step_weight
        self._demands, self._offers, self._usage = demands, offers, usage
        self._requests = [(claim, each) for claim, some in enumerate(offers) for each in some]
        self._chosen: list[list[DeviceChoice]] = [[] for _ in demands]
        self._users: dict[str, list[DeviceChoice]] = {}  # by device, but for admin access
        self._counters: dict[tuple[str, str], dict[str, int]] = {}  # left, by pool
        self._likenesses: dict[str, Hashable] = {}
        self._cause = "too few free devices for all requests together"

    def run(self, effort: Effort) -> list[list[DeviceChoice]] | str:
        """Return the devices for each claim, or why there are none."""
        found = self._has_enough() and self._meet(0)
        steps = (self._steps - self.steps_left) * self._step_weight
        effort.spent += _START_MICROSECONDS + _STEP_MICROSECONDS * steps
        return self._chosen if found else self._cause if self.steps_left > 0 else GAVE_UP

    def _has_enough(self) -> bool:
        """Return whether there are devices for all requests, to spare a hopeless search."""
        wanted, devices = 0, set[str]()
        for _, offers in self._requests:
            choices = [choice for each in offers for choice in each.choices]
            if not any(each.option.admin or each.share is not None for each in choices):
                wanted += min(each.wanted for each in offers)
                devices.update(each.device.id for each in choices)
        return wanted <= len(devices)

    def _meet(self, index: int) -> bool:
        if index == len(self._requests):
            return True
        claim, offers = self._requests[index]
        return any(
            len(self._chosen[claim]) + offer.wanted <= MOST_DEVICES
            and self._fill(index, offer, offer.wanted, 0)
            for offer in offers
        )

    def _fill(self, index: int, offer: Offer, wanted: int, start: int) -> bool:
        if not wanted:
            return self._meet(index + 1)
        claim, failed = self._requests[index][0], set[Hashable]()
        for position in range(start, len(offer.choices) - wanted + 1):
            choice = offer.choices[position]
            if (
                self._users.get(choice.device.id)
                and choice.share is None
                and not choice.option.admin
            ):
                continue
            if failed and self._likeness(choice.device) in failed:
                continue
            if self.steps_left <= 0:
                return False
            self.steps_left -= 1
            if self._suits(claim, choice):
                self._take(claim, choice, 1)
                if self._fill(index, offer, wanted - 1, position + 1):
                    return True
                self._take(claim, choice, -1)
                failed.add(self._likeness(choice.device))
        return False

    def _suits(self, claim: int, choice: DeviceChoice) -> bool:
        option, device, share = choice
        chosen = self._chosen[claim]
        if share is None and any(each.device is device for each in chosen):
            return False
        for attribute, distinct, requests in self._demands[claim].constraints:
            if option.is_among(requests):
                value = device.attribute(attribute)
                others = (
                    c.device.attribute(attribute) for c in chosen if c.option.is_among(requests)
                )
                if value is not None and value[0] == LIST:
                    self._cause = f"devices whose {attribute} is a list, which cannot be compared,"
                    return False
                if value is None or (value in others if distinct else next(others, value) != value):
                    which = "distinct" if distinct else "equal"
                    self._cause = f"too few free devices with {which} {attribute}"
                    return False
        if option.admin:
            return True
        if share and (users := self._users.get(device.id)):
            taken = sum((Counter(dict(each.share or ())) for each in users), Counter[str]())
            if any(taken[name] + a > self._usage.share_left(device, name) for name, a in share):
                return False
        if self._draws_counters(device):
            left = self._counters_left(device)
            for name, amount in device.counters:
                if amount > left.get(name, 0):
                    self._cause = "too little left of the counters that devices share"
                    return False
        return True

    def _take(self, claim: int, choice: DeviceChoice, sign: int) -> None:
        option, device, _ = choice
        users = [] if option.admin else self._users.setdefault(device.id, [])
        if sign < 0:
            del self._chosen[claim][-1], users[-1:]
        if not option.admin and self._draws_counters(device):
            left = self._counters_left(device)
            for name, amount in device.counters:
                left[name] = left.get(name, 0) - sign * amount
        if sign > 0:
            self._chosen[claim].append(choice)
            users.append(choice)

    def _draws_counters(self, device: Device) -> bool:
        """Return whether taking the device draws on counters. A shared one draws them once."""
        if not device.counters or self._users.get(device.id):
            return False
        return not self._usage.is_used(device)

    def _counters_left(self, device: Device) -> dict[str, int]:
        pool = device.driver, device.pool
        if pool not in self._counters:
            self._counters[pool] = dict(self._usage.counters_left(device))
        return self._counters[pool]

    def _likeness(self, device: Device) -> Hashable:
        """Return a key that is equal for devices that could swap places in any solution."""
        if not self._likenesses:
            offered: dict[str, tuple[Device, list[Option]]] = {}
            for choice in (c for _, offers in self._requests for o in offers for c in o.choices):
                offered.setdefault(choice.device.id, (choice.device, []))[1].append(choice.option)
            attributes = [each.attribute for demand in self._demands for each in demand.constraints]
            kinds: dict[Hashable, int] = {}
            for each, options in offered.values():
                unique = each.shareable or any(option.admin for option in options)
                draws = each.counters and (each.driver, each.pool, each.counters)
                kind = each.id if unique else (*options, draws, *map(each.attribute, attributes))
                self._likenesses[each.id] = kinds.setdefault(kind, len(kinds))
        return self._likenesses[device.id]
