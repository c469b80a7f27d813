"""What a source is made of: a reader of pods' labels and annotations, and perhaps of an object."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from reconciler.model import keys
from reconciler.model.config.findings import quote
from reconciler.model.declaration import TaskGroup, task_group_like
from reconciler.model.json import Json
from reconciler.model.resources import Resources, parse_resources
from reconciler.model.sources.exclusive import Exclusive
from reconciler.model.topology_requests import KEYS as TOPOLOGY_KEYS
from reconciler.model.topology_requests import TopologyRequests

MEMBERS = "members"  # the role of pods that have no other
_QUOTA_ENTRIES = ("count/", "requests.", "limits.")


class Owner(NamedTuple):
    kind: str
    name: str
    uid: str


class PodMeta(NamedTuple):
    """What sources may read of a pod."""

    namespace: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    owner: Owner | None

    def says(self, key: str) -> str | None:
        return (self.annotations.get(key) or self.labels.get(key) or "").strip() or None

    @classmethod
    def by(cls, meta: Json) -> "PodMeta":
        """Return the labels and annotations in an object's or a template's metadata."""
        return cls("", meta.get("labels") or {}, meta.get("annotations") or {}, None)

    @property
    def deployment(self) -> str | None:
        """Return the name of the Deployment that the pod is a replica of."""
        revision = self.labels.get("pod-template-hash")
        if revision and self.owner and self.owner.kind == "ReplicaSet":
            return self.owner.name.removesuffix(f"-{revision}")
        return None


class Ref(NamedTuple):
    """An object in the pod's own namespace. A kind is named with its API group."""

    kind: str
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class Role:
    count: int
    later: bool = False  # its pods may not be made until others run
    like: TaskGroup | None = field(default=None, compare=False)  # if so, what they will ask for
    runs: int | None = None  # how many of them succeed in all, if that is more than `count`
    done: int = 0  # those that have succeeded, and that `count` has left out already
    stage: int = 0  # the stages of a workload run in turn, each as a gang of its own
    gang_annotation: str | None = None  # on its template
    least: int = 0  # how many go before all others towards a minimum, as a master does
    early: int = 0  # how many of a `later` role are made at once all the same
    exclusive: Exclusive | None = None  # its pods are to have a domain to themselves


@dataclass(frozen=True, slots=True)
class GangDemand:
    """What has to start together."""

    roles: Mapping[str, Role] = field(default_factory=dict)  # all the pods of a workload
    quorum: int | None = None  # None is all of them
    minimums: Mapping[str, int] = field(default_factory=dict)  # by role, within the quorum
    pooled: bool = False  # those roles share the task group MEMBERS, and are not one each
    resources: Resources = field(default_factory=dict)  # capacity for these at least, in all
    is_gang: bool = True
    queue: str | None = None
    priority: int | str | None = None  # or the name of a PriorityClass
    fault: str | None = None
    warnings: tuple[str, ...] = ()
    topology_requests: tuple[TopologyRequests, ...] = ()  # for its topology
    indivisible: bool = False  # its pods are preempted all together or not at all
    preempts: bool = True
    annotations: Mapping[str, str] = field(default_factory=dict)  # for pods that lack their own
    parent: Ref | None = None  # the workload that this object was made for
    child: Ref | None = None  # the workload whose gang this one's own pods join


class Subgroups(NamedTuple):
    """The workers of a LeaderWorkerSet's group, cut into parts that have a domain each."""

    leader: str
    size: int
    topology: str


class Membership(NamedTuple):
    """What a pod says of its gang."""

    gang: str  # becomes its application's id
    role: str = MEMBERS
    ref: Ref | None = None  # the object that says the rest
    minimum: int | None = None
    fault: str | None = None
    warnings: tuple[str, ...] = ()
    other_ref: Ref | None = None  # where the object is, if it is not at `ref`
    part: str | None = None  # its Job or subgroup, where those are roles of their own
    subgroups: Subgroups | None = None
    automatic: bool = False  # nobody chose this group: it stands for the pod's owner
    expected: bool = False  # and the pod does not name it yet


class Member(NamedTuple):
    """A pod's place in a gang, once all its labels and annotations are weighed."""

    group: Membership | None  # of a pod group
    workload: Membership | None
    minimum: int | None = None
    opted_in: bool = False  # by its own annotation, so the workload's other pods take no part
    fault: str | None = None
    role: str = MEMBERS  # under which it counts towards the gang's minimums
    indivisible: bool = False


