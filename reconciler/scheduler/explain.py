"""Why a pod waits, worked out afresh by the functions that decide it. Nothing is changed.

The result is the `Explanation` of docs/reference/api.md.
"""

import math
from itertools import islice

from reconciler.model.json import Json
from reconciler.model.meta import digest, format_time
from reconciler.model.pod import Pod
from reconciler.model.wait_reasons import IN_LINE
from reconciler.scheduler import reasons, reservations
from reconciler.scheduler.decide import Assign, Wait, decide
from reconciler.scheduler.estimates import Estimate, estimate
from reconciler.scheduler.moves.explain import explain_moves
from reconciler.scheduler.placement import fit, obstacles
from reconciler.scheduler.placement.levels import spread
from reconciler.scheduler.preemption.explain import why_not
from reconciler.scheduler.queue_position import place_of
from reconciler.scheduler.quota import Shortage
from reconciler.scheduler.scale_up.words import describe_scale_up, reworded
from reconciler.scheduler.verdict import Fits, NoCapacity, OverQuota, does_it_fit
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.gangs import GangStatus
from reconciler.state.layout import Tie
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import MOVED
from reconciler.state.reports import WaitReason
from reconciler.state.reservations import Reservation

SHOWN_AHEAD = 10
_QUEUED = WaitReason(IN_LINE, "Nothing stops it", "it is about to be tried", warning=False)


def explain(state: LeaderState, pod: Pod, now: float) -> Json:
    answer: Json = {
        "namespace": pod.namespace,
        "pod": pod.name,
        "state": "waiting",
        "node": pod.node,
        "application": None,
        "reason": None,
        "message": None,
        "asks": pod.shape.requests,
        "limits": [],
        "nodes": None,
        "slots": None,
        "spread": None,
        "line": None,
        "reservation": None,
        "keptForOthers": [],
        "preemption": None,
        "moves": None,
        "scaleUp": None,
        "timeout": None,
        "expectedStart": None,
        "startsBy": None,
        "waitsFor": [],
        "startRestsOn": None,
        "startUnknown": None,
        "backfillBy": None,
    }
    if pod.work is None:
        ours = state.cache.tuning.scheduler_name
        return answer | {"state": "foreign", "message": f"Its schedulerName is not {ours}"}
    app = state.cache.apps.of_pod[pod.uid]
    answer["application"] = {
        "id": app.key.id,
        "variant": discriminator_of(app),
        "queue": app.account.queue.path,
        "user": app.account.user.name,
    }
    if (gang := state.gangs.get(app)) is not None:
        answer |= {"slots": _slots(gang), "timeout": timeout_of(gang)}
        answer["spread"] = spread_of(state.cache, app, gang)
    return answer | (_waiting(state, pod, app, now) if pod.pending else _settled(pod))


def discriminator_of(app: Application) -> str:
    return app.key.discriminator and digest(app.key.discriminator)


def spread_of(cache: Cache, app: Application, gang: GangStatus | None) -> dict[str, int]:
    """Return how many domains the running pods are in, by level and by the gang's labels."""
    nodes = (pod.node for pod in app.pods.values() if pod.node and pod.live)
    rules = gang.rules if gang else ()
    return spread(cache, nodes, (r.label for r in rules if r.label and r.tie is not Tie.MODEL))


def owed_by_group(gang: GangStatus) -> dict[str, int]:
    """Return, by group, the slots in which no member was bound. An ended attempt owes none."""
    if gang.declaration is None or gang.attempt.phase.has_ended:
        return {}
    return {
        name: max(
            group.min_members
            - gang.attempt.used.get(name, 0)
            - gang.arrived[name]
            - gang.surplus.get(name, 0),
            0,
        )
        for name, group in gang.declaration.groups.items()
    }


def timeout_of(gang: GangStatus) -> Json | None:
    if gang.declaration is None:
        return None
    owes = any(owed_by_group(gang).values())
    return {
        "style": gang.style,
        "seconds": gang.declaration.timeout,
        "attempt": gang.attempt.number,
        "ends": gang.attempt.deadline(gang.declaration.timeout) if owes else None,
        "outcome": gang.attempt.outcome,
    }


def describe_reservation(reservation: Reservation) -> Json:
    ask = reservation.ask
    return {
        **_name(ask),
        "firm": reservation.firm,
        "expires": reservation.expires,
        "start": reservation.start,
        "proven": reservation.proven,
        "resources": ask.requests,
        "nodes": reservation.capacities,
        "limits": [quota.name for quota in reservation.quotas],
    }


def describe_estimate(found: Estimate) -> Json:
    return {
        "expectedStart": _time(found.expected_start),
        "startsBy": _time(found.starts_by),
        "waitsFor": [
            {
                "namespace": pod.namespace,
                "pod": pod.name,
                "node": pod.node,
                "expectedEnd": _time(expected),
                "endsBy": _time(by),
            }
            for pod, expected, by in found.waits_for
        ],
        "startRestsOn": found.expected_start
        and ("guesses" if found.rests_on_estimates else "limits"),
        "startUnknown": found.unknown and found.unknown.value,
    }


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else format_time(math.ceil(seconds))


def _settled(pod: Pod) -> Json:
    if pod.live:
        return {"state": "bound", "message": f"It is bound to node {pod.node}"}
    if pod.terminal and (condition := pod.ours.condition) is not None:
        return {"state": "ended", "reason": condition.reason, "message": condition.message}
    message = f"Its phase is {pod.phase}" if pod.terminal else "It is being deleted"
    return {"state": "ended", "message": message}


