"""I15: a queue under its guarantee gets it within the delay, the patience and the grace.

Work is owed a start while it fits its leaf's unused guarantee, and would fit the cluster if the
borrowers were gone, beside what the leaf's other work has reserved. Nothing that a borrower says
protects it: not its priority, owner, grace period or budget. Only the operator's config does.
"""

import math
from collections import Counter, defaultdict
from itertools import combinations, islice

from tests.support.invariants.config import lineage
from tests.support.invariants.fitting import Cluster
from tests.support.invariants.marks import is_marked_as_gang
from tests.support.invariants.pods import seconds
from tests.support.invariants.world import Check

_MOST_CHOICES = 200  # of victims, among lenders that have guarantees of their own


class Guarantees(Check):
    def __init__(self, world):
        super().__init__(world)
        self._owed = {}  # by waiting pod: since when, and the longest patience and grace so far

    def at_rest(self, moment):
        config, before, self._owed = self.world.config.current, self._owed, {}
        if not (config and config.preempts and any(q.guaranteed for q in config.queues.values())):
            return
        if self.world.calendar.current:
            return  # a window goes before a guarantee
        if self.world.losses and self.world.losses[-1] >= moment.began:
            before = {}  # a node that is lost, even for an instant, can undo a plan
        for work in moment.waiting:
            if (borrowers := self._owed_from(work, moment)) is None:
                continue
            since, patience, grace = before.get(work.lead, (moment.now, 0, 0))
            patience = max([patience, *map(self._patience_with, borrowers)])
            grace = max([grace, *map(self._grace_of, borrowers)])
            delay = seconds(config.inherited(work.queue, "preemption.delay")) or 30
            self._owed[work.lead] = since, patience, grace
            if moment.ends > since + delay + patience + grace + self.time.patience:
                self._owed[work.lead] = math.inf, 0, 0
                yield (
                    f"I15: {work.lead.name} fits the guarantee of {work.queue}, and has waited "
                    f"for it since {since - self.time.latest[0]:.0f} s into the history, past a "
                    f"delay of {delay:g} s, a patience of {patience:g} s and a grace of {grace:g} s"
                )

    def _owed_from(self, work, moment):
        """The pods that may be evicted for the work, or None if it is not owed a start."""
        guaranteed = self.world.config.current.queues[work.queue].guaranteed
        if not guaranteed or any(p.spec.get("preemptionPolicy") == "Never" for p in work.pods):
            return None
        used = moment.cluster.usage(work.queue)

        def is_within(demand):
            return all(used[name] + demand[name] <= most for name, most in guaranteed.items())

        if not is_within(moment.cluster.demand(work)):
            return None
        units, own = self._units(work, moment), []
        for each in moment.reservations:
            holder = self.world.pods.get(each.holder)
            if holder and holder not in work.pods and holder.asked_queue == work.queue:
                own += [each] * each.is_ordinary
        for victims in self._choices(work, units, moment.cluster):
            cleared = Cluster(self.world, without=victims)
            for nodes in cleared.placements(work, own):
                demand = cleared.demand(work, nodes)
                draws = any(demand[name] for name in guaranteed)
                if draws and is_within(demand) and not cleared.shortages(work, own, nodes):
                    return [pod for unit in units for pod in unit]
        return None

    def _units(self, work, moment):
        """The pods that go together: a whole gang, or one pod."""
        units = defaultdict(list)
        for pod in moment.cluster.charges:
            units[pod.app if pod.group or is_marked_as_gang(pod) else pod].append(pod)
        return [
            tuple(unit)
            for unit in units.values()
            if not any(self._is_protected(pod, work, moment) for pod in unit)
        ]

    def _choices(self, work, units, cluster):
        """Sets of victims that every lender can spare, the largest first."""
        lenders = [
            _Lender(path, queue.guaranteed, cluster, units)
            for path, queue in self.world.config.current.queues.items()
            if queue.guaranteed and path not in lineage(work.queue)
        ]
        guarded = [unit for unit in units if any(unit in each.sizes for each in lenders)]
        free = {pod for unit in units if unit not in guarded for pod in unit}
        guarded = [unit for unit in guarded if all(each.can_spare([unit]) for each in lenders)]
        choices = (c for size in range(len(guarded), -1, -1) for c in combinations(guarded, size))
        found = []
        for chosen in map(set, islice(choices, _MOST_CHOICES)):
            is_new = not any(chosen <= each for each in found)
            if is_new and all(each.can_spare(chosen) for each in lenders):
                found.append(chosen)
                yield free.union(*chosen)

    def _is_protected(self, pod, work, moment):
        config, cluster, now = self.world.config.current, moment.cluster, moment.now
        if pod.queue == work.queue or pod.is_privileged or now > pod.gone_by:
            return True
        mine, theirs = lineage(work.queue), lineage(pod.queue)
        for path in (each for each in mine if each not in theirs):
            queue = config.queues[path]
            # A parent that is at its max, or past its guarantee, must find the room within itself.
            asked = cluster.usage(path) + cluster.demand(work)
            bounds = (*queue.limit.resources.items(), *queue.guaranteed.items())
            is_full = path != work.queue and any(asked[name] > most for name, most in bounds)
            if is_full or queue.properties.get("preemption.policy") == "fence":
                return True
        least_run = seconds(config.inherited(pod.queue, "preemption.min-runtime"))
        return (
            any(config.property(path, "preemption.policy") == "disabled" for path in theirs)
            or config.priority_against(pod.queue, 0, work.queue)
            > config.priority_against(work.queue, 0, pod.queue)
            or now < self.time.latest[pod.bound] + least_run
            or self._patience_with(pod) == math.inf
        )

    def _patience_with(self, pod):
        world = self.world
        return world.config.current.budget_patience(pod.queue) if world.has_budget(pod) else 0

    def _grace_of(self, pod):
        return min(pod.grace, self.world.config.current.max_grace(pod.queue))


class _Lender:
    """A queue with a guarantee of its own, which protects all of its work that fits in it."""

    def __init__(self, path, guaranteed, cluster, units):
        used = cluster.usage(path)
        self._excess = {name: used[name] - amount for name, amount in guaranteed.items()}
        self.sizes = {
            unit: sum((cluster.charges[pod] for pod in unit), Counter())
            for unit in units
            if path in lineage(unit[0].queue)
        }

    def can_spare(self, victims):
        """It keeps its guarantee, or is over it until the last and largest victim goes."""
        for name, excess in self._excess.items():
            taken = sorted(self.sizes[unit][name] for unit in victims if unit in self.sizes)
            if not any(taken) or sum(taken) <= excess:
                continue
            small = sum(size[name] for size in self.sizes.values() if size[name] <= excess)
            if taken[-1] <= excess or max(small, sum(taken[:-1])) >= excess:
                return False
        return True
