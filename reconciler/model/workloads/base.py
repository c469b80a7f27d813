"""A workload, reduced to what we read of it, and what each kind's adapter has to say."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct

from reconciler.kube.kinds import Kind
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.meta import parse_time
from reconciler.model.records import Suspension
from reconciler.model.sources.base import Owner

TIME_LIMIT_REACHED = "TimeLimitReached"  # the reason that we give where an operator takes one
_MESSAGE_CHARACTERS = 300


class Outcome(StrEnum):
    COMPLETED = "Completed"
    FAILED = "Failed"
    TIMED_OUT = "TimedOut"
    CANCELLED = "Cancelled"


class End(NamedTuple):
    outcome: Outcome
    at: float | None = None
    message: str = ""


class Status(NamedTuple):
    end: End | None = None
    suspended: bool = False  # its spec asks for no pods
    drained: bool = True  # its operator has carried that out


class WorkloadEdit(NamedTuple):
    """A write in the workload's namespace."""

    verb: Literal["merge", "create"]
    kind: Kind
    name: str | None
    body: Json
    subresource: str | None = None


class Workload(Struct, frozen=True, gc=False):
    adapter: "Adapter"
    api_version: str
    namespace: str
    name: str
    uid: str
    version: str
    generation: int
    created: float
    owner: Owner | None
    deleting: bool
    status: Status
    facts: Json  # what only its adapter reads
    schedulers: frozenset[str]  # that its templates name
    queue: str | None  # as its first template asks
    template_user: str
    creator: str  # the `user.info` of whoever made it, as admission stamped it
    time_limit: int | None
    bad_time_limit: str | None
    template_time_limit: int | None
    after: tuple[str, ...]
    suspension: Suspension | None  # set while we have suspended it
    under_kueue: bool

    @property
    def kind(self) -> Kind:
        return Kind(self.api_version, self.adapter.kind, self.adapter.plural)

    def patch(
        self, body: Json, subresource: str | None = None, *, exact: bool = False
    ) -> WorkloadEdit:
        """Return a patch of this object or, with `exact`, of only this version of it."""
        guard = {"uid": self.uid} | ({"resourceVersion": self.version} if exact else {})
        body = body | {"metadata": body.get("metadata", {}) | guard}
        return WorkloadEdit("merge", self.kind, self.name, body, subresource)


class Adapter:
    """How to read, requeue and end one kind of workload.

    The defaults are those of a batch workload whose evicted pods are made again for nothing.
    """

    kind: str  # with its API group
    plural: str
    versions: tuple[str, ...] = ("v1",)  # that we can read, the best first
    aliases: tuple[str, ...] = ()  # kubectl's short names
    is_service = False  # it never ends, and we never write to it
    is_built_in = False  # its controller passes on the user that its template names
    shows_timeouts = True  # or else one that we have ended looks cancelled, but for our record
    has_templates = True  # or else only the workloads that it makes say whose its pods are
    rights: Sequence[tuple[str, Kind | None, str | None]] = (("patch", None, None),)
    """Each write's verb, its kind unless that is the workload's own, and its subresource."""

    @property
    def title(self) -> str:
        return self.kind.partition(".")[0]

    def status(self, obj: Json, spec: Json, status: Json) -> Status:
        raise NotImplementedError

    def facts(self, spec: Json, status: Json) -> Json:
        return {}

    def queue(self, spec: Json) -> object:
        """Return what its operator will label its pods with, if no pod template shows that."""
        return None

    def is_vital(self, workload: Workload, labels: Mapping[str, str]) -> bool:
        """Return whether the job is lost with the pod that has these labels."""
        return True

    def why_not_requeued(self, workload: Workload) -> str | None:
        return None

    def requeue(self, workload: Workload, pods: Sequence[str]) -> Sequence[WorkloadEdit]:
        """Return the edits that have its operator remove these pods for free.

        With none, we evict.
        """
        return ()

    def end(self, workload: Workload, now: float) -> Sequence[WorkloadEdit]:
        """Return the edits that end the workload for good."""
        return ()


class Suspending(Adapter):
    """A kind that is requeued by setting its `suspend`, and clearing it once its pods are gone."""

    def suspended_spec(self, workload: Workload) -> Json:
        return {"suspend": True}

    def resumed_spec(self, workload: Workload, suspension: Suspension) -> Json:
        return {"suspend": False}

    def refund(self, workload: Workload, suspension: Suspension) -> WorkloadEdit | None:
        """Return the edit that gives back a retry that the suspension cost, before it resumes."""
        return None

    def why_not_requeued(self, workload: Workload) -> str | None:
        return "Kueue decides when it is suspended" if workload.under_kueue else None

    def requeue(self, workload: Workload, pods: Sequence[str]) -> Sequence[WorkloadEdit]:
        if workload.status.suspended:
            return ()
        # One write, to one version: our annotation is there exactly if the suspension is ours.
        record = Suspension(generation=workload.generation + 1, saved=workload.facts)
        meta = {"annotations": {keys.SUSPENSION: record.text}}
        body = {"metadata": meta, "spec": self.suspended_spec(workload)}
        return [workload.patch(body, exact=True)]

    def renew_suspension(self, workload: Workload, suspension: Suspension) -> WorkloadEdit:
        """Return the edit that says that the suspension is still ours in this generation."""
        record = suspension.model_copy(update={"generation": workload.generation})
        meta = {"annotations": {keys.SUSPENSION: record.text}}
        return workload.patch({"metadata": meta}, exact=True)

    def resume(self, workload: Workload, suspension: Suspension) -> WorkloadEdit:
        body = {"metadata": _WITHOUT_SUSPENSION, "spec": self.resumed_spec(workload, suspension)}
        return self.refund(workload, suspension) or workload.patch(body, exact=True)

    def let_go(self, workload: Workload) -> WorkloadEdit:
        """Return the edit that removes our annotation, and leaves it suspended or not."""
        return workload.patch({"metadata": _WITHOUT_SUSPENSION}, exact=True)


_WITHOUT_SUSPENSION = {"annotations": {keys.SUSPENSION: None}}


def true_conditions(status: Json) -> dict[str, Json]:
    conditions = status.get("conditions") or ()
    return {each["type"]: each for each in conditions if each.get("status") == "True"}


def end_of(outcome: Outcome, at: str | None, message: object = None) -> End:
    return End(outcome, parse_time(at) if at else None, str(message or "")[:_MESSAGE_CHARACTERS])


def end_by_conditions(status: Json, completed: Sequence[str], failed: Sequence[str]) -> End | None:
    """Return the end that the first true condition of these types gives."""
    conditions = true_conditions(status)
    for name in (*failed, *completed):
        if each := conditions.get(name):
            late = each.get("reason") in ("DeadlineExceeded", TIME_LIMIT_REACHED)
            outcome = Outcome.TIMED_OUT if late else Outcome.FAILED
            outcome = outcome if name in failed else Outcome.COMPLETED
            return end_of(outcome, each.get("lastTransitionTime"), each.get("message"))
    return None
