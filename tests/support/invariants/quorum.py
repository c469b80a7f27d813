"""I2 for gangs from operators: none starts without room for its minimum."""

from tests.support.invariants.minimums import minimum_of
from tests.support.invariants.world import Check


class Quorum(Check):
    def __init__(self, world):
        super().__init__(world)
        self._starts = []  # a first bind, its attempt, and the members that had to be bound

    def pod_changed(self, pod):
        app = pod.app
        if not self.is_our_bind(pod) or pod.is_placeholder or not app.is_recorded:
            return
        attempt = app.attempt_of(pod)
        if (
            attempt.started != self.time.now
            or attempt.record.get("outcome")
            or app.running.keys() - {pod.uid}
        ):
            return
        minimum, members, others = minimum_of(pod, self.world.gang_objects), 0, 0
        for other in app.pods.values():
            if other.status.get("phase") == "Succeeded":
                others += 1
            elif other.live or (other.left > pod.created and not self.time.known(other.left)):
                others += other.is_placeholder and other.node is not None
                members += not (other.is_placeholder or other.gated)
        others += sum(map(attempt.held, attempt.record.get("holds") or ()))
        if members + others < minimum:
            yield (
                f"I2: {pod.name} of gang {app.name} was bound with {members + others} of its "
                f"{minimum} members there or held for"
            )
        else:
            self._starts.append((pod, attempt, minimum - others))

    def at_end(self):
        for pod, attempt, due in self._starts:
            bound = sum(
                not other.is_placeholder and other.node is not None and other.bound >= pod.bound
                for other in pod.app.pods.values()
            )
            if bound < due and self._is_left_short(pod, attempt):
                yield (
                    f"I2: {pod.name} of gang {pod.app.name} was bound as the first of {due} "
                    f"members, and only {bound} were"
                )

    def _is_left_short(self, pod, attempt):
        world, app = self.world, pod.app
        if attempt.record.get("outcome") or world.paused or not world.undisturbed_since(pod.bound):
            return False
        left = [
            other
            for other in app.pods.values()
            if not (other.node or other.is_placeholder) and (other.live or other.left > pod.created)
        ]
        if any(not other.live or other.reason == "SchedulerError" for other in left):
            return False
        # A condition written just before the plan may land just after its first bind.
        return self.time.overdue(self.time.latest[pod.bound]) or any(
            other.reason == "Unschedulable" and self.time.known(pod.bound, other.explained)
            for other in left
        )
