"""A pod through its life: what it is now, and the events at which it changed."""

import json
import math
import re
from collections import Counter
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from tests.support.invariants.amounts import amounts, effective_requests

YUNIKORN = "yunikorn.apache.org/"
OURS = "gang-reconciler/"
_TRUE = ("true", "True", "TRUE", "t", "T", "1")
_OF_ITS_JOB = ("JobEnded", "Suspended", "Requeued", "TimeLimitReached", "Dependency")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def seconds(text):
    """Of a duration such as 1h30m; 0 if it is none."""
    return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([\d.]+)([dhms])", text))


@lru_cache(maxsize=4096)
def json_object(text):
    """Empty for anything else, because tests feed the scheduler garbage."""
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


class _Attempt(BaseModel):
    number: int = 1
    revision: int = 0
    clock: float | None = None
    outcome: str | None = None
    ended: float | None = None
    used: dict[str, int] = {}
    promised: dict[str, int] = {}
    holds: dict[str, dict[str, int]] | None = None


@lru_cache(maxsize=4096)
def _attempt(text):
    try:
        return _Attempt.model_validate_json(text).model_dump()
    except ValidationError:
        return None


class Group(NamedTuple):
    members: int
    requests: Counter
    spec: dict  # as the task group gives it, with its node rules


@lru_cache(maxsize=1024)
def task_groups(text):
    """By name, or None if the text declares no gang."""
    try:
        groups = {}
        for each in json.loads(text):
            size = +amounts(each.get("minResource")) + Counter(pods=1000)
            groups[each["name"]] = Group(int(each["minMember"]), size, each)
    except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError):
        return None
    return groups or None


