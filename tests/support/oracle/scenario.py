"""A random cluster, and pods that probe it.

Most probes test one rule and are otherwise free to go anywhere, so a refusal is that rule's doing.
"""

import random

from tests.support import manifests
from tests.support.oracle import placement
from tests.support.oracle.storage import STORAGE_RULES, StorageScene

NODES = 20
RUNNING_PODS = 60
PROBES_PER_RULE = 16
MIXED = "several at once"
RULES = (*placement.RULES, *STORAGE_RULES, MIXED)


class Scenario:
    def __init__(self, seed):
        self.objects = []
        self.terminating = set()  # names of objects that are to be deleted, but stay
        self.probes = {}  # each one's rule, by name
        self.specs = {}
        self._random = random.Random(seed)
        for name, labels in placement.NAMESPACES.items():
            self.objects += [
                manifests.manifest("v1", "Namespace", name, labels=labels),
                manifests.manifest("v1", "ServiceAccount", "default", namespace=name),
            ]
        nodes = [placement.node(self._random, f"node-{index}") for index in range(NODES)]
        self.objects += nodes
        self._nodes = [node["metadata"]["name"] for node in nodes]
        self._storage = StorageScene(self._random, self._nodes, self.objects, self.terminating)
        for index in range(RUNNING_PODS):
            self._add_running(f"running-{index}")
        for rule in RULES:
            for _ in range(PROBES_PER_RULE * (6 if rule == MIXED else 1)):
                self._add_probe(rule)

    def _add_running(self, name):
        rng = self._random
        pod = placement.running_pod(rng, name, rng.choice(self._nodes))
        self._storage.mount_some(pod)
        self.objects.append(pod)
        fate = rng.random()
        if fate < 0.15:
            self.terminating.add(name)
        elif fate < 0.25:
            pod["status"] = {"phase": rng.choice(["Succeeded", "Failed"])}

    def _add_probe(self, rule):
        rng, name = self._random, f"probe-{len(self.probes)}"
        pod = placement.free_pod(rng, name)
        rules = [rule]
        if rule == MIXED:
            rules = [*rng.sample(list(placement.RULES), 2), rng.choice([None, *STORAGE_RULES])]
        for each in filter(None, rules):
            if each in placement.RULES:
                placement.RULES[each](rng, pod)
            else:
                STORAGE_RULES[each](self._storage, pod)
        self.objects.append(pod)
        self.probes[name] = rule
        self.specs[name] = pod
