"""Random cases of device allocation. Each has nodes, a driver and classes of its own, so that many
share a cluster, and a few pods that come one after the other.

With consumable capacity on, kube-scheduler 1.34.3 takes a device's place in its request for its
place in its slice: it then judges the wrong device's capacity, or panics. So only some cases have
shares, and in those each slice and each request has one device.
"""

import random
from typing import NamedTuple

from tests.support import devices
from tests.support.devices import device, opaque, request, resource_slice
from tests.support.manifests import node, pod

FEATURES = (
    "selector",
    "count",
    "all",
    "first available",
    "match",
    "distinct",
    "admin access",
    "shared claim",
    "template",
    "config",
    "taint",
    "toleration",
    "partition",
    "capacity",
    "binding condition",
    "extended resource",
    "network pool",
    "stale pool",
    "taken by another",
)
GIVEN_UP = "given up by kube-scheduler"
_MODELS = ("H100", "A100")
_CUDA = ("12.4.0", "12.10.1", "13.0.0")
_PARTS = {"whole": 4, "half-0": 2, "half-1": 2, "quarter-0": 1, "quarter-1": 1, "quarter-2": 1}
_POLICIES = (
    None,
    {"default": "20Gi", "validValues": ["20Gi", "40Gi"]},
    {"default": "20Gi", "validRange": {"min": "10Gi", "step": "10Gi", "max": "60Gi"}},
    {"default": "40Gi", "validRange": {"min": "20Gi"}},
)


class Probe(NamedTuple):
    needs: list  # claims and templates
    pod: dict
    features: set

    @property
    def may_be_refused_wrongly(self):
        """kube-scheduler 1.34.3 keeps the counters of a partition that it tried and passed over,
        and draws them for admin access too."""
        draws = self.features & {"taint", "match", "admin access"}
        return GIVEN_UP in self.features or bool("partition" in self.features and draws)

    @property
    def may_be_judged_wrongly(self):
        """It allows a `distinctAttribute` that cannot be met, and refuses one that can."""
        return "distinct" in self.features


def has_shares(seed):
    return seed % 5 == 0


