"""Why a waiting pod or gang is not evicting others."""

from reconciler.policy.preemption import laws
from reconciler.state.backlog import Ask
from reconciler.state.board import Board


def why_not(board: Board, ask: Ask, now: float) -> str | None:
    """None if it is preempting, or is about to look for victims."""
    if board.preemptions.of(ask.owner) is not None:
        return None
    if cause := laws.never(board, ask) or laws.not_now(board, ask):
        return cause
    if now < (due := laws.earliest(ask)):
        return f"its queue's preemption.delay has {due - now:.0f} s left"
    if ask.line is not None and ask.line.head is not ask:
        lead = ask.line.head.lead
        return ask.line.cannot_preempt or f"{lead.namespace}/{lead.name} is ahead of it"
    return ask.line.cannot_preempt if ask.line else None