class PodGroupCounts(NamedTuple):
    """How a pod group's pods are doing."""

    pending: int
    bound: int  # and not ended
    running: int
    succeeded: int
    failed: int
    why: str | None  # they wait, if that is worth a warning


@dataclass(frozen=True, slots=True)
class Stored:
    """The object that a `Ref` leads to."""

    api_version: str
    uid: str
    version: str
    generation: int
    demand: GangDemand
    status: Json  # kept only where we write it


@dataclass(frozen=True, slots=True)
class SourceKind:
    """A kind of object that a cluster may or may not serve."""

    kind: str  # with its API group
    plural: str
    versions: tuple[str, ...]  # that we can read, the best first
    # Is given the spec, with `metadata` and `status` in it. Raises ValueError with the cause.
    read: Callable[[Json], GangDemand]
    status: Callable[[Stored, PodGroupCounts, str], Json] | None = None  # is also given the time
    status_subresource: str | None = "status"
    scheduler: str | None = None  # whoever serves this name writes to groups that have no pods

    @property
    def group(self) -> str:
        return self.kind.partition(".")[2]


def whole_number(value: Any, name: str, default: int = 0) -> int:
    if value is None:
        return default
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise ValueError(f"{name} is {value!r:.40}, and must be a whole number of 0 or more")
    return value


def counted(membership: Membership, key: str, text: str | None) -> Membership:
    """Return the membership with the count that a label or annotation gives, or its fault."""
    if text and text.isascii() and text.isdigit() and len(text) < 19 and int(text):
        return membership._replace(minimum=int(text))
    given = "missing" if text is None else quote(text)
    return membership._replace(fault=f"{key} is {given}, and must be a whole number above 0")


def group_reference(pod: PodMeta, name: str, kind: str, suffix: str) -> Membership:
    namespace, _, name = name.rpartition("/")
    if namespace not in ("", pod.namespace):
        fault = f"it names a group in namespace {quote(namespace)}; a gang stays within 1 namespace"
        return Membership(f"{name}.elsewhere", fault=fault)
    return Membership(f"{name}.{suffix}", ref=Ref(kind, pod.namespace, name))


def min_resources(spec: Json) -> Resources:
    """Return `minResources`, without the entries that Volcano adds for ResourceQuotas."""
    listed = {
        name: str(amount)
        for name, amount in (spec.get("minResources") or {}).items()
        if name in ("cpu", "memory", "ephemeral-storage")
        or name.startswith("hugepages-")
        or ("/" in name and not name.startswith(_QUOTA_ENTRIES))
    }
    amounts = parse_resources(listed)
    if negative := [name for name, amount in amounts.items() if amount < 0]:
        raise ValueError(f"minResources.{negative[0]} is below 0")
    return {name: amount for name, amount in amounts.items() if amount}


def role_of(template: Json | None, count: int, *, later: bool = False, **fields: Any) -> Role:
    meta, spec = ((template or {}).get(part) or {} for part in ("metadata", "spec"))
    labels = meta.get("labels") or {}
    said = PodMeta.by(meta).says(keys.GANG)
    like = task_group_like(spec, labels) if later and spec.get("containers") else None
    if like and (annotations := meta.get("annotations")):
        like = replace(
            like, annotations={k: v for k, v in annotations.items() if k in TOPOLOGY_KEYS}
        )
    return Role(count, later, like, gang_annotation=said and said.lower(), **fields)


def part_name(role: str, part: int | str) -> str:
    """Return the role's name for one Job or subgroup of `role`. The first keeps the plain name."""
    return role if str(part) == "0" else f"{role}.{part}"


def parent_of(spec: Json, kind: str) -> Ref | None:
    """Return the object's owner of that kind, which is named with its API group."""
    meta = spec["metadata"]
    owners = (each for each in meta.get("ownerReferences") or () if each.get("controller"))
    names = (each["name"] for each in owners if each["kind"] == kind.partition(".")[0])
    return next((Ref(kind, meta["namespace"], name) for name in names), None)


def queue_named(name: Any) -> str | None:
    """Return the queue's name, or None for Volcano's `default`, which the API server fills in."""
    return str(name) if name and name != "default" else None
