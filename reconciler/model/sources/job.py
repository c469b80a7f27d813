"""A Job: all the pods that it runs at once."""

from collections.abc import Mapping

from reconciler.model.batch_job import BatchJob
from reconciler.model.sources import volcano
from reconciler.model.sources.base import MEMBERS, GangDemand, Membership, Owner, PodMeta, Ref, Role
from reconciler.model.topology_requests import NO_TOPOLOGY_REQUESTS

KIND = "Job"


def is_batch_job(owner: Owner | None, labels: Mapping[str, str]) -> bool:
    """Return whether a pod's owner is Kubernetes' Job, and not Volcano's kind of that name."""
    return owner is not None and owner.kind == KIND and volcano.JOB_NAME not in labels


def membership_of(pod: PodMeta) -> Membership | None:
    if (owner := pod.owner) is None or not is_batch_job(owner, pod.labels):
        return None
    # By UID, since a namesake's pods are another gang.
    return Membership(f"{owner.name}.job-{owner.uid[-6:]}", ref=Ref(KIND, pod.namespace, owner.uid))


def demand_of(job: BatchJob) -> GangDemand:
    role = Role(max(job.wanted, 0), runs=job.completions or 2**31, done=job.succeeded)
    return GangDemand(
        {MEMBERS: role},
        topology_requests=()
        if job.topology_requests is NO_TOPOLOGY_REQUESTS
        else (job.topology_requests,),
    )
