"""The cluster as it would be without some victims, within guarantees and disruption budgets."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from reconciler.model.resources import Resources, total
from reconciler.scheduler.preemption import floors
from reconciler.scheduler.preemption.victims import (
    Candidates,
    Loss,
    Protected,
    Protection,
    ScopeOf,
    VictimGroup,
)
from reconciler.state.queues import Queue
from reconciler.state.trial import Trial


class VictimSet(Trial):
    """A trial without the victims taken so far, and without the pods that are leaving anyway."""

    def __init__(self, candidates: Candidates, wanted: floors.WantedResources) -> None:
        super().__init__(candidates.state.cache.ledger, without=candidates.leaving)
        self.taken: dict[VictimGroup, list[Hashable]] = {}  # each with the keys that it removed
        # What a search may override, once it has failed without.
        self.crossable: frozenset[Queue] = frozenset()
        self.waited = -math.inf  # budgets protect a group whose patience is longer than this
        # What has been in the way.
        self.protected: set[Protected] = set()
        self.patiences: set[float] = set()
        self.below_floor: dict[VictimGroup, None] = {}
        self._candidates, self._budgets, self._wanted = candidates, candidates.budgets, wanted
        self._before: dict[Queue, Resources] = {}
        self._spent = Counter(self._budgets.drawn_on(candidates.underway.condemned))
        self._spares_taken: Counter[Hashable] = Counter()

    def groups_in(self, scope_of: ScopeOf) -> tuple[list[VictimGroup], int]:
        """Return the groups that are worth trying, and how many pods are in scope."""
        groups, count = [], 0
        for leaf in self._candidates.apps:
            if (scope := scope_of(leaf)) is None:
                continue
            if isinstance(scope, Protection):
                self.protected.add(Protected(scope, leaf.path))
            elif any(floors.has_borrowed_nothing(queue, self._wanted) for queue in scope.floors):
                self.protected.add(Protected(Protection.GUARANTEE, leaf.path))
                count += leaf.quota.used.get("pods", 0)
            else:
                groups += (found := self._candidates.in_queue(leaf, scope))
                count += len({pod for group in found for pod in group.pods})
                if leaf in self._candidates.with_young_pods:
                    self.protected.add(Protected(Protection.MIN_RUNTIME, leaf.path))
        return groups, count

    def overrides(self, group: VictimGroup) -> int | None:
        """Return what taking the group now would override, as in its Cost. None if it must stay."""
        if group.spare_of and self._spares_taken[group.spare_of[0]] >= group.spare_of[1]:
            return None
        pods, charge, ledger, overridden = group.pods, group.charge, self._ledger, 0
        if not self.removed.keys().isdisjoint(group.keys):
            if not (keys := [key for key in group.keys if key not in self.removed]):
                return None
            pods = tuple(pod for pod in pods if pod.uid not in self.removed)
            charge = total(ledger.charge_of(ledger.entries[key]) for key in keys)
        for queue in group.scope.floors:
            if queue not in self._before:
                self._before[queue] = dict(queue.quota.used)
            if not floors.keeps_floor(queue, self._before[queue], charge, self._wanted):
                if not (queue in self.crossable and floors.may_cross(queue, charge, self._wanted)):
                    self.protected.add(Protected(Protection.GUARANTEE, queue.path))
                    self.below_floor[group] = None
                    return None
                overridden = 1
        guarded = self._candidates.underway.guarded
        if self._budgets.forbid(pods, self._spent) or (
            guarded and any(pod.uid in guarded for pod in pods)
        ):
            if group.patience > self.waited:
                self.protected.add(Protected(Protection.BUDGET, group.app.account.queue.path))
                self.patiences.add(group.patience)
                return None
            overridden = 2
        return overridden

    def try_take(self, group: VictimGroup) -> bool:
        if allowed := self.overrides(group) is not None:
            self.take(group)
        return allowed

    def take(self, group: VictimGroup) -> None:
        self.taken[group] = [key for key in group.keys if self.remove(key)]
        self._count(group, 1)

    def give_back(self, *groups: VictimGroup) -> None:
        for group in groups:
            self._count(group, -1)
            for key in self.taken.pop(group):
                self.restore(key)

    def spare(self, groups: Iterable[VictimGroup], works: Callable[[], bool]) -> bool:
        """Give these groups back if the plan works without them, and return whether it does."""
        self.give_back(*(groups := list(groups)))
        if not (needless := works()):
            for group in groups:
                self.take(group)
        return needless

    def merge_members_into_their_gangs(self) -> None:
        """Merge members taken before their whole gang into it, so that none is spared alone."""
        for gang in [group for group in self.taken if group.cost.loss is Loss.GANG]:
            if len(self.taken[gang]) < len(gang.keys):
                keys = set(gang.keys)
                self.give_back(*[group for group in self.taken if keys.issuperset(group.keys)])
                self.take(gang)

    def _count(self, group: VictimGroup, sign: int) -> None:
        if self._candidates.state.cache.budgets:
            keys = set(self.taken[group])
            pods = [pod for pod in group.pods if pod.uid in keys]
            for budget, cost in self._budgets.drawn_on(pods).items():
                self._spent[budget] += sign * cost
        if group.spare_of:
            self._spares_taken[group.spare_of[0]] += sign
