"""Quota preemption: bringing a queue back within a max that was lowered."""

from reconciler.model.resources import total
from reconciler.scheduler.preemption.floors import WantedResources
from reconciler.scheduler.preemption.victim_set import VictimSet
from reconciler.scheduler.preemption.victims import Candidates, PreemptionScope, VictimGroup
from reconciler.state.queues import Queue


def excess_of(queue: Queue) -> dict[str, int]:
    used = queue.quota.used
    return {n: used[n] - most for n, most in queue.spec.max.items() if used.get(n, 0) > most}


def victims_over_max(candidates: Candidates, queue: Queue) -> list[VictimGroup]:
    """Return victims that free at most the excess. A pod bigger than what is left of it stays."""

    def scope_of(leaf: Queue) -> PreemptionScope | None:
        lineage = list(leaf.lineage())
        if queue not in lineage:
            return None
        within = lineage[: lineage.index(queue) + 1]
        return PreemptionScope(tuple(each for each in within if each.spec.guaranteed))

    ledger = candidates.state.cache.ledger
    with VictimSet(candidates, WantedResources(excess_of(queue).keys())) as trial:
        for group in sorted(trial.groups_in(scope_of)[0], key=lambda group: group.cost):
            if not (over := excess_of(queue)):
                break
            entries = (ledger.entries[key] for key in group.keys if key not in trial.removed)
            frees = total(map(ledger.charge_of, entries))
            concerned = over.keys() & frees.keys()
            if concerned and all(frees[name] <= over[name] for name in concerned):
                trial.try_take(group)
        return list(trial.taken)
