"""Which disruption budgets select a pod.

A plan counts them by the Eviction API's own rules, so that it is not refused halfway. A ready pod
takes one of `disruptionsAllowed`, which counts as 0 while the budget's status is out of date. An
unready pod takes none under `AlwaysAllow`, or while the budget has the healthy pods that it wants.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from itertools import chain, islice

from reconciler.model.budget import Budget
from reconciler.model.pod import Pod
from reconciler.model.selectors import matches
from reconciler.state.cache import Cache

# For one pod. The Eviction API still applies any that are left out, and its refusal is heeded.
_MOST_COMPARED = 32
_Index = dict[tuple[str, str] | None, list[Budget]]


class Budgets:
    """The disruption budgets that select each pod, valid until a budget or a label changes."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._indexes: dict[str, _Index] = {}  # by namespace
        self._found: dict[str, list[Budget]] = {}

    def selecting(self, pod: Pod) -> list[Budget]:
        """Return the budgets that the Eviction API consults: none for a pod that is not running."""
        return self.matching(pod) if pod.live and pod.phase != "Pending" else []

    def matching(self, pod: Pod) -> list[Budget]:
        """Return the budgets that select the pod, or will once it runs."""
        if not (budgets := self._cache.budgets.get(pod.namespace)):
            return []
        if pod.uid not in self._found:
            if (index := self._indexes.get(pod.namespace)) is None:
                index = self._indexes[pod.namespace] = _by_rarest_label(budgets.values())
            near = chain.from_iterable(index.get(key, ()) for key in (*pod.labels.items(), None))
            self._found[pod.uid] = [
                each for each in islice(near, _MOST_COMPARED) if matches(each.selector, pod.labels)
            ]
        return self._found[pod.uid]

    def drawn_on(self, pods: Collection[Pod]) -> dict[Budget, int]:
        """Return how many disruptions of each budget their eviction takes."""
        costs: dict[Budget, int] = {}
        for pod in pods:
            for budget in self.selecting(pod):
                if pod.ready or budget.guards_unready:
                    costs[budget] = costs.get(budget, 0) + 1
        return costs

    def forbid(self, pods: Collection[Pod], spent: Counter[Budget]) -> bool:
        """Return whether an eviction would be refused, as it is for a pod in two budgets."""
        if not self._cache.budgets:
            return False
        return any(len(self.selecting(pod)) > 1 for pod in pods) or any(
            spent[budget] + cost > budget.allowed for budget, cost in self.drawn_on(pods).items()
        )


def guarded(cache: Cache, keys: Iterable[Hashable]) -> list[str]:
    """Return the UIDs of the pods that budgets would keep, if all of these were evicted."""
    budgets, kept = Budgets(cache), []
    spent: Counter[Budget] = Counter()
    for key in keys if cache.budgets else ():
        if isinstance(key, str) and (pod := cache.pods.get(key)):
            if budgets.forbid([pod], spent):
                kept.append(key)
            else:
                spent.update(budgets.drawn_on([pod]))
    return kept


def _by_rarest_label(budgets: Collection[Budget]) -> _Index:
    """File each budget under a label that it requires, or under None."""
    required = [[need for need in each.selector if need.operator == "In"] for each in budgets]
    popularity = Counter(chain.from_iterable(required))
    index: _Index = defaultdict(list)
    for budget, needs in zip(budgets, required, strict=True):
        need = min(needs, key=popularity.__getitem__, default=None)
        for key in [(need.key, value) for value in need.values] if need else [None]:
            index[key].append(budget)
    return index
