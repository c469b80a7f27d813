"""Entering pods in the backlog, or saying what keeps them out of it."""

from reconciler.model.pod import Pod
from reconciler.policy import volumes
from reconciler.policy.fit import kind_of
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, Need, Tier
from reconciler.state.board import Board
from reconciler.state.cache import Cache
from reconciler.state.outbox import PatchPod
from reconciler.state.ranking import SortKey
from reconciler.state.reports import Notice, Wait

REJECTED = "ApplicationRejected"


def admit_pod(board: Board, uid: str, now: float) -> None:
    """Handle a change to a pod that is in no gang."""
    pod = board.cache.pods.get(uid)
    if pod is None or not pod.pending:
        return
    app = board.cache.apps.of_pod[uid]
    if app.is_gang:
        board.to_admit.mark(app)
    elif app.refusal is not None and not halt(board.cache):
        board.pod_writes.post(uid, reject(board, pod, app.refusal))
    else:
        board.pod_writes.post(uid, ())
        if pod.ours.conflict and uid not in board.backlog.asks and pod.ours.condition is None:
            notice = Notice(pod, "Scheduling", "Scheduling", pod.ours.conflict, warning=True)
            board.reports.notify(notice, now)
        line_up(board, pod, app, now)


def line_up(board: Board, pod: Pod, app: Application, now: float, first: bool = False) -> None:
    """Have a pod wait for room on its own, unless something else stops it."""
    if pod.uid in board.seats.of_pod:
        return
    wait = halt(board.cache) or obstacle(board, pod, now) or refused(board, pod, now)
    if wait is not None:
        hold_back(board, pod, wait)
        return
    tier = Tier.DAEMON if pod.daemon_node else Tier.REPLACEMENT if first else Tier.QUEUED
    kind = kind_of(board.cache, pod)
    needs, requests = [Need(pod)], pod.shape.requests
    enter(
        board, Ask(pod.uid, app, pod, needs, requests, pod.priority, tier, kind, age(app, pod)), now
    )


def enter(board: Board, ask: Ask, now: float) -> Ask:
    """File an ask, which inherits its forerunner's reservation. Returns the one that stands."""
    if any(volumes.is_under_way(board, need.occupant, now) for need in ask.needs):
        ask.tier = ask.own_tier = min(ask.tier, Tier.REPLACEMENT)
    old, held = board.backlog.asks.get(ask.owner), board.reservations.of(ask.owner)
    forerunner = old or (held and held.ask)
    ask.reserved = (forerunner and forerunner.reserved) or ask.lead.ours.reserved
    if old is not None and _essence(old) == _essence(ask):
        old.needs, old.lead = ask.needs, ask.lead
        return old
    recorded = ask.reserved is not None and now < ask.reserved.deadline
    preempting = ask.lead.ours.preempting
    inherited = not forerunner and preempting is not None and now < preempting.until
    if inherited or board.preemptions.of(ask.owner):
        ask.tier = min(ask.tier, Tier.PREEMPTOR)
    elif held.firm if held else recorded:
        ask.tier = min(ask.tier, Tier.RESERVED)
    if held is not None:
        held.ask = ask
    line = board.backlog.add(ask)
    if line.parked:
        board.to_tell.mark(line)
    return ask


def age(app: Application, pod: Pod) -> SortKey:
    return pod.created if app.implicit else app.submitted, *pod.age_order


def halt(cache: Cache) -> Wait | None:
    """Why nothing at all is being scheduled."""
    if cache.config is None:
        detail = "its ConfigMap is invalid (see its events), and 0 good ones are stored"
        return Wait("NoValidConfig", "The scheduler has no valid queue config", detail)
    if cache.config.service.pause_binding:
        detail = "0 pods are bound while reconciler.pauseBinding is true in its ConfigMap"
        return Wait("BindingPaused", "An operator has paused scheduling", detail)
    return None


def obstacle(board: Board, pod: Pod, now: float) -> Wait | None:
    """What would stop the pod even if there were room. Such a pod holds nothing."""
    work = pod.ours
    if work.gates:
        detail = f"{len(work.gates)} left ({', '.join(work.gates)})"
        return Wait("SchedulingGated", "Held by scheduling gates", detail, False, exact=True)
    if work.unsupported:
        detail = f"0 nodes were tried, as this scheduler cannot honour {work.unsupported}"
        return Wait("Unsupported", "The pod will not be scheduled", detail)
    return volumes.obstacle(board, pod, now) if pod.claims else None


def refused(board: Board, pod: Pod, now: float) -> Wait | None:
    refusal = board.refusals.get(pod.uid)
    if refusal is None or now >= refusal.until:
        return None
    board.to_admit.mark_at(pod.uid, refusal.until)
    return refusal.wait


def hold_back(board: Board, pod: Pod, wait: Wait, not_before: float = 0) -> None:
    board.withdraw(pod.uid)
    board.reports.wait(pod.uid, wait, not_before)


def reject(board: Board, pod: Pod, cause: str) -> list[PatchPod]:
    if pod.ours.restarts_always:
        # Its controller would answer a failure with another pod like it, without end.
        hold_back(board, pod, Wait(REJECTED, "The application is rejected", cause, exact=True))
        return []
    return [fail(board, pod, REJECTED, cause, {})]


def fail(board: Board, pod: Pod, reason: str, message: str, records: dict[str, str]) -> PatchPod:
    board.withdraw(pod.uid)
    board.reports.clear(pod.uid)
    notice = Notice(pod, "ApplicationFailed", "ApplicationFailed", f"{reason}: {message}", True)
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    status = {"phase": "Failed", "reason": reason, "message": message, "conditions": [condition]}
    return PatchPod(pod, records, status, (notice,))


def _essence(ask: Ask) -> tuple[object, ...]:
    return ask.app, ask.own_tier, ask.kind, ask.priority, ask.order
