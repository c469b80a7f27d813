"""A Job: all the pods that it runs at once."""

from reconciler.model.job import Job
from reconciler.model.sources.base import MEMBERS, Demand, Mark, Marked, Ref, Role
from reconciler.model.wishes import NO_WISHES

KIND = "Job"


def mark_of(pod: Marked) -> Mark | None:
    if (owner := pod.owner) is None or owner.kind != KIND:
        return None
    # By UID, since a namesake's pods are another gang.
    return Mark(f"{owner.name}.job-{owner.uid[-6:]}", ref=Ref(KIND, pod.namespace, owner.uid))


def demand_of(job: Job) -> Demand:
    role = Role(max(job.wanted, 0), runs=job.completions or 2**31, done=job.succeeded)
    return Demand({MEMBERS: role}, wishes=() if job.wishes is NO_WISHES else (job.wishes,))
