"""I7: we delete only our own placeholders, chosen victims, and pods past their time limit.

A history does not say who deleted a pod. We are blamed when nobody else can have done it: not the
test, the pod's controller, or the clean-up after its node or namespace. A victim is evicted, which
leaves a DisruptionTarget condition. We write that ourselves only to pass a disruption budget, and
not before the patience is over.
"""

from datetime import datetime

from tests.support.invariants.pods import OURS, seconds
from tests.support.invariants.world import Check

_ROUNDING_SECONDS = 1  # objects are dated in whole seconds


class Deletions(Check):
    def pod_changed(self, pod):
        world = self.world
        if pod.deleted != self.time.now or world.deleted_by_others is None:
            return
        namespace = world.namespaces[pod.namespace].current or {}
        marks = [c for c in pod.status.get("conditions", ()) if c["type"] == "DisruptionTarget"]
        if not (
            (pod.ours and pod.is_placeholder)
            or marks
            or pod.uid in world.deleted_by_others
            or pod.meta.get("ownerReferences")
            or "deletionTimestamp" in namespace
            or (pod.node and world.nodes[pod.node].current is None)
            or self._is_past_the_end_it_was_told(pod)
            or self._has_outstayed_its_queues_limit(pod)
        ):
            yield f"I7: {pod.name} was deleted, and is neither our placeholder nor a victim"
        is_forced = any(each.get("reason") == "PreemptionByScheduler" for each in marks)
        if is_forced and pod.queue and world.has_budget(pod) and not self._is_patience_over(pod):
            yield f"I7: {pod.name} was deleted past its budget, before the patience was over"

    def _is_past_the_end_it_was_told(self, pod):
        told = pod.annotations.get(OURS + "ends-at")
        return told and datetime.fromisoformat(told).timestamp() <= self.time.latest[self.time.now]

    def _has_outstayed_its_queues_limit(self, pod):
        if not (pod.node and pod.queue) or pod.is_privileged:
            return False
        return any(
            self._seconds_since(pod.bound) >= most + config.max_grace(pod.queue)
            for config in self._configs()
            if (most := seconds(config.inherited(pod.queue, "time-limit.max")))
        )

    def _is_patience_over(self, pod):
        """For some work of another queue that waits, or has only just stopped waiting."""
        askers = (
            other
            for other in self.world.pods.values()
            if other.ours and (other.queue or other.asked_queue) != pod.queue
            if other.pending or not self.time.known(other.bound or other.left)
        )
        waited = max((self._seconds_since(each.created) for each in askers), default=0)
        return any(waited >= config.budget_patience(pod.queue) for config in self._configs())

    def _configs(self):
        return filter(None, self.world.config.believable())

    def _seconds_since(self, event):
        return self.time.latest[self.time.now] - self.time.earliest[event] + _ROUNDING_SECONDS
