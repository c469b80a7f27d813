"""I8: what a waiting pod is told about its job is true now."""

import math
import re

from tests.support.invariants.jobs import owner_of
from tests.support.invariants.pods import OURS
from tests.support.invariants.time_limits import has_timed_out
from tests.support.invariants.world import Check


class JobReasons(Check):
    def __init__(self, world):
        super().__init__(world)
        self._untrue = {}  # by pod and reason: since when

    def at_rest(self, moment):
        before, self._untrue = self._untrue, {}
        for pod, fault in self._faults():
            since = self._untrue[pod, pod.reason] = before.get((pod, pod.reason), moment.now)
            if moment.ends > since + self.time.patience:
                self._untrue[pod, pod.reason] = math.inf
                yield fault

    def at_end(self):
        for pod, fault in self._faults():
            others = (each.changed for name in _awaited(pod) for each in self._called(pod, name))
            if self.time.overdue(self.time.latest[max(pod.job.changed, *others, 0)]):
                yield fault

    def _faults(self):
        for pod in self.world.waiting.values():
            if pod.waits_for_its_job and not pod.job.is_hidden and (fact := self._against(pod)):
                yield pod, f"I8: {pod.name} says {pod.reason} ({pod.message!r}), but {fact}"

    def _against(self, pod):
        """The fact that belies its reason, or None."""
        job, workload = pod.job, pod.job.workload
        match pod.reason:
            case "JobEnded" if not self._has_ended(pod):
                return "its job goes on"
            case "Suspended" if not (workload and workload.is_suspended):
                return "its job is not suspended"
            case "Suspended" if workload.is_suspended_by_us:
                return "the suspension is ours"
            case "Requeued" if not self._is_being_requeued(job):
                return "no requeue of its job is under way"
            case "TimeLimitReached" if not has_timed_out(self.world, job):
                return "no pod of its job has reached a limit"
            case "Dependency" if all(self._has_completed(pod, name) for name in _awaited(pod)):
                return "it has nothing left to wait for"
        return None

    def _has_ended(self, pod):
        job, workload, owner = pod.job, pod.job.workload, owner_of(pod.meta)
        maker = self.world.pods.get(owner.get("uid"))
        if owner.get("kind") == "Pod" and not (maker and maker.live):
            return True
        if workload is None:
            return False
        group = pod.labels.get("leaderworkerset.sigs.k8s.io/group-index")
        is_unwanted = group and int(group) >= workload.spec.get("replicas", 1)
        is_over = workload.ended or workload.gone or is_unwanted
        return is_over or (job.is_batch and has_timed_out(self.world, job))

    def _is_being_requeued(self, job):
        """We have suspended it, or have taken a pod and not yet all that ran beside it."""
        if job.workload and job.workload.is_suspended_by_us:
            return True
        last = max((pod.left for pod in job.taken), default=-1)
        return any(pod.live and pod.node and pod.bound < last for pod in job.pods)

    def _called(self, pod, text):
        return self.world.jobs.named[pod.namespace, text.rpartition("/")[2]]

    def _has_completed(self, pod, text):
        """Whether it surely has, and the scheduler could see that while the pod's job existed."""
        since = pod.job.created
        if workloads := self._called(pod, text):
            return all(
                each.has_succeeded and (each.gone or math.inf) > since
                for each in workloads
                if each is workloads[-1] or each.gone is None
            ) and ("/" not in text or text.partition("/")[0] == workloads[-1].kind.lower())
        pods = [
            each
            for each in self.world.pods.values()
            if each.job and (each.namespace, each.job.name) == (pod.namespace, text)
        ]
        return bool(pods) and all(
            each.status.get("phase") == "Succeeded" and each.deleted is None for each in pods
        )


def _awaited(pod):
    """What any waiting pod of its job names, or its workload does."""
    job = pod.job
    holders = [each for each in job.pods if each.pending] + [job.workload] * bool(job.workload)
    texts = (each.annotations.get(OURS + "after", "") for each in holders)
    return {name for text in texts for name in re.split(r"[,\s]+", text) if name}
