"""Why a waiting pod or gang is not evicting others."""

from reconciler.scheduler.flavors import variants
from reconciler.scheduler.preemption import laws
from reconciler.state.backlog import Ask
from reconciler.state.leader import LeaderState


def why_not(state: LeaderState, ask: Ask, now: float) -> str | None:
    """None if it is preempting, or is about to look for victims."""
    if state.preemptions.get(ask.owner) is not None:
        return None
    if cause := laws.never(state, ask):
        return cause
    if all(causes := [laws.not_now(state, each) for each in variants(state.cache, ask)]):
        return causes[0]
    if now < (due := laws.earliest(ask)):
        return f"its queue's preemption.delay has {due - now:.0f} s left"
    if ask.line is not None and (failed := state.failed_searches.get(ask.line)):
        return failed
    if ask.line is not None and (lead := ask.line.head.lead) is not ask.lead:
        return f"{lead.namespace}/{lead.name} is ahead of it"
    return None
