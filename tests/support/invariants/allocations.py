"""Whether an allocation is what its claim asked for, by Kubernetes' rules alone."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.support.invariants.amounts import quantity
from tests.support.invariants.matching import selects_node, tolerates
from tests.support.invariants.selectors import entry_of, meets

_REACH = ("nodeName", "nodeSelector", "allNodes")


class Device(NamedTuple):
    driver: str
    pool: str
    fields: dict
    reach: dict  # its slice, or with `perDeviceNodeSelection` itself

    @property
    def key(self):
        return self.driver, self.pool, self.fields["name"]

    def is_reached_from(self, node):
        if selector := self.reach.get("nodeSelector"):
            return selects_node(selector, node)
        return self.reach.get("allNodes") or self.reach.get("nodeName") == node.name

    def attribute(self, name):
        return entry_of(self.fields.get("attributes") or {}, self.driver, name)

    def consumes(self):
        return Counter(
            {
                (each["counterSet"], name): quantity(amount["value"])
                for each in self.fields.get("consumesCounters") or ()
                for name, amount in each["counters"].items()
            }
        )


class Pool:
    """The slices of its highest generation."""

    def __init__(self, specs):
        newest = max(spec["pool"]["generation"] for spec in specs)
        self.devices, self.counters = {}, {}
        for spec in (spec for spec in specs if spec["pool"]["generation"] == newest):
            for each in spec.get("devices") or ():
                reach = each if spec.get("perDeviceNodeSelection") else spec
                reach = {key: reach.get(key) for key in _REACH}
                self.devices[each["name"]] = Device(
                    spec["driver"], spec["pool"]["name"], each, reach
                )
            for each in spec.get("sharedCounters") or ():
                for name, amount in each["counters"].items():
                    self.counters[each["name"], name] = quantity(amount["value"])


def results_of(claim):
    allocation = (claim.get("status") or {}).get("allocation") or {}
    return (allocation.get("devices") or {}).get("results") or []


def key_of(result):
    return result["driver"], result["pool"], result["device"]


def requests_of(claim):
    """By the name that a result gives: a request's own, or `parent/choice`."""
    found = {}
    for each in claim["spec"].get("devices", {}).get("requests") or ():
        if "exactly" in each:
            found[each["name"]] = each["exactly"]
        for choice in each.get("firstAvailable") or ():
            found[f"{each['name']}/{choice['name']}"] = choice
    return found


def claim_faults(claim, devices, classes):
    """`devices` has one for each result, and `classes` the specs by name."""
    requests, given = requests_of(claim), defaultdict(list)
    for result, device in zip(results_of(claim), devices, strict=True):
        if (request := requests.get(result["request"])) is None:
            yield f"it has no request {result['request']}"
            return
        given[result["request"]].append(device)
        for fault in _result_faults(result, request, device, classes):
            yield f"{device.pool}/{result['device']} {fault}"
    for parent in {name.partition("/")[0] for name in requests}:
        chosen = [name for name in given if name.partition("/")[0] == parent]
        if len(chosen) != 1:
            yield f"its request {parent} is met {len(chosen)} times"
    for name, its in given.items():
        count, wanted = len({each.key for each in its}), requests[name].get("count", 1)
        if requests[name].get("allocationMode") != "All" and not count == len(its) == wanted:
            yield f"its request {name} has {count} of {wanted} devices"
    for constraint in claim["spec"].get("devices", {}).get("constraints") or ():
        yield from _constraint_faults(constraint, given)
    yield from _config_faults(claim, {name: requests[name] for name in given}, classes)


def left_out(claim, devices, classes):
    """Those of a node's devices that a request for `All` selects, and does not have."""
    requests, results = requests_of(claim), results_of(claim)
    for name in {result["request"] for result in results}:
        if requests.get(name, {}).get("allocationMode") == "All":
            taken = {key_of(result) for result in results if result["request"] == name}
            for device in devices:
                wanted = device.key not in taken and not requests[name].get("capacity")
                if wanted and selects(requests[name], device, classes):
                    yield device


