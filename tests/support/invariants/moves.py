"""I17, for moves: a job moves only with consent, not too often, and never in vain.

A pod was moved if we took it while its job's record held a destination for it. That record may be
seen later than the pod's end, so what it needs is noted then and judged at the end of the history.
"""

from typing import NamedTuple

from tests.support.invariants.config import lineage
from tests.support.invariants.jobs import owner_of
from tests.support.invariants.matching import selects
from tests.support.invariants.pods import OURS, Pod, seconds
from tests.support.invariants.world import Check


class _Taken(NamedTuple):
    pod: Pod
    has_consented: bool
    is_protected: bool  # by a disruption budget
    interval: float


class Moves(Check):
    def __init__(self, world):
        super().__init__(world)
        self._taken, self._stopped = {}, {}

    def pod_changed(self, pod):
        if pod.node and not pod.takes_capacity:
            self._stopped.setdefault(pod, self.time.now)
        if pod.job and pod.node and pod.left == self.time.now:
            configs = [*filter(None, self.world.config.believable())]
            texts = [each.inherited(pod.queue or "", "moves.min-interval") for each in configs]
            interval = min((seconds(text or "1h") for text in texts), default=3600)
            self._taken[pod] = _Taken(
                pod, _consents(pod, configs), self._is_protected(pod), interval
            )
        return ()

    def at_end(self):
        last = {}  # by job: the pods of its last move, and when that was recorded
        for pod, has_consented, is_protected, interval in self._taken.values():
            if (move := self.world.jobs.move_of(pod)) is None:
                continue
            if not owner_of(pod.meta):
                yield f"I17: {pod.name} was moved, though nothing makes it again"
            elif not has_consented:
                yield f"I17: {pod.name} was moved without its consent"
            if is_protected:
                yield f"I17: {pod.name} was moved past a disruption budget"
            uids, at = last.get(pod.job, ((), None))
            if pod.uid not in uids:
                if at is not None and self.time.latest[pod.left] + 1 < at + interval:
                    yield f"I17: {pod.name} was moved within moves.min-interval of its job's last"
                last[pod.job] = move.slots.keys(), move.at
            yield from self._left_waiting(pod, move)

    def _is_protected(self, pod):
        """By a budget that has allowed nothing since before the move could have been planned."""
        is_ready = any(
            (each["type"], each["status"]) == ("Ready", "True")
            for each in pod.status.get("conditions", ())
        )
        return is_ready and any(
            namespace == pod.namespace
            and selects(selector, pod.labels)
            and self.time.known(pod.relabelled)
            and all(each == 0 for each in self.world.disruptions[namespace, name].believable())
            for (namespace, name), selector in self.world.budgets.items()
        )

    def _left_waiting(self, pod, move):
        """Once all that was to leave has, the work that it made way for starts, and so does it."""
        world, time = self.world, self.time
        plan = [p for p in self._taken if (m := world.jobs.move_of(p)) and m.is_with(move)]
        if any(each.takes_capacity for each in plan) or self._may_be_upset(move):
            return
        freed = time.latest[max(self._stopped[each] for each in plan)]
        replacements = sorted(
            (each for each in pod.job.pods if each.created > move.began), key=lambda p: p.created
        )
        for other in (world.pods.get(move.for_pod), *replacements[: len(move.slots)]):
            if other is None or other.uid in world.held or any(other.claims):
                continue
            ended = next(each for each in (other.bound, other.left, time.now) if each is not None)
            since = max(freed, time.latest[other.created])
            if time.earliest[ended] > since + time.patience and time.term_start() < move.began:
                what = "its replacement" if other.job is pod.job else "it made way for"
                yield f"I17: {pod.name} was moved, and {other.name}, {what}, did not then start"

    def _may_be_upset(self, move):
        """By something that the plan could not know of, or that goes before it."""
        world = self.world
        if world.was_paused or not world.undisturbed_since(move.began):
            return True
        queues = world.config.current.queues if world.config.current else {}
        return any(
            queues[path].guaranteed
            for pod in world.pods.values()
            if pod.queue and pod.bound is not None and pod.bound > move.began
            if pod.uid != move.for_pod
            for path in queues.keys() & set(lineage(pod.queue))
        )


def _consents(pod, configs):
    workload = pod.job.workload
    sources = [pod.annotations, pod.earlier_annotations]
    sources += [workload.annotations] if workload and workload.kind != "Job" else []
    if said := [each[OURS + "movable"] for each in sources if OURS + "movable" in each]:
        return any(each.strip().lower() == "true" for each in said)
    return any(each.inherited(pod.queue or "", "moves") == "enabled" for each in configs)
