"""I12: each allocation is valid, no device is given twice, and none stays with a pod that waits."""

from collections import Counter
from itertools import islice, product

from tests.support.invariants.allocations import (
    capacity,
    claim_faults,
    consumed,
    key_of,
    left_out,
    requests_of,
)
from tests.support.invariants.amounts import show
from tests.support.invariants.matching import selects_node
from tests.support.invariants.world import Check

_FINALIZER = "resource.kubernetes.io/delete-protection"
_LONGEST_WAIT = 600  # for a volume or a binding condition, with the devices kept meanwhile
_MOST_VIEWS = 64  # of slices and classes that have only just changed


class Devices(Check):
    def __init__(self, world):
        super().__init__(world)
        self._inventory = world.inventory
        self._slow = set()  # the gangs and lone pods that have had a volume or a binding condition

    def claim_allocated(self, claim):
        if claim.unmet_conditions():
            self._slow.update(map(_unit, claim.made_for))
        if not claim.ours:
            return ()
        faults = None
        for pools, classes in self._views(claim):
            found = list(self._faults(claim, pools, classes))
            if not found:
                return ()
            faults = faults or found
        return [f"I12: claim {claim.name} was allocated, but {fault}" for fault in faults]

    def pod_changed(self, pod):
        if pod.created == self.time.now and any(pod.claims):
            self._slow.add(_unit(pod))
        if self.is_our_bind(pod) and not pod.is_placeholder:
            for fault in self._bind_faults(pod):
                yield f"I12: {pod.name} was bound to {pod.node}, but {fault}"
        elif pod.ours and pod.node is None and pod.left == self.time.now:
            for claim in filter(None, map(self._inventory.claims.get, _claim_names(pod))):
                yield from self._check_kept(claim)

    def at_end(self):
        for claim in self._inventory.claims.values():
            yield from self._check_kept(claim)

    def _views(self, claim):
        """Each set of pools and classes that the scheduler may have gone by, newest first."""
        requests, inventory = requests_of(claim.obj).values(), self._inventory
        pools = {key_of(result)[:2] for result in claim.results}
        classes = {request["deviceClassName"] for request in requests}
        choices = (
            *(inventory.pools[each].believable() for each in pools),
            *(inventory.classes[each].believable() for each in classes),
        )
        for view in islice(product(*choices), _MOST_VIEWS):
            yield (
                dict(zip(pools, view, strict=False)),
                dict(zip(classes, view[len(pools) :], strict=True)),
            )

    def _faults(self, claim, pools, classes):
        if _FINALIZER not in (claim.obj["metadata"].get("finalizers") or ()):
            yield "it has no finalizer, so nothing would free its devices"
        devices = []
        for result in claim.results:
            pool = pools[key_of(result)[:2]]
            if pool is None or result["device"] not in pool.devices:
                yield f"there is no device {result['pool']}/{result['device']}"
                return
            devices.append(pool.devices[result["device"]])
            if not result.get("adminAccess"):
                yield from self._overuse(devices[-1], pool)
        yield from claim_faults(claim.obj, devices, classes)

    def _holders(self, device):
        """But for another scheduler's that have only just come."""
        holders = self._inventory.holders[device.key[:2]].get(device.key[2], ())
        return [each for each in holders if each[0].ours or self.time.known(each[0].allocated)]

    def _overuse(self, device, pool):
        holders, name = self._holders(device), "/".join(device.key[1:])
        if all(result.get("shareID") for _, result in holders):
            used = sum((consumed(result) for _, result in holders), Counter())
            for each, most in capacity(device).items():
                if used[each] > most:
                    yield f"that takes the {each} of {name} to {show(used[each])} of {show(most)}"
        elif len(holders) > 1:
            yield f"{name} is given twice, to {' and '.join(claim.name for claim, _ in holders)}"
        if wanted := device.consumes():
            in_use = filter(self._holders, pool.devices.values())
            used = sum((each.consumes() for each in in_use), Counter())
            for each in wanted:
                if used[each] > (most := pool.counters.get(each, 0)):
                    counter = "/".join(each)
                    yield f"that takes the counter {counter} to {show(used[each])} of {show(most)}"

    def _bind_faults(self, pod):
        nodes = [*filter(None, self.world.nodes[pod.node].believable())]
        for entry, name in pod.device_claims.items():
            if name is None and not pod.needs_no_claim(entry):
                yield f"no claim has been made for its entry {entry}"
        for name in _claim_names(pod):
            claim = self._inventory.claims.get(name)
            if claim is None or claim.allocated is None:
                yield f"its claim {name} is not allocated"
            elif pod.uid not in claim.users:
                yield f"its claim {name} is not reserved for it"
            elif unmet := claim.unmet_conditions():
                yield f"its claim {name} still waits for {unmet[0]}"
            elif nodes and all(faults := [self._reach_fault(claim, pod, node) for node in nodes]):
                yield f"its claim {name} {faults[0]}"
        for name in pod.requests.keys() & self._inventory.extended_resources:
            has = self._extended(pod, name)
            if has < pod.requests[name] and nodes and not any(n.allocatable[name] for n in nodes):
                yield f"it has devices for {show(has)} of its {show(pod.requests[name])} {name}"

    def _reach_fault(self, claim, pod, node):
        inventory, selector = self._inventory, claim.status["allocation"].get("nodeSelector")
        if selector is not None and not selects_node(selector, node):
            return "is allocated for other nodes"
        if not claim.ours:
            return None
        for result in claim.results:
            pools = filter(None, inventory.pools[key_of(result)[:2]].believable(claim.allocated))
            found = [*filter(None, (pool.devices.get(result["device"]) for pool in pools))]
            if found and not any(each.is_reached_from(node) for each in found):
                return f"has {result['pool']}/{result['device']}, which that node cannot reach"
            if found and selector is None and not any(each.reach["allNodes"] for each in found):
                return "does not say which nodes can use it"
        if claim.made_for == [pod] and self.time.known(inventory.changed, claim.allocated):
            here = (
                device
                for pool in filter(None, (each.current for each in inventory.pools.values()))
                for device in pool.devices.values()
                if device.is_reached_from(node)
            )
            for device in left_out(claim.obj, here, inventory.class_specs()):
                return f"asks for all devices, and lacks {'/'.join(device.key[1:])}"
        return None

    def _extended(self, pod, resource):
        """How much of an extended resource the claim that was made for it has."""
        claim = self._inventory.claims.get(pod.extended_claim)
        mappings = pod.status.get("extendedResourceClaimStatus", {}).get("requestMappings", ())
        requests = {each["requestName"] for each in mappings if each["resourceName"] == resource}
        return 1000 * sum(each["request"] in requests for each in claim.results) if claim else 0

    def _check_kept(self, claim):
        users = [*filter(None, map(self.world.pods.get, claim.users))] or claim.made_for
        if not claim.ours or self.world.was_paused or any(pod.node for pod in users):
            return
        may_wait = any(_unit(pod) in self._slow for pod in users)
        since = self.time.latest[claim.allocated] + (_LONGEST_WAIT if may_wait else 0)
        if seconds := self.time.overdue(since):
            yield (
                f"I12: claim {claim.name} should have given up its devices {seconds} s ago, as "
                f"{users[0].name} is not bound"
            )


def _unit(pod):
    return pod.app if pod.app and pod.app.has_member(pod) else pod


def _claim_names(pod):
    return filter(None, (*pod.device_claims.values(), pod.extended_claim))
