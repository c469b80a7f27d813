"""Random nodes and running pods, and one way to constrain a pod for each placement rule."""

from reconciler.sandbox.nodes import HOSTNAME
from tests.support import manifests
from tests.support.manifests import ZONE

NAMESPACES = {"red": {"team": "ml"}, "green": {"team": "ml", "tier": "gold"}, "blue": {}}
ZONES = ("a", "b", "c")
REGION = "topology.kubernetes.io/region"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_CORDON = "node.kubernetes.io/unschedulable"
_NODE_LABELS = {
    ZONE: ZONES,
    "rack": ("r1", "r2", "r3", "r4", "r5"),
    "disk": ("ssd", "hdd", ""),
    "cores": ("4", "16", "064", "many"),
}
_POD_LABELS = {"app": ("web", "db", "cache", "etl"), "track": ("stable", "canary")}
_TOPOLOGY_KEYS = (ZONE, "rack", "disk", HOSTNAME, HOSTNAME)
_TAINT_KEYS = ("gpu", "spot")
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
# Running pods shun only pods with this label, so that they do not blur the other rules' verdicts.
_SHUNNED = "shunned"


def node(rng, name):
    labels = _some_labels(rng, _NODE_LABELS, 0.85)
    if ZONE in labels and rng.random() < 0.6:
        labels[REGION] = "east" if labels[ZONE] == "a" else "west"
    if rng.random() < 0.15:
        labels[OLD_ZONE] = rng.choice(ZONES)
    taints = [
        manifests.taint(key, rng.choice([None, "x", "y"]), rng.choice(_EFFECTS))
        for key in _TAINT_KEYS
        if rng.random() < 0.35
    ]
    cordoned = int(name.rpartition("-")[2]) % 5 == 4
    if cordoned:
        taints.append(manifests.taint(_CORDON))  # as the node controller would
    return manifests.node(
        name,
        cpu=rng.choice([2, 4, 8]),
        memory=rng.choice(["4Gi", "8Gi", "16G"]),
        gpus=rng.choice([0, 2, 4]),
        labels=labels,
        taints=taints,
        unschedulable=cordoned,
    )


def free_pod(rng, name):
    """A pod that may go on any node."""
    return manifests.pod(
        name,
        cpu=None,
        namespace=rng.choice(list(NAMESPACES)),
        labels={"suite": "oracle"} | _some_labels(rng, _POD_LABELS, 0.85),
        schedulerName="default-scheduler",
        tolerations=[{"operator": "Exists"}],
    )


def running_pod(rng, name, node_name):
    pod = free_pod(rng, name)
    pod["spec"]["nodeName"] = node_name
    size = {"cpu": rng.choice(["250m", "500m", "1"]), "memory": rng.choice(["512Mi", "1Gi", "2G"])}
    pod["spec"]["containers"] = [manifests.container(**size, gpus=int(rng.random() < 0.2))]
    if rng.random() < 0.6:
        host_ports(rng, pod)
    if rng.random() < 0.35:
        term = _pod_term(rng, pod)
        selector = term["labelSelector"] = term.get("labelSelector") or {}
        selector.setdefault("matchLabels", {})[_SHUNNED] = rng.choice("xy")
        _affinity(pod)["podAntiAffinity"] = {_REQUIRED: [term]}
    return pod


def resources(rng, pod):
    def sized(name, **fields):
        cpu, memory = rng.choice(["0", "500m", "1", "2"]), rng.choice([None, "1Gi", "3G"])
        return manifests.container(
            name, cpu=cpu, memory=memory, gpus=rng.random() < 0.15 and 2, **fields
        )

    spec = pod["spec"]
    spec["containers"] = [sized(f"main-{index}") for index in range(rng.randint(1, 2))]
    spec["initContainers"] = [
        sized(f"init-{index}", **rng.choice([{}, {"restartPolicy": "Always"}]))
        for index in range(rng.randint(0, 2))
    ]


def node_selector(rng, pod):
    keys = rng.sample(list(_NODE_LABELS), rng.choice([1, 1, 2]))
    pod["spec"]["nodeSelector"] = {key: rng.choice(_NODE_LABELS[key]) for key in keys}


def node_affinity(rng, pod):
    terms = [node_term(rng) for _ in range(rng.randint(1, 2))]
    _affinity(pod)["nodeAffinity"] = {_REQUIRED: {"nodeSelectorTerms": terms}}


def node_term(rng):
    def expression():
        if rng.random() < 0.2:
            bound = rng.choice(["4", "20", "64"])
            return {"key": "cores", "operator": rng.choice(["Gt", "Lt"]), "values": [bound]}
        return _expression(rng, _NODE_LABELS)

    term = {"matchExpressions": [expression() for _ in range(rng.choice([0, 1, 1, 1, 2, 2]))]}
    if rng.random() < 0.2:
        operator, name = rng.choice(["In", "NotIn"]), f"node-{rng.randrange(8)}"
        term["matchFields"] = [{"key": "metadata.name", "operator": operator, "values": [name]}]
    return term


def taints(rng, pod):
    def toleration():
        effect = rng.choice([None, *_EFFECTS])
        if rng.random() < 0.15:
            return {"operator": "Exists", "effect": effect or "NoExecute"}
        operator = rng.choice([None, "Equal", "Exists"])
        value = None if operator == "Exists" else rng.choice([None, "x", "y"])
        key = rng.choice(_TAINT_KEYS)
        return {"key": key, "operator": operator, "value": value, "effect": effect}

    own = [toleration() for _ in range(rng.randint(0, 3))]
    pod["spec"]["tolerations"] = [{"key": _CORDON, "operator": "Exists"}, *own]


