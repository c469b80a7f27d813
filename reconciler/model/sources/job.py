"""A Job: all the pods that it runs at once."""

from collections.abc import Mapping

from reconciler.model.batch_job import BatchJob
from reconciler.model.sources import volcano
from reconciler.model.sources.base import MEMBERS, Demand, Mark, Marked, Owner, Ref, Role
from reconciler.model.wishes import NO_WISHES

KIND = "Job"


def is_batch_job(owner: Owner | None, labels: Mapping[str, str]) -> bool:
    """Whether a pod's owner is Kubernetes' Job, and not Volcano's kind of that name."""
    return owner is not None and owner.kind == KIND and volcano.JOB_NAME not in labels


def mark_of(pod: Marked) -> Mark | None:
    if (owner := pod.owner) is None or not is_batch_job(owner, pod.labels):
        return None
    # By UID, since a namesake's pods are another gang.
    return Mark(f"{owner.name}.job-{owner.uid[-6:]}", ref=Ref(KIND, pod.namespace, owner.uid))


def demand_of(job: BatchJob) -> Demand:
    role = Role(max(job.wanted, 0), runs=job.completions or 2**31, done=job.succeeded)
    return Demand({MEMBERS: role}, wishes=() if job.wishes is NO_WISHES else (job.wishes,))
