"""Random storage, and one way to give a pod claims for each volume rule.

It leaves out the cases in which scheduler/placement/volume_rules.py differs from kube-scheduler.
"""

import itertools
from collections import defaultdict

from reconciler.sandbox.nodes import HOSTNAME
from reconciler.sandbox.provisioner import SELECTED_NODE
from tests.support import csi, manifests
from tests.support.manifests import ZONE
from tests.support.oracle.placement import OLD_ZONE, REGION, ZONES, node_term

_LIMITED = "limited.example.com"
_MEASURED = "measured.example.com"
_PLAIN = "plain.example.com"
_MODES = (["ReadWriteOnce"], ["ReadWriteOnce"], ["ReadWriteOnce", "ReadOnlyMany"])


class StorageScene:
    def __init__(self, rng, nodes, objects, terminating):
        self.rng, self.nodes, self.objects, self.terminating = rng, nodes, objects, terminating
        self._serial = itertools.count()
        self._mounted = defaultdict(list)  # running pods' claims, by kind and namespace
        objects += [
            csi.csi_driver(_LIMITED),
            csi.csi_driver(_MEASURED, publishes_capacity=True),
            manifests.storage_class("local", provisioner=csi.BY_HAND),
            manifests.storage_class("either", provisioner=_PLAIN, zones=["a"]),
            manifests.storage_class("limited", provisioner=_LIMITED),
            manifests.storage_class("anywhere", provisioner=_PLAIN),
            manifests.storage_class("immediate", provisioner=_PLAIN, mode="Immediate"),
        ]
        for node in nodes:
            if rng.random() < 0.9:
                limit = rng.choice([None, 0, 1, 2, 2, 3, 4])
                objects.append(csi.csi_node(node, driver=_LIMITED, limit=limit))
            if rng.random() < 0.3:  # left behind by a pod that has gone
                name = self._name("left")
                objects += [
                    manifests.volume(name, "", csi={"driver": _LIMITED, "volumeHandle": name}),
                    csi.attachment(name, node, driver=_LIMITED),
                ]
        for size in rng.sample(range(1, 100), 60):
            self._shelve(size)

    def mount_some(self, pod):
        """Give a running pod claims that probes will compete with."""
        for kind, make in (("limited", self._limited), ("exclusive", self._exclusive)):
            if self.rng.random() < 0.4:
                self._mounted[kind, pod["metadata"]["namespace"]].append(make(pod))

    def readiness(self, pod):
        fault = self.rng.choice(
            ["missing", "deleting", "lost", "immediate", "no class", "named", None, None, None]
        )
        if fault == "missing":
            _mount(pod, "missing")
        elif fault in ("immediate", "no class"):
            self._claim(pod, self.rng.choice(["", "unknown"]) if fault == "no class" else fault)
        elif fault == "named":
            self._claim(pod, "anywhere", volumeName="promised")
        else:
            claim = self._bound(pod)
            if fault == "lost":
                claim["status"] = {"phase": "Lost"}
            elif fault == "deleting":
                self.terminating.add(claim["metadata"]["name"])

    def volume_affinity(self, pod):
        for _ in range(self.rng.choice([1, 1, 2])):
            terms = [node_term(self.rng) for _ in range(self.rng.randint(1, 2))]
            self._bound(pod, nodeAffinity={"required": {"nodeSelectorTerms": terms}})

    def volume_zone(self, pod):
        rng = self.rng
        labels = {rng.choice([ZONE, OLD_ZONE]): "__".join(rng.sample(ZONES, rng.randint(1, 2)))}
        if rng.random() < 0.3:
            labels[REGION] = rng.choice(["east", "west"])
        self._bound(pod, labels=labels)

    def static_volumes(self, pod, storage_class="local"):
        rng = self.rng
        for size in rng.sample(range(1, 90), rng.choice([1, 2, 2, 3])):
            self._claim(
                pod,
                storage_class,
                size=f"{size}Gi",
                accessModes=[rng.choice(["ReadWriteOnce"] * 5 + ["ReadOnlyMany"])],
                volumeMode=rng.choice(["Filesystem"] * 7 + ["Block"]),
                selector=rng.choice([None] * 4 + [{"matchLabels": {"speed": "fast"}}]),
            )

    def static_or_provisioned(self, pod):
        self.static_volumes(pod, "either")

    def kept_volume(self, pod):
        meta = self._claim(pod, "local", size="200Gi")["metadata"]
        reference = {"namespace": meta["namespace"], "name": meta["name"]}
        size, zone = self.rng.choice(["100Gi", "200Gi", "300Gi"]), self.rng.choice(ZONES)
        self._volume("local", size=size, zone=zone, claimRef=reference)

    def allowed_topologies(self, pod):
        rng, name = self.rng, self._name("class")
        choices = {ZONE: ZONES, "disk": ("ssd", "hdd")}
        terms = {
            (key, rng.choice(choices[key])): rng.random() < 0.3
            for key in rng.choices(list(choices), k=rng.randint(1, 2))
        }
        racks = {"key": "rack", "values": ["r1", "r2", "r3"]}
        topologies = [
            {"matchLabelExpressions": [{"key": key, "values": [value]}, *[racks] * also_rack]}
            for (key, value), also_rack in terms.items()
        ]
        storage_class = manifests.storage_class(name, provisioner=_PLAIN)
        self.objects.append(storage_class | {"allowedTopologies": topologies})
        self._claim(pod, name)

    def selected_node(self, pod):
        for _ in range(self.rng.choice([1, 1, 1, 2])):
            marked = {SELECTED_NODE: self.rng.choice(self.nodes)} if self.rng.random() < 0.7 else {}
            self._claim(
                pod, self.rng.choice(["anywhere", "anywhere", "either"]), annotations=marked
            )

    def capacity(self, pod):
        rng, name = self.rng, self._name("class")
        driver = rng.choice([_MEASURED] * 7 + [_PLAIN])
        self.objects.append(manifests.storage_class(name, provisioner=driver))
        places = [None, {}, {HOSTNAME: rng.choice(self.nodes)}, *({ZONE: zone} for zone in ZONES)]
        for labels in rng.sample(places, 3):
            total, largest = rng.choice([None, "5Gi", "20Gi"]), rng.choice([None, "2Gi", "10Gi"])
            pool = csi.capacity(self._name("pool"), name, labels, total=total, largest=largest)
            pool["metadata"]["namespace"] = "blue"
            self.objects.append(pool)
        for _ in range(rng.choice([1, 1, 2])):
            self._claim(pod, name, size=rng.choice(["1Gi", "5Gi", "10Gi"]))

    def attach_limit(self, pod):
        in_use = self._mounted["limited", pod["metadata"]["namespace"]]
        for _ in range(self.rng.randint(1, 3)):
            roll = self.rng.random()
            if roll < 0.35 and in_use:
                _mount(pod, self.rng.choice(in_use))
            elif roll < 0.7:
                self._limited(pod)
            else:
                self._claim(pod, "limited")

    def exclusive(self, pod):
        in_use = self._mounted["exclusive", pod["metadata"]["namespace"]]
        if in_use and self.rng.random() < 0.6:
            _mount(pod, self.rng.choice(in_use))
        else:
            self._exclusive(pod)

    def ephemeral(self, pod):
        meta = pod["metadata"]
        claim = manifests.claim(f"{meta['name']}-scratch", "anywhere", namespace=meta["namespace"])
        template = {"volumeClaimTemplate": {"spec": claim["spec"]}}
        pod["spec"].setdefault("volumes", []).append({"name": "scratch", "ephemeral": template})
        if self.rng.random() < 0.7:
            owner = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "controller": True}
            claim["metadata"]["ownerReferences"] = [owner]
            self.objects.append(claim)

    def _name(self, prefix):
        return f"{prefix}-{next(self._serial)}"

    def _shelve(self, size):
        """Sizes are all different, because kube-scheduler breaks ties at random."""
        rng = self.rng
        place = {"zone": rng.choice(ZONES)} if size % 6 == 0 else {"node": rng.choice(self.nodes)}
        volume = self._volume(
            rng.choice(["local", "local", "either"]),
            size=f"{size}Gi",
            labels={"speed": rng.choice(["fast", "slow"])},
            accessModes=rng.choice(_MODES),
            volumeMode=rng.choice(["Filesystem"] * 5 + ["Block"]),
            **place,
        )
        volume["status"] = {"phase": rng.choice(["Available"] * 9 + ["Released"])}
        if rng.random() < 0.05:
            self.terminating.add(volume["metadata"]["name"])

    def _volume(self, storage_class, *, driver=_PLAIN, **fields):
        name = self._name("volume")
        source = {"driver": driver, "volumeHandle": name}
        self.objects.append(manifests.volume(name, storage_class, csi=source, **fields))
        return self.objects[-1]

    def _claim(self, pod, storage_class, **fields):
        name, namespace = self._name("claim"), pod["metadata"]["namespace"]
        self.objects.append(manifests.claim(name, storage_class, namespace=namespace, **fields))
        _mount(pod, name)
        return self.objects[-1]

    def _bound(self, pod, modes=("ReadWriteOnce",), **volume_fields):
        volume = self._volume("", accessModes=modes, **volume_fields)
        done = {"pv.kubernetes.io/bind-completed": "yes"}
        name = volume["metadata"]["name"]
        claim = self._claim(pod, "", accessModes=modes, volumeName=name, annotations=done)
        volume["spec"]["claimRef"] = {key: claim["metadata"][key] for key in ("namespace", "name")}
        return claim

    def _limited(self, pod):
        return self._bound(pod, driver=_LIMITED)["metadata"]["name"]

    def _exclusive(self, pod):
        return self._bound(pod, ["ReadWriteOncePod"])["metadata"]["name"]


STORAGE_RULES = {
    "claim readiness": StorageScene.readiness,
    "volume node affinity": StorageScene.volume_affinity,
    "volume zone": StorageScene.volume_zone,
    "static volumes": StorageScene.static_volumes,
    "static or provisioned": StorageScene.static_or_provisioned,
    "volume kept for the claim": StorageScene.kept_volume,
    "allowed topologies": StorageScene.allowed_topologies,
    "selected node": StorageScene.selected_node,
    "storage capacity": StorageScene.capacity,
    "attach limit": StorageScene.attach_limit,
    "ReadWriteOncePod": StorageScene.exclusive,
    "ephemeral volume": StorageScene.ephemeral,
}


def _mount(pod, claim_name):
    volumes = pod["spec"].setdefault("volumes", [])
    source = {"persistentVolumeClaim": {"claimName": claim_name}}
    volumes.append({"name": f"volume-{len(volumes)}", **source})
