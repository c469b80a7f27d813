"""The cluster as it would be without some victims, within every floor and disruption budget."""

from collections import Counter
from collections.abc import Hashable, Iterable

from reconciler.model.budget import Budget
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, total
from reconciler.model.selectors import matches
from reconciler.scheduler.forecast import OVERDUE_SECONDS
from reconciler.scheduler.preemption.laws import Reach, Wanted, keeps_floor
from reconciler.scheduler.preemption.victims import Unit
from reconciler.state.cache import Cache
from reconciler.state.queues import Queue
from reconciler.state.trial import Trial

MAX_VICTIMS = 5000  # their UIDs must fit in an annotation


def _is_leaving(pod: Pod, now: float) -> bool:
    return pod.gone_by is not None and now < pod.gone_by + OVERDUE_SECONDS


def leaving_pods(cache: Cache, condemned: Iterable[Pod], now: float) -> set[Hashable]:
    """Those that are terminating, and those about to be."""
    terminating = (cache.pods[uid] for uid in cache.ledger.terminating if isinstance(uid, str))
    return {pod.uid for pod in terminating if _is_leaving(pod, now)} | {p.uid for p in condemned}


class VictimSet(Trial):
    """It begins without the pods that are leaving anyway."""

    def __init__(self, cache: Cache, wanted: Wanted, condemned: list[Pod], now: float) -> None:
        self.leaving = leaving_pods(cache, condemned, now)
        super().__init__(cache.ledger, without=self.leaving)
        self.taken: dict[Unit, list[Hashable]] = {}  # each with the keys that it removed
        self.refusals: Counter[str] = Counter()
        self._cache, self._wanted = cache, wanted
        self._before: dict[Queue, Resources] = {}
        self._spent: Counter[Hashable] = Counter()  # of budgets, and of groups' spare members
        for pod in condemned:
            self._spent.update(self._budgets(pod))

    def may_take(self, reach: Reach) -> bool:
        """Whether anything at all might be taken from behind these floors."""
        for queue in reach.floors:
            guaranteed, used = queue.spec.guaranteed, queue.meter.used
            if (
                self._wanted.owed
                and guaranteed.keys() >= self._wanted.resources
                and all(used.get(name, 0) <= guaranteed[name] for name in self._wanted.resources)
            ):
                self.refusals["their queue's guarantee"] += 1
                return False
        return True

    def take(self, unit: Unit, *, whatever_the_floor: bool = False) -> bool:
        ledger = self._cache.ledger
        keys = [key for key in unit.keys if key not in self.removed and key in ledger.entries]
        if not keys or (unit.spare_of and self._spent[unit.spare_of[0]] >= unit.spare_of[1]):
            return False
        amounts = total(ledger.charge_of(ledger.entries[key]) for key in keys)
        for queue in () if whatever_the_floor else unit.reach.floors:
            before = self._before.setdefault(queue, dict(queue.meter.used))
            if not keeps_floor(queue, before, amounts, self._wanted):
                self.refusals["their queue's guarantee"] += 1
                return False
        pods = [pod for pod in unit.pods if pod.uid not in self.removed]
        costs = Counter(budget for pod in pods for budget in self._budgets(pod))
        # The Eviction API refuses outright a pod that two budgets select.
        if any(len(self._selecting(pod)) > 1 for pod in pods) or any(
            self._spent[budget] + cost > budget.allowed for budget, cost in costs.items()
        ):
            self.refusals["a disruption budget"] += 1
            return False
        self.taken[unit] = [key for key in keys if self.remove(key)]
        self._count(unit, 1)
        return True

    def give_back(self, unit: Unit) -> None:
        self._count(unit, -1)
        for key in self.taken.pop(unit):
            self.restore(key)

    def _count(self, unit: Unit, sign: int) -> None:
        keys = set(self.taken[unit])
        for pod in unit.pods:
            for budget in self._budgets(pod) if pod.uid in keys else ():
                self._spent[budget] += sign
        if unit.spare_of:
            self._spent[unit.spare_of[0]] += sign

    def _budgets(self, pod: Pod) -> list[Budget]:
        """Those that the pod's eviction draws on."""
        return [each for each in self._selecting(pod) if pod.ready or each.guards_unready]

    def _selecting(self, pod: Pod) -> list[Budget]:
        budgets = self._cache.budgets.get(pod.namespace)
        if not budgets or pod.phase == "Pending":  # budgets do not cover a pod that never ran
            return []
        return [budget for budget in budgets.values() if matches(budget.selector, pod.labels)]