class Pod:
    def __init__(self, obj, event, scheduler_names):
        meta = obj["metadata"]
        self.uid, self.namespace = meta["uid"], meta["namespace"]
        self.name = f"{self.namespace}/{meta['name']}"
        self.ours = obj["spec"].get("schedulerName") in scheduler_names
        self.app = self.job = self.node = self.labels = None
        self.annotations, self.requests = {}, Counter()
        self.bound_by_us = self.finished = self.gone = False
        self.was_taken = self.was_deleted_by_others = False  # taken: by a requeue or a preemption
        self.lowest_limit = math.inf  # that it has asked for since it was bound
        self.asked_a_limit, self.configs_when_bound = False, []

        self.created = event
        self.forced = None  # when we marked it, in order to delete it
        self.bound = self.left = self.deleted = None  # `left`: it finished or was told to
        self.ungated = self.relabelled = self.explained = -1
        self.reason = self.message = None  # of a false PodScheduled condition
        self.grew, self.smaller = -1, Counter()  # the last growth not of our doing, and from what

    def update(self, obj, event, dropped):
        meta, status = obj["metadata"], obj.get("status", {})
        self.meta, self.spec, self.status = meta, obj["spec"], status
        self.earlier_annotations, self.annotations = self.annotations, meta.get("annotations") or {}
        self.is_placeholder = self.annotations.get(f"internal.{YUNIKORN}placeholder") in _TRUE or (
            (meta.get("labels") or {}).get(OURS + "placeholder") == "true"
        )
        marks = self.asks("app-id"), self.annotations.get(YUNIKORN + "task-group-name", "").strip()
        if self.node is None:  # a bound pod keeps its slot
            self._annotations, self.group = marks, marks[1] or None
        self.was_regrouped = marks != self._annotations
        self.stands_for = json_object(self.annotations.get(OURS + "stands-for"))
        labels = meta.get("labels") or {}
        if self.is_placeholder and self.stands_for:
            labels = self.stands_for.get("labels", {})
            rules, own = self.stands_for.get("rules", {}), self.spec.get("affinity") or {}
            self.spec = self.spec | rules
            if "affinity" in rules and "nodeAffinity" in own:
                self.spec["affinity"] = rules["affinity"] | {"nodeAffinity": own["nodeAffinity"]}
        if self.labels is not None and labels != self.labels:
            self.relabelled = event
        self.labels = labels
        self._note_node(obj, event)
        self._note_end(event, dropped)
        self._note_wait(event)

    @property
    def live(self):
        return self.left is None

    @property
    def pending(self):
        return self.live and self.node is None

    @property
    def takes_capacity(self):
        return self.node is not None and not (self.finished or self.gone)

    @property
    def gone_by(self):
        stamp = self.meta.get("deletionTimestamp")
        return datetime.fromisoformat(stamp).timestamp() if stamp else math.inf

    @property
    def grace(self):
        return self.spec.get("terminationGracePeriodSeconds", 30)

    @property
    def time_limit(self):
        """The one that it or its workload asks for."""
        shared = self.job.workload.limit if self.job and self.job.workload else math.inf
        return min(self.own_limit, shared, self.spec.get("activeDeadlineSeconds") or math.inf)

    @property
    def own_limit(self):
        return seconds(self.annotations.get(OURS + "time-limit", "")) or math.inf

    @property
    def waits_for_its_job(self):
        return self.reason in _OF_ITS_JOB

    @property
    def disruptions(self):
        return [c for c in self.status.get("conditions", ()) if c["type"] == "DisruptionTarget"]

    @property
    def planned_victims(self):
        groups = json_object(self.annotations.get(OURS + "preemption")).get("victims")
        groups = groups if isinstance(groups, list) else ()
        return [str(uid) for group in groups if isinstance(group, list) for uid in group]

    @property
    def priority(self):
        return self.spec.get("priority", 0)

    @property
    def is_privileged(self):
        """Whether it belongs to its node. Only the operator's own namespace is believed."""
        owners = {each["kind"] for each in self.meta.get("ownerReferences") or ()}
        return self.namespace == "kube-system" and bool(owners & {"DaemonSet", "Node"})

    @property
    def gated(self):
        return bool(self.spec.get("schedulingGates"))

    @property
    def nominated(self):
        return self.status.get("nominatedNodeName") if self.pending else None

    @property
    def is_recorded(self):
        """A manifest copied from another pod has that pod's records, which mean nothing."""
        return self.annotations.get(OURS + "recorded-for") == self.uid

    @property
    def queue(self):
        return self.annotations.get(OURS + "queue") if self.is_recorded else None

    @property
    def asked_queue(self):
        """The path that it names, or None."""
        name = (self.asks("queue", "queue") or "").lower()
        return (name if name.startswith("root.") else f"root.{name}") if name else None

    @property
    def record(self):
        """The attempt that is written on the pod, with its number, or None."""
        text = self.annotations.get(OURS + "attempt")
        if text is None or not (self.is_recorded or self.is_placeholder):
            return None
        return _attempt(text)

    @property
    def groups(self):
        return task_groups(self.annotations.get(YUNIKORN + "task-groups", ""))

    @property
    def timeout(self):
        policy = self.annotations.get(YUNIKORN + "schedulingPolicyParameters", "")
        match = re.search(r"placeholderTimeoutInSeconds=\+?(\d{1,18})", policy)
        return int(match[1]) if match else 900

    @property
    def user(self):
        """Name and groups."""
        is_ours = self.is_recorded or self.is_placeholder
        recorded = self.annotations.get(OURS + "user") if is_ours else None
        info = json_object(recorded or self.annotations.get(YUNIKORN + "user.info"))
        name, groups = info.get("user"), info.get("groups")
        if not name or not isinstance(name, str):
            return "nobody", ("nobody",)
        return name, tuple(map(str, groups)) if groups and isinstance(groups, list) else (name,)

    @property
    def ports(self):
        if self.is_placeholder:
            return [tuple(port) for port in self.stands_for.get("host_ports", ())]
        sidecars = [c for c in self.spec.get("initContainers", ()) if c.get("restartPolicy")]
        return [
            (port.get("hostIP", ""), port.get("protocol", "TCP"), port["hostPort"])
            for container in (*self.spec["containers"], *sidecars)
            for port in container.get("ports", ())
            if port.get("hostPort")
        ]

    @property
    def claims(self):
        """Each as namespace/name."""
        for volume in self.spec.get("volumes", ()):
            if "persistentVolumeClaim" in volume:
                yield f"{self.namespace}/{volume['persistentVolumeClaim']['claimName']}"
            elif "ephemeral" in volume:
                yield f"{self.name}-{volume['name']}"

    @property
    def device_claims(self):
        """By the name of its entry: each ResourceClaim as namespace/name, or None if not made."""
        entries = (
            *self.spec.get("resourceClaims", ()),
            *self.status.get("resourceClaimStatuses", ()),
        )
        names = {each["name"]: each.get("resourceClaimName") for each in entries}
        return {entry: name and f"{self.namespace}/{name}" for entry, name in names.items()}

    @property
    def extended_claim(self):
        """The claim that a scheduler made for its extended resources, or None."""
        name = self.status.get("extendedResourceClaimStatus", {}).get("resourceClaimName")
        return name and f"{self.namespace}/{name}"

    def needs_no_claim(self, entry):
        return {"name": entry} in self.status.get("resourceClaimStatuses", ())

    def asks(self, name, *older_labels):
        """YuniKorn's label of this name, else its annotation, else one of the older labels."""
        labels = self.meta.get("labels") or {}
        given = [labels.get(YUNIKORN + name), self.annotations.get(YUNIKORN + name)]
        return next(filter(None, (*given, *map(labels.get, older_labels))), None)

    def _note_node(self, obj, event):
        requests = effective_requests(obj)
        if self.node is None and self.spec.get("nodeName"):
            self.node, self.bound = self.spec["nodeName"], event
            self.bound_by_us = self.ours and event != self.created and bool(self.queue)
            if not self.bound_by_us:
                self.grew = event
        elif self.node and requests != self.requests and requests - self.requests:
            self.grew, self.smaller = event, self.requests & requests
        self.requests = requests

    def _note_end(self, event, dropped):
        self.finished = self.status.get("phase") in ("Succeeded", "Failed")
        self.gone = dropped
        reasons = (each.get("reason") for each in self.disruptions)
        if self.forced is None and "PreemptionByScheduler" in reasons:
            self.forced = event
        if self.deleted is None and (dropped or "deletionTimestamp" in self.meta):
            self.deleted = event
        if self.left is None and (self.finished or self.deleted is not None):
            self.left = event

    def _note_wait(self, event):
        if self.gated:
            self.ungated = None
        elif self.ungated is None or event == self.created:
            self.ungated = event
        said = None, None
        for each in self.status.get("conditions", ()):
            if each["type"] == "PodScheduled" and each["status"] == "False":
                said = each.get("reason"), each.get("message", "")
        if said != (self.reason, self.message):
            (self.reason, self.message), self.explained = said, event
