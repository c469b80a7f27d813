"""What we store about requests for nodes, and what we read of an autoscaler's answers."""

from textwrap import shorten
from typing import NamedTuple

from pydantic import Field

from reconciler.model.json import Json
from reconciler.model.meta import parse_time
from reconciler.model.records import Count, Record, Time

Pins = dict[str, str]
"""The node labels that some members ask for. A value may be `ANY_OTHER`."""
ANY_OTHER = ""  # than those that have been tried. One pod finds out which there is.

CLUSTER_AUTOSCALER, KARPENTER = "cluster-autoscaler", "karpenter"  # as their events name them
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
# Karpenter reports this as a failure whenever it removes any node. The pod's own is on its way.
_STILL_BOOTING = "would schedule against uninitialized"
# It gives a cause for each NodePool. These only say that the pool is for other pods.
_OTHER_POOL = ("incompatible requirements", "did not tolerate")
_FAILURE_PREFIX = "Failed to schedule pod, "
_MOST_QUOTED = 240  # characters


class Tries(Record):
    """One job's requests for nodes."""

    since: Time | None = None
    """When the present request was made."""
    pins: list[Pins] = Field([])
    """The node labels that it asks for, for each set of members that stay together."""
    atomic: bool = False
    """Whether it is made with ProvisioningRequests."""
    failed: list[Pins] = Field([])
    """The labels that have failed in this round of all choices."""
    wasted: bool = False
    """Whether a request of this round was given up with nodes idle for it."""
    failures: Count = 0
    """How many requests were given up."""
    rounds: Count = 0
    """How many rounds were wasted."""
    resumes: Time = 0
    """The end of its back-off."""
    cause: str = ""
    """Why the last request was given up."""


class ScaleUps(Record):
    """The state of the requests for nodes.

    It is `scale-up.json` in the ConfigMap `NAME-scale-up`. If it is lost, the clocks start again.
    Since format 3.
    """

    tries: dict[str, Tries] = Field({})
    """By the UID of the job's first pod."""
    places: list[Pins] = Field([])
    """The domains and models that nodes have had, oldest first."""
    boots: list[Count] = Field([])
    """The seconds from a request to its start, for the last few."""
    unanswered_until: Time = 0
    """No ProvisioningRequest is made before this time."""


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
    if _STILL_BOOTING in event.get("message", ""):
        refused = False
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
    """Return the message on one line, with each cause once and the telling ones first."""
    text = str(said.get("message") or said.get("reason", ""))
    causes = dict.fromkeys(text.removeprefix(_FAILURE_PREFIX).split("; "))
    in_order = sorted(causes, key=lambda each: each.startswith(_OTHER_POOL))
    return shorten("; ".join(in_order), _MOST_QUOTED, placeholder=" ...")
