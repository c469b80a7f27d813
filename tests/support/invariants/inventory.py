"""The cluster's device classes, pools and ResourceClaims, as of the event being replayed."""

from collections import Counter, defaultdict

from tests.support.invariants.allocations import Pool, key_of, requests_of, results_of
from tests.support.invariants.timeline import Versions

DEVICE_KINDS = ("DeviceClass", "ResourceSlice", "ResourceClaim")
_BY_CLASS = "deviceclass.resource.kubernetes.io/"


class Claim:
    def __init__(self, name):
        self.name, self.obj, self.status = name, None, {}
        self.allocated = None  # the event at which it got the allocation that it has
        self.ours = False  # whether we gave it that
        self.made_for = []  # the pods for which that was first reserved
        self.charged_to = None  # the pod that it counts against a quota for

    @property
    def results(self):
        return results_of(self.obj) if self.allocated is not None else []

    @property
    def users(self):
        return [each["uid"] for each in self.status.get("reservedFor") or ()]

    def unmet_conditions(self):
        true = {
            (key_of(each), condition["type"])
            for each in self.status.get("devices") or ()
            for condition in each.get("conditions") or ()
            if condition["status"] == "True"
        }
        return [
            name
            for result in self.results
            for name in result.get("bindingConditions") or ()
            if (key_of(result), name) not in true
        ]


class Inventory:
    def __init__(self, timeline, pods):
        self._time, self._pods = timeline, pods
        self.classes = defaultdict(lambda: Versions(timeline))  # specs, by name
        self.pools = defaultdict(lambda: Versions(timeline))  # by driver and name
        self.changed = -1  # the last event of a class or a slice
        self.claims = {}  # by namespace/name
        self.holders = defaultdict(lambda: defaultdict(list))  # by pool, device: (claim, result)
        self.extended_resources = set()  # all that a class has ever stood for
        self._slices = defaultdict(dict)

    def apply(self, kind, obj, there):
        """Returns the claim, if the event is its allocation."""
        meta = obj["metadata"]
        if kind == "ResourceClaim":
            return self._apply_claim(f"{meta['namespace']}/{meta['name']}", obj, there)
        spec, self.changed = obj.get("spec") or {}, self._time.now
        if kind == "DeviceClass":
            self.classes[meta["name"]].set(spec if there else None)
            self.extended_resources |= {_BY_CLASS + meta["name"], spec.get("extendedResourceName")}
            return None
        pool = spec["driver"], spec["pool"]["name"]
        slices = self._slices[pool]
        slices.pop(meta["name"], None)
        slices.update({meta["name"]: spec} if there else {})
        self.pools[pool].set(Pool(slices.values()) if slices else None)
        return None

    def most_devices_on(self, node):
        """Of any class, in use or not."""
        specs = (spec for slices in self._slices.values() for spec in slices.values())
        return sum(len(spec.get("devices") or ()) for spec in specs if spec.get("nodeName") == node)

    def class_specs(self):
        return {name: each.current for name, each in self.classes.items()}

    def resource_of(self, class_name):
        """The name under which a device of the class counts."""
        spec = self.classes[class_name].current or {}
        return spec.get("extendedResourceName") or _BY_CLASS + class_name

    def charge(self, pod):
        """The pod's whole devices, as resources. A claim that pods share counts for one."""
        total = Counter()
        for claim in filter(None, map(self.claims.get, pod.device_claims.values())):
            if claim.ours and (
                claim.charged_to in (None, pod) or not claim.charged_to.takes_capacity
            ):
                claim.charged_to, requests = pod, requests_of(claim.obj)
                for result in claim.results:
                    request = requests.get(result["request"])
                    if request and not (result.get("adminAccess") or result.get("shareID")):
                        total[self.resource_of(request["deviceClassName"])] += 1000
        return total

    def _apply_claim(self, name, obj, there):
        claim = self.claims.setdefault(name, Claim(name))
        is_new, had = claim.obj is None, claim.status.get("allocation")
        self._hold(claim, False)
        claim.obj, claim.status = obj, (obj.get("status") or {}) if there else {}
        has = claim.status.get("allocation")
        if has != had:
            claim.allocated = None if has is None else self._time.now
            owners = [each["uid"] for each in obj["metadata"].get("ownerReferences") or ()]
            claim.made_for = [self._pods[u] for u in claim.users or owners if u in self._pods]
            waits = any(pod.ours and pod.node is None for pod in claim.made_for)
            claim.ours = has is not None and waits and not is_new
        self._hold(claim, True)
        if not there:
            del self.claims[name]
        return claim if has not in (None, had) else None

    def _hold(self, claim, holds):
        for result in claim.results:
            if not result.get("adminAccess"):
                holders = self.holders[key_of(result)[:2]][result["device"]]
                (holders.append if holds else holders.remove)((claim, result))
