"""What we store about requests for nodes, and what we read of an autoscaler's answers."""

from typing import NamedTuple

from pydantic import Field

from reconciler.model.json import Json
from reconciler.model.meta import parse_time
from reconciler.model.records import Count, Record, Time

Pins = dict[str, str]
"""The node labels that some members ask for. A value may be `ANY_OTHER`."""
ANY_OTHER = ""  # than those that have been tried. One pod finds out which there is.

PROTECTION = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
REMOVAL_TAINTS = frozenset(("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"))
ATOMIC_CLASS = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"

_IS_REFUSAL = {
    "TriggeredScaleUp": False,
    "NotTriggerScaleUp": True,
    "Nominated": False,
    "FailedScheduling": True,
}
_MOST_QUOTED = 240  # characters


class Tries(Record):
    """One job's requests for nodes."""

    since: Time | None = None  # when the present one was made
    pins: list[Pins] = Field([])  # what it asks for, for each set of members that stay together
    atomic: bool = False  # it is made with ProvisioningRequests
    failed: list[Pins] = Field([])  # in this round of all choices
    wasted: bool = False  # a request of this round was given up with nodes idle for it
    failures: Count = 0
    rounds: Count = 0  # that were wasted
    resumes: Time = 0
    cause: str = ""  # why the last one was given up


class ScaleUps(Record):
    tries: dict[str, Tries] = Field({})  # by the UID of the job's first pod
    places: list[Pins] = Field([])  # the domains and models that nodes have had, oldest first
    boots: list[Count] = Field([])  # seconds from a request to its start, of the last few
    unanswered_until: Time = 0  # ProvisioningRequests are not made before this


class AutoscalerVerdict(NamedTuple):
    """What an autoscaler has said of a pod or a ProvisioningRequest."""

    at: float
    refused: bool
    text: str


def read_event(event: Json) -> tuple[str, AutoscalerVerdict] | None:
    """Return the UID of the pod that an autoscaler's event is about, and what it says."""
    about, refused = event.get("involvedObject") or {}, _IS_REFUSAL.get(event.get("reason", ""))
    if refused is None or about.get("kind") != "Pod":
        return None
    at = event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]
    return about.get("uid", ""), AutoscalerVerdict(parse_time(at), refused, _quote(event))


def read_answer(request: Json) -> AutoscalerVerdict | None:
    """Return the answer to a ProvisioningRequest, or None if nothing has looked at it."""
    by_type = {each["type"]: each for each in (request.get("status") or {}).get("conditions") or ()}
    made = parse_time(request["metadata"]["creationTimestamp"])
    if (failed := by_type.get("Failed")) and failed["status"] == "True":
        return AutoscalerVerdict(made, True, _quote(failed))
    if provisioned := by_type.get("Provisioned"):
        return AutoscalerVerdict(made, provisioned["status"] == "False", _quote(provisioned))
    return AutoscalerVerdict(made, False, "") if by_type else None


def _quote(said: Json) -> str:
    return " ".join(str(said.get("message") or said.get("reason", "")).split())[:_MOST_QUOTED]
