"""Node groups, and the stand-in autoscaler beside a `world`."""

from reconciler.sandbox.cloud import Cloud, NodeGroup
from reconciler.simulation.autoscaler import SimulatedAutoscaler
from tests.support.manifests import GPU, ZONE, claim, gang, gang_job, pod, task_group, volume

MODEL, RACK = "nvidia.com/gpu.product", "example.com/rack"
REQUIRED = "gang-reconciler/required-topology"
IN_ONE_ZONE = {REQUIRED: ZONE}


def group(name="gpu", *, most=20, gpus=8, model=None, labels=None, **fields):
    size = {"cpu": "8", "memory": "32Gi"} | ({GPU: str(gpus)} if gpus else {})
    labels = (labels or {}) | ({MODEL: model} if model else {})
    return NodeGroup(name=name, allocatable=size, max=most, labels=labels, **fields)


def autoscale(world, *groups, requests=None, **behaviour):
    """ProvisioningRequests are not served, unless `requests` is "answered" or "ignored"."""
    cloud = Cloud(groups, **behaviour)
    world.find_autoscaler(cloud.program, takes_requests=requests is not None)
    return SimulatedAutoscaler(world.store, cloud, answers=requests == "answered")


def training(name="train", members=4, **fields):
    """A gang of whole nodes that waits for as long as it takes."""
    marks = {"annotations": {}} | fields
    return gang_job(name, members, **{"gpus": 8, "style": "Hard", "timeout": 86_400, **marks})


def with_volumes(label, *zones, app="train", **fields):
    """A gang that requires a zone. Each member has a disk in its zone, unless that is None."""
    marks = IN_ONE_ZONE | gang(task_group("workers", len(zones), gpus=8), timeout=86_400)
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    for number, zone in enumerate(zones):
        name = f"{app}-{number}"
        if zone:
            term = {"matchExpressions": [{"key": label, "operator": "In", "values": [zone]}]}
            yield volume(name, "", nodeAffinity={"required": {"nodeSelectorTerms": [term]}})
            yield claim(name, "", annotations=bound, volumeName=name)
        yield pod(name, app=app, gpus=8, claims=[name] if zone else [], annotations=marks, **fields)


def bought(autoscaler):
    return [(each.group.name, each.zone) for each in autoscaler.cloud.machines]
