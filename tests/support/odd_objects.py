"""Seeded objects of every watched kind that are deep, huge, or full of odd numbers and strings.

A scene is a valid object, and a pod that makes the scheduler use it. `odd_scene` changes a few of
their parts. Each copy of a part has its own text in place of `zz`, so that most stay valid.
"""

import json
import random
import re

import orjson

from reconciler.kube.kinds import DEVICE_TAINT_RULES
from reconciler.model import keys
from reconciler.sandbox.nodes import HOSTNAME
from tests.support import devices as dra
from tests.support import manifests as make
from tests.support import operators as op

POOL = {"pool": "odd"}  # the labels of the nodes that these pods keep to
_MOST_BYTES, _MOST_EMBEDDED_BYTES = 1_400_000, 250_000
_COUNTS = (3, 30, 60, 250, 990, 5000, 19_000, 10**6)
_NUMBERS = (0, -1, 999, 19_999, 2**31 - 1, -(2**31), 10**12, 2**63 - 1)
_NUMERALS = ("0", "1n", "1e30", "9" * 18, "9" * 5000, "1e-999", "8Ei", "19999", "\u0663", "1e999")
_TEXTS = ("", " ", "\0", "\u202e\U0001f600", "a/b", "a." * 30 + "a", "%s{0}", "[" * 5000)
_LONG_TEXTS = ("a" * 200_000, "a." * 100_000 + "a", "<" * 200_000, "1" * 200_000 + "x")
_RAW = (
    b'{"a":"\\ud800"}',
    b'{"a":1e999}',
    b'{"a":%s}' % (b"9" * 400),
    *(b'{"a":%s%s}' % (b"[" * depth, b"]" * depth) for depth in (300, 1100, 5000)),
    b'{"a":[%s0]}' % (b"[{}]," * 2000),
    b'{"a":[%s0]}' % (b'{"":{"":{}}},' * 100_000),
)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_FIXED = ("apiVersion", "kind", "schedulerName", "managedBy", "image", "pool", "nodeName")


class Embedded(list):
    """Its one item is stored as JSON in a string."""


class Opaque(dict):
    """JSON that the API server stores without looking into it."""


def _expression(operator="NotIn", value="zz"):
    return {"key": "zz", "operator": operator, "values": [value]}


def _selector():
    return {"matchExpressions": [_expression()]}


