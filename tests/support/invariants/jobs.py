"""Jobs: the workload at the top of each pod's owners, what it says, and which pods we took.

Of a real cluster's workloads it sees only Jobs, and on virtual time every kind. It knows a pod's
age and not a requeued job's, so the jobs' traffic leaves out I14.
"""

import json
import math
from collections import defaultdict
from dataclasses import dataclass

from tests.support.invariants.pods import OURS, json_object, seconds
from tests.support.invariants.timeline import Versions

SERVICES = ("Deployment", "StatefulSet", "LeaderWorkerSet")
_GROUPS = ("batch", "apps", "batch.volcano.sh", "ray.io")
_GROUP_ENDINGS = ("kubeflow.org", "set.x-k8s.io", "sparkoperator.k8s.io")
_NOT_WORKLOADS = ("CronJob", "DaemonSet", "ReplicaSet", "TrainingRuntime")
_NAMING_LABELS = {
    "sparkoperator.k8s.io/app-name": "SparkApplication",
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
}
_SUCCESSES = {"complete", "completed", "completing", "succeeded", "successcriteriamet"}
_FAILURES = {"failed", "failuretarget", "validationfailed", "terminating", "terminated"}
_OUR_EVICTIONS = (None, "EvictionByEvictionAPI", "PreemptionByScheduler")


def is_workload(obj):
    group = obj.get("apiVersion", "").rpartition("/")[0]
    is_watched = group in _GROUPS or group.endswith(_GROUP_ENDINGS)
    return is_watched and obj["kind"] not in _NOT_WORKLOADS and "uid" in obj["metadata"]


def owner_of(meta):
    return next((each for each in meta.get("ownerReferences") or () if each.get("controller")), {})


class Workload:
    def __init__(self, obj, event):
        meta = obj["metadata"]
        self.kind, self.uid, self.created = obj["kind"], meta["uid"], event
        self.namespace, self.short_name = meta.get("namespace"), meta["name"]
        self.name = f"{self.kind} {self.namespace}/{self.short_name}"
        self.ended = self.reported_to_end = self.gone = None  # events
        self.lowest_limit, self.job = math.inf, None
        self.spec = self.annotations = {}

    def update(self, obj, event, dropped):
        self.meta, self.changed, deadline = obj["metadata"], event, self.deadline
        self.was_suspended = self.is_suspended
        self.spec, self.status = _part(obj, "spec"), _part(obj, "status")
        self.annotations = self.meta.get("annotations") or {}
        self.lowest_limit = min(self.lowest_limit, self.limit)
        if dropped or "deletionTimestamp" in self.meta:
            self.gone = event if self.gone is None else self.gone
        self.ended = (self.ended or event) if self._words & (_SUCCESSES | _FAILURES) else None
        if self.reported_to_end is None and (
            (self.deadline == 1 != deadline and event != self.created)
            or OURS + "timed-out" in self.annotations
            or "TimeLimitReached" in json.dumps(self.status)
        ):
            self.reported_to_end = event

    @property
    def limit(self):
        return seconds(self.annotations.get(OURS + "time-limit", "")) or math.inf

    @property
    def has_succeeded(self):
        return bool(self._words & _SUCCESSES) and not self._words & _FAILURES

    @property
    def is_suspended(self):
        asks = self.spec.get("suspend") or _part(self.spec, "runPolicy").get("suspend")
        return bool(asks or self.spec.get("replicas") == 0)

    @property
    def is_drained(self):
        """Whether its operator says that it has carried a suspension out."""
        return "suspended" in self._words

    @property
    def is_suspended_by_us(self):
        return self.is_suspended and OURS + "suspension" in self.annotations

    @property
    def is_sweep(self):
        counts = self.spec.get("parallelism", 1), self.spec.get("completions") or 1
        return self.kind == "Job" and max(counts) > 1

    @property
    def deadline(self):
        field = "activeDeadlineSeconds"
        return self.spec.get(field) or _part(self.spec, "runPolicy").get(field)

    @property
    def _words(self):
        """Its true conditions, and the states that operators report in fields of their own."""
        status = self.status
        conditions = (each for each in status.get("conditions") or () if isinstance(each, dict))
        return {
            str(word).lower()
            for word in (
                *(each.get("type") for each in conditions if each.get("status") == "True"),
                status.get("jobDeploymentStatus"),
                _part(status, "applicationState").get("state"),
                _part(status, "state").get("phase"),
            )
        }


def _part(obj, key):
    """A CRD's schema may check nothing."""
    return obj[key] if isinstance(obj.get(key), dict) else {}


class Job:
    def __init__(self, namespace, name, workload, event, *, is_hidden=False):
        self.namespace, self.name, self.workload = namespace, name, workload
        self.created = workload.created if workload else event
        self.changed = event  # the last event of one of its objects
        self.is_hidden = is_hidden  # the history lacks an object that the scheduler may have seen
        self.pods = []  # ours, and no placeholders

    @property
    def is_batch(self):
        return self.workload is not None and self.workload.kind not in SERVICES

    @property
    def taken(self):
        return [pod for pod in self.pods if pod.was_taken]


@dataclass
class Move:
    """As a job's record has it."""

    slots: dict  # the destination of each pod, by its UID
    for_pod: str
    until: float
    at: float
    began: int  # the events between which it was on record
    ended: float = math.inf

    def is_with(self, other):
        """Whether they are parts of one plan."""
        return (self.for_pod, self.until) == (other.for_pod, other.until)


