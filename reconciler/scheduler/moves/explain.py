"""What moving running jobs would do for a waiting request, in words and figures."""

from collections.abc import Iterable

from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.records import HeldSlot
from reconciler.model.resources import total
from reconciler.scheduler.decide import Wait, decide
from reconciler.scheduler.moves.groups import MovableGroups
from reconciler.scheduler.moves.outcomes import Hindrance, Move
from reconciler.scheduler.moves.plan import Mover
from reconciler.scheduler.moves.policy import Immovable
from reconciler.scheduler.preemption.victims import Candidates
from reconciler.state.backlog import Ask
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import MOVED, Underway

_SHOWN = 20  # jobs
_Going = dict[Job, list[tuple[Pod | None, HeldSlot]]]


def explain_moves(state: LeaderState, ask: Ask, now: float) -> Json | None:
    """Return the jobs that are in the request's way and could move, or why none helps.

    None if the question does not arise: it fits, it preempts, or too little is free.
    """
    if ask.destinations:
        return _reply("returning", "Its job was moved, and capacity is held for it")
    if (plan := state.preemptions.get(ask.owner)) is not None:
        if plan.reason != MOVED:
            return None
        pods = state.cache.pods
        going: _Going = {
            job: [(pods.get(uid), slot) for uid, slot in record.slots.items()]
            for job, record in plan.moves.items()
        }
        return _reply("moving", f"{len(going) or 'Other'} job(s) are being moved for it", going)
    candidates = Candidates(state, Underway(), now)
    decision = decide(state, ask, now, move=Mover(candidates))
    if _hindrance(decision) is Hindrance.NO_PLAN:
        decision = decide(state, ask, now, move=Mover(candidates, any_job=True))
    if isinstance(decision, Move):
        return _about(decision, MovableGroups(candidates, now, sparing=ask))
    if (cause := _hindrance(decision)) is None or cause.is_beyond_moves:
        return None
    return _reply("none", f"Nothing is moved for it: {cause.value}")


def _hindrance(decision: object) -> Hindrance | None:
    return decision.no_move.hindrance if isinstance(decision, Wait) and decision.no_move else None


def _about(move: Move, groups: MovableGroups) -> Json:
    jobs, going, causes = groups.state.cache.jobs.of_pod, _Going(), dict[Job, Immovable]()
    for group, slots, *_ in move.relocations:
        cause = groups.why_immovable(group)
        for pod in group.pods:
            going.setdefault(jobs[pod.uid], []).append((pod, slots[pod.uid]))
            causes |= {jobs[pod.uid]: cause} if cause else {}
    would = f"It would start if {len(going)} job(s) were moved"
    if causes:
        return _reply("blocked", f"{would}, and {len(causes)} may not be", going, causes)
    return _reply("possible", f"{would}. That is done in its turn, after preemption.delay", going)


def _reply(
    stage: str,
    message: str,
    going: _Going | None = None,
    causes: dict[Job, Immovable] | None = None,
) -> Json:
    why_not = causes or {}
    stuck_first = sorted((going or {}).items(), key=lambda each: each[0] not in why_not)
    jobs = [_job(job, slots, why_not.get(job)) for job, slots in stuck_first[:_SHOWN]]
    return {"stage": stage, "message": message, "jobs": jobs}


def _job(job: Job, slots: Iterable[tuple[Pod | None, HeldSlot]], cause: Immovable | None) -> Json:
    pods, kept = zip(*slots, strict=True)
    return {
        "namespace": job.namespace,
        "name": job.name,
        "kind": job.kind,
        "queue": job.queue,
        "resources": total(each.size for each in kept),
        "nodes": sorted({pod.node for pod in pods if pod and pod.node}),
        "to": sorted({each.node for each in kept}),
        "whyNot": cause and cause.value,
    }
