"""Quota preemption: bringing a queue back within a max that was lowered."""

from reconciler.model.resources import describe, total
from reconciler.policy.preemption import laws
from reconciler.policy.preemption.reclaim import MAX_VICTIMS, record_of, take_seats
from reconciler.policy.preemption.trial import trial_for
from reconciler.policy.preemption.victims import Unit, candidates
from reconciler.state.board import Board
from reconciler.state.preemptions import Preemption
from reconciler.state.queues import Queue


def enforce_max(board: Board, path: str, now: float) -> None:
    tree, since = board.cache.apps.tree, board.preemptions.over_max_since
    queue = tree.queues.get(path)
    delay = queue.spec.properties.quota_preemption_delay if queue else 0
    if queue is None or not (delay and tree.partition.quota_preemption_enabled):
        since.pop(path, None)
        return
    # A resize can pass the max too, with no change of config.
    board.to_reclaim.mark_at(path, now + board.cache.tuning.preemption_retry_seconds)
    if not _excess(queue):
        since.pop(path, None)
    elif now < (due := since.setdefault(path, now) + delay):
        board.to_reclaim.mark_at(path, due)
    elif not laws.switched_off(board) and (units := _choose(board, queue, now)):
        cause = f"because queue {path} is over its max by {describe(_excess(queue))}"
        preemption = Preemption(record_of(units, now), cause, now)
        take_seats(board, units, cause, now)
        board.preemptions.begin(preemption)


def _excess(queue: Queue) -> dict[str, int]:
    used = queue.meter.used
    return {n: used[n] - most for n, most in queue.spec.max.items() if used.get(n, 0) > most}


def _choose(board: Board, queue: Queue, now: float) -> list[Unit]:
    """At most the excess is freed, so a pod that is bigger than what is left of it stays."""

    def reach_of(leaf: Queue) -> laws.Reach | None:
        lineage = list(leaf.lineage())
        if queue not in lineage:
            return None
        within = lineage[: lineage.index(queue) + 1]
        return laws.Reach(laws.ANY_PRIORITY, tuple(q for q in within if q.spec.guaranteed))

    entries = board.cache.ledger.entries
    with trial_for(board, _excess(queue), now) as trial:
        units = candidates(board, reach_of, None, trial.leaving, now) if _excess(queue) else []
        for unit in sorted(units, key=lambda unit: unit.preference):
            over = _excess(queue)
            if not over or len(trial.taken) >= MAX_VICTIMS:
                break
            frees = total(entries[key].requests for key in unit.keys if not trial.is_lifted(key))
            concerned = over.keys() & frees.keys()
            if concerned and all(frees[name] <= over[name] for name in concerned):
                trial.take(unit)
        return list(trial.taken)
