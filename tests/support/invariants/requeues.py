"""I17: no job fails, or is taken for complete, because we requeued it.

Nor does one stay suspended, and none is evicted unless the work that it makes way for then starts.
Kinds that the manual lists as not requeued are left out.
"""

import math

from tests.support.invariants.jobs import owner_of
from tests.support.invariants.pods import OURS
from tests.support.invariants.world import Check

_TRACKING = "batch.kubernetes.io/job-tracking"


class Requeues(Check):
    def __init__(self, world):
        super().__init__(world)
        self._suspended = {}  # the workloads that have our mark: whether an owner has taken over
        self._plans = {}  # by preemptor: the event of its plan, its victims, and when they had gone
        self._leaving = {}

    def pod_changed(self, pod):
        if pod.pending and pod.is_recorded and (uids := pod.planned_victims):
            victims = [self.world.pods[uid] for uid in uids if uid in self.world.pods]
            if pod not in self._plans or self._plans[pod][1] != victims:
                self._plans[pod] = self.time.now, victims, math.inf
                self._leaving[pod] = self._also_counted_on(pod, victims)
        is_evicted = pod.was_taken and pod.left == self.time.now and pod.disruptions
        if is_evicted and _TRACKING in pod.meta.get("finalizers", ()):
            counter = self.world.jobs.workloads.get(owner_of(pod.meta).get("uid"))
            if counter and not (counter.ended or counter.gone or counter.is_suspended):
                yield f"I17: {pod.name} was evicted while its Job would count that as a failure"

    def _also_counted_on(self, lead, victims):
        """What is leaving for other causes, unless one victim is enough."""
        if not (lead.group or lead.ports) and any(
            lead.requests <= each.requests for each in victims
        ):
            return []
        chosen = {uid for each in self.world.waiting.values() for uid in each.planned_victims}
        there = (pod for pods in self.world.on_node.values() for pod in pods.values())
        return [each for each in there if each.deleted is not None or each.uid in chosen]

    def workload_changed(self, workload):
        yield from self._check_resumption(workload)
        job = workload.job
        if workload.ended != self.time.now or not job.taken or not _can_be_requeued(job.workload):
            return
        rest = [pod for pod in job.pods if not pod.was_taken]
        successes = sum(pod.status.get("phase") == "Succeeded" for pod in rest)
        if workload.has_succeeded:
            needed = 1 if "successPolicy" in workload.spec else workload.spec.get("completions")
            if successes < (needed or 1):
                yield f"I17: {workload.name} was taken for complete, with pods that we had stopped"
        elif not (self._has_a_deadline(workload) or any(map(_has_failed, rest))):
            yield f"I17: {workload.name} failed, and has lost no pod but those that we took"

    def _has_a_deadline(self, workload):
        """I13 judges whether we were right to end it."""
        parts = (each for each in self.world.jobs.workloads.values() if each.job is workload.job)
        return any(each.reported_to_end or each.deadline for each in parts)

    def _check_resumption(self, workload):
        if OURS + "suspension" in workload.annotations and not workload.gone:
            has_been_resumed = self._suspended.get(workload) or not workload.is_suspended
            self._suspended[workload] = has_been_resumed
        elif self._suspended.pop(workload, False) and (
            workload.was_suspended and not workload.is_suspended
        ):
            yield f"I17: {workload.name} was resumed, though another had suspended it since"

    def at_rest(self, moment):
        yield from self._left_suspended(lambda since: moment.ends > since + self.time.patience)
        for lead, (planned, victims, freed) in list(self._plans.items()):
            if self._is_void(lead, planned):
                del self._plans[lead]
            elif any(pod.was_taken for pod in victims) and not any(
                p.takes_capacity for p in (*victims, *self._leaving[lead])
            ):
                self._plans[lead] = planned, victims, (freed := min(freed, moment.now))
                if moment.ends > freed + self.time.patience:
                    del self._plans[lead]
                    victim = next(pod for pod in victims if pod.was_taken)
                    yield f"I17: {victim.name} was evicted for {lead.name}, which did not start"

    def at_end(self):
        return self._left_suspended(self.time.overdue)

    def _left_suspended(self, is_overdue):
        for workload, is_anothers in self._suspended.items():
            job = workload.job
            is_ready = workload.is_suspended and workload.is_drained and not is_anothers
            is_empty = is_ready and all(
                pod.gone or (pod.finished and pod.deleted is None) for pod in job.pods
            )
            if is_empty and is_overdue(self.time.latest[job.changed]):
                yield f"I17: {workload.name} stays suspended, though its pods are gone"

    def _is_void(self, lead, planned):
        """Whether it has started, or something has come that the plan could not know of."""
        world, secured = self.world, lead.app.attempt.begun
        if not lead.pending or (lead.group and secured is not None and secured > planned):
            return True
        return (
            lead.uid in world.held
            or world.paused
            or any(lead.claims)
            or lead.waits_for_its_job
            or not world.undisturbed_since(planned)
            or any(each.for_pod == lead.uid for each in world.jobs.moves.values())  # see moves.py
            or any(
                pod.bound > planned and (pod.priority > lead.priority or pod.planned_victims)
                for pods in world.on_node.values()
                for pod in pods.values()
            )
        )


def _can_be_requeued(workload):
    rules = (workload.spec.get("podFailurePolicy") or {}).get("rules", ())
    return not (
        "kueue.x-k8s.io/queue-name" in (workload.meta.get("labels") or ())
        or workload.spec.get("clusterSelector")
        or any(rule["action"] == "FailJob" for rule in rules)
    )


def _has_failed(pod):
    """By no requeue. A pod that waited and was deleted with its job's requeue has not."""
    if pod.node is None:
        return pod.status.get("phase") == "Failed" or pod.was_deleted_by_others
    return not pod.live and pod.status.get("phase") != "Succeeded"
