"""Manifests for Dynamic Resource Allocation. State only what matters to the test.

    await cluster.create(
        device_class(),
        resource_slice("node-0", gpus(8, model="H100")),
        claim_template("two", request(count=2, where=attribute_is("model", "H100"))),
        pod("trainer", resourceClaims=from_templates("two")),
    )

In a cluster test, `add_nodes(annotations=published(gpus(8)))` has the stand-in driver make the
slices, and withdraw them with their nodes.
"""

import json

from reconciler.kube.kinds import CLAIM_TEMPLATES
from reconciler.sandbox.device_driver import DEVICES, DRIVER
from tests.support.manifests import manifest

API_VERSION = CLAIM_TEMPLATES.api_version
FINALIZER = "resource.kubernetes.io/delete-protection"
ADMIN_ACCESS = {"resource.kubernetes.io/admin-access": "true"}  # a namespace's labels
_TYPES = {bool: "bool", int: "int", str: "string"}


def _given(**fields):
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def _selectors(where):
    return [{"cel": {"expression": each}} for each in ([where] if type(where) is str else where)]


def _quantities(amounts):
    """An amount is a quantity, or a whole entry such as one with a `requestPolicy`."""
    return {
        name: amount if isinstance(amount, dict) else {"value": str(amount)}
        for name, amount in (amounts or {}).items()
    }


def attribute_is(name, value, *, driver=DRIVER):
    return f'device.attributes["{driver}"].{name} == {json.dumps(value)}'


def opaque(parameters, *, driver=DRIVER, **fields):
    """An entry of a class's or a claim's `config`."""
    return {"opaque": {"driver": driver, "parameters": parameters}, **fields}


def device_class(name="gpu", *, driver=DRIVER, where=(), **spec):
    """Further keywords are fields of the spec, such as `extendedResourceName` or `config`."""
    selectors = _selectors(f'device.driver == "{driver}"') + _selectors(where)
    return manifest(API_VERSION, "DeviceClass", name, spec={"selectors": selectors, **spec})


def device(name, *, attributes=None, capacity=None, consumes=None, **fields):
    """An attribute is a plain value, or typed as in `{"version": "1.2.3"}`.

    `consumes` is amounts by counter, by counter set. Further keywords are fields of the device,
    such as `taints` or `allowMultipleAllocations`.
    """
    typed = {
        key: value if isinstance(value, dict) else {_TYPES[type(value)]: value}
        for key, value in (attributes or {}).items()
    }
    counters = [
        {"counterSet": each, "counters": _quantities(amounts)}
        for each, amounts in (consumes or {}).items()
    ]
    given = _given(attributes=typed, capacity=_quantities(capacity), consumesCounters=counters)
    return {"name": name, **given, **fields}


def gpus(count, *, model="H100", memory="80Gi", attributes=None, **fields):
    """Devices named gpu-0, gpu-1 and so on, with the attributes `model` and `index`."""
    return [
        device(
            f"gpu-{index}",
            attributes={"model": model, "index": index, **(attributes or {})},
            capacity={"memory": memory},
            **fields,
        )
        for index in range(count)
    ]


def attached(outcome=None, *, seconds=None):
    """Keywords for a device with a binding condition. The outcome may be "fails" or "never"."""
    return {
        "attributes": _given(attach=outcome, attachSeconds=seconds),
        "bindingConditions": ["Attached"],
        "bindingFailureConditions": ["AttachFailed"],
    }


def published(devices):
    """The annotations of a node for which the stand-in driver publishes these devices."""
    return {DEVICES: json.dumps(devices)}


def resource_slice(
    node, devices, *, name=None, driver=DRIVER, pool=None, generation=1, of=1, counters=None, **spec
):
    """One `of` so many slices of a pool, which is by default named after the node.

    With no node, give `pool` and one of `allNodes`, `nodeSelector` and `perDeviceNodeSelection`.
    `counters` is amounts by counter, by counter set.
    """
    pool = pool or node
    shared = [{"name": key, "counters": _quantities(its)} for key, its in (counters or {}).items()]
    spec = {
        "driver": driver,
        "pool": {"name": pool, "generation": generation, "resourceSliceCount": of},
        **_given(nodeName=node, devices=list(devices), sharedCounters=shared),
        **spec,
    }
    return manifest(API_VERSION, "ResourceSlice", name or f"{pool}-{driver}", spec=spec)


def request(name="gpu", device_class="gpu", *, count=1, where=(), capacity=None, **fields):
    """`count` may be "All". Further keywords are such as `adminAccess` or `tolerations`."""
    mode = {"allocationMode": "All"}
    if count != "All":
        mode = {"allocationMode": "ExactCount", "count": count}
    amounts = capacity and {"requests": {key: str(value) for key, value in capacity.items()}}
    given = _given(selectors=_selectors(where), capacity=amounts)
    return {"name": name, "exactly": {"deviceClassName": device_class, **mode, **given, **fields}}


def first_available(name, *requests):
    choices = [{"name": each["name"], **each["exactly"]} for each in requests]
    return {"name": name, "firstAvailable": choices}


def matching(attribute, *requests, driver=DRIVER):
    return _given(matchAttribute=f"{driver}/{attribute}", requests=list(requests))


def distinct(attribute, *requests, driver=DRIVER):
    return _given(distinctAttribute=f"{driver}/{attribute}", requests=list(requests))


def _claim_spec(requests, constraints, config):
    requests = list(requests or [request()])
    return {"devices": _given(requests=requests, constraints=[*constraints], config=[*config])}


def resource_claim(name, *requests, constraints=(), config=(), **metadata):
    """With no requests, it is for one device of the class `gpu`."""
    spec = _claim_spec(requests, constraints, config)
    return manifest(API_VERSION, "ResourceClaim", name, spec=spec, **metadata)


def claim_template(name, *requests, constraints=(), config=(), **metadata):
    spec = {"spec": _claim_spec(requests, constraints, config)}
    return manifest(API_VERSION, CLAIM_TEMPLATES.name, name, spec=spec, **metadata)


def from_templates(*names):
    """A pod's `resourceClaims`: one claim of its own from each template."""
    return [{"name": name, "resourceClaimTemplateName": name} for name in names]


def from_claims(*names):
    """A pod's `resourceClaims`: claims that exist, and that other pods may share."""
    return [{"name": name, "resourceClaimName": name} for name in names]


def allocated(node, *devices, to=(), request="gpu", driver=DRIVER, **result):
    """A claim's status, as a scheduler writes it: a node's devices, reserved for stored pods."""
    results = [
        {"request": request, "driver": driver, "pool": node, "device": each, **result}
        for each in devices
    ]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    users = [
        {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
        for pod in to
    ]
    return _given(allocation=allocation, reservedFor=users)


def results_of(claim):
    """What the claim is allocated; nothing if it is not."""
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])
