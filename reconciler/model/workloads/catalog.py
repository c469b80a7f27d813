"""All the adapters, and the reading of an object that is common to them."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from sys import intern

from reconciler.model import keys
from reconciler.model.dependencies import read_after
from reconciler.model.json import Json
from reconciler.model.memo import remembered, shared_copies
from reconciler.model.meta import parse_time
from reconciler.model.records import Suspension, read_record
from reconciler.model.sources.base import Owner
from reconciler.model.time_limit import read_time_limit
from reconciler.model.workloads import batch, kubeflow, ray, services, spark, volcano
from reconciler.model.workloads.base import Adapter, Status, Workload

JOB = batch.BatchJobAdapter()
ADAPTERS: dict[str, Adapter] = {
    each.kind: each
    for each in (
        JOB,
        batch.JobSet(),
        batch.TrainJob(),
        services.Deployment(),
        services.StatefulSet(),
        services.LeaderWorkerSet(),
        *kubeflow.ADAPTERS,
        ray.RayCluster(),
        ray.RayJob(),
        spark.SparkApplication(),
        volcano.VolcanoJob(),
    )
}
BY_TITLE = {each.title: each for each in ADAPTERS.values()}
_KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
_NAMING_FIELDS = ("schedulerName", "batchScheduler")
_MOST_PARTS = 4096  # of a spec that are looked through for its templates
_MALFORMED = KeyError, TypeError, AttributeError, ValueError  # a CRD's schema may check nothing
_shared_status = shared_copies(Status)


def read_workload(adapter: Adapter, obj: Json) -> Workload:
    meta, spec = obj["metadata"], obj.get("spec") or {}
    annotations = meta.get("annotations") or {}
    status, facts, named = Status(), {}, None
    with suppress(*_MALFORMED):
        written = obj.get("status") or {}
        status, facts = adapter.status(obj, spec, written), adapter.facts(spec, written)
    with suppress(*_MALFORMED):
        named = adapter.queue(spec)
    parts = list(islice(parts_of(spec), _MOST_PARTS))
    first: Json = next((part["metadata"] for part in parts if _is_template(part)), {})
    template_keys = {**_texts(first.get("annotations")), **_texts(first.get("labels"))}
    limit, bad_limit = read_time_limit(annotations.get(keys.TIME_LIMIT))
    queue = template_keys.get(keys.QUEUE) or template_keys.get("queue") or named
    owners = (each for each in meta.get("ownerReferences") or () if each.get("controller"))
    return Workload(
        adapter=adapter,
        api_version=intern(obj.get("apiVersion", "batch/v1")),
        namespace=intern(meta["namespace"]),
        name=intern(meta["name"]),
        uid=intern(meta["uid"]),
        version=meta["resourceVersion"],
        generation=meta.get("generation", 0),
        created=parse_time(meta["creationTimestamp"]),
        owner=next((Owner(each["kind"], each["name"], each["uid"]) for each in owners), None),
        deleting="deletionTimestamp" in meta,
        status=_shared_status(status),
        facts=facts,
        schedulers=_shared(schedulers_in(parts)),
        queue=intern(queue) if isinstance(queue, str) else None,
        template_user=intern(template_keys.get(keys.USER_INFO, "")),
        creator=annotations.get(keys.CREATOR, ""),
        time_limit=limit,
        bad_time_limit=bad_limit,
        template_time_limit=read_time_limit(template_keys.get(keys.TIME_LIMIT))[0],
        after=read_after(annotations.get(keys.AFTER)),
        suspension=read_record(Suspension, annotations.get(keys.SUSPENSION)),
        under_kueue=_KUEUE_QUEUE in (meta.get("labels") or ()),
    )


def _shared(names: frozenset[str]) -> frozenset[str]:
    """Return one copy for the many workloads that name one scheduler."""
    return _only(*names) if len(names) == 1 else names


@remembered(64)
def _only(name: str) -> frozenset[str]:
    return frozenset((name,))


def parts_of(spec: object) -> Iterator[Json]:
    """Yield a spec and the objects in it, the outer ones first, down to its pods' specs."""
    level = [spec]
    while level:
        inner: list[object] = []
        for part in level:
            if isinstance(part, dict):
                yield part
                inner += () if "containers" in part else part.values()
            elif isinstance(part, list):
                inner += part
        level = inner


def schedulers_in(parts: list[Json]) -> frozenset[str]:
    named = (part.get(field) for part in parts for field in _NAMING_FIELDS)
    return frozenset(name for name in named if isinstance(name, str))


def _is_template(part: Json) -> bool:
    spec, meta = part.get("spec"), part.get("metadata")
    return isinstance(spec, dict) and "containers" in spec and isinstance(meta, dict)


def _texts(given: object) -> dict[str, str]:
    pairs = given.items() if isinstance(given, dict) else ()
    return {key: value for key, value in pairs if isinstance(value, str)}