def _rules():
    term = {"topologyKey": HOSTNAME, "labelSelector": _selector(), "namespaces": ["zz"]}
    spread = {"topologyKey": "zz", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    by_number = {"matchExpressions": [_expression("Gt", "1") | {"key": HOSTNAME}]}
    return {
        "nodeSelector": POOL,
        "tolerations": [{"key": "zz", "operator": "Exists"}],
        "topologySpreadConstraints": [spread | {"labelSelector": _selector()}],
        "affinity": {
            "nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [_selector(), by_number]}},
            "podAntiAffinity": {_REQUIRED: [term | {"mismatchLabelKeys": ["zz-own"]}]},
            "podAffinity": {
                _PREFERRED: [{"weight": 1, "podAffinityTerm": term | {"namespaceSelector": {}}}]
            },
        },
    }


def _pod(**fields):
    return make.pod("odd", **{"cpu": "1m", "nodeSelector": POOL} | fields)


def _full_pod(**fields):
    size = {"cpu": "1m", "resources": {"example.com/zz": 0}}
    owner = {"apiVersion": "example.com/v1", "kind": "Zz", "name": "zz", "uid": "zz"}
    obj = _pod(
        labels={"zz-own": "zz"},
        containers=[make.container("zz", **size, env=[{"name": "zz"}])],
        initContainers=[
            make.container("zz-side", **size, restartPolicy="Always"),
            make.container("zz-init", **size),
        ],
        volumes=[{"name": "zz", "emptyDir": {}}],
        imagePullSecrets=[{"name": "zz"}],
        activeDeadlineSeconds=3600,
        terminationGracePeriodSeconds=0,
        **_rules() | fields,
    )
    fields = {"manager": "zz", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    obj["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    obj["metadata"]["managedFields"] = [fields | {"fieldsV1": Opaque({"f:zz": {}})}]
    return obj


def _annotations():
    return {
        keys.APP_ID: "zz",
        keys.QUEUE: "root.zz",
        keys.USER_INFO: Embedded([{"user": "zz", "groups": ["zz"]}]),
        keys.TIME_LIMIT: "1h",
        keys.GANG: "1",
        keys.RECOVERY_TIMEOUT: "1h",
        keys.PREFERRED_TOPOLOGY: HOSTNAME,
        keys.TOPOLOGY_WAIT: "0s",
        "kueue.x-k8s.io/podset-slice-required-topology-constraints": Embedded(
            [[{"topology": HOSTNAME, "size": 1}]]
        ),
    }


def _gang():
    size = {"cpu": "1m", "resources": {"example.com/zz": 0}}
    group = make.task_group("zz", 2, **size, labels={"zz-own": "zz"}, annotations={"zz": "zz"})
    marks = make.gang(group, timeout=60) | {make.TASK_GROUPS: Embedded([[group | _rules()]])}
    return [_pod(app="odd", annotations=marks)]


def _forged_placeholder():
    rules = {"affinity": _rules()["affinity"]}
    record = {
        "size": "zz",
        "labels": {"zz": "zz"},
        "host_ports": [["zz", "TCP", 1]],
        "rules": rules,
    }
    attempt = {"number": 1, "clock": 1, "used": {"zz": 1}, "holds": {"zz": {"zz": 1}}}
    marks = {keys.STANDS_FOR: Embedded([record]), keys.ATTEMPT: Embedded([attempt])}
    marks |= {keys.YUNIKORN_PLACEHOLDER: "true", make.TASK_GROUP_NAME: "zz"}
    return [_pod(node="node-0", app="odd", annotations=marks)]


def _claim_fields():
    where = dra.attribute_is("model", "zz").replace("==", "!=")
    config = dra.opaque(Opaque(zz=1))
    option = dra.request("zz", where=where, tolerations=[{"key": "zz", "operator": "Exists"}])
    request = dra.first_available("zz", option)
    return [request], {"constraints": [dra.matching("model")], "config": [config]}


def _devices(kind):
    requests, fields = _claim_fields()
    taint = {"key": "zz", "effect": "NoSchedule"}
    device = dra.device("zz", attributes={"model": "zz", "zz": 1}, capacity={"zz": "1"})
    rule = {"deviceSelector": {"driver": "zz", "pool": "odd"}, "taint": taint}
    user = _pod(resourceClaims=dra.from_claims("odd"))
    return {
        "ResourceClaim": [dra.resource_claim("odd", *requests, **fields), user],
        "ResourceClaimTemplate": [
            dra.claim_template("odd", *requests, **fields),
            _pod(resourceClaims=[{"name": "zz", "resourceClaimTemplateName": "odd"}]),
        ],
        "DeviceClass": [
            dra.device_class("odd", where='device.driver != "zz"', config=fields["config"]),
            dra.resource_claim("odd", dra.request(device_class="odd")),
            user,
        ],
        "ResourceSlice": [dra.resource_slice("node-1", [device]), dra.resource_claim("odd"), user],
        "DeviceTaintRule": [make.manifest("resource.k8s.io/v1alpha3", kind, "odd", spec=rule)],
    }[kind]


def _storage(kind):
    def of_storage(name="odd", **fields):
        return make.manifest("storage.k8s.io/v1", kind, name, **fields)

    by_hand = make.storage_class("odd", provisioner="kubernetes.io/no-provisioner", zones=["zz"])
    volume = make.volume("odd", "odd", labels={"zz": "zz"})
    volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [_selector()]}}
    driver = {"name": "zz", "nodeID": "zz", "topologyKeys": ["zz"], "allocatable": {"count": 1}}
    source = {"attacher": "zz", "nodeName": "node-0", "source": {"persistentVolumeName": "odd"}}
    objects = {
        "PersistentVolumeClaim": make.claim("odd", "odd", selector=_selector()),
        "StorageClass": by_hand,
        "PersistentVolume": volume,
    }
    subject = objects.pop(kind, None) or of_storage(
        **{
            "CSINode": {"name": "odd", "spec": {"drivers": [driver]}},
            "CSIDriver": {"spec": {"storageCapacity": True, "tokenRequests": [{"audience": "zz"}]}},
            "CSIStorageCapacity": {
                "storageClassName": "odd",
                "nodeTopology": _selector(),
                "capacity": "1Gi",
            },
            "VolumeAttachment": {"spec": source},
        }[kind]
    )
    return [subject, *objects.values(), _pod(claims=["odd"])]


def _template():
    template = make.pod_template(cpu="1m", labels={"zz": "zz"}, annotations=op.GANG, **_rules())
    return template | {"unknown": Opaque(zz=1)}


def _operated(kind):
    here = {"cpu": "1m", "nodeSelector": POOL}
    size = {"cpu": "1m", "example.com/zz": "0"}
    topology = {"mode": "soft", "highestTierName": HOSTNAME}
    jobs = [op.replicated_job(name, 1) for name in ("first", "zz")]
    jobs[1]["template"]["spec"]["template"] = _template()
    lws, ray = op.leader_worker_set("odd", 2), op.ray_cluster("odd", 1)
    lws["spec"]["leaderWorkerTemplate"]["workerTemplate"] = _template()
    ray["spec"]["workerGroupSpecs"][0] |= {"groupName": "zz", "template": _template()}
    mpi = op.mpi_job("odd", 1)
    mpi["spec"]["mpiReplicaSpecs"]["Launcher"]["template"] = _template()
    return {
        "Volcano": [
            op.pod_group(
                op.VOLCANO,
                "odd",
                minMember=1,
                minTaskMember={"zz": 0},
                minResources=size,
                queue="zz",
                subGroupPolicy=[{"subGroupSize": 2, "networkTopology": topology, "x": Opaque()}],
            ),
            _pod(**op.in_volcano("odd")),
        ],
        "Coscheduling": [
            op.pod_group(op.COSCHEDULING, "odd", minMember=1, minResources=size),
            _pod(**op.in_coscheduling("odd")),
        ],
        "JobSet": [
            op.jobset("odd", *jobs, startupPolicy={"startupPolicyOrder": "InOrder"}),
            op.jobset_pod("odd", "first", 0, **here),
        ],
        "LeaderWorkerSet": [lws, op.lws_pod("odd", 0, 2, **here)],
        "MPIJob": [mpi, op.mpi_pod("odd", "worker", 0, **here)],
        "RayCluster": [ray, op.ray_pods("odd", 0)[0]],
    }[kind]


def _job():
    job = make.job("odd", 1, cpu="1m", **_rules())
    job["spec"] |= {"managedBy": "example.com/nobody", "activeDeadlineSeconds": 3600}
    job["metadata"]["annotations"] = _annotations()
    return [job]


def _daemon_set():
    template = make.pod_template(labels=POOL, **_rules() | {"nodeSelector": {"no": "such"}})
    template["spec"]["restartPolicy"] = "Always"
    spec = {"selector": {"matchLabels": POOL}, "template": template}
    return [make.manifest("apps/v1", "DaemonSet", "odd", spec=spec)]


def _namespace():
    quota = {keys.YUNIKORN_PREFIX + "namespace.quota": Embedded([{"example.com/zz": "1"}])}
    quota[keys.YUNIKORN_PREFIX + "parentqueue"] = "root.zz"
    return [make.manifest("v1", "Namespace", "odd", labels={"zz": "zz"}, annotations=quota)]


def _budget():
    spec = {"minAvailable": 1, "selector": _selector()}
    return [make.manifest("policy/v1", "PodDisruptionBudget", "odd", spec=spec), _pod()]


def _node():
    taints = [make.taint("zz", effect="PreferNoSchedule")]
    offers = {"example.com/zz": 1}
    return [make.node("odd", labels=POOL | {"zz": "zz"}, taints=taints, resources=offers), _pod()]


_OPERATED = ("Volcano", "Coscheduling", "JobSet", "LeaderWorkerSet", "MPIJob", "RayCluster")
_OF_STORAGE = ("PersistentVolumeClaim", "PersistentVolume", "StorageClass", "VolumeAttachment")
_OF_DEVICES = ("ResourceClaim", "ResourceClaimTemplate", "DeviceClass", "ResourceSlice")
SCENES = {
    "Pod": lambda: [_full_pod()],
    "bound Pod": lambda: [_full_pod(node="node-0")],
    "gated Pod": lambda: [_pod(schedulingGates=[{"name": "zz"}])],
    "marked Pod": lambda: [_pod(annotations=_annotations())],
    "gang": _gang,
    "placeholder": _forged_placeholder,
    "Job": _job,
    "DaemonSet": _daemon_set,
    "Namespace": _namespace,
    "Node": _node,
    "PodDisruptionBudget": _budget,
    "PriorityClass": lambda: [make.priority_class("odd", 1, description="zz")],
    "ResourceQuota": lambda: [make.resource_quota("odd", {"requests.example.com/zz": 1})],
    "ConfigMap": lambda: [
        make.config_map("yunikorn-top", {"zz": Embedded([{"at": 1, "job": "zz", "pods": ["zz"]}])})
    ],
    **{
        kind: lambda kind=kind, build=build: build(kind)
        for build, kinds in (
            (_storage, (*_OF_STORAGE, "CSINode", "CSIDriver", "CSIStorageCapacity")),
            (_devices, (*_OF_DEVICES, DEVICE_TAINT_RULES.name)),
            (_operated, _OPERATED),
        )
        for kind in kinds
    },
}


def odd_scene(name, seed, most_copies=_COUNTS[-1]):
    """Return the scene's objects, of which the first is odd, and what was done to that one."""
    rng = random.Random(f"{name} {seed}")
    subject, *others = SCENES[name]()
    subject, changes = _copy(subject), []
    subject["metadata"].setdefault("labels", {"zz": "zz"})
    for _ in range(rng.choice((1, 2, 2, 3))):
        parts = [each for each in _parts(subject) if not any(map(_is_copy, each[0]))]
        sort = rng.choice((Opaque, int, str, list | dict, list | dict))
        path, holder = rng.choice([e for e in parts if isinstance(e[1][e[0][-1]], sort)] or parts)
        most = _MOST_EMBEDDED_BYTES if "annotations" in path else _MOST_BYTES
        free = max(most - len(orjson.dumps(_stored(subject))), 0)
        if "allowedTopologies" in path:  # the API server stalls on thousands of these
            free = min(free, 10_000)
        holder[path[-1]], change = _changed(rng, holder[path[-1]], free, most_copies)
        changes.append(f"{'.'.join(map(str, path)):.200}: {change}")
    return [_stored(subject), *map(_stored, others)], changes


def _changed(rng, value, free, most_copies):
    if isinstance(value, Opaque):
        raw = rng.choice(_RAW)
        return orjson.Fragment(raw), f"{raw[:20]} of {len(raw)} bytes"
    if isinstance(value, int):
        return (number := rng.choice(_NUMBERS)), number
    if isinstance(value, str):
        text = rng.choice(_NUMERALS if value[:1].isdigit() else _TEXTS + _LONG_TEXTS)
        return text, f"{text[:20]!r} of {len(text)} characters"
    last = value[-1] if isinstance(value, list) else next(e for e in value.items() if "zz" in e[0])
    count = min(rng.choice(_COUNTS), most_copies, free // (len(orjson.dumps(_stored(last))) + 8))
    copies = [_copy(last, f"z{n}") for n in range(count)]
    return value + copies if isinstance(value, list) else value | dict(copies), f"{count} more"


def _parts(holder, path=()):
    """Yield the path and holder of each part that can be changed, but not of its copies."""
    for key in list(holder if isinstance(holder, dict) else range(len(holder)))[:12]:
        value, here = holder[key], (*path, key)
        if key in _FIXED or here == ("metadata", "name") or isinstance(value, bool):
            continue
        grows = type(value) is list or (type(value) is dict and any("zz" in k for k in value))
        if isinstance(value, int | str | Opaque) or (grows and value):
            yield here, holder
        if type(value) in (list, dict, Embedded):
            yield from (
                each
                for each in _parts(value, here)
                if type(value) is dict or each[0][len(here)] < 2
            )


def _is_copy(key):
    return isinstance(key, str) and re.search(r"z\d", key)


def _copy(value, text="zz"):
    if isinstance(value, dict):
        return type(value)(_copy(each, text) for each in value.items())
    if isinstance(value, list | tuple):
        return type(value)(_copy(each, text) for each in value)
    return value.replace("zz", text) if isinstance(value, str) else value


def _stored(value):
    if isinstance(value, Embedded):
        return json.dumps(value[0], separators=(",", ":"))
    if isinstance(value, dict):
        return {key: _stored(each) for key, each in value.items()}
    return list(map(_stored, value)) if isinstance(value, list | tuple) else value
