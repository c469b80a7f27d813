"""I4: what is recorded on pods stays put."""

from tests.support.invariants.pods import OURS, json_object
from tests.support.invariants.world import Check


class Records(Check):
    def __init__(self, world):
        super().__init__(world)
        self._clocks = {}  # by gang and attempt: the earliest clock, and the pods that have had one

    def pod_changed(self, pod):
        if pod.app is None:
            return
        yield from self._check_queue(pod)
        record, key = pod.record, OURS + "attempt"
        if record and pod.annotations[key] != pod.earlier_annotations.get(key):
            yield from self._check_clock(pod, record)

    def _check_queue(self, pod):
        if pod.node is None:
            return
        earlier = pod.earlier_annotations
        if pod.bound < self.time.now and earlier.get(OURS + "recorded-for") == pod.uid:
            was = earlier.get(OURS + "queue")
            if was and was != pod.queue:
                yield f"I4: the recorded queue of {pod.name} changed from {was} to {pod.queue}"
        elif self.is_our_bind(pod) and pod.app.key[1]:
            elder = next(iter(pod.app.running.values()), pod)
            if elder.queue and elder.bound < pod.created and elder.queue != pod.queue:
                yield (
                    f"I4: {pod.name} was bound in queue {pod.queue}, while {elder.name} of the "
                    f"same application runs in {elder.queue}"
                )

    def _check_clock(self, pod, record):
        app, number, clock = pod.app, record["number"], record.get("clock")
        if clock is None:
            if record is app.attempt_number(number).record and self.world.may_be_paused(app):
                self._clocks.pop((app, number), None)
            return
        first, carriers = self._clocks.get((app, number), (clock, []))
        # With its last carrier goes all that a successor could know of the clock.
        while carriers and carriers[-1].gone:
            carriers.pop()
        if carriers and clock > first:
            yield (
                f"I4: the clock of gang {app.name}, attempt {number}, moved {clock - first:g} s "
                f"later on {pod.name}"
            )
        self._clocks[app, number] = clock, carriers
        carriers.append(pod)

        was = json_object(pod.earlier_annotations.get(OURS + "attempt"))
        genuine = pod.earlier_annotations.get(OURS + "recorded-for") == pod.uid
        # A placeholder passes to the next attempt when all the members have gone.
        if (
            genuine
            and not pod.is_placeholder
            and was.get("clock") is not None
            and was.get("number", 1) < number
        ):
            last = app.attempt_number(was.get("number", 1))
            in_time = (app.deadline(last, min) or 0) > self.time.latest[self.time.now]
            if in_time and last.started is None and not last.record.get("outcome"):
                yield (
                    f"I4: {pod.name} went on to attempt {number} of gang {app.name}, with a new "
                    f"clock, though attempt {last.number} had not ended"
                )
