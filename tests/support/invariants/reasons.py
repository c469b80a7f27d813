"""I8: the reason in a waiting pod's condition is true now.

`OverQuota` means that a limit is short. `Unschedulable` and `NoDomainFits` mean that none is, and
that the work does not fit. If the message blames a reservation, it would fit without one.
"""

import math
from collections import Counter

from tests.support.invariants.fitting import Kept
from tests.support.invariants.implied import implied_reservations
from tests.support.invariants.pods import OURS
from tests.support.invariants.world import Check

_NO_CAPACITY = ("Unschedulable", "NoDomainFits", "WaitingForNodes")
_RESERVED = "reserved for work ahead in line"
_NOMINATED = "kept for a pod that another scheduler is placing"
_MOVED = "kept for a job that is being moved"
_MESSAGE_LAG_SECONDS = 300  # all that waits is tried again, and told, this often


class Reasons(Check):
    def __init__(self, world):
        super().__init__(world)
        self._untrue = {}  # by pod and what is wrong with its reason: since when
        # A reason must be untrue for a while, so only suspects are followed closely.
        self._next_check = 0

    def at_rest(self, moment):
        before, self._untrue = self._untrue, {}
        suspects = {pod for pod, _ in before}
        if is_ready := moment.ends >= self._next_check:
            self._next_check = moment.ends + self.time.patience / 2
        for work in moment.waiting if is_ready or suspects else ():
            pod = work.lead
            for fault, lag in self._faults(work, moment) if is_ready or pod in suspects else ():
                since = self._untrue[pod, fault] = before.get((pod, fault), moment.now)
                if moment.ends > since + lag + self.time.patience:
                    self._untrue[pod, fault] = math.inf
                    yield (
                        f"I8: {pod.name} says {pod.reason} ({pod.message!r}), but since "
                        f"{since - self.time.latest[0]:.0f} s into the history {fault}"
                    )

    def _faults(self, work, moment):
        """Each with the seconds for which it is allowed to last."""
        pod, cluster = work.lead, moment.cluster
        if pod.reason == "OverQuota":
            if not self._may_lack_quota(work, moment):
                yield "no limit is short", 0
        elif pod.reason not in _NO_CAPACITY:
            # A pod with no reason at all is for waiting.py to report.
            if pod.reason and not self._may_have_other_reason(work):
                yield "it waits only for room or quota", 0
        elif short := cluster.shortages(work):
            yield f"{short[0][0]} is short of {short[0][1]}", 0
        elif cluster.fits(work):
            if len(self.world.waiting) == len(work.pods) and not implied_reservations(self.world):
                yield "it fits, and nothing else waits", 0
            elif not work.is_gang and not any(each in pod.message for each in self._kept_for):
                yield "only a reservation can be in its way", _MESSAGE_LAG_SECONDS
        elif _RESERVED in pod.message.partition(": ")[0] and not any(cluster.placements(work)):
            yield "it would not fit if nothing were reserved", _MESSAGE_LAG_SECONDS

    @property
    def _kept_for(self):
        world = self.world
        return [_RESERVED, *[_NOMINATED] * bool(world.foreign), *[_MOVED] * bool(world.jobs.moves)]

    def _may_have_other_reason(self, work):
        pod = work.lead
        return {
            "WaitingForGang": pod.app.declarations and not (work.is_gang and pod.group),
            "OverResourceQuota": work.is_gang,
            "DevicesNotReady": pod.device_claims,
            "InvalidTopology": work.is_gang,
            "InvalidTimeLimit": pod.time_limit < math.inf or OURS + "time-limit" in pod.annotations,
        }.get(pod.reason)

    def _may_lack_quota(self, work, moment):
        """Beside what runs, lost members, and all other waiting work, which may be ahead of it."""
        cluster, config, quota = moment.cluster, self.world.config.current, {}
        if cluster.shortages(work):
            return True
        if sum(len(each.pods) for each in moment.waiting) < len(self.world.waiting):
            return True  # what the others need is not known
        others = (each for each in moment.waiting if each is not work)
        claims = [(each.queue, each.lead.user, cluster.demand(each)) for each in others]
        for queue, user, amounts in claims:
            for name, _, limit, _ in config.limits_on(queue, *user):
                on_any_model = {key: amounts[key.partition("@")[0]] for key in limit.resources}
                quota.setdefault(name, Counter()).update(on_any_model)
        kept = [Kept(None, {}, quota), *implied_reservations(self.world)]
        anywhere = ([name] * len(work.slots) for name in self.world.nodes)
        return any(cluster.shortages(work, kept, nodes) for nodes in (None, *anywhere))
