"""A pod, reduced to what scheduling reads."""

from collections.abc import Container, Mapping
from operator import itemgetter
from sys import intern
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from reconciler.model import keys
from reconciler.model.consent import Consent, read_consent
from reconciler.model.declaration import Declaration, read_declaration
from reconciler.model.dependencies import read_after
from reconciler.model.devices.needs import Asked, parse_asked
from reconciler.model.json import Json
from reconciler.model.limits import pod_excess
from reconciler.model.memo import remembered
from reconciler.model.meta import parse_time
from reconciler.model.pod_rules import HostPort
from reconciler.model.ray import ray_job_id
from reconciler.model.records import (
    Attempt,
    BoundAs,
    Preempting,
    Reserved,
    RunTime,
    StandsFor,
    read_record,
)
from reconciler.model.scale_up import PROTECTION
from reconciler.model.shape import Shape, Template, make_shape, shape_of, with_pod_rules
from reconciler.model.sources.base import Member, Owner
from reconciler.model.sources.catalog import kept_annotations
from reconciler.model.time_limit import LONGEST_SECONDS, read_time_limit
from reconciler.model.topology_requests import read_topology_requests
from reconciler.model.workloads.batch import TRACKING_FINALIZER

_MAX_ANNOTATION_BYTES = 256 * 1024
_RECORD_BYTES = 1024
HEAD_GROUPS = ("spark-driver", "headgroup")
_HEAD_LABELS = {("spark-role", "driver"), ("ray.io/node-type", "head")}
_TRUE = frozenset(("true", "True", "TRUE", "t", "T", "1"))
_NAME = itemgetter("name")
_BOOLEANS = {"true": True, "false": False}


class ClaimRef(NamedTuple):
    name: str
    ephemeral: bool  # made from the pod's own template, so the pod must own it


class Condition(NamedTuple):
    """A false PodScheduled condition."""

    reason: str
    message: str


class Work(Struct, eq=False, gc=False):
    """What only the pods that name this scheduler have."""

    app_id: str | None
    queue: str | None
    user_info: str
    conflict: str | None  # ids or queues that disagree
    group: str | None
    declaration: Declaration | None
    stands_for: StandsFor | None  # set on every placeholder, YuniKorn's too
    gates: tuple[str, ...]
    unsupported: str | None
    pull_secrets: tuple[str, ...]
    condition: Condition | None
    recorded_queue: str | None
    attempt: Attempt | None
    reserved: Reserved | None
    preempting: Preempting | None
    may_preempt: bool
    preemptible: bool | None  # None leaves it to the PriorityClass
    gang_style: str | None
    bound_at: float | None
    time_limit: int | None  # its annotation's or, once it is bound, a tighter one on record
    bad_time_limit: str | None
    expected_seconds: int | None  # on record since it was bound
    opportunistic: bool
    borrowed: bool  # as such, it has taken reserved capacity
    annotations: Mapping[str, str]  # only those that sources of gangs read
    member: Member | None = None  # if set, `app_id` and `group` follow from it
    unheeded: tuple[str, ...] = ()  # warnings of labels and annotations that make no gang
    held: bool = False  # its owner has asked for its job to wait
    finished: float | None = None  # when its last container ended, once its phase is final
    service_account: str = "default"  # that it runs as
    relabelled: bool = False  # it names another application, group or queue than it was bound in
    bound_as: BoundAs | None = None  # on record since then
    recorded_limit: int | None = None  # the time limit with which it was bound
    spent: int = 0  # of that limit, before it was bound
    ends_at: str | None = None  # its annotation, as we last wrote it
    expired: bool = False  # its kubelet has stopped it at its activeDeadlineSeconds
    extend: str | None = None
    after: tuple[str, ...] = ()
    tracked: bool = False  # its Job's controller will count how it ends
    untracked: bool = False  # it would, had we not removed its finalizer
    consent: Consent | None = None  # to being moved. None leaves it to its queue.
    instructs_autoscalers: bool = False  # an annotation says whether they may evict it