def _waiting(state: LeaderState, pod: Pod, app: Application, now: float) -> Json:
    allocation, reported = state.allocations.of_pod.get(pod.uid), state.reports.waits.get(pod.uid)
    if allocation is not None and reported is None:
        message = f"It has room on node {allocation.node}, and is about to be bound"
        return {"state": "binding", "node": allocation.node, "message": message}
    wait = obstacles.halt(state.cache)
    ask = state.backlog.asks.get(pod.uid) or state.backlog.asks.get(app)
    facts: Json = {
        "node": allocation and allocation.node,
        "startUnknown": "it does not wait for room",
    }
    if wait is None and ask is not None:
        found, facts_of_ask = _try(state, ask, now)
        facts |= facts_of_ask
        # A gang's other pods, and one whose Binding was refused, wait for something else.
        asked_for = any(isinstance(each, Pod) and each.uid == pod.uid for each in ask.occupants)
        if reported is None or (asked_for and not obstacles.refused(state, pod, now)):
            wait = found and reworded(state, pod.uid, found)
    wait = wait or reported or _QUEUED
    return facts | {"reason": wait.reason, "message": wait.message}


def _try(state: LeaderState, ask: Ask, now: float) -> tuple[WaitReason | None, Json]:
    """Return the reason that a decision would give the ask now, and the facts behind it."""
    decision = decide(state, ask, now, diagnose=True)
    # A decision leaves out the reservations that make no difference to it, and stops at a quota.
    ahead = reservations.blocking(state, ask, now)
    available = reservations.available(state.cache, ask, ahead)
    verdict: Fits | NoCapacity | OverQuota
    wait, short, backfill_by = None, list[Shortage](), None
    if isinstance(decision, Wait):
        verdict, wait = decision.reason, reasons.in_words(state, ask, decision)
        backfill_by = reasons.backfill_deadline(state, ask, decision)
        # Pods ahead of it, which wait for nodes too, may use up its quota.
        if isinstance(verdict, NoCapacity) and ask.eq_class:
            wait = ask.eq_class.over_quota_for(ask) or wait
    else:
        assert isinstance(decision, Assign)
        verdict = Fits(decision.plan)
    if isinstance(verdict, OverQuota):
        short, verdict = (
            verdict.shortages,
            does_it_fit(state.cache, ask, available, quotas=False, diagnose=True),
        )
    placed, hardest = 0, ask.needs[0]
    if isinstance(verdict, NoCapacity):
        placed, hardest = verdict.plan.placed, ask.needs[verdict.plan.columns.index(None)]
    elif isinstance(verdict, Fits):
        placed = verdict.plan.placed
    excluded = fit.exclusions(
        state.cache, reasons.left_by(state.cache, ask, ahead), hardest.occupant
    )
    gang = state.gangs.get(ask.app)
    own, quotas = state.reservations.get(ask.owner), set(ask.app.account.quotas)
    nodes = state.cache.nodes
    usable = reservations.usable_nodes(nodes, ask)
    return wait, {
        "asks": ask.requests,
        "limits": list(map(_limit, short)),
        "nodes": {
            "total": excluded.total,
            "fitting": excluded.total - sum(excluded.by_rule.values()),
            "excluded": [{"rule": rule, "nodes": n} for rule, n in excluded.by_rule.items()],
        },
        "slots": gang and _slots(gang, placed if ask.is_gang else 0),
        "line": _queue_position(state, ask),
        "reservation": own and describe_reservation(own),
        "keptForOthers": [
            describe_reservation(each)
            for each in ahead
            if isinstance(each, Reservation)
            and (usable[reservations.columns_of(nodes, each)].any() or quotas & {*each.quotas})
        ],
        "preemption": _preemption(state, ask, now),
        "moves": explain_moves(state, ask, now),
        "scaleUp": (row := state.scale_ups.get(ask.owner)) and describe_scale_up(row),
        "backfillBy": _time(backfill_by),
        **describe_estimate(estimate(state, ask, now)),
    }


def _preemption(state: LeaderState, ask: Ask, now: float) -> str | None:
    if (preemption := state.preemptions.get(ask.owner)) is not None:
        if preemption.reason == MOVED:
            return None
        return f"{sum(map(len, preemption.record.victims))} pod(s) are being evicted for it"
    cause = why_not(state, ask, now)
    return cause and f"Nothing is evicted for it: {cause}"


def _limit(shortage: Shortage) -> Json:
    return {
        "name": shortage.quota.name,
        "resource": shortage.resource or "applications",
        "max": shortage.limit,
        "used": shortage.used,
        "kept": shortage.kept,
        "asked": shortage.asked,
        "short": shortage.amount,
    }


def _slots(gang: GangStatus, fitting: int = 0) -> Json | None:
    if gang.declaration is None:
        return None
    total, owed = gang.declaration.size, sum(owed_by_group(gang).values())
    return {"total": total, "owed": owed, "placed": len(gang.allocations), "fitting": fitting}


def _queue_position(state: LeaderState, ask: Ask) -> Json:
    count, ahead = place_of(state, ask)
    return {
        "position": count + 1,
        "ahead": [
            {**_name(each), "queue": each.app.account.queue.path, "priority": each.priority}
            for each in islice(ahead, SHOWN_AHEAD)
        ],
    }


def _name(ask: Ask) -> Json:
    return {
        "namespace": ask.app.key.namespace,
        "application": ask.app.key.id,
        "variant": discriminator_of(ask.app),
        "pod": ask.lead.name,
        "gang": ask.is_gang,
    }
