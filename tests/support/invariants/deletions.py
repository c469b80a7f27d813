"""I7: we delete only our own placeholders, chosen victims, and pods past their time limit.

A history does not say who deleted a pod. We are blamed when nobody else can have done it: not the
test, the pod's controller, or the clean-up after its node or namespace. A victim is evicted, which
leaves a DisruptionTarget condition. We write that ourselves only to pass a disruption budget, and
not before the patience is over.
"""

from tests.support.invariants.buying import request_of
from tests.support.invariants.time_limits import has_run_out, may_be_stopped
from tests.support.invariants.world import Check

_ROUNDING_SECONDS = 1  # objects are dated in whole seconds


class Deletions(Check):
    def pod_changed(self, pod):
        world = self.world
        if world.deleted_by_others is None:
            return
        is_forced = pod.forced == self.time.now and pod.queue and world.has_budget(pod)
        if is_forced and not self._is_patience_over(pod):
            yield f"I7: {pod.name} was preempted past its budget, before the patience was over"
        if pod.deleted is None:
            return
        if self._has_lost_its_grace(pod) and not self._has_outstayed_its_limit(pod):
            yield f"I7: {pod.name} had its grace cut short, before the longest was over"
        if pod.deleted != self.time.now:
            return
        namespace = world.namespaces[pod.namespace].current or {}
        if not (
            (pod.ours and pod.is_placeholder)
            or request_of(pod)
            or pod.disruptions
            or pod.uid in world.deleted_by_others
            or pod.meta.get("ownerReferences")
            or "deletionTimestamp" in namespace
            or (pod.node and world.nodes[pod.node].current is None)
            or (
                pod.job and pod.node and may_be_stopped(world, pod, self.time.latest[self.time.now])
            )
        ):
            yield f"I7: {pod.name} was deleted, and is neither our placeholder nor a victim"

    def _has_lost_its_grace(self, pod):
        """By our doing, and not as a victim. A kubelet removes a pod with a grace of 0."""
        is_cut = 0 < pod.meta.get("deletionGracePeriodSeconds", 0) < pod.grace
        is_ours = pod.job and pod.node and not (pod.was_deleted_by_others or pod.disruptions)
        return is_cut and is_ours

    def _has_outstayed_its_limit(self, pod):
        grace = min((each.max_grace(pod.queue or "") for each in self._configs()), default=0)
        return has_run_out(self.world, pod, self.time.latest[self.time.now] - grace)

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