class Pod(Struct, eq=False, gc=False):
    """One version of a pod. It is replaced, never changed.

    The cycle collector skips it (see garbage.py), so nothing that it refers to may lead back to it.
    """

    uid: str
    namespace: str
    name: str
    version: int
    created: float
    seen: float  # when this process first saw the pod
    sequence: int  # its resourceVersion then, which orders pods made in the same second
    labels: Mapping[str, str]
    owner: Owner | None
    shape: Shape
    claims: tuple[ClaimRef, ...]
    priority: int
    priority_class: str
    deadline: int | None  # activeDeadlineSeconds
    grace: int
    restarts_always: bool
    node: str | None
    nominated: str | None
    started: float | None
    ready: bool
    disrupted: bool  # it is being evicted
    phase: str
    terminal: bool
    deleting: bool
    live: bool  # neither of those
    pending: bool  # live, and not bound
    is_placeholder: bool
    gone_by: float | None  # when its grace period ends
    work: Work | None
    devices: Asked | None = None
    mirror: bool = False  # it says that it is a kubelet's mirror of a static pod
    # The cache's verdicts. The cluster bears out that it is a DaemonSet's pod or a static pod:
    resident: bool = False
    permanent: bool = False  # and its namespace is trusted, so it ends only with its node

    @property
    def has_deadline(self) -> bool:
        return self.deadline is not None

    @property
    def own_limit(self) -> int | None:
        """Return the seconds for which it has asked to run at most."""
        asked = self.work.time_limit if self.work else None
        return min(asked, self.deadline) if asked and self.deadline else asked or self.deadline

    @property
    def has_gang_metadata(self) -> bool:
        """Return whether the pod's annotations ask for a gang.

        A topology does, where an id or an owner says which pods are to share it.
        """
        work = self.ours
        if work.group or work.declaration:
            return True
        return bool(
            work.annotations
            and (work.app_id or self.owner)
            and read_topology_requests(work.annotations).requests
        )

    @property
    def is_head(self) -> bool:
        """Return whether it is a driver or the like, which ends only after its followers."""
        group = self.work.group if self.work else None
        return group in HEAD_GROUPS or not _HEAD_LABELS.isdisjoint(self.labels.items())

    def depends_on(self, parent: "Pod") -> bool:
        """Return whether the parent is known, and not just assumed, to wait for this pod."""
        return parent.is_head or (self.owner is not None and self.owner.uid == parent.uid)

    @property
    def waiting_since(self) -> float:
        """Return when it began to wait.

        Our first sight of it can be closer than creationTimestamp, which is cut to whole seconds.
        """
        return min(self.seen, self.created + 1)

    @property
    def age_order(self) -> tuple[float, int]:
        return self.created, self.sequence

    if TYPE_CHECKING:

        @property
        def ours(self) -> Work:
            """Return `work`, of a pod that is known to name this scheduler."""

    @property
    def daemon_node(self) -> str | None:
        """Return the node on which a DaemonSet's pod goes ahead of all other work."""
        return self.shape.node_rules.only_node if self.permanent else None


if not TYPE_CHECKING:
    Pod.ours = Pod.work  # the same slot: a property's calls would be a twentieth of a gang's sync

Occupant = Pod | Template


def with_claims(occupant: Occupant) -> Pod | None:
    """Return the occupant if it is a pod with volume or device claims."""
    if isinstance(occupant, Pod) and (occupant.claims or occupant.shape.devices):
        return occupant
    return None


def with_volumes(occupant: Occupant) -> Pod | None:
    return occupant if isinstance(occupant, Pod) and occupant.claims else None


def parse_pod(
    obj: Json,
    scheduler_name: str,
    now: float,
    earlier: Pod | None = None,
    other_names: Container[str] = (),
) -> Pod:
    meta, spec, status = obj["metadata"], obj["spec"], obj.get("status", {})
    labels: Mapping[str, str] = _shared_labels(tuple(meta.get("labels", {}).items()))
    node = spec.get("nodeName")
    # Sizes in the status are a kubelet's to report, and a waiting pod has none.
    shape = shape_of(spec, status if node else {}, labels)
    named = spec.get("schedulerName")
    is_ours = named == scheduler_name or named in other_names
    work = _work(meta, spec, status, shape) if is_ours else None
    if work and work.stands_for and work.stands_for.size:
        labels = work.stands_for.labels
        ports = tuple(HostPort(*port) for port in work.stands_for.host_ports)
        shape = make_shape(
            shape.requests,
            shape.limits,
            with_pod_rules(shape.placement, work.stands_for.rules),
            ports,
        )
    version = int(meta["resourceVersion"])
    phase = intern(status.get("phase", "Pending"))
    if phase == "Succeeded" and _was_cut_short(meta, status, earlier):
        phase = "Failed"
    terminal, deleting = phase in ("Succeeded", "Failed"), "deletionTimestamp" in meta
    return Pod(
        uid=earlier.uid if earlier else meta["uid"],
        namespace=intern(meta["namespace"]),
        name=meta["name"],
        version=version,
        created=parse_time(meta["creationTimestamp"]),
        seen=earlier.seen if earlier else now,
        sequence=earlier.sequence if earlier else version,
        labels=labels,
        owner=_controller(meta),
        shape=shape,
        claims=_claims(meta["name"], spec),
        priority=spec.get("priority", 0),
        priority_class=intern(spec.get("priorityClassName", "")),
        deadline=spec.get("activeDeadlineSeconds"),
        grace=spec.get("terminationGracePeriodSeconds", 30),
        restarts_always=spec.get("restartPolicy", "Always") == "Always",
        node=intern(node) if node else None,
        nominated=status.get("nominatedNodeName"),
        started=parse_time(status["startTime"]) if status.get("startTime") else None,
        ready=phase == "Running" and _is_true(status, "Ready"),
        disrupted=deleting and _is_true(status, "DisruptionTarget"),
        phase=phase,
        terminal=terminal,
        deleting=deleting,
        live=not (terminal or deleting),
        pending=not (node or terminal or deleting),
        is_placeholder=work is not None and work.stands_for is not None,
        gone_by=_gone_by(meta) if deleting else None,
        work=work,
        devices=parse_asked(
            meta["namespace"], spec, status, shape.requests if is_ours and not node else ()
        ),
        mirror=keys.MIRROR in meta.get("annotations", ()),
    )


