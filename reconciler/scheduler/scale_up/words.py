"""What work asks of the autoscaler, in its pods' conditions and for `explain`."""

import math

from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.wait_reasons import NO_DOMAIN_FITS, UNSCHEDULABLE, WAITING_FOR_NODES
from reconciler.scheduler.scale_up.demand import asks_alone
from reconciler.state.autoscaler import ScaleUp, ScaleUpStage
from reconciler.state.leader import LeaderState
from reconciler.state.reports import WaitReason

_MOST_NAMED = 4


def reworded(state: LeaderState, uid: str, wait: WaitReason) -> WaitReason:
    """Return the pod's reason, which is Unschedulable only if the pod itself is to buy a node."""
    if wait.reason not in (UNSCHEDULABLE, NO_DOMAIN_FITS) or not state.cache.autoscaler.name:
        return wait
    asks, app = state.backlog.asks, state.cache.apps.of_pod.get(uid)
    ask = asks.get(uid) or (asks.get(app) if app else None)
    if (row := state.scale_ups.get(ask.owner) if ask else None) is None:
        may_stand = wait.reason == NO_DOMAIN_FITS or (ask is not None and asks_alone(ask))
        return wait if may_stand else wait._replace(reason=WAITING_FOR_NODES)
    if uid not in row.themselves:
        return WaitReason(WAITING_FOR_NODES, sentence(row), wait.message)
    return wait._replace(headline=wait.headline + _quoted(row))


def sentence(row: ScaleUp) -> str:
    if row.stage is ScaleUpStage.PREEMPTING:
        return "No node is asked for, as it can preempt"
    if row.stage is ScaleUpStage.MOVING:
        return "No node is asked for, as moving jobs can give it capacity"
    if row.stage is ScaleUpStage.ENDING_SOON:
        return "No node is asked for, as running work ends before one could boot"
    if row.stage is ScaleUpStage.BACKING_OFF:
        return f"Nodes are asked for again at {_time(row.until)}, as {row.said}"
    return f"Nodes{where(row)} have been asked for since {_time(row.since)}{_quoted(row)}"


def where(row: ScaleUp) -> str:
    pairs = dict.fromkeys(pair for each in row.pins for pair in each.items())
    named = [f"{label}={value}" if value else f"any new {label}" for label, value in pairs]
    more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    return f" with {', '.join(named[:_MOST_NAMED])}{more}" if named else ""


def describe_scale_up(row: ScaleUp) -> Json:
    return {
        "stage": row.stage.value,
        "message": sentence(row),
        "since": _time(row.since),
        "until": _time(row.until),
        "labels": [each for each in row.pins if each],
        "members": row.members,
        "lacking": row.lacking,
        "atomic": row.atomic,
    }


def _quoted(row: ScaleUp) -> str:
    return f' (the autoscaler says "{row.said}")' if row.said else ""


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else format_time(math.ceil(seconds))
