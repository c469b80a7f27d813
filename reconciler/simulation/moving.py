"""Giving a trace's jobs what a move needs: a workload that would make their pods again."""

from reconciler.model import keys
from reconciler.model.config.tree import Partition
from reconciler.model.consent import read_consent
from reconciler.model.json import Json
from reconciler.simulation.jobs import Job
from reconciler.simulation.store import Store

DEFAULT_MOVE_COST = 300.0  # seconds of work


def has_movable_queues(partition: Partition) -> bool:
    return any(
        spec.properties.moves or (spec.template is not None and spec.template.properties.moves)
        for spec in partition.queues.values()
    )


def may_be_moved(job: Job, *, by_its_queue: bool) -> bool:
    said = read_consent((job.annotations or {}).get(keys.MOVABLE))
    return job.comes_back and (said.is_given if said else by_its_queue)


def create_owner(store: Store, name: str, pods: list[Json]) -> Json:
    """Create and return the Job of these pods. Nothing acts on it."""
    meta = {key: value for key, value in pods[0]["metadata"].items() if key != "name"}
    template = {"metadata": meta, "spec": pods[0]["spec"]}
    home = {"namespace": meta["namespace"]} if "namespace" in meta else {}
    spec = {"parallelism": len(pods), "completions": len(pods), "template": template}
    return store.create(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, **home}, "spec": spec}
    )


def owned_by(owner: Json, pod: Json) -> Json:
    reference = {key: owner["metadata"][key] for key in ("name", "uid")}
    references = [reference | {"kind": "Job", "controller": True}]
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": references}}
