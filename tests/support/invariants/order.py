"""I14: no work starts ahead of work that the queues put before it, but by a listed ground.

Work is before other work if its priority is higher where their queues part, or if it is older in
a `fifo` leaf. It is overtaken if it still waits, and what started took room that it would have
fitted, or that is reserved for it.
"""

import math
from collections import Counter, defaultdict

from tests.support.invariants.config import lineage
from tests.support.invariants.fitting import Cluster, Kept
from tests.support.invariants.implied import implied_reservations
from tests.support.invariants.pods import OURS, json_object
from tests.support.invariants.world import Check

_GATHERING_SECONDS = 1


class Order(Check):
    def __init__(self, world):
        super().__init__(world)
        self._started = {}  # in this burst: by gang or pod, the pods that were bound
        self._shortest_run = math.inf

    def pod_changed(self, pod):
        if pod.node and pod.finished and pod.left == self.time.now:
            run = self.time.latest[pod.left] - self.time.latest[pod.bound]
            self._shortest_run = min(self._shortest_run, run)
        if self.is_our_bind(pod):
            self._started.setdefault(pod.app if pod.group else pod, []).append(pod)
        elif pod.node and (pod.gone or pod.left == self.time.now):
            self._started.clear()  # they were chosen when there was less room
        return ()

    def at_rest(self, moment):
        started, self._started = self._started, {}
        if self.world.upset >= moment.began or self.world.was_topped:
            return
        for pods in started.values():
            seen = moment.reserved_during(pods[0].bound)
            uids = {pod.uid for pod in pods}
            later = [p for each in started.values() for p in each if p.bound > pods[-1].bound]
            own = [kept for each in seen for kept in each if kept.holder in uids]
            for work in moment.waiting:
                if not self._is_before(work, pods, moment):
                    continue
                if self._has_ground(pods, work, own, moment):
                    continue
                if how := self._overtaking(pods, later, work, seen, moment):
                    yield (
                        f"I14: {pods[0].name} of {pods[0].queue} started {moment.age:.0f} s into "
                        f"the history, ahead of {work.lead.name} of {work.queue}, {how}"
                    )

    def _is_before(self, work, pods, moment):
        newest = max(self.time.latest[each.created] for each in work.pods)
        if newest > moment.now - _GATHERING_SECONDS:
            return False
        if (margin := self._margin(work, pods)) != 0:
            return margin is not None and margin > 0
        config, first = self.world.config.current, pods[0]
        is_fifo = config.inherited(work.queue, "application.sort.policy") in ("", "fifo")
        by_age = is_fifo and not config.property(work.queue, "fairshare.half-life")
        is_older = newest + 1 < self.time.latest[first.app.created]  # dates are in whole seconds
        return by_age and work.queue == first.queue and is_older

    def _margin(self, work, pods):
        """By how much its priority is higher, if the queue where their paths part goes by that.

        None if a queue on the way does not, and so shows the priority of whatever is first in it.
        """
        config, queue = self.world.config.current, pods[0].queue
        common = next(path for path in lineage(queue) if path in lineage(work.queue))
        if config.inherited(common, "application.sort.priority") == "disabled":
            return 0
        below = set(lineage(queue)) ^ set(lineage(work.queue))
        if any(config.inherited(path, "application.sort.priority") == "disabled" for path in below):
            return None
        theirs = config.priority_against(queue, max(pod.priority for pod in pods), work.queue)
        return config.priority_against(work.queue, work.priority, queue) - theirs

    def _has_ground(self, pods, work, own, moment):
        """One that puts them first, whatever is reserved."""
        first, queues = pods[0], self.world.config.current.queues
        taken = self.world.jobs.taken_from(first.job) if first.job else []
        own_side = queues.keys() & set(lineage(first.queue)) - set(lineage(work.queue))
        return (
            first.is_privileged
            or any(
                each.is_for(first.queue) and each.next_start(moment.now) <= moment.now
                for each in self.world.calendar.current or ()
            )
            or not all(each.is_ordinary for each in own)  # it preempts, or has begun
            # Its gang has begun, it replaces a lost member, or its driver waits for it.
            or (first.group and first.app.attempt.begun < moment.began)
            or (
                first.app.key[1] and any(p.bound < moment.began for p in first.app.running.values())
            )
            or any(self.world.jobs.move_of(each) for each in taken)  # to its destination
            or (taken and self._margin(work, pods) <= 0)  # it has kept its age
            or any(queues[path].guaranteed for path in own_side)
            or (own and self._margin(work, pods) <= 0)
        )

    def _overtaking(self, pods, later, work, seen, moment):
        instead, uids = Cluster(self.world, without=pods), {pod.uid for pod in work.pods}
        before = Cluster(self.world, without=[*pods, *later])  # those answer for themselves
        if instead.fits(work):
            if not before.fits(work):
                return None  # its spread or affinity was met only by a later pod
            parties = uids | {pod.uid for pod in pods}
            others = _merged(kept for each in seen for kept in each if kept.holder not in parties)
            others += implied_reservations(self.world)
            if instead.fits(work, others) and not self._goes_shortest_first(pods, work, others):
                return None if moment.cluster.fits(work, others) else "which would have fitted"
            return None
        own = [next((kept for kept in each if kept.holder in uids), None) for each in seen]
        if None in own or any(self._backfills(pods, k, moment.now) for k in own):
            return None
        for node in {pod.node for pod in pods}:
            taken = sum((pod.requests for pod in pods if pod.node == node), Counter())
            free = before.free_on(node)
            if not any(each.is_ordinary for each in own):  # a preemptor also has what is leaving
                leaving = (pod for pod in self.world.on_node[node].values() if not pod.live)
                free = sum((pod.requests for pod in leaving), Counter(free))
            for name, amount in taken.items():
                kept = min(each.capacities.get(node, {}).get(name, 0) for each in own)
                if kept and amount + kept > free[name]:
                    return f"in {name} that is reserved for it on {node}"
        return None

    def _goes_shortest_first(self, pods, work, reservations):
        """As work of equal priority does behind a holder in its own leaf."""
        holders = filter(None, (self.world.pods.get(each.holder) for each in reservations))
        return self._margin(work, pods) <= 0 and any(
            holder.asked_queue == work.queue for holder in holders
        )

    def _backfills(self, pods, reservation, now):
        """A guess is made when the pod is filed, and recorded anew, so only its least is known."""

        def is_gone_in_time(pod):
            run = json_object(pod.annotations.get(OURS + "run-time"))
            estimate = min(run["expected"], self._shortest_run) if "expected" in run else math.inf
            seconds = run.get("limit", min(pod.time_limit, estimate))
            ends = now + (seconds if reservation.is_strict else min(seconds, estimate))
            return run.get("borrowed") or ends <= (reservation.start or 0) + 1

        return all(map(is_gone_in_time, pods))


def _merged(reservations):
    """One for each holder, with the most that it kept anywhere."""
    capacities, quotas = defaultdict(dict), defaultdict(dict)
    for each in reservations:
        for most, parts in (
            (capacities[each.holder], each.capacities),
            (quotas[each.holder], each.quota),
        ):
            for key, amounts in parts.items():
                most[key] = most.get(key, Counter()) | Counter(amounts)
    return [Kept(holder, capacities[holder], quotas[holder]) for holder in capacities]
