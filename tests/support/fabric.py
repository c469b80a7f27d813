"""Nodes in racks, and gangs whose members have ranks. A rack `a1` lies in zone `a`."""

from reconciler.sandbox.objects import labels_of, name_of
from tests.support.manifests import ZONE, gang, node, pod, task_group

RACK, CLIQUE, MODEL = "example.com/rack", "nvidia.com/gpu.clique", "nvidia.com/gpu.product"
LEVELS = f"{ZONE},{RACK}"
INDEX = "batch.kubernetes.io/job-completion-index"
REQUIRED = {"gang-reconciler/required-topology": RACK}
PREFERRED = {"gang-reconciler/preferred-topology": RACK}


def segments(size, label=RACK):
    return {"gang-reconciler/segment-size": str(size), "gang-reconciler/segment-topology": label}


def racks(*, gpus=8, labels=None, **sizes):
    """`racks(a1=2)` is the nodes a1-0 and a1-1. Racks take turns, so no order of nodes helps."""
    return [
        node(f"{rack}-{n}", gpus=gpus, zone=rack[0], labels={RACK: rack, **(labels or {})})
        for n in range(max(sizes.values()))
        for rack, size in sizes.items()
        if n < size
    ]


def member(name, index, size, marks=None, *, suffix="", gpus=8, labels=None, style=None, **fields):
    declared = gang(task_group("workers", size, gpus=gpus), style=style)
    return pod(
        f"{name}-{index}{suffix}",
        app=name,
        gpus=gpus,
        labels={INDEX: str(index), **(labels or {})},
        annotations=declared | (marks or {}),
        **fields,
    )


def members(name, size, marks=None, **fields):
    """They come out of rank order, as a Job's do."""
    order = [*range(1, size, 2), *range(0, size, 2)]
    return [member(name, index, size, marks, **fields) for index in order]


def blockers(*nodes, **fields):
    """A pod on-NODE that takes all GPUs of each node."""
    return [
        pod(f"on-{name}", gpus=8, nodeSelector={"kubernetes.io/hostname": name}, **fields)
        for name in nodes
    ]


def racks_of(view, app):
    """Of its bound pods that have not ended, in rank order."""
    live = (each for each in view.bound(app) if each["status"]["phase"] in ("Pending", "Running"))
    ranked = sorted(live, key=lambda each: (int(labels_of(each).get(INDEX, 0)), name_of(each)))
    return [rack_of(each) for each in ranked]


def rack_of(bound):
    return bound["spec"]["nodeName"].partition("-")[0]


def start(world, *objects):
    world.add(*objects)
    world.advance(10)
