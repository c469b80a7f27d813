"""The objects that applying a manifest would make, as the API server and controllers make them."""

from collections.abc import Callable, Iterator

from reconciler.model.batch_job import parse_job
from reconciler.model.json import Json
from reconciler.model.pod import parse_pod
from reconciler.model.sources.base import whole_number
from reconciler.policy.webhooks.review import AdmissionRequest, Caller, Denied, KindName
from reconciler.policy.webhooks.rules import Rules
from reconciler.policy.webhooks.workloads import mutate
from reconciler.simulation.jobs import BadInput
from reconciler.simulation.store import Store, merged

MAX_PODS = 100_000
"""Pods that one workload makes in `what-if`."""
_REPLICATED = ("Deployment", "ReplicaSet", "StatefulSet")
WORKLOADS = ("Pod", "Job", *_REPLICATED)
Admit = Callable[[Json], Json]


def apply(store: Store, obj: Json, admit: Admit) -> None:
    """Create the object. A workload makes its first pods at once, named NAME-0 and so on."""
    what = f"{obj['kind']} {obj['metadata']['name']}"
    if store.current(obj):
        raise BadInput(f"{what} exists already; give it another name")
    try:
        for field in ("parallelism", "completions", "replicas"):
            whole_number(obj.get("spec", {}).get(field), f"spec.{field}")
        made = obj if obj["kind"] == "Pod" else store.create(merged({}, obj))
        for pod in _pods_of(made):
            if store.current(pod):
                raise ValueError(f"pod {pod['metadata']['name']} exists already")
            store.create(_checked(store, admit(_with_defaults(pod))))
    except KeyError as error:
        raise BadInput(f"{what} lacks {error}") from error
    except (Denied, ValueError, TypeError, AttributeError) as error:
        raise BadInput(f"{what} would be refused: {error}") from error


def as_the_webhook_would(pod: Json, caller: Caller, rules: Rules) -> Json:
    kind, namespace = KindName(kind="Pod"), pod["metadata"]["namespace"]
    request = AdmissionRequest(
        uid="", kind=kind, operation="CREATE", namespace=namespace, userInfo=caller, object=pod
    )
    for path, value in mutate(request, rules).edits:
        pod = _with(pod, path, value)
    return pod


def _with(obj: Json, path: tuple[str, ...], value: object) -> Json:
    return obj | {path[0]: _with(obj[path[0]], path[1:], value) if path[1:] else value}


def _pods_of(obj: Json) -> Iterator[Json]:
    kind, meta = obj["kind"], obj["metadata"]
    if kind == "Pod":
        yield merged({}, obj)
    elif kind in WORKLOADS:
        count = parse_job(obj).wanted if kind == "Job" else obj["spec"].get("replicas", 1)
        if count > MAX_PODS:
            raise ValueError(f"it makes {count:,} pods, and what-if takes {MAX_PODS:,}")
        owner = {"kind": kind, "name": meta["name"], "uid": meta["uid"], "controller": True}
        labels = {"job-name": meta["name"], "batch.kubernetes.io/job-name": meta["name"]}
        shared = {"namespace": meta["namespace"], "ownerReferences": [owner]}
        shared["labels"] = labels if kind == "Job" else {}
        for index in range(count):
            own = {"kind": "Pod", "metadata": shared | {"name": f"{meta['name']}-{index}"}}
            yield merged(obj["spec"]["template"], own)


def _with_defaults(pod: Json) -> Json:
    """Return the pod with each limit as its request, unless it has one.

    Quantities become text, since YAML makes numbers of some.
    """

    def complete(container: Json) -> Json:
        given = container.get("resources") or {}
        limits, requests = (
            {name: str(amount) for name, amount in (given.get(side) or {}).items()}
            for side in ("limits", "requests")
        )
        return container | {"resources": {"limits": limits, "requests": limits | requests}}

    parts = {"containers", "initContainers"} & pod["spec"].keys()
    return merged(pod, {"spec": {part: list(map(complete, pod["spec"][part])) for part in parts}})


def _checked(store: Store, pod: Json) -> Json:
    name = pod["spec"].get("priorityClassName")
    if name and (None, name) not in store.objects["PriorityClass"]:
        raise ValueError(f"there is no PriorityClass {name}")
    stamp = {"uid": "", "resourceVersion": "0", "creationTimestamp": "2000-01-01T00:00:00Z"}
    parse_pod(merged(pod, {"metadata": stamp}), pod["spec"].get("schedulerName", ""), 0)
    return pod