class Case:
    def __init__(self, seed):
        self.has_shares = has_shares(seed)
        self.name, self._chance = f"case-{seed}", random.Random(seed)
        self._driver, self._resource = f"{self.name}.example.com", f"example.com/{self.name}"
        self._features, self._shared, self._has_nics = set(), None, False
        self.nodes = [f"{self.name}-{index}" for index in range(self._chance.randint(1, 3))]
        self.objects = [node(name, labels={"case": self.name}) for name in self.nodes]
        self.taken = []  # the claims of another scheduler, each with its status
        for name in self.nodes:
            self._add_pool(name)
        if self._maybe(0.35, "network pool"):
            self._add_network_pool()
        self._add_classes()

    def probe(self, number):
        """The next pod. It may share a claim with an earlier one."""
        name, features, needs = f"{self.name}-pod-{number}", set(self._features), []
        fields = {"cpu": "10m", "nodeSelector": {"case": self.name}}
        if self._maybe(0.12, "extended resource", features):
            amounts = {self._resource: 1 if self.has_shares else self._chance.randint(1, 3)}
            return Probe([], pod(name, resources=amounts, **fields), features)
        entries = []
        for index in range(self._chance.choice((1, 1, 1, 2))):
            requests, more = self._claim(features)
            if self._maybe(0.15, "template", features):
                needs.append(devices.claim_template(f"{name}-{index}", *requests, **more))
                entries += devices.from_templates(f"{name}-{index}")
            elif self._shared and not index and self._maybe(0.25, "shared claim", features):
                entries += devices.from_claims(self._shared)
            else:
                needs.append(devices.resource_claim(f"{name}-{index}", *requests, **more))
                entries += devices.from_claims(f"{name}-{index}")
                self._shared = f"{name}-{index}"
        return Probe(needs, pod(name, resourceClaims=entries, **fields), features)

    def _maybe(self, share, feature=None, features=None):
        if (happens := self._chance.random() < share) and feature:
            (self._features if features is None else features).add(feature)
        return happens

    def _add_pool(self, name):
        chance, counters = self._chance, None
        if not self.has_shares and self._maybe(0.3, "partition"):
            cards = [f"card-{index}" for index in range(chance.randint(1, 2))]
            counters = {card: {"memory": "80Gi"} for card in cards}
            listed = [
                self._gpu(
                    f"{card}-{part}", f"{20 * n}Gi", consumes={card: {"memory": f"{20 * n}Gi"}}
                )
                for card in cards
                for part, n in chance.sample(sorted(_PARTS.items()), 4)
            ]
        elif self.has_shares and self._maybe(0.8, "capacity"):
            policy = chance.choice(_POLICIES)
            memory = {"value": "80Gi", "requestPolicy": policy} if policy else "80Gi"
            shared = {"allowMultipleAllocations": True}
            listed = [self._gpu(f"gpu-{n}", memory, **shared) for n in range(chance.randint(1, 2))]
        else:
            sizes = chance.choices(("40Gi", "80Gi"), k=chance.randint(2, 6))
            listed = [self._gpu(f"gpu-{index}", size) for index, size in enumerate(sizes)]
        if not listed[0].get("allowMultipleAllocations") and self._maybe(0.25, "taken by another"):
            self._take(name, chance.choice(listed)["name"])
        parts = [listed] if counters or self._maybe(0.7) else [listed[:1], listed[1:]]
        parts = [[each] for each in listed] if self.has_shares else parts
        common = {"driver": self._driver, "generation": 2, "of": len(parts), "counters": counters}
        for index, part in enumerate(parts):
            self.objects.append(resource_slice(name, part, name=f"{name}-{index}", **common))
        if self._maybe(0.15, "stale pool"):
            stale = [self._gpu(f"old-{index}", "80Gi") for index in range(4)]
            self.objects.append(
                resource_slice(name, stale, name=f"{name}-old", driver=self._driver)
            )

    def _gpu(self, name, memory, **fields):
        chance = self._chance
        attributes = {
            "type": "gpu",
            "model": chance.choice(_MODELS),
            "cuda": {"version": chance.choice(_CUDA)},
            "slot": chance.randint(0, 3),
            **({"numa": chance.randint(0, 1)} if self._maybe(0.9) else {}),
            **({"nvlink": self._maybe(0.7)} if self._maybe(0.6) else {}),
        }
        if self._maybe(0.1, "taint"):
            effect = chance.choice(("NoSchedule", "NoExecute"))
            fields["taints"] = [
                {"key": "health", "value": chance.choice(("hot", "slow")), "effect": effect}
            ]
        return device(name, attributes=attributes, capacity={"memory": memory}, **fields)

    def _take(self, node_name, device_name):
        claim = devices.resource_claim(f"{node_name}-taken", request(device_class=self.name))
        self.taken.append((claim, devices.allocated(node_name, device_name, driver=self._driver)))

    def _add_network_pool(self):
        def on(*names):
            rule = {"key": "kubernetes.io/hostname", "operator": "In", "values": list(names)}
            return {"nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}

        chance, self._has_nics = self._chance, True
        reach = chance.choice(
            ({"allNodes": True}, on(*self.nodes[:2]), {"perDeviceNodeSelection": True})
        )
        fields = devices.attached() if self._maybe(0.5, "binding condition") else {}
        listed = []
        for index in range(1 if self.has_shares else chance.randint(1, 3)):
            own = chance.choice(
                ({"nodeName": chance.choice(self.nodes)}, on(self.nodes[-1]), {"allNodes": True})
            )
            own = own if "perDeviceNodeSelection" in reach else {}
            attributes = {"attributes": {"type": "nic", "numa": chance.randint(0, 1)}}
            listed.append(device(f"nic-{index}", **fields | own | attributes))
        self.objects.append(
            resource_slice(None, listed, pool=self.name, driver=self._driver, **reach)
        )

    def _add_classes(self):
        config = [opaque({"from": "class"}, driver=self._driver)] * self._maybe(0.3, "config")
        for name, kind, spec in (
            (self.name, "gpu", {"extendedResourceName": self._resource, "config": config}),
            (f"{self.name}-nic", "nic", {}),
        ):
            where = devices.attribute_is("type", kind, driver=self._driver)
            self.objects.append(
                devices.device_class(name, driver=self._driver, where=where, **spec)
            )

    def _claim(self, features):
        chance, requests, constraints = self._chance, [], []
        for name in ("a", "b")[: chance.choice((1, 1, 1, 2))]:
            if self._maybe(0.2, "first available", features):
                choices = [
                    self._request(f"choice-{n}", features) for n in range(chance.randint(2, 3))
                ]
                requests.append(devices.first_available(name, *choices))
            else:
                requests.append(self._request(name, features))
                if self._maybe(0.08, "admin access", features):
                    requests[-1]["exactly"]["adminAccess"] = True
        if self._has_nics and self._maybe(0.5):
            count = 1 if self.has_shares else chance.choice((1, 1, 2))
            requests.append(request("nic", f"{self.name}-nic", count=count))
        names = [each["name"] for each in requests]
        for feature, constraint in (("match", devices.matching), ("distinct", devices.distinct)):
            if self._maybe(0.17, feature, features):
                among = chance.sample(names, chance.randint(0, len(names)))
                attribute = chance.choice(("numa", "numa", "model", "cuda", "slot"))
                constraints.append(constraint(attribute, *among, driver=self._driver))
        config = []
        if self._maybe(0.2, "config", features):
            among = {"requests": names[:1]} if self._maybe(0.5) else {}
            config.append(opaque({"from": "claim"}, driver=self._driver, **among))
        return requests, {"constraints": constraints, "config": config}

    def _request(self, name, features):
        chance, fields = self._chance, {}
        if self.has_shares:
            asked = {"memory": f"{chance.choice((5, 15, 25, 40, 50, 70))}Gi"}
            fields["capacity"] = asked if self._maybe(0.7) else None
        elif self._maybe(0.15, "all", features):
            fields["count"] = "All"
        elif self._maybe(0.35, "count", features):
            fields["count"] = chance.choice((2, 2, 3))
        if self._maybe(0.45, "selector", features):
            fields["where"] = self._selector()
        if "taint" in features and self._maybe(0.4, "toleration", features):
            # One with no effect does not keep the controller manager from evicting the pod.
            fields["tolerations"] = [
                chance.choice(
                    (
                        {"operator": "Exists", "key": "health", "effect": "NoExecute"},
                        {
                            "operator": "Equal",
                            "key": "health",
                            "value": "hot",
                            "effect": "NoSchedule",
                        },
                        {"operator": "Exists", "key": "health", "effect": "NoSchedule"},
                    )
                )
            ]
        return request(name, self.name, **fields)

    def _selector(self):
        """Only in the forms that the checker can judge."""
        chance = self._chance
        its, capacity = (f'device.{each}["{self._driver}"]' for each in ("attributes", "capacity"))
        terms = (
            f'{its}.model {chance.choice(("==", "!="))} "{chance.choice(_MODELS)}"',
            f"{its}.slot {chance.choice(('<', '>=', '!='))} {chance.randint(1, 2)}",
            f"has({its}.nvlink) && {its}.nvlink == true",
            f'{its}.cuda.compareTo(semver("12.9.0")) {chance.choice("<>")} 0',
            f'{capacity}.memory.compareTo(quantity("40960Mi")) {chance.choice((">", "<="))} 0',
        )
        return chance.choice((" && ", " || ")).join(chance.sample(terms, chance.choice((1, 1, 2))))
