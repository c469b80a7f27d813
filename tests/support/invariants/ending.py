"""I10 and I13: a promised start is kept, and we end a pod or a job only at a limit that it has."""

from datetime import datetime

from tests.support.invariants.time_limits import has_timed_out, may_be_stopped
from tests.support.invariants.world import Check

_OUR_FAILURES = ("ApplicationRejected", "ResourceReservationTimeout")


class Endings(Check):
    """Deletions, the rest of I13, are I7's."""

    def __init__(self, world):
        super().__init__(world)
        self._deadlines = {}

    def pod_changed(self, pod):
        if pod.job is None or pod.node is None:
            return
        if pod.left == self.time.now and pod.status.get("reason") in _OUR_FAILURES:
            yield f"I13: {pod.name} was running, and was failed for {pod.status['reason']}"
        deadline = pod.spec.get("activeDeadlineSeconds")
        if deadline != self._deadlines.setdefault(pod.uid, deadline):
            self._deadlines[pod.uid] = deadline
            if not may_be_stopped(self.world, pod, self._stops_at(pod, deadline)):
                yield f"I13: {pod.name} was given {deadline} s to run, which is no limit of its own"

    def workload_changed(self, workload):
        job = workload.job
        is_news = workload.reported_to_end == self.time.now and not job.is_hidden
        if is_news and not has_timed_out(self.world, job):
            yield f"I13: {workload.name} was ended, and no pod of it has reached a time limit"

    def _stops_at(self, pod, deadline):
        """The kubelet counts from the pod's start."""
        stamp = pod.status.get("startTime")
        started = (
            datetime.fromisoformat(stamp).timestamp() if stamp else self.time.latest[pod.bound]
        )
        return max(started + deadline, self.time.latest[self.time.now])


class Promises(Check):
    """Each promise is a pod's UID, the time at which it was told, and its `startsBy`."""

    def __init__(self, world, promises):
        super().__init__(world)
        self._promises, self._freed = promises, {}

    def pod_changed(self, pod):
        if not pod.takes_capacity and pod.node:
            self._freed.setdefault(pod, self.time.latest[self.time.now])
        return ()

    def at_end(self):
        time = self.time
        for uid, reported, starts_by in self._promises:
            pod = self.world.pods[uid]
            ended = next(each for each in (pod.bound, pod.left, time.now) if each is not None)
            if time.earliest[ended] > starts_by and not self._is_excused(pod, reported, starts_by):
                late = time.earliest[ended] - starts_by
                yield f"I10: {pod.name} was still waiting {late:.0f} s after its promised start"

    def _is_excused(self, pod, reported, starts_by):
        world, time = self.world, self.time

        def meanwhile(event):
            return (
                event is not None
                and event >= 0
                and time.latest[event] >= reported
                and time.earliest[event] <= starts_by
            )

        return (
            pod.uid in world.held
            or any(map(meanwhile, world.losses))
            or any(
                (meanwhile(other.bound) and _outranks(other, pod))
                or (
                    other.gone_by < starts_by
                    and self._freed.get(other, starts_by) > other.gone_by + 1
                )
                for other in world.pods.values()
            )
        )


def _outranks(other, pod):
    return other.priority > pod.priority or other.is_privileged or not other.bound_by_us