def cordon(rng, pod):
    tolerations = [{"key": key, "operator": "Exists"} for key in _TAINT_KEYS]
    if rng.random() < 0.4:
        tolerations.append({"key": _CORDON, "operator": "Exists", "effect": rng.choice(_EFFECTS)})
    pod["spec"]["tolerations"] = tolerations


def host_ports(rng, pod):
    port = {
        "containerPort": rng.choice([80, 443]),
        "protocol": rng.choice([None, "TCP", "TCP", "UDP"]),
        "hostIP": rng.choice([None, None, "0.0.0.0", "192.0.2.1", "192.0.2.2"]),
    }
    spec, where = pod["spec"], rng.choice(["main", "main", "host network", "sidecar", "init"])
    if where == "host network":
        spec["hostNetwork"] = True
    else:
        port["hostPort"] = port["containerPort"]
    if where in ("sidecar", "init"):
        policy = "Always" if where == "sidecar" else None
        helper = manifests.container("helper", ports=[port], restartPolicy=policy)
        spec.setdefault("initContainers", []).append(helper)
    else:
        spec["containers"][0]["ports"] = [port]


def pod_affinity(rng, pod):
    terms = [_pod_term(rng, pod) for _ in range(rng.choice([1, 1, 2]))]
    _affinity(pod)["podAffinity"] = {_REQUIRED: terms}


def first_of_its_kind(rng, pod):
    """It seeks pods of which none is running, and may be one itself."""
    pod["metadata"]["labels"]["job"] = rng.choice(["new", "new", "other"])
    terms = [
        {"topologyKey": key, "labelSelector": {"matchLabels": {"job": "new"}}}
        for key in rng.sample(_TOPOLOGY_KEYS, rng.randint(1, 2))
    ]
    _affinity(pod)["podAffinity"] = {_REQUIRED: terms}


def pod_anti_affinity(rng, pod):
    terms = [_pod_term(rng, pod) for _ in range(rng.choice([1, 1, 2]))]
    _affinity(pod)["podAntiAffinity"] = {_REQUIRED: terms}


def symmetry(rng, pod):
    pod["metadata"]["labels"][_SHUNNED] = rng.choice("xy")


def spread(rng, pod):
    pod["spec"]["topologySpreadConstraints"] = [
        {
            "topologyKey": key,
            "maxSkew": rng.choice([1, 1, 2, 3]),
            "whenUnsatisfiable": rng.choice(["DoNotSchedule"] * 7 + ["ScheduleAnyway"]),
            **_selection(rng, pod, "matchLabelKeys"),
        }
        for key in sorted(set(rng.sample(_TOPOLOGY_KEYS, rng.choice([1, 1, 2]))))
    ]
    for each in pod["spec"]["topologySpreadConstraints"]:
        if each["whenUnsatisfiable"] == "DoNotSchedule":
            each["minDomains"] = rng.choice([None, None, 3, 4, 6])


def spread_policies(rng, pod):
    """The pod's own selectors and tolerations decide which nodes are counted."""
    spread(rng, pod)
    for each in pod["spec"]["topologySpreadConstraints"]:
        each["nodeAffinityPolicy"] = rng.choice([None, "Honor", "Ignore"])
        each["nodeTaintsPolicy"] = rng.choice([None, "Honor", "Honor", "Ignore"])
    rng.choice([node_affinity, taints, cordon])(rng, pod)


RULES = {
    "resources": resources,
    "node selector": node_selector,
    "node affinity": node_affinity,
    "taints": taints,
    "cordon": cordon,
    "host ports": host_ports,
    "pod affinity": pod_affinity,
    "affinity for its own kind": first_of_its_kind,
    "pod anti-affinity": pod_anti_affinity,
    "anti-affinity of running pods": symmetry,
    "topology spread": spread,
    "spread policies": spread_policies,
}


def _affinity(pod):
    return pod["spec"].setdefault("affinity", {})


def _some_labels(rng, choices, share):
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < share}


def _expression(rng, choices):
    key = rng.choice(list(choices))
    operator = rng.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
    values = rng.sample(choices[key], rng.randint(1, 2)) if operator.endswith("In") else None
    return {"key": key, "operator": operator, "values": values}


def _selection(rng, pod, *label_key_fields):
    """A label selector, and sometimes keys whose values are taken from the pod."""
    roll, apps = rng.random(), {"app": _POD_LABELS["app"]}
    if roll < 0.06:
        return {}
    if roll < 0.2:
        selector = {}
    elif roll < 0.6:
        app = pod["metadata"]["labels"].get("app") if roll < 0.45 else None
        selector = {"matchLabels": {"app": app or rng.choice(apps["app"])}}
    else:
        selector = {"matchExpressions": [_expression(rng, apps)]}
    by_key = {rng.choice(label_key_fields): ["track"]} if rng.random() < 0.25 else {}
    return {"labelSelector": selector, **by_key}


def _pod_term(rng, pod):
    scope = rng.choice(
        [
            {},
            {},
            {"namespaces": rng.sample(list(NAMESPACES), 2)},
            {"namespaceSelector": {}},
            {"namespaceSelector": {"matchLabels": {"team": "ml"}}},
            {"namespaces": ["blue"], "namespaceSelector": {"matchLabels": {"tier": "gold"}}},
        ]
    )
    selection = _selection(rng, pod, "matchLabelKeys", "mismatchLabelKeys")
    return {"topologyKey": rng.choice(_TOPOLOGY_KEYS), **selection, **scope}
