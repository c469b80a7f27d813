"""The cluster's autoscaler: what we have shown it, what it has said, and what work asks of it."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from reconciler.model import keys
from reconciler.model.json import Json, read
from reconciler.model.meta import parse_time
from reconciler.model.pod import Pod
from reconciler.model.scale_up import AutoscalerVerdict, Pins, read_answer, read_event
from reconciler.model.tuning import Tuning

Name = tuple[str, str]  # a kind, and a name in the scheduler's namespace


class Shown(NamedTuple):
    """A placeholder, PodTemplate or ProvisioningRequest that we have made to ask for nodes."""

    uid: str
    request: str  # its label, which those of one job share
    created: float
    answer: AutoscalerVerdict | None = None
    taken: bool = False  # admission has given the placeholder to a scheduler


class ScaleUpStage(StrEnum):
    ASKING = "asking"
    PREEMPTING = "preempting"
    MOVING = "moving"  # running jobs may be moved for it, or it is one that has been
    ENDING_SOON = "endingSoon"  # running work will free capacity before a node could boot
    BACKING_OFF = "backingOff"


class ScaleUp(NamedTuple):
    """What a waiting pod or gang asks of the autoscaler, or why it asks for nothing."""

    stage: ScaleUpStage
    since: float | None = None
    until: float | None = None  # when it is given up or, after that, made again
    pins: tuple[Pins, ...] = ()
    members: int = 0  # that it asks for
    lacking: int = 0  # of those, that have no capacity yet
    nodes: frozenset[str] = frozenset()  # on which the other members have capacity
    themselves: frozenset[str] = frozenset()  # the UIDs of the pods that say Unschedulable
    atomic: bool = False
    said: str = ""  # the autoscaler's verdict, or why the last request was given up
    refused: bool = False  # by that verdict

    @property
    def awaits_nodes(self) -> bool:
        """Return whether nodes that join may be its own. If not, they were bought for others."""
        return self.stage is ScaleUpStage.ASKING and not self.refused


class Autoscaler:
    def __init__(self, tuning: Tuning, on_change: Callable[[Name | None], None]) -> None:
        self.name: str | None = None if tuning.autoscaler in ("auto", "none") else tuning.autoscaler
        self.namespace = tuning.namespace
        self.takes_requests = False  # ProvisioningRequests are served, and we may make them
        self.shown: dict[Name, Shown] = {}
        self.boot_seconds = 0.0  # as the leader has learned it
        self._instance, self._on_change = tuning.scheduler_name, on_change
        # The verdicts, by the UIDs of the pod and of the event.
        self._verdicts: dict[str, dict[str, AutoscalerVerdict]] = {}
        self._subjects: dict[str, str] = {}

    def note_found(self, name: str | None, *, takes_requests: bool) -> None:
        if (name, takes_requests) != (self.name, self.takes_requests):
            self.name, self.takes_requests = name, takes_requests
            self._on_change(None)

    def verdict_on(self, uid: str) -> AutoscalerVerdict | None:
        """Return the autoscaler's latest verdict on a pod."""
        return max(self._verdicts.get(uid, {}).values(), default=None)

    def follow_pod(self, pod: Pod, *, exists: bool) -> None:
        if pod.namespace == self.namespace and pod.labels.get(keys.INSTANCE) == self._instance:
            taken = bool(pod.node or pod.work)
            shown = Shown(pod.uid, pod.labels[keys.SCALE_UP], pod.created, taken=taken)
            self._set(("Pod", pod.name), shown if exists else None)

    def put(self, kind: str, obj: Json) -> None:
        meta = obj["metadata"]
        labels = meta.get("labels") or {}
        if keys.SCALE_UP in labels and labels.get(keys.INSTANCE) == self._instance:
            made, answer = parse_time(meta["creationTimestamp"]), read(read_answer, obj)
            self._set((kind, meta["name"]), Shown(meta["uid"], labels[keys.SCALE_UP], made, answer))

    def drop(self, kind: str, name: str) -> None:
        self._set((kind, name), None)

    def put_event(self, event: Json) -> None:
        uid, found = event["metadata"]["uid"], read(read_event, event)
        self.drop_event(uid)
        if found:
            self._subjects[uid], verdict = found
            self._verdicts.setdefault(self._subjects[uid], {})[uid] = verdict
            self._on_change(None)

    def drop_event(self, uid: str) -> None:
        if (subject := self._subjects.pop(uid, None)) is not None:
            del self._verdicts[subject][uid]
            if not self._verdicts[subject]:
                del self._verdicts[subject]

    def _set(self, name: Name, shown: Shown | None) -> None:
        if self.shown.get(name) != shown:
            self.shown.pop(name, None)
            if shown is not None:
                self.shown[name] = shown
            self._on_change(name)