def selects(request, device, classes):
    """None if a selector is of a form that is not known here."""
    if (its_class := classes.get(request["deviceClassName"])) is None:
        return False
    selectors = (*(its_class.get("selectors") or ()), *(request.get("selectors") or ()))
    return meets(selectors, device.driver, device.fields)


def consumed(result):
    return Counter({k: quantity(v) for k, v in (result.get("consumedCapacity") or {}).items()})


def capacity(device):
    return {k: quantity(v["value"]) for k, v in (device.fields.get("capacity") or {}).items()}


def _result_faults(result, request, device, classes):
    fields = device.fields
    if selects(request, device, classes) is False:
        yield f"is not selected by the request {result['request']} and its class"
    for taint in fields.get("taints") or ():
        keeps_out = taint["effect"] in ("NoSchedule", "NoExecute")
        if keeps_out and not any(tolerates(e, taint) for e in request.get("tolerations") or ()):
            yield f"has the taint {taint['key']}"
    if bool(result.get("adminAccess")) != bool(request.get("adminAccess")):
        yield "differs from its request in adminAccess"
    if (result.get("tolerations") or []) != (request.get("tolerations") or []):
        yield "lacks a copy of its request's tolerations"
    for name in ("bindingConditions", "bindingFailureConditions"):
        if (result.get(name) or []) != (fields.get(name) or []):
            yield f"lacks a copy of its {name}"
    yield from _capacity_faults(result, request, device)


def _capacity_faults(result, request, device):
    entries, asked = device.fields.get("capacity") or {}, {}
    for name, amount in ((request.get("capacity") or {}).get("requests") or {}).items():
        entry = entry_of(entries, device.driver, name)
        if entry is None or quantity(amount) > quantity(entry["value"]):
            yield f"has less than {amount} of {name}"
        asked[name.removeprefix(f"{device.driver}/")] = quantity(amount)
    if not device.fields.get("allowMultipleAllocations"):
        if result.get("shareID"):
            yield "is shared, and does not allow it"
    elif not result.get("shareID"):
        yield "has no shareID"
    else:
        for name, entry in entries.items():
            due = _share(asked.get(name.removeprefix(f"{device.driver}/")), entry)
            if consumed(result)[name] != due:
                yield f"records the wrong share of its {name}"


def _share(asked, entry):
    """What a request takes of a capacity; None if the policy refuses it."""
    policy = entry.get("requestPolicy") or {}
    if asked is None:
        return quantity(policy.get("default", entry["value"]))
    if values := policy.get("validValues"):
        return min((each for each in map(quantity, values) if each >= asked), default=None)
    if bounds := policy.get("validRange"):
        least, step = quantity(bounds["min"]), quantity(bounds.get("step", "1m"))
        rounded = least + math.ceil(max(asked - least, 0) / step) * step
        return rounded if rounded <= quantity(bounds.get("max", entry["value"])) else None
    return asked


def _covers(listed, name):
    return not listed or name in listed or name.partition("/")[0] in listed


def _constraint_faults(constraint, given):
    name = constraint.get("matchAttribute") or constraint["distinctAttribute"]
    values = [
        device.attribute(name)
        for request, devices in given.items()
        if _covers(constraint.get("requests"), request)
        for device in devices
    ]
    kinds = len(set(map(str, values)))
    if None in values:
        yield f"a device lacks {name}, which a constraint names"
    elif "matchAttribute" in constraint and kinds > 1:
        yield f"its devices have {kinds} values of {name}, which must match"
    elif "distinctAttribute" in constraint and kinds < len(values):
        yield f"its devices repeat a value of {name}, which must be distinct"


def _config_faults(claim, met, classes):
    """Each request must be given its class's config, and then the claim's."""
    copied = claim["status"]["allocation"].get("devices", {}).get("config") or ()
    own = claim["spec"].get("devices", {}).get("config") or ()
    for name, request in met.items():
        of_class = (classes.get(request["deviceClassName"]) or {}).get("config") or ()
        due = [("FromClass", each["opaque"]) for each in of_class]
        due += [("FromClaim", e["opaque"]) for e in own if _covers(e.get("requests"), name)]
        if [(e["source"], e["opaque"]) for e in copied if _covers(e.get("requests"), name)] != due:
            yield f"its request {name} is not given the config of its class and its claim"
