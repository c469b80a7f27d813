"""What a pod's word is worth.

Whatever a tenant can write is a request. A pod that says it is a DaemonSet's or a static pod is
believed as far as other objects bear it out, and a bound pod stays what it was when it was charged.

This is the most that a tenant gains by each field:

- A queue's name: that queue, if its ACL admits the user.
- An application id or task group: membership among the same user's pods in that namespace.
- A running pod as owner: a way past the reservations that wait for that pod, in the same queue.
- Any other owner, or an operator's labels: a part in that job, with its age and its clock.
- Priority: a place in line, up to a fence. It keeps nothing that is borrowed.
- A time limit: up to the queue's maximum. Raising it forfeits reserved capacity that it was lent.
- A grace period, or a disruption budget: a bounded delay of a reclaim.
- A finalizer: nothing, since a pod's capacity is free once its containers have stopped.
- `user.info`, our records and the pod's status: nothing, since admission guards them.

Nodes, classes, volumes, ResourceSlices and our ConfigMaps are the operator's, and are believed.
"""

from typing import NamedTuple

from msgspec import structs

from reconciler.model.config.user import UserInfoError, parse_user_info
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.requests import effective_limits, effective_requests
from reconciler.model.resources import Resources, largest
from reconciler.model.selectors import Selector, matches, parse_label_selector

# What controllers call themselves when they have no service accounts of their own.
CONTROLLER_MANAGER = "system:kube-controller-manager"
_SERVICE_ACCOUNT = "system:serviceaccount:"


class DaemonSet(NamedTuple):
    namespace: str
    selector: Selector
    requests: Resources  # of its template
    pods_per_node: int

    def could_have_made(self, pod: Pod) -> bool:
        """Return whether the pod fits this DaemonSet's selector and template.

        Admission may add a sidecar or default requests to its pods, but no accelerators.
        """
        asked = (pod.shape.bare or pod.shape).requests
        return (
            pod.namespace == self.namespace
            and matches(self.selector, pod.labels)
            and all(asked[name] <= self.requests.get(name, 0) for name in asked if "/" in name)
        )


def parse_daemon_set(obj: Json) -> DaemonSet:
    spec = obj["spec"]
    template = spec["template"]["spec"]
    surge = spec.get("updateStrategy", {}).get("rollingUpdate", {}).get("maxSurge", 0)
    return DaemonSet(
        obj["metadata"]["namespace"],
        parse_label_selector(spec["selector"]),
        # A template's requests do not default to its limits, as a pod's do.
        largest([effective_requests(template, {}), effective_limits(template)]),
        1 if surge in (0, "0%") else 2,
    )


def says_it_is_resident(pod: Pod) -> bool:
    """Return whether the pod says that it is a DaemonSet's, or a static pod."""
    return pod.owner is not None and pod.owner.kind in ("DaemonSet", "Node")


def is_static(pod: Pod) -> bool:
    """Return whether the pod looks like a kubelet's mirror of a static pod."""
    return pod.mirror and pod.owner is not None and pod.owner[:2] == ("Node", pod.node)


def as_charged(pod: Pod, earlier: Pod | None) -> Pod:
    """Return a new version of a pod, less any change to whom it is charged or since when."""
    if earlier is None and pod.work and (on_record := pod.work.bound_as):
        is_same = (pod.work.app_id, pod.work.group) == (on_record.app, on_record.group)
        member = pod.work.member if is_same else None
        place = {"app_id": on_record.app, "group": on_record.group, "member": member}
        return structs.replace(pod, work=structs.replace(pod.work, **place, relabelled=True))
    if earlier is None or earlier.node is None or earlier.work is None:
        return pod
    work, was = pod.ours, earlier.work
    # We record the queue and user of a pod that something else has bound.
    payer = work if work.recorded_queue and not was.recorded_queue else was
    limits = work.time_limit, was.time_limit
    fixed = structs.replace(
        work,
        app_id=was.app_id,
        group=was.group,
        member=was.member,
        queue=was.queue,
        user_info=payer.user_info,
        recorded_queue=payer.recorded_queue,
        stands_for=was.stands_for,
        bound_at=was.bound_at,
        time_limit=min(filter(None, limits), default=None),
        recorded_limit=was.recorded_limit or work.recorded_limit,
        spent=was.spent,
        relabelled=(work.app_id, work.group, work.queue) != (was.app_id, was.group, was.queue),
    )
    return structs.replace(
        pod,
        work=fixed,
        started=earlier.started or pod.started,
        is_placeholder=earlier.is_placeholder,
    )


def as_its_creators(pod: Pod, creator: str) -> Pod:
    """Return the pod as the work of its workload's creator, if an operator made it for them."""
    work = pod.ours
    if work.recorded_queue or (work.user_info and not _is_an_operators(pod)):
        return pod
    return structs.replace(pod, work=structs.replace(work, user_info=creator))


def _is_an_operators(pod: Pod) -> bool:
    try:
        return is_made_for_others(pod, parse_user_info(pod.ours.user_info).name, runs_as=())
    except UserInfoError:
        return False


def service_account_user(namespace: str, name: str) -> str:
    return f"{_SERVICE_ACCOUNT}{namespace}:{name}"


def is_made_for_others(pod: Pod, creator: str, runs_as: tuple[str, ...]) -> bool:
    """Return whether a program made the pod for an application that runs as those accounts.

    That is one of those pods, as a Spark driver makes executors, or an operator from outside the
    namespace. Anyone else who names an application's id is a colleague, and pays for themselves.
    """
    if not creator.startswith(_SERVICE_ACCOUNT):
        return creator == CONTROLLER_MANAGER
    namespace, _, name = creator.removeprefix(_SERVICE_ACCOUNT).partition(":")
    return name in runs_as if namespace == pod.namespace else pod.owner is not None
