"""Quota preemption: bringing a queue back within a max that was lowered."""

from collections.abc import Mapping

from reconciler.model.pod import Pod
from reconciler.model.resources import total
from reconciler.scheduler.preemption import laws
from reconciler.scheduler.preemption.victim_set import MAX_VICTIMS, VictimSet
from reconciler.scheduler.preemption.victims import Unit, Victims
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Queue


def excess_of(queue: Queue) -> dict[str, int]:
    used = queue.meter.used
    return {n: used[n] - most for n, most in queue.spec.max.items() if used.get(n, 0) > most}


def victims_over_max(
    state: LeaderState, queue: Queue, condemned: list[Pod], spared: Mapping[str, float], now: float
) -> list[Unit]:
    """At most the excess is freed, so a pod that is bigger than what is left of it stays."""

    def reach_of(leaf: Queue) -> laws.Reach | None:
        lineage = list(leaf.lineage())
        if queue not in lineage:
            return None
        within = lineage[: lineage.index(queue) + 1]
        return laws.Reach(laws.ANY_PRIORITY, tuple(q for q in within if q.spec.guaranteed))

    ledger = state.cache.ledger
    with VictimSet(state.cache, laws.Wanted(excess_of(queue).keys()), condemned, now) as trial:
        units, _ = Victims(state, spared, now).within(reach_of, None, trial.leaving, trial.may_take)
        for unit in sorted(units, key=lambda unit: unit.preference):
            over = excess_of(queue)
            if not over or len(trial.taken) >= MAX_VICTIMS:
                break
            entries = (ledger.entries[key] for key in unit.keys if key not in trial.removed)
            frees = total(map(ledger.charge_of, entries))
            concerned = over.keys() & frees.keys()
            if concerned and all(frees[name] <= over[name] for name in concerned):
                trial.take(unit)
        return list(trial.taken)
