"""I10 and I13: a promised start is kept, and we end a running pod only at a limit that it has."""

from tests.support.invariants.pods import OURS, json_object, seconds
from tests.support.invariants.world import Check

_OUR_FAILURES = ("ApplicationRejected", "ResourceReservationTimeout")


class Endings(Check):
    """Deletions, the rest of I13, are I7's."""

    def __init__(self, world):
        super().__init__(world)
        self._deadlines = {}

    def pod_changed(self, pod):
        if not pod.ours or pod.node is None:
            return
        if pod.left == self.time.now and pod.status.get("reason") in _OUR_FAILURES:
            yield f"I13: {pod.name} was running, and was failed for {pod.status['reason']}"
        deadline = pod.spec.get("activeDeadlineSeconds")
        if deadline != self._deadlines.setdefault(pod.uid, deadline):
            self._deadlines[pod.uid] = deadline
            recorded = json_object(pod.annotations.get(OURS + "run-time")).get("limit")
            asked = seconds(pod.annotations.get(OURS + "time-limit", ""))
            from_elsewhere = pod.meta.get("ownerReferences") or self.world.time_limits_configured
            if deadline != asked and not (deadline == recorded and from_elsewhere):
                yield f"I13: {pod.name} was given {deadline} s to run, which is no limit of its own"


class Promises(Check):
    """Each promise is a pod's UID, the time at which it was told, and its `startsBy`."""

    def __init__(self, world, promises):
        super().__init__(world)
        self._promises, self._freed = promises, {}

    def pod_changed(self, pod):
        if not pod.takes_room and pod.node:
            self._freed.setdefault(pod, self.time.latest[self.time.now])
        return ()

    def at_end(self):
        time = self.time
        for uid, told, starts_by in self._promises:
            pod = self.world.pods[uid]
            ended = next(each for each in (pod.bound, pod.left, time.now) if each is not None)
            if time.earliest[ended] > starts_by and not self._is_excused(pod, told, starts_by):
                late = time.earliest[ended] - starts_by
                yield f"I10: {pod.name} was still waiting {late:.0f} s after its promised start"

    def _is_excused(self, pod, told, starts_by):
        world, time = self.world, self.time

        def meanwhile(event):
            return (
                event is not None
                and event >= 0
                and time.latest[event] >= told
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