class Jobs:
    def __init__(self, timeline, deleted_by_others, watches_operators):
        self._time, self._watches_operators = timeline, watches_operators
        self._deleted_by_others = deleted_by_others or ()
        self.workloads, self._jobs = {}, {}
        self.named = defaultdict(list)  # workloads by namespace and name, the oldest first
        self.records = Versions(timeline)  # the entries of the scheduler's ConfigMap about jobs
        self.victims = set()  # the UIDs that some plan has listed
        self.moves = {}  # the last that listed each pod, by its UID
        self.preempted = set()  # and that a waiting pod's plan has

    def apply(self, obj, event, dropped):
        """Returns the workload, unless only a test's own writes to it are in the history."""
        if not self._watches_operators and obj["apiVersion"] != "batch/v1":
            return None
        workload = self.workloads.get(obj["metadata"]["uid"])
        if workload is None:
            workload = self.workloads[obj["metadata"]["uid"]] = Workload(obj, event)
            self.named[workload.namespace, workload.short_name].append(workload)
        workload.update(obj, event, dropped)
        workload.job = workload.job or self._job_above(workload, event)
        workload.job.changed = event
        return workload

    def apply_command(self, obj, event):
        """Returns the Volcano Job that a Command of ours ends."""
        workload = self.workloads.get(obj.get("target", {}).get("uid"))
        if workload is None or workload.reported_to_end or obj.get("reason") != "TimeLimitReached":
            return None
        workload.reported_to_end = event
        return workload

    def apply_records(self, data):
        """Returns whether an operator has extended a job."""
        before = self.records.current or {}
        self.records.set({key: json_object(text) for key, text in data.items()})
        self._note_moves()
        forced = (key for key in data if key.endswith(".extension"))
        return any(self.records.current[key] != before.get(key) for key in forced)

    def _note_moves(self):
        requeues = (each.get("requeue") for each in self.records.current.values())
        moving = [each for each in requeues if isinstance(each, dict) and "move" in each]
        stored = [
            Move(m["slots"], m.get("for_pod", ""), m["until"], each["at"], self._time.now)
            for each in moving
            for m in [each["move"]]
        ]
        listed = {uid for each in stored for uid in each.slots}
        for uid, move in self.moves.items():
            if uid not in listed:
                move.ended = min(move.ended, self._time.now)
        for move in stored:
            for uid in move.slots:
                known = self.moves.get(uid)
                if not (known and known.ended == math.inf and known.is_with(move)):
                    self.moves[uid] = move

    def move_of(self, pod):
        """The move that took the pod, or None."""
        move = self.moves.get(pod.uid)
        is_evicted = pod.was_taken or (pod.disruptions and not pod.was_deleted_by_others)
        return move if move and is_evicted and pod.left < move.ended else None

    def taken_from(self, job):
        """With no workload, later pods under an id carry on the job that was taken whole."""
        alike = (e for key, e in self._jobs.items() if key[:2] == (job.namespace, job.name))
        return job.taken if job.workload else [pod for each in alike for pod in each.taken]

    def records_of(self, job, entries):
        """Those of the entries that may be about the job."""
        since = self._time.earliest[job.created] - 1
        return [
            each
            for each in (entries or {}).values()
            if (each.get("namespace"), each.get("name")) == (job.namespace, job.name)
            if each.get("at", 0) >= since
        ]

    def note(self, pod, event):
        if pod.job is None:
            pod.job = self._job_of(pod, event)
            pod.job.pods.append(pod)
        pod.job.changed = event
        if pod.annotations.get(key := OURS + "preemption") != pod.earlier_annotations.get(key):
            self.victims.update(pod.planned_victims)
            self.preempted.update(pod.planned_victims if pod.pending else ())
        if pod.deleted == event:
            pod.was_deleted_by_others = pod.uid in self._deleted_by_others
        if pod.left == pod.deleted == event and pod.node:
            pod.was_taken = not pod.was_deleted_by_others and self._is_our_doing(pod)

    def _is_our_doing(self, pod):
        workload = pod.job.workload
        if workload and workload.is_suspended_by_us:
            return True
        is_removed = "volcano.sh/controller-out-of-sync" in pod.annotations or any(
            each.get("reason") in _OUR_EVICTIONS for each in pod.disruptions
        )
        return is_removed and (
            pod.uid in self.victims
            or any("requeue" in each for each in self.records_of(pod.job, self.records.current))
        )

    def _job_above(self, workload, event):
        owner = owner_of(workload.meta)
        above = self.workloads.get(owner.get("uid"))
        if above is not None and above.kind not in SERVICES and above.job:
            return above.job
        is_hidden = not self._watches_operators and owner.get("kind", "CronJob") != "CronJob"
        return Job(workload.namespace, workload.short_name, workload, event, is_hidden=is_hidden)

    def _job_of(self, pod, event):
        labels, owner = pod.meta.get("labels") or {}, owner_of(pod.meta)
        named = [(kind, labels[key]) for key, kind in _NAMING_LABELS.items() if key in labels]
        if owner.get("kind") == "ReplicaSet":
            named.append(("Deployment", owner["name"].rpartition("-")[0]))
        for kind, name in named:
            for each in reversed(self.named[pod.namespace, name]):
                if each.kind == kind:
                    return each.job
        if above := self.workloads.get(owner.get("uid")):
            return above.job
        app = pod.asks("app-id", "applicationId", "spark-app-selector")
        name = owner.get("name") or app or pod.meta["name"]
        key = pod.namespace, name, owner.get("uid") or pod.app.created
        if key not in self._jobs or not (owner or app):
            is_hidden = not self._watches_operators and bool(named or owner)
            self._jobs[key] = Job(pod.namespace, name, None, event, is_hidden=is_hidden)
        return self._jobs[key]