def _was_cut_short(meta: Json, status: Json, earlier: Pod | None) -> bool:
    """Return whether a pod that succeeded had been evicted, deleted or untracked first.

    Training code may save a checkpoint when it is told to stop, and exit with 0. A Job does not
    count an untracked pod, and makes another.
    """
    if earlier is not None and (earlier.deleting or earlier.terminal):
        return earlier.phase != "Succeeded"
    if meta.get("annotations", {}).get(keys.UNTRACKED) == meta["uid"]:
        return True
    return "deletionTimestamp" in meta and _is_true(status, "DisruptionTarget")


def _gone_by(meta: Json) -> float:
    """Return when a deleted pod's grace period ends.

    The API server's sum overflows for a grace period of centuries, and may lie in the past.
    """
    created, grace = parse_time(meta["creationTimestamp"]), meta.get("deletionGracePeriodSeconds")
    if grace and grace > LONGEST_SECONDS:
        return created + LONGEST_SECONDS
    return parse_time(meta["deletionTimestamp"])


@remembered(4096)
def _shared_labels(pairs: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {intern(key): intern(value) for key, value in pairs}


_shared_owner = remembered(4096)(Owner)


def _controller(meta: Json) -> Owner | None:
    for reference in meta.get("ownerReferences", ()):
        if reference.get("controller"):
            return _shared_owner(reference["kind"], reference["name"], reference["uid"])
    return None


def _claims(pod_name: str, spec: Json) -> tuple[ClaimRef, ...]:
    claims = []
    for volume in spec.get("volumes", ()):
        if "persistentVolumeClaim" in volume:
            claims.append(ClaimRef(volume["persistentVolumeClaim"]["claimName"], False))
        elif "ephemeral" in volume:
            claims.append(ClaimRef(f"{pod_name}-{volume['name']}", True))
    return tuple(dict.fromkeys(claims)) if claims else ()


def _work(meta: Json, spec: Json, status: Json, shape: Shape) -> Work:
    labels, annotations = meta.get("labels", {}), meta.get("annotations", {})
    ids = (labels.get(keys.APP_ID), annotations.get(keys.APP_ID), labels.get("applicationId"))
    queues = (labels.get(keys.QUEUE), annotations.get(keys.QUEUE), labels.get("queue"))
    stands_for = None
    if annotations.get(keys.YUNIKORN_PLACEHOLDER) in _TRUE:
        stands_for = read_record(StandsFor, annotations.get(keys.STANDS_FOR)) or StandsFor()
    # A manifest copied from an earlier pod brings that pod's records along.
    genuine = stands_for is not None or annotations.get(keys.RECORDED_FOR) == meta["uid"]
    records = annotations if genuine else {}
    bound, secrets = bool(spec.get("nodeName")), spec.get("imagePullSecrets")
    recorded_user = records.get(keys.RECORDED_USER) if bound or stands_for else None
    user_info = recorded_user or annotations.get(keys.USER_INFO, "")
    limit, bad_limit = read_time_limit(annotations.get(keys.TIME_LIMIT))
    run_time = read_record(RunTime, records.get(keys.RUN_TIME)) if bound else None
    if run_time is not None and run_time.limit:
        limit = min(limit or run_time.limit, run_time.limit)
    borrowed = bool(run_time and run_time.borrowed)
    return Work(
        app_id=next(filter(None, ids), None)
        or labels.get("spark-app-selector")
        or (ray_job_id(labels, annotations) if keys.TASK_GROUPS in annotations else None),
        queue=next(filter(None, queues), None),
        user_info=intern(user_info),
        conflict=_conflict("application ids", ids) or _conflict("queues", queues),
        group=annotations.get(keys.TASK_GROUP_NAME, "").strip() or None,
        declaration=read_declaration(annotations),
        stands_for=stands_for,
        gates=tuple(map(_NAME, spec.get("schedulingGates", ()))),
        unsupported=None if bound else _unsupported(meta, spec, shape),
        pull_secrets=tuple(s["name"] for s in secrets if s.get("name")) if secrets else (),
        condition=None if bound else _condition(status),
        recorded_queue=records.get(keys.RECORDED_QUEUE) if bound else None,
        attempt=read_record(Attempt, records.get(keys.ATTEMPT)),
        reserved=read_record(Reserved, records.get(keys.RESERVATION)),
        preempting=read_record(Preempting, records.get(keys.PREEMPTION)),
        may_preempt=spec.get("preemptionPolicy") != "Never",
        preemptible=_BOOLEANS.get(annotations.get(keys.ALLOW_PREEMPTION, "")),
        gang_style=annotations.get(keys.GANG_STYLE),
        bound_at=_bound_at(meta, status) if bound else None,
        time_limit=limit,
        bad_time_limit=bad_limit,
        expected_seconds=run_time.expected if run_time else None,
        borrowed=borrowed,
        annotations=kept_annotations(annotations, spec),
        opportunistic=borrowed or annotations.get(keys.OPPORTUNISTIC) in _TRUE,
        held=annotations.get(keys.HOLD) in _TRUE,
        finished=_finished(status) if status.get("phase") in ("Succeeded", "Failed") else None,
        service_account=intern(spec.get("serviceAccountName") or "default"),
        recorded_limit=run_time.limit if run_time else None,
        bound_as=read_record(BoundAs, records.get(keys.BOUND_AS)) if bound else None,
        spent=run_time.spent if run_time else 0,
        ends_at=annotations.get(keys.ENDS_AT),
        expired=status.get("reason") == "DeadlineExceeded",
        extend=annotations.get(keys.EXTEND),
        after=read_after(annotations[keys.AFTER]) if keys.AFTER in annotations else (),
        tracked=TRACKING_FINALIZER in meta.get("finalizers", ()),
        untracked=annotations.get(keys.UNTRACKED) == meta["uid"],
        consent=read_consent(annotations.get(keys.MOVABLE)),
        instructs_autoscalers=not annotations.keys().isdisjoint(PROTECTION),
    )


def _is_true(status: Json, kind: str) -> bool:
    return any(c["type"] == kind and c["status"] == "True" for c in status.get("conditions", ()))


@remembered(1024)
def _conflict(what: str, values: tuple[str | None, ...]) -> str | None:
    distinct = list(dict.fromkeys(filter(None, values)))
    if len(distinct) < 2:
        return None
    return f"The pod names several {what} ({', '.join(distinct)}); {distinct[0]} is used"


def _unsupported(meta: Json, spec: Json, shape: Shape) -> str | None:
    if excess := pod_excess(meta, spec) or shape.excess:
        return excess
    annotations = meta.get("annotations", {})
    # A Binding is not checked against that limit, and the kubelet's next update then is.
    size = len("".join([*annotations, *annotations.values()]).encode())
    if size + len(annotations.get(keys.USER_INFO, "")) > _MAX_ANNOTATION_BYTES - _RECORD_BYTES:
        return f"{size} bytes of annotations (it adds its own, and the limit is 256 KiB)"
    for entry in spec.get("resourceClaims", ()):
        if not (entry.get("resourceClaimName") or entry.get("resourceClaimTemplateName")):
            return f"the resource claim {entry['name']}, which names no claim and no template"
    if spec.get("workloadRef"):
        return f"spec.workloadRef, a Workload reference (declare the gang with {keys.GANG})"
    return None


def _bound_at(meta: Json, status: Json) -> float:
    for each in status.get("conditions", ()):
        if each["type"] == "PodScheduled" and each.get("lastTransitionTime"):
            return parse_time(each["lastTransitionTime"])
    return parse_time(meta["creationTimestamp"])


def _finished(status: Json) -> float | None:
    states = (each.get("state", {}) for each in status.get("containerStatuses", ()))
    times = (each.get("terminated", {}).get("finishedAt") for each in states)
    return max(map(parse_time, filter(None, times)), default=None)


def _condition(status: Json) -> Condition | None:
    for each in status.get("conditions", ()):
        if each["type"] == "PodScheduled" and each["status"] == "False":
            return Condition(intern(each.get("reason", "")), intern(each.get("message", "")))
    return None
