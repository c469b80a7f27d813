"""The words for what preemption does and refuses. No code reads them back."""

from collections.abc import Sequence
from typing import assert_never

from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.quantity import show_amount
from reconciler.scheduler.preemption import outcomes, policy
from reconciler.scheduler.preemption.plan import eligible_flavors
from reconciler.scheduler.preemption.victims import Protected, Protection
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.leader import LeaderState

_MOST_QUEUES, _MOST_PODS = 3, 10
_PROTECTIONS = {
    Protection.POLICY: "preemption.policy: disabled",
    Protection.OFFSET: "a higher priority.offset",
    Protection.FENCE: "the preemption fence around its own queue",
    Protection.MIN_RUNTIME: "preemption.min-runtime",
    Protection.GUARANTEE: "their queue's guarantee",
    Protection.BUDGET: "a disruption budget",
}


def why_not(state: LeaderState, ask: Ask, now: float) -> str | None:
    """Return why nothing is evicted for the ask. None if it preempts, or is about to try."""
    if state.preemptions.get(ask.owner) is not None:
        return None
    if not isinstance(refusal := eligible_flavors(state, ask, now), list):
        return describe(refusal, now)
    if ask.eq_class is not None and isinstance(ask.eq_class.no_victims, outcomes.Refusal):
        return describe(ask.eq_class.no_victims, now)
    if ask.eq_class is not None and (head := ask.eq_class.head).lead is not ask.lead:
        return f"{name_of(state.cache, head, ask.lead.namespace)} is ahead of it"
    return None


def describe(refusal: outcomes.Refusal, now: float) -> str:
    match refusal:
        case outcomes.SwitchedOff(cause):
            return cause
        case outcomes.NeverPreempts():
            return "its preemptionPolicy is Never"
        case outcomes.Unguaranteed(queue):
            return f"queue {queue} is guaranteed none of the resources that it asks for"
        case outcomes.OverLimit(quota):
            return f"evicting others would not get it past the limit of {quota}"
        case outcomes.PastGuarantee(queue, name, used, asked, guaranteed):
            has, asks, most = (show_amount(name, each) for each in (used, asked, guaranteed))
            return (
                f"queue {queue} would pass its guarantee of {most} {name} "
                f"({has} in use or being reclaimed, and it asks for {asks})"
            )
        case outcomes.Delayed(until):
            return f"its queue's preemption.delay has {until - now:.0f} s left"
        case outcomes.Busy(count):
            return f"{count} other preemptions are under way"
        case outcomes.NeedsNoVictim():
            return "it fits what is free or about to be, and waits for its turn"
        case outcomes.NoVictims(count, protected):
            failure = f"evicting any of the {count} pods that it may preempt would not make room"
            return "; ".join([failure, *_protections(protected)])
        case outcomes.BudgetDelay(guarded, until):
            return (
                f"disruption budgets delay the eviction of {len(guarded)} pod(s) until "
                f"{format_time(until)}, when preemption.budget-patience runs out"
            )
        case outcomes.BehindMoves():
            return "the capacity that it is owed is held by moves, which are being called off"
    assert_never(refusal)


def name_of(cache: Cache, ask: Ask, reader: str) -> str:
    """Return the ask's name, for a reader in a namespace. Others' work has none."""
    if ask.lead.namespace != reader:
        return "a gang" if ask.is_gang else "a pod"
    if not ask.is_gang:
        return f"pod {reader}/{ask.lead.name}"
    job = cache.jobs.of_pod.get(ask.lead.uid)
    return f"gang {reader}/{job.name if job else ask.app.key.id}"


def names_of(pods: Sequence[Pod], reader: str) -> str:
    own = [f"{pod.namespace}/{pod.name}" for pod in pods if pod.namespace == reader]
    foreign = [f"{len(pods) - len(own)} pod(s) of other namespaces"] * (len(pods) > len(own))
    return ", ".join([*own[:_MOST_PODS], *foreign])


def cause_of(cache: Cache, plan: outcomes.Preempt, reader: str) -> str:
    ask = plan.ask
    if policy.is_daemon(ask):
        ground = "must run on this node"
    elif any(group.scope.reclaim for group in plan.victims):
        ground = "is under its guarantee"
    else:
        ground = f"has a higher priority ({ask.priority})"
    return (
        f"for {name_of(cache, ask, reader)} in queue {ask.app.account.queue.path}, which {ground}"
    )


def _protections(protected: frozenset[Protected]) -> list[str]:
    said = []
    for protection, words in _PROTECTIONS.items():
        if queues := sorted(each.queue for each in protected if each.by is protection):
            more = f" and {len(queues) - _MOST_QUEUES} more" * (len(queues) > _MOST_QUEUES)
            said.append(f"some are protected by {words} ({', '.join(queues[:_MOST_QUEUES])}{more})")
    return said
